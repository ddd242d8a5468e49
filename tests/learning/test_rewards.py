import numpy as np
import pytest

import agent
from agent.learning import policy
from agent.learning.rewards import RewardScale
from agent.memory import Replay
from helpers import ATARI, assert_same_run, lines, make_learner


def test_soft_clipping_sums_the_roots_of_single_rewards():
    memory = Replay(9, (1,), stack=1, n_step=3, gamma=0.5, clip_rewards=True)
    for reward in (0, 9, -16, 0.25):
        memory.add(np.uint8([[0]]), [0], [reward], [False], [False])
    assert memory.get([0]).reward == 1 - 1 / 2 + 0.25 / 4
    memory.soft_clip = True
    assert memory.get([0]).reward == 3 - 4 / 2 + 0.5 / 4
    memory.clip_rewards = False
    assert memory.get([0]).reward == 9 - 16 / 2 + 0.25 / 4


def test_the_unit_of_roots_fits_closely_at_first_and_then_stays():
    scale = RewardScale(of_roots=True)
    scale.observe(np.float32([0, 10, -10]))
    assert scale.suggest(1, untrained=False) == 4
    scale.observe(np.full(1000, 400.0))
    assert scale.suggest(4, untrained=False) == 4
    assert scale.suggest(4, untrained=True) == 16


def test_the_default_values_a_large_reward_above_a_small_one():
    memory = Replay(9, (1,), np.float32, stack=1, clip_rewards=True)
    memory.soft_clip = True
    for action, reward in enumerate((100, 900)):
        memory.add(np.float32([[1]]), [0], [0], [True], [False])
        memory.add(np.float32([[1]]), [action], [reward], [False], [True])
    learner = make_learner("quick", {"network.trunk": "mlp", "loss.action_gap": 0}, (1, 1))
    learner.rewards.observe(np.float32([100, 900]))
    for _ in range(300):
        learner.learn(memory, 1)
    q = policy.q_values(learner.ema, np.float32([[[1]]]))
    assert q[0] == pytest.approx([10, 30], rel=0.1)


@pytest.mark.usefixtures("two_cores")
def test_a_default_run_learns_roots_before_and_after_a_resume(cli):
    keys = ("env=Asterix", *ATARI, "log_every=100", "warmup=200")  # each reward is 50
    cli("train", *keys, "steps=500", "run=whole")
    cli("train", *keys, "steps=300", "run=parts")
    cli("train", "resume=parts", "steps=500")
    assert_same_run("whole", "parts")
    assert agent.load("parts").network.reward_scale == 8
    cli("train", *keys, "steps=500", "soft_clip=false", "run=clipped")
    assert agent.load("clipped").network.reward_scale == 1
    assert lines("clipped", "progress")[-1]["loss"] != lines("whole", "progress")[-1]["loss"]
