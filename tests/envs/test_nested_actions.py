import itertools
import json

import minari
import numpy as np
import onnxruntime
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

import agent
from agent.envs import actions
from logged_envs import Hands

HANDS = ("env=logged_envs:Hands-v0", "cores=1", "network.hidden=64", "eval.every=0")
CUES = [np.array(cue) for cue in itertools.product(range(3), range(2), range(2))]
leaves = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 3), start=st.integers(-2, 2)),
    st.builds(spaces.MultiBinary, st.integers(1, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 3), min_size=1, max_size=2)),
)


def nested(parts):
    return st.one_of(
        st.builds(spaces.Tuple, st.lists(parts, min_size=1, max_size=2)),
        st.builds(spaces.Dict, st.dictionaries(st.sampled_from("ab"), parts, min_size=1)),
    )


@given(nested(st.recursive(leaves, nested, max_leaves=2)))
def test_the_choices_are_each_action_of_the_space_once(space):
    assume(np.prod([len(each) for each in actions.ranges_of(space)]) <= 100)
    names, choices = actions.choose(space, [])
    values = [choices.value(at) for at in range(len(names))]
    assert all(value in space for value in values) and choices.space() == space
    assert len({spaces.flatten(space, value).tobytes() for value in values}) == len(names)
    space.seed(0)
    sample = space.sample()
    np.testing.assert_equal(values[choices.index(sample)], sample)


def test_a_mask_may_have_the_form_that_gymnasium_samples_with():
    space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Discrete(2)]))
    _, choices = actions.choose(space, [])
    allowed = choices.allowed({"a": np.array([1, 0, 1]), "b": (np.array([0, 1]),)})
    assert [choices.value(at) for at in np.flatnonzero(allowed)] == [
        {"a": 0, "b": (1,)},
        {"a": 2, "b": (1,)},
    ]


def test_a_task_with_nested_actions_is_solved_and_exported(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    cli("train", *HANDS, "steps=8000", "warmup=1500", "memory.capacity=1500", "run=run")
    player, env = agent.load("run"), Hands()
    for env.cue in CUES:
        assert env.step(player.act(env.cue))[1] == 3

    cli("export", "checkpoint=run", "to=run.onnx")
    about = onnxruntime.InferenceSession("run.onnx").get_modelmeta().custom_metadata_map
    assert {"move": -1, "hands": [0, [1]]} in json.loads(about["action_values"])
    cli("export", "checkpoint=run", "to=minari:hands-v0")
    assert minari.load_dataset("hands-v0").action_space == env.action_space
    cli("train", *HANDS, "memory.load=minari:hands-v0", "updates=2")


def test_actions_chooses_combinations_and_a_continuous_part_is_named(cli, refused):
    cli("train", *HANDS, "actions=[[-1,1,0],[1,0,1]]", "steps=0", "run=run")
    player = agent.load("run")
    assert player.act(CUES[0]) in Hands().action_space and len(player.q_values()) == 2
    assert "part hands.1 is continuous" in refused("train", *HANDS, "env_kwargs.continuous=true")
