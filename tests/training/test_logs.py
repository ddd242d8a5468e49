"""Learning from logged data, with no environment."""

import csv
import warnings
from pathlib import Path

import gymnasium
import minari
import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import agent
from agent.exchange.held_out import is_held_out
from agent.memory import Replay, write_table
from helpers import CARTPOLE, ROOT, lines, weights
from logged_envs import Chain

OFFLINE = ("train", "recipe=offline", "network.hidden=32", "device=cpu")
CELLS = np.eye(5, dtype=np.float32)


def play(episodes, chance_of_right=0.6):
    env, random = Chain(), np.random.default_rng(0)
    for _ in range(episodes):
        (observation, _), steps, ended = env.reset(), [], False
        while not ended:
            action = int(random.random() < chance_of_right)
            following, reward, ended, *_ = env.step(action)
            steps.append((observation, action, reward, ended, following))
            observation = following
        yield steps


def write_csv(episodes, path="log.csv"):
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*"vwxyz", "action", "reward", "done", *(f"next_{n}" for n in "vwxyz")])
        writer.writerows([*o, a, r, int(d), *n] for steps in episodes for o, a, r, d, n in steps)
    return path


def write_minari(episodes):
    buffers = []
    for steps in episodes:
        before, actions, rewards, ended, after = map(list, zip(*steps, strict=True))
        observations, cut = np.array([before[0], *after]), [False] * len(steps)
        buffers.append(EpisodeBuffer(None, None, None, observations, actions, rewards, ended, cut))
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            "log-v0",
            buffers,
            observation_space=Chain.observation_space,
            action_space=Chain.action_space,
        )
    return "minari:log-v0"


def write_own(episodes, path):
    memory = Replay(5000, (5,), np.float32, stack=1)
    for steps in episodes:
        memory.add(steps[0][0][None], [0], [0], [True], [False])
        for _, action, reward, ended, following in steps:
            memory.add(following[None], [action], [reward], [False], [ended])
    memory.end_games()
    write_table(memory, path) if "." in path else memory.save(path)
    return path


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def test_the_estimate_is_the_value_worked_out_by_hand(cli, refused):
    episodes = list(play(100))
    words = (f"memory.load={write_csv(episodes)}", "gamma=0.9", "updates=500", "run=run")
    outcome = cli(*OFFLINE, *words)
    player = agent.load("run")
    assert [player.act(cell) for cell in CELLS[:4]] == [1, 1, 1, 1]
    held_out = [steps for at, steps in enumerate(episodes) if is_held_out(np.array(at))]
    earned = np.mean([10 * 0.9 ** (len(steps) - 1) for steps in held_out])
    assert outcome.out["estimate"] == {
        "agent": pytest.approx(10 * 0.9**3, rel=0.02),
        "data": pytest.approx(earned, rel=1e-5),
    }
    assert "Warning" not in outcome.err and not lines("run", "eval")
    inspected = cli("inspect", "checkpoint=run", "plot=run.png").out
    assert inspected["validation"] == sum(map(len, held_out))

    assert "Name one with env=" in refused("eval", "checkpoint=run")
    assert "CartPole-v1 has frames of (4,)" in refused("eval", "checkpoint=run", "env=CartPole-v1")
    assert cli("eval", "checkpoint=run", "env=logged_envs:Chain-v0").out["mean"] == 10
    assert agent.load("run", env="logged_envs:Chain-v0").make_env().reset()[0][0] == 1
    cli("export", "checkpoint=run", "to=run.onnx")
    session = onnxruntime.InferenceSession("run.onnx")
    (q, *_) = session.run(None, {session.get_inputs()[0].name: CELLS[None, 3:4]})
    assert q[0] == pytest.approx(player.q_values(), abs=1e-4)
    cli("train", "init=run", "env=logged_envs:Chain-v0", "steps=8", "eval.every=0")


def test_every_kind_of_file_gives_the_same_run_and_resumes_exactly(cli):
    episodes = list(play(12))
    sources = [write_csv(episodes), write_minari(episodes)]
    sources += [write_own(episodes, name) for name in ("table.csv", "table.sqlite", "folder")]
    whole = cli(*OFFLINE, f"memory.load={sources[0]}", "updates=20", "run=whole").out
    for number, source in enumerate(sources):
        cli(*OFFLINE, f"memory.load={source}", "updates=10", f"run={number}")
        resumed = cli("train", f"resume={number}", "updates=20").out
        assert (weights(str(number)), resumed["estimate"]) == (weights("whole"), whole["estimate"])


def test_a_run_and_its_exports_serve_with_no_env(cli, cartpole_run):
    for name in ("log.sqlite", "log.csv", "minari:log-v0"):
        cli("export", f"checkpoint={cartpole_run}", f"to={name}")
    observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
    for number, source in enumerate([cartpole_run, "log.sqlite", "log.csv", "minari:log-v0"]):
        words = (f"memory.load={source}", "updates=5", f"run={number}")
        assert cli(*OFFLINE, *words).out["estimate"]["data"] > 8
        assert agent.load(str(number)).act(observation) in (0, 1)
        assert cli("eval", f"checkpoint={number}", "env=CartPole-v1", "episodes=1").out["mean"] > 7
    cli("train", *CARTPOLE, "memory.load=0", "steps=8")


