"""Making an environment from its spec, here or in a worker, and finding out what it is like."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from agent.core import plugins, randomness
from agent.core.errors import RunError, UserError, describe
from agent.envs import gym, making, names, packages
from agent.envs.atari import ROMS, AtariGame
from agent.envs.spaces import ObservationKeys
from agent.envs.spec import Env, EnvInfo, EnvSpec

# A sweep asks once for each job. Atari is slow to load, and an environment that allows only one
# instance may not let go when it is closed.
_probed: dict[str, EnvInfo] = {}


def is_plain_atari(spec: EnvSpec) -> bool:
    return spec.name in ROMS and not spec.wrappers


def make_env(spec: EnvSpec, seed: int, render: bool = False) -> Env:
    env = AtariGame(spec, seed) if is_plain_atari(spec) else gym.GymEnv(spec, render)
    env.renders = [] if render else None
    return env


@contextmanager
def running(spec: EnvSpec, foreign: bool = True) -> Iterator[None]:
    """Around calls to an environment: names its faults, and shields the global generators."""
    try:
        with randomness.keeping_global() if foreign else nullcontext():
            yield
    except UserError:
        raise
    except Exception as error:
        raise RunError(f"{spec.name} raised {describe(error)}") from error


def probe(spec: EnvSpec, wanted: ObservationKeys | None = None) -> EnvInfo:
    wanted = wanted or ObservationKeys()
    if spec.name in ROMS and spec.kwargs:
        raise UserError("env_kwargs is for Gymnasium tasks. Set up Atari with sticky and game.*.")
    if is_plain_atari(spec):
        return _probe_atari(spec)
    if spec.name in ROMS:
        wanted = dataclasses.replace(wanted, colour=False)
    key = repr([spec.name, spec.kwargs, spec.wrappers, spec.actions, wanted])
    if key in _probed:
        return _probed[key]
    with running(spec), closing(gym.GymEnv(spec)) as env:
        info = env.info(wanted)
        if info.solo or (making.is_foreign(EnvSpec(spec.name)) and not _allows_twin(spec, env)):
            _probed[key] = info = dataclasses.replace(info, solo=True)
    return info


def _probe_atari(spec: EnvSpec) -> EnvInfo:
    bare = EnvSpec(
        spec.name,
        actions=spec.actions,
        mode=spec.mode,
        difficulty=spec.difficulty,
        full_action_space=spec.full_action_space,
    )
    if (key := repr(bare)) not in _probed:
        _probed[key] = AtariGame(bare, 0).info()
    return _probed[key]


def _allows_twin(spec: EnvSpec, first: gym.GymEnv) -> bool:
    try:
        twin = making.make_bare(spec)
    except UserError:
        return False
    if twin.unwrapped is first.env.unwrapped:
        raise UserError("env= must make a new environment at each call, and it gave the same one.")
    twin.close()
    return True


class _LocalCode(NamedTuple):
    """What the calling program itself defined or registered, which no worker could import."""

    parts: dict[str, object]
    registration: gymnasium.envs.registration.EnvSpec | None


def _local_code(spec: EnvSpec) -> _LocalCode | None:
    parts = plugins.local_parts([spec.name.removesuffix(names.FACTORY), *spec.wrappers])
    is_importable = spec.name in ROMS or ":" in spec.name or packages.package_of(spec.name)
    registration = None
    if not is_importable and making.is_foreign(EnvSpec(spec.name)):
        registration = gymnasium.registry.get(spec.name)
    return _LocalCode(parts, registration) if parts or registration else None


def needs_this_process(spec: EnvSpec) -> bool:
    return _local_code(spec) is not None


def pack_code(spec: EnvSpec) -> np.ndarray | None:
    """For a worker's pipe, as Gymnasium's own vectors do it. It never reaches a file."""
    if not (code := _local_code(spec)):
        return None
    return np.frombuffer(CloudpickleWrapper(lambda: code).__getstate__(), np.uint8)  # type: ignore[type-var]


def unpack_code(packed: np.ndarray | None) -> None:
    if packed is not None:
        wrapper: Any = CloudpickleWrapper.__new__(CloudpickleWrapper)
        wrapper.__setstate__(packed.tobytes())
        parts, registration = wrapper()
        plugins.hand_over(parts)
        if registration:
            gymnasium.registry[registration.id] = registration
