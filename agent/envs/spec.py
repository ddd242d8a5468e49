"""How to make an environment, what it looks like to the agent, and what every one can do."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np

from agent.core.errors import UserError
from agent.core.state import State
from agent.envs.choices import Choices
from agent.envs.layout import Layout

Kind = Literal["atari", "console", "image", "board", "vector"]


@dataclass(frozen=True)
class EnvSpec:
    """All that is needed to make an environment, in any process."""

    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: list[str] = field(default_factory=list)
    actions: list[list[str]] = field(default_factory=list)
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
    solo: bool = False
    gives_raw: bool = False  # whether each step's reply has `Env.raw`
    frozen: bool = False  # outside training, where the wrappers' statistics stay as they are


@dataclass(frozen=True)
class EnvInfo:
    """What an environment looks like to the agent. It is saved with the weights."""

    name: str
    kind: Kind
    actions: list[str]
    layout: Layout
    choices: Choices
    limit: int | None = None  # the environment's own, in its own steps
    screen_rate: int = 0  # colour screens a second at normal speed; 0 if it draws none
    solo: bool = False  # whether a process can hold only one instance
    statistics: str = ""  # of the wrappers, when the agent was saved
    is_pixel_art: bool = False  # whether its first screens had few and flat colours

    @classmethod
    def from_state(cls, state: State) -> "EnvInfo":
        return replace(
            cls(**state),
            layout=Layout.from_state(state["layout"]),
            choices=Choices(**state["choices"]),
        )

    @property
    def has_screens(self) -> bool:
        return bool(self.layout.screens)

    @property
    def is_emulated(self) -> bool:
        """Whether it is a game of Atari or of another console, with frames, lives and points."""
        return self.kind in ("atari", "console")

    @property
    def takes_view(self) -> bool:
        """Whether its observation is one colour screen. On Atari, no wrapper has resized it."""
        part, *others = self.layout.parts
        least = [210, 160] if self.kind == "atari" else [32, 32]
        colour = part.kind == "screen" and part.shape[2:] == [3] and part.range == [0, 255]
        whole = colour and part.shape[0] >= least[0] and part.shape[1] >= least[1]
        return whole and not (others or self.layout.mask or part.path)

    def require_screens(self) -> int:
        if not self.screen_rate:
            raise UserError(f"{self.name} cannot be shown: it has no rgb_array render mode.")
        return self.screen_rate


class Env(Protocol):
    """What Atari and Gymnasium environments have in common."""

    renders: list[np.ndarray] | None  # while not None, receives every colour screen
    ended_return: bool  # whether a wrapper ended the return with the last step, as at a lost life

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

    def raw(self) -> State:
        """The latest `observation` as it came, with any `mask` or `earlier` screen."""

    def lives(self) -> int: ...
    def close(self) -> None: ...
