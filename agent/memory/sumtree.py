"""A sum tree whose nodes have eight children, so that each step down reads one cache line."""

import numpy as np
from numpy.typing import ArrayLike

from agent.core.jit import compiled
from agent.memory import checks

_FAN = 8
LARGEST_VALUE = 1e290  # leaves room to sum any number of leaves


@compiled
def _assign(
    sums: np.ndarray, starts: np.ndarray, capacity: int, leaves: np.ndarray, values: np.ndarray
) -> bool:
    for at in range(len(leaves)):
        if not (0 <= leaves[at] < capacity and 0 <= values[at] <= LARGEST_VALUE):
            return False
    for at in range(len(leaves)):
        sums[leaves[at]] = values[at]
    # Parents are summed afresh: adjusting them by differences would drift.
    for level in range(1, len(starts)):
        for leaf in leaves:
            node = leaf >> (3 * level)
            children = starts[level - 1] + node * _FAN
            total = 0.0
            for child in range(_FAN):
                total += sums[children + child]
            sums[starts[level] + node] = total
    return True


@compiled
def _refresh_extremes(
    extremes: np.ndarray, sums: np.ndarray, starts: np.ndarray, leaves: np.ndarray
) -> None:
    for leaf in leaves:
        extremes[leaf, 0] = sums[leaf] if sums[leaf] > 0 else np.inf
        extremes[leaf, 1] = sums[leaf]
    for level in range(1, len(starts)):
        for leaf in leaves:
            node = leaf >> (3 * level)
            children = starts[level - 1] + node * _FAN
            least, most = np.inf, 0.0
            for child in range(children, children + _FAN):
                least, most = min(least, extremes[child, 0]), max(most, extremes[child, 1])
            extremes[starts[level] + node, 0] = least
            extremes[starts[level] + node, 1] = most


@compiled
def descend(sums: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    nodes, before = np.zeros(len(targets), np.int64), np.zeros(len(targets))
    # Level by level, so that the cache misses of different walks overlap.
    for level in range(len(starts) - 2, -1, -1):
        for at in range(len(targets)):
            children = starts[level] + nodes[at] * _FAN
            running = start = before[at]
            target, chosen = max(targets[at], 0.0), 0
            for child in range(_FAN):
                value = sums[children + child]
                # The last filled child that starts at or before the target: never an empty one.
                # Written without branches, which would be mispredicted half the time.
                takes = (value > 0) & (running <= target)
                chosen, start = child if takes else chosen, running if takes else start
                running += value
            nodes[at], before[at] = nodes[at] * _FAN + chosen, start
    return nodes


class SumTree:
    """Non-negative values with their total, and the search from a running sum to its leaf."""

    def __init__(self, capacity: int) -> None:
        self.capacity = width = checks.count("capacity", capacity)
        starts = [0]
        while width > 1 or len(starts) == 1:
            width = -(-width // _FAN)
            starts.append(starts[-1] + width * _FAN)
        self._starts = np.array(starts)
        self._sums = np.zeros(starts[-1] + 1)
        self._extremes: np.ndarray | None = None  # kept only once min or max is asked for

    @property
    def leaves(self) -> np.ndarray:
        view = self._sums[: self.capacity]
        view.flags.writeable = False
        return view

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """For compiled loops: all sums, leaves first, and where each level starts."""
        return self._sums, self._starts

    def set(self, indices: ArrayLike, values: ArrayLike) -> None:
        """Assign leaves. Of repeated indices the last wins."""
        leaves, values = checks.integers("indices", indices), checks.reals("values", values)
        if len(leaves) != len(values):
            raise ValueError(f"got {len(leaves)} indices but {len(values)} values")
        self.assign(leaves, values)

    def assign(self, leaves: np.ndarray, values: np.ndarray) -> None:
        """`set` for int64 and float64 vectors that are known to have the same length."""
        if not _assign(self._sums, self._starts, self.capacity, leaves, values):
            raise ValueError(
                f"indices must be from 0 to {self.capacity - 1}, "
                f"and values from 0 to {LARGEST_VALUE} (no NaN)"
            )
        if self._extremes is not None:
            _refresh_extremes(self._extremes, self._sums, self._starts, leaves)

    def get(self, indices: ArrayLike) -> np.ndarray:
        leaves = checks.integers("indices", indices)
        if ((leaves < 0) | (leaves >= self.capacity)).any():
            raise ValueError(f"indices must be from 0 to {self.capacity - 1}")
        return self.leaves[leaves]

    def find(self, prefix_sums: ArrayLike) -> np.ndarray:
        """For each x the first leaf whose running sum exceeds x; past the total, the last one."""
        targets = checks.reals("prefix_sums", prefix_sums)
        if np.isnan(targets).any():
            raise ValueError("prefix_sums must not hold NaN")
        if not self.total:
            raise ValueError("every leaf is empty")
        return descend(self._sums, self._starts, targets)

    @property
    def total(self) -> float:
        return float(self._sums[-1])

    @property
    def min(self) -> float:
        """The least leaf above zero; infinity if there is none."""
        return float(self._root_extremes()[0])

    @property
    def max(self) -> float:
        return float(self._root_extremes()[1])

    @property
    def nbytes(self) -> int:
        return self._sums.nbytes + (0 if self._extremes is None else self._extremes.nbytes)

    def _root_extremes(self) -> np.ndarray:
        if self._extremes is None:
            self._extremes = np.tile([np.inf, 0.0], (len(self._sums), 1))
            _refresh_extremes(self._extremes, self._sums, self._starts, np.flatnonzero(self.leaves))
        root: np.ndarray = self._extremes[-1]
        return root
