"""Shrink-and-perturb resets (Ash and Adams 2020; Schwarzer et al. 2023) as a learner subclass.

python resets.py
"""

import copy
import tempfile

import torch

import agent
from agent.parts import Learner


class Resetting(Learner):
    """Every so many updates, the weights move part of the way to freshly drawn ones."""

    def __init__(self, network, settings, device, every=1000, keep=0.5):
        super().__init__(network, settings, device)
        self.every = every
        self.keep = keep
        self.resets = 0  # like any attribute, it is saved and resumed

    def after_update(self):
        if self.updates % self.every == 0:
            self.shrink_and_perturb()
        return {"resets": self.resets}

    @torch.no_grad()
    def shrink_and_perturb(self):
        fresh = copy.deepcopy(self.online)
        for layer in fresh.modules():
            if hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
        for weight, drawn in zip(self.online.parameters(), fresh.parameters(), strict=True):
            weight.lerp_(drawn, 1 - self.keep)
        self.reset_optimizer()
        self.resets += 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run = agent.train(
            env="CartPole-v1",
            steps=24_000,
            learner=Resetting,
            learner_kwargs={"every": 1000},
            run=folder,
        )
        last = [record for record in run.metrics() if record["kind"] == "progress"][-1]
        print(f"Resets: {last['resets']:.0f}")
        print(f"Mean score: {agent.evaluate(run.folder).mean:.1f}")
