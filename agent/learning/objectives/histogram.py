"""HL-Gauss: regression as classification, over bins in symlog space (Farebrother et al. 2024)."""

import torch
from torch import Tensor

from agent import config
from agent.learning import losses
from agent.learning.objectives.base import Backup, LossOutput
from agent.learning.objectives.categorical import Categorical


class Histogram(Categorical):
    edges: Tensor

    def __init__(self, settings: config.Loss) -> None:
        super().__init__(settings)
        low, high = losses.symlog(torch.tensor([settings.low, settings.high])).tolist()
        self.register_buffer(
            "edges", torch.linspace(low, high, settings.atoms + 1), persistent=False
        )
        centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.support = centres.sign() * centres.abs().expm1()

    def loss(self, backup: Backup) -> LossOutput:
        spread = losses.gaussian_histogram(backup.target, self.edges)
        return LossOutput(
            losses.cross_entropy(backup.predicted, spread),
            priority=(backup.target - backup.q).abs(),
            metrics=self.range_metrics(backup),
        )
