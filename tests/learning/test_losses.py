import math

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from agent.learning import losses
from agent.learning.objectives import Transitions
from helpers import make_network

ATOMS = tensor([-1.0, 0.0, 1.0])


def test_weights_scale_each_samples_own_loss():
    assert losses.weighted_mean(tensor([1.0, 3.0]), tensor([1.0, 0.0])) == 0.5


def test_huber_is_square_then_linear():
    assert losses.huber(tensor([0.0, 0.0]), tensor([0.5, -3.0])).tolist() == [0.125, 2.5]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-1, 0, 1], [0.2, 0.3, 0.5]),  # exactly on the atoms
        ([0, 0, 0], [0, 1, 0]),
        ([-7, -1, 9], [0.5, 0, 0.5]),  # on and past the edges
        ([-0.25, 0.25, 0.75], [0.05, 0.15 + 0.225 + 0.125, 0.075 + 0.375]),
    ],
)
def test_c51_projection(values, expected):
    projected = losses.project(tensor([values]).float(), tensor([[0.2, 0.3, 0.5]]), ATOMS)
    assert_close(projected, tensor([expected]).float())


def test_quantile_loss():
    loss = losses.quantile_huber(tensor([[0.0, 2.0]]), tensor([[0.25, 0.5]]), tensor([[0.5, -2.0]]))
    first, second = (0.25 * 0.125 + 0.75 * 1.5) / 2, (0.5 * 1.0 + 0.5 * 3.5) / 2
    assert_close(loss, tensor([first + second]))


def test_gaussian_histogram():
    # Bins of width 1 give sigma 0.75. Normal tables: P(0 to 4/3) = 0.40879, P(0 to 8/3) = 0.49617.
    inner, both = 0.40879, 0.49617
    spread = losses.gaussian_histogram(tensor([0.0, 1e9]), torch.linspace(-2, 2, 5))
    expected = tensor([both - inner, inner, inner, both - inner]) / (2 * both)
    assert_close(spread[0], expected, atol=1e-4, rtol=0)
    assert spread[1, -1] == pytest.approx(inner / 0.5, abs=1e-4)


def test_munchausen_terms():
    q = tensor([[0.0, math.log(3) / 2], [0.0, 50.0]])  # at tau 0.5, the first policy is 1/4, 3/4
    bonus, policy, entropy = losses.munchausen(q, tensor([0, 0]), q, tau=0.5, alpha=0.9)
    assert_close(bonus, tensor([0.9 * 0.5 * math.log(0.25), -0.9]))
    assert_close(policy[0], tensor([0.25, 0.75]))
    assert_close(entropy[0], tensor(-0.5 * (0.25 * math.log(0.25) + 0.75 * math.log(0.75))))


def constant(loss, outputs):
    network = make_network((1, 1), network={"trunk": "mlp", "hidden": 2}, loss=loss)[0].eval()
    with torch.no_grad():
        network.advantage.weight.zero_()
        network.advantage.bias.copy_(tensor(outputs).flatten())
    return network


def judge(loss, online, target):
    """Action 0, reward 1, discount 0.5."""
    obs, one = torch.zeros(1, 1, 1), torch.ones(1)
    batch = Transitions(obs, tensor([0]), one, one / 2, obs, one)
    network = constant(loss, online)
    output = network.objective(network, constant(loss, target), batch)
    fields = (output.loss, output.priority, output.metrics["mean_q"])
    return [float(field.detach()) for field in fields]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({}, 1 + 0.5 * 8 - 1),
        ({"double": True}, 1 + 0.5 * 4 - 1),  # the online network prefers action 1
        ({"action_gap": 0.5}, 1 + 0.5 * 8 - 0.5 * 0.5 - 1),
        ({"munchausen": True, "tau": 4}, 1 - 0.9 + 0.5 * 4 * math.log(math.e**2 + math.e) - 1),
    ],
)
def test_scalar_targets(settings, error):
    output = judge(settings, online=[1, 1.5], target=[8.0, 4.0])
    assert output == pytest.approx([error - 0.5, error, 1], rel=1e-5)


def test_categorical_objective():
    loss = {"kind": "categorical", "atoms": 3, "low": -1, "high": 1}
    online = [[0, 0, math.log(2)], [0, 0, 0]]
    # The best next action has half its mass on -1 and half on 1, which move to 0.5 and past 1.
    output = judge(loss, online, target=[[0.0, -99, 0], [0, -99, -99]])
    expected = -(0.25 * math.log(0.25) + 0.75 * math.log(0.5))
    assert output == pytest.approx([expected, expected, 0.25], rel=1e-5)


def test_quantile_objective():
    output = judge({"kind": "quantile", "quantiles": 2}, [1, 1.5], target=[8.0, 4.0])
    assert output == pytest.approx([(0.25 + 0.75) * 3.5, 4, 1])
