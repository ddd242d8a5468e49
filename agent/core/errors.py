"""The errors that end a command with one message and no traceback."""

import difflib
import importlib.util
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")


class UserError(ValueError):
    """The user's input is wrong. Exit status 2."""


class DamagedError(UserError):
    """A saved folder is not what was written."""


class RunError(RuntimeError):
    """The input was fine, but the work cannot go on. Exit status 1."""


class DivergedError(RunError):
    """The weights are no longer worth saving."""


def users_line(error: BaseException) -> str:
    """The last line of the user's own code that the error passed through; empty if none."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if not f.filename.startswith((_PACKAGE, *_LIBRARIES))]
    return f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""


def describe(error: BaseException) -> str:
    """An exception from code that is not ours, with its place, on one line."""
    place, frames = users_line(error), traceback.extract_tb(error.__traceback__)
    if not place and frames and not frames[-1].filename.startswith((_PACKAGE, "<")):
        place = f"{frames[-1].filename}, line {frames[-1].lineno}"
    text = " ".join(f"{type(error).__name__}: {error}".split())
    return f"{text} ({place})" if place else text


def suggest(word: str, names: Iterable[str]) -> str:
    """A sentence with the nearest of `names`, to append to a message; empty if none is near."""
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def require_extra(extra: str, needed_by: str, *modules: str) -> None:
    """Refuse, with the command that installs them, unless all of the `modules` are there."""
    if not all(map(importlib.util.find_spec, modules)):
        raise UserError(
            f'{needed_by} needs an extra: pip install ".[{extra}]", or scripts/setup {extra}'
        )
