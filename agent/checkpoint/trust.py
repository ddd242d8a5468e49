"""A snapshot names code, but never chooses to run it: the user must name it too."""

import re
from collections.abc import Iterable
from pathlib import Path

from agent import config
from agent.config.keys import Values
from agent.core import plugins, shell
from agent.core.errors import UserError
from agent.envs import packages

NETWORK = ("network.trunk", "loss.kind")
ENVIRONMENT = ("env", "wrappers")
LEARNING = ("learner", "optimizer.kind")
# Gymnasium's and PyTorch's own classes that only compute.
_HARMLESS = re.compile(
    r"gymnasium\.wrappers:(\w+Observation|\w+Reward|TimeLimit|StickyAction)(\(.*\))?"
    r"|torch\.optim:[A-Z]\w+"
)


def code_in(settings: config.Train, key: str) -> list[str]:
    """The names under `key` that could run anything."""
    value = config.values(settings)[key]
    names = value if isinstance(value, list) else [value or ""]
    known = packages.package_of if key == "env" else _HARMLESS.fullmatch
    return [name for name in names if ":" in name and not known(name)]


def words(settings: config.Train, keys: Iterable[str]) -> list[str]:
    """What a command must repeat in order to open this run's snapshots."""
    values = config.values(settings) | {"wrappers": f"[{','.join(settings.wrappers)}]"}
    return [f"{key}={values[key]}" for key in keys if code_in(settings, key)]


def require_named(folder: Path, settings: config.Train, keys: Iterable[str], named: Values) -> None:
    def allowed(key: str, name: str) -> bool:
        given = named.get(key)
        return plugins.is_trusted(name) or name in (given if isinstance(given, list) else [given])

    missing = [key for key in keys if not all(allowed(key, n) for n in code_in(settings, key))]
    if missing:
        needed = ", ".join(name for key in missing for name in code_in(settings, key))
        raise UserError(
            f"{folder} needs the code {needed}, and a snapshot never imports code by itself. "
            f"If you trust that code, add {' '.join(map(shell.quote, words(settings, missing)))}"
        )


def remember(settings: config.Train) -> None:
    """The calling program trained with this code, so it need not name it again."""
    for key in (*NETWORK, *ENVIRONMENT, *LEARNING):
        plugins.trust(*code_in(settings, key))
