"""What `memory.load=` names, opened as a source of rows."""

from agent.checkpoint import build, snapshots
from agent.core import files
from agent.core.errors import UserError
from agent.exchange import csv_file, database
from agent.exchange.experience import Header, MemorySource, Source


def open_source(text: str, header: Header) -> Source:
    path = files.user_path(text)
    if path.is_file() and path.suffix.lower() in database.SUFFIXES:
        return database.DatabaseSource(path, header)
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return csv_file.CsvSource(path, header)
    if path.suffix and text != "latest" and not path.is_dir():
        problem = "is not a .sqlite or .csv file" if path.exists() else "does not exist"
        raise UserError(f"memory.load={text} {problem}. Name a run, snapshot, .sqlite or .csv.")

    def read(snapshot: snapshots.Snapshot) -> Source:
        header.require_same(build.header(snapshot.settings, snapshot.info), text)
        return MemorySource(text, snapshot.experience())

    return snapshots.read_whole(text, "memory.load", read)
