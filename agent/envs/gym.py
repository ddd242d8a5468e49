"""Any Gymnasium environment with discrete actions, inside the user's wrappers."""

import copy
import functools
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from agent.core import plugins, randomness
from agent.core.errors import UserError
from agent.core.state import State
from agent.envs import packages, spaces, wrapper_state
from agent.envs.atari import ROMS
from agent.envs.atari_env import AtariEnv
from agent.envs.layout import Framer
from agent.envs.spec import EnvInfo, EnvSpec

_SAMPLE_STEPS = 20
_LARGEST_REWARD = float(np.finfo(np.float32).max)
GymnasiumEnv = gymnasium.Env[Any, Any]


class _TrueScore(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lies under the user's wrappers, and so sees the rewards before they are shaped."""

    true_score = 0.0

    def reset(self, **options: Any) -> Any:
        self.true_score = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.true_score += float(result[1])
        return result


def is_foreign(spec: EnvSpec) -> bool:
    """Whether it runs code other than ALE's and Gymnasium's, which may do anything."""
    entry_point = getattr(gymnasium.registry.get(spec.name), "entry_point", "")
    return bool(spec.wrappers) or not (
        spec.name in ROMS or str(entry_point).startswith("gymnasium.")
    )


def make_bare(spec: EnvSpec, **keywords: Any) -> GymnasiumEnv:
    with plugins.making("env", spec.name):
        if spec.name in ROMS:
            return AtariEnv(spec, **keywords)
        keywords = {"disable_env_checker": True} | plugins.keywords(spec.kwargs) | keywords
        return gymnasium.make(packages.registered_id(spec.name), **keywords)


def wrap(env: GymnasiumEnv, wrappers: list[str]) -> GymnasiumEnv:
    for text in wrappers:
        wrapper, keywords = plugins.find_call("wrappers", text)
        with plugins.making("wrappers", text):
            if not isinstance(env := wrapper(env, **keywords), gymnasium.Env):
                raise TypeError("it gives no Gymnasium environment")
    return env


def restore_statistics(env: GymnasiumEnv, spec: EnvSpec) -> wrapper_state.WrapperState:
    state = wrapper_state.WrapperState(env)
    state.set(wrapper_state.unpack(spec.statistics))
    if spec.frozen and spec.statistics:
        state.freeze()
    return state


class GymEnv:
    def __init__(self, spec: EnvSpec, render: bool = False) -> None:
        self._spec, self._foreign = spec, is_foreign(spec)
        if self._foreign:  # what a constructor draws is part of the task, so it is always the same
            randomness.seed_global(0)
        self._bare = make_bare(spec, **({"render_mode": "rgb_array"} if render else {}))
        self._scorer = _TrueScore(self._bare)
        self._env = wrap(self._scorer, spec.wrappers)
        self._wrapper_state = restore_statistics(self._env, spec)
        self._framer = spec.layout and Framer(spec.layout, spec.height, spec.width)
        self._actions = self._discrete_actions()
        self._sticky = 0.0 if isinstance(self._bare, AtariEnv) else spec.sticky  # ALE has its own
        self.metadata = self._env.metadata
        self.renders: list[np.ndarray] | None = None

    def _discrete_actions(self) -> range:
        if isinstance(actions := self._env.action_space, gymnasium.spaces.Discrete):
            return range(int(actions.start), int(actions.start + actions.n))
        kind = "continuous" if isinstance(actions, gymnasium.spaces.Box) else "compound"
        switch = getattr(self._env.unwrapped, "continuous", None) is True
        raise UserError(
            f"env={self._spec.name} has {kind} actions, {actions}. DQN needs a Discrete action "
            f"space.{' Add env_kwargs.continuous=false for its own discrete form.' * switch}"
        )

    def info(self, wishes: spaces.Wishes) -> EnvInfo:
        meanings: list[str] = getattr(self._env.unwrapped, "get_action_meanings", list)()
        numbered = [f"action {action}" for action in self._actions]
        names = list(meanings) if len(meanings) == len(numbered) else numbered
        observation, info = self._env.reset(seed=0)
        samples = functools.cache(lambda: [copy.deepcopy(observation), *self._play_a_little()])
        mask = len(names) if "action_mask" in info else 0
        layout = spaces.describe(self._env.observation_space, wishes, samples, mask)
        kinds = {part.kind for part in layout.parts}
        kind: Any = "image" if "screen" in kinds else "board" if "board" in kinds else "vector"
        if kind == "image" and isinstance(self._bare, AtariEnv):
            kind = "atari"
        return EnvInfo(self._spec.name, kind, names, layout, self._actions.start)

    def _play_a_little(self) -> list[Any]:
        seen, rng = [], np.random.default_rng(0)
        with suppress(Exception):  # training will meet the same fault, and report it
            for step in range(_SAMPLE_STEPS):
                observation, _, terminated, truncated, _ = self._env.step(
                    self._actions[rng.integers(len(self._actions))]
                )
                seen.append(
                    self._env.reset(seed=step)[0] if terminated or truncated else observation
                )
        return seen

    @property
    def score(self) -> float:
        return self._scorer.true_score

    def mark(self) -> State:
        return self._wrapper_state.get()

    def rewind(self, mark: State) -> bool:
        self._wrapper_state.set(mark)
        return True

    def reset(self, seed: int) -> np.ndarray:
        self._random = np.random.default_rng([seed, 1])
        self._last_action: int | None = None
        self._global_seed = seed
        self._reseed()
        return self._frame(*self._env.reset(seed=seed), first=True)

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool]:
        last = self._last_action
        repeats = last is not None and self._random.random() < self._sticky
        if last is not None and repeats and (self._mask is None or np.ravel(self._mask)[last]):
            action = last
        self._last_action = action
        self._reseed()
        observation, reward, terminated, truncated, info = self._env.step(self._actions[action])
        if not abs(float(reward)) <= _LARGEST_REWARD:
            raise ValueError(f"the reward is {reward}, which is not finite in 32 bits")
        return self._frame(observation, info), float(reward), bool(terminated), bool(truncated)

    def lives(self) -> int:
        return self._bare.game.lives() if isinstance(self._bare, AtariEnv) else 0

    def close(self) -> None:
        self._env.close()

    def _reseed(self) -> None:
        """At every step, since the environments of one process share `random` and `np.random`."""
        if self._foreign:
            self._global_seed += 0x9E3779B1
            randomness.seed_global(self._global_seed)

    def _frame(self, observation: Any, info: dict[str, Any], first: bool = False) -> np.ndarray:
        spec = self._spec
        assert spec.layout and self._framer
        if self.renders is not None:
            self.renders.append(_as_rgb(self._env.render()))
        self._mask = info.get("action_mask") if spec.layout.mask else None
        return self._framer.frame(observation, self._mask, first)


def _as_rgb(rendered: Any) -> np.ndarray:
    image = np.atleast_3d(rendered)
    if image.dtype.kind in "fb":
        image = np.rint(image * 255.0 if image.max() <= 1 else image).clip(0, 255)
    return np.array(image.repeat(3, 2) if image.shape[2] == 1 else image[..., :3], np.uint8)
