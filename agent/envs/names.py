"""The spellings of one environment's id."""

import re

from agent.envs import packages


def same_game(one: str, other: str) -> bool:
    """`corridor:Corridor-v0`, `corridor:Corridor` and `Corridor-v0` are one."""
    (*ours, name), (*theirs, other_name) = spelling(one), spelling(other)
    return name == other_name and all(
        a == b or not (a and b) for a, b in zip(ours, theirs, strict=True)
    )


def spelling(name: str) -> tuple[str, str, str]:
    """An id's module, version and bare name. The first two may be empty."""
    module, _, env_id = name.rpartition(":")
    bare, version = re.split(r"(?:-v(?=\d+$)|$)", env_id, maxsplit=1)
    return "" if packages.package_of(name) else module, version, bare


def spelt_as(typed: str, stored: str) -> str:
    """`stored`, if the user named that game with its module; else what they typed."""
    return (
        stored if same_game(typed, stored) and spelling(typed)[0] == spelling(stored)[0] else typed
    )
