"""IQN: quantiles of the return, at fractions that are drawn afresh (Dabney et al. 2018)."""

import math

import torch
from torch import Tensor, nn

from agent.learning import losses
from agent.learning.objectives.base import Backup, LossOutput, Objective

_COSINES = 64


class _FractionEmbedding(nn.Linear):
    def __init__(self, features: int, count: int) -> None:
        super().__init__(_COSINES, features)
        self.count = count

    def forward(self, input: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        batch, count, device = input.shape[0], self.count, input.device
        if self.training:
            fractions = torch.rand(batch, count, device=device)
        else:  # evenly spaced in evaluation, which must draw none of training's random numbers
            fractions = ((torch.arange(count, device=device) + 0.5) / count).expand(batch, count)
        waves = torch.arange(1, _COSINES + 1, device=device) * math.pi
        gates = super().forward((fractions[..., None] * waves).cos()).relu()
        return input[:, None] * gates, fractions


class ImplicitQuantile(Objective):
    """IQN: the values at quantiles that are drawn anew for each sample."""

    def embedding(self, features: int) -> nn.Module:
        return _FractionEmbedding(features, self.settings.quantiles)

    def loss(self, backup: Backup) -> LossOutput:
        assert backup.fractions is not None
        samples = backup.next_values()
        loss = losses.quantile_huber(backup.predicted, backup.fractions, samples)
        errors = samples[:, None] - backup.predicted.detach()[:, :, None]
        return LossOutput(loss, priority=errors.abs().mean((1, 2)))
