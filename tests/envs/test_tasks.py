"""Environments as people write them."""

import functools
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import agent
import guessing_envs
from agent.checkpoint import build
from agent.envs import actions, catalog
from agent.envs.emulator import Emulator, TimeStep
from agent.envs.gym import GymEnv
from agent.envs.spec import EnvSpec
from agent.memory import Replay
from agent.planning.start import make_plan
from helpers import ATARI, CARTPOLE, KEYS, assert_same_run, lines, snapshots

BRIEF = ("cores=1", "envs=8", "warmup=200", "batch_size=32", "ema=0.05", "gamma=0", "n_step=1")
BRIEF += (
    "network.hidden=64",
    "epsilon.steps=1000",
    "epsilon.hold=1",
    "memory.capacity=2k",
    "run=run",
)


def task(name):
    return f"env=guessing_envs:{name}-v0"


@pytest.mark.parametrize("name", ["Prices", "DarkAtFirst", "Buttons", "Grid"])
def test_it_is_learned(cli, name):
    cli("train", task(name), *BRIEF, "steps=2000")
    assert lines("run", "eval")[-1]["mean"] >= 19
    player = agent.load("run", env=task(name)[4:])
    (env := player.make_env()).reset(seed=0)
    assert env.step(player.act(*env.reset(seed=0)))[1] == 1


@pytest.mark.parametrize("form", ["info", "action_mask", "mask", "method"])
def test_no_illegal_move_is_made_whichever_way_the_mask_comes(cli, form):
    words = (
        task("Masked"),
        f"env_kwargs.form={form}",
        "eval.epsilon=0.9",
        "sticky=0.3",
        "game.skip=2",
    )
    assert "an action mask" in cli("train", *words, *BRIEF, "steps=400").err
    player = agent.load("run", env=words[0][4:])
    player.act(*player.make_env().reset(seed=0))
    assert np.isneginf(player.q_values()).sum() == 1


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ((task("Buttons"), "actions=[[right],[RIGHT,2],[]]"), ["RIGHT", "RIGHT+JUMP", "NOOP"]),
        ((task("Grid"), "actions=[[0,7],[1,7]]"), ["[0, 7]", "[1, 7]"]),
        (("env=Acrobot-v1", "actions=[0,2]"), ["action 0", "action 2"]),
        (("env=Pong", "actions=[[RIGHT],[FIRE,UP],[]]"), ["RIGHT", "UPFIRE", "NOOP"]),
    ],
)
def test_actions_picks_the_combinations(cli, words, names):
    cli("train", *ATARI, *words, "steps=120", "run=run")
    assert agent.load("run")._info.actions == names


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            (task("Buttons"), "env_kwargs.count=12"),
            "4,096 combinations, and the limit is 512. Choose",
        ),
        ((task("Buttons"), "actions=[[JUMB]]"), "Did you mean JUMP?"),
        ((task("Buttons"), "actions=[[1,0,1]]"), "repeats a button"),
        ((task("Grid"), "actions=[[0,2]]"), "0 to 1, 5 to 7"),
        ((task("OldReset"),), "old Gym API: its reset takes no seed"),
        ((task("OldStep"),), "old Gym API: its step returns 4 values"),
        (("env=FlappyBird-v0",), ":FlappyBird-v0"),
        (("env=Pong", "wrappers=[gymnasium.wrappers:AtariPreprocessing]"), "already does that"),
    ],
)
def test_what_cannot_be_played_is_named_with_its_remedy(refused, words, cause):
    assert cause in refused("train", *words, "steps=8")
    assert not list(Path().iterdir())


def test_chosen_atari_actions_keep_the_stock_environments_numbers(cli):
    cli("train", "env=Pong", *ATARI, "actions=[[RIGHT],[LEFT]]", "steps=0", "run=run")
    player = agent.load("run")
    env = player.make_env()
    assert env.get_action_meanings()[player.act(env.reset(seed=0)[0])] in ("RIGHT", "LEFT")
    assert env.action_space.n == 6


