"""A study as the tables of a paper: games down, configurations across, and aggregates below."""

from typing import NamedTuple

from agent.core import privacy
from agent.envs import scores
from agent.graphics import report_cells as cells
from agent.graphics import tables
from agent.graphics.report_cells import Rows
from agent.graphics.report_fields import Configuration, Study
from agent.graphics.report_figure import games_of, has_human_scores

_MOST_COLUMNS = 4  # configurations that fit across a page. The others go into further tables
_MOST_NAMED = 5  # of the runs that are not counted


class _Table(NamedTuple):
    rows: Rows
    totals: Rows  # below a rule
    caption: str


def as_latex(study: Study) -> str:
    labels = ("tab:scores", *(f"tab:scores{number}" for number in range(2, 10_000)))
    parts = zip(_tables(study), labels, strict=False)
    return "\n".join(tables.as_latex(*table, label) for table, label in parts)


def as_markdown(study: Study) -> str:
    return "\n".join(
        f"{tables.as_markdown([*rows, *totals])}\n{tables.markdown_text(caption)}\n"
        for rows, totals, caption in _tables(study)
    )


def _tables(study: Study) -> list[_Table]:
    every = study["configurations"]
    found = [
        _scores(study, every[start : start + _MOST_COLUMNS])
        for start in range(0, len(every), _MOST_COLUMNS)
    ]
    if effects := cells.effect_rows(study):
        caption = "What each key does to the score across the games, with 95% intervals."
        found.append(_Table(effects, [], caption))
    return found


def _scores(study: Study, shown: list[Configuration]) -> _Table:
    references = ["Random", "Human"] if has_human_scores(study) else []
    rows = [["Game", *references, *(each["name"] for each in shown)]]
    for game in games_of(study):
        known = scores.reference_scores(game)
        reference = list(map(cells.number, known)) if known else ["-"] * len(references)
        rows.append([game, *reference, *(_cell(game, each) for each in shown)])
    totals = [
        [f"{title[0].upper()}{title[1:]} (%)", *[""] * len(references), *row]
        for title, row in cells.aggregates(shown).items()
    ]
    is_marked = any(cell.endswith("*") for row in rows[1:] for cell in row[1:])
    return _Table(rows, totals, _caption(study, shown, bool(totals), is_marked))


def _cell(game: str, configuration: Configuration) -> str:
    entry = configuration["games"].get(game)
    return cells.score(entry) + ("*" if entry and cells.remark(game, entry) else "")


def _caption(study: Study, shown: list[Configuration], has_totals: bool, is_marked: bool) -> str:
    counts = sorted({entry["runs"] for each in shown for entry in each["games"].values()})
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    spread = f"the mean ± the standard deviation over {seeds} seeds" if seeds != "1" else "one seed"
    parts = [f"The score in the last evaluation: {spread}.", cells.shared(study)]
    parts += [f"Evaluated with {rules}." for rules in cells.protocols(study)]
    if has_totals:
        parts.append(
            "Aggregates are in percent of human, with 95% intervals. Random and human scores are "
            "DeepMind's."
        )
    if is_marked:
        parts.append("*Some episodes met the frame limit, or were cut short.")
    if left_out := [privacy.without_private(each["run"]) for each in study["left_out"]]:
        more = f", and {len(left_out) - _MOST_NAMED} more" if left_out[_MOST_NAMED:] else ""
        named = "; ".join(name.replace(",", ", ") for name in left_out[:_MOST_NAMED])
        parts.append(f"Not counted: {named}{more}.")
    return " ".join(filter(None, parts))
