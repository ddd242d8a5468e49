"""A Gymnasium vector wrapper that stores every step, in any autoreset mode."""

import copy
import functools
import operator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from agent.memory import checks, packing
from agent.memory.replay import Replay


def _shape_and_dtype(space: gymnasium.Space[Any]) -> tuple[Any, Any]:
    if isinstance(space, spaces.Dict):
        shapes, dtypes = zip(*map(_shape_and_dtype, space.values()), strict=True)
        return dict(zip(space, shapes, strict=True)), dict(zip(space, dtypes, strict=True))
    if isinstance(space, spaces.Tuple):
        shapes, dtypes = zip(*map(_shape_and_dtype, space), strict=True)
        return shapes, dtypes
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise ValueError(f"a {type(space).__name__} space cannot be stored: it has no fixed shape")
    return space.shape, space.dtype


class Recorder(gymnasium.vector.VectorWrapper):
    """A vector wrapper that stores every step in its `memory`.

    Args:
        env: The vector environment. Only the wrappers inside this one change what is stored.
        capacity: The rows that the memory holds.
        keywords: Any other arguments of `Replay`. Its `stack` is 1 by default.
    """

    def __init__(
        self, env: gymnasium.vector.VectorEnv, capacity: int = 100_000, **keywords: Any
    ) -> None:
        if not isinstance(env, gymnasium.vector.VectorEnv):
            raise ValueError("Recorder wraps a vector environment, as gymnasium.make_vec gives")
        super().__init__(env)
        shape, dtype = _shape_and_dtype(env.single_observation_space)
        if not isinstance(env.single_action_space, spaces.Discrete):
            action_shape, action_dtype = _shape_and_dtype(env.single_action_space)
            keywords = {"action_shape": action_shape, "action_dtype": action_dtype} | keywords
        keywords.setdefault("stack", 1)
        self.memory = Replay(capacity, shape, dtype, envs=env.num_envs, **keywords)
        # The attribute first: some versions share one `metadata` between all their vectors.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._restarts_next = np.zeros(env.num_envs, bool)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = np.array((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        observations, info = self.env.reset(seed=seed, options=options)
        self.memory.restart(self._batch(observations), mask)
        self._restarts_next &= ~mask
        return observations, info

    def step(self, actions: Any, **extras: Any) -> Any:
        """An extra field that is not given here is read from `info`."""
        taken = copy.deepcopy(actions)  # some environments clip their actions in place
        observations, rewards, terminated, truncated, info = result = self.env.step(actions)
        ended = np.logical_or(terminated, truncated)
        same_step = self._mode == AutoresetMode.SAME_STEP and ended.any()
        finals = (
            {int(env): info["final_obs"][env] for env in np.flatnonzero(ended)} if same_step else {}
        )
        extras = {
            name: self._from_info(name, info, ended)
            for name in self.memory.fields.extras
            if name not in extras
        } | extras
        with self.memory.lock:
            frames = self._batch(observations, finals)
            self.memory.add(frames, taken, rewards, self._restarts_next, terminated, extras=extras)
            if same_step:
                self.memory.restart(self._batch(observations), ended)
        self._restarts_next = ended & (self._mode == AutoresetMode.NEXT_STEP)
        return result

    def _batch(self, observations: Any, replaced: dict[int, Any] | None = None) -> Any:
        """In the space's own types, which not every environment keeps to."""
        blanks, columns = self.memory.fields.frame, []
        for path, blank in packing.leaves(blanks):
            column = np.asarray(functools.reduce(operator.getitem, path, observations))
            if replaced:
                finals = {
                    env: functools.reduce(operator.getitem, path, replaced[env]) for env in replaced
                }
                column = np.array([finals.get(env, each) for env, each in enumerate(column)])
            name = f"the observation{''.join(f'[{step!r}]' for step in path)}, by its space,"
            columns.append(checks.cast(name, column, self.num_envs, blank))
        return packing.mapped(blanks, iter(columns))

    def _from_info(self, name: str, info: dict[str, Any], ended: np.ndarray) -> np.ndarray:
        blank, final = self.memory.fields.extras[name], info.get("final_info", {})
        if name not in info and name not in final and not self._restarts_next.all():
            raise ValueError(f"the extra field {name} is neither given to step nor in info")
        values = np.array(info.get(name, [blank] * self.num_envs))
        if name in final:
            values = np.where(ended.reshape(-1, *[1] * blank.ndim), final[name], values)
        return values