def test_one_instance_a_process_trains_evaluates_records_and_resumes(cli):
    words = (*CARTPOLE, task("OnlyOne"), "envs=2", "eval.every=1b", "eval.final_episodes=2")
    cli("train", *words, "steps=150", "run=run")
    cli("train", "resume=run", task("OnlyOne"), "steps=160", "eval.every=0")
    cli("eval", "checkpoint=run", task("OnlyOne"), "episodes=2", "video=v.mp4")
    assert len(lines("run", "episode")) == 6 and Path("v.mp4").stat().st_size


def test_a_lambda_that_makes_the_only_instance_reaches_its_workers():
    keys = KEYS | {"env": lambda: guessing_envs.OnlyOne(), "envs": 2}
    assert agent.train(**keys, steps=50).episodes == 2


def test_exploration_does_not_fade_while_every_step_pays_the_same(cli):
    words = ("train", *CARTPOLE, "epsilon.steps=100", "steps=400")
    for name, epsilon in (("Unpaid", 0.05), ("Year", 1)):  # an episode's end is an event too
        cli(*words, task(name), f"run={name}")
        assert lines(name, "progress")[-1]["epsilon"] == epsilon


def test_a_long_episode_is_played_out():
    plan = make_plan({"env": task("Year")[4:]})
    emulator = Emulator(build.env_spec(plan.settings, plan.info), [0])
    while not (step := TimeStep(None, *emulator.step(0)[1])).over:
        pass
    assert (step.score, step.terminal) == (35_040, True)


@pytest.mark.parametrize(
    ("limit", "applied", "cut"), [(400, 400, 0), (100, 100, 1), ("null", 200, 0)]
)
def test_the_limit_that_is_reported_is_the_one_that_applied(cli, limit, applied, cut):
    cli("train", *CARTPOLE, "env=MountainCar-v0", f"game.max_steps={limit}", "steps=0")
    result = cli("eval", "episodes=1", "epsilon=1").out
    assert (result["mean"], result["protocol"]["max_steps"], result["cut"]) == (
        -applied,
        applied,
        cut,
    )


@pytest.mark.parametrize("restarts", [False, True])
def test_a_score_is_that_of_all_lives(cli, restarts):
    wrappers = f"wrappers=[guessing_envs:EndAtEachLife(restarts={restarts})]"
    cli("train", *CARTPOLE, task("FourLives"), wrappers, "steps=200", "eval.every=1b", "run=run")
    assert (
        {line["score"] for line in lines("run", "episode")}
        == {20}
        == {lines("run", "eval")[0]["mean"]}
    )
    memory = Replay.load(snapshots("run")[-1] / "memory")
    assert memory.column(0, memory.time_steps[: 21 if restarts else 18]).terminal.sum() == 4


def test_stable_baselines3s_life_wrapper_works_on_atari(cli):
    wrappers = "wrappers=[stable_baselines3.common.atari_wrappers:EpisodicLifeEnv]"
    cli(
        "train",
        "env=Breakout",
        *ATARI,
        "game.max_steps=27000",
        wrappers,
        "envs=1",
        "steps=300",
        "run=run",
    )
    assert min(line["length"] for line in lines("run", "episode")) > 100  # one life takes about 25


def test_an_environment_that_samples_its_spaces_repeats_and_resumes(cli):
    cli("train", *CARTPOLE, task("Sampling"), "steps=200", "run=whole")
    cli("train", *CARTPOLE, task("Sampling"), "steps=120", "run=halves")
    cli("train", "resume=halves", task("Sampling"), "steps=200")
    assert_same_run("whole", "halves")


