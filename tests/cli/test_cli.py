import json
import shlex
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from agent import config
from agent.cli.help import COMMANDS
from agent.config import composition, overrides, reference
from agent.core import files, machine
from helpers import ATARI, CARTPOLE, ROOT, lines, snapshots, start


def test_help_lists_everything_and_loads_nothing_heavy():
    code = "import sys, agent.cli; agent.cli.main(['--help']); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in (*COMMANDS, *composition.names_in("recipe")))
    assert not {"torch", "numpy", "hydra", "pydantic"} & set(done.stderr.split())


def test_trains_help_starts_with_the_usual_keys_and_their_defaults(cli):
    usual, others = cli("train", "--help", as_json=False).out.split("Other keys")
    assert "default 1000000; for numbers, 100000" in " ".join(usual.split())
    assert "  lr " in usual and "  lr " not in others and "  gamma " in others


def test_games_lists_what_can_be_played(cli):
    games = cli("games").out["games"]
    assert "Breakout" in games and "Joust" not in games


@pytest.mark.parametrize(
    "text", ["1e6", "1_000_000", "1M", "1,000,000", "1000k", "1.0E+06", "0.001b"]
)
def test_counts_read_as_people_type_them(text):
    settings = overrides.read_command(config.Train, ["env=Pong", f"memory.capacity={text}"])
    assert settings.memory.capacity == 1_000_000


