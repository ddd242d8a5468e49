"""The compiled loops against plain PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from agent.learning import devices
from agent.learning.learner import Learner
from agent.memory import Batch
from agent.networks.compiled import chain, head
from agent.networks.compiled.linear import SparseLinear
from agent.networks.motion import MotionTrunk
from helpers import make_learner


def with_gradients(out, *inputs):
    return [out, *torch.autograd.grad((out * out.detach().sin()).sum(), inputs)]


def conv(channels, kernel, stride):
    return f"conv(channels={channels},kernel={kernel},stride={stride})"


@settings(max_examples=40)
@given(
    layers=st.lists(
        st.tuples(st.sampled_from([16, 32, 48, 5]), st.integers(1, 4), st.integers(1, 2)),
        max_size=2,
    ),
    first=st.sampled_from([(32, 6, 3), (32, 3, 2), (16, 2, 3), (16, 1, 1), (48, 3, 1), (5, 4, 2)]),
    planes=st.sampled_from([1, 3]),
    stack=st.integers(1, 3),
    sides=st.tuples(st.integers(24, 31), st.integers(24, 43)),
    density=st.sampled_from([0, 0.003, 1]),
    shift=st.sampled_from([0, 7]),
)
def test_any_list_of_convolutions_equals_pytorchs(
    first, layers, planes, stack, sides, density, shift
):
    assume(first[1] < 6 or min(sides) >= 28)  # or too few cells are left for the later kernels
    torch.manual_seed(0)
    layers = [first, *layers]
    trunk = MotionTrunk((stack * planes, *sides), planes, [conv(*each) for each in layers])
    motion, noise = trunk[0], torch.randint(256, (4, stack, planes, *sides), dtype=torch.uint8)
    frames = torch.where(torch.rand(noise.shape) < density, noise, noise[0, 0])[1:]
    motion.background.copy_(noise[0, 0].flatten(0, 1))
    motion.steered.fill_(True)
    shifts = motion.draw_shifts(3, shift)

    newest = frames[:, -1:].double()
    changes = torch.cat([frames[:, :-1] - newest, newest - noise[0, 0]], 1).flatten(1, 2) / 255
    rows, columns = motion.padded
    wide = functional.pad(changes, (7, 7 + columns - sides[1], 0, rows - sides[0]))
    maps = torch.stack(
        [each[..., 7 - by :][..., :columns] for each, by in zip(wide, shifts, strict=True)]
    )
    for layer in (each for each in trunk if isinstance(each, nn.Conv2d)):
        maps = functional.conv2d(
            maps, layer.weight.double(), layer.bias.double(), layer.stride
        ).relu()
    expected = with_gradients(maps.permute(0, 2, 3, 1).flatten(1).float(), *trunk.parameters())

    for stacks in (frames.flatten(1, 2), frames.flatten(1, 2).float()):
        found = with_gradients(chain.run(trunk, stacks, shifts), *trunk.parameters())
        assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_a_torch_module_stands_between_compiled_layers():
    torch.manual_seed(0)
    own = ["torch.nn:MaxPool2d(kernel_size=2)", "torch.nn:GroupNorm(num_groups=2,num_channels=16)"]
    trunk = MotionTrunk((2, 30, 30), 1, [conv(16, 6, 3), *own, conv(32, 2, 1)])
    assert [each.compiles for each in trunk if isinstance(each, nn.Conv2d)] == [True, True]
    stacks = torch.randint(256, (5, 2, 30, 30), dtype=torch.uint8)
    maps = trunk[0](stacks, torch.zeros(5, dtype=torch.int64))
    for layer in list(trunk)[1:]:
        maps = layer(maps)
    found, expected = (with_gradients(out, *trunk.parameters()) for out in (trunk(stacks), maps))
    assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("outputs", [7, 51, 128, 306])
@pytest.mark.parametrize(("batch", "inputs"), [(9, 40), (130, 250)])
def test_the_layers_above_the_trunk_equal_pytorchs(outputs, batch, inputs):
    torch.manual_seed(0)
    layers = nn.ModuleList([head.ReLU(), SparseLinear(inputs, outputs), head.LayerNorm(outputs)])
    nn.init.normal_(layers[2].weight)
    before = torch.randn(batch, inputs, requires_grad=True)
    plain = functional.linear(before.relu(), *layers[1].parameters())
    plain = functional.layer_norm(plain, [outputs], *layers[2].parameters())
    found, expected = (
        with_gradients(out, before, *layers.parameters())
        for out in (chain.run(layers, before), plain)
    )
    assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("taken", [1, 5], ids=["one action", "every action"])
def test_the_dueling_head_equals_pytorchs(taken):
    torch.manual_seed(0)
    streams = nn.ModuleList([SparseLinear(40, 5 * 11), SparseLinear(40, 11)])
    before, dueling = torch.randn(9, 40, requires_grad=True), head.Head(*streams, 5, split=False)
    mask = (torch.rand(9, 5, 1).argsort(1) < taken).float()
    found, expected = (
        with_gradients(out * mask, before, *streams.parameters())
        for out in (chain.run([head.ReLU(), dueling], before), dueling(before.relu()))
    )
    assert_close(found, expected, atol=1e-4, rtol=1e-4)


class Empty(Learner):
    pass


class WithAutograd(Learner):
    def loss(self, batch):
        return super().loss(batch)


class Watching(Learner):
    def after_update(self):
        return {"norm": float(sum(each.grad.square().sum() for each in self.online.parameters()))}


def random_batch(random, size=50):
    stacks = random.integers(256, size=(2, size, 4, 23, 31), dtype=np.uint8)
    stacks *= random.random(stacks.shape) < 0.01
    reward, discount, weight = random.random((3, size), np.float32)
    action = random.integers(2, size=size)
    return Batch(action, stacks[0], action, 300 * reward - 150, discount, stacks[1], weight)


def learn(kind, changes, shifts=False):
    changes = {"network.hidden": 48, "target_every": 2, "optimizer.eps": 0.01} | changes
    learner = make_learner("quick", changes, (4, 23, 31), kind=kind)
    for network in (learner.online, learner.target):
        network.trunk[0].steered.fill_(shifts)
    learner.rewards.observe(np.float32([400]))
    random = np.random.default_rng(0)
    results = [learner.update(random_batch(random)) for _ in range(3)]
    weights = [[*each.parameters()] for each in (learner.online, learner.target, learner.ema)]
    q_values = learner.q_values(random_batch(random).obs)
    means = learner.optimizer.means  # of the gradients
    return [each.priorities for each in results], results[-1].metrics, weights, q_values, means


@pytest.mark.parametrize(
    ("kind", "changes", "threads"),
    [
        (Empty, {}, 1),
        (Watching, {"ema": 0, "optimizer.weight_decay": 0.1, "loss.atoms": 51}, 3),
        (WithAutograd, {}, 2),
        (Empty, {"optimizer.clip": 0.1, "loss.double": True}, 1),
    ],
    ids=str,
)
def test_any_learner_takes_the_compiled_loops_and_learns_as_pytorch_does(
    kind, changes, threads, monkeypatch
):
    has_autograd = kind is WithAutograd or "loss.double" in changes
    with monkeypatch.context() as patch, devices.configured(threads):
        patch.setattr(SparseLinear, "forward", None)
        if not has_autograd:
            patch.setattr(torch.Tensor, "backward", None)
        compiled = learn(kind, changes, shifts=has_autograd)
    monkeypatch.setattr(chain, "can_compile", lambda *_: False)
    assert_close(compiled, learn(kind, changes, shifts=has_autograd), atol=1e-4, rtol=1e-3)


def test_the_sharded_update_shifts_both_stacks_of_a_steered_screen():
    learner = make_learner("quick", {}, (4, 23, 31))
    batch, random = random_batch(np.random.default_rng(0), 200), np.random.default_rng(0)
    assert not learner._sharded.with_shifts(batch, random).shifts.any()
    learner.online.trunk[0].steered.fill_(True)
    now, later = learner._sharded.with_shifts(batch, random).shifts
    assert set(now) == set(later) == set(range(-3, 4)) and (now != later).any()


@pytest.mark.parametrize("kind", [Learner, WithAutograd])
def test_any_number_of_threads_gives_the_same_bits(kind):
    results = []
    for threads in (1, 2, 5):
        with devices.configured(threads):
            results.append(learn(kind, {}, shifts=True))
    assert_close(results[1:], results[:1] * 2, atol=0, rtol=0)
