import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import agent
from agent.exchange.experience import CARRY
from agent.learning import batches
from agent.learning.learner import Learner
from agent.memory import Replay
from helpers import KEYS, make_learner


@given(seed=st.integers(0, 999), ticks=st.integers(8, 60), most=st.integers(1, 30))
def test_the_steps_since_a_reward_equal_a_running_count(seed, ticks, most):
    random, memory = np.random.default_rng(seed), Replay(60, (1,), envs=3, stack=1)
    running, counts = np.zeros(3, int), {}
    for tick in range(ticks):
        first, reward = random.random(3) < 0.05, (random.random(3) < 0.1) * random.normal(size=3)
        ids = memory.add(np.zeros((3, 1), np.uint8), [0] * 3, reward, first, [False] * 3)
        running = (running + 1) * (~first & (reward == 0) & (tick > 0))
        counts |= {each: (tick, count) for each, count in zip(ids, running, strict=True)}
    held = [counts[each] for each in memory.ids()]
    expected = [min(count, tick - memory.time_steps.start, most) for tick, count in held]
    assert memory.steps_unrewarded(memory.ids(), most).tolist() == expected


@given(seed=st.integers(0, 999), ticks=st.integers(8, 60), steps=st.integers(1, 6))
def test_the_gains_before_a_pause_equal_those_in_a_list_of_the_episode(seed, ticks, steps):
    random, memory = np.random.default_rng(seed), Replay(60, (1,), envs=2, stack=1)
    episodes, paid = [[], []], {}
    for tick in range(ticks):
        first, reward = random.random(2) < 0.05, (random.random(2) < 0.3) * random.normal(size=2)
        ids = memory.add(np.zeros((2, 1), np.uint8), [0] * 2, reward, first, [False] * 2)
        for env in range(2):
            is_start = first[env] or tick == 0
            episodes[env] = [] if is_start else [*episodes[env], (tick, reward[env])]
            paid[ids[env]] = tick, episodes[env]
    expected = []
    for now, episode in (paid[each] for each in memory.ids()):
        held = [(tick, reward) for tick, reward in episode if tick >= memory.time_steps.start]
        last = max((tick for tick, reward in held if reward), default=now)
        gains = sum(reward > 0 for tick, reward in held if tick > last - steps)
        expected.append(gains if now - last >= steps else 0)
    assert memory.gains_before_pause(memory.ids(), steps).tolist() == expected


DRAWS = [batches.transitions, functools.partial(batches.runs, length=1)]


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize(
    ("reward", "every", "is_charged"), [(1, 100, True), (1, 200, False), (-1, 100, False)]
)
def test_a_long_pause_after_frequent_gains_is_stalling(draw, reward, every, is_charged):
    extras = {CARRY: ((1,), np.float16)}
    memory = Replay(3200, (1,), np.float32, stack=1, gamma=0.75, extras=extras)
    for at in range(3100):
        paid = reward if at <= 2000 and at % every == 0 else 0
        memory.add(np.float32([[at]]), [0], [paid], [0], [0], extras={CARRY: [[0]]})
    batch = draw(memory, count=10_000, beta=0.4, stalling=batches.Stalling(cost=2, after=64)).batch
    charged = set(batch.obs[batch.reward == -0.5].ravel().tolist())
    assert charged == set(range(3000, 3099) if is_charged else [])


@pytest.mark.parametrize("draw", DRAWS)
def test_what_stalling_costs_by_hand(draw):
    memory = Replay(12, (1,), np.float32, stack=1, gamma=0.75, extras={CARRY: ((1,), np.float16)})
    frames, rewards = [7, 8, 7, 8, 7, 8, 7, 9, 7, 0], [0, 0, 0, 0, 1, 0, 0, 0, 0, 0]
    for at, (frame, reward) in enumerate(zip(frames, rewards, strict=True)):
        memory.add(np.float32([[frame]]), [at], [reward], [0], [at == 9], extras={CARRY: [[0]]})
    batch = draw(memory, count=100, beta=0.4, stalling=batches.Stalling(cost=2, after=2)).batch
    by_row = dict(zip((batch.action - 1).tolist(), batch.reward.tolist(), strict=True))
    # Row 3 is rewarded, 4 and 5 follow a reward, 7 is new, and 8 ends the game.
    assert by_row == {0: 0, 1: 0, 2: -0.5, 3: 1, 4: 0, 5: 0, 6: -0.5, 7: 0, 8: -2}
    assert memory.get([6, 8]).reward.tolist() == [0, 0]  # what is stored stays the game's own


def test_each_step_of_a_recurrent_run_is_charged_by_its_own_frame():
    memory = Replay(12, (1,), np.float32, stack=1, gamma=0.75, extras={CARRY: ((1,), np.float16)})
    for at, frame in enumerate([7, 7, 7, 8, 7, 9, 5]):
        memory.add(np.float32([[frame]]), [at], [0], [0], [0], extras={CARRY: [[0]]})
    draw = batches.runs(memory, 120, 3, 0.4, batches.Stalling(cost=2, after=2))
    by_start = dict(zip(draw.runs.ids, draw.batch.reward.reshape(-1, 3).tolist(), strict=True))
    assert by_start[2] == [-0.5, 0, -0.5]


def test_a_long_way_to_a_rare_reward_costs_nothing():
    memory = Replay(3000, (1,), np.float32, stack=1)
    for place in range(2500):
        memory.add(np.float32([[place]]), [0], [0], [False], [False])
    stalling = batches.Stalling(cost=3, after=64)
    assert not batches.transitions(memory, 2000, 0.4, stalling).batch.reward.any()


def test_the_cost_of_stalling_is_in_typical_rewards():
    memory = Replay(9, (1,), np.float32, stack=1, gamma=0.75)
    for _ in range(9):
        memory.add(np.float32([[0]]), [0], [0], [False], [False])

    class Noting(Learner):
        def step(self, batch):
            self.least = float(batch.reward.min())
            return super().step(batch)

    learner = make_learner("vector", {"stalling.cost": 2, "stalling.after": 2}, (1, 1), kind=Noting)
    learner.rewards.observe(np.float32([64]))
    for _ in range(2):
        learner.learn(memory, 0.4)
    assert learner.least == -2 * 64 * 0.25


@pytest.mark.parametrize(("cost", "score"), [(0, 0), (5, -20)])
def test_an_agent_that_can_only_lose_plays_once_stalling_costs_more(cost, score):
    keys = KEYS | {"env": "toy_envs:Serve-v0", "steps": 2000, "gamma": 0.5, "batch_size": 32}
    keys |= {"stalling.cost": cost, "stalling.after": 2, "target_every": 10, "update_every": 4}
    run = agent.train(**keys, **{"epsilon.steps": 500})
    assert agent.evaluate(run.folder, episodes=1, epsilon=0).mean == score
