"""What earlier releases stored still opens. The files under fixtures/ are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import agent
from agent.checkpoint import snapshots
from agent.learning import sharded
from agent.memory import Replay, read_table
from helpers import CARTPOLE, PONG, ROOT, lines, weights

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("name", ["cartpole", "noisy", "rmsprop", "image", "mixed"])
def test_a_version_1_run_resumes_to_the_weights_that_its_release_reached(cli, monkeypatch, name):
    monkeypatch.setattr(sharded, "if_it_fits", lambda *_: None)  # which samples a step sooner
    shutil.copytree(FIXTURES / "runs-v1" / name, "run")
    code = ["env=toy_envs:Toy-v0"] * (name in ("image", "mixed"))
    before = lines("run", "episode")
    assert cli("report", "runs=run").out["left_out"] == []
    assert cli("runs", "runs=.").out["runs"][0]["status"] == "finished"
    assert len(cli("eval", "checkpoint=run/best", "episodes=1", *code).out["scores"]) == 1
    assert "Warning: " not in cli("train", "resume=run", "steps=200", *code).err.replace(
        "Warning: the versions", ""
    )
    expected = json.loads((FIXTURES / "runs-v1/biases-at-200.json").read_text())[name]
    reached = safetensors.numpy.load(weights("run"))["advantage.bias"]
    assert reached.tolist() == pytest.approx(expected, abs=1e-4)
    assert lines("run", "episode")[: len(before)] == before


def test_a_version_1_csv_equals_todays_export_of_its_run(cli):
    cli("export", f"checkpoint={FIXTURES / 'runs-v1/cartpole'}", "to=today.csv")
    assert Path("today.csv").read_bytes() == (FIXTURES / "runs-v1/cartpole.csv").read_bytes()


def test_version_2_files_open(cli):
    shutil.copytree(FIXTURES / "v2", "v2")
    assert cli("train", "resume=v2/snapshot", "steps=200", "run=on").out["step"] == 200
    scores = [agent.evaluate(each, episodes=2).scores for each in ("v2/snapshot", "v2/agent.zip")]
    assert scores[0] == scores[1]
    memory = Replay.load("v2/memory")
    batch = memory.get(memory.ids())
    assert batch.action.shape == (len(memory), 1) and batch.obs.shape == (len(memory), 1, 3)


def test_a_version_2_atari_run_keeps_its_view_and_resumes_to_its_releases_weights(cli, monkeypatch):
    monkeypatch.setattr(sharded, "if_it_fits", lambda *_: None)  # which samples a step sooner
    shutil.copytree(FIXTURES / "v2/breakout", "run")
    assert len(cli("eval", "checkpoint=run/best", "episodes=1").out["scores"]) == 1
    err = cli("train", "resume=run", "steps=500").err
    assert "resized to 18x18" in err and "did not replay" not in err
    expected = json.loads((FIXTURES / "v2/breakout-biases-at-500.json").read_text())
    reached = safetensors.numpy.load(weights("run"))["value.bias"]
    assert reached.tolist() == pytest.approx(expected, abs=2e-4)
    assert cli("report", "runs=run").out["left_out"] == []


@pytest.mark.parametrize("name", ["breakout", "breakout.sqlite"])
def test_a_version_2_memory_of_grey_screens_starts_a_run_with_that_view(cli, name):
    words = (f"memory.load={FIXTURES / 'v2' / name}", "updates=2", "eval.every=0")
    outcome = cli("train", "env=Breakout", "memory.capacity=5k", *words)
    assert outcome.out["updates"] == 2 and "resized to 18x18" in outcome.err


@pytest.mark.parametrize("name", ["table.csv", "table.sqlite"])
def test_version_1_tables_open(name):
    memory = Replay(20, (4,), np.float32, stack=1)
    assert read_table(memory, FIXTURES / "v2" / name) == 12
    assert memory.get(memory.ids()).action.tolist() == [0, 1] * 6


def test_version_3_files_open(cli, monkeypatch):
    shutil.copytree(FIXTURES / "v3", "v3")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("v3/minari").absolute()))
    scores = [agent.evaluate(each, episodes=2).scores for each in ("v3/cartpole", "v3/hub")]
    assert scores[0] == scores[1]
    for name, source in (("run", "v3/cartpole"), ("dataset", "minari:cartpole-v0")):
        cli("train", *CARTPOLE, "envs=1", f"memory.load={source}", "updates=3", f"run={name}")
    assert weights("run") == weights("dataset")
    assert "Loaded 6 steps" in cli("train", *PONG, "demonstrations=v3/play.sqlite", "steps=0").err


def test_a_version_3_run_with_a_centred_view_resumes_with_its_soft_clipping(cli):
    shutil.copytree(FIXTURES / "v3/qbert", "run")
    memory = snapshots.find("run", "run").experience().training
    assert memory.get(memory.ids()).reward.max() >= 5  # the root of a cube's 25 points
    outcome = cli("train", "resume=run", "steps=1800")
    assert "follows the player" in outcome.err and "did not replay" not in outcome.err
    assert outcome.out["updates"] == 18
