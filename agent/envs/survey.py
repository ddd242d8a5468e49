"""The survey: random play from which a new run fits its view.

It is the start of the run's first environment, played ahead. The run then plays those same steps
through the view, so they count in its budget and enter its memory.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from agent.envs.atari import AtariGame
from agent.envs.atari_screens import Grey, Palette
from agent.envs.emulator import RESTART, Emulator
from agent.envs.spec import EnvSpec
from agent.envs.view.data import View

MOST_STEPS = 4000
_STREAM = 6


def actions(seed: int, choices: int, steps: int) -> np.ndarray:
    """Each is held for 2 to 8 steps, which is long enough to move the player."""
    random = np.random.default_rng([seed, _STREAM])
    drawn = random.integers([choices, 7], size=(steps, 2))
    return drawn[:, 0].repeat(2 + drawn[:, 1])[:steps]


class _Recorder(Grey):
    """Keeps the emulator's last two screens of each step, in place of making a frame."""

    def __init__(self, game: AtariGame, spec: EnvSpec, steps: int) -> None:
        super().__init__(game.ale, spec)
        self.palette, self.step = Palette(game.ale), 0
        self.earlier, self.last = np.empty((2, steps, *game.ale.getScreenDims()), np.uint8)

    def keep_earlier(self) -> None:
        self.earlier[self.step], self._has_earlier = self.palette.screen(), True

    def frame(self) -> np.ndarray:
        self.last[self.step] = self.palette.screen()
        if not self._has_earlier:
            self.earlier[self.step] = self.last[self.step]
        self._has_earlier = False
        return self._last


def fit_view(spec: EnvSpec, seed: Sequence[int], script: np.ndarray, centred: bool) -> View:
    from agent.envs.view import fitting  # numba is slow to import

    emulator = Emulator(dataclasses.replace(spec, wrappers=[]), seed)
    assert isinstance(emulator.env, AtariGame)
    emulator.env.screens = seen = _Recorder(emulator.env, spec, len(script))
    emulator.step(RESTART)
    for seen.step, action in enumerate(script.tolist()):
        emulator.step(action)
    size = spec.height, spec.width
    return fitting.fit(seen.earlier, seen.last, seen.palette.colours, script, size, centred)
