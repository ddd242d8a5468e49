"""Recordings of play, and Minari's datasets."""

import json
import sqlite3
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest

from agent import config
from agent.checkpoint import build, snapshots
from agent.core.randomness import Stream
from agent.envs import lookup
from agent.envs.atari import AtariGame
from agent.envs.emulator import RESTART, Emulator
from agent.exchange.recording import Recording
from agent.memory import Replay
from agent.showing.live import LiveGame
from helpers import ATARI, CARTPOLE, PONG


def transitions(run, part="memory"):
    memory = Replay.load(next(Path(run).glob(f"step-*/{part}")))
    fields = ("obs", "action", "reward", "terminated", "next_obs")
    rows = (zip(*(chunk[name] for name in fields), strict=True) for chunk in memory.steps(99))
    return [tuple(cell.tobytes() for cell in row) for chunk in rows for row in chunk]


def record(game, actions):
    """None stands for a step that an agent plays."""
    settings = config.validate(config.Train, {"env": game})
    info = build.probe(settings)
    with ExitStack() as stack:
        file = Recording(Path("play.sqlite"), build.header(settings, info), info.layout)
        live = LiveGame(stack, settings, info, 0, None, stack.enter_context(closing(file)))
        live.step(RESTART)
        for action in actions:
            live.step(action or 0, by_person=action is not None)


@pytest.mark.parametrize("recipe", ["quick", "nature"])
def test_a_recording_gives_any_recipe_the_frames_that_it_would_have_seen(cli, recipe):
    actions = np.random.default_rng(0).integers(6, size=80).tolist()
    record("Asteroids", actions)
    words = (f"recipe={recipe}", "sticky=0", "warmup=300", "game.max_steps=300", "steps=0")
    cli("train", "env=Asteroids", *ATARI, *words, "demonstrations=play.sqlite", "run=run")
    snapshot = snapshots.find("run", "checkpoint")
    emulator = Emulator(build.env_spec(snapshot.settings, snapshot.info), [0, Stream.EVALUATION, 0])
    assert isinstance(emulator.env, AtariGame)
    frames = [emulator.step(action)[0].tobytes() for action in (RESTART, *actions)]
    assert [row[-1] for row in transitions("run", "demonstrations")] == frames[1:]


def test_a_second_sitting_adds_to_a_recording_and_an_agents_steps_are_left_out(cli, refused):
    record("Pong", [2, 2, None, None, 3])
    record("Pong", [1])
    with closing(sqlite3.connect("play.sqlite")) as database:
        found = database.execute("SELECT game, action FROM states ORDER BY id").fetchall()
    assert found == [(1, None), (1, 2), (1, 2), (2, None), (2, 3), (3, None), (3, 1)]
    assert cli("inspect", "checkpoint=play.sqlite").out["pools"]["training"]["rows"] == 7
    for change, cause in (
        ("env=Boxing", "another game"),
        ("game.skip=2", "game.skip=4"),
        ("actions=[0,2]", "action set"),
    ):
        assert cause in refused("train", *PONG, change, "demonstrations=play.sqlite")
    with pytest.raises(ValueError, match="another game"):
        record("Boxing", [1])


@pytest.fixture(autouse=True)
def local_datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.mark.parametrize("words", [CARTPOLE, ("env=Breakout", *ATARI)], ids=["numbers", "screens"])
def test_a_memory_goes_through_minari_without_loss(cli, refused, words):
    cli("train", *words, "steps=260", "run=run")
    cli("export", "checkpoint=run", "to=minari:tests/mine-v0")
    assert "overwrite=true" in refused("export", "checkpoint=run", "to=minari:tests/mine-v0")
    cli("export", "checkpoint=run", "to=minari:tests/mine-v0", "overwrite=true")
    expected = transitions("run")
    episodes = list(minari.load_dataset("tests/mine-v0"))
    assert [frame.tobytes() for each in episodes for frame in each.observations[1:]] == [
        row[-1] for row in expected
    ]
    assert all(each.terminations[-1] != each.truncations[-1] for each in episodes)
    cli("train", *words, "memory.load=minari:tests/mine-v0", "envs=1", "steps=0", "run=again")
    assert transitions("again") == expected


def test_someone_elses_dataset_is_read_if_its_rules_are_ours(cli, refused):
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    steps = {"observations": [0, 1, 5], "actions": [2, 1], "rewards": [0.0, 0.0]}
    episode = minari.data_collector.EpisodeBuffer(
        **steps, terminations=[False, True], truncations=[False] * 2
    )
    minari.create_dataset_from_buffers("lake-v0", [episode], env=env)
    words = ("train", *CARTPOLE, "env=FrozenLake-v1", "memory.load=minari:lake-v0", "steps=0")
    assert "env_kwargs.is_slippery" in refused(*words)
    assert "another game" in refused(*words, "env=CliffWalking-v1")
    cli(*words, "env_kwargs.is_slippery=false", "run=run")
    assert [np.frombuffer(row[-1], np.float32).argmax() for row in transitions("run")] == [1, 5]
    path = Path("minari/lake-v0/data/metadata.json")
    path.write_text(path.read_text().replace('"action_space"', '"hidden"'))
    assert "would run its code" in refused(*words)


