"""The means of the learner's metrics between two progress records."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class RunningMeans:
    sums: dict[str, list[float]] = field(default_factory=dict)  # each metric's total and count

    def add(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = [total + float(value), count + 1]

    def take(self) -> dict[str, float]:
        """The means since the last call."""
        sums = self.sums
        self.sums = {}
        return {name: total / count for name, (total, count) in sums.items()}
