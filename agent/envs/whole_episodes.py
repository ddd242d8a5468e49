"""An environment's own episodes and scores, whatever wrappers make of them."""

import inspect
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from agent.core.errors import UserError
from agent.envs import making, names, wrapper_state
from agent.envs.spec import EnvSpec

_OLD_API = (
    "env={} has the old Gym API: {}. In Gymnasium, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
)


class _RealResetError(Exception):
    """A wrapper's reset has reached the environment itself."""


class _Tap(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Lies beneath the wrappers, and so sees rewards and endings before they are changed."""

    def __init__(self, env: making.GymnasiumEnv, name: str) -> None:
        super().__init__(env)
        self.name = name
        self.score = 0.0
        self.ended = True
        self.resets = 0
        self.only_asking = self.lost_life = False
        self.latest: tuple[Any, Any] = (None, {})
        parameters = inspect.signature(env.reset).parameters.values()
        if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            raise UserError(_OLD_API.format(name, "its reset takes no seed"))

    def reset(self, **options: Any) -> Any:
        if self.only_asking and self.lost_life:  # the game goes on, whatever the wrapper wants
            return self.latest
        if self.only_asking:
            raise _RealResetError
        result: Any = self.env.reset(**options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError(_OLD_API.format(self.name, "its reset returns no info"))
        self.score = 0.0
        self.ended = False
        self.resets += 1
        self.latest = result
        return result

    def step(self, action: Any) -> Any:
        if len(result := self.env.step(action)) != 5:
            raise UserError(_OLD_API.format(self.name, f"its step returns {len(result)} values"))
        observation, reward, terminated, truncated, info = result
        reward = as_number(reward)
        self.score += reward
        self.ended = bool(terminated or truncated)
        if _lives(info) < _lives(self.latest[1]):
            self.lost_life = True
        self.latest = observation, info
        return observation, reward, terminated, truncated, info


def _lives(info: dict[str, Any]) -> int:
    return int(lives) if isinstance(lives := info.get("lives"), int | np.integer) else 0


def as_number(reward: Any) -> float:
    if np.size(reward) != 1:
        raise ValueError(f"the reward is {reward}, which is not one number")
    return float(reward.item() if hasattr(reward, "item") else np.ravel(reward)[0])


class WholeEpisodes:
    """A wrapped environment whose episodes and scores stay those of the game beneath."""

    def __init__(self, bare: making.GymnasiumEnv, spec: EnvSpec) -> None:
        # A registered environment's own wrappers are part of it. A factory's are the user's.
        layers, from_factory = making.layers(bare), spec.name.endswith(names.FACTORY)
        depth = next(at for at, each in enumerate(layers) if type(each) not in wrapper_state.PLAIN)
        depth = len(layers) - 1 if from_factory else depth
        self._tap = _Tap(layers[depth], spec.name)
        if depth:
            layers[depth - 1].env = self._tap
        self.env = making.wrap(bare if depth else self._tap, spec.wrappers)
        from_the_tap_down = 1 + len(layers[depth:])
        self._wrappers = making.layers(self.env)[:-from_the_tap_down]
        self._core: making.GymnasiumEnv = self._tap  # with the plain wrappers just above it
        for each in reversed(self._wrappers):
            if type(each) not in wrapper_state.PLAIN:
                break
            self._core = each
        kinds = map(type, self._wrappers)
        self._may_split = any(
            kind is wrappers.AtariPreprocessing or not kind.__module__.startswith("gymnasium.")
            for kind in kinds
        )

    @property
    def score(self) -> float:
        return self._tap.score

    @property
    def lives(self) -> int:
        return _lives(self._tap.latest[1])

    def reset(self, seed: int) -> tuple[Any, Any]:
        # A wrapper may think that it is in mid-game, and then not pass the reset on.
        if self._may_split and not self._tap.resets:
            self._core.reset(seed=seed)
        resets, first = self._tap.resets, self.env.reset(seed=seed)
        if self._tap.resets == resets:
            self._core.reset(seed=seed)
            first = self.env.reset(seed=seed)
        return first

    def step(self, action: Any) -> Any:
        self._tap.lost_life = False
        return self.env.step(action)

    def go_on(self, terminated: bool) -> tuple[Any, Any] | None:
        """After a wrapper has ended an episode: how the game goes on, or None if it is over."""
        timers = (each for each in self._wrappers if type(each) is wrappers.TimeLimit)
        timed_out = any((each._elapsed_steps or 0) >= each._max_episode_steps for each in timers)
        if self._tap.ended or timed_out or not self._may_split:
            return None
        before = [dict(vars(each)) for each in self._wrappers]
        self._tap.only_asking = True
        self._tap.lost_life = self._tap.lost_life and terminated
        try:
            return self.env.reset()
        except _RealResetError:
            for wrapper, attributes in zip(self._wrappers, before, strict=True):
                vars(wrapper).update(attributes)  # as if it had not been asked
            return None
        finally:
            self._tap.only_asking = False
