"""Dotted keys: their traits in the schema, and the one validation from values to settings."""

import functools
import re
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple, TypeVar, get_origin

import numpy as np
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from agent.config import other_names
from agent.config.fields import Command, Only, Role, Section
from agent.config.schema import Train
from agent.core import plugins
from agent.core.errors import UserError, suggest

AnyCommand = TypeVar("AnyCommand", bound=Command)
Values = dict[str, Any]


class Key(NamedTuple):
    """One dotted key, with all that the schema says of it."""

    meaning: str
    role: Role
    only: Only | None
    field: FieldInfo

    @property
    def is_open(self) -> bool:
        """Whether it holds keywords for the user's code, whose names and types we do not know."""
        return get_origin(self.field.annotation) is dict


def _walk(section: type[BaseModel], prefix: str, about: str) -> Iterator[tuple[str, Key]]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _walk(field.annotation, f"{prefix}{name}.", field.description or "")
        else:
            traits: Any = field.json_schema_extra
            meaning = f"{about}: {field.description}" if about else str(field.description)
            key = Key(meaning, traits["role"], traits.get("only"), field)
            yield prefix + (field.alias or name), key


@functools.cache
def keys(command: type[Command]) -> dict[str, Key]:
    return dict(_walk(command, "", ""))


def check_key(command: type[Command], name: str) -> Key:
    known = keys(command)
    if name in known:
        return known[name]
    for parent, key in known.items():
        if key.is_open and name.startswith(f"{parent}."):
            return key
    within = [each for each in known if each.startswith(f"{name}.") or each.endswith(f".{name}")]
    if command is Train and (ours := other_names.ours(name)):
        raise UserError(f"Unknown key {name}. Here that is {ours}.")
    hint = f" Did you mean {' or '.join(within)}?" if within else suggest(name, known)
    raise UserError(f"Unknown key {name}.{hint or ' docs/keys.md and --help list the keys.'}")


def with_role(flat: Values, least: Role) -> Values:
    return {name: value for name, value in flat.items() if check_key(Train, name).role >= least}


def defining(flat: Values) -> Values:
    """Without the keys that leave a run the same run."""
    return with_role(flat, Role.TUNABLE)


def flatten(tree: Mapping[Any, Any]) -> Values:
    """Nested sections -> dotted keys."""
    return dict(_leaves(tree, ""))


def _leaves(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        is_keyword = "kwargs." in f"{prefix}{name}"
        if isinstance(value, Mapping) and (plugins.has_plain_keys(value) or not is_keyword):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def nest(flat: Values) -> Values:
    tree: Values = {}
    for dotted, value in flat.items():
        *sections, name = dotted.split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch := branch.setdefault(section, {}), dict):
                raise UserError(f"{section} is given both as a value and as a section.")
        branch[name] = value
    return tree


def values(settings: Command) -> Values:
    """Settings as dotted keys: what `validate` takes."""
    return flatten(settings.model_dump(by_alias=True))


def _storable(name: str, value: Any) -> Any:
    """A keyword's value as JSON holds it. Tuples and odd dicts become text, to stay as they are."""
    if isinstance(value, Enum) and type(value).__module__.startswith("stable_retro"):
        return value.name
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple):
        return repr(tuple(e if isinstance(e, tuple) else _storable(name, e) for e in value))
    if isinstance(value, list):
        return [_storable(name, each) for each in value]
    if isinstance(value, dict):
        stored = {inner: _storable(name, each) for inner, each in value.items()}
        return stored if plugins.has_plain_keys(stored) or "." not in name else repr(stored)
    if not isinstance(value, str | int | float | None):
        raise UserError(
            f"{name} is saved with the run, so it must be made of numbers, text, lists and "
            f"tuples, not {type(value).__name__}."
        )
    return value


def validate(
    command: type[AnyCommand], flat: Values, sources: Mapping[str, str] | None = None
) -> AnyCommand:
    """`sources` says where values came from that the user did not type."""
    flat = {n: _storable(n, v) if check_key(command, n).is_open else v for n, v in flat.items()}
    try:
        return command.model_validate(nest(flat))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = ".".join(part for part in error["loc"] if isinstance(part, str))
        if error["type"] == "missing":
            raise UserError(f"Give {name}=...; --help has examples.") from None
        reason = re.sub(r"^(Input|String|Value|Value error,) (?!error)", "", error["msg"])
        hint = suggest(str(error["input"]), re.findall(r"'(\w+)'", reason))
        source = f", from {sources[name]}" if sources and name in sources else ""
        raise UserError(f"{name}={flat.get(name)}{source}: the value {reason}.{hint}") from None
