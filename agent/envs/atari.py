"""One Atari game on ale-py, seen through a view or preprocessed as in the DQN papers."""

import math
from collections.abc import Sequence
from typing import Any

import ale_py
import numpy as np
from ale_py import roms

from agent.core.errors import UserError
from agent.core.state import State
from agent.envs import actions
from agent.envs.atari_screens import screens_for
from agent.envs.choices import Choices
from agent.envs.layout import Layout, Part
from agent.envs.spec import EnvInfo, EnvSpec

# These need two players, and loading one ends the whole process.
TWO_PLAYER_ROMS = ("combat", "joust", "maze_craze", "warlords")
ROMS = {rom.title().replace("_", ""): rom for rom in roms.get_all_rom_ids()}
NAMES = {rom: name for name, rom in ROMS.items()}
GAMES = sorted(name for name, rom in ROMS.items() if rom not in TWO_PLAYER_ROMS)
_SMALLEST_WRAP = 100_000  # smaller losses are real, as in Skiing and Pitfall


def _unwrapped(reward: float, score: float) -> float:
    """A score counter that runs out of digits starts again from 0, which ALE takes for a loss."""
    if 0.9 * _SMALLEST_WRAP <= -reward <= score:
        modulus = 10 ** math.ceil(math.log10(-reward))
        return reward + modulus if -reward >= 0.9 * modulus else reward
    return reward


def _checked(game: str, key: str, value: int, choices: Sequence[int]) -> int:
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise UserError(f"game.{key}={value}: {game} has no such {key}. Choose from {listed}.")
    return value


class AtariGame:
    """An Atari game whose steps give frames and true rewards."""

    ended_return = False

    def __init__(self, spec: EnvSpec, seed: int) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._spec = spec
        self.ale = ale = ale_py.ALEInterface()
        ale.setInt("random_seed", seed % 2**31)
        ale.setFloat("repeat_action_probability", spec.sticky)
        rom: Any = roms.get_rom_path(ROMS[spec.name])
        ale.loadROM(rom)  # a Path: as text, accents fail on Windows
        if spec.mode is not None:
            ale.setMode(_checked(spec.name, "mode", spec.mode, ale.getAvailableModes()))
        if spec.difficulty is not None:
            choices = ale.getAvailableDifficulties()
            ale.setDifficulty(_checked(spec.name, "difficulty", spec.difficulty, choices))
        minimal = ale.getMinimalActionSet()
        usual = [actions.buttons_in(each.name) for each in minimal]
        named = [each for each in spec.actions if not "".join(each).isdigit()]
        self.needs_all = spec.full_action_space or any(
            actions.buttons_of(each) not in usual for each in named
        )
        known = ale.getLegalActionSet() if self.needs_all else minimal
        places = actions.pick([each.name for each in known], spec.actions)
        self._actions = [known[at] for at in places]
        self._choices = Choices(places, "", [len(known)], [0])
        self._sides = ale.getScreenDims()
        self.screens = screens_for(ale, spec)
        self.renders: list[np.ndarray] | None = None
        self.score = 0.0

    def info(self) -> EnvInfo:
        screen = Part("screen", [*self._sides, 3], range=[0, 255], grey=True)
        names = [action.name for action in self._actions]
        layout = Layout([screen], left_out=["colour"])
        return EnvInfo(self._spec.name, "atari", names, layout, self._choices, screen_rate=60)

    def mark(self) -> State:
        state = self.ale.cloneState(include_rng=True).serialize()
        return {"ale": ale_py.__version__, "state": np.frombuffer(state, np.uint8)}

    def rewind(self, mark: State) -> bool:
        if mark["ale"] != ale_py.__version__:  # the bytes differ from release to release
            return False
        self.ale.restoreState(ale_py.ALEState(mark["state"].tobytes()))
        return True

    def reset(self, seed: int) -> np.ndarray:
        ale, noops = self.ale, self._spec.noops
        ale.reset_game()
        for _ in range(np.random.default_rng(seed).integers(noops) + 1 if noops else 0):
            ale.act(ale_py.Action.NOOP)
            if ale.game_over():
                ale.reset_game()
        self.score = 0.0
        self._render()
        return self.screens.first_frame()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        ale, press, reward = self.ale, self._actions[action], 0.0
        for frames_left in range(self._spec.skip - 1, -1, -1):
            if gained := ale.act(press):
                reward += _unwrapped(gained, self.score + reward)
            self._render()
            if ended := ale.game_over(with_truncation=False):
                break
            if frames_left == 1:
                self.screens.keep_earlier()
        self.score += reward
        return self.screens.frame(), reward, ended, False

    def raw(self) -> State:
        screens = self.renders or [self.ale.getScreenRGB()]
        return {"observation": screens[-1], "earlier": screens[-2] if screens[1:] else None}

    def lives(self) -> int:
        return self.ale.lives()

    def close(self) -> None:
        """ALE holds nothing outside this process."""

    def _render(self) -> None:
        if self.renders is not None:
            self.renders.append(self.ale.getScreenRGB())
