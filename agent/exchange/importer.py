"""The one importer: any source's rows into a memory with any number of emulators.

The rows are first checked and spooled to a temporary file, so that bad input loads nothing and
RAM stays flat. The spool is then cut into one column per emulator, between games if there is room.
"""

import logging
import math
import tempfile
from collections.abc import Callable, Iterable
from typing import IO

import numpy as np
import zstandard

from agent.core.errors import UserError
from agent.exchange.experience import ALL_ROWS, Header, Source, pieces
from agent.exchange.held_out import split
from agent.memory import Replay

log = logging.getLogger(__name__)


class _Spool:
    """Rows in a temporary file, as compressed pages. Call `finish` before reading any."""

    def __init__(self, file: IO[bytes], header: Header) -> None:
        self._file = file
        self.record = header.record
        self.page_rows = header.chunk_rows
        self._offsets = [0]
        self._pending = np.zeros(0, self.record)
        self.length = self._games = 0

    @property
    def transitions(self) -> int:
        return self.length - self._games

    def add(self, chunks: Iterable[np.ndarray]) -> None:
        for chunk in chunks:
            # Loaded games count down from -1, apart from those that the new run will play.
            chunk["game"] = -self._games - np.cumsum(chunk["first"])
            self._games += int(chunk["first"].sum())
            self._pending = np.concatenate([self._pending, chunk])
            while len(self._pending) >= self.page_rows:
                page, self._pending = np.split(self._pending, [self.page_rows])
                self._append(page)

    def finish(self) -> None:
        self._append(self._pending)

    def _append(self, page: np.ndarray) -> None:
        written = self._file.write(zstandard.compress(page.tobytes(), 1))
        self._offsets.append(self._offsets[-1] + written)
        self.length += len(page)

    def read(self, rows: range) -> np.ndarray:
        first, last = rows.start // self.page_rows, (rows.stop - 1) // self.page_rows
        self._file.seek(self._offsets[first])
        sizes = np.diff(self._offsets[first : last + 2]).tolist()
        data = b"".join(zstandard.decompress(self._file.read(size)) for size in sizes)
        return np.frombuffer(
            data, self.record, len(rows), rows.start % self.page_rows * self.record.itemsize
        )

    def next_game(self, rows: range) -> int | None:
        """The first position in `rows` where a game starts, or the spool ends."""
        for piece in pieces(range(rows.start, min(rows.stop, self.length)), self.page_rows):
            if len(starts := np.flatnonzero(self.read(piece)["first"])):
                return piece[starts[0]]
        return self.length if self.length in rows else None


def _room(memory: Replay) -> int:
    return memory.envs * (memory.rows - 1) + 1  # a game cut between two columns repeats one row


def _columns(spool: _Spool, memory: Replay) -> list[range]:
    columns, start = [], max(spool.length - _room(memory), 0)
    for left in range(memory.envs, 0, -1):
        share, end = math.ceil((spool.length - start) / left), start + memory.rows
        stop = spool.next_game(range(start + share, end + 1))
        columns.append(range(start, end if stop is None else stop))
        start = end - 1 if stop is None else stop
    return columns


def _fill(spool: _Spool, memory: Replay) -> None:
    columns = _columns(spool, memory)
    height = max(map(len, columns))
    extras = {name: np.stack([blank] * memory.envs) for name, blank in memory.fields.extras.items()}
    for time_steps in pieces(range(height), spool.page_rows):
        block = np.zeros((len(time_steps), memory.envs), spool.record)
        block["first"] = True  # short columns are padded in front, which is evicted first
        for env, column in enumerate(columns):
            padding = height - len(column)
            first, last = max(time_steps.start - padding, 0), max(time_steps.stop - padding, 0)
            if part := column[first:last]:
                block[-len(part) :, env] = spool.read(part)
                if part.start == column.start:
                    block["first"][-len(part), env] = True
        block["terminal"] &= ~block["first"]  # what led to a first row is not in this memory
        clock = np.zeros(block.shape)  # they were played before the run's first step
        notes = np.stack([clock, block["game"], block["score"], block["lives"]], axis=2)
        fields = [block[name] for name in ("frame", "action", "reward", "first", "terminal")]
        for row in zip(*fields, notes, strict=True):
            memory.add(*row, extras=extras)
    memory.end_games()


def load_whole(source: Source, header: Header, with_room: Callable[[int], Replay]) -> Replay:
    """All of a source's training rows, in a memory that is made for so many."""
    with tempfile.TemporaryFile() as file:
        spool = _Spool(file, header)
        spool.add(source.rows(False, ALL_ROWS))
        spool.finish()
        if not spool.transitions:
            raise UserError(f"{source.name} holds no transitions to learn from.")
        _fill(spool, memory := with_room(spool.length))
    log.info("Loaded %s steps of demonstration from %s.", f"{len(memory):,}", source.name)
    return memory


def load(
    source: Source,
    header: Header,
    make_memory: Callable[[int], Replay],
    make_pool: Callable[[int], Replay],
    most: int | None,
    most_held_out: int | None,
    holds_out: bool = False,
) -> tuple[Replay, Replay]:
    """A new run's training memory and validation pool, each made for the source's rows.

    With `most` or `most_held_out`, only so many of the newest are kept. If it `holds_out`,
    the pool gets a share of all the episodes, and not the source's own validation rows.
    """
    with tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as other_file:
        spool, held_out, left_out = _Spool(file, header), _Spool(other_file, header), 0
        if holds_out:
            for training_rows, held_out_rows in split(source):
                spool.add([training_rows])
                held_out.add([held_out_rows])
        else:
            spool.add(source.rows(False, most or ALL_ROWS))
            left_out = source.left_out
            held_out.add(source.rows(True, most_held_out or ALL_ROWS))
        spool.finish()
        held_out.finish()
        if not spool.transitions:
            raise UserError(f"{source.name} holds no transitions to learn from.")
        _fill(spool, memory := make_memory(spool.length))
        _fill(held_out, validation := make_pool(most_held_out or held_out.length))
    if (total := spool.length + left_out) > _room(memory):
        log.warning(
            f"{source.name} has {total:,} rows, and memory.capacity={memory.capacity:,}: "
            f"keeping the newest {_room(memory):,}."
        )
    log.info(
        f"Loaded {len(memory):,} transitions and {len(validation):,} for validation from "
        f"{source.name}, with {source.gaps} {'gap' if source.gaps == 1 else 'gaps'}."
    )
    return memory, validation
