"""No command replaces a user's work, and nothing that is shared holds a path or a credential."""

import shutil
import zipfile
from pathlib import Path

import minari
import numpy as np
import pytest

import agent
from agent.cli import main
from agent.core import privacy
from helpers import SMALL, assert_same_run

DATA, KEY, TOKEN = "/home/someone/prices.csv", "made-up-123", "hunter2-made-up"
ENV, WRAPPERS = "env=keyed_envs:Keyed-v0", f"wrappers=[keyed_envs:Logged(token='{TOKEN}',every=2)]"
KEYWORDS = (f"env_kwargs.data={DATA}", f"env_kwargs.api_key={KEY}")
BRIEF = (*SMALL, "envs=2", "memory.capacity=500")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("private") / "study"
    for name, data in (("one", DATA), ("other", "/home/someone/new/prices.csv")):
        words = (ENV, WRAPPERS, *KEYWORDS, f"env_kwargs.data={data}", "env_kwargs.level=2", *BRIEF)
        assert main(["train", *words, "steps=200", "eval.every=1b", f"run={root / name}"]) == 0
    (failed := root / f"env_kwargs.api_key={KEY},env_kwargs.data=%2Fhome%2Fsomeone%2Fx").mkdir()
    (failed / "failure.txt").write_text(f"Error: {DATA}, line 3: no luck with token={TOKEN}")
    return root


def everything_in(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as packed:
            return b"".join(map(packed.read, packed.namelist()))
    return b"".join(each.read_bytes() for each in (path, *path.rglob("*")) if each.is_file())


def assert_private(path, study):
    content = everything_in(Path(path))
    assert content
    for secret in ("someone", KEY, TOKEN, str(study.parent), str(Path(agent.__file__).parent)):
        assert secret.encode() not in content


@pytest.mark.parametrize("to", ["a.zip", "hub/", "a.onnx", "a.sqlite", "minari:keyed-v0"])
def test_an_export_holds_no_path_and_no_credential(cli, study, monkeypatch, to):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    cli("export", f"checkpoint={study / 'one'}", ENV, WRAPPERS, f"to={to}")
    assert_private(to.partition(":")[0], study)
    if to == "hub/":
        assert "'env_kwargs.api_key=<withheld>'" in Path("hub/README.md").read_text()
    if to.endswith(("sqlite", "v0")):
        words = (ENV, WRAPPERS, *KEYWORDS, "env_kwargs.level=2", *BRIEF, "updates=1")
        cli("train", *words, f"memory.load={to}")


@pytest.mark.parametrize("to", ["r.html", "r.tex", "r.md", "r.csv", "r.svg"])
def test_a_report_holds_no_path_and_no_credential(cli, study, to):
    report = cli("report", f"runs={study}", f"to={to}").out
    assert [each["name"] for each in report["configurations"]] == [
        "env_kwargs.data=prices.csv",
        "env_kwargs.data=prices.csv (2)",
    ]
    assert_private(to, study)


def test_the_receiver_is_told_what_to_give_and_then_gets_the_same_agent(cli, refused, study):
    said = cli("export", f"checkpoint={study / 'one'}", "to=a.zip", as_json=False).out
    for text in (said, refused("eval", "checkpoint=a.zip", ENV), refused("train", "init=a.zip")):
        assert "env_kwargs.data=<withheld> env_kwargs.api_key=<withheld>" in text
        assert "Logged(token='<withheld>',every=2)" in text and "level" not in text
    theirs = cli("eval", "checkpoint=a.zip", ENV, WRAPPERS, *KEYWORDS).out["scores"]
    assert theirs == cli("eval", f"checkpoint={study / 'one'}", ENV, WRAPPERS).out["scores"]
    for name, init in (("zip", "a.zip"), ("own", study / "one")):
        cli("train", f"init={init}", ENV, WRAPPERS, *KEYWORDS, *BRIEF, "steps=200", f"run={name}")
    assert_same_run("zip", "own")
    player = agent.load("a.zip", wrappers=WRAPPERS.partition("=")[2], env=ENV.partition("=")[2])
    env = player.make_env(data=DATA, api_key=KEY)
    assert env.action_space.contains(player.act(env.reset()[0]))


def test_another_library_recovers_the_environment_and_can_play_the_actions(cli, study, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    cli("train", ENV, *KEYWORDS, *BRIEF, "steps=40", "run=run")
    cli("export", "checkpoint=run", "to=minari:keyed-v0")
    dataset = minari.load_dataset("keyed-v0")
    env = dataset.recover_environment(data=DATA, api_key=KEY)
    assert dataset.action_space == env.action_space
    env.reset()
    rewards = [env.step(action)[1] for action in dataset[0].actions]
    np.testing.assert_array_equal(rewards, dataset[0].rewards)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("accessToken", "abc"),
        ("db.password", 123456),
        ("url", "postgres://me:pw@host/db"),
        ("url", "https://host/feed?apikey=abc"),
        ("client", "sk-madeUpMadeUpMadeUp"),
        ("maps", ["a", "~/maps/b.txt"]),
        ("data", "C:\\Users\\me\\data.csv"),
        ("data", "../data.csv"),
        ("data", "sqlite:///home/me/data.db"),
        ("options", "{0: '/srv/level'}"),
    ],
)
def test_private_values_are_known(name, value):
    assert privacy.is_private(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_keys", 3),
        ("has_key", True),
        ("max_tokens", 4096),
        ("monkey", "yes"),
        ("map_name", "8x8"),
        ("id", "ALE/Pong-v5"),
        ("desc", ["S..#", "FFHG"]),
        ("url", "https://example.org/levels/1"),
    ],
)
def test_ordinary_values_are_shared(name, value):
    assert not privacy.is_private(name, value)


