"""The rank-based sampler of Schaul et al. 2016.

As in the paper, a binary heap stands in for the sorted order and is sorted now and then.
"""

from dataclasses import dataclass

import numpy as np

from agent.core.jit import compiled
from agent.core.state import State
from agent.memory import checks
from agent.memory.samplers import Index, Normalize, check_normalize, stratify


@compiled
def _settle(
    heap: np.ndarray,
    keys: np.ndarray,
    places: np.ndarray,
    size: int,
    at: int,
    slot: int,
    key: float,
) -> None:
    """Put `slot` into the hole at `at`, moving the hole up or down until the heap is in order."""
    while True:
        other = (at - 1) // 2
        if at == 0 or keys[other] >= key:
            other = 2 * at + 1
            if other + 1 < size and keys[other + 1] > keys[other]:
                other += 1
            if other >= size or keys[other] <= key:
                break
        heap[at], keys[at] = heap[other], keys[other]
        places[heap[at]] = at
        at = other
    heap[at], keys[at], places[slot] = slot, key, at


@compiled
def _push(
    heap: np.ndarray, keys: np.ndarray, places: np.ndarray, size: int, slots: np.ndarray, key: float
) -> None:
    for slot in slots:
        size += 1
        _settle(heap, keys, places, size, size - 1, slot, key)


@compiled
def _remove(
    heap: np.ndarray, keys: np.ndarray, places: np.ndarray, size: int, slots: np.ndarray
) -> None:
    for slot in slots:
        size -= 1
        if places[slot] < size:
            _settle(heap, keys, places, size, places[slot], heap[size], keys[size])


@compiled
def _rekey(
    heap: np.ndarray,
    keys: np.ndarray,
    places: np.ndarray,
    size: int,
    slots: np.ndarray,
    new_keys: np.ndarray,
) -> None:
    for at in range(len(slots)):
        _settle(heap, keys, places, size, places[slots[at]], slots[at], new_keys[at])


@dataclass(frozen=True)
class Rank:
    """Draws in proportion to `rank ** -alpha`, where the largest error has rank 1."""

    alpha: float = 0.7
    normalize: Normalize = "batch"

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", checks.number("alpha", self.alpha))
        check_normalize(self.normalize)

    def index(self, slots: int) -> Index:
        return _HeapIndex(self, slots)


class _HeapIndex:
    def __init__(self, settings: Rank, slots: int) -> None:
        self._settings = settings
        self._heap = np.zeros(slots, np.int64)  # place -> slot
        self._keys = np.zeros(slots)  # place -> priority
        self._places = np.zeros(slots, np.int64)  # slot -> place
        self._arrays = (self._heap, self._keys, self._places)
        self._running_sums = np.cumsum(np.arange(1.0, slots + 1) ** -settings.alpha)
        self._size = 0
        self._highest = 1.0
        self._work_unsorted = 0  # changes and draws since the order was last exact

    def add(self, slots: np.ndarray) -> None:
        _push(*self._arrays, self._size, slots, self._highest)
        self._size += len(slots)
        self._work_unsorted += len(slots)

    def remove(self, slots: np.ndarray) -> None:
        _remove(*self._arrays, self._size, slots)
        self._size -= len(slots)
        self._work_unsorted += len(slots)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        keys = np.abs(errors)
        _rekey(*self._arrays, self._size, slots, keys)
        self._highest = max(self._highest, float(keys.max()))
        self._work_unsorted += len(slots)

    def draw(self, jitter: np.ndarray, also: int, beta: float, weights: np.ndarray) -> np.ndarray:
        if self._work_unsorted:
            self._work_unsorted += len(jitter)
            # Sorting once per `size` operations keeps the cost of each nearly constant.
            if self._work_unsorted >= self._size:
                order = np.argsort(-self._keys[: self._size], kind="stable")
                self._arrange(self._heap[order], self._keys[order])
                self._work_unsorted = 0
        targets = stratify(jitter, self._running_sums[self._size - 1])
        slots = self._heap[self._running_sums[: self._size - 1].searchsorted(targets, "right")]
        slots = slots if also < 0 else np.append(slots, also)
        ranks = self._places[slots] + 1
        last = self._size if self._settings.normalize == "all" else ranks.max()
        weights[:] = (ranks / last) ** (self._settings.alpha * beta)
        return slots

    def priorities(self, slots: np.ndarray) -> np.ndarray:
        return self._keys.take(self._places[slots])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self._arrays, self._running_sums))

    def get_state(self, used_slots: int) -> State:
        return {
            "heap": self._heap[: self._size],
            "keys": self._keys[: self._size],
            "highest": self._highest,
            "work_unsorted": self._work_unsorted,
        }

    def set_state(self, state: State, valid: np.ndarray) -> None:
        if not np.array_equal(np.sort(state["heap"]), valid):
            raise ValueError("its ranks are not those of its transitions")
        self._size = len(state["heap"])
        self._arrange(state["heap"], state["keys"])
        self._highest = state["highest"]
        self._work_unsorted = state["work_unsorted"]

    def _arrange(self, heap: np.ndarray, keys: np.ndarray) -> None:
        self._heap[: self._size], self._keys[: self._size] = heap, keys
        self._places[heap] = np.arange(self._size)
