"""Which transition to draw. A sampler sees slots and errors, never frames."""

from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from agent.core.jit import compiled
from agent.core.state import State
from agent.memory import checks
from agent.memory.sumtree import SumTree, descend

Normalize = Literal["batch", "all"]


class Index(Protocol):
    """A sampler's state for one memory."""

    def add(self, slots: np.ndarray) -> None: ...
    def remove(self, slots: np.ndarray) -> None: ...
    def update(self, slots: np.ndarray, errors: np.ndarray) -> None: ...
    def draw(self, jitter: np.ndarray, also: int, beta: float, weights: np.ndarray) -> np.ndarray:
        """One slot from each of `len(jitter)` equal slices of the total probability.

        The slot `also` follows them, unless it is -1. Fills in the importance weights.
        """

    def priorities(self, slots: np.ndarray) -> np.ndarray: ...
    @property
    def nbytes(self) -> int: ...
    def get_state(self, used_slots: int) -> State: ...
    def set_state(self, state: State, valid: np.ndarray) -> None:
        """Raises ValueError unless the state holds just the slots in `valid`."""


def check_normalize(normalize: str) -> None:
    if normalize not in ("batch", "all"):
        raise ValueError(f'normalize must be "batch" or "all", not {normalize!r}')


@compiled
def stratify(jitter: np.ndarray, total: float) -> np.ndarray:
    targets: np.ndarray = (np.arange(len(jitter)) + jitter) * (total / max(len(jitter), 1))
    return targets


@compiled
def _draw(
    sums: np.ndarray,
    starts: np.ndarray,
    jitter: np.ndarray,
    also: int,
    least: float,
    beta: float,
    weights: np.ndarray,
) -> np.ndarray:
    slots = np.full(len(weights), also)
    for at, slot in enumerate(descend(sums, starts, stratify(jitter, sums[-1]))):
        slots[at] = slot
    for slot in slots:
        least = min(least, sums[slot])
    for at in range(len(slots)):  # (len * P) ** -beta over its largest: len and the total cancel
        weights[at] = (least / sums[slots[at]]) ** beta
    return slots


@compiled
def _prioritize(errors: np.ndarray, eps: float, alpha: float) -> tuple[np.ndarray, float]:
    # The floor keeps a transition with no error on offer, so that len() stays true.
    priorities = np.maximum((np.abs(errors) + eps) ** alpha, 1e-100)
    return priorities, priorities.max()


@dataclass(frozen=True)
class Proportional:
    """Draws in proportion to `(abs(error) + eps) ** alpha` (Schaul et al. 2016)."""

    alpha: float = 0.6
    eps: float = 1e-6
    normalize: Normalize = "batch"

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", checks.number("alpha", self.alpha))
        object.__setattr__(self, "eps", checks.number("eps", self.eps))
        check_normalize(self.normalize)

    def index(self, slots: int) -> Index:
        return _TreeIndex(self, slots)


@dataclass(frozen=True)
class Uniform:
    """Draws every transition equally often, and ignores priority updates."""

    def index(self, slots: int) -> Index:
        return _TreeIndex(Proportional(alpha=0), slots)


class _TreeIndex:
    def __init__(self, settings: Proportional, slots: int) -> None:
        self._settings = settings
        self._tree = SumTree(slots)
        self._highest = 1.0

    def add(self, slots: np.ndarray) -> None:
        self._tree.assign(slots, np.full(len(slots), self._highest))

    def remove(self, slots: np.ndarray) -> None:
        self._tree.assign(slots, np.zeros(len(slots)))

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        if self._settings.alpha:
            priorities, highest = _prioritize(errors, self._settings.eps, self._settings.alpha)
            self._tree.assign(slots, priorities)
            self._highest = max(self._highest, highest)

    def draw(self, jitter: np.ndarray, also: int, beta: float, weights: np.ndarray) -> np.ndarray:
        least = self._tree.min if self._settings.normalize == "all" else np.inf
        return _draw(*self._tree.arrays, jitter, also, least, beta, weights)

    def priorities(self, slots: np.ndarray) -> np.ndarray:
        return self._tree.leaves.take(slots)

    @property
    def nbytes(self) -> int:
        return self._tree.nbytes

    def get_state(self, used_slots: int) -> State:
        return {"priorities": self._tree.leaves[:used_slots], "highest": self._highest}

    def set_state(self, state: State, valid: np.ndarray) -> None:
        if not np.array_equal(np.flatnonzero(state["priorities"]), valid):
            raise ValueError("its priorities are not those of its transitions")
        self._tree.set(np.arange(len(state["priorities"])), state["priorities"])
        self._highest = state["highest"]
