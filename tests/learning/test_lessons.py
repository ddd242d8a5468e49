"""Demonstrations, learning with no play, and a state that is carried."""

import math

import gymnasium
import numpy as np
import pytest
import torch

import agent
from agent.exchange.experience import CARRY
from agent.learning import batches, losses
from agent.memory import Recorder, Replay, write_table
from guessing_envs import Lock
from helpers import CARTPOLE, assert_same_run, lines, snapshots

LOCK = ("env=guessing_envs:Lock-v0", "cores=1", "warmup=200", "batch_size=32", "ema=0.05")


def test_the_margin_and_the_conservative_penalty_by_hand():
    q, action = torch.tensor([[1.0, 2.0], [3.0, 0.0], [0.5, 0.0]]), torch.tensor([0, 0, 0])
    assert losses.large_margin(q, action, 0.8).tolist() == pytest.approx([1.8, 0, 0.3])
    assert losses.conservative(q, action)[0] == pytest.approx(math.log(1 + math.e))


@pytest.fixture
def shown():
    envs = Recorder(gymnasium.make_vec("Lock-v0", 1))
    place, _ = envs.reset(seed=0)
    for _ in range(5 * 21):
        place = envs.step(np.array([int(Lock.CODE[place[0] % 20])]))[0]
    envs.memory.save("shown")
    write_table(envs.memory, "shown.csv")
    write_table(envs.memory, "shown.sqlite")


@pytest.mark.parametrize("source", ["shown", "shown.csv", "shown.sqlite"])
def test_demonstrations_open_a_lock_that_random_play_never_does(cli, shown, source):
    words = (f"demonstrations={source}", "imitation.updates=150", "memory.capacity=300")
    assert "100 steps of demonstration" in cli("train", *LOCK, *words, "steps=800", "run=run").err
    assert lines("run", "eval")[-1]["mean"] == 1
    assert len(Replay.load(snapshots("run")[-1] / "demonstrations")) == 100  # none was evicted


def test_a_run_with_demonstrations_resumes_exactly_without_their_file(cli, shown, tmp_path):
    words = (
        "train",
        *LOCK,
        "demonstrations=shown.csv",
        "imitation.updates=20",
        "imitation.steps=300",
    )
    cli(*words, "steps=800", "eval.every=0", "run=whole")
    cli(*words, "steps=400", "eval.every=0", "run=halves")
    (tmp_path / "shown.csv").unlink()
    cli("train", "resume=halves", LOCK[0], "steps=800")
    assert_same_run("whole", "halves")


def test_demonstrations_of_another_game_are_refused(refused, cartpole_run):
    assert "another game" in refused("train", "env=Acrobot-v1", f"demonstrations={cartpole_run}")


def test_offline_learning_keeps_to_the_actions_that_the_data_shows(cli, shown):
    cli("train", *LOCK, "recipe=offline", "memory.load=shown", "updates=150", "run=run")
    assert lines("run", "eval")[-1]["mean"] == 1


def test_a_runs_returns_equal_the_memorys_own():
    random = np.random.default_rng(0)
    memory = Replay(
        99, (1,), np.float32, stack=1, n_step=3, gamma=0.5, extras={CARRY: ((2,), np.float16)}
    )
    for tick in range(90):
        first, terminal = random.random(2) < 0.1
        fields = [random.integers(3)], [random.random()], [first], [terminal and not first]
        memory.add(np.float32([[tick]]), *fields, extras={CARRY: [[0, tick % 2]]})
    memory.end_games()
    batch = batches.runs(memory, 200, 8, 0.4, batches.Stalling(0, 1)).batch
    learned = batch.weight > 0
    expected = memory.get(batch.obs[learned, 0, 0].astype(int))
    assert 50 < learned.sum() < 200
    for name in ("action", "reward", "discount"):
        np.testing.assert_allclose(
            getattr(batch, name)[learned], getattr(expected, name), rtol=1e-5
        )
    going_on = expected.discount > 0
    np.testing.assert_array_equal(batch.next_obs[learned][going_on], expected.next_obs[going_on])


def test_a_recurrent_agent_remembers_in_training_in_evaluation_and_when_loaded(cli):
    words = ("env=guessing_envs:Recall-v0", "recipe=recurrent", "gamma=0", "n_step=1", "ema=0.05")
    brief = ("steps=5000", "epsilon.steps=1000", "lr=0.004", "batch_size=128", "memory.sequence=8")
    cli(
        "train",
        *CARTPOLE,
        *words,
        *brief,
        "update_every=16",
        "network.hidden=32",
        "eval.every=1b",
        "run=run",
    )
    assert lines("run", "eval")[-1]["mean"] >= 19
    player = agent.load("run", env="guessing_envs:Recall-v0")
    env = player.make_env()
    for seed in range(2):
        (observation, _), score = env.reset(seed=seed), 0
        player.reset()
        for _ in range(20):
            observation, reward, *_ = env.step(player.act(observation))
            score += reward
        assert score >= 19
