"""What earlier releases stored still opens. The files under fixtures/ are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy

import agent
from agent.memory import Replay
from helpers import ROOT, doc_blocks, lines, weights

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("name", ["cartpole", "noisy", "rmsprop", "image", "mixed"])
def test_a_version_1_run_resumes_to_the_weights_that_its_release_reached(cli, name):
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


def test_the_first_releases_memory_example_still_runs():
    names = {}
    exec(doc_blocks("tests/fixtures/docs-v1/memory.md", "python")[0], names)
    assert len(names["memory"]) > 900


def test_version_2_files_open(cli):
    shutil.copytree(FIXTURES / "v2", "v2")
    assert cli("train", "resume=v2/snapshot", "steps=200", "run=on").out["step"] == 200
    scores = [agent.evaluate(each, episodes=2).scores for each in ("v2/snapshot", "v2/agent.zip")]
    assert scores[0] == scores[1]
    memory = Replay.load("v2/memory")
    batch = memory.get(memory.ids())
    assert batch.action.shape == (len(memory), 1) and batch.obs.shape == (len(memory), 1, 3)
