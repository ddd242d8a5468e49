"""An agent as others get it: without private values, which its receiver must supply."""

from collections.abc import Iterable
from pathlib import Path

from agent import config
from agent.checkpoint.snapshots import Snapshot
from agent.config.keys import Values
from agent.core import privacy
from agent.core.errors import UserError

NETWORK = ("network.", "loss.")
ENVIRONMENT = ("env_kwargs.", "wrappers")
_PLACES = ("run", "resume", "init", "config_dir", "demonstrations", "memory.load", "memory.sqlite")


def save(snapshot: Snapshot, folder: Path) -> Values:
    """Write the agent alone. Returns the keys that its receiver must give, as they are stored."""
    values: Values = privacy.shareable(snapshot.values) | dict.fromkeys(_PLACES)
    values |= {"callbacks": []}
    needed = _withheld(values, (*ENVIRONMENT, *NETWORK))
    snapshot.save_weights(folder, launch=None, given={}, config=values, withheld=list(needed))
    return needed


def as_words(withheld: Values) -> list[str]:
    """The keys for a command, with `<withheld>` where the receiver's own value goes."""
    return [
        f"{key}=[{','.join(value)}]" if isinstance(value, list) else f"{key}={value}"
        for key, value in withheld.items()
    ]


def supply(snapshot: Snapshot, given: Values, parts: Iterable[str]) -> None:
    """Put the user's values in the place of those that were withheld from these `parts`."""
    snapshot.settings = supplied(snapshot.settings, given, parts, snapshot.folder)


def supplied(
    settings: config.Train, given: Values, parts: Iterable[str], source: Path
) -> config.Train:
    values = config.values(settings)
    withheld = _withheld(values, parts)
    missing = {key: value for key, value in withheld.items() if not _fills(given.get(key), value)}
    if missing:
        raise UserError(
            f"{source} was shared without its paths and credentials. Add "
            f"{' '.join(as_words(missing))} with your own in place of {privacy.WITHHELD}."
        )
    return config.validate(config.Train, values | {key: given[key] for key in withheld})


def _withheld(values: Values, parts: Iterable[str]) -> Values:
    return {
        key: value
        for key, value in values.items()
        if key.startswith(tuple(parts)) and privacy.is_withheld(value)
    }


def _fills(given: object, stored: object) -> bool:
    if given is None or privacy.is_withheld(given):
        return False
    if not isinstance(stored, list):
        return True
    classes = [[each.partition("(")[0] for each in calls] for calls in (stored, given)]  # type: ignore[attr-defined]
    return classes[0] == classes[1]
