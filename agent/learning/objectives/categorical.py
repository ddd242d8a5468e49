"""C51: a distribution over fixed atoms (Bellemare et al. 2017)."""

import torch
from torch import Tensor

from agent import config
from agent.learning import losses
from agent.learning.objectives.base import Backup, LossOutput, Objective


class Categorical(Objective):
    """C51: a probability for each of a row of evenly spaced values."""

    support: Tensor  # the value that each logit stands for

    def __init__(self, settings: config.Loss) -> None:
        super().__init__(settings)
        self.outputs = settings.atoms
        support = torch.linspace(settings.low, settings.high, settings.atoms)
        self.register_buffer("support", support, persistent=False)

    def expectation(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.support

    def loss(self, backup: Backup) -> LossOutput:
        chances = (backup.next_policy[:, :, None] * backup.next_outputs.softmax(-1)).sum(1)
        values = backup.reward[:, None] + backup.discount[:, None] * self.support
        loss = losses.cross_entropy(backup.predicted, losses.project(values, chances, self.support))
        return LossOutput(loss, priority=loss.detach(), metrics=self.range_metrics(backup))

    def range_metrics(self, backup: Backup) -> dict[str, Tensor]:
        outside = (backup.target < self.settings.low) | (backup.target > self.settings.high)
        return {"out_of_range": outside.float().mean()}
