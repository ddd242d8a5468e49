"""Values that change over the steps since learning began."""

import math

from agent import config


def value_at(schedule: config.Schedule, step: int) -> float:
    if schedule.off_after is not None and step >= schedule.off_after:
        return 0.0
    elapsed = step / schedule.steps
    left = max(1 - elapsed, 0) if schedule.shape == "linear" else math.exp(-elapsed)
    return schedule.end + (schedule.start - schedule.end) * left


def annealed(start: float, schedule: config.Anneal, step: int, budget_spent: float) -> float:
    """`budget_spent` runs from 0 to 1, and leads a schedule that has no `steps` of its own."""
    if schedule.end is None:
        return start
    done = min(step / schedule.steps if schedule.steps else budget_spent, 1)
    if schedule.shape == "cosine":
        done = (1 - math.cos(math.pi * done)) / 2
    if schedule.shape == "geometric" and start:
        return start * math.pow(schedule.end / start, done)
    return start + (schedule.end - start) * done


def share_left(decay: config.Decay, step: int, budget_spent: float) -> float:
    """A budget stretches the decay but never squeezes it: a short run is a long one's start."""
    return 1 - min(step / decay.steps, budget_spent, 1) * (1 - decay.share)
