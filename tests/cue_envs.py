"""One-step tasks: one of four cues appears, and the matching action pays. Each has its own form."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

SAME_GREY = [(255, 0, 0), (0, 130, 0), (76, 76, 76), (0, 80, 255)]


def square(shape, value, left=3, side=10, dtype=np.uint8):
    image = np.zeros(shape, dtype)
    image[3 : 3 + side, left : left + side] = value
    return image


def pixels(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


FORMS = {
    "place": (pixels(48, 48, 1), lambda cue: square((48, 48, 1), 255, left=11 * cue)),
    "wide": (
        pixels(32, 128),
        lambda cue: np.random.default_rng(cue).integers(256, size=(32, 128), dtype=np.uint8),
    ),
    "codes": (pixels(8, 8, 3), lambda cue: square((8, 8, 3), (9, 2, cue), side=1)),
    "dim": (
        pixels(48, 48, 1, dtype=np.float32),
        lambda cue: square((48, 48, 1), (1 + cue) / 10, dtype=np.float32),
    ),
    "colour": (pixels(48, 48, 3), lambda cue: square((48, 48, 3), SAME_GREY[cue])),
    "screen_in_dict": (
        spaces.Dict(screen=pixels(240, 320, 3), health=spaces.Box(0, 100, (1,))),
        lambda cue: {  # each entry tells half of it
            "screen": square((240, 320, 3), 255, left=150 * (cue % 2), side=50),
            "health": np.float32([90 + 10 * (cue // 2)]),
        },
    ),
    "raw_numbers": (spaces.Box(-np.inf, np.inf, (2,)), lambda cue: np.float32([5e4, 1000 + cue])),
    "oldest_of_a_stack": (
        pixels(2, 3, 64, 64),
        lambda cue: np.stack([square((64, 64, 3), SAME_GREY[cue]).T, square((64, 64, 3), 9).T]),
    ),
    "tuple": (
        spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(2)]),
        lambda cue: (np.array([2, cue % 2]), np.int8([1, cue // 2])),
    ),
    "not_finite": (
        pixels(48, 48, dtype=np.float32),
        lambda cue: np.full((48, 48), np.nan, np.float32),
    ),
    "out_of_range": (spaces.Discrete(4), lambda cue: 7),
}


class Cue(gymnasium.Env):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 10}
    action_space = spaces.Discrete(4)

    def __init__(self, form="tuple", pay=(0, 1), masked=False, render_mode=None):
        assert isinstance(pay, tuple)
        self.observation_space, self._draw = FORMS[form]
        self._pay, self._masked, self.render_mode = pay, masked, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue = int(self.np_random.integers(4))
        self._mask = np.int8(np.arange(4) != (self._cue + 1) % 4)
        return self._draw(self._cue), {"action_mask": self._mask} if self._masked else {}

    def step(self, action):
        assert not self._masked or self._mask[action], "a forbidden action was taken"
        return self._draw(self._cue), self._pay[int(action == self._cue)], True, False, {}

    def render(self):
        return np.full((40, 40, 3), 0.8)


class PayForTheFirstAction(gymnasium.Wrapper):
    def __init__(self, env, bonus=5):
        super().__init__(env)
        self._bonus = bonus

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self._bonus * (action == 0), *rest


class Steering(Cue):
    """Like Gymnasium's CarRacing, it has a switch for discrete actions."""

    action_space, continuous = spaces.Box(-1, 1, (1,)), True


gymnasium.register("Cue-v0", Cue)
gymnasium.register("Steering-v0", Steering)
