"""Transitions of vector observations as CSV, in MyCaffe's layout.

Each line: the observation's values, action, reward, terminated, the next observation's values.
"""

import csv
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from agent.core import files
from agent.core.errors import UserError
from agent.exchange.experience import Experience, Header, check_size, fits_float32, pieces

LARGEST_FILE = 4 * 10**9
LONGEST_LINE = 10**6
_SEPARATORS = ("\t", ";", "|", ",", " ")  # the comma late, since it may be a decimal mark
_WORDS = {"true": 1.0, "false": 0.0}


def require_vectors(header: Header) -> None:
    if not header.is_vector:
        raise UserError(f"CSV holds vector observations, and {header.env} has images. Use .sqlite.")


def export(experience: Experience, path: Path) -> int:
    """Write the training pool, one step per line."""
    require_vectors(experience.header)
    memory, written = experience.training, 0
    with files.whole_file(path) as scratch, scratch.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for env in range(memory.envs):
            for piece in pieces(memory.ticks[1:], experience.header.chunk_rows):
                column = memory.column(env, piece)
                frames = memory.column_frames(env, range(piece.start - 1, piece.stop)).astype(str)
                steps = (column.action, column.reward, column.terminal.astype(int))
                table = np.column_stack([frames[:-1], *(s.astype(str) for s in steps), frames[1:]])
                writer.writerows(table[~column.first].tolist())
                written += int((~column.first).sum())
    return written


def _number(field: str) -> float | None:
    try:
        return float(field.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _WORDS.get(field.lower())


def _split(line: str, separator: str) -> list[str]:
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    stripped = [field.strip() for field in fields]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


class CsvSource:
    def __init__(self, path: Path, header: Header) -> None:
        require_vectors(header)
        check_size(path, LARGEST_FILE)
        self.name, self.gaps, self.left_out = str(path), 0, 0
        self._header, self._size = header, header.blank.size
        self._width = 2 * self._size + 3
        self._file = path.open(encoding="utf-8-sig")
        self._separator: str | None = None
        self._heading: str | None = None
        self._decimal_marks: set[str] = set()

    def close(self) -> None:
        self._file.close()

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
        for number in count(1):
            try:
                if not (line := self._file.readline(LONGEST_LINE + 1)):
                    return
                if values := self._read(line):
                    yield values
            except UnicodeDecodeError:
                raise UserError(f"{self.name} is not UTF-8. Save the file as CSV UTF-8.") from None
            except (ValueError, csv.Error) as problem:
                place = f"{self.name}, line {number}"
                raise UserError(f"{place}: {problem}. Nothing was loaded.") from None

    def _read(self, line: str) -> list[float] | None:
        """A line's values; None for a blank line, a title or a header."""
        if len(line) > LONGEST_LINE:
            raise ValueError(f"it is longer than the limit of {LONGEST_LINE:,} characters")
        line = line.strip(" \n")
        if not line.strip('\t;|, "') or line == self._heading:
            return None
        self._separator = self._separator or self._find_separator(line)
        if self._separator is None:
            return None
        fields = _split(line, self._separator)
        if len(fields) != self._width:
            raise ValueError(
                f"found {len(fields)} fields, but {self._header.env} needs {self._width}: "
                f"{self._size} values, action, reward, terminated, {self._size} values"
            )
        return self._values(fields)

    def _find_separator(self, line: str) -> str | None:
        """None while the data has not begun. A line of mostly numbers is data, even if faulty."""
        splits = {separator: _split(line, separator) for separator in _SEPARATORS}
        found = {s: sum(_number(field) is not None for field in splits[s]) for s in _SEPARATORS}
        if found[" "] < len(splits[" "]) != self._width:  # words and numbers, as in a title
            found[" "] = 0
        fitting = [s for s in _SEPARATORS if len(splits[s]) == found[s] == self._width]
        separator = fitting[0] if fitting else max(_SEPARATORS, key=found.__getitem__)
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
        values: list[Any] = [_number(field) for field in fields]
        if not all(map(fits_float32, values)):
            column = [fits_float32(value) for value in values].index(False)
            raise ValueError(f"field {column + 1} is {fields[column][:40]!r}, not a finite number")
        self._decimal_marks.update(mark for mark in ".," if mark in "".join(fields))
        if len(self._decimal_marks) > 1:
            raise ValueError("numbers have both points and commas. Drop thousands separators")
        action, _, ended = values[self._size : -self._size]
        if action not in range(actions := len(self._header.actions)):
            raise ValueError(f"action {fields[self._size]} is not from 0 to {actions - 1}")
        if ended not in (0, 1):
            raise ValueError(f"terminated is {fields[self._size + 2]}, not 0 or 1")
        return values
