"""Dicts and tuples of arrays, packed into one run of bytes each."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from agent.memory import checks

Path = tuple[str | int, ...]


def is_nested(shape: Any) -> bool:
    members = shape if isinstance(shape, tuple | list) else ()
    return isinstance(shape, Mapping) or any(isinstance(e, Mapping | tuple | list) for e in members)


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, dict | tuple):
        for name, member in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(member, (*path, name))
    else:
        yield path, tree


def mapped(tree: Any, values: Iterator[Any]) -> Any:
    """The same tree, with its leaves taken from `values` in order."""
    if isinstance(tree, dict):
        return {name: mapped(member, values) for name, member in tree.items()}
    return tuple(mapped(m, values) for m in tree) if isinstance(tree, tuple) else next(values)


def blanks(shape: Any, dtype: Any) -> Any:
    """A tree of zeros. `dtype` is a tree like `shape`, or one type for all of it."""
    if not is_nested(shape):
        return checks.blank_frame(shape, dtype)
    members = shape.items() if isinstance(shape, Mapping) else enumerate(shape)
    try:
        made = {
            n: blanks(m, dtype[n] if isinstance(dtype, Mapping | tuple | list) else dtype)
            for n, m in members
        }
    except (KeyError, IndexError, TypeError) as error:
        raise ValueError(f"dtype does not have the entries of its shape: {error}") from None
    return made if isinstance(shape, Mapping) else tuple(made.values())


def described(tree: Any) -> tuple[Any, Any]:
    """What `blanks` takes, as JSON holds it."""
    arrays = [leaf for _, leaf in leaves(tree)]
    return mapped(tree, (list(a.shape) for a in arrays)), mapped(
        tree, (a.dtype.str for a in arrays)
    )


class Packing:
    """The places that the leaves of one tree take in a run of bytes."""

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self._leaves = list(leaves(tree))
        self._ends = np.cumsum([0, *(leaf.nbytes for _, leaf in self._leaves)]).tolist()
        self.size: int = self._ends[-1]

    def pack(self, what: str, values: Any, count: int) -> np.ndarray:
        """Each leaf has a leading axis of `count`. Returns bytes shaped (count, size)."""
        packed = np.empty((count, self.size), np.uint8)
        for (path, blank), start, stop in zip(
            self._leaves, self._ends, self._ends[1:], strict=False
        ):
            name, value = ".".join(filter(None, [what, *map(str, path)])), values
            try:
                for step in path:
                    value = value[step]
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"{name} is missing") from None
            packed[:, start:stop] = (
                checks.cast(name, value, count, blank).reshape(count, -1).view(np.uint8)
            )
        return packed

    def unpack(self, packed: np.ndarray) -> Any:
        arrays = (
            packed[..., start:stop]
            .copy()
            .view(blank.dtype)
            .reshape(*packed.shape[:-1], *blank.shape)
            for (_, blank), start, stop in zip(
                self._leaves, self._ends, self._ends[1:], strict=False
            )
        )
        return mapped(self.tree, arrays)
