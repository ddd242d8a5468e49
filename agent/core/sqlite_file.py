"""Opening a SQLite file that someone else may have made, for reading only."""

import os
import sqlite3
from pathlib import Path

SUFFIXES = (".sqlite", ".sqlite3", ".db")


def connect(path: Path) -> sqlite3.Connection:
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
