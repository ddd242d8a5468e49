"""An Atari game as a Gymnasium environment, for users' wrappers and their own loops."""

from dataclasses import replace
from typing import Any

import ale_py
import gymnasium
import numpy as np

from agent.envs.atari import AtariGame
from agent.envs.atari_screens import merged
from agent.envs.spec import EnvSpec


class AtariEnv(gymnasium.Env[np.ndarray, int]):
    """Its RGB observations turn into the very frames that `AtariGame` gives."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, spec: EnvSpec, seed: int = 0, render_mode: str | None = None) -> None:
        if spec.actions:  # it has the stock environment's actions, of which the agent takes some
            spec = replace(spec, actions=[], full_action_space=AtariGame(spec, seed).needs_all)
        self._spec = spec
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": 60 // spec.skip or 1}
        self.game = AtariGame(spec, seed)
        info = self.game.info()
        self._names = info.actions
        self.action_space = gymnasium.spaces.Discrete(len(info.actions))  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(0, 255, info.layout.parts[0].shape, np.uint8)

    @property
    def ale(self) -> ale_py.ALEInterface:
        """As in ale-py's own environment, for wrappers that read the lives."""
        return self.game.ale

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # ALE takes a seed, and forgets the last episode, only as it loads
            self.game = AtariGame(self._spec, seed)
        self._screens: list[np.ndarray] = []
        self.game.renders = self._screens
        self._steps = 0
        self.game.reset(int(self.np_random.integers(2**31)))
        return self._screens[-1], {"lives": self.game.lives()}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._screens.clear()
        _, reward, terminated, _ = self.game.step(int(action))
        self._steps += 1
        screen = self._screens[-1]
        if len(self._screens) == self._spec.skip > 1:
            screen = merged(screen, self._screens[-2], self._spec)
        truncated = not terminated and self._steps >= self._spec.max_steps
        return screen, reward, terminated, truncated, {"lives": self.game.lives()}

    def render(self) -> Any:
        return self._screens[-1]

    def get_action_meanings(self) -> list[str]:
        return self._names
