"""Transitions of vector observations as CSV, in MyCaffe's layout.

Each line: the observation's values, action, reward, terminated, the next observation's values.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from agent.core import delimited
from agent.core.errors import UserError
from agent.exchange.experience import Experience, Header, check_size, fits_float32, pieces


def require_vectors(header: Header) -> None:
    if not header.is_vector:
        raise UserError(f"CSV holds vector observations, and {header.env} has images. Use .sqlite.")


def export(experience: Experience, path: Path) -> int:
    """Write the training pool, one step per line."""
    require_vectors(experience.header)
    return delimited.write(path, _steps(experience))


def _steps(experience: Experience) -> Iterator[list[str]]:
    memory = experience.training
    for env in range(memory.envs):
        for piece in pieces(memory.ticks[1:], experience.header.chunk_rows):
            column = memory.column(env, piece)
            frames = memory.column_frames(env, range(piece.start - 1, piece.stop)).astype(str)
            steps = (column.action, column.reward, column.terminal.astype(int))
            table = np.column_stack([frames[:-1], *(s.astype(str) for s in steps), frames[1:]])
            yield from table[~column.first].tolist()


class CsvSource:
    def __init__(self, path: Path, header: Header) -> None:
        require_vectors(header)
        check_size(path, delimited.LARGEST_FILE)
        self.name, self.gaps, self.left_out = str(path), 0, 0
        self._header, self._size = header, header.blank.size
        self._width = 2 * self._size + 3
        self._reader = delimited.Reader(path)
        self._heading: str | None = None

    def close(self) -> None:
        """The file is open only while its rows are read."""

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        """A line continues the one before when it starts from that line's next observation."""
        size, chunk = self._size, []
        last: list[float] | None = None
        score = 0.0
        for values in [] if validation else self._lines():
            observation, (action, reward, ended) = values[:size], values[size:-size]
            if observation != last:
                score = 0.0
                chunk.append((observation, 0.0, 0.0, score, 0, True, 0.0, 0))
            score += reward
            chunk.append((values[-size:], action, reward, score, 0, False, ended, 0))
            last = None if ended else values[-size:]
            if len(chunk) >= self._header.chunk_rows:
                yield np.array(chunk, self._header.record)
                chunk = []
        yield np.array(chunk, self._header.record)

    def _lines(self) -> Iterator[list[float]]:
        try:
            yield from map(self._values, self._reader.rows(self._is_data))
        except ValueError as problem:
            place = f"{self.name}, line {self._reader.line}"
            raise UserError(f"{place}: {problem}. Nothing was loaded.") from None

    def _is_data(self, line: str) -> bool:
        self._reader.separator = self._reader.separator or self._find_separator(line) or ""
        return bool(self._reader.separator) and line != self._heading

    def _find_separator(self, line: str) -> str | None:
        """None while the data has not begun. A line of mostly numbers is data, even if faulty."""
        splits = {separator: delimited.split(line, separator) for separator in delimited.SEPARATORS}
        found = {
            s: sum(delimited.number(field) is not None for field in splits[s])
            for s in delimited.SEPARATORS
        }
        if found[" "] < len(splits[" "]) != self._width:  # words and numbers, as in a title
            found[" "] = 0
        fitting = [s for s in delimited.SEPARATORS if len(splits[s]) == found[s] == self._width]
        separator = fitting[0] if fitting else max(delimited.SEPARATORS, key=found.__getitem__)
        fields = splits[separator]
        numbered_header = fields == [str(column) for column in range(self._width)]
        if 2 * found[separator] > max(len(fields), 2) and not numbered_header:
            return separator
        for fields in splits.values():
            if len(fields) == self._width:
                self._check_heading(fields)
                self._heading = line
        return None

    def _check_heading(self, names: list[str]) -> None:
        """Columns are read by position, so a header that shows another order must not pass."""
        patterns = ("actions?", "rewards?", "terminated|terminals?|dones?")
        for wanted, pattern in enumerate(patterns, self._size):
            for column, name in enumerate(names):
                if re.fullmatch(pattern, name.lower()) and column != wanted:
                    raise ValueError(f"{name} is column {column + 1}, but must be {wanted + 1}")

    def _values(self, fields: list[str]) -> list[float]:
        if len(fields) != self._width:
            raise ValueError(
                f"found {len(fields)} fields, but {self._header.env} needs {self._width}: "
                f"{self._size} values, action, reward, terminated, {self._size} values"
            )
        values = self._reader.numbers(fields, range(self._width))
        if not fits_float32(largest := max(values, key=abs)):
            column = values.index(largest)
            raise ValueError(
                f"field {column + 1} is {fields[column][:40]!r}, too large for 32 bits"
            )
        action, _, ended = values[self._size : -self._size]
        if action not in range(actions := len(self._header.actions)):
            raise ValueError(f"action {fields[self._size]} is not from 0 to {actions - 1}")
        if ended not in (0, 1):
            raise ValueError(f"terminated is {fields[self._size + 2]}, not 0 or 1")
        return values
