"""Values that change over the steps since learning began: their keys, and their curves."""

import math
from typing import Annotated, Literal

from pydantic import Field

from agent.config.fields import Amount, Chance, Only, Role, Section, Size, key, section

Horizon = Annotated[Size, Field(le=1000)]
_NO_LR_END = Only("without schedule.lr.end", lambda s, _: s.schedule.lr.end is None)


class Schedule(Section):
    """A curve from a first value, which is usually another key's, to `end`."""

    end: Amount | None = key(None, "its last value; null keeps it constant")
    steps: Size | None = key(None, "the steps to get there; null for the run's whole budget")
    shape: Literal["linear", "geometric", "cosine", "exponential"] = key(
        "linear", "the shape of its curve. If exponential, `steps` is the time constant"
    )

    @property
    def changes(self) -> bool:
        return self.end is not None

    def last(self, start: float) -> float:
        return start if self.end is None else self.end

    def value(self, start: float, step: int, budget_spent: float = 0) -> float:
        """After `step` steps. With no `steps` of its own, it follows the share `budget_spent`."""
        if not self.changes:
            return start
        end, progress = self.last(start), step / self.steps if self.steps else budget_spent
        left = max(1 - progress, 0)
        if self.shape == "exponential":
            left = math.exp(-progress)
        elif self.shape == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        elif self.shape == "geometric" and start:
            return end * math.pow(start / end, left)
        return end + (start - end) * left


class GammaSchedule(Schedule):
    end: Chance | None = key(None, "its last value; null keeps it constant")


class HorizonSchedule(Schedule):
    end: Horizon | None = key(None, "its last value; null keeps it constant", Role.FIXED)


class RateSchedule(Schedule):
    share: Chance = key(1, "its last value as a share of `lr`", only=_NO_LR_END)

    @property
    def changes(self) -> bool:
        return self.end is not None or self.share < 1

    def last(self, start: float) -> float:
        return self.share * start if self.end is None else self.end


class Schedules(Section):
    lr: RateSchedule = section(RateSchedule, "the learning rate")
    gamma: GammaSchedule = section(GammaSchedule, "gamma")
    n_step: HorizonSchedule = section(HorizonSchedule, "n")


class ChanceSchedule(Schedule):
    """One that holds its own first value."""

    end: Chance = key(1, "its last value")
    steps: Size = key(1, "the steps to get there")
    start: Chance = key(1, "its value when learning begins")
    off_after: Size | None = key(None, "the steps after which it is 0")

    def at(self, step: int) -> float:
        if self.off_after is not None and step >= self.off_after:
            return 0.0
        return self.value(self.start, step)


class Exploration(ChanceSchedule):
    hold: Size = key(1, "the most steps that a random action is held for")
