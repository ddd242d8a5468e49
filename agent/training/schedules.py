"""Values that change over the steps since learning began."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    start: float
    end: float
    steps: float  # if exponential, the time constant
    shape: str = "linear"
    off_after: int | None = None

    def __call__(self, step: float) -> float:
        if self.off_after is not None and step >= self.off_after:
            return 0.0
        left = max(1 - step / self.steps, 0)
        if self.shape == "exponential":
            left = math.exp(-step / self.steps)
        elif self.shape == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        elif self.shape == "geometric" and self.start:
            return self.end * math.pow(self.start / self.end, left)
        return self.end + (self.start - self.end) * left
