import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from agent import config
from agent.config.composition import names_in
from agent.core.errors import RunError
from agent.learning import policy
from agent.learning.optimizers import RMSProp, make_optimizer
from agent.memory import Replay
from agent.networks.layers import NoisyLinear
from agent.networks.trunks import Floats, make_trunk
from helpers import make_learner, make_network

STATES = np.eye(4, dtype=np.float32)


def chain():
    """Action 1 moves right, and pays 1 on leaving the third state. Action 0 ends with 0.1."""
    memory = Replay(20, (4,), np.float32, stack=1, gamma=0.7)
    for state in range(3):
        for action, reward, ended in ((0, 0.1, True), (1, state == 2, state == 2)):
            memory.add(STATES[[state]], [0], [0], [True], [False])
            memory.add(STATES[[state + 1]], [action], [float(reward)], [False], [ended])
    return memory


@pytest.mark.parametrize("recipe", sorted(set(names_in("recipe")) - {"offline"}))
def test_each_recipe_reaches_the_chains_q_values(recipe):
    torch.set_num_threads(1)
    small = {"network.trunk": "mlp", "network.hidden": 32, "target_every": 25, "lr": 3e-3}
    small |= {"ema": 0.02, "scale_rewards": False}
    learner = make_learner(recipe, small, (1, 4))
    settings = learner.settings
    batch = (memory := chain()).get(memory.ids().repeat(2))
    for _ in range(700):
        learner.update(batch)
    best = np.array([0.49, 0.7, 1])
    # Advantage learning and Munchausen keep the best values, and widen the gaps by known amounts.
    share = settings.loss.action_gap
    worse = 0.1 - share * np.minimum((best - 0.1) / (1 - share), 1)
    if settings.loss.munchausen:
        worse = np.full(3, 0.1 - settings.loss.alpha)
    q = policy.q_values(learner.ema.eval(), STATES[:3, None])
    np.testing.assert_allclose(q, np.column_stack([worse, best]), atol=0.07)


def test_a_nan_loss_stops_learning():
    learner = make_learner("vector", {}, (1, 4))
    batch = chain().sample(4)
    batch.reward[0] = np.nan
    with pytest.raises(RunError, match="NaN"):
        learner.update(batch)


def test_assessing_changes_nothing():
    learner = make_learner("btr", {"network.trunk": "mlp"}, (1, 4))
    before = copy.deepcopy(learner.get_state())
    random_state = torch.get_rng_state()
    learner.assess(chain().sample(4))
    np.testing.assert_equal(learner.get_state(), before)
    assert torch.equal(torch.get_rng_state(), random_state)


def descend(settings, steps, lr=0.1):
    weight = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    optimizer = make_optimizer([weight], settings, lr)
    for _ in range(steps):
        weight.grad = weight.detach().clone()
        optimizer.step()
    return weight


@pytest.fixture(params=["as on a CPU", "as on a GPU"])
def either_rmsprop(request, monkeypatch):
    if request.param == "as on a GPU":

        def apply(self, _):
            self._apply([each.grad for each in self.parameters])

        monkeypatch.setattr(RMSProp, "_apply_on_cpu", apply)


def test_rmsprop_adds_eps_inside_the_root(either_rmsprop):
    gradient = torch.tensor([3.0, 4.0])
    spread = (0.05 * gradient**2 - (0.05 * gradient) ** 2 + 0.5).sqrt()
    stepped = descend(config.Optimizer(kind="rmsprop", eps=0.5), steps=1)
    assert_close(stepped.detach(), gradient - 0.1 * gradient / spread)


def test_rmsprop_equals_pytorchs_whatever_the_layout(either_rmsprop):
    torch.manual_seed(0)
    start, scales = torch.randn(2, 2, 3, 4, 5)
    ours = torch.nn.Parameter(start.contiguous(memory_format=torch.channels_last))
    theirs = torch.nn.Parameter(start.clone())
    optimizer = make_optimizer([ours], config.Optimizer(kind="rmsprop", eps=1e-20), 0.01)
    reference = torch.optim.RMSprop([theirs], 0.01, alpha=0.95, eps=0, centered=True)
    for _ in range(5):
        ours.grad = None
        (scales * ours.square()).sum().backward()
        optimizer.step()
        theirs.grad = 2 * scales * theirs.detach()
        reference.step()
    assert_close(ours, theirs)


