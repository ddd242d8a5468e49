"""The unit in which rewards of any scale are learned."""

import math

import numpy as np

_TOLERANCE = 8  # a new unit upsets all that was learned, so it waits for a large mismatch


class RewardScale:
    """Follows the mean size of the rewards that are not zero, in powers of two."""

    def __init__(self) -> None:
        self._total, self._count = 0.0, 0

    @property
    def seen_any(self) -> bool:
        return self._count > 0

    def observe(self, rewards: np.ndarray) -> None:
        self._total += float(np.abs(rewards).sum(dtype=float))
        self._count += int(np.count_nonzero(rewards))

    def suggest(self, current: float) -> float:
        typical = self._total / self._count if self._count else current
        if current / _TOLERANCE <= typical <= current * _TOLERANCE:
            return current
        return 2.0 ** min(max(round(math.log2(typical)), -120), 120)

    def state_dict(self) -> dict[str, float]:
        return {"total": self._total, "count": self._count}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._total, self._count = state["total"], int(state["count"])
