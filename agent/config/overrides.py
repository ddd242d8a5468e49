"""From `key=value` words, or from Python's keywords, to dotted overrides."""

import ast
from contextlib import suppress
from typing import Any

from agent.config.fields import Command, unquote
from agent.config.keys import AnyCommand, Values, check_key, flatten, validate
from agent.config.schema import Train
from agent.core.errors import UserError

GROUPS = ("network", "loss", "optimizer")  # with `recipe`, the config groups


def split_word(word: str) -> tuple[str, str]:
    name, equals, text = word.partition("=")
    if not equals or not name:
        raise UserError(f"Expected key=value, as in env=Breakout, but got {word!r}.")
    return name.lstrip("+"), text


def takes_any_value(command: type[Command], name: str) -> bool:
    return not (command is Train and name in GROUPS) and check_key(command, name).is_open


def from_argv(command: type[Command], argv: list[str]) -> Values:
    """Values stay text until the schema reads them.

    Hydra's grammar would refuse or change paths and counts as people type them. It reads only
    the keywords for users' code, whose types we do not know.
    """
    overrides: Values = {}
    for name, text in map(split_word, argv):
        if takes_any_value(command, name):
            overrides |= flatten({name: _untyped_value(text)})
        else:
            overrides[name] = None if text == "null" else unquote(text)
    return overrides


def read_command(command: type[AnyCommand], argv: list[str]) -> AnyCommand:
    return validate(command, from_argv(command, argv))


def _untyped_value(text: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        with suppress(ValueError, SyntaxError):  # Hydra has no tuples, and no quoted names
            return ast.literal_eval(text) if text[:1] in "([{" else text
        return text
    return text if override.is_sweep_override() else override.value()
