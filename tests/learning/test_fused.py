"""The compiled update against the plain PyTorch path, with dense layers throughout."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from agent.learning import policy
from agent.learning.learner import Learner
from agent.memory import Batch
from agent.networks.sparse_linear import SparseLinear
from helpers import make_learner

SHAPE = (4, 23, 31)


class Plain(Learner):
    def loss(self, batch):
        return super().loss(batch._replace(obs=batch.obs.float(), next_obs=batch.next_obs.float()))


def random_batch(random, size=10):
    stacks = random.integers(256, size=(2, size, *SHAPE), dtype=np.uint8)
    stacks *= random.random(stacks.shape) < 0.1
    reward, discount, weight = random.random((3, size), np.float32)
    action = random.integers(2, size=size)
    return Batch(action, stacks[0], action, 300 * reward - 150, discount, stacks[1], weight)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"threads": 3, "actor": "ema"},
        {"network.layers": 1, "network.hidden": 144},
        {"optimizer.weight_decay": 5},
    ],
    ids=str,
)
def test_fused_updates_equal_pytorchs(changes, monkeypatch):
    changes = {"network.hidden": 48, "target_every": 2, "loss.low": -99, "loss.high": 99} | changes
    fused, plain = (make_learner("quick", changes, SHAPE, kind=kind) for kind in (Learner, Plain))
    assert fused._fused and not plain._fused
    monkeypatch.setattr(SparseLinear, "forward", nn.Linear.forward)
    results = []
    for learner in (fused, plain):
        random = np.random.default_rng(0)
        for network in (learner.online, learner.target):
            network.trunk.steered.fill_(True)
        learner.lr_share = 0.7
        torch.manual_seed(1)
        results.append([learner.update(random_batch(random)) for _ in range(4)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours.priorities, theirs.priorities, rtol=1e-3, atol=1e-3)
        assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-3, abs=1e-4)
    assert_close(fused.optimizer.state_dict(), plain.optimizer.state_dict(), atol=1e-4, rtol=1e-2)
    for name in ("online", "target", "ema"):
        ours, theirs = (list(getattr(each, name).parameters()) for each in (fused, plain))
        assert_close(ours, theirs, atol=5e-5, rtol=0)
    stacks = random_batch(random).obs
    dense = policy.q_values(fused.actor, stacks.astype(np.float32))
    np.testing.assert_allclose(fused.q_values(stacks), dense, atol=1e-3)
