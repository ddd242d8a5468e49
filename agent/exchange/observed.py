"""Rows from observations as an environment gave them, so that they suit any view and recipe."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from agent.core.errors import UserError
from agent.envs.atari_screens import merged
from agent.envs.choices import Space
from agent.envs.layout import Framer
from agent.envs.spec import EnvSpec
from agent.exchange.experience import Header, fits_float32

SAMPLES = 20  # observations from which to guess how they are read


class Spaces(NamedTuple):
    """What data tells of the environment that it came from."""

    observation: Space
    action: Space
    samples: list[Any]
    info: Any = None  # that came with the first sample


def spaces_like(name: str, samples: list[Any], largest_action: int) -> Spaces:
    """For data that declares no spaces. Its actions count from 0."""
    if not samples:
        raise UserError(f"{name} holds no transitions to learn from.")
    return Spaces(_space_like(samples[0]), spaces.Discrete(max(largest_action, 0) + 1), samples)


def _space_like(sample: Any) -> Space:
    if isinstance(sample, dict):
        return spaces.Dict([(name, _space_like(each)) for name, each in sample.items()])
    if isinstance(sample, tuple):
        return spaces.Tuple(map(_space_like, sample))
    if sample.dtype == np.uint8:
        return spaces.Box(0, 255, sample.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sample.shape)


class Seen(NamedTuple):
    """One observation, with the action and the reward that led to it."""

    observation: Any
    first: bool
    action: int = 0
    reward: float = 0
    terminal: bool = False
    score: float = 0
    lives: float = 0
    mask: np.ndarray | None = None
    earlier: np.ndarray | None = None  # on Atari, the step's last screen but one


def rows(
    name: str, steps: Iterable[Seen], header: Header, spec: EnvSpec | None
) -> Iterator[np.ndarray]:
    """With no `spec`, the observations are frames already."""
    framer = Framer(spec.layout, spec.height, spec.width) if spec and spec.layout else None

    def row(step: Seen) -> tuple[Any, ...]:
        frame = step.observation
        if spec and spec.layout and framer:
            if spec.layout.mask and step.first and step.mask is None:
                raise UserError(
                    f"{name} has no action masks, and this run obeys them. Record them too, as "
                    "with Minari's record_infos=True, or add observation.masks=false."
                )
            frame = frame if step.earlier is None else merged(frame, step.earlier, spec)
            frame = framer.frame(frame, step.mask, step.first)
        if step.action not in range(len(header.actions)) or not fits_float32(step.reward):
            raise ValueError(f"a step has action {step.action} and reward {step.reward}")
        return frame, step.action, step.reward, step.score, step.lives, step.first, step.terminal, 0

    made = map(row, steps)
    with reading(name):
        while chunk := list(islice(made, header.chunk_rows)):
            yield np.array(chunk, header.record)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Gives whatever is wrong with the data as one message."""
    try:
        yield
    except UserError:
        raise
    except (ValueError, KeyError, IndexError, TypeError, EOFError, OSError) as problem:
        reason = str(problem).removesuffix(". Nothing was loaded")
        raise UserError(f"{name} cannot be read: {reason}. Nothing was loaded.") from None
