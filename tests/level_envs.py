"""A pixel game whose levels differ in their colours and their rocks."""

import gymnasium
import numpy as np
from gymnasium import spaces

# Of the ground, the rocks, the gem and the digger.
LEVELS = {
    "meadow": [(16, 120, 40), (96, 96, 96), (248, 240, 64), (200, 32, 32)],
    "night": [(8, 8, 64), (56, 40, 104), (248, 240, 64), (200, 32, 32)],
    "desert": [(224, 192, 128), (152, 104, 56), (40, 200, 224), (32, 48, 160)],
    "swapped": [(200, 32, 32), (248, 240, 64), (96, 96, 96), (16, 120, 40)],
}
_MOVES = np.array([(0, 0), (-2, 0), (2, 0), (0, -2), (0, 2)])


class Dig(gymnasium.Env):
    observation_space = spaces.Box(0, 255, (72, 80, 3), np.uint8)
    action_space = spaces.Discrete(len(_MOVES))

    def __init__(self, level="meadow", rocks=0, digger=5, shaded=False):
        self._colours, self._digger = LEVELS[level], digger
        self._scene = np.full(self.observation_space.shape, self._colours[0], np.uint8)
        if shaded:
            self._scene[..., 0], self._scene[..., 2] = 3 * np.indices((72, 80))
        for row, column in np.random.default_rng(rocks).integers(60, size=(4, 2)):
            self._scene[row : row + 10, column : column + 12] = self._colours[1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self._gem = self.np_random.integers(60, size=(2, 2))
        return self._screen(), {}

    def step(self, action):
        self.place = (self.place + _MOVES[action]).clip(0, 60)
        found = bool((abs(self.place - self._gem) < 5).all())
        if found:
            self._gem = self.np_random.integers(60, size=2)
        return self._screen(), float(found), False, False, {}

    def _screen(self):
        screen = self._scene.copy()
        things = (self._gem, 8, self._colours[2]), (self.place, self._digger, self._colours[3])
        for (row, column), side, colour in things:
            screen[row : row + side, column : column + side] = colour
        return screen


gymnasium.register("Dig-v0", Dig, max_episode_steps=150)
