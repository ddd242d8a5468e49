"""The unit in which rewards of any scale are learned."""

import math

import numpy as np

_TOLERANCE = 8  # a new unit upsets all that was learned, so it waits for a large mismatch
_EARLY_TOLERANCE, _FEW_REWARDS = 2, 100  # for roots, whose values must fit a narrow range of bins


class RewardScale:
    """Follows the mean size of the rewards that are not zero, in powers of two."""

    def __init__(self, of_roots: bool = False) -> None:
        self._of_roots = of_roots
        self._total = 0.0
        self._count = 0

    @property
    def seen_any(self) -> bool:
        return self._count > 0

    def observe(self, rewards: np.ndarray) -> None:
        sizes = np.sqrt(np.abs(rewards)) if self._of_roots else np.abs(rewards)
        self._total += float(sizes.sum(dtype=float))
        self._count += int(np.count_nonzero(rewards))

    def suggest(self, current: float, untrained: bool) -> float:
        typical = self._total / self._count if self._count else current
        early = self._of_roots and (untrained or self._count < _FEW_REWARDS)
        tolerance = _EARLY_TOLERANCE if early else _TOLERANCE
        if current / tolerance <= typical <= current * tolerance:
            return current
        return 2.0 ** min(max(round(math.log2(typical)), -120), 120)

    def state_dict(self) -> dict[str, float]:
        return {"total": self._total, "count": self._count}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._total = state["total"]
        self._count = int(state["count"])
