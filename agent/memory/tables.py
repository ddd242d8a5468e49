"""Any memory's steps as one SQLite or CSV table. docs/memory.md has the format."""

import csv
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from agent.core import files
from agent.memory import checks, packing
from agent.memory.replay import Replay

FORMAT_VERSION = 1
LARGEST_FILE = 4 * 10**9
_CHUNK = 256
_TRUTH = {"true": "1", "false": "0"}


def _fields(memory: Replay) -> dict[str, Any]:
    marks = {name: np.zeros((), bool) for name in ("first", "terminated")}
    step = {
        "obs": memory.frame_blanks,
        "action": memory.action_blanks,
        "reward": np.zeros((), np.float32),
    }
    return step | marks | {"next_obs": memory.frame_blanks, "extras": memory.extras}


def _named(tree: Any) -> dict[str, np.ndarray]:
    return {".".join(map(str, path)): leaf for path, leaf in packing.leaves(tree)}


def _is_csv(path: Path) -> bool:
    if path.suffix.lower() not in (".csv", ".sqlite", ".sqlite3", ".db"):
        raise ValueError(f"{path} must end in .csv or .sqlite")
    return path.suffix.lower() == ".csv"


def _csv_names(name: str, blank: np.ndarray) -> list[str]:
    return [f"{name}[{at}]" for at in range(blank.size)] if blank.ndim else [name]


def write_table(memory: Replay, path: str | os.PathLike[str]) -> int:
    """Write one line per step, each environment's in order. Returns their number."""
    path, blanks, count = Path(path), _named(_fields(memory)), 0
    as_csv = _is_csv(path)
    with memory.lock, files.whole_file(path) as scratch:
        chunks = (_named(chunk).values() for chunk in memory.steps(_CHUNK))
        lines = (line for chunk in chunks for line in zip(*chunk, strict=True))
        if as_csv:
            with scratch.open("w", newline="", encoding="utf-8") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(["format_version", FORMAT_VERSION])
                writer.writerow(
                    each for name, blank in blanks.items() for each in _csv_names(name, blank)
                )
                for line in lines:
                    writer.writerow(str(n) for cell in line for n in np.ravel(cell * np.uint8(1)))
                    count += 1
            return count
        with closing(sqlite3.connect(scratch)) as connection, connection:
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
    with closing(sqlite3.connect(files.sqlite_uri(path), uri=True)) as connection:
        _require_known(connection.execute("PRAGMA user_version").fetchone()[0])
        query = f"SELECT {', '.join(map(_quoted, blanks))} FROM steps ORDER BY rowid"
        for line in connection.execute(query):
            yield [_from_cell(cell) for cell in line]


def _csv_lines(path: Path, blanks: dict[str, np.ndarray]) -> Iterator[list[Any]]:
    with path.open(encoding="utf-8-sig") as file:
        for header in file:  # past any title
            if header.lower().strip('" ').startswith("format_version"):
                _require_known(int("".join(filter(str.isdigit, header)) or 1))
            if "terminated" in header.lower() and "reward" in header.lower():
                break
        else:
            raise ValueError("it has no line that names the columns")
        lines = csv.reader(
            chain([header], file), delimiter=max(",;\t|", key=header.count), skipinitialspace=True
        )
        places = {name.strip().lower(): at for at, name in enumerate(next(lines))}
        wanted = [_csv_names(name.lower(), blank) for name, blank in blanks.items()]
        if missing := [name for names in wanted for name in names if name not in places]:
            raise ValueError(f"it has no column {missing[0]}")
        for line in (line for line in lines if "".join(line).strip()):
            cells = [cell.strip().lower().replace(",", ".") for cell in line]
            yield [[_number(cells[places[name]]) for name in names] for names in wanted]


def _number(text: str) -> float:
    text = _TRUTH.get(text, text)
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _steps(path: Path, memory: Replay) -> Iterator[dict[str, Any]]:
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
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8. Save the file as CSV UTF-8") from None
    except (ValueError, IndexError, csv.Error, sqlite3.Error) as error:
        reason = "a cell is missing" if isinstance(error, IndexError) else error
        raise ValueError(f"{path}, step {number}: {reason}. Nothing was loaded") from None


def read_table(memory: Replay, path: str | os.PathLike[str]) -> int:
    """Add a table's steps to a memory with the same fields and `envs=1`. Returns their number."""
    path = Path(path)
    if memory.envs != 1:
        raise ValueError("a table is read into a memory with envs=1")
    if path.stat().st_size > LARGEST_FILE:
        raise ValueError(f"{path} is past the limit of 4 GB")
    count, last = sum(1 for _ in _steps(path, memory)), None  # checked before anything is added
    for step in _steps(path, memory):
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
