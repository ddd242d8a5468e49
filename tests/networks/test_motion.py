import numpy as np
import pytest
import torch
from torch.testing import assert_close

from agent.networks.motion.trunk import Motion, steered_axes
from agent.networks.sparse_linear import SparseLinear


@pytest.mark.parametrize("shape", [(4, 42, 40), (2, 23, 31), (1, 12, 13)])
@pytest.mark.parametrize("density", [0.02, 1])
@pytest.mark.parametrize("shift", [0, 7])
def test_the_sparse_trunk_equals_dense_convolutions(shape, density, shift):
    torch.manual_seed(0)
    trunk, noise = Motion(shape), torch.randint(256, (5, *shape), dtype=torch.uint8)
    stacks = torch.where(torch.rand(noise.shape) < density, noise, noise[0, 0])
    trunk.background.copy_(noise[0, 0])
    trunk.steered.fill_(True)
    results = []
    for given in (stacks, stacks.float()):
        torch.manual_seed(1)
        features = trunk(given, shift)
        results.append(
            [features, *torch.autograd.grad(features.square().sum(), [*trunk.parameters()])]
        )
    assert_close(*results, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 42, 40), (1, 23, 31)])
def test_the_trunk_sees_every_pixel(shape):
    torch.manual_seed(0)
    trunk, pixels = Motion(shape), shape[1] * shape[2]
    one_lit_each = 255 * torch.eye(pixels, dtype=torch.uint8).reshape(pixels, *shape)
    blank = trunk(torch.zeros(1, *shape, dtype=torch.uint8))
    assert (trunk(one_lit_each) != blank).any(1).all()


def test_shifts_go_sideways_only():
    torch.manual_seed(0)
    trunk, stack = Motion((1, 18, 18)), torch.zeros(1, 1, 18, 18, dtype=torch.uint8)
    stack[..., 8, 8] = 255
    trunk.steered.fill_(True)
    rolled = trunk(torch.cat([stack.roll(by, 3) for by in range(-2, 3)]))
    distances = (trunk(stack.repeat(60, 1, 1, 1), shift=2)[:, None] - rolled).abs().amax(2)
    assert distances.amin(1).max() < 1e-6
    assert set(distances.argmin(1).tolist()) == set(range(5))


def test_nothing_shifts_where_the_actions_steer_up_and_down():
    trunk, stacks = Motion((1, 18, 18)), torch.randint(256, (20, 1, 18, 18), dtype=torch.uint8)
    trunk.steered[0] = True
    assert torch.equal(trunk(stacks, shift=2), trunk(stacks))


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([(0, -1), (0, 1)], [False, True]),
        ([(0, 0), (1, 0), (-1, 0)], [True, False]),
        ([(0, -1), (0, 1), (1, 0), (-1, 0)], [False, False]),
        ([(0, 0), (0, 0)], [False, False]),
        ([(0, 1)], [False, False]),
    ],
)
def test_the_steered_axis_is_found_beside_a_thing_that_moves_by_itself(moves, expected):
    random = np.random.default_rng(0)
    actions, frames = random.integers(len(moves), size=600), np.zeros((2, 600, 20, 20))
    for at, action in enumerate(actions):
        for move in (moves[action], random.integers(-1, 2, size=2)):
            start = random.integers(3, 15, size=2)
            for frame, (y, x) in zip(frames[:, at], (start, start + move), strict=True):
                frame[y : y + 2, x : x + 2] = 100
    assert steered_axes(frames[0], actions, frames[1]).tolist() == expected


def test_colour_planes_equal_dense_convolutions():
    torch.manual_seed(0)
    trunk, stacks = (
        Motion((6, 20, 17), planes=3),
        torch.randint(3, (4, 6, 20, 17), dtype=torch.uint8),
    )
    trunk.background.random_(3)
    trunk.scale.fill_(1)
    assert_close(trunk(stacks), trunk(stacks.float()), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("outputs", [7, 16, 51, 128, 306])
def test_the_sparse_linear_layer_equals_pytorchs_after_a_relu(outputs):
    torch.manual_seed(0)
    layer, before = SparseLinear(40, outputs), torch.randn(9, 40, requires_grad=True)
    results = []
    for forward in (SparseLinear.forward, torch.nn.Linear.forward):
        out = forward(layer, before.relu())
        results.append(
            [out, *torch.autograd.grad(out.square().sum(), [before, *layer.parameters()])]
        )
    assert_close(*results, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert torch.equal(layer(before.relu()), results[0][0])
