"""Small Gymnasium environments, named on the command line as `toy_envs:Name-v0`."""

import os
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Toy(gymnasium.Env):
    metadata: ClassVar = {"render_modes": []}

    def __init__(self, observations="vector", fail_at=None, failure="raise", seeded=True):
        self.action_space = spaces.Discrete(3, start=-1)
        self.observation_space = {
            "vector": spaces.Box(-1, 1, (3,)),
            "image": spaces.Box(0, 255, (20, 30, 3), np.uint8),
            "mixed": spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (2, 2))),
            "noise": spaces.Box(0, 255, (42, 40), np.uint8),
            "global": spaces.Box(-1, 1, (3,)),
            "text": spaces.Text(5),
        }[observations]
        self._fail_at, self._failure, self._seeded, self._steps = fail_at, failure, seeded, 0
        self._is_global = observations == "global"
        print("chatter on stdout")

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed if self._seeded else None)
        self._left = 9
        return self._look(), {}

    def step(self, action):
        assert action in self.action_space
        self._steps, self._left = self._steps + 1, self._left - 1
        reward = float(action)
        if self._steps == self._fail_at:
            if self._failure == "die":
                os._exit(7)
            if self._failure == "raise":
                raise OSError("the robot fell over")
            if self._failure == "hang":
                Path("hanging").touch()
                time.sleep(1e5)
            if self._failure == "chatter":
                os.write(1, b"a line from compiled code\n")
            reward = {"chatter": reward, "huge": 1e39}.get(self._failure, float("nan"))
        return self._look(), reward, self._left == 0, False, {}

    def _look(self):
        return np.random.uniform(-1, 1, 3) if self._is_global else self.observation_space.sample()


class Serve(gymnasium.Env):
    """The game waits for a serve, and each serve loses a point one step later."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self._served = 0
        return 0, {}

    def step(self, action):
        reward, self._served = -self._served, int(action and not self._served)
        return self._served, float(reward), False, False, {}


def dawdle(record):
    """A callback that keeps a run short while a test waits for something else."""
    time.sleep(0.05)


class Diary:
    """A callback."""

    def __init__(self, folder, config):
        self._path, self._recipe = folder / "diary.txt", config["recipe"]

    def __call__(self, record):
        with self._path.open("a") as file:
            print(self._recipe, record["kind"], file=file)


gymnasium.register("Toy-v0", Toy)
gymnasium.register("Serve-v0", Serve, max_episode_steps=40)
