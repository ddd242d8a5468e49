"""How to make an environment, what it looks like to the agent, and what every one can do."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np

from agent.core.state import State
from agent.envs.layout import Layout


@dataclass(frozen=True)
class EnvSpec:
    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[str] = field(default_factory=list)
    height: int = 84
    width: int = 84
    skip: int = 4
    max_pool: bool = True
    noops: int = 30
    life_loss: bool = True
    max_steps: int = 27_000
    mode: int | None = None
    difficulty: int | None = None
    full_action_space: bool = False
    sticky: float = 0.0
    layout: Layout | None = None  # None until the environment has been probed
    statistics: str = ""  # what the wrappers start with, as `wrapper_state.pack` gives it
    frozen: bool = False  # whether they learn nothing more


@dataclass(frozen=True)
class EnvInfo:
    name: str
    kind: Literal["atari", "image", "board", "vector"]
    actions: list[str]
    layout: Layout
    first_action: int = 0
    statistics: str = ""  # of the wrappers, when the agent was saved

    @classmethod
    def from_state(cls, state: State) -> "EnvInfo":
        return replace(cls(**state), layout=Layout.from_state(state["layout"]))

    @property
    def has_screens(self) -> bool:
        return bool(self.layout.screens)

    @property
    def shows_atari_screen(self) -> bool:
        """Whether no wrapper has changed its form, so that a view can be fitted to it."""
        (part, *others), masked = self.layout.parts, self.layout.mask
        whole = part.shape[1:] == [160, 3] and part.shape[0] >= 210 and part.range == [0, 255]
        return self.kind == "atari" and whole and not (others or masked or part.path)


class Env(Protocol):
    renders: list[np.ndarray] | None  # while not None, receives every colour screen

    @property
    def score(self) -> float:
        """The episode's true score, whatever wrappers make of the rewards."""

    def mark(self) -> State:
        """What, beside the seed, decides how the next episode starts."""

    def rewind(self, mark: State) -> bool:
        """Go back to a mark; False if that is not possible."""

    def reset(self, seed: int) -> np.ndarray: ...
    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        """The frame, the reward, and whether the episode was terminated or truncated."""

    def lives(self) -> int: ...
    def close(self) -> None: ...
