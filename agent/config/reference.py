"""The schema in words, for `COMMAND --help` and for docs/keys.md."""

import textwrap
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from agent.config.composition import OUTSIDE_ATARI, shipped_recipe
from agent.config.fields import Command, Role
from agent.config.keys import Key, keys
from agent.config.schema import Train

_MOST_NEEDED = (
    "env",
    "steps",
    "minutes",
    "seed",
    "run",
    "resume",
    "recipe",
    "watch",
    "lr",
    "device",
)
_SIGNS = {"gt": ">", "ge": "≥", "le": "≤"}


def _pieces(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in (*get_args(annotation), *getattr(annotation, "metadata", ())):
        yield from _pieces(inner)


def _bounds(key: Key) -> str:
    found: dict[str, float] = {}
    for piece in (each for part in (key.field.annotation, key.field) for each in _pieces(part)):
        if get_origin(piece) is Literal:
            return ", ".join(get_args(piece))
        if piece is bool:
            return "true, false"
        found |= {name: getattr(piece, name) for name in _SIGNS if hasattr(piece, name)}
    return ", ".join(f"{_SIGNS[name]} {found[name]:,}" for name in _SIGNS if name in found)


def _meaning(key: Key) -> str:
    return key.meaning + (f" (only {key.only.text})" if key.only else "")


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(value)}]"
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )


def _default(command: type[Command], name: str, key: Key) -> str:
    """For `train`: on Atari, and then for a task of numbers if that differs."""
    if key.field.is_required() or key.is_open:
        return "required" if key.field.is_required() else ""
    if command is not Train:
        return f"default {_shown(key.field.default)}"
    recipes = shipped_recipe("quick", "atari"), shipped_recipe("vector", "vector") | OUTSIDE_ATARI
    pixels, numbers = (_shown(each.get(name, key.field.default)) for each in recipes)
    return f"default {pixels}" if numbers == pixels else f"default {pixels}; for numbers, {numbers}"


def as_text(command: type[Command]) -> str:
    def entry(name: str, key: Key) -> str:
        notes = [
            _default(command, name, key),
            _bounds(key),
            "fixed on resume" if key.role >= Role.FIXED else "",
        ]
        note = "; ".join(filter(None, notes)).replace("≥", ">=").replace("≤", "<=")
        text = _meaning(key).replace("`", "") + (f" [{note}]" if note else "")
        return textwrap.fill(text, 100, initial_indent=f"  {name:23} ", subsequent_indent=" " * 26)

    entries = {name: entry(name, key) for name, key in keys(command).items()}
    if command is not Train:
        return "\n".join(["Keys", *entries.values()])
    first = [entries.pop(name) for name in _MOST_NEEDED]
    return "\n".join(
        ["The keys that most people need", *first, "", "Other keys", *entries.values()]
    )


def as_markdown(command: type[Command]) -> str:
    rows = ["| key | values | meaning |", "|---|---|---|"]
    for name, key in keys(command).items():
        mark = " †" if key.role >= Role.FIXED else ""
        rows.append(f"| `{name}`{mark} | {_bounds(key)} | {_meaning(key)} |")
    return "\n".join(rows)
