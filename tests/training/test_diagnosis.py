import logging

import numpy as np
import pytest

from agent.core import waiting
from agent.memory import Replay
from agent.planning.start import make_plan
from agent.training.diagnosis import Diagnosis
from agent.training.evaluation import Episode
from helpers import CARTPOLE, wait_until


def diagnosis(env="CartPole-v1", **keys):
    plan = make_plan({"env": env, **keys})
    return Diagnosis(plan.settings, plan.info)


@pytest.mark.parametrize(("lr", "alarm"), [(0.5, True), (0.001, False)])
def test_a_rate_that_ruins_a_run_is_named(cli, lr, alarm):
    words = ("env=CartPole-v1", "steps=10k", "cores=1", "update_every=16", "batch_size=32")
    err = cli("train", *words, f"lr={lr}").err
    assert ("Warning" in err) == ("high learning rate, lr=0.5. Try lr=0.001" in err) == alarm


def test_a_task_that_never_pays_is_named(cli):
    assert (
        "no reward in 400 steps"
        in cli("train", *CARTPOLE, "env=guessing_envs:Unpaid-v0", "steps=400").err
    )


def test_values_are_held_against_what_the_rewards_can_add_up_to():
    memory = Replay(10, (1,), np.float32, stack=1)
    for first in (True, False):
        memory.add(np.zeros((1, 1), np.float32), [0], [50], [first], [False])
    assert diagnosis().diverged(4000, memory, 5000) is None
    assert "diverge" in diagnosis().diverged(-1e6, memory, 5000)


@pytest.mark.parametrize(("step", "alarm"), [(8000, False), (1_000_000, True)])
def test_a_young_agent_may_be_stuck_or_no_better_than_random_play(step, alarm):
    waited = [Episode(met_limit=True, unrewarded=20_000)] * 3
    assert bool(diagnosis("Breakout").stuck(waited, step)) == alarm
    assert bool(diagnosis("Breakout").no_better([0, 1, 0], [], step)) == alarm
    assert diagnosis("Breakout").stuck([Episode(met_limit=True, unrewarded=3)], step) is None


def test_a_long_wait_says_how_far_it_is(monkeypatch, caplog):
    monkeypatch.setattr(waiting, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(waiting, "shows_bars", bool)
    monkeypatch.setattr(logging.getLogger("agent"), "propagate", True)
    with caplog.at_level("INFO", "agent"), waiting.waiting("Evaluating", lambda: "3 of 10"):
        wait_until(lambda: caplog.text, seconds=20)
    assert caplog.messages[0].startswith("Evaluating: ") and "3 of 10" in caplog.text
