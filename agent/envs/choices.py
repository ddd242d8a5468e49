"""The agent's choices, numbered from 0, and what the environment gets for each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from agent.core.state import State

Space = spaces.Space[Any]


@dataclass(frozen=True)
class Choices:
    """An action space as plain data. An *entry* is one whole number of an action."""

    values: list[Any]  # for each choice: a number, nested lists, or with `nesting` its entries
    dtype: str = ""  # of an action that is an array
    counts: list[int] = field(default_factory=list)  # how many values each entry can have
    starts: list[int] = field(default_factory=list)  # and the least of them
    nesting: State | None = None  # of a Dict or Tuple, as `describe` gives it

    def value(self, action: int) -> Any:
        """What the environment's `step` takes."""
        if self.nesting:
            return _assemble(self.nesting, iter(self.values[action]))
        return np.array(self.values[action], self.dtype) if self.dtype else self.values[action]

    def index(self, value: Any) -> int:
        """The choice that gives this value. Raises ValueError if there is none."""
        parts = _leaves(self._structure, value)
        entries = tuple(entry for _, part in parts for entry in np.ravel(part).tolist())
        if entries not in self._indices:
            raise ValueError(f"the action {value} is not among this run's")
        return self._indices[entries]

    def space(self) -> Space:
        return _space(self._structure, iter(self.counts), iter(self.starts))

    def allowed(self, mask: Any) -> np.ndarray | None:
        """Which choices a mask allows; None if it has no form that fits these actions."""
        places = self._entries - self.starts
        if not (self.nesting and isinstance(mask, Mapping | tuple)):
            return _allowed(mask, places, self.counts)
        allowed, start = np.ones(len(places), bool), 0
        try:
            parts = list(_leaves(self.nesting, mask))
        except (KeyError, IndexError, TypeError):
            return None
        for leaf, part in parts:
            own = slice(start, start + math.prod(leaf["shape"]))
            start = own.stop
            found = True if part is None else _allowed(part, places[:, own], self.counts[own])
            if found is None:
                return None
            allowed &= found
        return allowed

    @cached_property
    def _entries(self) -> np.ndarray:
        return np.reshape(self.values, (len(self.values), -1))

    @cached_property
    def _indices(self) -> dict[tuple[int, ...], int]:
        return {tuple(row): at for at, row in enumerate(self._entries.tolist())}

    @cached_property
    def _structure(self) -> State:
        if self.nesting:
            return self.nesting
        are_buttons = self.dtype == "int8" and set(self.counts) == {2} and not any(self.starts)
        kind = "MultiBinary" if are_buttons else "MultiDiscrete" if self.dtype else "Discrete"
        return {"kind": kind, "shape": list(np.shape(self.values[0])), "dtype": self.dtype}


def describe(space: Space) -> State:
    """The structure of a space whose parts are all Discrete, MultiDiscrete or MultiBinary."""
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "names": list(space), "parts": [*map(describe, space.values())]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "names": [*range(len(space))], "parts": [*map(describe, space)]}
    kinds = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    kind = next(each.__name__ for each in kinds if isinstance(space, each))
    return {"kind": kind, "shape": list(space.shape or ()), "dtype": str(space.dtype)}


def flat(mask: Any) -> np.ndarray:
    """A mask may have one part for each entry of the action."""
    if isinstance(mask, Mapping):
        mask = list(mask.values())
    if isinstance(mask, tuple | list):
        return np.concatenate([flat(part) for part in mask if part is not None])
    return np.ravel(mask)


def _allowed(mask: Any, places: np.ndarray, counts: list[int]) -> np.ndarray | None:
    entries = flat(mask)
    # Where a count of numbers could be either, an array with an axis for each entry is a joint one.
    has_axis_each = isinstance(mask, np.ndarray) and list(mask.shape) == counts
    if len(entries) == sum(counts) and not has_axis_each:  # each entry's values in turn
        return (entries[places + np.cumsum([0, *counts[:-1]])] != 0).all(1)
    if len(entries) == math.prod(counts):  # each combination
        return entries[np.ravel_multi_index(tuple(places.T), counts)] != 0
    if len(entries) == len(counts) and set(counts) == {2}:  # each button
        return np.all(places <= entries, axis=1)
    return None


def _leaves(structure: State, value: Any) -> Iterator[tuple[State, Any]]:
    if "parts" not in structure:
        yield structure, value
        return
    for name, part in zip(structure["names"], structure["parts"], strict=True):
        yield from _leaves(part, None if value is None else value[name])


def _assemble(structure: State, entries: Iterator[int]) -> Any:
    if "parts" in structure:
        parts = tuple(_assemble(part, entries) for part in structure["parts"])
        is_dict = structure["kind"] == "Dict"
        return dict(zip(structure["names"], parts, strict=True)) if is_dict else parts
    if structure["kind"] == "Discrete":
        return next(entries)
    return _take(entries, structure["shape"]).astype(structure["dtype"])


def _space(structure: State, counts: Iterator[int], starts: Iterator[int]) -> Space:
    kind = structure["kind"]
    if "parts" in structure:
        parts = [_space(part, counts, starts) for part in structure["parts"]]
        named = list(zip(structure["names"], parts, strict=True))
        return spaces.Dict(named) if kind == "Dict" else spaces.Tuple(parts)
    shape = structure["shape"]
    sizes, least = _take(counts, shape), _take(starts, shape)
    if kind == "Discrete":
        return spaces.Discrete(int(sizes), start=int(least))
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    return spaces.MultiDiscrete(sizes, structure["dtype"], start=least)


def _take(numbers: Iterator[int], shape: list[int]) -> np.ndarray:
    return np.reshape(list(islice(numbers, math.prod(shape))), shape)
