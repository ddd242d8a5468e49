"""Any Gymnasium environment as frames, rewards and numbered actions."""

import copy
import functools
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from agent.core import persistence, randomness
from agent.core.errors import UserError
from agent.core.state import State
from agent.envs import actions, consoles, making, masks, spaces
from agent.envs.atari_env import AtariEnv
from agent.envs.layout import Framer
from agent.envs.spec import EnvInfo, EnvSpec, Kind
from agent.envs.view.data import is_pixel_art
from agent.envs.whole_episodes import WholeEpisodes, as_number

_SAMPLE_STEPS, _USUAL_FPS = 20, 30
_SEED_STRIDE = 0x9E3779B1  # odd, so that all 2**32 seeds come before any repeats
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class GymEnv:
    """A Gymnasium environment whose steps take numbered actions and give frames."""

    def __init__(self, spec: EnvSpec, render: bool = False) -> None:
        self._spec = spec
        self._foreign = making.is_foreign(spec)
        if self._foreign:  # what a constructor draws is part of the task, so it is always the same
            randomness.seed_global(0)
        bare = making.make_bare(spec, **({"render_mode": "rgb_array"} if render else {}))
        try:
            self._game = WholeEpisodes(bare, spec)
            self.env = env = self._game.env
            self._is_atari = isinstance(env.unwrapped, AtariEnv)
            self._is_console = consoles.holds_one(env)
            wanted = spec.actions
            if self._is_console and not wanted:
                wanted = consoles.usual_actions(env)
            self._names, self._choices = actions.choose(env.action_space, wanted, env.unwrapped)
            if self._is_console:
                consoles.let_start_through(env, self._names)
        except BaseException:
            bare.close()
            raise
        self._wrapper_state = making.restore_statistics(env, spec)
        self._spaces = self._own_spaces() if self._foreign else []
        self._framer = spec.layout and Framer(spec.layout, spec.height, spec.width)
        self._skip, self._sticky = (1, 0.0) if self._is_atari else (spec.skip, spec.sticky)
        self.renders: list[np.ndarray] | None = None
        self.ended_return = False

    def _own_spaces(self) -> list[gymnasium.Space[Any]]:
        """Spaces have generators of their own, and those of a class are shared by its instances."""
        bare, names = self.env.unwrapped, ("action_space", "observation_space")
        for name in names:
            with suppress(AttributeError):
                if name not in vars(bare):
                    setattr(bare, name, copy.deepcopy(getattr(bare, name)))
        found = (getattr(layer, name) for layer in making.layers(self.env) for name in names)
        return list({id(space): space for space in found}.values())

    def info(self, keys: spaces.ObservationKeys) -> EnvInfo:
        env, metadata = self.env, self.env.metadata
        observation, info = self._game.reset(0)
        source = masks.find(env, self._choices, observation, info)
        self._play(1, source)  # which shows the old Gym API
        samples = functools.cache(lambda: self._play(_SAMPLE_STEPS, source))
        layout = spaces.describe(env.observation_space, keys, samples, len(self._names), source)
        kind: Kind = layout.kind
        if kind == "image" and (self._is_atari or self._is_console):
            kind = "atari" if self._is_atari else "console"
        timers = [
            each for each in making.layers(env) if isinstance(each, gymnasium.wrappers.TimeLimit)
        ]
        fps = metadata.get("render_fps") or metadata.get("video.frames_per_second") or _USUAL_FPS
        draws = "rgb_array" in (metadata.get("render_modes") or ())
        found = EnvInfo(
            self._spec.name,
            kind,
            self._names,
            layout,
            self._choices,
            limit=min((each._max_episode_steps for each in timers), default=None),
            screen_rate=max(round(fps), 1) if draws else 0,
            solo=self._is_console,
        )
        if found.takes_view and kind == "image":
            screens = [layout.parts[0].pick(each) for each in samples()]
            return replace(found, is_pixel_art=is_pixel_art(screens))
        return found

    def _play(self, steps: int, source: str | None) -> list[Any]:
        observation, info = self._game.reset(0)
        seen, random = [copy.deepcopy(observation)], np.random.default_rng(0)
        try:
            for step in range(steps):
                allowed = self._allowed(source, observation, info)
                action = random.choice(
                    len(self._names) if allowed is None else np.flatnonzero(allowed)
                )
                observation, _, *ended, info = self._game.step(self._choices.value(action))
                observation, info = self._game.reset(step) if any(ended) else (observation, info)
                seen.append(copy.deepcopy(observation))
        except UserError:
            raise
        except Exception:
            pass  # training will meet the same fault, and report it
        return seen

    @property
    def score(self) -> float:
        return self._game.score

    def mark(self) -> State:
        return self._wrapper_state.get()

    def rewind(self, mark: State) -> bool:
        self._wrapper_state.rewind(mark)
        return True

    def reset(self, seed: int) -> np.ndarray:
        self._random = np.random.default_rng([seed, 1])
        self._last_action: int | None = None
        self._global_seed = seed
        self._reseed()
        for number, space in enumerate(self._spaces):
            space.seed(seed + number + 1)
        self._see(*self._game.reset(seed))
        return self._frame(first=True)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        total = 0.0
        self.ended_return = False
        self._reseed()
        for _ in range(self._skip):
            last = self._last_action
            taken = action
            if last is not None and self._random.random() < self._sticky and self._may(last):
                taken = last
            self._last_action = taken
            observation, reward, terminated, truncated, info = self._game.step(
                self._choices.value(taken)
            )
            total += as_number(reward)
            if (terminated or truncated) and (going_on := self._game.go_on(bool(terminated))):
                self.ended_return = bool(terminated)
                terminated = False
                truncated = False
                observation, info = going_on
            self._see(observation, info)
            if terminated or truncated or self.ended_return or not self._may(action):
                break
        if not abs(total) <= _LARGEST_REWARD:
            raise ValueError(f"the reward is {total}, which is not finite in 32 bits")
        return self._frame(), total, bool(terminated), bool(truncated)

    def raw(self) -> State:
        return {
            "observation": persistence.capture(self.observation, "observation"),
            "mask": self._mask,
        }

    def lives(self) -> int:
        return self._game.lives if self._is_atari or self._is_console else 0

    def close(self) -> None:
        self.env.close()

    def _reseed(self) -> None:
        """At every step, since the environments of one process share `random` and `np.random`."""
        if self._foreign:
            self._global_seed += _SEED_STRIDE
            randomness.seed_global(self._global_seed)

    def _allowed(self, source: str | None, observation: Any, info: Any) -> np.ndarray | None:
        return (
            masks.allowed(self._choices, masks.read(source, observation, info, self.env))
            if source
            else None
        )

    def _may(self, action: int) -> bool:
        return self._mask is None or bool(self._mask[action])

    def _see(self, observation: Any, info: Any) -> None:
        layout = self._spec.layout
        self.observation = observation
        self._mask = self._allowed(
            layout.mask_source if layout and layout.mask else None, observation, info
        )
        if self.renders is not None:
            self.renders.append(_as_rgb(self.env.render()))

    def _frame(self, first: bool = False) -> np.ndarray:
        assert self._framer
        return self._framer.frame(self.observation, self._mask, first)


def _as_rgb(rendered: Any) -> np.ndarray:
    image = np.atleast_3d(rendered)
    if image.dtype.kind in "fb":
        image = np.rint(image * 255.0 if image.max() <= 1 else image).clip(0, 255)
    return np.array(image.repeat(3, 2) if image.shape[2] == 1 else image[..., :3], np.uint8)
