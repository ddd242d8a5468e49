"""The survey: random play from which a new run fits its view.

It is the start of the run's first environment, played ahead. The run then plays those same steps
through the view, so they count in its budget and enter its memory.
"""

import dataclasses
from collections.abc import Sequence
from contextlib import closing
from typing import cast

import ale_py
import cv2
import numpy as np

from agent.core.randomness import Stream
from agent.envs import catalog
from agent.envs.atari import ROMS, AtariGame
from agent.envs.atari_screens import Grey, pooled_keys
from agent.envs.emulator import RESTART, Emulator
from agent.envs.gym import GymEnv
from agent.envs.spec import EnvSpec
from agent.envs.view.data import KEYS, View, coarse

MOST_STEPS = 4000
CHECKED_STEPS = 1500  # in which a stored view must find its player
Screens = tuple[np.ndarray, np.ndarray, np.ndarray]  # each step's earlier and last; the palette


def actions(seed: int, choices: int, steps: int) -> np.ndarray:
    """Each is held for 2 to 8 steps, which is long enough to move the player."""
    random = np.random.default_rng([seed, Stream.SURVEY])
    drawn = random.integers([choices, 7], size=(steps, 2))
    return drawn[:, 0].repeat(2 + drawn[:, 1])[:steps]


class _Palette:
    """ALE gives one byte a pixel but no palette, so each colour is learned when it first shows."""

    def __init__(self, ale: ale_py.ALEInterface) -> None:
        self._ale = ale
        self._unknown = np.ones(KEYS, np.uint8)
        self.colours = np.zeros(KEYS, np.int64)  # coarse

    def screen(self) -> np.ndarray:
        indices = self._ale.getScreen()
        if cv2.countNonZero(cv2.LUT(indices, self._unknown)):
            self.colours[indices], self._unknown[indices] = coarse(self._ale.getScreenRGB()), 0
        return indices


class _Recorder(Grey):
    """Keeps the emulator's last two screens of each step, in place of making a frame."""

    def __init__(self, game: AtariGame, spec: EnvSpec, steps: int) -> None:
        super().__init__(game.ale, spec)
        self.palette = _Palette(game.ale)
        self.step = 0
        self.earlier, self.last = np.empty((2, steps, *game.ale.getScreenDims()), np.uint8)

    def keep_earlier(self) -> None:
        self.earlier[self.step] = self.palette.screen()
        self._has_earlier = True

    def frame(self) -> np.ndarray:
        self.last[self.step] = self.palette.screen()
        if not self._has_earlier:
            self.earlier[self.step] = self.last[self.step]
        self._has_earlier = False
        return self._last


def _on_atari(emulator: Emulator, game: AtariGame, spec: EnvSpec, script: np.ndarray) -> Screens:
    game.screens = seen = _Recorder(game, spec, len(script))
    emulator.step(RESTART)
    for step, action in enumerate(script.tolist()):
        seen.step = step
        emulator.step(action)
    return seen.earlier, seen.last, seen.palette.colours


def _on_gymnasium(emulator: Emulator, env: GymEnv, script: np.ndarray) -> Screens:
    """Colours are numbered as they show. Past a byte's worth, the rest share the last number."""
    emulator.step(RESTART)
    screens = np.empty((len(script), *env.observation.shape[:2]), np.uint8)
    numbers, palette, known = np.full(2**15, -1, np.int16), np.zeros(KEYS, np.int64), 0
    for step, action in enumerate(script.tolist()):
        emulator.step(action)
        colours = coarse(env.observation.astype(np.uint8, copy=False))
        if (indices := numbers.take(colours)).min() < 0:
            for colour in np.unique(colours[indices < 0]):
                numbers[colour] = known
                palette[known] = colour
                known = min(known + 1, KEYS - 1)
            indices = numbers.take(colours)
        screens[step] = indices
    return screens, screens, palette


def _play(spec: EnvSpec, seed: Sequence[int], script: np.ndarray) -> Screens:
    spec = dataclasses.replace(spec, wrappers=[]) if spec.name in ROMS else spec
    with catalog.running(spec), closing((emulator := Emulator(spec, seed)).env) as env:
        if isinstance(env, AtariGame):
            return _on_atari(emulator, env, spec, script)
        return _on_gymnasium(emulator, cast(GymEnv, env), script)


def fit_view(spec: EnvSpec, seed: Sequence[int], script: np.ndarray, centred: bool) -> View:
    """A view for the screens that the actions of `script` lead to."""
    from agent.envs.view import fitting  # numba is slow to import

    return fitting.fit(*_play(spec, seed, script), script, (spec.height, spec.width), centred)


def finds_player(view: View, spec: EnvSpec, seed: Sequence[int], script: np.ndarray) -> bool:
    """Whether a view that was fitted elsewhere follows what the actions move here."""
    from agent.envs.view import player, preprocessor

    earlier, last, palette = _play(spec, seed, script)
    looking, keys, places = preprocessor.Preprocessor(view), view.keys[palette], []
    hidden = pooled_keys(view, pools_all=False)[keys]
    for before, screen in zip(earlier, last, strict=True):
        looking.frame(cv2.max(cv2.LUT(screen, keys), cv2.LUT(before, hidden)))
        places.append(looking.place)
    seen = np.array([place is not None for place in places])
    return player.is_steered(np.array([place or [0, 0] for place in places]), seen, script)
