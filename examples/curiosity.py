"""Random network distillation (Burda et al. 2019): an intrinsic reward with a network of its own.

python curiosity.py
"""

import tempfile

import torch
from torch import nn

import agent
from agent.parts import Learner, LossOutput, Transitions


def small_network(inputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 32))


class Curious(Learner):
    """A state is new while the predictor cannot yet guess what a fixed random network makes of it.

    Both networks and the optimiser are attributes, so a snapshot holds them.
    """

    def __init__(self, network, settings, device, inputs, bonus=0.2):
        super().__init__(network, settings, device)
        self.bonus = bonus
        self.standardize = nn.BatchNorm1d(inputs, affine=False).to(device)
        self.fixed = small_network(inputs).to(device).requires_grad_(False)
        self.predictor = small_network(inputs).to(device)
        self.predictor_optimizer = torch.optim.Adam(self.predictor.parameters(), lr=1e-3)

    def loss(self, batch: Transitions) -> LossOutput:
        states = self.standardize(batch.next_obs[:, -1].flatten(1).float())
        errors = (self.predictor(states) - self.fixed(states)).square().mean(1)
        self.predictor_optimizer.zero_grad()
        errors.mean().backward()
        self.predictor_optimizer.step()

        novelty = errors.detach() / (errors.detach().mean() + 1e-8)
        output = super().loss(
            batch._replace(reward=batch.reward + self.bonus * novelty.clamp(0, 5))
        )
        return output._replace(metrics={**output.metrics, "prediction_error": errors.detach()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = agent.train(
            env="Acrobot-v1",
            steps=24_000,
            learner=Curious,
            learner_kwargs={"inputs": 6},
            run=folder,
        )
        errors = [each["prediction_error"] for each in run.metrics() if "prediction_error" in each]
        print(f"Prediction error: from {errors[0]:.5f} to {errors[-1]:.5f}")
        print(f"Mean score: {agent.evaluate(run.folder).mean:.1f}")
