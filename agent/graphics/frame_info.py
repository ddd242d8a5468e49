"""What a viewer is told: once about the show, then about each agent step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agent.envs.spec import EnvInfo
from agent.graphics.frames import in_colour

NO_DISPLAY = "A window needs a display, and there is none. Record with video=game.mp4 instead."


class Show(NamedTuple):
    """What stays the same from one picture to the next."""

    env: str
    actions: list[str]
    episodes: int | None  # None if there is no end to them
    screens_per_second: int
    in_colour: bool  # whether the network's frames are
    unit: str  # of the Q-values

    @classmethod
    def of(cls, info: EnvInfo, unit: str, episodes: int | None = None) -> "Show":
        rate = info.require_screens()
        return cls(info.name, info.actions, episodes, rate, in_colour(info.layout), unit)


class FrameInfo(NamedTuple):
    """What one step's picture shows."""

    renders: list[np.ndarray]  # the colour screens that led here
    stack: np.ndarray
    q: np.ndarray | None  # None where no agent is at hand
    action: int
    score: float
    lives: int
    episode: int  # counted from 0
    saliency: Callable[[], np.ndarray] | None = None
