"""Any memory's steps as one SQLite or CSV table. docs/memory.md has the format."""

import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from agent.core import delimited, sqlite_file
from agent.memory import checks, packing
from agent.memory.replay import Replay

FORMAT_VERSION = 1
_CHUNK = 256
_LONGEST_HEADER = 10**8  # characters. A screen has a column for each of its bytes
_OBS = re.compile(r"obs([.\[].*)?")


def _fields(memory: Replay) -> dict[str, Any]:
    marks = {name: np.zeros((), bool) for name in ("first", "terminated")}
    step = {
        "obs": memory.fields.frame,
        "action": memory.fields.action,
        "reward": np.zeros((), np.float32),
    }
    return step | marks | {"next_obs": memory.fields.frame, "extras": memory.fields.extras}


def _named(tree: Any) -> dict[str, np.ndarray]:
    return {".".join(map(str, path)): leaf for path, leaf in packing.leaves(tree)}


def _is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (*delimited.SUFFIXES, *sqlite_file.SUFFIXES):
        raise ValueError(f"{path} must end in .csv, .tsv or .sqlite")
    return path.suffix.lower() in delimited.SUFFIXES


def _csv_names(name: str, blank: np.ndarray) -> list[str]:
    return [f"{name}[{at}]" for at in range(blank.size)] if blank.ndim else [name]


def _csv_texts(value: np.ndarray) -> list[str]:
    numbers = value.astype(np.uint8) if value.dtype == bool else value
    return [str(each) for each in np.ravel(numbers)]


def write_table(memory: Replay, path: str | os.PathLike[str]) -> int:
    """Write one line per step, each environment's in order. Returns their number."""
    path, blanks = Path(path), _named(_fields(memory))
    with memory.lock:
        chunks = (_named(chunk).values() for chunk in memory.steps(_CHUNK))
        lines = (line for chunk in chunks for line in zip(*chunk, strict=True))
        if _is_csv(path):
            names = [each for name, blank in blanks.items() for each in _csv_names(name, blank)]
            head: list[list[Any]] = [["format_version", FORMAT_VERSION], names]
            rows = ([text for cell in line for text in _csv_texts(cell)] for line in lines)
            return delimited.write(path, chain(head, rows)) - len(head)
        with sqlite_file.writing(path) as connection:
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            connection.execute(f"CREATE TABLE steps ({', '.join(map(_quoted, blanks))})")
            cells = ([_to_cell(cell) for cell in line] for line in lines)
            return connection.executemany(
                f"INSERT INTO steps VALUES (?{', ?' * (len(blanks) - 1)})", cells
            ).rowcount


def _quoted(name: str) -> str:
    return "`{}`".format(name.replace("`", "``"))


def _to_cell(value: np.ndarray) -> Any:
    if value.ndim > 1 and value.dtype == np.uint8:
        return value.tobytes()
    return json.dumps(value.tolist()) if value.ndim else value.item()


