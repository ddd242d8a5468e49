"""A study as tables, for a terminal and for a paper, and as one self-contained web page."""

import base64
import csv
import io
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from agent.core import delimited, privacy
from agent.envs.atari import GAMES
from agent.graphics import charts, report_figure, tables
from agent.graphics.report_figure import Study, games_of

Rows = list[list[str]]
_STATISTICS = {"mean": "mean", "median": "median", "iqm": "IQM", "atari5": "Atari-5"}
_STATISTICS |= {"atari5_validation": "Atari-5 validation"}
_MOST_COLUMNS = 4
_SPREADSHEET_NUMBERS = ("runs", "mean", "std", "human_normalized", "episodes", "cut", "met_limit")
_SPREADSHEET_HEADER = ("configuration", "game", *_SPREADSHEET_NUMBERS, "source")


def _number(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.2f}"


def _score(entry: dict[str, Any] | None) -> str:
    if entry is None:
        return "-"
    return _number(entry["mean"]) + ("" if entry["std"] is None else f" ± {_number(entry['std'])}")


def _estimate(
    value: float | None, interval: list[float] | None, scale: float = 1, decimals: int = 1
) -> str:
    """An interval with no width only says that the runs were too few to vary."""
    if value is None:
        return "-"
    value_text, *ends = (f"{scale * each:.{decimals}f}" for each in (value, *(interval or ())))
    return f"{value_text} [{ends[0]}, {ends[1]}]" if len(set(ends)) > 1 else value_text


def _remark(game: str, entry: dict[str, Any]) -> str:
    """Outside Atari, an episode that lasts to its limit is nothing odd."""
    counts = {
        "were cut short": entry["cut"],
        "met the frame limit": entry["met_limit"] * (game in GAMES),
    }
    return "; ".join(
        f"{n} of {entry['episodes']} episodes {text}" for text, n in counts.items() if n
    )


def _score_rows(study: Study) -> Rows:
    """One line for each game and configuration, so that any number of either fits."""
    rows = [["Game", "Configuration", "Score", "Seeds", ""]]
    for game in games_of(study):
        for each in study["configurations"]:
            if entry := each["games"].get(game):
                rows.append(
                    [game, each["name"], _score(entry), str(entry["runs"]), _remark(game, entry)]
                )
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def _overall_rows(study: Study) -> Rows:
    """In percent of human. With no game that has a human score, there are none."""
    counted = [each for each in study["configurations"] if each["overall"]["games"]]
    names = [n for n in _STATISTICS if any(each["overall"][n] is not None for each in counted)]

    def cell(overall: dict[str, Any], name: str) -> str:
        if name in overall["intervals"]:
            return _estimate(overall[name], overall["intervals"][name], 100)
        return _estimate(overall[name], overall[f"{name}_interval"])

    rows = [[each["name"], *(cell(each["overall"], name) for name in names)] for each in counted]
    return [["Configuration", *map(_STATISTICS.__getitem__, names)], *rows] if rows else []


def paper_table(study: Study) -> tuple[Rows, str]:
    """Games against configurations, with the fewer across; and its caption."""
    games, everyone = games_of(study), study["configurations"]
    entries = [entry for each in everyone for entry in each["games"].values()]
    marked = any(_remark(game, entry) for each in everyone for game, entry in each["games"].items())

    def cell(each: dict[str, Any], game: str) -> str:
        entry = each["games"].get(game)
        return _score(entry) + "*" * bool(entry and _remark(game, entry))

    rows = [
        ["Configuration", *games],
        *([e["name"], *(cell(e, game) for game in games)] for e in everyone),
    ]
    if len(games) > _MOST_COLUMNS >= len(everyone):
        rows = [list(column) for column in zip(["Game", *games], *rows[1:], strict=True)]
    elif len(games) > _MOST_COLUMNS:
        rows = [["Game", "Configuration", "Score"]]
        rows += [[game, each["name"], cell(each, game)] for game in games for each in everyone]
    counts = sorted({entry["runs"] for entry in entries})
    seeds = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    spread = f"the mean ± the standard deviation over {seeds} seeds" if seeds != "1" else "one seed"
    caption = f"The score in the last evaluation: {spread}. {_shared(study)}"
    return (
        rows,
        caption.strip() + " *Some episodes met the frame limit, or were cut short." * marked,
    )


def _shared(study: Study) -> str:
    return f"All runs have {study['shared']}." * bool(study["shared"])


def _published_rows(configuration: dict[str, Any]) -> Rows:
    """With a header. Empty if no published agent matches."""
    agents, atari5 = configuration["published"], configuration["overall"]["atari5"]
    rows = [["Game", "yours", *(each["name"] for each in agents)]]
    for game, entry in configuration["games"].items():
        theirs = (_number(each["games"][game]) if game in each["games"] else "-" for each in agents)
        rows.append([game, _number(entry["mean"]), *theirs])
    if atari5 is not None:
        theirs = ("-" if each["atari5"] is None else f"{each['atari5']:.1f}" for each in agents)
        rows.append(["Atari-5, % of human", f"{atari5:.1f}", *theirs])
    return rows if agents else []


