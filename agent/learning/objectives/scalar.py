"""DQN: one value for each action, and Huber's loss (Mnih et al. 2015)."""

from agent.learning import losses
from agent.learning.objectives.base import Backup, LossOutput, Objective


class Scalar(Objective):
    """One value for each action, with Huber's loss."""

    def loss(self, backup: Backup) -> LossOutput:
        loss = losses.huber(backup.predicted.squeeze(1), backup.target)
        return LossOutput(loss, priority=(backup.target - backup.q).abs())
