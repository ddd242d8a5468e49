"""Users' own classes, named as `module:Class` so that a configuration stays plain data."""

import ast
import functools
import importlib
import inspect
import re
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agent.core.errors import UserError, describe

CALL = "()"
_CALL = re.compile(r"([^()]+)(\(.*\))?", re.DOTALL)
_handed_over: dict[str, Any] = {}  # a notebook's or a function's classes cannot be imported
_local: set[str] = set()
_trusted: set[str] = set()


def name_of(part: Any) -> str:
    """The name of a class or function, under which `find` gives it back."""
    if isinstance(part, functools.partial):
        arguments = zlib.crc32(repr([part.args, part.keywords]).encode())
        name = f"{name_of(part.func)}<partial>@{arguments:08x}"
        hand_over({name: part})
        return name
    if not hasattr(part, "__qualname__"):
        raise UserError(f"should be a class, a function or module:Class, not {type(part).__name__}")
    module = part.__module__
    if module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = Path(script).stem  # as another process would import it
    name = f"{module}:{part.__qualname__}"
    if "<lambda>" in name:
        name += f"@{part.__code__.co_firstlineno}.{next(part.__code__.co_positions())[2]}"
    if is_anonymous(name) and (values := _captured_values(part)):
        name += f"@{zlib.crc32(repr(values).encode()):08x}"
    _handed_over[name] = part
    trust(name)
    if part.__module__ == "__main__" or is_anonymous(name):
        _local.add(name)
    return name


def _captured_values(part: Any) -> list[Any]:
    """What tells apart the classes or functions that one factory makes."""
    members = list(vars(part).values()) if isinstance(part, type) else [part]
    for member in filter(inspect.isfunction, list(members)):
        used = inspect.getclosurevars(member)
        members += used.nonlocals.values()
        if member.__name__ == "<lambda>":  # which a loop may make once for each game
            members += [*used.globals.values(), *(member.__defaults__ or ())]
    return [each for each in members if isinstance(each, int | float | str | tuple)]


def hand_over(parts: Mapping[str, Any]) -> None:
    _handed_over.update(parts)
    _local.update(parts)
    trust(*parts)


def local_parts(names: Iterable[str]) -> dict[str, Any]:
    return {name: _handed_over[name] for name in names if name in _local}


def trust(*names: str) -> None:
    """The calling program has run this code, so a snapshot may name it again."""
    _trusted.update(names)


def is_trusted(name: str) -> bool:
    return name in _trusted or name.removesuffix(CALL) in _trusted


def find(key: str, name: str, built_in: Mapping[str, Any] | None = None) -> Any:
    if known := (built_in or {}).get(name) or _handed_over.get(name):
        return known
    module, _, attributes = name.partition(":")
    with making(key, name):
        if not attributes:
            raise ValueError("write module:Class")
        part: Any = importlib.import_module(module)
        for attribute in attributes.split("."):
            part = getattr(part, attribute)
    return part


def find_call(
    key: str, text: str, built_in: Mapping[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    """`module:Class(size=3)` -> the class and its keywords."""
    name, given = read_call(key, text)
    return find(key, name, built_in), given


def read_call(key: str, text: str) -> tuple[str, dict[str, Any]]:
    """`module:Class(size=3)` -> the name and its keywords, which must be literals."""
    with making(key, text):
        match = _CALL.fullmatch(text)
        call = ast.parse(f"call{match and (match[2] or '()')}", mode="eval").body
        if not (match and isinstance(call, ast.Call)) or call.args:
            raise ValueError("write module:Class or module:Class(keyword=value)")
        given = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    return match[1], given


@contextmanager
def making(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(f"{key}={name} cannot be made. {describe(error)}") from error


def has_plain_keys(mapping: Mapping[Any, Any]) -> bool:
    """Whether it comes back unchanged from JSON, and from being spelt out as dotted keys."""
    return bool(mapping) and all(isinstance(key, str) and "." not in key for key in mapping)


def keywords(stored: Any) -> Any:
    """Stored keywords as the user's code gets them: `(64, 64)` is a tuple, and `{0: 1}` a dict."""
    if isinstance(stored, dict):
        return {name: keywords(value) for name, value in stored.items()}
    if isinstance(stored, list):
        return [keywords(value) for value in stored]
    if isinstance(stored, str) and stored.startswith(("(", "{")):
        with suppress(ValueError, SyntaxError):
            value = ast.literal_eval(stored)
            if isinstance(value, tuple) or (isinstance(value, dict) and not has_plain_keys(value)):
                return keywords(value)
    return stored


def is_own(name: str) -> bool:
    """Whether it names a user's `module:Class`, and not a built-in part."""
    return ":" in name


def is_anonymous(name: str) -> bool:
    """Whether it names a lambda or a local class, which nothing can import."""
    return "<" in name
