"""The one reader and writer of CSV files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from agent.core import files

LARGEST_FILE, LONGEST_LINE = 4 * 10**9, 10**6
SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # the comma late, since it may be a decimal mark
_FEWEST_COLUMNS = 3  # a line with fewer cells is a title
_MOST_TITLE_LINES = 1000
_WORDS = {"true": 1, "false": 0}
_MISSING = re.compile(r"n/?a|<na>|null|none|nil|-+|\?|\.|#.*[!?a]", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")
_VERSION = re.compile(r"\W*format_version\W+(\d+)", re.IGNORECASE)
_INDEX = re.compile(r"|unnamed: 0|index", re.IGNORECASE)  # what pandas and R call their row numbers


def write(path: Path, rows: Iterable[Iterable[Any]]) -> int:
    """Returns the number of rows."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with files.whole_file(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        return sum(writer.writerow(row) > 0 for row in rows)


def split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell past the library's limit, as under another separator than the line's
        return [line]
    cells = [each.strip() for each in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def number(cell: str) -> float | None:
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        return int(text) if text.lstrip("-").isdecimal() and text != "-0" else float(text)
    except ValueError:
        return _WORDS.get(cell.lower())


def _is_numbering(cells: list[str]) -> bool:
    """Whether it is the header that pandas gives columns with no names."""
    names = cells[1:] if _INDEX.fullmatch(cells[0]) else cells
    return names == [str(column) for column in range(len(names))]


def _values_in(cells: list[str]) -> int:
    return sum(number(cell) is not None or bool(_MISSING.fullmatch(cell)) for cell in cells)


def _separator_of_data(line: str) -> str | None:
    """None unless the line is mostly numbers, which makes it data even if it is faulty."""
    fits = {}
    for separator in _SEPARATORS:
        found = _values_in(cells := split(line, separator))
        is_clean = found == len(cells)
        # Words among numbers, with only spaces between them, are a title.
        is_data = is_clean or (separator != " " and 2 * found > len(cells))
        if is_data and len(cells) >= _FEWEST_COLUMNS:
            fits[separator] = is_clean, found
    return max(fits, key=fits.__getitem__, default=None)


class Reader:
    """A table of numbers, perhaps below a title, a line with its version, and a header.

    Each fault is a ValueError, and `line` says where it is.
    """

    def __init__(self, path: Path, longest_line: int = LONGEST_LINE) -> None:
        self._path = path
        self._longest = longest_line
        self.line = 0
        self.separator = ","
        self.version: int | None = None
        self.header: list[str] = []  # in lower case. Empty if there is none
        self._header_text = ""
        self._first_data_line = 0
        self._has_index = False
        self._marks: set[str] = set()  # that some number has shown to be decimal marks
        self._doubts: dict[str, tuple[int, str]] = {}  # by mark: a cell that may have thousands

    def read_head(self, is_header: Callable[[list[str]], bool]) -> None:
        """Find the header and the first line of data. `is_header` knows some columns' names."""
        above: dict[int, str] = {}
        for text in self._lines():
            if version := _VERSION.match(text):
                self.version = int(version[1])
                continue
            if separator := _separator_of_data(text):
                self.separator = separator
                self._first_data_line = self.line
                self._look_above(above | {self.line: text}, len(split(text, separator)))
                return
            known = [each for each in _SEPARATORS if is_header(split(text.lower(), each))]
            if known:
                # Names may hold spaces, so a space separates them only if nothing else does.
                self.separator = max(known, key=lambda each: (each != " ", len(split(text, each))))
                self._take_header(self.line, text)
                return
            above[self.line] = text
            if len(above) > _MOST_TITLE_LINES:
                raise ValueError("it has no header and no line of numbers so far")
        self._first_data_line = self.line

    def _look_above(self, lines: dict[int, str], width: int) -> None:
        """The first line that is as wide as the data is a header, or else faulty data."""
        for line, text in lines.items():
            cells = split(text, self.separator)
            are_names = len(set(cells)) == len(cells) and 2 * _values_in(cells) <= len(cells)
            if len(cells) == width and (are_names or _is_numbering(cells)):
                self._take_header(line, text)
                return
            if len(cells) == width:
                self._first_data_line = line
                return

    def _take_header(self, line: int, text: str) -> None:
        self.line = line
        self._header_text = text
        self._first_data_line = line + 1
        names = split(text.lower(), self.separator)
        self._has_index = bool(_INDEX.fullmatch(names[0]))
        self.header = names[1:] if self._has_index else names

    def rows(self) -> Iterator[list[str]]:
        """The cells of each line of data, without any index column. Call `read_head` first."""
        for text in self._lines():
            if self.line >= self._first_data_line and text != self._header_text:
                cells = split(text, self.separator)
                yield cells[1:] if self._has_index else cells
        for mark in self._doubts.keys() - self._marks:
            self.line, cell = self._doubts[mark]
            raise ValueError(
                f"the cell {cell!r} may mean {cell.replace(mark, '')} or {number(cell)}. "
                "Write numbers with no thousands separator"
            )

    def _lines(self) -> Iterator[str]:
        """Those that are not blank."""
        with self._path.open(encoding="utf-8-sig") as file:
            for line in count(1):
                self.line = line
                try:
                    text = file.readline(self._longest + 1)
                except UnicodeDecodeError:
                    raise ValueError("it is not UTF-8. Save the file as CSV UTF-8") from None
                if not text:
                    return
                if len(text) > self._longest:
                    raise ValueError(f"it is longer than the limit of {self._longest:,} characters")
                if text.strip('\t;|, "\n'):
                    yield text.strip(" \n")

    def numbers(self, cells: list[str], columns: Iterable[int]) -> list[float]:
        values = []
        for column in columns:
            value = number(cell := cells[column])
            if value is None or not abs(value) < float("inf"):
                raise ValueError(f"field {column + 1} is {cell[:40]!r}, not a finite number")
            values.append(value)
            mark = "," if "," in cell else "."
            if mark in cell and mark not in self._marks:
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
