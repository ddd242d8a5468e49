"""The schema in words, for `COMMAND --help` and for docs/keys.md."""

import textwrap
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from agent.config.fields import Command, Role
from agent.config.keys import Key, keys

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


def as_text(command: type[Command]) -> str:
    lines = []
    for name, key in keys(command).items():
        notes = [_bounds(key), "fixed on resume" * (key.role >= Role.FIXED)]
        note = "; ".join(filter(None, notes)).replace("≥", ">=").replace("≤", "<=")
        text = _meaning(key).replace("`", "") + (f" [{note}]" if note else "")
        lines.append(
            textwrap.fill(text, 100, initial_indent=f"  {name:24}", subsequent_indent=" " * 26)
        )
    return "\n".join(lines)


def as_markdown(command: type[Command]) -> str:
    rows = ["| key | values | meaning |", "|---|---|---|"]
    for name, key in keys(command).items():
        mark = " †" * (key.role >= Role.FIXED)
        rows.append(f"| `{name}`{mark} | {_bounds(key)} | {_meaning(key)} |")
    return "\n".join(rows)
