"""How a memory's rewards become the returns of its transitions."""

from typing import Any, NamedTuple, Protocol


class Returns(NamedTuple):
    """It applies when a batch is drawn, so it may change at any time. The memory saves it."""

    gamma: float
    horizon: int  # the most rewards in one return. It is at most the memory's `n_step`
    clip_rewards: bool = False  # whether each reward is cut at ±1
    soft_clip: bool = False  # whether clipping takes each reward's square root instead


class _HasReturns(Protocol):
    returns: Returns


def attribute(name: str) -> Any:
    """One field of a memory's `returns`, as an attribute of that memory."""

    def read(memory: _HasReturns) -> object:
        return getattr(memory.returns, name)

    def change(memory: _HasReturns, value: Any) -> None:
        memory.returns = memory.returns._replace(**{name: value})

    return property(read, change)
