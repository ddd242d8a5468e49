"""What a run stored is data. It names code, but runs only ours or what the user names too."""

import re
from collections.abc import Iterable
from pathlib import Path

from agent import config
from agent.config.conflicts import BUILT_IN
from agent.config.keys import Values
from agent.core import plugins, shell
from agent.core.errors import UserError
from agent.envs import consoles, packages

NETWORK = ("network.trunk", "network.trunk_layers", "loss.kind")
ENVIRONMENT = ("env", "wrappers")
LEARNING = ("learner", "optimizer.kind")
ALL = (*ENVIRONMENT, *NETWORK, *LEARNING)
# Beside our own parts: Gymnasium's and PyTorch's classes that only compute.
_OUR_LIST = {key: "|".join(names) for key, names in BUILT_IN.items()} | {
    "env": r"[^:]+",  # a registered id, for which Gymnasium imports nothing that a file names
    "wrappers": r"gymnasium\.wrappers:(\w+Observation|\w+Reward|TimeLimit|StickyAction)(\(.*\))?",
    "network.trunk_layers": r"(conv|torch\.nn:[A-Z]\w+)(\(.*\))?",
    "optimizer.kind": r"adam|rmsprop|torch\.optim:[A-Z]\w+",
}


def _names_something(value: object) -> bool:
    """Whether any text in it could be a module or a path."""
    if isinstance(value, dict):
        return _names_something(list(value.values()))
    if isinstance(value, list | tuple | set):
        return any(map(_names_something, value))
    return isinstance(value, str | bytes) and bool(re.search(r"[./\\:]", str(value)))


def code_in(settings: config.Train, key: str) -> list[str]:
    """The names under `key` that are not on our list."""
    if key == "env" and (packages.package_of(settings.env) or consoles.is_console(settings.env)):
        # Some of these packages import or write whatever a keyword names.
        keywords = plugins.keywords(settings.env_kwargs)
        return [settings.env] if keywords.get("record") or _names_something(keywords) else []
    value = config.values(settings)[key]
    names = value if isinstance(value, list) else [value or ""]
    return [name for name in names if not re.fullmatch(_OUR_LIST[key], name)]


def words(settings: config.Train, keys: Iterable[str]) -> list[str]:
    """What a command must repeat in order to open this run's snapshots."""
    values = config.values(settings)
    texts = {n: f"[{','.join(v)}]" if isinstance(v := values[n], list) else v for n in keys}
    return [f"{key}={text}" for key, text in texts.items() if code_in(settings, key)]


def require_named(place: Path, settings: config.Train, keys: Iterable[str], named: Values) -> None:
    def allowed(key: str, name: str) -> bool:
        given = named.get(key)
        return plugins.is_trusted(name) or name in (given if isinstance(given, list) else [given])

    missing = [key for key in keys if not all(allowed(key, n) for n in code_in(settings, key))]
    if missing:
        needed = ", ".join(name for key in missing for name in code_in(settings, key))
        if "env" in missing and settings.env_kwargs:
            needed += f" with {settings.env_kwargs}"
        raise UserError(
            f"{place} needs the code {needed}, and a stored run never imports code by itself. "
            f"If you trust that code, add {' '.join(map(shell.quote, words(settings, missing)))}"
        )


def remember(settings: config.Train) -> None:
    """The calling program trained with this code, so it need not name it again."""
    for key in ALL:
        plugins.trust(*(name for name in code_in(settings, key) if plugins.is_own(name)))