@pytest.mark.parametrize("name", ["2026_10_01", "a=b, (c) [d] ~é's", "${x}", "1e3"])
def test_paths_stay_as_typed_and_the_printed_commands_work(cli, name):
    printed = cli("train", *CARTPOLE, "steps=10", f"run={name}", as_json=False).out
    assert snapshots(name)[0].name == "step-000000012"
    watch, resume = (shlex.split(line.partition("agent ")[2]) for line in printed.splitlines()[-2:])
    assert len(cli(*watch).out["scores"]) == 10
    assert cli(*resume).out["step"] == 24


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train", "Give env="),
        ("train Pong", "key=value"),
        ("train env=Brekout", "Did you mean Breakout?"),
        ("train env=CartPol-v1", "Did you mean CartPole-v1?"),
        ("train env=Pong,Boxing", "Unknown game"),
        ("train env=Pong stpes=5", "Did you mean steps?"),
        ("train env=Pong capacity=5", "Did you mean memory.capacity?"),
        ("train env=Pong learning_rate=1e-4", "Here that is lr."),
        ("train env=Pong learning_starts=5", "Here that is warmup."),
        ("train env=Pong gradient_steps=2", "Here that is update_every"),
        ("train env=Pong tau=0.1", "Here that is target_every"),
        ("train env=Pong --total-timesteps 5", "is steps"),
        ("train env=Pong recipe=offline", "memory.load"),
        ("train env=CartPole-v1 callbacks=[nowhere:Tracker] cores=1", "No module named 'nowhere'"),
        ("train env=Pong gamma=9.9", "gamma=9.9"),
        ("train env=Pong lr=nan", "lr=nan"),
        ("train env=Pong steps=1.5", "whole number"),
        ("train env=Pong recipe=rainbo", "Did you mean rainbow?"),
        ("train env=Pong memory.sampler=rnak", "Did you mean rank?"),
        ("train env=Pong memory.capacity=1e12", "of RAM"),
        ("train env=Pong memory.capacity=100 warmup=200", "warmup=200"),
        ("train env=Pong recipe=vector", "needs vectors"),
        (
            "train env=Pong recipe=btr loss.double=true",
            "loss.munchausen cannot go with loss.double",
        ),
        (
            "train env=Pong recipe=double network.dueling=true network.shared_bias=true",
            "shared_bias",
        ),
        ("train env=Pong recipe=nature game.height=20 envs=1 cores=1", "cannot read stacks"),
        ("train env=Pong game.width=5 envs=1 cores=1", "too small"),
        ("train env=Pong updates=5", "memory.load"),
        ("train env=Pendulum-v1", "continuous actions"),
        ("train env=CartPole-v1 network.trunk=nature", "needs images"),
        ("train env=CartPole-v1 network.trunk=nowhere:Net", "No module named 'nowhere'"),
        ("train env=CartPole-v1 memory.load=absent.csv", "does not exist"),
        ("train env=nowhere:Env-v0", "cannot be made"),
        ("train env=toy_envs:Toy-v0 env_kwargs.observations=text", "Text are not supported"),
        ("train resume=latest", "no run"),
        ("eval checkpoint=pretrained/Pnog", "Did you mean pretrained/Pong?"),
        ("eval checkpoint=pretrained/Pong env=Boxing", "another game"),
        ("export checkpoint=pretrained/Pong to=x.sqlite", "weights only"),
        ("export to=~nobody-here/x.csv", "no folder"),
        ("report runs=nowhere", "no run"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(refused, words, message):
    err = refused(*words.split())
    assert message in err.splitlines()[-1]
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_cuda_without_a_gpu_is_refused(refused):
    assert "device=cpu" in refused("train", *CARTPOLE, "device=cuda")


def test_a_run_is_never_overwritten(cli, refused):
    cli("train", *CARTPOLE, "steps=8", "run=run")
    assert "resume=run" in refused("train", *CARTPOLE, "steps=8", "run=run")


def test_frames_are_compressed_when_raw_would_be_tight(cli, refused, monkeypatch):
    words = ("train", "env=Pong", *ATARI, "memory.capacity=1000", "steps=0")
    assert "raw frames" in cli(*words).err
    monkeypatch.setattr(machine, "usable_ram", lambda: 3 * 10**6)
    assert "compressed frames" in cli(*words).err
    assert "5.37 MB of RAM" in refused(*words, "memory.frames=raw")


def test_a_containers_memory_limit_is_found(tmp_path):
    Path("cgroup").write_text("0::/job/step\n")
    Path("job/step").mkdir(parents=True)
    Path("job/step/memory.max").write_text("max\n")
    Path("job/memory.max").write_text("1000\n")
    assert machine.cgroup_limits(Path("cgroup"), tmp_path) == [1000]


def test_a_run_leaves_its_records(cli, cartpole_run):
    launch = json.loads((cartpole_run / "run.json").read_text())["launches"][0]
    assert (launch["device"], launch["threads"]) == ("cpu", 1)
    assert launch["versions"]["torch"] == metadata.version("torch")
    assert yaml.safe_load((cartpole_run / "config.yaml").read_text())["recipe"] == "vector"
    tags = EventAccumulator(str(cartpole_run / "tensorboard")).Reload().Tags()["scalars"]
    names = {"score", "length", "loss", "mean_q", "epsilon", "beta", "priority_mean", "rate"}
    assert names <= {tag.split("/")[1] for tag in tags}
    described = cli("inspect", f"checkpoint={cartpole_run}").out
    assert (described["step"], described["episodes"]) == (1200, len(lines(cartpole_run, "episode")))
    saved = (cartpole_run / "step-000001200/memory").iterdir()
    assert described["memory"]["disk_bytes"] == sum(len(path.read_bytes()) for path in saved)


@pytest.mark.parametrize(("every", "updates"), [(4, 50), (0.5, 400), (25, 8)])
def test_any_ratio_of_updates_to_steps(cli, every, updates):
    before = cli("train", *CARTPOLE, "steps=200", f"update_every={every}").out["updates"]
    assert cli("train", "resume=latest", "steps=400").out["updates"] == before + updates


@pytest.mark.parametrize(("kind", "recipe"), [("image", "quick"), ("mixed", "vector")])
def test_observations_choose_the_recipe(cli, kind, recipe):
    toy = ("env=toy_envs:Toy-v0", f"env_kwargs.observations={kind}")
    assert cli("train", *CARTPOLE, *toy, "steps=200").out["updates"] > 0
    assert cli("inspect").out["recipe"] == recipe


@pytest.mark.parametrize("command", sorted(COMMANDS.keys() - {"games"}))
def test_the_docs_key_tables_come_from_the_schema(command):
    table = reference.as_markdown(getattr(config, command.title()))
    assert table in (ROOT / "docs/keys.md").read_text("utf-8"), "run scripts/make_keys_page.py"


def test_the_wheel_works_outside_the_checkout(tmp_path, monkeypatch):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert files.folder_bytes(Path("site/agent/checkpoints/pretrained")) < 25e6
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    out, err = start("inspect", "checkpoint=pretrained/Breakout", "json=true").communicate()
    assert json.loads(out)["snapshot"].startswith(str(tmp_path)), err
    assert "data_efficient" in start("--help").communicate()[0]


def test_a_run_with_its_emulators_in_its_own_process_ends_with_no_report_of_leaks():
    words = ["train", "env=Pong", "game.view=resized", "envs=1", "steps=8", "cores=1"]
    process = start(*words, "eval.every=0")
    _, err = process.communicate()
    assert process.returncode == 0, err
    assert "leaked" not in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("steps: 100.000", "as 100."),
        ("seed: 010", "as 8."),
        ("minutes: 1:30", "as 90."),
        ("steps: yes", "should be a number"),
        ("lr: on", "should be a number"),
    ],
)
def test_a_number_that_yaml_misreads_is_refused(refused, line, cause):
    Path("recipe").mkdir()
    Path("recipe/mine.yaml").write_text(f"gamma: 1.000\n{line}")
    assert cause in refused("train", "env=CartPole-v1", "recipe=recipe/mine.yaml")
    assert cause in refused("train", "env=CartPole-v1", "recipe=mine", "--config-dir", ".")


def test_a_count_with_a_point_for_thousands_is_refused(refused):
    assert "may mean 100000 or 100" in refused("train", "env=CartPole-v1", "steps=100.000")