def test_eval_takes_other_keywords_and_records_them(cli, refused):
    cli("train", *CARTPOLE, "env=FrozenLake-v1", "steps=0")
    result = cli("eval", "env_kwargs.desc=[SGGG,GGGG,GGGG,GGGG]", "epsilon=1").out
    assert result["mean"] == 1 and result["protocol"]["env_kwargs.desc"][0] == "SGGG"
    assert "frames of (64,)" in refused("eval", "env_kwargs.map_name=8x8")


@pytest.mark.parametrize(
    "make",
    [lambda: gymnasium.make("CartPole-v1"), functools.partial(gymnasium.make, "CartPole-v1")],
)
def test_a_factory_trains_like_the_id_and_may_be_given_again(make):
    run = agent.train(**KEYS | {"env": make}, steps=200, run="factory")
    agent.train(resume=run, env=lambda: gymnasium.make("CartPole-v1"), steps=300)
    by_id = agent.train(**KEYS, steps=300)
    assert_same_run("factory", by_id)
    assert agent.evaluate(run, env=make).scores == agent.evaluate(by_id).scores


def test_a_class_is_an_environment(cli):
    run = agent.train(**KEYS | {"env": guessing_envs.Guess}, steps=100)
    assert run.episodes == 4 and len(agent.evaluate(run, episodes=2).scores) == 2


@pytest.mark.usefixtures("two_cores")
def test_a_console_game_trains_resumes_exactly_and_is_recorded(cli):
    pytest.importorskip("stable_retro")
    words = ("env=airstriker-genesis", *ATARI, "game.max_steps=60", "envs=1")
    err = cli("train", *words, "steps=150", "run=whole").err
    assert "a colour view" in err
    cli("train", *words, "steps=110", "run=halves")
    cli("train", "resume=halves", "steps=150")
    assert_same_run("whole", "halves")
    cli("eval", "checkpoint=whole", "video=v.mp4", "video_seconds=0.2")
    assert "B+LEFT" in agent.load("whole")._info.actions


def test_a_console_game_says_what_it_lacks(refused, monkeypatch):
    pytest.importorskip("stable_retro")
    assert "stable_retro.import" in refused("train", "env=SonicTheHedgehog-Genesis-v0")
    monkeypatch.setitem(sys.modules, "stable_retro", None)
    assert "[retro]" in refused("train", "env=Airstriker-Genesis-v0")


AIRSTRIKER = "Airstriker-Genesis-v0"


@pytest.mark.parametrize("value", ["DISCRETE", "retro.Actions.discrete", 2])
def test_a_consoles_enums_are_applied(value):
    pytest.importorskip("stable_retro")
    info = catalog.probe(EnvSpec(AIRSTRIKER, {"use_restricted_actions": value}))
    assert info.choices.counts == [126]


def test_start_is_pressed_at_a_consoles_title_screen():
    pytest.importorskip("stable_retro")
    spec = EnvSpec(AIRSTRIKER, {"state": None})
    info = catalog.probe(spec)
    with closing(GymEnv(spec)) as game:
        bare, start = game.env.unwrapped, info.choices.value(info.actions.index("START"))
        assert bare.action_to_array(start)[0][bare.buttons.index("START")] == 1


@pytest.mark.parametrize(
    ("word", "cause"),
    [("state=Level9", "Choose from Level1"), ("players=2", "several pads"), ("obs_type=x", "RAM")],
)
def test_a_consoles_wrong_keyword_is_named(refused, word, cause):
    pytest.importorskip("stable_retro")
    assert cause in refused("train", f"env={AIRSTRIKER}", f"env_kwargs.{word}")


def test_the_shape_tells_a_joint_mask_from_one_for_each_entry():
    _, choices = actions.choose(gymnasium.spaces.MultiDiscrete([2, 2]), [])
    mask = np.array([[1, 0], [0, 1]])
    assert choices.allowed(mask).tolist() == [True, False, False, True]
    for each_entry in (tuple(mask), mask.ravel()):
        assert choices.allowed(each_entry).tolist() == [False, True, False, False]
