"""Rows of text for a terminal, a spreadsheet or a paper. Whatever a cell holds stays text."""

import re
import textwrap
from collections.abc import Sequence
from itertools import zip_longest

Rows = Sequence[Sequence[str]]
TERMINAL_WIDTH = 120
_GAP, _LONGEST_LATEX_CELL = 3, 32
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

    return re.sub(r"(^| )-(?=\d)", r"\1$-$", "".join(map(spelt, " ".join(text.split()))))


def as_latex(rows: Rows, caption: str) -> str:
    """A table that needs no package."""
    longest = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    share = 0.45 / max(sum(size > _LONGEST_LATEX_CELL for size in longest), 1)
    columns = (
        f"p{{{share:.2f}\\linewidth}}" if size > _LONGEST_LATEX_CELL else "r" if at else "l"
        for at, size in enumerate(longest)
    )
    head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in rows)
    start = [r"\begin{table}", r"\centering\small", f"\\caption{{{latex_text(caption)}}}"]
    start += [r"\label{tab:scores}", r"\smallskip\renewcommand{\arraystretch}{1.2}"]
    table = [
        f"\\begin{{tabular}}{{{''.join(columns)}}}",
        r"\hline",
        head,
        r"\hline",
        *body,
        r"\hline",
    ]
    return "\n".join([*start, *table, r"\end{tabular}", r"\end{table}", ""])
