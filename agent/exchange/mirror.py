"""`memory.sqlite=`: the exported database, kept up to date during a run."""

import logging
import sqlite3
import time
from contextlib import closing

import numpy as np

from agent.core import files, sqlite_file
from agent.core.errors import UserError
from agent.exchange import database, schema
from agent.exchange.experience import Experience
from agent.exchange.schema import Lane

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_BATCHES = 2


class Mirror:
    """The memory is the truth, and each transaction brings the database level with it."""

    @staticmethod
    def check(text: str, run_id: str) -> None:
        """Refuse a path that cannot be written, or that holds anything but this run's database."""
        path = files.output_path(text, "memory.sqlite", database.SUFFIXES)
        sqlite_file.require_own_companions(path)
        if path.exists() and not database.is_empty(path):
            with closing(database.Database(path)) as existing:
                if existing.meta.get("run_id") != run_id:
                    raise UserError(
                        f"memory.sqlite={text} belongs to another run. Choose a new file; "
                        "memory.load= starts from an old one."
                    )

    def __init__(self, path: str, run_id: str, experience: Experience) -> None:
        self._path = path
        self._experience = experience
        self._run_id = run_id
        self._lanes = schema.lanes(experience)
        self._file = sqlite_file.Growing(path)
        # By lane, the first time step whose return or priority may be missing. None at first.
        self._unsettled: list[int] | None = None
        self._written: list[int] = []
        self._failed = False
        self.sync(refresh=True)

    def sync_if_due(self) -> None:
        if time.monotonic() - self._synced_at >= _SECONDS_BETWEEN_BATCHES:
            self.sync()

    def sync(self, refresh: bool = False) -> None:
        """Write the new rows. With `refresh`, also bring every old row's priority up to date."""
        if self._failed:
            return
        try:
            with self._file.transaction() as connection:
                if self._unsettled is None:
                    self._create_if_empty(connection)
                unsettled = [self._catch_up(connection, lane, refresh) for lane in self._lanes]
            self._unsettled = unsettled
            self._written = [lane.memory.time_steps.stop for lane in self._lanes]
        except sqlite3.Error as error:
            if sqlite_file.is_busy(error):
                log.warning("Another program is writing to %s. Its update is put off.", self._path)
            else:
                text = (
                    "Warning: %s cannot be written (%s). The run goes on; a resume catches it up."
                )
                log.warning(text, self._path, error)
                self._failed = True
        self._synced_at = time.monotonic()

    def close(self) -> None:
        self._file.close()

    def _create_if_empty(self, connection: sqlite3.Connection) -> None:
        experience = self._experience
        if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            schema.create(connection, experience.header, schema.about(experience, self._run_id))
        gamma = experience.training.gamma
        connection.execute("UPDATE meta SET value = ? WHERE key = 'gamma'", [gamma])

    def _catch_up(self, connection: sqlite3.Connection, lane: Lane, refresh: bool) -> int:
        """Bring one emulator's rows up to date. Returns its first time step that may yet change.

        A row's return is known only when its episode has ended, and its priority `n_step` late.
        """
        held = lane.memory.time_steps
        base, chunk_rows = lane.id_at(0), self._experience.header.chunk_rows
        # Rows that were evicted, and after a resume the rows from beyond the snapshot.
        for start, stop in ((0, held.start), (held.stop, schema.IDS_PER_EMULATOR)):
            connection.execute(
                "DELETE FROM states WHERE id >= ? AND id < ?", (base + start, base + stop)
            )
        # The rows from `stale` up to `written` are in the database, and may be out of date.
        if self._unsettled is None:  # an earlier start of the run may have left some
            low, high = connection.execute(
                "SELECT min(id), max(id) FROM states WHERE id >= ? AND id < ?",
                (base, base + held.stop),
            ).fetchone()
            there = held[:0] if low is None else range(low - base, high - base + 1)
            schema.insert(connection, lane, range(held.start, there.start), chunk_rows)
            written, stale = there.stop, there.start
        else:
            written = max(self._written[lane.emulator], held.start)
            stale = held.start if refresh else max(self._unsettled[lane.emulator], held.start)
        with_return = int((~np.isnan(schema.returns(lane, stale))).sum())
        # A long game's open rows are left alone until their return is known.
        recent = max(written - lane.memory.n_step, stale)
        settled = recent if refresh or self._unsettled is None else min(stale + with_return, recent)
        for time_steps in (range(stale, settled), range(recent, written)):
            schema.refresh(connection, lane, time_steps)
        schema.insert(connection, lane, range(written, held.stop), chunk_rows)
        return min(stale + with_return, max(held.stop - lane.memory.n_step, stale))
