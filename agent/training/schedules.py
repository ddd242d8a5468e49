"""Values that change over the steps since learning began."""

import math
from dataclasses import dataclass

from agent import config
from agent.learning.learner import Learner
from agent.memory import Replay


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


def anneal(
    settings: config.Train, learner: Learner, memory: Replay, step: int, budget_spent: float
) -> None:
    """Set the learning rate, gamma and n. A schedule with no `steps` follows `budget_spent`."""

    def now(start: float, plan: config.Anneal, share: float = 1) -> float:
        if not plan.changes:
            return start
        end = share * start if plan.end is None else plan.end
        schedule = Schedule(start, end, plan.steps or 1, plan.shape)
        return schedule(step if plan.steps else budget_spent)

    plans = settings.schedule
    learner.lr_schedule = lambda lr: now(lr, plans.lr, plans.lr.share)
    memory.gamma = now(settings.gamma, plans.gamma)
    memory.horizon = round(now(settings.n_step, plans.n_step))
