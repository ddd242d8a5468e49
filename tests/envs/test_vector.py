import numpy as np
import pytest
from gymnasium import spaces

from agent.envs import observations
from agent.envs.vector import VectorEnv
from agent.envs.spec import EnvSpec
from agent.core.errors import RunError, UserError


def play(spec, workers, ticks=30):
    with VectorEnv(spec, 3, [5], workers) as pool:
        return [pool.send(np.full(3, tick % 3)) or pool.collect() for tick in range(ticks)]


def test_the_number_of_workers_changes_nothing():
    spec = EnvSpec("Breakout", sticky=0.25)
    np.testing.assert_equal(play(spec, workers=2), play(spec, workers=0))


@pytest.mark.parametrize(
    ("failure", "message"),
    [("die", "died with status 7"), ("raise", "OSError: the robot fell"), ("nan", "reward is nan")],
)
def test_a_failing_environment_is_reported(failure, message):
    with pytest.raises(RunError, match=message):
        play(EnvSpec("toy_envs:Toy-v0", {"fail_at": 5, "failure": failure}), workers=1)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (2, 3)),
        spaces.Discrete(4, start=2),
        spaces.MultiDiscrete([2, 5], start=[1, -1]),
        spaces.Dict(a=spaces.MultiBinary(3), b=spaces.Tuple([spaces.Discrete(2)] * 2)),
    ],
    ids=str,
)
def test_vectors_equal_gymnasiums_flatten(space):
    space.seed(0)
    for sample in [space.sample() for _ in range(10)]:
        frame = observations.to_frame(observations.describe(space), sample, 0, 0)
        np.testing.assert_array_equal(frame, spaces.flatten(space, sample))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (20, 30, 3), np.uint8),
        spaces.Box(0, 255, (20, 30), np.uint8),
        spaces.Box(0, 1, (3, 20, 30)),
    ],
    ids=str,
)
def test_white_images_become_white_frames(space):
    frame = observations.to_frame(observations.describe(space), space.high, 10, 12)
    np.testing.assert_array_equal(frame, np.full((10, 12), 255, np.uint8), strict=True)


def test_four_planes_are_never_silently_cut_to_three():
    assert observations.describe(spaces.Box(0, 1, (10, 10, 4)))["size"] == 400
    with pytest.raises(UserError, match="stack of frames"):
        observations.describe(spaces.Box(0, 255, (4, 84, 84), np.uint8))
