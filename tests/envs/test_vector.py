import numpy as np
import pytest

from agent.checkpoint import snapshots
from agent.core.errors import RunError
from agent.envs.spec import EnvSpec
from agent.envs.vector import VectorEnv
from helpers import probed


def play(spec, workers, ticks=30):
    with VectorEnv(spec, 3, [5], workers) as envs:
        return [envs.send(np.full(3, tick % 3)) or envs.collect() for tick in range(ticks)]


def test_the_number_of_workers_changes_nothing():
    spec = probed("Breakout", sticky=0.25)
    np.testing.assert_equal(play(spec, workers=2), play(spec, workers=0))


@pytest.mark.parametrize(
    ("failure", "message"),
    [("die", "died with status 7"), ("raise", "OSError: the robot fell"), ("nan", "reward is nan")],
)
def test_a_failing_environment_is_reported(failure, message):
    with pytest.raises(RunError, match=message):
        play(probed("toy_envs:Toy-v0", {"fail_at": 5, "failure": failure}), workers=1)


def test_workers_give_the_same_frames_through_a_centred_view():
    info = snapshots.find("pretrained/Qbert", "checkpoint").info
    assert info.layout.view.locator
    spec = EnvSpec("Qbert", layout=info.layout, height=42, width=42, max_pool=False, sticky=0.25)
    np.testing.assert_equal(play(spec, workers=2, ticks=80), play(spec, workers=0, ticks=80))