def _from_cell(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return np.frombuffer(cell, np.uint8)
    return json.loads(cell) if isinstance(cell, str) else cell


def _require_known(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"it has a newer format (version {version}). Upgrade agent")


def _sqlite_lines(path: Path, blanks: dict[str, np.ndarray]) -> Iterator[list[Any]]:
    with closing(sqlite_file.connect(path)) as connection:
        _require_known(connection.execute("PRAGMA user_version").fetchone()[0])
        query = f"SELECT {', '.join(map(_quoted, blanks))} FROM steps ORDER BY rowid"
        for line in connection.execute(query):
            yield [_from_cell(cell) for cell in line]


def _is_header(names: list[str]) -> bool:
    return {"reward", "first", "terminated"} <= set(names)


def _csv_lines(path: Path, blanks: dict[str, np.ndarray]) -> Iterator[list[Any]]:
    wanted = [_csv_names(name.lower(), blank) for name, blank in blanks.items()]
    reader = delimited.Reader(path, delimited.LONGEST_LINE + 50 * sum(map(len, wanted)))
    reader.read_head(_is_header)
    _require_known(reader.version or FORMAT_VERSION)
    if not (header := reader.header):
        raise ValueError("it has no line that names the columns")
    places, counts = {name: at for at, name in enumerate(header)}, Counter(header)
    for name in chain(*wanted):
        if counts[name] != 1:
            raise ValueError(f"it has {'more than one' if counts[name] else 'no'} column {name}")
    for cells in reader.rows():
        if len(cells) > len(header):
            raise ValueError(f"the cell {cells[len(header)][:40]!r} is past the last column")
        yield [reader.numbers(cells, [places[name] for name in names]) for names in wanted]


def steps(path: Path, memory: Replay) -> Iterator[dict[str, Any]]:
    fields, number = _fields(memory), 1
    blanks = _named(fields)
    try:
        for line in (_csv_lines if _is_csv(path) else _sqlite_lines)(path, blanks):
            cells = zip(blanks.items(), line, strict=True)
            yield packing.mapped(
                fields,
                (checks.cast(n, np.reshape(cell, (1, *b.shape)), 1, b) for (n, b), cell in cells),
            )
            number += 1
    except (ValueError, IndexError, sqlite3.Error) as error:
        reason = "a cell is missing" if isinstance(error, IndexError) else error
        raise ValueError(f"{path}, step {number}: {reason}. Nothing was loaded") from None


def observation_leaves(path: Path) -> list[tuple[list[str | int], np.ndarray]]:
    """The path and the zeros of each array in a table's observations. CSV knows only sizes."""
    if _is_csv(path):
        (reader := delimited.Reader(path, _LONGEST_HEADER)).read_head(_is_header)
        sizes = Counter(re.sub(r"\[\d+\]$", "", name) for name in reader.header)
        cells = {n: np.zeros(() if n in reader.header else size) for n, size in sizes.items()}
    else:
        with closing(sqlite_file.connect(path)) as connection:
            cursor = connection.execute("SELECT * FROM steps")
            names, first = [column[0] for column in cursor.description], cursor.fetchone() or ()
        cells = {
            name: np.asarray(_from_cell(cell)) for name, cell in zip(names, first, strict=False)
        }
    return [
        ([int(key) if key.isdigit() else key for key in name.split(".")[1:]], np.zeros(cell.shape))
        for name, cell in cells.items()
        if _OBS.fullmatch(name)
    ]


def is_table(path: Path) -> bool:
    """Whether `write_table` made it, as far as its start shows."""
    try:
        if _is_csv(path):
            (reader := delimited.Reader(path, _LONGEST_HEADER)).read_head(_is_header)
            is_ours = _is_header(reader.header) and any(map(_OBS.fullmatch, reader.header))
            return reader.version is not None or is_ours
        with closing(sqlite_file.connect(path)) as connection:
            return bool(
                connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'steps'").fetchone()
            )
    except (ValueError, sqlite3.Error):
        return False


def read_table(memory: Replay, path: str | os.PathLike[str]) -> int:
    """Add a table's steps to a memory with the same fields and `envs=1`. Returns their number."""
    path = Path(path)
    if memory.envs != 1:
        raise ValueError("a table is read into a memory with envs=1")
    if path.stat().st_size > delimited.LARGEST_FILE:
        raise ValueError(f"{path} is past the limit of 4 GB")
    count, last = sum(1 for _ in steps(path, memory)), None  # checked before anything is added
    for step in steps(path, memory):
        before, after = (
            [leaf.tobytes() for _, leaf in packing.leaves(step[side])]
            for side in ("obs", "next_obs")
        )
        if step["first"][0] or before != last:
            memory.restart(step["obs"])
        memory.add(
            step["next_obs"],
            step["action"],
            step["reward"],
            [False],
            step["terminated"],
            extras=step["extras"],
        )
        last = after
    memory.end_games()
    return count