@pytest.mark.parametrize("source", ["v3/qbert", "v2/breakout.sqlite"])
def test_screens_keep_the_view_that_they_were_stored_in(cli, source):
    words = (f"memory.load={ROOT / 'tests/fixtures' / source}", "updates=2", "run=run")
    cli(*OFFLINE, *words, "memory.capacity=5k")
    game = "Qbert" if "qbert" in source else "Breakout"
    assert agent.load("run").act(np.zeros((210, 160, 3), np.uint8)) in range(6)
    words = (f"env={game}", "episodes=1", "patience=20")
    assert cli("eval", "checkpoint=run", *words).out["protocol"]["sticky"] == 0.25


def test_an_agent_that_leaves_the_data_is_not_trusted(cli):
    episodes = [[(*step[:2], -1.0, *step[3:]) for step in steps] for steps in play(200, 0.995)]
    words = (f"memory.load={write_csv(episodes)}", "loss.conservative=0", "updates=1")
    said = [
        cli(*OFFLINE, *words, f"seed={seed}", f"run={seed}").err.count("do not trust")
        for seed in range(4)
    ]
    players = [agent.load(str(seed)) for seed in range(4)]
    goes_left = [any(player.act(cell) == 0 for cell in CELLS[:4]) for player in players]
    assert said == goes_left and any(goes_left)


def test_a_small_log_of_noise_is_not_taken_for_skill(cli):
    random, episodes = np.random.default_rng(2), []
    for length in random.geometric(0.1, 100):  # whatever the agent does, it is worth 9.2
        seen = random.random((length + 1, 5))
        steps = [(seen[at], at % 2, 1, at == length - 1, seen[at + 1]) for at in range(length)]
        episodes.append(steps)
    estimate = cli(*OFFLINE, f"memory.load={write_csv(episodes)}", "updates=50").out["estimate"]
    assert estimate["agent"] == pytest.approx(estimate["data"], rel=0.4)


def test_steps_out_of_order_give_no_estimate(cli):
    steps = [(np.full(5, at), 0, 1, False, np.full(5, at + 1)) for at in range(50, 0, -1)]
    outcome = cli(*OFFLINE, f"memory.load={write_csv([steps])}", "updates=2")
    assert outcome.out["estimate"] is None and "Sort the data" in outcome.err


def test_held_out_episodes_stay_held_out_and_are_exported(cli):
    episodes = list(play(30))
    first = cli(*OFFLINE, f"memory.load={write_csv(episodes)}", "updates=2", "run=runs/a").out
    again = cli(*OFFLINE, "memory.load=runs/a", "init=runs/a", "updates=2").out
    assert again["estimate"]["data"] == first["estimate"]["data"]
    assert cli("export", "checkpoint=runs/a", "to=a.csv").out["rows"] == sum(map(len, episodes))
    cli("export", "checkpoint=runs/a", "to=minari:a-v0")
    assert minari.load_dataset("a-v0").total_steps == sum(map(len, episodes))
    assert "Its estimate is" in cli("report", "runs=runs").out["left_out"][0]["reason"]


def test_a_column_with_no_partner_is_passed_over_aloud(cli):
    Path("log.csv").write_text("x,remarks,action,reward,done,next_x\n1,late,1,1,1,2\n")
    err = cli(*OFFLINE, "memory.load=log.csv", "updates=1").err
    assert "so not remarks" in err and "sees 1 number." in err


def test_too_few_episodes_all_go_to_training(cli):
    outcome = cli(*OFFLINE, f"memory.load={write_csv(play(4))}", "updates=2")
    assert outcome.out["estimate"] is None and "needs 5 episodes" in outcome.err


def test_what_needs_an_environment_says_so(refused):
    source = f"memory.load={write_csv(play(2))}"
    assert "Give env=" in refused("train", "recipe=offline")
    assert "recipe=offline" in refused("train", source)
    assert "Give env=" in refused(*OFFLINE, source, "wrappers=[gymnasium.wrappers:TimeLimit]")
    Path("bare.csv").write_text("1,2,3,4\n")
    assert "must name the columns" in refused(*OFFLINE, "memory.load=bare.csv")


@given(st.integers(0, 10**6))
def test_one_of_each_five_episodes_is_held_out(block):
    assert is_held_out(np.arange(5 * block, 5 * block + 5)).sum() == 1


def test_a_log_that_repeats_with_a_period_of_five_is_held_out_evenly():
    assert is_held_out(np.arange(500)).reshape(-1, 5).sum(0) == pytest.approx([20] * 5, abs=2)
