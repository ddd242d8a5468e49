import json
import sys

import gymnasium
import numpy as np
import pytest
import torch

import agent
from agent.checkpoint import build, snapshots, weights
from agent.learning import policy
from agent.memory import Replay
from agent.training.evaluation import Evaluation
from agent.training.standstill import Standstill, pass_over
from helpers import ATARI, CARTPOLE, lines


def test_an_agent_that_never_fires_is_cut_soon_if_the_user_asks(cli):
    cli("train", "env=Breakout", *ATARI, "game.max_steps=27000", "steps=0", "run=run")
    snapshot = snapshots.find("run", "checkpoint")
    network = weights.load_network(snapshot, "cpu")
    torch.nn.init.zeros_(network.advantage.weight)
    torch.nn.init.zeros_(network.advantage.bias)
    snapshot.settings.eval.epsilon, snapshot.settings.eval.patience = 0, 1000
    (game,) = Evaluation(network, snapshot.settings, snapshot.info, 1, [0]).play()
    assert game.cut and not game.met_limit
    assert game.length < 1100


def test_a_standstill_is_passed_over_with_the_same_result(cli, monkeypatch):
    cli("train", "env=Breakout", *ATARI, "game.max_steps=3000", "sticky=0", "steps=0", "run=run")
    snapshot = snapshots.find("run", "checkpoint")
    network = weights.load_network(snapshot, "cpu")
    torch.nn.init.zeros_(network.advantage.weight)
    torch.nn.init.zeros_(network.advantage.bias)
    (quick,) = Evaluation(network, snapshot.settings, snapshot.info, 1, [3]).play()
    monkeypatch.setattr(Standstill, "holds", lambda *_: False)
    (slow,) = Evaluation(network, snapshot.settings, snapshot.info, 1, [3]).play()
    assert (quick.score, quick.length, quick.unrewarded) == (slow.score, 3000, slow.unrewarded)
    assert quick.passed_over > 1000 > slow.passed_over


@pytest.mark.parametrize("pool", [1, 30, 75])
def test_an_evaluation_holds_only_the_steps_that_the_pool_will_keep(cartpole_run, pool):
    snapshot = snapshots.find(str(cartpole_run), "checkpoint")
    network = weights.load_network(snapshot, "cpu")
    snapshot.settings.eval.epsilon = 1

    def kept_frames(rows):
        snapshot.settings.eval.pool = rows
        playing = Evaluation(network, snapshot.settings, snapshot.info, 8, [0], keep_steps_of=7)
        return [step.frame.tolist() for each in playing.play()[:7] for _, step in each.steps]

    every_frame = kept_frames(10_000)
    assert len(every_frame) > pool
    assert kept_frames(pool) == every_frame[-pool:]


def test_passing_over_draws_what_playing_would():
    q, (ours, theirs) = np.float32([[0, 9, 0]]), (np.random.default_rng(5) for _ in range(2))
    steps = pass_over(q, 0.002, ours, 10_000)
    assert steps and {policy.epsilon_greedy(q, 0.002, theirs)[0] for _ in range(steps)} == {1}
    assert ours.bit_generator.state == theirs.bit_generator.state


@pytest.mark.usefixtures("two_cores")
def test_eval_reports_scores_and_games_cut_short(cli, pong_run):
    result = cli("eval", f"checkpoint={pong_run}", "episodes=2")
    assert result.out["mean"] == sum(result.out["scores"]) / 2
    assert result.out["human_normalized"] == pytest.approx((result.out["mean"] + 20.7) / 35.3)
    assert "2 of 2 episodes" in result.err


def test_only_a_limit_that_is_not_the_tasks_own_is_remarked_on(cli, monkeypatch):
    env = "env=guessing_envs:Untimed-v0"
    cli("train", env, "steps=0", "cores=1")
    result = cli("eval", env, "episodes=2")
    assert result.out["met_limit"] == 2 and "2 of 2 episodes" not in result.err
    monkeypatch.setattr(build, "LONGEST_EPISODE", 15)
    assert "2 of 2 episodes did not end, and were stopped" in cli("eval", env, "episodes=2").err


def test_the_seed_decides_the_scores(cli, cartpole_run):
    def scores(seed):
        words = (f"checkpoint={cartpole_run}", "episodes=7", "epsilon=0.5", f"seed={seed}")
        return cli("eval", *words).out["scores"]

    assert scores(0) == scores(0) != scores(1)
    assert len(scores(0)) == 7


def test_evaluations_keep_the_best_and_fill_a_pool_apart(cartpole_run):
    evaluations = lines(cartpole_run, "eval")
    best = json.loads((cartpole_run / "best/manifest.json").read_text())
    assert best["evaluation"]["mean"] == max(line["mean"] for line in evaluations)
    assert all(line["held_out_loss"] > 0 and "held_out_q" in line for line in evaluations)
    pool = Replay.load(cartpole_run / "step-000001200/validation")
    assert len(pool) == sum(sum(line["scores"][:5]) for line in evaluations)  # 1 a step


def test_the_pool_keeps_only_its_newest_rows(cli):
    cli("train", *CARTPOLE, "steps=800", "eval.every=400", "eval.pool=20", "run=run")
    pool = Replay.load("run/step-000000800/validation")
    assert pool.column(0, pool.time_steps).notes[:, 0].tolist() == [800] * 20


def test_the_shipped_pong_agent_wins_in_a_plain_gymnasium_loop():
    shipped = agent.load("pretrained/Pong")
    env = gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=0)
    screen, score, over = env.reset(seed=0)[0], 0, False
    shipped.reset()
    while not over:
        screen, reward, over, *_ = env.step(shipped.act(screen))
        score += reward
    assert score >= 19


def test_a_snapshot_imports_only_code_that_is_named(cli, refused, monkeypatch):
    cli("train", *CARTPOLE, "env=toy_envs:Toy-v0", "steps=20", "run=run")
    monkeypatch.delitem(sys.modules, "toy_envs")
    for words in (("eval", "checkpoint=run"), ("train", "resume=run"), ("train", "init=run")):
        assert "env=toy_envs:Toy-v0" in refused(*words)
    cli("inspect", "checkpoint=run")
    assert agent.load("run").act([0, 0, 0]) in (-1, 0, 1)
    assert "toy_envs" not in sys.modules
