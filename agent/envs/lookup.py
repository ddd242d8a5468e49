"""From the name that a user types to the environment's own."""

import re
from importlib import metadata

import gymnasium

from agent.config.schema import NO_ENV
from agent.core.errors import UserError, suggest
from agent.envs import consoles, packages
from agent.envs.atari import GAMES, ROMS

_ATARI_ID = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:noframeskip|deterministic)?(?:-v\d+)?")


def canonical_name(typed: str) -> str:
    """`space_invaders` -> `SpaceInvaders`, `cartpole-v1` -> `CartPole-v1`. Runs no user's code."""
    tasks = [
        name for name, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)
    ]
    if typed in (*tasks, NO_ENV):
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
    if consoles.is_console(typed):
        return consoles.canonical_name(typed)
    if versions := [
        name for name in tasks if _letters(name.rpartition("-v")[0]) == _letters(typed)
    ]:
        return versions[-1]
    hint = suggest(typed, tasks) if typed[-1:].isdigit() and "/" not in typed else ""
    hint = hint or suggest(bare, [*GAMES, *tasks])
    if re.search(r"-v\d+$|/", typed) and not typed.lower().startswith("ale/"):
        hint += f" If a package registers it, name its module too: env={_module_for(typed)}:{typed}"
    raise UserError(f"Unknown game {typed}.{hint or ' The games command lists the Atari games.'}")


def _module_for(env_id: str) -> str:
    word = _letters(re.split(r"/|-", env_id)[0])
    return next((m for m in metadata.packages_distributions() if word in _letters(m)), "module")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
