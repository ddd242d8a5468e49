"""The memory in other people's loops."""

import copy
import pickle
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.memory import Rank, Recorder, Replay, SumTree, read_table, repeats, write_table

EVERY_MODE = pytest.mark.parametrize("mode", list(AutoresetMode), ids=lambda mode: mode.name)


def plain(value):
    if isinstance(value, dict | tuple):
        return [plain(each) for each in (value.values() if isinstance(value, dict) else value)]
    return np.asarray(value).tolist()


class Witness(gymnasium.Wrapper):
    """Writes down each transition as the environment itself makes it."""

    def __init__(self, env, seen):
        super().__init__(env)
        self.seen = seen

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        return self.last, info

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        step = (self.last, action, np.float32(reward), float(not terminated), obs)
        self.seen.append(plain(step))
        self.last = obs
        return obs, reward, terminated, truncated, info | {"doubled": 2 * reward}


class Nested(gymnasium.Env):
    action_space = spaces.Dict(gear=spaces.Discrete(3), steer=spaces.Box(-1, 1, (2,)))

    def __init__(self):
        pair = spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(3)])
        self.observation_space = spaces.Dict(pair=pair, view=spaces.Box(0, 255, (3, 3), np.uint8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(10**6)))
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.2).tolist()
        return self.observation_space.sample(), self.np_random.random(), terminated, truncated, {}


def record(name, mode, **keywords):
    def make():
        return Witness(
            Nested() if name == "nested" else gymnasium.make(name, max_episode_steps=17), seen
        )

    seen = []
    envs = Recorder(SyncVectorEnv([make] * 3, autoreset_mode=mode), 1000, gamma=1, **keywords)
    envs.action_space.seed(0)
    envs.reset(seed=0)
    for step in range(90):
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        if mode == AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            envs.reset(options={"reset_mask": ended})
        if step == 40:
            envs.reset()
    return envs.memory, seen


def at(tree, *index):
    if isinstance(tree, dict | tuple):
        return tuple(
            at(each, *index) for each in (tree.values() if isinstance(tree, dict) else tree)
        )
    return tree[index]


def transitions(memory):
    batch = memory.get(memory.ids())
    return sorted(
        plain(
            (
                at(batch.obs, n, -1),
                at(batch.action, n),
                batch.reward[n],
                batch.discount[n],
                at(batch.next_obs, n, -1),
            )
        )
        for n in range(len(batch.id))
    )


@EVERY_MODE
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "nested"])
@pytest.mark.parametrize("frames", ["raw", "compressed"])
def test_the_recorder_stores_exactly_what_the_environments_did(name, mode, frames):
    memory, seen = record(name, mode, frames=frames)
    assert transitions(memory) == sorted(seen)


def test_stacks_and_n_step_returns_are_the_same_in_every_mode():
    def whole(mode):
        envs = Recorder(
            gymnasium.make_vec(
                "CartPole-v1", 1, "sync", {"autoreset_mode": mode}, max_episode_steps=9
            ),
            stack=3,
            n_step=2,
        )
        envs.reset(seed=0)
        for _ in range(50):
            if np.any(envs.step(np.ones(1, int))[2:4]) and mode == AutoresetMode.DISABLED:
                envs.reset()
        return [field.tolist() for field in envs.memory.get(envs.memory.ids()[:35])[1:]]

    one, *others = map(whole, AutoresetMode)
    assert others == [one, one]


@pytest.mark.parametrize("form", ["saved", "steps.sqlite", "steps.csv"])
@pytest.mark.parametrize("name", ["CartPole-v1", "nested"])
def test_any_fields_go_through_every_file(name, form):
    extras = {"doubled": ((), np.float32)}
    memory, seen = record(name, AutoresetMode.SAME_STEP, extras=extras)
    if form == "saved":
        memory.save(form)
        loaded = Replay.load(form)
    else:
        env = SyncVectorEnv([Nested if name == "nested" else lambda: gymnasium.make(name)])
        loaded = Recorder(env, gamma=1, extras=extras).memory
        assert write_table(memory, form) == read_table(loaded, form) == len(seen)
    assert transitions(loaded) == sorted(seen)
    batch = loaded.sample(50, out=loaded.sample(50))
    np.testing.assert_array_equal(batch.extras["doubled"], 2 * batch.reward)


def test_a_table_reads_the_same_as_a_spreadsheet_saves_it_and_a_faulty_one_loads_nothing():
    memory, seen = record("CartPole-v1", AutoresetMode.NEXT_STEP)
    write_table(memory, "steps.csv")
    text = Path("steps.csv").read_text()
    saved = "\ufeffMy steps\n\n" + text.upper().replace(",", ";").replace(".", ",")
    Path("saved.csv").write_text(saved.replace("\n", "\r\n\r\n"), "utf-8")
    Path("faulty.csv").write_text(text + "1,2\n")
    loaded = Replay(1000, (4,), np.float32, stack=1, gamma=1)
    with pytest.raises(ValueError, match=f"step {len(seen) + 1}: a cell is missing"):
        read_table(loaded, "faulty.csv")
    Path("faulty.csv").write_text(text.rstrip() + ",77\n")
    with pytest.raises(ValueError, match="the cell '77' is past the last column"):
        read_table(loaded, "faulty.csv")
    read_table(loaded, "saved.csv")
    assert transitions(loaded) == sorted(seen)


