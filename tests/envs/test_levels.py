import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import agent
from agent.checkpoint import onnx_screens, snapshots
from agent.envs import survey
from agent.envs.view.data import coarse
from agent.envs.view.preprocessor import Preprocessor
from helpers import SMALL
from level_envs import LEVELS, Dig

DIG = ("env=level_envs:Dig-v0", *SMALL, "warmup=1000", "envs=1", "memory.capacity=2k", "steps=0")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dig") / "run"
    keys = {"env": Dig, "envs": 1, "warmup": 1000, "steps": 0, "cores": 1, "eval.every": 0}
    return agent.train(**keys, run=folder, game={"max_steps": 150}).folder


@pytest.fixture(scope="module")
def view(run):
    return snapshots.find(str(run), "run").info.layout.view


def played(steps=40, **level):
    env = Dig(**level)
    env.reset(seed=1)
    for action in survey.actions(2, 5, steps):
        yield env.step(action)[0], env.place


def frames(view, **level):
    preprocessor = Preprocessor(view)
    return np.array([preprocessor.frame_of_rgb(screen) for screen, _ in played(**level)])


@pytest.mark.parametrize("level", ["night", "desert"])
def test_a_level_in_other_colours_gives_the_first_levels_frames(view, level):
    np.testing.assert_array_equal(frames(view, level=level), frames(view))


def test_the_ground_is_black_even_in_a_colour_that_had_another_role(view):
    shown = frames(view, level="swapped").reshape(-1, 3, 42, 40).any(1)
    assert 0 < shown.mean() < 0.2


@pytest.mark.parametrize("level", ["meadow", "night", "desert"])
def test_the_player_is_found_among_other_rocks(view, level):
    preprocessor = Preprocessor(view)
    for screen, place in played(level=level, rocks=7):
        preprocessor.frame_of_rgb(screen)
        assert preprocessor.place == (place + 2).tolist()


def test_another_levels_rocks_are_as_dim_as_the_first_levels(view):
    rocks = frames(view, level="night", rocks=7)[:, 2 * 42 :]  # their code is in the third plane
    assert np.median(rocks[rocks > 0]) == 255 // 2


@pytest.mark.parametrize("thing", [2, 3], ids=["the gem", "the player"])
def test_a_new_colour_within_a_level_shows_as_such_and_the_player_is_still_found(view, thing):
    screen, place = next(played())
    changed = screen.copy()
    changed[(screen == LEVELS["meadow"][thing]).all(2)] = LEVELS["desert"][thing]
    preprocessor = Preprocessor(view)
    usual, frame = map(preprocessor.frame_of_rgb, (screen, changed))
    assert (frame != usual).any() and preprocessor.place == (place + 2).tolist()


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=2, max_size=2))
def test_two_colours_in_one_place_never_give_the_same_frame(view, colours):
    screen, place = next(played())
    found = []
    for colour in colours:
        screen[place[0] + 6 : place[0] + 12, place[1] : place[1] + 6] = colour
        found.append(Preprocessor(view).frame_of_rgb(screen).tobytes())
    one, other = coarse(np.uint8(colours))
    assert (found[0] == found[1]) == (one == other)


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_the_graph_recolours_as_the_preprocessor_does(view, seed):
    random = np.random.default_rng(seed)
    known = np.uint8([colour for level in LEVELS.values() for colour in level])
    screens = np.array([screen for screen, _ in played(3, rocks=seed)])
    palette = np.where(random.random((4, 1)) < 0.5, known[:4], random.choice(known, 4))
    for old, new in zip(
        [coarse(screens) == key for key in coarse(known[:4])], palette, strict=True
    ):
        screens[old] = new
    screens[:, :6, : random.integers(20)] = random.choice(known)
    preprocessor = Preprocessor(view)
    ours = [preprocessor.frame_of_rgb(screen) for screen in screens][-1]
    graph = onnx_screens.Viewed(view)(torch.from_numpy(screens[None]))
    np.testing.assert_array_equal(graph.reshape(ours.shape), ours)


def test_onnx_plays_another_level_as_the_player_does(cli, run):
    cli("export", f"checkpoint={run}", "to=agent.onnx")
    session, player = onnxruntime.InferenceSession("agent.onnx"), agent.load(run)
    (given,) = session.get_inputs()
    screens = np.array([screen for screen, _ in played(given.shape[1], level="desert", rocks=3)])
    for screen in screens:
        player.act(screen)
    (q,) = session.run(None, {given.name: screens[None]})
    np.testing.assert_allclose(q[0], player.q_values(), atol=1e-4)


@pytest.mark.parametrize("key", ["env_kwargs.shaded=true", "observation.colour=false"])
def test_shaded_and_grey_screens_are_resized(cli, key):
    assert "Screens are resized" in cli("train", *DIG, key).err


def test_a_saved_memory_of_resized_frames_keeps_its_run_resized(cli):
    cli("train", *DIG, "game.view=resized", "steps=20", "run=first")
    err = cli("train", *DIG, "memory.load=first/step-000000020/memory").err
    assert "Screens are resized" in err


@pytest.mark.parametrize(("digger", "is_lost"), [(5, False), (2, True)])
def test_init_fits_a_new_view_only_where_the_old_one_loses_the_player(cli, digger, is_lost):
    assert "follows the player" in cli("train", *DIG, "steps=1050", "run=first").err
    level = ("env_kwargs.level=desert", f"env_kwargs.digger={digger}")
    err = cli("train", *DIG, "init=first", *level, "run=second").err
    views = [snapshots.find(name, "run").info.layout.view for name in ("first", "second")]
    assert "follows the player" in err
    assert ("fitted anew" in err, views[0] != views[1]) == (is_lost, is_lost)
    assert agent.load("second").network.trunk.motion.calibrated != is_lost
