"""The public names for parts of your own. docs/extending.md shows their use."""

from agent.learning.learner import Learner
from agent.learning.losses import cross_entropy, huber, quantile_huber
from agent.learning.objectives import Backup, LossOutput, Objective, Transitions

__all__ = [
    "Backup",
    "Learner",
    "LossOutput",
    "Objective",
    "Transitions",
    "cross_entropy",
    "huber",
    "quantile_huber",
]
