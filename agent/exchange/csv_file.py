"""Transitions of vector observations as CSV, in MyCaffe's layout.

Each line: the observation's values, action, reward, terminated, the next observation's values.
A file that is read may have a header that says otherwise.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agent.core import delimited
from agent.core.errors import UserError
from agent.envs.actions import MOST_ACTIONS
from agent.exchange import csv_columns, observed
from agent.exchange.experience import Experience, Header, Source, check_size, fits_float32, pieces
from agent.memory import Replay


def require_vectors(header: Header) -> None:
    if not header.is_vector:
        raise UserError(f"CSV holds vector observations, and {header.env} has images. Use .sqlite.")


def export(experience: Experience, path: Path) -> int:
    """Write one step per line."""
    require_vectors(experience.header)
    pools, header = map(experience.pool, experience.exported_pools), experience.header
    return delimited.write(path, (line for pool in pools for line in _lines(pool, header)))


def _lines(memory: Replay, header: Header) -> Iterator[list[str]]:
    for env in range(memory.envs):
        for piece in pieces(memory.time_steps[1:], header.chunk_rows):
            column = memory.column(env, piece)
            frames = memory.column_frames(env, range(piece.start - 1, piece.stop)).astype(str)
            steps = (column.action, column.reward, column.terminal.astype(int))
            table = np.column_stack([frames[:-1], *(s.astype(str) for s in steps), frames[1:]])
            yield from table[~column.first].tolist()


class _Step(NamedTuple):
    observation: list[float]
    action: int
    reward: float
    terminated: bool
    next_observation: list[float]
    truncated: bool
    first: bool


def spaces(path: Path) -> observed.Spaces:
    """As many numbers as the header names, and the actions up to the largest in the file."""
    samples, largest = [], 0
    for step in _Steps(path, None):
        samples = [np.array(step.observation)]
        largest = max(largest, step.action)
    return observed.spaces_like(str(path), samples, largest)


class CsvSource(Source):
    """The steps of a CSV file, for a run with this `header`."""

    def __init__(self, path: Path, header: Header) -> None:
        require_vectors(header)
        self.name = str(path)
        self._header = header
        self._steps = _Steps(path, header)

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        """A line continues the one before when it starts from that line's next observation."""
        chunk = []
        last: list[float] | None = None
        score = 0.0
        for step in [] if validation else self._steps:
            if step.first or step.observation != last:
                score = 0.0
                chunk.append((step.observation, 0.0, 0.0, score, 0, True, False, 0))
            score += step.reward
            frame = step.next_observation
            chunk.append((frame, step.action, step.reward, score, 0, False, step.terminated, 0))
            last = None if step.terminated or step.truncated else frame
            if len(chunk) >= self._header.chunk_rows:
                yield np.array(chunk, self._header.record)
                chunk = []
        yield np.array(chunk, self._header.record)


class _Steps:
    """A file's lines as steps. With no `header` of a run, the file's own header must say it all."""

    def __init__(self, path: Path, header: Header | None) -> None:
        check_size(path, delimited.LARGEST_FILE)
        self._path = path
        self._reader = delimited.Reader(path)
        self._env = header.env if header else "the first line"
        self._actions = len(header.actions) if header else MOST_ACTIONS
        size = header.blank.size if header else None
        with self._naming_the_line():
            self._reader.read_head(csv_columns.is_header)
            if self._reader.header:
                self._columns = csv_columns.from_header(self._reader.header, size)
            elif size:
                self._columns = csv_columns.by_position(size)
            else:
                self._columns = csv_columns.by_position(self._size_by_position())

    def _size_by_position(self) -> int:
        """That of `export`, which writes no header."""
        width = len(next(self._reader.rows(), ()))
        if width < csv_columns.by_position(1).width or width % 2 == 0:
            raise ValueError(
                "with no env, a first line must name the columns, as in "
                "x,y,action,reward,terminated,next_x,next_y"
            )
        return (width - 3) // 2

    @contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except ValueError as problem:
            place = f"{self._path}, line {self._reader.line}"
            raise UserError(f"{place}: {problem}. Nothing was loaded.") from None

    def __iter__(self) -> Iterator[_Step]:
        with self._naming_the_line():
            yield from map(self._step, self._reader.rows())

    def _step(self, cells: list[str]) -> _Step:
        columns, size = self._columns, len(self._columns.observation)
        if self._reader.header:
            cells = cells + [""] * (columns.width - len(cells))  # the last may be empty notes
        if len(cells) != columns.width:
            raise ValueError(
                f"found {len(cells)} fields, but {self._env} needs {columns.width}: "
                f"{size} values, action, reward, terminated, {size} values"
            )
        observation = self._floats(cells, columns.observation)
        action, reward = self._floats(cells, [columns.action, columns.reward])
        if action not in range(self._actions):
            raise ValueError(f"action {cells[columns.action]} is not from 0 to {self._actions - 1}")
        ended = self._flag(cells, columns.terminated, "terminated")
        truncated = self._flag(cells, columns.truncated, "truncated")
        return _Step(
            observation,
            int(action),
            reward,
            ended and not (truncated and columns.done_when_truncated),
            self._floats(cells, columns.next_observation),
            truncated,
            self._flag(cells, columns.first, "first"),
        )

    def _floats(self, cells: list[str], columns: list[int]) -> list[float]:
        values = self._reader.numbers(cells, columns)
        if not fits_float32(largest := max(values, key=abs)):
            column = columns[values.index(largest)]
            raise ValueError(f"field {column + 1} is {cells[column][:40]!r}, too large for 32 bits")
        return values

    def _flag(self, cells: list[str], column: int | None, name: str) -> bool:
        if column is None:
            return False
        (value,) = self._reader.numbers(cells, [column])
        if value not in (0, 1):
            raise ValueError(f"{name} is {cells[column]}, not 0 or 1")
        return value == 1
