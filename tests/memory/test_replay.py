import subprocess
import sys
import tempfile
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.memory import Proportional, Rank, Replay, Uniform
from helpers import doc_blocks, flip_byte

EVERY_SAMPLER = pytest.mark.parametrize("sampler", [Uniform(), Proportional(), Rank()], ids=repr)
BOTH_STORES = pytest.mark.parametrize("frames", ["raw", "compressed"])


class Row(NamedTuple):
    frame: int
    action: int
    reward: float
    first: bool
    terminal: bool


def naive_stack(rows, tick, stack):
    game_start = max(at for at in range(tick + 1) if at == 0 or rows[at].first)
    return ([0] * stack + [row.frame for row in rows[game_start : tick + 1]])[-stack:]


def naive_transition(rows, tick, stack, n_step, clip):
    rewards, ended = [], False
    for row in rows[tick + 1 : tick + 1 + n_step]:
        if ended or (row.first and not row.terminal):
            break
        rewards.append(max(-1, min(1, row.reward)) if clip else row.reward)
        ended = row.terminal
    return (
        naive_stack(rows, tick, stack),
        rows[tick + 1].action,
        sum(reward * 0.5**k for k, reward in enumerate(rewards)),
        0 if ended else 0.5 ** len(rewards),
        naive_stack(rows, tick + len(rewards), stack),
    )


def as_tuples(batch):
    return list(zip(*(field.tolist() for field in batch[1:6]), strict=True))


@EVERY_SAMPLER
@BOTH_STORES
@settings(max_examples=30)
@given(
    envs=st.integers(1, 3),
    capacity=st.integers(1, 60),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 4),
    clip=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_memory_equals_a_list_model(sampler, frames, envs, capacity, stack, n_step, clip, seed):
    memory = Replay(capacity, (), np.int32, envs, stack, n_step, 0.5, frames, clip, seed, sampler)
    random, model = np.random.default_rng(seed), [[] for _ in range(envs)]
    reload_at = random.integers(70)
    for tick in range(70):
        fields = (
            np.arange(envs, dtype=np.int32) + 1 + tick * envs,
            *(random.integers(6, size=envs), random.integers(-2, 3, envs)),
            *(random.random(envs) < 0.15, random.random(envs) < 0.15),
        )
        assert memory.add(*fields).tolist() == list(range(tick * envs, (tick + 1) * envs))
        for rows, *values in zip(model, *(field.tolist() for field in fields), strict=True):
            rows.append(Row(*values))
        if tick == reload_at:
            with tempfile.TemporaryDirectory() as folder:
                memory.save(folder)
                memory = Replay.load(folder)
        assert memory.current().tolist() == [naive_stack(rows, tick, stack) for rows in model]

        starts = {
            at * envs + env
            for env, rows in enumerate(model)
            for at in range(tick)
            if not rows[at + 1].first or rows[at + 1].terminal
        }
        oldest_owed = tick + 1 - -(-capacity // envs) + stack
        owed = {id_ for id_ in starts if oldest_owed <= id_ // envs <= tick - n_step}
        offered = memory.ids().tolist()
        assert owed <= set(offered) <= starts
        assert len(memory) == len(offered)
        if offered:
            drawn = memory.sample(7, include_latest=True)
            assert set(drawn.id) <= set(offered)
            assert drawn.id[-1] // envs == offered[-1] // envs
            for batch in (drawn, memory.get(offered)):
                assert as_tuples(batch) == [
                    naive_transition(model[id_ % envs], id_ // envs, stack, n_step, clip)
                    for id_ in batch.id
                ]
            memory.update_priorities(drawn.id, random.random(7) + 0.5)
    if offered:
        assert set(memory.sample(2000).id) == set(offered)


def play(memory, *rows):
    """Rows are (frame, reward, marks), where marks may hold "first" and "terminal"."""
    for frame, reward, marks in rows:
        memory.add(np.uint8([frame]), [0], [reward], ["first" in marks], ["terminal" in marks])
    return memory


def test_a_games_second_frame_has_two_zero_frames_before_it():
    old_game = [(9, 0, "")] * 7
    memory = play(Replay(8, ()), *old_game, (1, 0, "first"), (2, 0, ""), (3, 0, ""))
    assert memory.get([8]).obs.tolist() == [[0, 0, 1, 2]]


@pytest.mark.parametrize(("last_marks", "discount"), [("", 0.25), ("terminal", 0)])
def test_a_cut_game_bootstraps_and_an_ended_one_does_not(last_marks, discount):
    rows = [(1, 0, "first"), (2, 1, ""), (3, 1, last_marks), (7, 5, "first")]
    batch = play(Replay(20, (), n_step=3, gamma=0.5), *rows).get([0])
    assert as_tuples(batch) == [([0, 0, 0, 1], 0, 1.5, discount, [0, 1, 2, 3])]


def test_no_transition_crosses_a_reset():
    memory = play(Replay(20, ()), (1, 0, "first"), (2, 0, ""), (3, 0, "first"), (4, 0, ""))
    assert memory.ids().tolist() == [0, 2]


def test_end_games_offers_the_last_transitions_and_starts_new_games():
    memory = play(Replay(20, (), n_step=5, gamma=0.5), (1, 0, "first"), (2, 1, ""), (3, 1, ""))
    memory.end_games()
    assert memory.get([0, 1]).reward.tolist() == [1.5, 1]
    assert play(memory, (4, 1, "")).current().tolist() == [[0, 0, 0, 4]]


@BOTH_STORES
def test_clear_forgets_rows_but_not_ids(frames):
    memory = play(Replay(6, (), frames=frames), *[(9, 0, "")] * 9)
    memory.clear()
    assert len(memory) == 0
    play(memory, (1, 0, ""), (2, 0, "")).update_priorities([7], [100])
    assert as_tuples(memory.sample(1)) == [([0, 0, 0, 1], 0, 0, np.float32(0.99), [0, 0, 1, 2])]


@BOTH_STORES
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float64])
def test_any_shape_and_dtype_comes_back(frames, dtype):
    memory = Replay(50, (2, 3, 1), dtype, stack=1, frames=frames)
    played = (np.random.default_rng(0).random((30, 1, 2, 3, 1)) * 2).astype(dtype)
    for frame in played:
        memory.add(frame, [0], [0], [0], [0])
    np.testing.assert_array_equal(memory.get(range(29)).obs, played[:29], strict=True)


def test_batches_are_fresh_unless_passed_as_out():
    memory = play(Replay(20, ()), *[(n, n, "") for n in range(20)])
    one, other = memory.sample(4), memory.sample(4)
    assert not any(map(np.shares_memory, one, other))
    assert memory.sample(4, out=one) is one
    assert as_tuples(one) == as_tuples(memory.get(one.id))


FRAME = np.ones((1, 2), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.add(FRAME[0], [0], [0], [0], [0]),
        lambda m: m.add(FRAME.astype(float), [0], [0], [0], [0]),
        lambda m: m.add(FRAME * np.nan, [0], [0], [0], [0]),
        lambda m: m.add(FRAME, [0.5], [0], [0], [0]),
        lambda m: m.add(FRAME, [0], [np.nan], [0], [0]),
        lambda m: m.add(FRAME, [0], [1e39], [0], [0]),
        lambda m: m.add(FRAME, [0], [0, 0], [0], [0]),
        lambda m: m.add(FRAME, [0], [0], [2], [0]),
        lambda m: m.get([0]),
        lambda m: m.get([11]),
        lambda m: m.get([99]),
        lambda m: m.sample(0),
        lambda m: m.sample(4, beta=np.nan),
        lambda m: m.sample(4, out=m.get([9])),
        lambda m: m.update_priorities([9, 10], [5, np.nan]),
        lambda m: m.update_priorities([9, 10], [5, np.inf]),
        lambda m: m.update_priorities([9, 99], [5, 5]),
        lambda m: m.update_priorities([9, 10], [5]),
    ],
)
@EVERY_SAMPLER
def test_bad_arguments_change_nothing(call, sampler):
    memory, twin = (Replay(8, (2,), np.float32, sampler=sampler) for _ in range(2))
    for tick in range(12):
        for each in (memory, twin):
            each.add(FRAME * tick, [0], [0], [0], [0])
    with pytest.raises(ValueError):
        call(memory)
    np.testing.assert_equal(memory.sample(16), twin.sample(16))


