"""SQLite files: reading one that anyone may have made, and writing one at once or bit by bit."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agent.core import files
from agent.core.errors import UserError

SUFFIXES = (".sqlite", ".sqlite3", ".db")
_COMPANIONS = ("-wal", "-shm", "-journal")  # SQLite's own files beside a database
_SECONDS_TO_WAIT = 2  # for another writer


def connect(path: Path) -> sqlite3.Connection:
    """For reading only."""
    uri = path.resolve().as_uri()
    if not uri.startswith("file:///"):  # SQLite takes no host, so a UNC path's goes into the path
        uri = uri.replace("file:", "file://", 1)
    # A database left in WAL mode needs new files beside it, unless it is known not to change.
    frozen = not (os.access(path.parent, os.W_OK) or path.with_name(f"{path.name}-wal").exists())
    options = "mode=ro&immutable=1" if frozen else "mode=ro"
    connection = sqlite3.connect(f"{uri}?{options}", uri=True)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("BEGIN")  # one view, even of a database that a run is writing
    return connection


def is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """A new database, which replaces `path` only if the block succeeds."""
    _require_unused(path)
    with files.whole_file(path) as scratch, closing(sqlite3.connect(scratch)) as connection:
        try:
            connection.execute("PRAGMA journal_mode = OFF")  # a failure discards the whole file
            yield connection
            connection.commit()
        except sqlite3.OperationalError as error:
            raise OSError(f"{path} cannot be written: {error}.") from None
        for suffix in _COMPANIONS:  # a replaced database's would corrupt this one
            path.with_name(path.name + suffix).unlink(missing_ok=True)


def _require_unused(path: Path) -> None:
    """A trainer holds its database open in WAL mode, which no one else can then leave."""
    if not path.exists():
        return
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        try:
            connection.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            if is_busy(error):
                text = f"{path} is in use, perhaps by a trainer. Choose another name."
                raise UserError(text) from None


def require_own_companions(path: Path) -> None:
    files.require_own(path.parent, [path.name + each for each in _COMPANIONS])


class Growing:
    """A database that is written one transaction at a time, and that others may read meanwhile."""

    def __init__(self, path: str | Path) -> None:
        self._connection = sqlite3.connect(path, timeout=_SECONDS_TO_WAIT, isolation_level=None)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self._connection.execute("PRAGMA journal_mode = WAL")  # readers never block the writer
        self._connection.execute("PRAGMA synchronous = NORMAL")
        with self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        """Leave it as one file, which opens in a read-only folder too."""
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA journal_mode = DELETE")
        self._connection.close()
