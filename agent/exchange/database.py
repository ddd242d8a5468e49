"""Exporting a SQLite database, and reading one that its user may have edited."""

import json
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from agent.core import sqlite_file
from agent.core.errors import UserError
from agent.exchange import schema
from agent.exchange.experience import Experience, Header, Source, check_size, fits_float32

SUFFIXES = sqlite_file.SUFFIXES
LARGEST_FILE = 100 * 10**9
_PNG = b"\x89PNG\r\n\x1a\n"


def export(experience: Experience, path: Path) -> int:
    """Returns the number of rows."""
    with sqlite_file.writing(path) as connection:
        schema.create(connection, experience.header, schema.about(experience, None))
        chunk_rows = experience.header.chunk_rows
        return sum(
            schema.insert(connection, lane, lane.memory.time_steps, chunk_rows)
            for lane in schema.lanes(experience)
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be read as a database of agent: {error}.") from None


def is_empty(path: Path) -> bool:
    with _reading(path), closing(sqlite_file.connect(path)) as connection:
        return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def belongs_to(path: Path, run_id: str) -> bool:
    try:
        with closing(Database(path)) as opened:
            return bool(opened.meta.get("run_id") == run_id)
    except (UserError, OSError):
        return False


class Database:
    """A SQLite file of experience, open for reading."""

    def __init__(self, path: Path) -> None:
        check_size(path, LARGEST_FILE)
        self.path = path
        with _reading(path):
            self._connection = sqlite_file.connect(path)
        try:
            self._read_header()
        except UserError:
            self.close()
            raise

    def _read_header(self) -> None:
        # Tables, not header pragmas, mark the format, so that a dump and restore keeps it.
        tables = {
            name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        }
        ours = tables >= {"meta", "actions", "states"}
        self.meta: dict[str, Any] = dict(self.query("SELECT key, value FROM meta")) if ours else {}
        try:
            version = max(
                int(self.meta["format_version"]), next(self.query("PRAGMA user_version"))[0]
            )
            shape = (
                json.loads(self.meta["frame_shape"]) if version <= schema.FORMAT_VERSION else [1]
            )
            blank = np.broadcast_to(np.zeros((), np.uint8 if len(shape) > 1 else np.float32), shape)
            env, rules = self.meta["env"], dict(json.loads(self.meta.get("rules", "{}")))
            view = json.loads(self.meta.get("view", "null"))
        except (KeyError, ValueError, TypeError, OverflowError):
            raise UserError(f"{self.path} is not a database that agent wrote.") from None
        if version > schema.FORMAT_VERSION:
            raise UserError(f"{self.path} has a newer format (version {version}). Upgrade agent.")
        actions = [name for (name,) in self.query("SELECT name FROM actions ORDER BY action")]
        self.header = Header(env, actions, blank, rules, view)
        self.header.check(str(self.path))

    def query(self, sql: str, *values: Any) -> Iterator[Any]:
        with _reading(self.path):
            for row in self._connection.execute(sql, values):  # noqa: UP028
                yield row  # `yield from` would close the cursor late, after the connection

    def summary(self) -> dict[str, Any]:
        pools = {name: {"rows": 0, "games": 0, "gaps": 0} for name in ("training", "validation")}
        for validation, rows, games, gaps in self.query(
            """SELECT validation, count(*), total(first), total(jump > 1) FROM (
                SELECT is_validation IS 1 AS validation, first, id - lag(id) OVER (
                    PARTITION BY is_validation IS 1, emulator ORDER BY id) AS jump FROM states)
            GROUP BY validation"""
        ):
            name = "validation" if validation else "training"
            pools[name] = {"rows": rows, "games": int(games), "gaps": int(gaps)}
        return {
            "format_version": int(self.meta["format_version"]),
            "env": self.header.env,
            "step": next(self.query("SELECT max(step) FROM states"))[0],
            "pools": pools,
            "gaps": sum(pool["gaps"] for pool in pools.values()),
        }

    def close(self) -> None:
        self._connection.close()


class DatabaseSource(Database, Source):
    """The rows of an exported database, for a run whose header is `wanted`."""

    def __init__(self, path: Path, wanted: Header) -> None:
        super().__init__(path)
        self.name = str(path)
        try:
            wanted.require_same(self.header, self.name)
        except UserError:
            self.close()
            raise

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        pool = "FROM states WHERE (is_validation IS 1) = ?"
        edge = list(
            self.query(
                f"SELECT step {pool} ORDER BY step DESC LIMIT 1 OFFSET ?", validation, wanted
            )
        )
        since = edge[0][0] if edge and edge[0][0] is not None else -np.inf
        (self.left_out,) = next(
            self.query(f"SELECT count(*) {pool} AND step < ?", validation, since)
        )
        chunk: list[tuple[Any, ...]] = []
        last_id = last_emulator = None
        for row_id, emulator, *values in self.query(
            "SELECT id, emulator, frame, action, reward, score, lives, first, terminal, "
            f"is_validation {pool} AND (step < ?) IS NOT 1 ORDER BY id",
            *(validation, since),
        ):
            same_emulator = last_id is not None and emulator == last_emulator
            broken = not same_emulator or row_id - 1 != last_id
            if same_emulator and broken:
                self.gaps += 1
            last_id, last_emulator = row_id, emulator
            try:
                chunk.append(self._checked(broken, *values))
            except ValueError as problem:
                raise UserError(
                    f"{self.path}, id {row_id}: {problem}. Nothing was loaded."
                ) from None
            if len(chunk) == self.header.chunk_rows:
                yield np.array(chunk, self.header.record)
                chunk = []
        yield np.array(chunk, self.header.record)

    def _checked(self, broken: bool, *row: Any) -> tuple[Any, ...]:
        frame, action, reward, score, lives, first, terminal, validation = row
        for name, flag in (("first", first), ("terminal", terminal), ("is_validation", validation)):
            if flag not in (0, 1):
                raise ValueError(f"{name} is {flag!r}, not 0 or 1")
        actions = len(self.header.actions)
        if action not in range(actions) and not (first and action is None):
            raise ValueError(f"action {action!r} is not from 0 to {actions - 1}")
        if not fits_float32(reward) and not (first and reward is None):
            raise ValueError(f"the reward is {'NULL or NaN' if reward is None else repr(reward)}")
        notes = [value if fits_float32(value) else 0 for value in (score, lives)]
        return (self._frame(frame), action or 0, reward or 0, *notes, first or broken, terminal, 0)

    def _frame(self, stored: Any) -> Any:
        shape = self.header.blank.shape
        if not stored:
            raise ValueError("the frame is missing")
        if self.header.is_vector:
            try:
                values = json.loads(stored)
            except (ValueError, TypeError, RecursionError):
                values = None
            if (
                not isinstance(values, list)
                or len(values) != shape[0]
                or not all(map(fits_float32, values))
            ):
                raise ValueError(f"the frame is not a JSON array of {shape[0]} finite numbers")
            return values
        if not isinstance(stored, bytes) or not stored.startswith(_PNG) or len(stored) < 24:
            raise ValueError("the frame is not a PNG")
        # From the header, so that a huge picture is refused before it is unpacked.
        if (size := struct.unpack(">II", stored[16:24])[::-1]) != shape:
            raise ValueError(f"the frame's size is {size}, not {shape}")
        if (frame := cv2.imdecode(np.frombuffer(stored, np.uint8), cv2.IMREAD_GRAYSCALE)) is None:
            raise ValueError("the frame is a damaged PNG")
        return frame
