"""The spellings of one environment's id."""

import re

from agent.core import plugins
from agent.envs import packages
from agent.envs.atari import ROMS

FACTORY = plugins.CALL  # ends the name of a class or function that makes the environment


def same_game(one: str, other: str) -> bool:
    """`corridor:Corridor-v0`, `corridor:Corridor` and `Corridor-v0` are one.

    A lambda has no name to go by, so it may stand for any game.
    """
    if plugins.is_anonymous(one + other) and (one.endswith(FACTORY) or other.endswith(FACTORY)):
        return True
    if one in ROMS or other in ROMS:
        return one == other
    *ours, name = spelling(one)
    *theirs, other_name = spelling(other)
    return name == other_name and all(
        a == b or not (a and b) for a, b in zip(ours, theirs, strict=True)
    )


def spelling(name: str) -> tuple[str, str, str]:
    """An id's module, version and bare name. The first two may be empty."""
    module, _, env_id = name.rpartition(":")
    bare, version = re.split(r"(?:-v(?=\d+$)|$)", env_id, maxsplit=1)
    return "" if packages.package_of(name) else module, version, bare


def spelt_as(typed: str, stored: str) -> str:
    """`stored`, if the user named that game with its module, or gave a factory in its place."""
    names_its_code = typed.endswith(FACTORY) or spelling(typed)[0] == spelling(stored)[0]
    return stored if same_game(typed, stored) and names_its_code else typed


def to_run(typed: str | None, stored: str) -> str:
    """The stored spelling, unless the user's names another game or a factory."""
    return typed if typed and (typed.endswith(FACTORY) or not same_game(typed, stored)) else stored
