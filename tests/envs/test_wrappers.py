import pytest

import agent
from helpers import ATARI, KEYS, assert_same_run

STEADY = {"env": "guessing_envs:Steady-v0"}


@pytest.mark.parametrize(
    "wrapper", ["gymnasium.wrappers:NormalizeObservation", "guessing_envs:LessTheMean"]
)
def test_a_wrappers_statistics_are_part_of_the_agent(wrapper):
    brief = {"steps": 3000, "envs": 2, "warmup": 200, "epsilon.steps": 1000, "batch_size": 32}
    run = agent.train(**STEADY, **brief, wrappers=[wrapper], cores=1, ema=0.05, gamma=0.5)
    assert run.metrics()[-2]["mean"] == 20
    assert agent.evaluate(run, episodes=20).mean == 20
    player = agent.load(run)
    for seed in range(4):
        env = player.make_env()
        assert env.step(player.act(env.reset(seed=seed)[0]))[1] == 1


def test_statistics_stay_frozen_outside_training():
    wrappers = ["gymnasium.wrappers:NormalizeObservation"]
    run = agent.train(**STEADY, steps=200, wrappers=wrappers, cores=1, eval={"every": 0})
    env = agent.load(run).make_env()
    assert env.reset(seed=0)[0] == env.step(0)[0] != 0


def test_an_atari_episode_depends_on_its_seed_alone(cli):
    cli("train", "env=Assault", *ATARI, "sticky=0", "steps=0", "run=run")
    env = agent.load("run").make_env()

    def play():
        env.reset(seed=3)
        return b"".join(env.step(step % 7)[0].tobytes() for step in range(60))

    assert play() == play()


@pytest.mark.parametrize("limit", [15, 200], ids=["after time limits", "in the first episode"])
@pytest.mark.usefixtures("two_cores")
def test_what_wrappers_remember_is_resumed(limit):
    wrappers = ["gymnasium.wrappers:NormalizeObservation", "guessing_envs:Curriculum"]
    keys = KEYS | {"env": "MountainCar-v0", "envs": 2, "wrappers": wrappers, "warmup": 300}
    keys |= {"env_kwargs": {"max_episode_steps": limit}}
    agent.train(resume=agent.train(**keys, steps=80, run="halves"), steps=410)
    assert_same_run("halves", agent.train(**keys, steps=410))