@pytest.mark.parametrize(
    "wrong",
    [
        {"capacity": 0},
        {"envs": 1.5},
        {"gamma": 2},
        {"frames": "zip"},
        {"dtype": object},
        {"sampler": "rank"},
    ],
)
def test_bad_settings_are_refused(wrong):
    with pytest.raises(ValueError):
        Replay(**{"capacity": 10, "frame_shape": (2,)} | wrong)


def test_an_empty_memory_cannot_be_sampled():
    with pytest.raises(ValueError, match="empty"):
        play(Replay(10, ()), (1, 0, "first")).sample(1)


@EVERY_SAMPLER
@pytest.mark.parametrize(("saved", "loaded"), [("raw", "compressed"), ("compressed", "raw")])
def test_a_loaded_memory_goes_on_like_the_saved_one(sampler, saved, loaded):
    def go_on(memory):
        batches = []
        for tick in range(45):
            batch = play(memory, (tick, 1, ""), (tick, 0, "")).sample(3)
            memory.update_priorities(batch.id, batch.id % 7)
            batches.append(batch)
        return batches

    memory = Replay(37, (), frames=saved, sampler=sampler)
    go_on(memory)
    memory.save("memory")
    np.testing.assert_equal(go_on(Replay.load("memory", loaded)), go_on(memory))


@pytest.mark.parametrize("name", ["frames.zst", "state.zst", "manifest.json"])
def test_a_flipped_byte_is_noticed(tmp_path, name):
    play(Replay(10, ()), *[(1, 0, "")] * 5).save("memory")
    flip_byte(tmp_path / "memory" / name)
    with pytest.raises(ValueError, match=name):
        Replay.load("memory")


def test_save_spares_a_folder_of_other_things(tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(ValueError, match="something other"):
        Replay(10, ()).save(tmp_path)
    assert (tmp_path / "thesis.txt").exists()


def test_the_documented_loop_runs_without_torch_or_hydra():
    checks = (
        "import sys; assert len(memory) > 500; assert not {'torch', 'hydra'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", doc_blocks("docs/memory.md", "python")[0] + checks], check=True
    )
