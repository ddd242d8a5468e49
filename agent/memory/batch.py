"""What a memory gives back."""

from typing import NamedTuple

import numpy as np

from agent.memory import packing


class Batch(NamedTuple):
    """Sampled transitions. Each field's first axis is the batch.

    Attributes:
        id: What `update_priorities` takes.
        obs: The stacks in which the agent acted, oldest frame first.
        action: The action that it took.
        reward: The discounted sum of the next n rewards.
        discount: What the value of `next_obs` is multiplied by. It is 0 after a terminal row.
        next_obs: The stacks of n steps later.
        weight: The importance weights, which make up for drawing by priority.
    """

    id: np.ndarray
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    next_obs: np.ndarray
    weight: np.ndarray


class BatchWithExtras(Batch):
    """Still seven fields, so that it unpacks as a `Batch` does."""

    extras: dict[str, np.ndarray]


class Sequences(NamedTuple):
    """Runs of single steps. Each field is shaped (batch, length, ...)."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    valid: np.ndarray


class Column(NamedTuple):
    """Consecutive rows of one emulator as they were added, less their frames."""

    action: np.ndarray
    reward: np.ndarray
    first: np.ndarray
    terminal: np.ndarray
    priority: np.ndarray  # NaN where the row starts no valid transition
    notes: np.ndarray


def allocate(size: int, stack_shape: tuple[int, ...], dtype: np.dtype) -> Batch:
    stacks = np.empty((2, size, *stack_shape), dtype)
    whole, real = np.empty((2, size), np.int64), np.empty((3, size), np.float32)
    return Batch(whole[0], stacks[0], whole[1], real[0], real[1], stacks[1], real[2])


def _arrays(batch: object) -> list[np.ndarray]:
    fields = (*batch, getattr(batch, "extras", {})) if isinstance(batch, Batch) else ()
    return [leaf for _, leaf in packing.leaves(fields)]


def check_fits(out: Batch, like: Batch) -> None:
    if [(a.shape, a.dtype) for a in _arrays(out) if a.flags.carray] != [
        (a.shape, a.dtype) for a in _arrays(like)
    ]:
        raise ValueError(f"out must be an earlier batch of {len(like.id)} from this memory")


def copy_into(out: Batch, batch: Batch) -> Batch:
    for target, source in zip(_arrays(out), _arrays(batch), strict=True):
        target[...] = source
    return out
