"""Environments that take a path and a key, or whose actions are not plain numbers."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Keyed(gymnasium.Env):
    """Episodes of five steps. It refuses to start without its own path and key."""

    def __init__(self, data, api_key, level=1):
        assert str(data).endswith("prices.csv") and api_key == "made-up-123"
        self.observation_space = spaces.Box(0, 1, (2,))
        self.action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random(2, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.np_random.random(2, np.float32), float(action[1]), self.steps == 5, False, {}


class Logged(gymnasium.Wrapper):
    def __init__(self, env, token, every=1):
        assert token == "hunter2-made-up"
        super().__init__(env)


gymnasium.register("Keyed-v0", Keyed)
