import numpy as np
import pytest
import torch

from agent import config
from agent.networks.motion import MotionTrunk, steered_axes


def trunk_for(shape):
    torch.manual_seed(0)
    return MotionTrunk(shape, 1, config.Network().trunk_layers)


@pytest.mark.parametrize("shape", [(1, 42, 40), (1, 23, 31)])
def test_the_trunk_sees_every_pixel(shape):
    trunk, pixels = trunk_for(shape), shape[1] * shape[2]
    one_lit_each = 255 * torch.eye(pixels, dtype=torch.uint8).reshape(pixels, *shape)
    blank = trunk(torch.zeros(1, *shape, dtype=torch.uint8))
    assert (trunk(one_lit_each) != blank).any(1).all()


def test_shifts_go_sideways_only():
    trunk, stack = trunk_for((1, 18, 18)), torch.zeros(1, 1, 18, 18, dtype=torch.uint8)
    stack[..., 8, 8] = 255
    trunk[0].steered.fill_(True)
    rolled = trunk(torch.cat([stack.roll(by, 3) for by in range(-2, 3)]))
    distances = (trunk(stack.repeat(60, 1, 1, 1), shift=2)[:, None] - rolled).abs().amax(2)
    assert distances.amin(1).max() < 1e-6
    assert set(distances.argmin(1).tolist()) == set(range(5))


def test_nothing_shifts_where_the_actions_steer_up_and_down():
    trunk, stacks = trunk_for((1, 18, 18)), torch.randint(256, (20, 1, 18, 18), dtype=torch.uint8)
    trunk[0].steered[0] = True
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
