import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.memory import Replay

ENVS, STACK, LENGTH = 2, 2, 5


@given(
    seed=st.integers(0, 999),
    ticks=st.integers(8, 40),
    frames=st.sampled_from(["raw", "compressed"]),
)
def test_sequences_equal_a_list_of_rows(seed, ticks, frames):
    random, rows = np.random.default_rng(seed), []
    memory = Replay(40, (1,), envs=ENVS, stack=STACK, n_step=2, gamma=0.5, frames=frames)
    for tick in range(ticks):
        first = (random.random(ENVS) < 0.15) | (tick == 0)
        terminal = (random.random(ENVS) < 0.2) & ~first
        frame, action, reward = random.integers(1, 200, size=(3, ENVS))
        memory.add(frame.astype(np.uint8)[:, None], action, reward, first, terminal)
        rows += zip(frame, action, reward, first, terminal, strict=True)
    ids = memory.ids()
    found = memory.sequences(ids, LENGTH)
    for at, start in enumerate(ids):
        going = True
        for step, here in enumerate(range(start, start + LENGTH * ENVS, ENVS)):
            if going:
                before = 0 if rows[here][3] else rows[here - ENVS][0]
                assert found.obs[at, step, :, 0].tolist() == [before, rows[here][0]]
            going = going and here + ENVS < len(rows) and not rows[here + ENVS][3]
            _, action, reward, _, terminal = rows[here + ENVS] if going else (0, 0, 0, 0, True)
            assert [field[at, step] for field in found[1:]] == [
                action,
                reward,
                0.5 * (not terminal),
                going,
            ]


def test_sequences_keep_the_form_of_nested_observations_and_actions():
    memory = Replay(9, {"a": (2,), "b": ()}, np.float32, stack=1, action_shape=(3,))
    for tick in range(4):
        memory.add({"a": [[tick, tick]], "b": [tick]}, [[tick] * 3], [0], [False], [False])
    found = memory.sequences([1], 3)
    assert found.obs["b"].tolist() == [[[1], [2], [3]]] and found.obs["a"].shape == (1, 3, 1, 2)
    assert found.action[found.valid][:, 0].tolist() == [2, 3]


def test_single_frames_are_read_by_id_while_they_are_held():
    memory = Replay(8, (1,), envs=2, stack=1, frames="compressed")
    for at in range(6):
        memory.add(np.uint8([[2 * at], [2 * at + 1]]), [0, 0], [0, 0], [0, 0], [0, 0])
    assert memory.frames_of([4, 11, 7]).tolist() == [[4], [11], [7]]
    for gone in (3, 12):
        with pytest.raises(ValueError, match="unknown id"):
            memory.frames_of([gone])
