import sys

import av
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import agent
from agent.envs.spaces import ObservationKeys, describe
from helpers import lines

CUE = "env=cue_envs:Cue-v0"
BRIEF = ("cores=1", "envs=8", "warmup=200", "batch_size=32", "update_every=8", "ema=0.05")
BRIEF += ("network.hidden=64", "memory.capacity=2000", "epsilon.steps=1000", "eval.epsilon=0")


def layout_for(space, sample):
    return describe(space, ObservationKeys(), lambda: [sample])


simple_spaces = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 4)),
    st.builds(lambda size: spaces.Box(-9, 9, (size,)), st.integers(1, 4)),
)
nested_spaces = st.recursive(
    simple_spaces,
    lambda inner: (
        st.builds(spaces.Tuple, st.lists(inner, min_size=1, max_size=3))
        | st.builds(spaces.Dict, st.dictionaries(st.sampled_from("abc"), inner, min_size=1))
    ),
    max_leaves=5,
)


@given(nested_spaces)
def test_vectors_equal_gymnasiums_flatten(space):
    space.seed(0)
    sample = space.sample()
    frame = layout_for(space, sample).to_frame(sample, 0, 0)
    np.testing.assert_array_equal(frame, spaces.flatten(space, sample).astype(np.float32))


@pytest.mark.parametrize(
    ("shape", "planes"),
    [((40, 50), 1), ((40, 50, 3), 3), ((3, 40, 50), 3), ((40, 50, 4), 4), ((2, 3, 40, 50), 6)],
)
@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_every_plane_of_a_white_image_stays_white(shape, planes, high, dtype):
    white = np.full(shape, high, dtype)
    layout = describe(
        spaces.Box(0, high, shape, dtype), ObservationKeys(), lambda: [0 * white, white]
    )
    frame = layout.to_frame(white, 10, 12)
    assert frame.shape == (10 * planes, 12)
    assert (frame == 255).all()


@given(
    shape=st.sampled_from([(32, 8), (40, 40), (40, 40, 3), (64, 5), (3, 50, 50), (100, 100)]),
    space=st.sampled_from(
        [
            (-np.inf, np.inf, np.float32, 5e4, 0.5),
            (0, 1, np.float32, 0, 1e-4),
            (0, 1, np.float32, 0.3, 1e-3),
            (0, 65535, np.uint16, 4000, 1),
            (0, 5, np.uint8, 0, 1),
        ]
    ),
    place=st.integers(0, 200),
)
def test_numbers_that_are_no_picture_keep_every_difference(shape, space, place):
    low, high, dtype, usual, change = space
    before = np.full(shape, usual, dtype)
    (after := before.copy()).flat[place] += change
    layout = layout_for(spaces.Box(low, high, shape, dtype), before)
    assert not np.array_equal(layout.to_frame(before, 42, 40), layout.to_frame(after, 42, 40))


def test_a_space_that_is_wrong_about_its_pixels_is_not_believed():
    picture = np.random.default_rng(0).integers(256, size=(48, 48, 3)).astype(np.uint8)
    scaled = layout_for(spaces.Box(0, 255, picture.shape, np.uint8), picture / 255)
    raw = layout_for(spaces.Box(0, 1, picture.shape, np.uint8), picture)
    for frame in (scaled.to_frame(picture / 255, 48, 48), raw.to_frame(picture, 48, 48)):
        np.testing.assert_array_equal(frame, np.concatenate(picture.transpose(2, 0, 1)))
    with pytest.raises(ValueError, match="outside 0 to 1"):
        scaled.to_frame(picture / 100, 48, 48)


def train_cue(cli, *words, steps=2400):
    err = cli(
        "train", CUE, *BRIEF, f"steps={steps}", "eval.final_episodes=40", "run=run", *words
    ).err
    return lines("run", "eval")[-1]["mean"], err


@pytest.mark.parametrize(
    ("form", "sight"),
    [
        ("place", "a 48x48 screen (1 plane, from 0 to 255)"),
        ("codes", "a 8x8 board (3 planes of codes)"),
        ("dim", "from 0 to 1"),
        ("colour", "a colour view"),
        ("screen_in_dict", "screen as a 240x320 screen"),
        ("raw_numbers", "2 numbers"),
        ("oldest_of_a_stack", "6 planes"),
        ("tuple", "one of 3 and one of 2"),
    ],
)
def test_a_cue_in_any_form_is_learned_online(cli, form, sight):
    mean, err = train_cue(cli, f"env_kwargs.form={form}")
    assert sight in err
    assert mean == 1


def test_large_rewards_are_learned_in_their_own_units(cli):
    mean, _ = train_cue(cli, "env_kwargs.form=place", "env_kwargs.pay=(100,200)", steps=4000)
    assert mean == 200
    player = agent.load("run", env="cue_envs:Cue-v0")
    player.act(player.make_env().reset(seed=0)[0])
    assert sorted(player.q_values()) == pytest.approx([100, 100, 100, 200], rel=0.2)


def test_a_range_that_the_user_fixed_warns_when_targets_leave_it(cli):
    words = ("env_kwargs.pay=(100,200)", "loss=categorical", "log_every=200")
    assert "outside the range from loss.low=-10" in train_cue(cli, *words, steps=800)[1]


def test_no_forbidden_action_is_taken(cli):
    mean, err = train_cue(cli, "env_kwargs.masked=true", "eval.epsilon=0.9", steps=800)
    assert "an action mask" in err
    assert mean > 0


def test_training_follows_a_shaped_reward_and_evaluation_reports_the_true_one(cli, refused):
    wrappers = "wrappers=[cue_envs:PayForTheFirstAction(bonus=3)]"
    mean, _ = train_cue(cli, wrappers)
    assert 0.05 < mean < 0.5  # it always takes the first action, which is right once in four
    assert "wrappers=" in refused("eval", "checkpoint=run", CUE)
    assert set(cli("eval", "checkpoint=run", CUE, wrappers).out["scores"]) <= {0, 1}


@pytest.mark.parametrize(
    ("form", "cause"), [("not_finite", "NaN"), ("out_of_range", "is 7, out of")]
)
def test_a_bad_observation_is_named(cli, form, cause):
    err = cli("train", CUE, f"env_kwargs.form={form}", *BRIEF, "steps=100", status=1).err
    assert cause in err and "Traceback" not in err


def test_a_render_in_floats_makes_a_normal_video(cli):
    cli("train", CUE, *BRIEF, "steps=0", "eval.every=0", "run=run")
    cli("eval", "checkpoint=run", CUE, "video=v.mp4")
    with av.open("v.mp4") as video:
        assert abs(int(next(video.decode()).to_ndarray(format="gray")[300, 300]) - 204) < 6


def test_a_continuous_task_is_refused_with_its_own_switch(refused):
    assert "continuous=false" in refused("train", "env=cue_envs:Steering-v0")


def test_a_missing_package_is_named_with_its_command(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    assert "pip install minatar" in refused("train", "env=MinAtar/Breakout-v1")
