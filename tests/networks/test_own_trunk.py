import numpy as np
import pytest
import torch
from safetensors.numpy import load
from torch import nn

import agent
from helpers import KEYS, make_learner, weights


class Frozen(nn.Sequential):
    def __init__(self, shape, how):
        super().__init__(nn.Flatten(), norm := nn.BatchNorm1d(4), nn.Linear(4, 8))
        norm.eval() if how == "eval" else norm.requires_grad_(False)


@pytest.mark.parametrize("how", ["eval", "requires_grad"])
def test_frozen_batch_norm_stays_frozen(how):
    keys = {"network.trunk": Frozen, "network.kwargs.how": how, "eval.every": 150}
    saved = load(weights(agent.train(**KEYS, **keys, steps=300)))
    (mean,) = (each for name, each in saved.items() if name.endswith("running_mean"))
    assert not mean.any()


def test_batch_norm_acts_on_a_batch_of_one_and_still_learns():
    def trunk(shape):
        return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(4))

    saved = load(weights(agent.train(**KEYS | {"envs": 1}, **{"network.trunk": trunk}, steps=200)))
    assert next(each for name, each in saved.items() if name.endswith("running_mean")).any()


def test_dropout_reaches_neither_acting_nor_targets():
    learner = make_learner("vector", {"network.trunk": lambda shape: nn.Dropout(0.5)}, (1, 64))
    stacks = np.random.default_rng(0).random((8, 1, 64), np.float32)
    np.testing.assert_array_equal(learner.q_values(stacks), learner.q_values(stacks))
    with torch.no_grad():
        assert torch.equal(*(learner.target.q_values(torch.tensor(stacks)) for _ in range(2)))
    assert not torch.equal(*(learner.online.q_values(torch.tensor(stacks)) for _ in range(2)))


def test_calibrate_gets_what_forward_gets():
    largest = {}

    class Measuring(nn.AvgPool2d):
        def __init__(self, shape):
            super().__init__(6)

        def calibrate(self, stacks, actions, next_stacks):
            largest["calibrate"] = (stacks.dtype, float(stacks.max()), stacks.shape[1:])

        def forward(self, stacks):
            largest["forward"] = (stacks.dtype, float(stacks.max()), stacks.shape[1:])
            return super().forward(stacks)

    agent.train(**KEYS | {"env": "Pong"}, **{"network.trunk": Measuring}, steps=200)
    assert largest["calibrate"] == largest["forward"] == (torch.float32, 1, (12, 42, 42))
