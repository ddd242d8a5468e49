"""A game-playing agent that learns from pixels: `train` one, `evaluate` it, or `load` it.

Each function imports what it needs when it is called, so that `import agent` stays light.
"""

import os
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from agent.core.errors import UserError

if TYPE_CHECKING:
    from agent.checkpoint.player import Player
    from agent.study.report import Report
    from agent.training.launch import Run
    from agent.training.stored_agent import Scores

__all__ = ["UserError", "evaluate", "load", "report", "train"]
__version__ = "0.4.0"
_Checkpoint = str | os.PathLike[str]


def train(*, callbacks: Iterable[Callable[[dict[str, Any]], object]] = (), **keys: Any) -> "Run":
    """The `train` command, with its keys as keywords and its sections as dicts.

    Each callback gets every metrics record. If one returns False, the run saves and stops.
    """
    started = time.monotonic()
    from agent import config
    from agent.checkpoint import trust
    from agent.training import launch
    from agent.training.signals import StopSignals

    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise UserError("callbacks must be a list of functions.")
    with StopSignals() as signals:
        run = launch.train(config.flatten(keys), listed, signals, started)
    trust.remember(run._settings)
    signals.pass_on()
    return run


def evaluate(checkpoint: _Checkpoint = "latest", **keys: Any) -> "Scores":
    """The `eval` command. Its JSON fields are the result's attributes."""
    from agent import config
    from agent.training import stored_agent
    from agent.training.signals import StopSignals

    asked = config.validate(config.Eval, config.flatten(keys) | {"checkpoint": checkpoint})
    with StopSignals() as signals:
        scores = stored_agent.evaluate(asked, signals, quiet=True)
    signals.pass_on()
    return scores


def load(
    checkpoint: _Checkpoint = "latest", *, device: str = "cpu", trunk: Any = None, **code: Any
) -> "Player":
    """Open a run, a snapshot, `RUN/best`, a `.zip` or a shipped agent such as `pretrained/Pong`.

    An agent with your own parts opens only if you repeat them: `trunk=`, or as for `evaluate`.
    """
    from agent import config
    from agent.checkpoint.player import load_player

    keys = {"checkpoint": checkpoint, "network.trunk": trunk} | config.flatten(code)
    return load_player(keys, device)


def report(runs: _Checkpoint = "checkpoints", **keys: Any) -> "Report":
    """The `report` command. Its JSON fields are the result's attributes."""
    from agent import config
    from agent.study.report import Report

    return Report(config.validate(config.Report, {"runs": runs} | keys))
