"""Recordings of play, and Minari's datasets."""

import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest

from agent import config
from agent.checkpoint import build, snapshots
from agent.envs.atari import AtariGame
from agent.envs.emulator import RESTART, Emulator
from agent.exchange.recording import Recording
from agent.memory import Replay
from agent.showing.live import LiveGame
from agent.training.stored_agent import EVAL_STREAM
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
    emulator = Emulator(build.env_spec(snapshot.settings, snapshot.info), [0, EVAL_STREAM, 0])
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
