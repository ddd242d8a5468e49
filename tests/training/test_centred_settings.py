import pytest

import agent
from agent.checkpoint import snapshots, weights

SHORT = {"envs": 2, "steps": 20, "warmup": 1000, "cores": 1, "eval.every": 0}


def stack_and_shift(**keys):
    settings = snapshots.find(str(agent.train(**keys).folder), "run").settings
    return settings.game.stack, settings.loss.shift


@pytest.mark.parametrize(
    ("keys", "right"),
    [({"game.view": "colour"}, (4, 3)), ({"game.stack": 4}, (4, 0))],
    ids=["whole screen", "the user's stack"],
)
def test_only_a_centred_view_changes_the_recipe_and_never_the_users_keys(keys, right):
    assert stack_and_shift(env="Freeway", **SHORT, **keys) == right


def test_a_screen_that_turns_with_the_player_counts_as_centred():
    assert stack_and_shift(env="BattleZone", **SHORT) == (2, 0)


def test_a_centred_view_brings_its_settings_wherever_it_goes():
    assert stack_and_shift(env="Freeway", run="first", **SHORT) == (2, 0)
    assert stack_and_shift(resume="first", steps=24) == (2, 0)
    assert stack_and_shift(env="Freeway", init="first", **SHORT) == (2, 0)
    assert stack_and_shift(env="Freeway", **SHORT, **{"memory.load": "first"}) == (2, 0)


@pytest.mark.parametrize(("env", "has_background"), [("Freeway", True), ("Qbert", False)])
def test_a_view_that_scrolls_both_ways_has_no_background_to_take_away(env, has_background):
    run = agent.train(env=env, **SHORT | {"envs": 16, "steps": 1100, "warmup": 1000})
    motion = weights.load_network(snapshots.find(str(run.folder), "run"), "cpu").trunk[0]
    assert motion.calibrated and bool(motion.background.any()) == has_background
