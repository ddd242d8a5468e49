"""A run's records stay true through resumes, branches and faults."""

import json
import shutil
import threading
from pathlib import Path

import pytest
import yaml

import agent
from agent.parts import Learner
from helpers import CARTPOLE, KEYS, lines, snapshots, weights


@pytest.fixture
def run(cartpole_run):
    return Path(shutil.copytree(cartpole_run, "run"))


def test_latest_never_means_an_older_run(cli, refused):
    cli("train", *CARTPOLE, "steps=40", "run=checkpoints/older")
    cli("train", *CARTPOLE, "env=Acrobot-v1", "steps=40", "run=checkpoints/newer")
    shutil.rmtree(snapshots("checkpoints/newer")[0])
    assert "newer has saved no snapshot" in refused("train", "resume=latest", "steps=1600")


@pytest.mark.parametrize("words", [("run=latest",), ("run=./latest/",), ("-m", "run=latest")])
def test_a_run_cannot_be_called_latest(refused, words):
    assert "latest" in refused("train", *CARTPOLE, *words)


def test_the_last_evaluation_outlives_a_resume_and_is_not_doubled(cli):
    cli("train", *CARTPOLE, "eval.every=1b", "steps=120", "run=run")
    for steps in (120, 160):
        cli("train", "resume=run", f"steps={steps}")
    assert [line["step"] for line in lines("run", "eval")] == [120, 160]


def test_fewer_steps_than_a_run_has_made_are_refused(cli, refused, run):
    assert "steps=600 is the total" in refused("train", "resume=run", "steps=600")
    assert cli("report", "runs=run").out["left_out"] == []


def test_a_branch_has_the_best_weights_that_its_log_speaks_of(cli, run):
    cli("train", "resume=run", "run=branch", "steps=1240", "lr=0.3")
    best = json.loads(Path("branch/best/manifest.json").read_text())["evaluation"]["mean"]
    shown = cli("runs", "runs=branch").out["runs"][0]["best"]
    assert shown == best == max(line["mean"] for line in lines("branch", "eval"))


def test_a_callback_that_raises_costs_no_record():
    def fussy(record):
        raise OSError("the tracker is down")

    keys = KEYS | {"game": {"max_steps": 5}, "steps": 80}  # so all episodes end together
    with pytest.raises(OSError, match="tracker"):
        agent.train(**keys, run="broken", callbacks=[fussy])
    agent.train(resume="broken")
    assert lines("broken", "episode") == lines(agent.train(**keys), "episode")


def test_a_metric_that_is_not_a_number_is_valid_json():
    class Vague(Learner):
        def after_update(self):
            return {"ratio": float("nan"), "bound": float("inf")}

    text = (agent.train(**KEYS, steps=200, learner=Vague).folder / "metrics.jsonl").read_text()
    records = [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]
    assert (records[-2]["ratio"], records[-2]["bound"]) == (None, None)


def test_a_runs_config_repeats_it_when_latest_has_moved_on(cli):
    cli("train", *CARTPOLE, "steps=200")
    second = cli("train", *CARTPOLE, "init=latest", "memory.load=latest", "steps=200").out["run"]
    again = cli("train", f"recipe={second}/config.yaml").out["run"]
    assert weights(again) == weights(second)


@pytest.mark.parametrize(("device", "threads"), [("cuda", 12), ("cpu", 1)])
def test_the_threads_of_a_papers_trunk_are_inherited_only_on_the_same_device(
    pong_run, device, threads
):
    import torch

    from agent.planning.start import make_plan
    from agent.training import learner_setup

    plan = make_plan({"resume": str(pong_run)})
    plan.resume.manifest["launch"]["device"] = device
    plan.settings.network.trunk = "nature"
    assert learner_setup.choose_threads(plan, 16, torch.device("cpu")) == threads
    assert yaml.safe_load((pong_run / "config.yaml").read_text())["threads"] is None


def test_a_run_whose_settings_changed_is_a_configuration_of_its_own(cli):
    words = ("train", *CARTPOLE, "eval.every=1b", "eval.final_episodes=1")
    cli(*words, "steps=208", "run=study/plain")
    cli(*words, "steps=200", "seed=1", "lr=1e-9", "run=study/changed")
    cli("train", "resume=study/changed", "steps=208", "lr=0.001")
    names = [each["name"] for each in cli("report", "runs=study").out["configurations"]]
    assert len(names) == 2 and sum("1e-09" in name for name in names) == 1


def test_the_spellings_of_a_game_and_of_zero_are_one(cli):
    import guessing_envs  # noqa: F401

    for seed, env in enumerate(["guessing_envs:Guess-v0", "guessing_envs:Guess", "Guess-v0"]):
        words = (f"env={env}", f"seed={seed}", "eval.every=1b", "steps=8", f"run=study/{seed}")
        cli("train", *CARTPOLE, *words)
    cli("train", "resume=study/2", "sticky=0.0")
    report = cli("report", "runs=study").out
    assert [entry["runs"] for entry in report["games"].values()] == [3]
    assert report["left_out"] == [] and "differently" not in str(report["cautions"])


def test_no_thread_outlives_an_evaluation(cartpole_run):
    before = set(threading.enumerate())
    agent.evaluate(cartpole_run, episodes=1)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("words", "change"),
    [
        (("env=FrozenLake-v1",), "env_kwargs.is_slippery=false"),
        (("env=CartPole-v1",), "wrappers=[gymnasium.wrappers:ClipReward(max_reward=0.5)]"),
        (("env=Pong", "envs=1"), "game.skip=1"),
    ],
)
def test_a_memory_that_was_played_by_other_rules_is_refused(cli, refused, words, change):
    cli("train", *CARTPOLE, *words, change, "steps=40", "run=run")
    cli("export", "checkpoint=run", "to=run.sqlite")
    for source in ("run", "run.sqlite"):
        err = refused("train", *CARTPOLE, *words, f"memory.load={source}", "steps=0")
        assert f"was played with {change.partition('=')[0]}=" in err
