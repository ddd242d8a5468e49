import signal
from pathlib import Path

import pytest
from filelock import FileLock

from agent.config import composition
from agent.envs import scores
from helpers import CARTPOLE, assert_same_run, posix_only, snapshots, start, wait_until

SWEEP = ("train", "-m", *CARTPOLE, "run=study")


def statuses(outcome):
    return [job["status"] for job in outcome.out["jobs"]]


@posix_only
def test_a_stopped_parallel_sweep_goes_on_and_equals_runs_alone(cli):
    words = (*SWEEP, "seed=1,2", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    process = start(*words, "steps=10M", "snapshot.every=200", "callbacks=[toy_envs:dawdle]")
    wait_until(lambda: len({path.parent for path in Path("study").glob("*/step-*")}) == 2, process)
    process.send_signal(signal.SIGTERM)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, out.count("unfinished")) == (143, 2), err
    steps = 400 + max(
        int(path.name.removeprefix("step-")) for path in Path("study").glob("*/step-*")
    )
    out, err = start(*words, f"steps={steps}").communicate(timeout=120)
    assert err.count("Resuming from") == 2
    again = cli(*words, f"steps={steps}")
    assert statuses(again) == ["skipped"] * 2
    cli("train", *CARTPOLE, "seed=2", f"steps={steps}", "run=alone")
    assert "seed=2" in again.out["jobs"][1]["run"]
    assert_same_run("alone", again.out["jobs"][1]["run"])


def test_a_job_that_dies_does_not_stop_the_rest(cli):
    toy = ("env=toy_envs:Toy-v0", "env_kwargs.failure=raise", "env_kwargs.fail_at=5,1000")
    outcome = cli(
        *SWEEP, *toy, "steps=100", "eval.every=100", "callbacks=[toy_envs:Diary]", status=1
    )
    assert "HYDRA" not in outcome.err
    assert Path(outcome.out["jobs"][1]["run"], "diary.txt").read_text().endswith("vector end\n")
    assert statuses(outcome) == ["failed", "finished"]
    assert "robot fell over" in outcome.out["jobs"][0]["error"]
    assert snapshots(outcome.out["jobs"][1]["run"])
    report = cli("report", "runs=study").out
    assert report["games"]["toy_envs:Toy-v0"]["runs"] == 1
    assert report["left_out"][0]["reason"].startswith("failed")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("env=CartPole-v1,Pnog", "Did you mean Pong?"),
        ("gamma=0.9,9.9", "gamma=9.9"),
        ("steps=100,200", "Two jobs would share"),
        ("network.trunk=mlp,nowhere:Net", "nowhere"),
        ("hydra/launcher=joblob", "joblob"),
        ("memory.load=absent.csv", "does not exist"),
        ("init=latest", "Name the run"),
        ("sweep=atari6", "Did you mean atari5?"),
    ],
)
def test_every_job_is_checked_before_the_first_starts(refused, word, message):
    assert message in refused(*SWEEP, word)
    assert not Path("study").exists()


@pytest.mark.parametrize(
    ("name", "count"), [("atari5", 5), ("atari5_validation", 5), ("atari100k", 26), ("atari57", 57)]
)
def test_ready_made_sweeps_name_games_with_human_scores(name, count):
    games = {game.strip() for game in composition.shipped("sweep", name)["env"].split(",")}
    assert len(games) == count
    assert all(scores.reference_scores(game) for game in games)


def test_a_job_that_is_still_running_is_not_marked_as_failed(cli):
    job = Path(cli(*SWEEP, "steps=8").out["jobs"][0]["run"])
    with FileLock(job / ".lock"):
        assert "in use" in cli(*SWEEP, "steps=16").err
    assert not (job / "failure.txt").exists()