def test_a_row_that_is_both_first_and_terminal_keeps_the_ending():
    memory = Replay(10, (), stack=2)
    for frame, flag in ((1, False), (2, False), (3, True), (4, False)):
        memory.add(np.uint8([frame]), [frame], [frame], [flag], [flag])
    batch = memory.get([1, 2])
    assert batch.obs.tolist() == [[1, 2], [0, 3]]
    assert (batch.action.tolist(), batch.reward.tolist(), batch.discount[0]) == ([3, 4], [3, 4], 0)


def count_on(memory, ticks):
    """Each frame is filled with its own tick."""
    for _ in range(ticks):
        frame = np.zeros((1, 64), np.int32)
        frame[0, :3] = memory.time_steps.stop + 1
        memory.add(frame, [0], [0], [False], [False])
    return memory


@pytest.mark.parametrize("frames", ["raw", "compressed"])
@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda memory: pickle.loads(pickle.dumps(memory))]
)
def test_a_copy_goes_on_like_the_original_and_apart_from_it(frames, clone):
    memory = count_on(Replay(50, (64,), np.int32, frames=frames, sampler=Rank()), 70)
    twin = count_on(clone(memory), 21)
    assert memory.time_steps.stop == 70
    np.testing.assert_equal(twin.sample(40), count_on(memory, 21).sample(40))
    tree = clone(SumTree(4))
    tree.set([2], [5])
    assert tree.get([2]) == [5]


def test_one_thread_adds_while_another_samples():
    memory = count_on(Replay(64, (64,), np.int32, frames="compressed"), 20)

    def act():
        for _ in range(3000):
            count_on(memory, 1).current()

    adder, interval = threading.Thread(target=act), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    adder.start()
    try:
        while adder.is_alive():
            batch = memory.sample(16)
            assert batch.obs[:, -1, 0].tolist() == (batch.id + 1).tolist()
    finally:
        sys.setswitchinterval(interval)


@settings(max_examples=25)
@given(
    size=st.sampled_from([1, 7, 300, 5000, 140_000]),
    changes=st.integers(0, 600),
    seed=st.integers(0, 99),
)
def test_compression_is_lossless_however_much_changes(size, changes, seed):
    random, frames = np.random.default_rng(seed), np.zeros((20, size), np.uint8)
    for at in range(20):
        start = random.integers(size)
        frames[at:, start : start + changes] = random.integers(
            4, size=len(frames[0, start : start + changes])
        )
    memory = Replay(30, (size,), stack=1, frames="compressed")
    for frame in frames:
        memory.add(frame[None], [0], [0], [0], [0])
    chosen = random.integers(19, size=6)
    np.testing.assert_array_equal(memory.get(chosen).obs[:, 0], frames[chosen])


@settings(max_examples=25)
@given(
    size=st.sampled_from([128, 1001, 5292, 7056]),
    width=st.integers(9, 300),
    seed=st.integers(0, 99),
)
def test_stripes_that_scroll_are_packed_without_loss(size, width, seed):
    random = np.random.default_rng(seed)
    stripes = random.integers(256, size=size + 999, dtype=np.uint8).repeat(width)
    frames = np.array([stripes[at * 401 :][:size] for at in range(20)])
    memory = Replay(30, (size,), stack=2, frames="compressed")
    for frame in frames:
        memory.add(frame[None], [0], [0], [0], [0])
    chosen = random.integers(19, size=6)
    np.testing.assert_array_equal(memory.get(chosen).next_obs[:, 1], frames[chosen + 1])


@settings(max_examples=60)
@given(size=st.integers(1, 300), change=st.sampled_from([0, 0.05, 0.5, 1]), seed=st.integers(0, 99))
def test_a_frame_without_its_repeats_comes_back_whole(size, change, seed):
    random = np.random.default_rng(seed)
    frames = (random.random((8, size)) < change).cumsum(1).astype(np.uint8)
    room, pages = np.empty(5000, np.uint8), np.zeros((1, 8, size), np.uint8)
    length = repeats.encode(frames, room)
    repeats.decode(room[:length], np.array([length]), np.array([0b11111101]), pages)
    np.testing.assert_array_equal(pages[0], frames * (np.arange(8) != 1)[:, None])
    assert repeats.encode(frames, room[: length - 1]) == -1


def test_a_large_memory_gives_up_speed_for_room():
    random = np.random.default_rng(0)
    picture = random.integers(256, size=3000, dtype=np.uint8).repeat(12)

    def frame_bytes(capacity):
        memory = Replay(capacity, (7056,), frames="compressed")
        for at in range(16):
            memory.add(picture[None, at * 85 :][:, :7056], [0], [0], [0], [0])
        return memory.packed_bytes / 16

    assert frame_bytes(1_000_000) < 700 < frame_bytes(100_000) < 7056 / 4


@pytest.mark.parametrize("in_dict", [False, True])
def test_observations_that_their_space_would_round_away_are_refused(in_dict):
    pixels = gymnasium.spaces.Box(0, 255, (4,), np.uint8)
    envs = gymnasium.wrappers.vector.TransformObservation(
        gymnasium.make_vec("CartPole-v1", 2), lambda obs: {"a": obs % 1} if in_dict else obs % 1
    )
    envs.single_observation_space = gymnasium.spaces.Dict(a=pixels) if in_dict else pixels
    with pytest.raises(ValueError, match="fit in uint8"):
        Recorder(envs).reset(seed=0)
