"""What crosses the border: a run's two pools going out, and a stream of rows coming in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from agent.config.schema import NO_ENV
from agent.core import privacy
from agent.core.errors import DamagedError, UserError
from agent.core.machine import format_bytes
from agent.core.state import State
from agent.envs import names
from agent.envs.view.data import View
from agent.memory import Replay

NOTES = ("step", "game", "score", "lives")  # kept beside each row of a run's memories
CARRY = "carry"  # a recurrent agent's extra field: its state before each step
PADDING = 0  # the game number of rows that only even out the emulators after a load
ALL_ROWS = 2**62
_CHUNK_BYTES = 256 << 10
_LARGEST_FLOAT32 = 3.4028235e38


@dataclass(frozen=True)
class Header:
    """What stored rows mean: their game, actions, frames and rules."""

    env: str
    actions: list[str]
    blank: np.ndarray
    rules: State = field(default_factory=dict)  # the keys that it was played under, if known
    view: State | None = None

    def check(self, name: str) -> None:
        """Refuse a stored header that is not whole. The compiled loops check no bounds."""
        try:
            if self.view and View.from_state(self.view).frame_shape != self.blank.shape:
                raise ValueError(f"its cells do not make frames of {self.blank.shape}")
        except (ValueError, TypeError, KeyError) as error:
            raise DamagedError(f"{name} has a damaged view: {error}.") from None

    @property
    def is_vector(self) -> bool:
        return self.blank.dtype != np.uint8

    @property
    def record(self) -> np.dtype:
        """One incoming row."""
        numbers = [("action", "i4"), ("reward", "f4"), ("score", "f8"), ("lives", "f8")]
        marks = [("first", "?"), ("terminal", "?"), ("game", "i8")]
        return np.dtype([("frame", self.blank.dtype, self.blank.shape), *numbers, *marks])

    @property
    def chunk_rows(self) -> int:
        return min(max(_CHUNK_BYTES // self.blank.nbytes, 16), 4096)

    def require_same(self, theirs: "Header", name: str) -> None:
        if NO_ENV in (self.env, theirs.env):  # which knows no names and no rules
            actions = self.actions if len(self.actions) == len(theirs.actions) else theirs.actions
            theirs = replace(theirs, env=self.env, actions=actions, rules={})
        for what, there, here in (
            ("game", self.env if names.same_game(theirs.env, self.env) else theirs.env, self.env),
            ("frame size", theirs.blank.shape, self.blank.shape),
            ("action set", theirs.actions, self.actions),
        ):
            if there != here:
                raise UserError(f"{name} has another {what}: {there}, where this run has {here}.")
        for key in sorted(self.rules | theirs.rules) if theirs.rules else ():
            then, now = theirs.rules.get(key), self.rules.get(key)
            if then != now and not _was_withheld(key, then, now):
                raise UserError(
                    f"{name} was played with {key}={then}, where this run has {key}={now}."
                )
        if self.view and not (
            theirs.view and View.from_state(theirs.view) == View.from_state(self.view)
        ):
            raise UserError(f"{name} was seen through another view than this run's weights.")


def _was_withheld(key: str, stored: object, now: object) -> bool:
    """Whether a file holds no more of this rule than that it was a path or a credential."""
    if isinstance(stored, list):
        return stored == privacy.shareable({key: now or []})[key]
    return stored == privacy.WITHHELD and now is not None


@dataclass(frozen=True)
class Experience:
    """A run's memories, with their header."""

    header: Header
    training: Replay
    validation: Replay
    demonstrations: Replay | None = None

    @property
    def memories(self) -> list[Replay]:
        every = (self.training, self.validation, self.demonstrations)
        return [memory for memory in every if memory is not None]

    @property
    def exported_pools(self) -> list[bool]:
        """For formats with no mark for validation. Held-out logs are the user's data too."""
        return [False, True] if self.header.env == NO_ENV else [False]

    def pool(self, validation: bool) -> Replay:
        return self.validation if validation else self.training


def pieces(time_steps: range, size: int) -> Iterator[range]:
    return (time_steps[start : start + size] for start in range(0, len(time_steps), size))


def fits_float32(value: object) -> bool:
    """Whether this is a finite number that the memory can hold."""
    return isinstance(value, int | float) and abs(value) <= _LARGEST_FLOAT32


def check_size(path: Path, limit: int) -> None:
    if (size := path.stat().st_size) > limit:
        raise UserError(f"{path} is {format_bytes(size)}; the limit is {format_bytes(limit)}.")


class Source(ABC):
    """Anything that `memory.load` or `demonstrations` can read rows from."""

    name: str
    gaps = 0  # counted while rows are read
    left_out = 0  # older rows that the last call of `rows` passed over

    @abstractmethod
    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        """Chunks of `Header.record`, with `first` set wherever play is broken.

        They hold at least the newest `wanted` rows. Any surplus is dropped from the front.
        """

    def close(self) -> None:  # noqa: B027
        """Most sources hold nothing open between two calls of `rows`."""


class MemorySource(Source):
    """The rows of another run's memories."""

    def __init__(self, name: str, experience: Experience) -> None:
        self.name = name
        self._experience = experience

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        memory, header = self._experience.pool(validation), self._experience.header
        time_steps = memory.time_steps[-math.ceil(wanted / memory.envs) :]
        self.left_out = (len(memory.time_steps) - len(time_steps)) * memory.envs
        for env in range(memory.envs):
            for piece in pieces(time_steps, header.chunk_rows):
                column, chunk = memory.column(env, piece), np.zeros(len(piece), header.record)
                chunk["frame"] = memory.column_frames(env, piece)
                for name in ("action", "reward", "first", "terminal"):
                    chunk[name] = getattr(column, name)
                _, game, chunk["score"], chunk["lives"] = column.notes.T
                if piece.start == time_steps.start:
                    chunk["first"][0] = True
                yield chunk[game != PADDING]