def test_adam_with_weight_decay_equals_pytorchs_adamw():
    weight = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    reference = torch.optim.AdamW([weight], 0.1, eps=0.5, weight_decay=0.3)
    for _ in range(5):
        weight.grad = weight.detach().clone()
        reference.step()
    assert_close(descend(config.Optimizer(eps=0.5, weight_decay=0.3), steps=5), weight)


def test_gradients_are_clipped():
    learner = make_learner("vector", {"optimizer.clip": 1e-3}, (1, 4))
    learner.update(chain().sample(4))
    norm = torch.cat([each.grad.flatten() for each in learner.online.parameters()]).norm()
    assert float(norm) == pytest.approx(1e-3, rel=1e-3)


def same_weights(one, other):
    return all(map(torch.equal, one.parameters(), other.parameters()))


def pixel_batch(side=42):
    memory, random = Replay(20, (side, side)), np.random.default_rng(0)
    for _ in range(20):
        memory.add(random.integers(256, size=(1, side, side), dtype=np.uint8), [1], [1], [0], [0])
    return memory.sample(4)


BOTH_PATHS = pytest.mark.parametrize("recipe", ["quick", "double"], ids=["compiled", "plain"])


@BOTH_PATHS
def test_the_target_network_lags_and_then_catches_up(recipe):
    learner, start = (make_learner(recipe, {"target_every": 3}, (4, 42, 42)) for _ in range(2))
    for _ in range(2):
        learner.update(pixel_batch())
        assert same_weights(learner.target, start.online)
        assert not same_weights(learner.target, learner.online)
    learner.update(pixel_batch())
    assert same_weights(learner.target, learner.online)


def test_the_default_target_is_copied_every_50_updates():
    learner, batch = make_learner("quick", {}, (4, 42, 42)), pixel_batch()
    for update in range(1, 51):
        learner.update(batch)
        assert same_weights(learner.target, learner.online) == (update == 50)


@BOTH_PATHS
def test_importance_weights_scale_the_loss_and_its_gradient(recipe):
    def update(weight):
        learner, batch = make_learner(recipe, {}, (4, 42, 42)), pixel_batch()
        batch.weight[:] = weight
        return learner.update(batch).metrics["loss"], learner

    assert update(0.25)[0] == pytest.approx(update(1)[0] / 4)
    assert same_weights(update(0)[1].online, make_learner(recipe, {}, (4, 42, 42)).online)


@pytest.mark.parametrize(
    ("trunk", "features"), [("nature", 3136), ("data_efficient", 576), ("impala", 2304)]
)
def test_trunks_have_their_papers_sizes(trunk, features):
    network = make_network((4, 84, 84), network={"trunk": trunk})[0]
    assert network.hidden[0].in_features == features


def test_pixels_reach_the_trunk_scaled_to_one():
    stacks = torch.randint(256, (2, 3, 5, 7), dtype=torch.uint8)
    assert torch.equal(Floats()(stacks), stacks / 255)


def test_impalas_last_pool_equals_the_adaptive_one():
    maps = torch.randn(2, 3, 11, 11)
    pool = make_trunk(config.Network(trunk="impala"), (4, 84, 84))[-2]
    assert torch.equal(pool(maps), torch.nn.AdaptiveMaxPool2d(6)(maps))


def test_noise_is_fresh_in_training_and_off_in_evaluation():
    layer, x = NoisyLinear(3, 2, sigma=0.5), torch.ones(1, 3)
    assert not torch.equal(layer(x), layer(x))
    assert_close(layer.eval()(x), x @ layer.weight.T + layer.bias)


def test_dueling_q_values_average_to_the_state_value():
    network = make_network((1, 4), 5, network={"trunk": "mlp", "dueling": True})[0]
    torch.nn.init.zeros_(network.value.weight)
    assert_close(network.q_values(torch.rand(3, 1, 4)).mean(1), network.value.bias.expand(3))
