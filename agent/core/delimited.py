"""The one reader and writer of CSV files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from agent.core import files

LARGEST_FILE, LONGEST_LINE = 4 * 10**9, 10**6
SEPARATORS = ("\t", ";", "|", ",", " ")  # the comma late, since it may be a decimal mark
_WORDS = {"true": 1, "false": 0}
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")


def write(path: Path, rows: Iterable[Iterable[Any]]) -> int:
    """Returns the number of rows."""
    with files.whole_file(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        return sum(writer.writerow(row) > 0 for row in rows)


def split(line: str, separator: str) -> list[str]:
    cells = [
        each.strip()
        for each in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def number(cell: str) -> float | None:
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return int(text) if text.lstrip("-").isdecimal() and text != "-0" else float(text)
    except ValueError:
        return _WORDS.get(cell.lower())


class Reader:
    """Rows of numbers. Each fault is a ValueError, and `line` says where it is."""

    def __init__(self, path: Path, longest_line: int = LONGEST_LINE) -> None:
        self._path, self._longest = path, longest_line
        self.line, self.separator = 0, ""
        self._marks: set[str] = set()  # that some number has shown to be decimal marks
        self._doubts: dict[str, tuple[int, str]] = {}  # by mark: a cell that may have thousands

    def rows(self, is_data: Callable[[str], bool]) -> Iterator[list[str]]:
        """`is_data` sees each line that is not blank. It sets `separator` before the first row."""
        with self._path.open(encoding="utf-8-sig") as file:
            for self.line in count(1):
                try:
                    if not (text := file.readline(self._longest + 1)):
                        break
                    if len(text) > self._longest:
                        raise ValueError(
                            f"it is longer than the limit of {self._longest:,} characters"
                        )
                    if text.strip('\t;|, "\n') and is_data(text := text.strip(" \n")):
                        yield split(text, self.separator)
                except UnicodeDecodeError:
                    raise ValueError("it is not UTF-8. Save the file as CSV UTF-8") from None
                except csv.Error as error:
                    raise ValueError(error) from None
        for mark in self._doubts.keys() - self._marks:
            self.line, cell = self._doubts[mark]
            raise ValueError(
                f"the cell {cell!r} may mean {cell.replace(mark, '')} or {number(cell)}. "
                "Write numbers with no thousands separator"
            )

    def numbers(self, cells: list[str], columns: Iterable[int]) -> list[float]:
        values = []
        for column in columns:
            value = number(cell := cells[column])
            if value is None or not abs(value) < float("inf"):
                raise ValueError(f"field {column + 1} is {cell[:40]!r}, not a finite number")
            values.append(value)
            if (mark := "," if "," in cell else "." * ("." in cell)) and mark not in self._marks:
                self._note_mark(mark, cell)
        return values

    def _note_mark(self, mark: str, cell: str) -> None:
        if _THOUSANDS.fullmatch(cell) and (mark == "," or self.separator == ";"):
            self._doubts.setdefault(mark, (self.line, cell))
        else:
            self._marks.add(mark)
        if len(self._marks | self._doubts.keys()) > 1:
            raise ValueError(
                f"numbers have both points and commas, as in the cell "
                f"{self._doubts.get(',', (0, cell))[1]!r}. Drop thousands separators"
            )