@pytest.mark.parametrize("name", ["weights.safetensors", "replay.mp4", "README.md"])
def test_an_export_into_a_folder_replaces_no_file(refused, cartpole_run, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert f"{name} exists" in refused("export", f"checkpoint={cartpole_run}", "to=out/")
    assert [each.read_text() for each in Path("out").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "word",
    [*(f"to=r.{end}" for end in ("tex", "md", "csv", "html", "pdf", "png", "svg")), "plot=r.pdf"],
)
def test_a_report_replaces_its_own_output_and_nothing_else(cli, refused, cartpole_run, word):
    command = "report runs" if word.startswith("to") else "inspect checkpoint"
    words, path = (*f"{command}={cartpole_run}".split(), word), Path(word.partition("=")[2])
    path.write_text("My paper\n")
    assert "overwrite=true" in refused(*words) and path.read_text() == "My paper\n"
    cli(*words, "overwrite=true")
    cli(*words)
    path.write_bytes(edited := path.read_bytes().replace(b"\n", b"\nMy remark\n", 1))
    assert "overwrite=true" in refused(*words) and path.read_bytes() == edited


def test_a_run_leaves_the_users_files_in_its_folder_alone(cli, refused):
    Path("mine/ages/2020").mkdir(parents=True)
    words = ("train", "env=CartPole-v1", *BRIEF, "steps=4", "run=mine")
    assert "already holds a run" in refused(*words)
    shutil.move("mine/ages", "mine/years")
    Path("mine/failure.txt").write_text("my notes")
    cli(*words)
    assert Path("mine/failure.txt").read_text() == "my notes"
    for name in ("step-000000016", "mine/best", "mine/step-000000099/x"):
        assert "name of a run's own folder" in refused(*words, f"run={name}")


def test_a_resume_on_another_level_names_init(refused, study):
    assert "init=" in refused(
        "train", f"resume={study / 'one'}", ENV, WRAPPERS, "env_kwargs.level=3"
    )


def test_a_run_with_no_update_says_when_the_first_would_come(cli):
    words = ("train", ENV, *KEYWORDS, "cores=1", "eval.every=0")
    said = cli(*words, "steps=1100").err.partition("comes after about ")[2].split()[0]
    first = int(said.replace(",", ""))
    assert cli(*words, f"steps={first - 30}").out["updates"] == 0
    assert cli(*words, f"steps={first + 30}").out["updates"] > 0
