"""Rows of text for a terminal, a spreadsheet or a paper. Whatever a cell holds stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

Rows = Sequence[Sequence[str]]
TERMINAL_WIDTH = 120
_GAP = 3
_LEAST_LATEX_COLUMN, _LEAST_LATEX_HEADING, _LONGEST_LATEX_CELL = 6, 14, 32  # letters
# Each size of type, with the letters across and the lines down that a page of an article holds.
_LATEX_SIZES = (("small", 88, 32), ("footnotesize", 96, 54), ("scriptsize", 104, 66))
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{character: f"{{{character}}}" for character in "[]*"},  # which would belong to a \\ before
}


def aligned(rows: Rows, most: int | None = None) -> str:
    """Where the lines would be longer than `most`, the widest cells wrap."""
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    while most and sum(widths) + _GAP * (len(widths) - 1) > most and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    cells = (
        [
            textwrap.wrap(cell, width) if len(cell) > width else [cell]
            for cell, width in zip(row, widths, strict=True)
        ]
        for row in rows
    )
    lines = (line for row in cells for line in zip_longest(*row, fillvalue=""))
    return "\n".join((" " * _GAP).join(map(str.ljust, line, widths)).rstrip() for line in lines)


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def markdown_text(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|$~#!])", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def as_markdown(rows: Rows) -> str:
    head, *body = ([markdown_text(cell) for cell in row] for row in rows)
    rule = [":---", *["---:"] * (len(head) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *body))


def latex_text(text: str) -> str:
    """pdfLaTeX knows few characters beyond the Latin letters, so the others get their numbers."""

    def spelt(character: str) -> str:
        known = " " <= character <= "~" or ("À" <= character <= "ÿ" and character not in "ÐÞðþ")
        return _LATEX.get(character, character if known else f"(U+{ord(character):04X})")

    return re.sub(r"(^|[ \[])-(?=\d)", r"\1$-$", "".join(map(spelt, " ".join(text.split()))))


def as_latex(rows: Rows, totals: Rows, caption: str, label: str) -> str:
    """A table that needs no package, in type as small as it needs to fit a page."""
    head, *body = rows
    longest = [max(map(len, cells)) for cells in zip(*body, *totals, strict=True)]
    widths = [min(max(size, _LEAST_LATEX_COLUMN), _LONGEST_LATEX_CELL) for size in longest]
    letters, lines = sum(widths) + _GAP * len(widths), len(rows) + len(totals)
    fitting = (size for size, across, down in _LATEX_SIZES if letters <= across and lines <= down)
    columns = "".join(
        f"p{{{_LONGEST_LATEX_CELL / 2:g}em}}" if size > _LONGEST_LATEX_CELL else "r" if at else "l"
        for at, size in enumerate(longest)
    )
    stretch = 1.2 if lines <= _LATEX_SIZES[0][2] else 0.85

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    parts = [
        r"\begin{table}",
        f"\\caption{{{latex_text(caption)}}}",
        f"\\label{{{label}}}",
        f"\\centering\\{next(fitting, 'tiny')}\\smallskip",
        rf"\renewcommand{{\arraystretch}}{{{stretch}}}\setlength{{\tabcolsep}}{{0.45em}}",
        f"\\begin{{tabular}}{{{columns}}}",
    ]
    for block in filter(None, ([head], body, totals)):
        is_head = block[0] is head
        texts = (
            map(_latex_heading, row, widths) if is_head else map(latex_text, row) for row in block
        )
        parts += [r"\hline", *map(line, texts)]
    return "\n".join([*parts, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def _latex_heading(text: str, width: int) -> str:
    """On several lines, if it is wider than its column."""
    lines = [latex_text(each) for each in textwrap.wrap(text, max(width, _LEAST_LATEX_HEADING))]
    return "".join(lines) if len(lines) < 2 else r"\shortstack[r]{" + r"\\".join(lines) + "}"
