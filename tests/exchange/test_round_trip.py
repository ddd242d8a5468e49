import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.exchange import csv_file, database, importer
from agent.exchange.experience import Experience, Header, MemorySource
from agent.memory import Replay

VECTORS = Header("Toy", ["a", "b", "c"], np.zeros(3, np.float32))
IMAGES = Header("Toy", ["a", "b", "c"], np.zeros((5, 4), np.uint8))


def empty(header, envs, capacity=1000, stack=3, n_step=2):
    shared = {"stack": stack, "n_step": n_step, "gamma": 0.5, "notes": 4}
    shape, dtype = header.blank.shape, header.blank.dtype
    pools = [Replay(capacity, shape, dtype, count, **shared) for count in (envs, 1)]
    return Experience(header, *pools)


def played(header, envs, ticks, seed, restarts=0.1, **settings):
    experience, random = empty(header, envs, **settings), np.random.default_rng(seed)
    for memory in (experience.training, experience.validation):
        count, terminal = memory.envs, np.zeros(memory.envs, bool)
        for tick in range(ticks):
            frame = random.uniform(0, 255, (count, *memory.frame_shape)).astype(memory.dtype)
            first = (terminal | (random.random(count) < restarts)) & (tick > 1)
            terminal = (random.random(count) < restarts) & ~first & (tick > 0)
            action, reward = random.integers(3, size=count), random.normal(size=count)
            memory.add(frame, action, reward, first, terminal, [tick, 1, 0, 0])
        memory.end_games()
    return experience


def transitions(memory):
    batch = memory.get(memory.ids())
    return sorted(zip(*(field.tolist() for field in batch[1:6]), strict=True))


def through(form, experience, target):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"memory.{form}")
        if form == "csv":
            csv_file.export(experience, path)
            source = csv_file.CsvSource(path, target.header)
        elif form == "sqlite":
            database.export(experience, path)
            source = database.DatabaseSource(path, target.header)
        else:
            source = MemorySource("run", experience)
        with closing(source):
            memory, pool = target.training, target.validation
            makers = (lambda _: memory, lambda _: pool)
            importer.load(source, target.header, *makers, memory.capacity, pool.capacity)
        assert source.gaps == 0
    return target


@pytest.mark.parametrize(
    ("form", "header"), [("csv", VECTORS), ("sqlite", VECTORS), ("sqlite", IMAGES), ("run", IMAGES)]
)
@settings(max_examples=20)
@given(envs=st.tuples(*[st.integers(1, 5)] * 3), ticks=st.integers(2, 40), seed=st.integers(0, 99))
def test_out_and_back_in_gives_the_same_transitions(form, header, envs, ticks, seed):
    original = played(header, envs[0], ticks, seed)
    once = through(form, original, empty(header, envs[1]))
    twice = through(form, once, empty(header, envs[2]))
    for copy in (once, twice):
        assert transitions(copy.training) == transitions(original.training)
        assert transitions(copy.validation) == (
            [] if form == "csv" else transitions(original.validation)
        )


@pytest.mark.parametrize("form", ["csv", "sqlite", "run"])
@pytest.mark.parametrize("envs", [1, 4])
def test_one_long_game_past_the_capacity_keeps_its_newest_steps(form, envs):
    plain = {"stack": 1, "n_step": 1}
    original = played(VECTORS, 1, 9000, 0, restarts=0, capacity=9000, **plain)
    loaded = through(form, original, empty(VECTORS, envs, capacity=5000, **plain)).training
    assert len(loaded) == 5000 - envs
    newest = original.training.get(original.training.ids()[-len(loaded) :])
    assert [t[0] for t in transitions(loaded)] == sorted(newest.obs.tolist())


@pytest.mark.parametrize("form", ["sqlite", "run"])
def test_the_newest_rows_of_every_emulator_are_kept(form):
    original = played(VECTORS, 4, 100, 0, restarts=0, stack=1, n_step=1)
    loaded = through(form, original, empty(VECTORS, 1, capacity=40, stack=1, n_step=1)).training
    newest = original.training.get(original.training.ids()[-4 * 10 :]).obs.tolist()
    assert len(loaded) >= 36
    assert all(transition[0] in newest for transition in transitions(loaded))
