"""A study for a terminal, for a spreadsheet, and as one self-contained web page."""

import base64
import csv
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2

from agent.core import delimited, privacy
from agent.graphics import charts, report_figure, tables
from agent.graphics import report_cells as cells
from agent.graphics.report_cells import Rows
from agent.graphics.report_fields import Configuration, Improvement, Study
from agent.graphics.report_figure import games_of

_SPREADSHEET_NUMBERS = ("runs", "mean", "std", "human_normalized", "episodes", "cut", "met_limit")
_SPREADSHEET_HEADER = ("configuration", "game", *_SPREADSHEET_NUMBERS, "source")
_PAGES_FIGURES = {"curves": "Evaluations by steps", "minutes": "Evaluations by minutes"}
_ACROSS_GAMES = {"aggregates": "Aggregates", "profile": "Performance profiles"}
_ACROSS_GAMES["efficiency"] = "IQM by steps"
_PAGES_DPI = 160


class _Section(NamedTuple):
    title: str
    about: str
    rows: Rows


def _score_rows(study: Study) -> Rows:
    """One line for each game and configuration, so that any number of either fits."""
    rows = [["Game", "Configuration", "Score", "Seeds", ""]]
    for game in games_of(study):
        for each in study["configurations"]:
            if entry := each["games"].get(game):
                figures = [cells.score(entry), str(entry["runs"]), cells.remark(game, entry)]
                rows.append([game, each["name"], *figures])
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def _overall_rows(study: Study) -> Rows:
    """In percent of human. With no game that has a human score, there are none."""
    counted = [each for each in study["configurations"] if each["overall"]["games"]]
    if not counted:
        return []
    columns = {"Configuration": [each["name"] for each in counted]} | cells.aggregates(counted)
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _published_rows(configuration: Configuration) -> Rows:
    """With a header. Empty if no published agent matches."""
    agents, atari5 = configuration["published"], configuration["overall"]["atari5"]
    rows = [["Game", "yours", *(each["name"] for each in agents)]]
    for game, entry in configuration["games"].items():
        theirs = (cells.number(e["games"][game]) if game in e["games"] else "-" for e in agents)
        rows.append([game, cells.number(entry["mean"]), *theirs])
    if atari5 is not None:
        theirs = (cells.estimate(each["atari5"], None) for each in agents)
        rows.append(["Atari-5, % of human", f"{atari5:.1f}", *theirs])
    return rows if agents else []


def _improvement_section(study: Study) -> _Section:
    """Of the first configuration, which is the baseline if there is one."""
    first, rows = study["configurations"][0]["name"], []
    is_baseline = any(each["over"] == first for each in study["improvement"])
    for each in study["improvement"]:
        if first in (each["of"], each["over"]):
            chance = cells.estimate(each["probability"], each["interval"], decimals=2)
            rows.append([each["of"] if is_baseline else each["over"], chance, _verdict(each)])
    whose = f"each configuration beats one of {first}"
    if not is_baseline:
        whose = f"{first} beats one of each other configuration"
    about = f"The chance that a run of {whose}, with its 95% interval. 0.5 means no difference."
    header = ["Configuration" if is_baseline else "Against", "Chance", "Verdict"]
    return _Section("Probability of improvement", about, [header, *rows] if rows else [])


def _verdict(comparison: Improvement) -> str:
    if comparison["decided"]:
        better = comparison["of"] if comparison["probability"] > 0.5 else comparison["over"]
        return f"{better} is better"
    if more := comparison["more_seeds"]:
        return f"these runs cannot decide; about {more} more seeds of each might"
    return "these runs cannot decide, and show too little difference to say how many would"


def _sections(study: Study) -> list[_Section]:
    if not study["configurations"]:
        return []
    overall = _overall_rows(study)
    has_intervals = any("[" in cell for row in overall for cell in row[1:])
    sections = [
        _Section(
            "Scores",
            "Each run's last evaluation: the mean ± the standard deviation over seeds. "
            + cells.shared(study),
            _score_rows(study),
        ),
        _Section(
            "Percent of human",
            "Random play is 0 and DeepMind's human tester 100. IQM is the mean of the middle half "
            "of all runs. The optimality gap is how far the runs stay below 100."
            + (" Brackets hold 95% intervals." if has_intervals else ""),
            overall,
        ),
    ]
    for each in study["configurations"]:
        credit = "; ".join(f"{agent['name']}: {agent['source']}" for agent in each["published"])
        title = f"{each['name']} beside published agents at the same steps"
        sections.append(_Section(title, credit, _published_rows(each)))
    about_effects = (
        "What each key does to the score across the games, with its 95% interval. Of twenty keys "
        "that do nothing, one will seem to help or hurt."
    )
    sections += [
        _improvement_section(study),
        _Section("Effects", about_effects, cells.effect_rows(study)),
    ]
    return [section for section in sections if section.rows]


def text(study: Study) -> str:
    def wrapped(line: str) -> str:
        return textwrap.fill(line, tables.TERMINAL_WIDTH, subsequent_indent="  ")

    parts = [
        f"{wrapped(f'{title}. {about}')}\n{tables.aligned(rows, tables.TERMINAL_WIDTH)}"
        for title, about, rows in _sections(study)
    ]
    notes = [f"Evaluated with {line}." for line in cells.protocols(study)] + study["cautions"]
    notes += [f"Left out: {run['run']} ({run['reason']})" for run in study["left_out"]]
    return "\n\n".join([*parts, "\n".join(map(wrapped, notes))])


def spreadsheet(study: Study) -> list[list[object]]:
    """One line for each configuration and game, and then each published agent's."""
    names = _SPREADSHEET_NUMBERS
    rows: list[list[object]] = [[*_SPREADSHEET_HEADER]]
    for each in study["configurations"]:
        rows += [
            [each["name"], game, *map(entry.get, names), None]
            for game, entry in each["games"].items()
        ]
    for agent in (agent for each in study["configurations"] for agent in each["published"]):
        name = f"{agent['name']} steps={agent['steps']}"
        for game, mean in agent["games"].items():
            numbers = (mean if column == "mean" else None for column in names)
            rows.append([name, game, *numbers, agent["source"]])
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


def _picture(study: Study, kind: str) -> str:
    with charts.style(report_figure.FONT_SIZE):
        image = charts.rendered(report_figure.draw(study, kind), ".png", _PAGES_DPI)
    return base64.b64encode(image).decode()


def page(study: Study, title: str) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    kinds = _PAGES_FIGURES if study["configurations"] else {}
    if report_figure.has_human_scores(study):
        kinds = _ACROSS_GAMES | kinds
    images = {heading: _picture(study, kind) for kind, heading in kinds.items()}
    left_out = [
        {name: privacy.without_private(str(text)) for name, text in run.items()}
        for run in study["left_out"]
    ]
    return template.render(
        {**study, "left_out": left_out},
        title=title,
        sections=_sections(study),
        charts=images,
        protocols=cells.protocols(study),
    )
