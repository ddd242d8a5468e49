"""The SQLite format, and writing a memory's rows in it. docs/experience.md describes it."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from agent.core import privacy
from agent.core.jit import compiled
from agent.exchange.experience import PADDING, Experience, Header, pieces
from agent.memory import Replay

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"AGNT")
IDS_PER_EMULATOR = 10**12
_CHUNK = 4096

_TABLES = (
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value)",
    "CREATE TABLE actions (action INTEGER PRIMARY KEY, name TEXT NOT NULL)",
    """CREATE TABLE states (
    id INTEGER PRIMARY KEY,  -- consecutive along one emulator's play
    emulator INTEGER,
    step INTEGER,
    game INTEGER,
    action INTEGER,          -- that led to this frame; NULL where first
    reward REAL,             -- that came with this frame, unclipped
    score REAL,
    lives INTEGER,
    discounted_return REAL,  -- of the rewards after this frame; NULL until known
    first INTEGER,
    terminal INTEGER,
    priority REAL,           -- NULL where the row starts no transition
    is_validation INTEGER,
    frame BLOB               -- a PNG, or a JSON array of values
)""",
)


class Lane(NamedTuple):
    """One emulator's play."""

    memory: Replay
    env: int
    emulator: int
    is_validation: bool

    def id_at(self, time_step: int) -> int:
        return self.emulator * IDS_PER_EMULATOR + time_step


def lanes(experience: Experience) -> list[Lane]:
    envs = experience.training.envs
    training = [Lane(experience.training, env, env, False) for env in range(envs)]
    return [*training, Lane(experience.validation, 0, envs, True)]


def about(experience: Experience, run_id: str | None) -> dict[str, Any]:
    memory = experience.training
    return {"gamma": memory.gamma, "capacity": memory.capacity, "run_id": run_id}


def create(connection: sqlite3.Connection, header: Header, about: dict[str, Any]) -> None:
    meta = {
        "format_version": FORMAT_VERSION,
        "env": header.env,
        "frame_shape": json.dumps(header.blank.shape),
        **about,
        "rules": json.dumps(privacy.shareable(header.rules)),
        "view": json.dumps(header.view),
    }
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    for table in _TABLES:
        connection.execute(table)
    connection.executemany("INSERT INTO meta VALUES (?, ?)", meta.items())
    connection.executemany("INSERT INTO actions VALUES (?, ?)", enumerate(header.actions))


@compiled
def _discount(
    reward: np.ndarray,
    first: np.ndarray,
    terminal: np.ndarray,
    gamma: float,
    out: np.ndarray,
    last: float,
) -> float:
    """Work backwards from the last row's return, and give that of the row before the first."""
    for at in range(len(out) - 1, -1, -1):
        out[at] = last
        last = 0.0 if first[at] else reward[at] + (0.0 if terminal[at] else gamma * last)
    return last


def returns(lane: Lane, start: int) -> np.ndarray:
    """The discounted return after each time step from `start` on; NaN if it has not ended."""
    time_steps = range(start, lane.memory.time_steps.stop)
    out, last = np.empty(len(time_steps), np.float32), np.nan
    for piece in reversed(list(pieces(time_steps, _CHUNK))):
        column = lane.memory.column(lane.env, piece)
        part = out[piece.start - start : piece.stop - start]
        last = _discount(
            column.reward, column.first, column.terminal, lane.memory.gamma, part, last
        )
    return out


def encode(frames: np.ndarray) -> list[Any]:
    if frames.dtype == np.uint8:
        return [cv2.imencode(".png", frame)[1].tobytes() for frame in frames]
    return [f"[{','.join(values)}]" for values in frames.astype(str).tolist()]


def insert(connection: sqlite3.Connection, lane: Lane, time_steps: range, chunk_rows: int) -> int:
    """Returns the number of rows written."""
    before, following = connection.total_changes, returns(lane, time_steps.start)
    for piece in pieces(time_steps, chunk_rows):
        rows = _rows(lane, piece, following[piece.start - time_steps.start :][: len(piece)])
        connection.executemany(f"INSERT OR REPLACE INTO states VALUES (?{', ?' * 13})", rows)
    return connection.total_changes - before


def _rows(lane: Lane, time_steps: range, following: np.ndarray) -> Iterator[tuple[Any, ...]]:
    column = lane.memory.column(lane.env, time_steps)
    step, game, score, lives = column.notes.T
    action = np.where(column.first, np.nan, column.action)  # SQLite stores NaN as NULL
    numbers: tuple[np.ndarray, ...] = (step, game, action, column.reward, score, lives, following)
    numbers += (column.first, column.terminal, column.priority)
    frames = encode(lane.memory.column_frames(lane.env, time_steps))
    for time_step, values, frame in zip(
        time_steps, np.array(numbers, float).T.tolist(), frames, strict=True
    ):
        if values[1] != PADDING:
            yield (lane.id_at(time_step), lane.emulator, *values, int(lane.is_validation), frame)


def refresh(connection: sqlite3.Connection, lane: Lane, time_steps: range) -> None:
    """Rewrite what changes after a row is added: its return and its priority."""
    following = returns(lane, time_steps.start)
    for piece in pieces(time_steps, _CHUNK):
        values = following[piece.start - time_steps.start :][: len(piece)].tolist()
        priorities = lane.memory.column(lane.env, piece).priority.tolist()
        connection.executemany(
            "UPDATE states SET discounted_return = ?, priority = ? WHERE id = ?",
            zip(values, priorities, map(lane.id_at, piece), strict=True),
        )
