import numpy as np
import pytest
import torch
from torch.testing import assert_close

from agent import compose, config
from agent.core.errors import RunError
from agent.learning import policy
from agent.learning.learner import Learner
from agent.networks.q_network import NoisyLinear, QNetwork
from agent.learning.optimizers import Optimizer
from agent.networks.trunks import Floats, make_trunk
from agent.memory import Replay

CPU = torch.device("cpu")
STATES = np.eye(4, dtype=np.float32)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def make_learner(recipe, changes, shape, device=CPU):
    torch.manual_seed(0)
    values = compose.group_values("recipe", recipe) | {"env": "chain"} | changes
    settings = config.validate(config.Train, values)
    return Learner(QNetwork(shape, 2, settings.network, settings.loss), settings, device), settings


def chain():
    """Action 1 moves right, and pays 1 on leaving the third state. Action 0 ends with 0.1."""
    memory = Replay(20, (4,), np.float32, stack=1, gamma=0.7)
    for state in range(3):
        for action, reward, ended in ((0, 0.1, True), (1, state == 2, state == 2)):
            memory.add(STATES[[state]], [0], [0], [True], [False])
            memory.add(STATES[[state + 1]], [action], [float(reward)], [False], [ended])
    return memory


@pytest.mark.parametrize("recipe", compose.names_in("recipe"))
def test_each_recipe_reaches_the_chains_q_values(recipe):
    torch.set_num_threads(1)
    small = {"network.trunk": "mlp", "network.hidden": 32, "target_every": 25, "lr": 3e-3}
    learner, settings = make_learner(recipe, small | {"average": 0.02}, (1, 4))
    batch = (memory := chain()).get(memory.ids().repeat(2))
    for _ in range(700):
        learner.update(batch)
    best = np.array([0.49, 0.7, 1])
    # Advantage learning and Munchausen keep the best values, and widen the gaps by known amounts.
    share = settings.loss.action_gap
    worse = 0.1 - share * np.minimum((best - 0.1) / (1 - share), 1)
    if settings.loss.munchausen:
        worse = np.full(3, 0.1 - settings.loss.alpha)
    q = policy.q_values(learner.best_guess.eval(), STATES[:3, None])
    np.testing.assert_allclose(q, np.column_stack([worse, best]), atol=0.07)


def test_a_nan_loss_stops_learning():
    learner, _ = make_learner("vector", {}, (1, 4))
    batch = chain().sample(4)
    batch.reward[0] = np.nan
    with pytest.raises(RunError, match="NaN"):
        learner.update(batch)


def test_assessing_changes_nothing():
    learner, _ = make_learner("btr", {"network.trunk": "mlp"}, (1, 4))
    before = {name: array.copy() for name, array in learner.get_state()["tensors"].items()}
    random_state = torch.get_rng_state()
    learner.assess(chain().sample(4))
    np.testing.assert_equal(learner.get_state()["tensors"], before)
    assert torch.equal(torch.get_rng_state(), random_state)


def descend(settings, steps, lr=0.1):
    weight = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    optimizer = Optimizer({"weight": weight}, settings, lr)
    for _ in range(steps):
        optimizer.descend(weight.square().sum() / 2)
    return weight


@pytest.fixture(params=["as on a CPU", "as on a GPU"])
def either_rmsprop(request, monkeypatch):
    if request.param == "as on a GPU":
        monkeypatch.setattr(Optimizer, "_rmsprop", Optimizer._rmsprop_on_any_device)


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
    optimizer = Optimizer({"weight": ours}, config.Optimizer(kind="rmsprop", eps=1e-20), 0.01)
    reference = torch.optim.RMSprop([theirs], 0.01, alpha=0.95, eps=0, centered=True)
    for _ in range(5):
        optimizer.descend((scales * ours.square()).sum())
        theirs.grad = 2 * scales * theirs.detach()
        reference.step()
    assert_close(ours, theirs)


def test_clipped_adam_equals_pytorchs():
    weight = torch.nn.Parameter(torch.tensor([3.0, 4.0]))
    reference = torch.optim.Adam([weight], 0.1, eps=0.5)
    for _ in range(5):
        weight.grad = weight.detach() / weight.detach().norm()
        reference.step()
    assert_close(descend(config.Optimizer(eps=0.5, clip=1), steps=5), weight)


@pytest.mark.parametrize(
    ("trunk", "features"), [("nature", 3136), ("data_efficient", 576), ("impala", 2304)]
)
def test_trunks_have_their_papers_sizes(trunk, features):
    network = QNetwork((4, 84, 84), 6, config.Network(trunk=trunk), config.Loss())
    assert network.hidden[0].in_features == features


def test_pixels_reach_the_trunk_scaled_to_one():
    stacks = torch.randint(256, (2, 3, 5, 7), dtype=torch.uint8)
    assert torch.equal(Floats()(stacks), stacks / 255)


def test_impalas_last_pool_equals_the_adaptive_one():
    maps = torch.randn(2, 3, 11, 11)
    pool = make_trunk("impala", (4, 84, 84), 0)[-2]
    assert torch.equal(pool(maps), torch.nn.AdaptiveMaxPool2d(6)(maps))


def test_noise_is_fresh_in_training_and_off_in_evaluation():
    layer, x = NoisyLinear(3, 2, sigma=0.5), torch.ones(1, 3)
    assert not torch.equal(layer(x), layer(x))
    assert_close(layer.eval()(x), x @ layer.weight.T + layer.bias)


def test_dueling_q_values_average_to_the_state_value():
    network = QNetwork((1, 4), 5, config.Network(trunk="mlp", dueling=True), config.Loss())
    torch.nn.init.zeros_(network.value.weight)
    assert_close(network.q_values(torch.rand(3, 1, 4)).mean(1), network.value.bias.expand(3))


@needs_cuda
@pytest.mark.parametrize("recipe", ["quick", "nature", "rainbow", "btr"])
@pytest.mark.parametrize("bf16", [False, True])
def test_a_cuda_graph_learns_like_plain_cuda(recipe, bf16):
    memory, random = Replay(50, (84, 84)), np.random.default_rng(0)
    for _ in range(50):
        memory.add(random.integers(256, size=(1, 84, 84), dtype=np.uint8), [1], [1], [0], [0])
    batches, results = [memory.sample(8) for _ in range(5)], []
    for graph in (False, True):
        changes = {"cuda.graph": graph, "cuda.bf16": bf16}
        learner, _ = make_learner(recipe, changes, (4, 84, 84), torch.device("cuda"))
        results.append([learner.update(batch).loss for batch in batches])
    assert results[1] == pytest.approx(results[0], rel=0.02)


@needs_cuda
def test_a_run_saved_on_a_gpu_resumes_on_a_cpu(cli):
    cli("train", "env=CartPole-v1", "steps=1600", "eval.every=0", "device=cuda", "run=run")
    assert cli("train", "resume=run", "steps=2000", "device=cpu").out["updates"] > 100
