"""From the name that a user types to an environment."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

import gymnasium

from agent.core import plugins, randomness
from agent.core.errors import RunError, UserError, describe, suggest
from agent.envs import gym, packages
from agent.envs.atari import GAMES, ROMS, AtariGame
from agent.envs.spaces import Wishes
from agent.envs.spec import Env, EnvInfo, EnvSpec

_ATARI_ID = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:noframeskip|deterministic)?(?:-v\d+)?")
_ATARI_FPS, _GYM_FPS = 60, 30


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def canonical_name(typed: str) -> str:
    """`space_invaders` -> `SpaceInvaders`, `cartpole-v1` -> `CartPole-v1`. Imports nothing."""
    tasks = [
        name for name, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)
    ]
    if typed in tasks:
        return typed
    for name in tasks:  # before Atari, which has a Blackjack too
        if name.lower() == typed.lower():
            return name
    match = _ATARI_ID.fullmatch(typed.strip().lower())
    bare = _letters(match[1]) if match else ""
    for name in ROMS:
        if name.lower() == bare:
            if name not in GAMES:
                raise UserError(f"{name} needs two players. The games command lists the others.")
            return name
    if ":" in typed or packages.package_of(typed):
        return typed
    if versions := [
        name for name in tasks if _letters(name.rpartition("-v")[0]) == _letters(typed)
    ]:
        return versions[-1]
    hint = suggest(typed, tasks) if typed[-1:].isdigit() and "/" not in typed else ""
    hint = hint or suggest(bare, [*GAMES, *tasks])
    raise UserError(f"Unknown game {typed}.{hint} The games command lists the Atari games.")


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


def probe(spec: EnvSpec, wishes: Wishes | None = None) -> EnvInfo:
    wishes = wishes or Wishes()
    if spec.name in ROMS and spec.kwargs:
        raise UserError("env_kwargs is for Gymnasium tasks. Set up Atari with sticky and game.*.")
    if is_plain_atari(spec):
        return _probe_atari(spec.name, spec.mode, spec.difficulty, spec.full_action_space)
    if spec.name in ROMS:
        wishes = dataclasses.replace(wishes, colour=False)
    with running(spec), closing(gym.GymEnv(spec)) as env:
        return env.info(wishes)


@functools.cache  # a sweep asks once per job
def _probe_atari(name: str, mode: int | None, difficulty: int | None, full: bool) -> EnvInfo:
    spec = EnvSpec(name, mode=mode, difficulty=difficulty, full_action_space=full)
    return AtariGame(spec, 0).info()


def needs_this_process(spec: EnvSpec) -> bool:
    """Whether a worker could not make it: it was registered or defined by the caller itself."""
    known = spec.name in ROMS or ":" in spec.name or packages.package_of(spec.name)
    registered_here = not known and gym.is_foreign(EnvSpec(spec.name))
    return registered_here or any(map(plugins.is_local, spec.wrappers))


def screen_rate(spec: EnvSpec) -> int:
    """Colour screens a second at normal speed. Refuses a task that cannot draw itself."""
    if is_plain_atari(spec):
        return _ATARI_FPS
    with running(spec), closing(gym.GymEnv(spec)) as env:
        if "rgb_array" not in (env.metadata.get("render_modes") or ()):
            raise UserError(f"{spec.name} cannot be shown: it has no rgb_array render mode.")
        return max(round(env.metadata.get("render_fps") or _GYM_FPS), 1)
