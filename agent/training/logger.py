"""Each record goes to metrics.jsonl, TensorBoard and the callbacks. No file's fault ends a run."""

import functools
import inspect
import json
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import IO, Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from agent import config
from agent.checkpoint import metrics
from agent.checkpoint.metrics import BOARD, LINES, Record
from agent.core import plugins
from agent.learning.devices import keeping_random_state

log = logging.getLogger(__name__)
_MORE_THAN_ANY_FILE = 2**62  # bytes
Callback = Callable[[Record], object]
_CURVE_GROUPS = {"episode": "episode", "progress": "train", "eval": "eval"}


def named_callbacks(settings: config.Train, run: Path) -> Iterator[Callback]:
    """A class is made once. It gets the run's `folder` and `config` if it has such arguments."""
    for text in settings.callbacks:
        found, keywords = plugins.find_call("callbacks", text)
        with plugins.making("callbacks", text), keeping_random_state():
            if isinstance(found, type):
                offered = {"folder": run, "config": config.values(settings)}
                wanted = inspect.signature(found).parameters
                found = found(
                    **{name: offered[name] for name in offered if name in wanted} | keywords
                )
                keywords = {}
            callback = functools.partial(found, **keywords)
        yield callback


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _outcome(record: Record) -> list[object]:
    return [record.get(name) for name in ("kind", "step", "scores", "protocol")]


class Logger:
    """Hands each record to metrics.jsonl, to TensorBoard and to the callbacks."""

    def __init__(self, run: Path, length: int, step: int, callbacks: Sequence[Callback]) -> None:
        """Go on from a snapshot at `step`, when the log had `length` bytes."""
        self.told_to_stop = False
        self._run = run
        self._callbacks = callbacks
        self._files: dict[str, IO[bytes]] = {}
        self._kept_evaluations: list[list[object]] = []
        with self._giving_up_on(LINES):
            self._files[LINES] = file = (run / LINES).open("a+b")
            self._cut_back(file, length, step)
        with self._giving_up_on(BOARD):
            # Redrawn from the start, since TensorBoard's server does not reliably forget steps.
            (run / BOARD).mkdir(exist_ok=True)
            for events in (run / BOARD).glob("events.out.tfevents.*"):
                events.unlink()
            name = f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
            self._files[BOARD] = (run / BOARD / name).open("wb")
            self._emit(Event(wall_time=time.time(), file_version="brain.Event:2"))
            for record in metrics.read(run):
                self._draw(record)

    def _cut_back(self, file: IO[bytes], length: int, step: int) -> None:
        """What came after the snapshot is played again. Evaluations of its weights stand."""
        file.seek(0)
        kept = file.read(min(length, os.fstat(file.fileno()).st_size))
        if len(kept) < length or kept[-1:] not in (b"", b"\n"):
            log.warning(
                "Warning: %s is shorter than the snapshot recorded, or was edited. "
                "The run goes on with the records that are there.",
                self._run / LINES,
            )
            lines = (kept + file.read()).splitlines(keepends=True)
            kept = b"".join(line for line in lines if not metrics.comes_after(line, step))
            file.truncate(0)
            file.write(kept[: kept.rfind(b"\n") + 1])
            file.flush()
        else:
            evaluations = [line for line in file if metrics.is_evaluation_at(line, step)]
            self._kept_evaluations = [_outcome(json.loads(line)) for line in evaluations]
            file.truncate(length)
            file.write(b"".join(line.rstrip() + b"\n" for line in evaluations))
            file.flush()

    def write(self, kind: str, step: int, *records: Record) -> None:
        """All are written before any callback runs, since a callback may raise."""
        own = {"kind": kind, "step": step}
        lines = [json.dumps(_finite(own | fields | own)) for fields in records]
        for line in lines:
            if _outcome(record := json.loads(line)) in self._kept_evaluations:
                continue
            with self._giving_up_on(LINES):
                if file := self._files.get(LINES):
                    file.write(line.encode() + b"\n")
                    file.flush()
            with self._giving_up_on(BOARD):
                self._draw(record)
        for line, callback in product(lines, self._callbacks):
            with keeping_random_state():
                answer = callback(json.loads(line))
            if answer is False or answer is np.False_:
                self.told_to_stop = True

    def sync(self) -> int:
        """Make the lines so far durable, and return their length in bytes."""
        with self._giving_up_on(LINES):
            if file := self._files.get(LINES):
                os.fsync(file.fileno())
                return os.fstat(file.fileno()).st_size
        return _MORE_THAN_ANY_FILE  # so that a resume warns of the gap

    def close(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                file.close()

    def _draw(self, record: Record) -> None:
        if (group := _CURVE_GROUPS.get(record["kind"])) and BOARD in self._files:
            event = Event(wall_time=time.time(), step=int(record["step"]))
            for name, value in record.items():
                if isinstance(value, int | float) and name not in ("step", "emulator"):
                    event.summary.value.add(tag=f"{group}/{name}", simple_value=value)
            self._emit(event)

    def _emit(self, event: Any) -> None:
        RecordWriter(self._files[BOARD]).write(event.SerializeToString())
        self._files[BOARD].flush()

    @contextmanager
    def _giving_up_on(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning(
                "Warning: %s cannot be written (%s). The run goes on without it.",
                self._run / name,
                error.strerror,
            )
            with suppress(OSError, KeyError):
                self._files.pop(name).close()
