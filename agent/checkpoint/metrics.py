"""Reading metrics.jsonl, which people and crashes may have edited."""

import json
import logging
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from agent.checkpoint import migrations

log = logging.getLogger(__name__)
LINES, BOARD = "metrics.jsonl", "tensorboard"
_EPISODE = b'{"kind": "episode"'
Record = dict[str, Any]


def read(run: Path, warn: bool = True, every_episode: bool = True) -> Iterator[Record]:
    """The records. Lines that hold none are passed over, with one warning.

    Without `every_episode`, an episode that another follows is left out, which is far quicker.
    """
    if not (run / LINES).exists():
        return
    foreign = []
    with (run / LINES).open("rb") as file:
        for number, (line, following) in enumerate(pairwise(chain(file, [b""])), 1):
            if not every_episode and line.startswith(_EPISODE) and following.startswith(_EPISODE):
                continue
            if record := _record(line):
                yield record
            elif line.strip() and line.endswith(b"\n"):  # the last may still be on its way
                foreign.append(number)
    if foreign and warn:
        more = f", as are {len(foreign) - 1} more" if len(foreign) > 1 else ""
        log.warning(
            "Warning: %s, line %d, is no record and is skipped%s.", run / LINES, foreign[0], more
        )


def _record(line: bytes) -> Record | None:
    try:
        record: Record = json.loads(line)
        whole = isinstance(record["kind"], str) and 0 <= record["step"] < 2**63
        figure = {"episode": "score", "eval": "mean"}.get(record["kind"], "step")
        if not (whole and isinstance(record[figure], int | float)):
            return None
        return migrations.evaluation(record) if record["kind"] == "eval" else record
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def ending(run: Path) -> Record:
    """The record that ends the run's latest start; empty if it is going on, or was killed."""
    last: Record = {}
    for last in read(run, warn=False):  # noqa: B007
        pass
    return last if last.get("kind") == "end" else {}


def reached_limit(run: Path) -> bool:
    end = ending(run)
    return bool(end.get("finished")) and end.get("ended_by") != "minutes"


def comes_after(line: bytes, step: int) -> bool:
    """Whether a snapshot at `step` knows nothing of this line."""
    record = _record(line)
    return record is not None and (record["step"] > step or record["kind"] == "end")


def is_evaluation_at(line: bytes, step: int) -> bool:
    record = _record(line)
    return record is not None and (record["kind"], record["step"]) == ("eval", step)


def was_cut(evaluation: Record) -> bool:
    """Whether `patience` may have changed its score."""
    return bool(evaluation["cut"] and evaluation["protocol"].get("patience"))
