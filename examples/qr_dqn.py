"""QR-DQN (Dabney et al. 2018) as a new objective: a head, its expectation and a loss.

python qr_dqn.py
"""

import tempfile

import torch

import agent
from agent.parts import Backup, LossOutput, Objective, quantile_huber


class QuantileRegression(Objective):
    """The head gives fixed quantiles of each action's return. Their mean is the Q-value."""

    def __init__(self, settings, quantiles=32):
        super().__init__(settings)
        self.outputs = quantiles
        self.register_buffer("fractions", (torch.arange(quantiles) + 0.5) / quantiles)

    def loss(self, backup: Backup) -> LossOutput:
        predicted = backup.predicted
        loss = quantile_huber(predicted, self.fractions.expand_as(predicted), backup.next_values())
        return LossOutput(
            loss,
            priority=(backup.target - backup.q).abs(),
            metrics={"quantile_spread": predicted.std(1)},
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = agent.train(
            env="CartPole-v1",
            steps=20_000,
            loss={"kind": QuantileRegression, "kwargs": {"quantiles": 16}},
            run=folder,
        )
        last = [record for record in run.metrics() if record["kind"] == "progress"][-1]
        print(f"Spread of the quantiles: {last['quantile_spread']:.2f}")
        print(f"Mean score: {agent.evaluate(run.folder).mean:.1f}")
