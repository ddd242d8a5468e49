"""How a memory's rewards become the returns of its transitions."""

from typing import NamedTuple


class Returns(NamedTuple):
    """It applies when a batch is drawn, so it may change at any time. The memory saves it."""

    gamma: float
    horizon: int  # the most rewards in one return. It is at most the memory's `n_step`
    clip_rewards: bool = False  # whether each reward is cut at ±1
    soft_clip: bool = False  # whether clipping takes each reward's square root instead
