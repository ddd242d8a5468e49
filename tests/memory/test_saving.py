import copy
import pickle

import numpy as np
import pytest

from agent.memory import Proportional, Rank, Replay


def filled(**keywords):
    memory = Replay(10, (), stack=1, clip_rewards=True, **keywords)
    for _ in range(4):
        memory.add(np.uint8([1]), [0], [9], [False], [False])
    return memory


def saved(memory):
    memory.save("memory")
    return Replay.load("memory")


@pytest.mark.parametrize("again", [saved, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_keeps_soft_clipping(again):
    memory = filled()
    memory.soft_clip = True
    assert again(memory).sample(2).reward.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("sampler", "part", "name", "value"),
    [
        (Rank(), "sampler", "heap", np.array([0, 1, -5])),
        (Proportional(), "sampler", "priorities", np.ones(4)),
        (Proportional(), "ring", "offered", 9),
        (Proportional(), "ring", "oldest", -3),
    ],
)
def test_stored_numbers_are_checked_before_a_loop_gets_them(
    monkeypatch, sampler, part, name, value
):
    memory = filled(sampler=sampler)
    state = memory._state()
    state[part][name] = value
    monkeypatch.setattr(memory, "_state", lambda: state)
    with pytest.raises(ValueError, match="is damaged"):
        saved(memory)
