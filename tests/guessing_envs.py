"""Twenty guesses at a cue, in forms that people write. The right policy scores 20."""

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


class Prices(Guess):
    observation_space = spaces.Box(-np.inf, np.inf, (32, 8))

    def observe(self):
        return np.tile(np.float32([100, 50_000, 30 + 40 * self.cue, 0, 0, 0, 0, 0]), (32, 1))


class DarkAtFirst(Guess):
    observation_space = spaces.Box(-np.inf, np.inf, (40, 40))
    steps = 0

    def observe(self):
        self.steps += 1
        screen = np.zeros((40, 40), np.float32)
        screen[5:15, 5:15] = (100 + 100 * self.cue) * (self.steps > 1)
        return screen


class Masked(Guess):
    action_space = spaces.Discrete(4)

    def __init__(self, form):
        self.form = form
        if form in ("action_mask", "mask"):
            self.observation_space = spaces.Dict(
                {"obs": Guess.observation_space, form: spaces.MultiBinary(4)}
            )
        if form == "method":
            self.action_masks = lambda: self.legal() > 0

    def legal(self):
        return np.int8([1, 1, self.cue, 1 - self.cue])

    def observe(self):
        plain = super().observe()
        return plain if self.form in ("info", "method") else {"obs": plain, self.form: self.legal()}

    def tell(self):
        return {"action_mask": self.legal()} if self.form == "info" else {}

    def pay(self, action):
        assert self.legal()[action], "an illegal move"
        return super().pay(action)


class Buttons(Guess):
    buttons = ("LEFT", "RIGHT", "JUMP")

    def __init__(self, count=3):
        self.action_space = spaces.MultiBinary(count)

    def pay(self, action):
        assert action in self.action_space
        return float(action.tolist() == [self.cue, 1 - self.cue, 1])


class Grid(Guess):
    """Its mask has each axis's values in turn, as in Stable-Baselines3."""

    action_space = spaces.MultiDiscrete([2, 3], start=[0, 5])

    def action_masks(self):
        return [1, 1, 1, 0, 1]

    def pay(self, action):
        assert action in self.action_space and action[1] != 6
        return float(action.tolist() == [self.cue, 7])


class OnlyOne(Guess):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    running = False

    def __init__(self, render_mode=None):
        if OnlyOne.running:
            raise RuntimeError("only one for each process")
        OnlyOne.running = True

    def render(self):
        return np.full((40, 40, 3), 255 * self.cue, np.uint8)

    def close(self):
        OnlyOne.running = False


class Year(Guess):
    length = 35_040

    def pay(self, action):
        return 1.0


class FourLives(Guess):
    def pay(self, action):
        return np.array([1.0])

    def tell(self):
        return {"lives": 4 - self.time // 5}


class EndAtEachLife(gymnasium.Wrapper):
    def __init__(self, env, restarts=False):
        super().__init__(env)
        self.over, self.restarts = True, restarts

    def reset(self, **options):
        if self.over or self.restarts:
            observation, info = self.env.reset(**options)
        else:
            observation, *_, info = self.env.step(0)
        self.lives = info["lives"]
        return observation, info

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, reward, self.over or info["lives"] < self.lives, truncated, info


class Unpaid(Guess):
    def pay(self, action):
        return 0.0


class Recall(Guess):
    """The cue that counts is the one of two steps ago."""

    def next_cue(self):
        self.cues = [*(self.cues if self.time else [0, 0]), super().next_cue()][-3:]
        return self.cues[-1]

    def pay(self, action):
        return float(action == self.cues[0])


class Lock(Guess):
    """It pays only for twenty right answers in a row."""

    observation_space = spaces.Discrete(21)
    CODE = "01101000110111001010"

    def observe(self):
        return self.time

    def step(self, action):
        right = action == int(self.CODE[self.time])
        self.time += 1
        return self.time, float(right and self.time == 20), not right or self.time == 20, False, {}


class Curriculum(gymnasium.Wrapper):
    """It pays for new observations, and more in each episode."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes, self.seen = 0, set()

    def reset(self, **options):
        self.episodes += 1
        return self.env.reset(**options)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        is_new = (place := observation.round(1).tobytes()) not in self.seen
        self.seen.add(place)
        return observation, reward + is_new * self.episodes, *rest


class Sampling(Guess):
    def next_cue(self):
        return int(self.action_space.sample())


class OwnClock(Guess):
    """It truncates by itself, with no TimeLimit wrapper."""

    def step(self, action):
        observation, reward, out_of_time, _, info = super().step(action)
        return observation, reward, False, out_of_time, info


class OldStep(Guess):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class OldReset(Guess):
    def reset(self):
        return np.zeros(1)


for task in Guess.__subclasses__():
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=50_000)
gymnasium.register("Guess-v0", Guess)
gymnasium.register("Untimed-v0", OwnClock)
