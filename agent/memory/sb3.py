"""A drop-in for Stable-Baselines3's replay buffer that stores each frame once.

    DQN("CnnPolicy", env, replay_buffer_class=ReplayBuffer)

It draws the same random numbers as theirs, and so gives the same batches.
"""

import inspect
import math
from typing import Any

import numpy as np
import torch
import zstandard
from gymnasium import spaces
from stable_baselines3.common import buffers
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples

from agent.memory.replay import Replay
from agent.memory.samplers import Uniform

_STEP_ARRAYS = ("actions", "rewards", "dones", "timeouts")


def _find_stacking(obs: np.ndarray, next_obs: np.ndarray) -> tuple[int, int]:
    """The axis and depth along which `next_obs` is `obs` moved on by one frame."""
    for axis in (1, obs.ndim - 1):
        now, later = np.moveaxis(obs, axis, 0), np.moveaxis(next_obs, axis, 0)
        for size in (size for size in range(1, len(now) // 2 + 1) if len(now) % size == 0):
            # A run starts from a reset, whose older frames are zeros or repeat the newest.
            padded = not now[:-size].any() or np.array_equal(now[size:], now[:-size])
            if padded and now.any() and np.array_equal(now[size:], later[:-size]):
                return axis, len(now) // size
    return 1, 1


class _Observations:
    """One array of observations. What stacking cannot explain is kept whole, so all is exact."""

    def __init__(
        self, time_steps: int, obs: np.ndarray, next_obs: np.ndarray, frames: str | None
    ) -> None:
        self._ticks = time_steps
        self._shape = obs.shape[1:]
        self._dtype = obs.dtype
        self._axis, self._depth = _find_stacking(obs, next_obs)
        frames = frames or ("compressed" if obs.dtype == np.uint8 and obs.ndim > 2 else "raw")
        envs, size = len(obs), math.prod(self._shape) // self._depth * obs.itemsize
        capacity = (time_steps + self._depth + 1) * envs
        # As bytes, which compare exactly even where an observation holds NaN.
        self._memory = Replay(
            capacity, (size,), envs=envs, stack=self._depth, frames=frames, sampler=Uniform()
        )
        self._newest = np.zeros((envs, self._depth, size), np.uint8)
        self._whole: dict[int, bytes] = {}

    def add(self, time_step: int, obs: np.ndarray, next_obs: np.ndarray) -> None:
        before, after, newest = self._split(obs), self._split(next_obs), self._newest
        envs, none = len(obs), np.zeros(len(obs), np.int64)
        if (restarted := (before != newest).any((1, 2)) | (time_step == 0)).any():
            self._memory.restart(before[:, -1], restarted)
            newest[restarted, :-1], newest[restarted, -1] = 0, before[restarted, -1]
        self._memory.add(after[:, -1], none, none, none > 0, none > 0)
        for env in range(envs):
            self._whole.pop((time_step - self._ticks) * envs + env, None)
            follows = np.array_equal(after[env, :-1], before[env, 1:])
            if not follows or (restarted[env] and not np.array_equal(before[env], newest[env])):
                self._whole[time_step * envs + env] = zstandard.compress(
                    before[env].tobytes() + after[env].tobytes()
                )
        self._newest = np.concatenate([newest[:, 1:], after[:, -1:]], axis=1)

    def get(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        batch = self._memory.get(ids)
        for at, each in enumerate(ids.tolist()):
            if each in self._whole:
                pair = np.frombuffer(zstandard.decompress(self._whole[each]), np.uint8)
                batch.obs[at], batch.next_obs[at] = pair.reshape(2, self._depth, -1)
        return self._join(batch.obs), self._join(batch.next_obs)

    def _split(self, obs: np.ndarray) -> np.ndarray:
        leading = np.ascontiguousarray(np.moveaxis(obs, self._axis, 1))
        return leading.reshape(len(obs), self._depth, -1).view(np.uint8)

    def _join(self, stacks: np.ndarray) -> np.ndarray:
        shape = list(self._shape)
        leading = stacks.view(self._dtype).reshape(len(stacks), shape.pop(self._axis - 1), *shape)
        return np.ascontiguousarray(np.moveaxis(leading, 1, self._axis))


def _calling_model() -> Any:
    """The algorithm that is making a buffer. It tells only its own buffers its `n_steps`."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), OffPolicyAlgorithm):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


class _Side:
    """Stands for their array of observations, or of next ones."""

    def __init__(self, buffer: "ReplayBuffer", side: int) -> None:
        self._buffer = buffer
        self._side = side

    def __getitem__(self, chosen: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return self._buffer._pairs(chosen)[None][self._side]


class ReplayBuffer(buffers.ReplayBuffer):
    """Stable-Baselines3's replay buffer, with each frame stored once.

    Args:
        buffer_size: The transitions that it holds, over all environments.
        observation_space: That of one environment.
        action_space: That of one environment.
        device: Where the sampled tensors go.
        n_envs: The environments that add their steps side by side.
        optimize_memory_usage: It is ignored, since no frame is stored twice anyway.
        handle_timeout_termination: Whether a value goes on past a time limit.
        frames: "raw" or "compressed". By default, images are compressed.
        n_steps: The rewards in each return. By default it is the algorithm's.
        gamma: Their discount. By default it is the algorithm's.
    """

    n_steps = 1

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        frames: str | None = None,
        n_steps: int | None = None,
        gamma: float | None = None,
    ) -> None:
        model = _calling_model()
        self.n_steps = n_steps or getattr(model, "n_steps", 1)
        self.gamma = getattr(model, "gamma", 0.99) if gamma is None else gamma
        if self.n_steps > 1 and isinstance(observation_space, spaces.Dict):
            raise ValueError("Stable-Baselines3 has no n-step returns for Dict observations")
        time_steps = max(buffer_size // n_envs, 1)
        buffers.BaseBuffer.__init__(
            self, time_steps, observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage = False  # theirs drops a row, and ours has no need to
        self.handle_timeout_termination = handle_timeout_termination
        self._frames = frames
        self.actions = np.zeros(
            (time_steps, n_envs, self.action_dim), self._maybe_cast_dtype(action_space.dtype)
        )
        self.rewards, self.dones, self.timeouts = np.zeros((3, time_steps, n_envs), np.float32)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._tick = 0  # the adds so far. Saved buffers hold every attribute by its name
        self._parts: dict[str | None, _Observations] = {}

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        space: Any = self.observation_space
        for key, shape in (
            self.obs_shape.items() if isinstance(self.obs_shape, dict) else [(None, self.obs_shape)]
        ):
            dtype = (space if key is None else space[key]).dtype
            before, after = (
                np.asarray(each if key is None else each[key], dtype).reshape(
                    self.n_envs, *shape or (1,)
                )
                for each in (obs, next_obs)
            )
            if key not in self._parts:
                self._parts[key] = _Observations(self.buffer_size, before, after, self._frames)
            self._parts[key].add(self._tick, before, after)
        self.actions[self.pos] = np.reshape(action, (self.n_envs, self.action_dim))
        self.rewards[self.pos], self.dones[self.pos] = reward, done
        if self.handle_timeout_termination:
            self.timeouts[self.pos] = [info.get("TimeLimit.truncated", False) for info in infos]
        self._tick += 1
        self.pos = self._tick % self.buffer_size
        self.full = self._tick >= self.buffer_size

    def _pairs(self, chosen: tuple[np.ndarray, np.ndarray]) -> dict[str | None, Any]:
        time_steps = self._tick - 1 - (self._tick - 1 - chosen[0]) % self.buffer_size
        return {
            key: part.get(time_steps * self.n_envs + chosen[1]) for key, part in self._parts.items()
        }

    def _get_samples(self, batch_inds: np.ndarray, env: Any = None) -> Any:
        if self.n_steps > 1:  # their own sums, over our frames
            theirs = object.__new__(buffers.NStepReplayBuffer)
            vars(theirs).update(
                vars(self), observations=_Side(self, 0), next_observations=_Side(self, 1)
            )
            return theirs._get_samples(batch_inds, env)
        chosen = batch_inds, np.random.randint(0, high=self.n_envs, size=(len(batch_inds),))
        pairs = self._pairs(chosen)

        def observations(side: int) -> Any:
            if None in pairs:
                return self.to_torch(
                    np.asarray(self._normalize_obs(pairs[None][side], env)), copy=False
                )
            entries: Any = self._normalize_obs(
                {str(key): pair[side] for key, pair in pairs.items()}, env
            )
            return {key: self.to_torch(value, copy=False) for key, value in entries.items()}

        return (ReplayBufferSamples if None in pairs else DictReplayBufferSamples)(
            observations=observations(0),
            actions=self.to_torch(self.actions[chosen]),
            next_observations=observations(1),
            dones=self.to_torch((self.dones[chosen] * (1 - self.timeouts[chosen]))[:, None]),
            rewards=self.to_torch(self._normalize_reward(self.rewards[chosen][:, None], env)),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name)[: self.size()] for name in _STEP_ARRAYS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name in _STEP_ARRAYS:
            whole = np.zeros((self.buffer_size, *state[name].shape[1:]), state[name].dtype)
            whole[: self.size()] = state[name]
            setattr(self, name, whole)