def collect(name, env, steps=30, **keywords):
    """A dataset as Minari writes it by default."""
    seen, actions, rewards = [env.reset(seed=0)[0]], [], []
    env.action_space.seed(0)
    for _ in range(steps):
        actions.append(env.action_space.sample())
        observation, reward, *_ = env.step(actions[-1])
        seen.append(observation)
        rewards.append(float(reward))
    ends = {"terminations": [False] * steps, "truncations": [False] * (steps - 1) + [True]}
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.array(seen), actions=np.array(actions), rewards=rewards, **ends
    )
    minari.create_dataset_from_buffers(name, [episode], env=env, **keywords)
    return f"minari:{name}"


def test_jpeg_screens_are_refused_by_the_view_that_needs_exact_colours(cli, refused):
    words = ("train", "env=Breakout", *ATARI, "steps=0")
    lossy = collect("lossy-v0", gymnasium.make("ALE/Breakout-v5"))
    message = refused(*words, f"demonstrations={lossy}")
    assert "JPEG" in message and "game.view=resized" in message
    assert "Loaded 30 steps" in cli(*words, f"demonstrations={lossy}", "game.view=resized").err
    exact = collect("exact-v0", gymnasium.make("ALE/Breakout-v5"), jpeg_encoding=False)
    assert "Loaded 30 steps" in cli(*words, f"demonstrations={exact}").err


def test_a_wrappers_keywords_and_missing_masks_are_named(cli, refused):
    clipped = gymnasium.wrappers.ClipReward(gymnasium.make("CartPole-v1"), max_reward=0.1)
    words = ("train", *CARTPOLE, f"memory.load={collect('clipped-v0', clipped, 5)}", "steps=0")
    wrapper = "wrappers=[gymnasium.wrappers:ClipReward(max_reward={})]"
    assert "max_reward in ClipReward: 0.1, where this run has 5" in refused(
        *words, wrapper.format(5)
    )
    cli(*words, wrapper.format(0.1))
    taxi = gymnasium.make(lookup.canonical_name("Taxi"))
    words = ("train", *CARTPOLE, "env=Taxi", f"memory.load={collect('taxi-v0', taxi)}", "steps=0")
    assert "has no action masks" in refused(*words)
    cli(*words, "observation.masks=false")


def test_a_dataset_that_cannot_be_read_is_named_with_the_cause(refused, monkeypatch):
    source = collect("pole-v0", gymnasium.make("CartPole-v1"), 5)
    path = Path("minari/pole-v0/data/main_data.hdf5")
    path.write_bytes(path.read_bytes()[:3000])
    message = refused("train", *CARTPOLE, f"memory.load={source}")
    assert "minari:pole-v0 cannot be read" in message and "truncated" in message
    path = path.with_name("metadata.json")
    path.write_text(path.read_text().replace('"hdf5"', '"arrow"'))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    message = refused("train", *CARTPOLE, f"memory.load={source}")
    assert "minari:pole-v0" in message and "pyarrow" in message


@pytest.mark.parametrize(
    "words", [CARTPOLE, (*PONG, "actions=[[RIGHT],[UP]]")], ids=["pole", "Pong"]
)
def test_an_export_names_its_stock_environment(cli, words):
    cli("train", *words, "steps=20", "run=run")
    cli("export", "checkpoint=run", "to=minari:mine-v0")
    dataset = minari.load_dataset("mine-v0")
    env = dataset.recover_environment()
    assert env.action_space == dataset.action_space
    if "env=Pong" in words:
        meanings = env.unwrapped.get_action_meanings()
        assert {meanings[action] for action in dataset[0].actions} == {"RIGHT", "UP"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda view: {"rows": view["rows"][::-1]}, "its rows do not rise"),
        (lambda view: {"rows": view["rows"][:-1]}, "do not make frames of"),
        (lambda view: {"colours": [-1]}, "'colours' is out of range"),
        (lambda view: {"screen": [200, 170]}, "scenery cannot be unpacked"),
    ],
)
def test_a_damaged_view_is_refused_on_opening(cli, refused, pong_run, change, cause):
    cli("export", f"checkpoint={pong_run}", "to=a.sqlite")
    with closing(sqlite3.connect("a.sqlite")) as database, database:
        view = json.loads(
            database.execute("SELECT value FROM meta WHERE key = 'view'").fetchone()[0]
        )
        text = json.dumps(view | change(view))
        database.execute("UPDATE meta SET value = ? WHERE key = 'view'", [text])
    assert cause in refused("train", *PONG, "memory.load=a.sqlite")


def test_a_stored_action_out_of_range_is_refused_on_opening(refused, cartpole_run):
    snapshot = snapshots.find(str(cartpole_run), "run")
    experience = snapshot.experience()
    experience.training.add(np.zeros((4, 4), np.float32), [7] * 4, [0] * 4, [0] * 4, [0] * 4)
    snapshots.save(Path("odd"), snapshot.manifest, snapshot.weights, snapshot.state(), experience)
    for words in (["resume=odd"], [*CARTPOLE, "memory.load=odd"]):
        assert "holds the action 7" in refused("train", *words)
