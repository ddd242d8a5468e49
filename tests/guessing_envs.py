"""Twenty guesses at a cue, in forms that people write. Chance scores 10, and the right policy 20."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Guess(gymnasium.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(0, 1, (1,))
    length = 20

    def observe(self):
        return np.float32([self.cue])

    def next_cue(self):
        return int(self.np_random.integers(2))

    def pay(self, action):
        return float(action == self.cue)

    def tell(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.cue = self.next_cue()
        return self.observe(), self.tell()

    def step(self, action):
        reward = self.pay(action)
        self.time += 1
        self.cue = self.next_cue()
        return self.observe(), reward, self.time == self.length, False, self.tell()


class Steady(Guess):
    """One reading for the whole episode, which a fresh running mean would hide."""

    observation_space = spaces.Box(0, 50, (1,))

    def next_cue(self):
        return self.cue if self.time else super().next_cue()

    def observe(self):
        return np.float32([20 + 5 * self.cue])


class LessTheMean(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.sums = {"total": 0.0, "count": 0}

    def observation(self, observation):
        self.sums["total"] += float(observation[0])
        self.sums["count"] += 1
        return observation - self.sums["total"] / self.sums["count"]


for task in (Guess, Steady):
    gymnasium.register(f"{task.__name__}-v0", task)
