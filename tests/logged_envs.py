"""Small tasks whose values are known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Chain(gymnasium.Env):
    """Action 1 goes right and 0 goes left. The fifth cell pays 10, and ends the episode."""

    observation_space = spaces.Box(0, 1, (5,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return np.eye(5, dtype=np.float32)[0], {}

    def step(self, action):
        self.cell = max(self.cell + 2 * int(action) - 1, 0)
        ended = self.cell == 4
        return np.eye(5, dtype=np.float32)[self.cell], 10.0 * ended, ended, False, {}


class Hands(gymnasium.Env):
    """One step, in which each part of the action earns 1 if it copies its part of the cue."""

    observation_space = spaces.MultiDiscrete([3, 2, 2])

    def __init__(self, continuous=False):
        grip = spaces.Box(0, 1) if continuous else spaces.MultiBinary(1)
        hands = spaces.Tuple([spaces.Discrete(2), grip])
        self.action_space = spaces.Dict(move=spaces.Discrete(3, start=-1), hands=hands)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers([3, 2, 2])
        return self.cue, {}

    def step(self, action):
        assert action in self.action_space
        given = [action["move"] + 1, action["hands"][0], action["hands"][1][0]]
        return self.cue, float(np.sum(given == self.cue)), True, False, {}


gymnasium.register("Chain-v0", Chain)
gymnasium.register("Hands-v0", Hands)