def _credits(configuration: dict[str, Any]) -> str:
    return "; ".join(f"{each['name']}: {each['source']}" for each in configuration["published"])


def _improvement_rows(study: Study) -> Rows:
    """The first configuration against each other one."""
    first = [each["name"] for each in study["configurations"][:1]]
    rows = [
        [each["over"], _estimate(each["probability"], each["interval"], decimals=2)]
        for each in study["improvement"]
        if [each["of"]] == first
    ]
    return [["Against", f"Chance that a run of {first[0]} scores higher"], *rows] if rows else []


def _protocols(study: Study) -> list[str]:
    by_rules: dict[str, dict[str, None]] = {}
    for each in study["configurations"]:
        for game, entry in each["games"].items():
            rules = ", ".join(f"{key}={value}" for key, value in entry["protocol"].items())
            by_rules.setdefault(rules, {})[game] = None
    several = len(by_rules) > 1
    return [rules + f" ({', '.join(games)})" * several for rules, games in by_rules.items()]


def _about_brackets(rows: Rows) -> str:
    shown = any("[" in cell for row in rows for cell in row[1:])
    return " Brackets hold 95% intervals, from resampling the seeds." * shown


def _sections(study: Study) -> list[tuple[str, str, Rows]]:
    """Each has a title, an explanation and a table."""
    if not study["configurations"]:
        return []
    overall, improvement = _overall_rows(study), _improvement_rows(study)
    sections = [
        (
            "Scores",
            f"Each run's last evaluation: the mean ± the standard deviation over seeds. "
            f"{_shared(study)}",
            _score_rows(study),
        ),
        (
            "Percent of human",
            "Random play is 0 and DeepMind's human tester 100. IQM is the mean of the middle half "
            f"of all runs.{_about_brackets(overall)}",
            overall,
        ),
        (
            "Probability of improvement",
            f"0.5 means no difference.{_about_brackets(improvement)}",
            improvement,
        ),
    ]
    sections += [
        (
            f"{each['name']} beside published agents at the same steps",
            _credits(each),
            _published_rows(each),
        )
        for each in study["configurations"]
    ]
    return [section for section in sections if section[2]]


def text(study: Study) -> str:
    def wrapped(line: str) -> str:
        return textwrap.fill(line, tables.TERMINAL_WIDTH, subsequent_indent="  ")

    parts = [
        f"{wrapped(f'{title}. {about}')}\n{tables.aligned(rows, tables.TERMINAL_WIDTH)}"
        for title, about, rows in _sections(study)
    ]
    notes = [f"Evaluated with {line}." for line in _protocols(study)] + study["cautions"]
    notes += [f"Left out: {run['run']} ({run['reason']})" for run in study["left_out"]]
    return "\n\n".join([*parts, "\n".join(map(wrapped, notes))])


def spreadsheet(study: Study) -> list[list[object]]:
    """One line for each configuration and game, and then each published agent's."""
    names = _SPREADSHEET_NUMBERS
    rows: list[list[object]] = [[*_SPREADSHEET_HEADER]]
    for each in study["configurations"]:
        rows += [
            [each["name"], game, *(entry[n] for n in names), None]
            for game, entry in each["games"].items()
        ]
    for agent in (agent for each in study["configurations"] for agent in each["published"]):
        for game, mean in agent["games"].items():
            cells = (mean if name == "mean" else None for name in names)
            rows.append([f"{agent['name']} steps={agent['steps']}", game, *cells, agent["source"]])
    return [[tables.inert(cell) for cell in row] for row in rows]


def is_spreadsheet(lines: Iterator[str]) -> bool:
    """Whether these lines hold nothing that `spreadsheet` would not have written."""

    def fits(row: list[str]) -> bool:
        if len(row) != len(_SPREADSHEET_HEADER):
            return False
        _, _, runs, *numbers, source = row
        are_numbers = all(delimited.number(cell) is not None for cell in numbers if cell)
        return are_numbers and bool(runs) != bool(source)

    header = ",".join(_SPREADSHEET_HEADER) + "\n"
    return next(lines, "") == header and all(map(fits, csv.reader(lines)))


def _chart(study: Study, game: str, axis: str) -> str:
    with charts.style(font_size=9):
        figure = report_figure.draw(study, [game], axis)
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def page(study: Study, title: str) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    images = {
        axis: {game: _chart(study, game, axis) for game in games_of(study)}
        for axis in ("steps", "minutes")
    }
    left_out = [
        {name: privacy.without_private(text) for name, text in run.items()}
        for run in study["left_out"]
    ]
    return template.render(
        study | {"left_out": left_out},
        title=title,
        sections=_sections(study),
        charts=images,
        protocols=_protocols(study),
    )
