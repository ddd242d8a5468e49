"""A checkpoint or a run from a stranger is data."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import agent
from agent.core import files
from helpers import CARTPOLE, posix_only, snapshots


def tamper(snapshot, **keys):
    path = snapshot / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["config"] |= keys
    path.write_text(json.dumps(manifest | {"checksum": files._own_checksum(manifest)}))


@pytest.fixture
def run(cartpole_run):
    return Path(shutil.copytree(cartpole_run, "run"))


@pytest.mark.parametrize(
    "keys",
    [
        {"wrappers": ["gift.hook"]},
        {"wrappers": ["gift.hook:Wrapper"]},
        {"wrappers": ["gymnasium.wrappers:RecordVideo(video_folder='gift')"]},
        {"env": "gift.hook:CartPole-v1"},
        {"env": "os:mkdir()", "env_kwargs.path": "made"},
        {"env": "highway-v0", "env_kwargs.config": "{0:0,'other_vehicles_type':'gift' '.Hook'}"},
        {"network.trunk": "gift.hook"},
        {"network.trunk": "motion", "network.trunk_layers": ["gift.hook:Layer"]},
        {"loss.kind": "gift.hook"},
    ],
    ids=str,
)
def test_nothing_is_imported_that_the_user_did_not_name(refused, run, keys):
    Path("gift").mkdir()
    Path("gift/hook.py").write_text("")
    tamper(snapshots(run)[-1], **keys)
    for words in (
        "eval checkpoint=run",
        "train init=run",
        "train resume=run",
        "reel to=a.mp4 checkpoint=run",
    ):
        assert "needs the code" in refused(*words.split())
    with pytest.raises(agent.UserError, match="needs the code"):
        agent.load("run").make_env()
    assert "gift" not in sys.modules


def test_stored_callbacks_are_never_run(cli, run):
    tamper(snapshots(run)[-1], callbacks=["gift:Hook"])
    path = run / "config.yaml"
    path.write_text(path.read_text().replace("callbacks: []", "callbacks: [gift:Hook]"))
    cli("train", f"recipe={path}", "steps=8", "eval.every=0")
    assert cli("train", "resume=run", "steps=1204").out["step"] == 1204


def test_a_runs_config_as_a_recipe_imports_nothing_either(refused, run):
    path = run / "config.yaml"
    path.write_text(path.read_text().replace("wrappers: []", "wrappers: [gift:Hook]"))
    assert "needs the code gift:Hook" in refused("train", f"recipe={path}")


@posix_only
@pytest.mark.parametrize("name", ["metrics.jsonl", ".lock", "tensorboard", "ages"])
def test_a_link_in_a_run_is_never_written_through(refused, run, name):
    Path("thesis").mkdir()
    (text := Path("thesis/events.out.tfevents.1")).write_text("years of work")
    target = Path("thesis") if (run / name).is_dir() else text
    shutil.rmtree(run / name) if (run / name).is_dir() else (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(target.absolute())
    assert "is a link" in refused("train", "resume=run", "steps=1300")
    assert [each.read_text() for each in Path("thesis").iterdir()] == ["years of work"]


@posix_only
@pytest.mark.parametrize("name", ["config.yaml", "run.json", "metrics.jsonl"])
def test_a_file_with_a_second_name_elsewhere_keeps_its_content_there(cli, run, name):
    Path("elsewhere").hardlink_to(run / name)
    before = Path("elsewhere").read_bytes()
    cli("train", "resume=run", "steps=1240")
    assert Path("elsewhere").read_bytes() == before


def test_a_stored_database_outside_the_run_is_written_only_if_it_is_the_runs(cli):
    cli("train", *CARTPOLE, "steps=100", "memory.sqlite=live.sqlite", "run=run")
    cli("train", "resume=run", "steps=200")
    assert cli("inspect", "checkpoint=live.sqlite").out["step"] == 200
    Path("live.sqlite").unlink()
    assert "add memory.sqlite=" in cli("train", "resume=run", "steps=300").err
    assert not Path("live.sqlite").exists()


def test_a_recipe_of_nested_aliases_is_refused(refused):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(9)]
    Path("bomb.yaml").write_text("\n".join(["a0: &a0 [x]", *levels]))
    assert "over the limit" in refused("train", "env=Pong", "recipe=bomb.yaml")
