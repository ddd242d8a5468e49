"""A study as a terminal table and as one self-contained web page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from agent.graphics import charts, tables

Study = dict[str, Any]  # as agent.study.summary makes it
_STATISTICS = {"mean": "mean", "median": "median", "iqm": "IQM"}
_SUBSETS = {"atari5": "Atari-5", "atari5_validation": "Atari-5 validation"}
_CURVES = {"curve": ("steps", "agent steps"), "curve_by_minutes": ("minutes", "minutes")}
Rows = list[list[str]]


def _number(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.2f}"


def _score(entry: dict[str, Any] | None) -> str:
    if entry is None:
        return "-"
    notes = [f"{entry['runs']} run{'s' * (entry['runs'] > 1)}"]
    notes += [f"{entry['cut']} cut short"] * bool(entry["cut"])
    notes += [f"{entry['met_limit']} at the limit"] * bool(entry["met_limit"])
    spread = "" if entry["std"] is None else f" ± {_number(entry['std'])}"
    return f"{_number(entry['mean'])}{spread} ({', '.join(notes)})"


def _estimate(value: float | None, interval: list[float] | None, decimals: int = 3) -> str:
    if value is None or interval is None:
        return "-"
    return "{1:.{0}f} [{2:.{0}f}, {3:.{0}f}]".format(decimals, value, *interval)


def _games(study: Study) -> list[str]:
    return sorted({game for each in study["configurations"] for game in each["games"]})


def _score_rows(study: Study) -> Rows:
    columns = study["configurations"]
    return [
        [game, *(_score(each["games"].get(game)) for each in columns)] for game in _games(study)
    ]


def _overall_rows(study: Study) -> Rows:
    columns = [each["overall"] for each in study["configurations"]]
    rows = [
        [
            f"{label}, % of human",
            *(_estimate(each[name], each[f"{name}_interval"], 1) for each in columns),
        ]
        for name, label in _SUBSETS.items()
        if any(each[name] is not None for each in columns)
    ]
    rows += [
        [
            f"Human-normalised {label}",
            *(_estimate(each[name], (each["intervals"] or {}).get(name)) for each in columns),
        ]
        for name, label in _STATISTICS.items()
    ]
    rows.append(["Games counted", *(str(each["games"]) for each in columns)])
    return rows if any(each["games"] for each in columns) else []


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


def _improvements(study: Study) -> list[str]:
    return [
        f"{each['of']} over {each['over']}: {_estimate(each['probability'], each['interval'], 2)}"
        for each in study["improvement"]
    ]


def _protocol(configuration: dict[str, Any]) -> str:
    by_rules: dict[str, list[str]] = {}
    for game, entry in configuration["games"].items():
        rules = ", ".join(f"{key}={value}" for key, value in entry["protocol"].items())
        by_rules.setdefault(rules, []).append(game)
    return "; ".join(
        rules + f" ({', '.join(games)})" * (len(by_rules) > 1) for rules, games in by_rules.items()
    )


def text(study: Study) -> str:
    columns = study["configurations"]
    rows = [
        ["Game", *(each["name"] for each in columns)],
        *_score_rows(study),
        *_overall_rows(study),
    ]
    lines = [tables.aligned(rows)] if columns else []
    for each in columns:
        if published := _published_rows(each):
            title = f"\n{each['name']} beside published agents at the same steps ({_credits(each)})"
            lines += [title, tables.aligned(published) + "\n"]
    lines += [f"Probability of improvement, {line}" for line in _improvements(study)]
    lines += [f"Last evaluation of {each['name']}: {_protocol(each)}" for each in columns]
    lines += study["cautions"]
    lines += [f"Left out: {run['run']} ({run['reason']})" for run in study["left_out"]]
    return "\n".join(lines)


def table(study: Study) -> str:
    """As CSV: one line for each configuration and game, and then each published agent's."""
    names = ("runs", "mean", "std", "human_normalized", "episodes", "cut", "met_limit")
    rows: list[list[object]] = [["configuration", "game", *names, "source"]]
    for each in study["configurations"]:
        rows += [
            [each["name"], game, *(entry[n] for n in names), None]
            for game, entry in each["games"].items()
        ]
    for agent in (agent for each in study["configurations"] for agent in each["published"]):
        for game, mean in agent["games"].items():
            cells = (mean if name == "mean" else None for name in names)
            rows.append([f"{agent['name']} steps={agent['steps']}", game, *cells, agent["source"]])
    return tables.as_csv(rows)


def _chart(study: Study, game: str, which: str) -> str:
    axis, label = _CURVES[which]
    with charts.style():
        figure = Figure(figsize=(4.6, 3.2), layout="constrained")
        axes = figure.subplots()
        charts.label(axes, game, label, "training score")
        for number, each in enumerate(study["configurations"]):
            if curve := each["games"].get(game, {}).get(which):
                places, scores, colour = curve[axis], np.array(curve["scores"]), f"C{number}"
                axes.plot(places, scores.mean(0), ".-", ms=3, color=colour)
                axes.fill_between(
                    places, scores.min(0), scores.max(0), color=colour, alpha=0.2, lw=0
                )
        if not axes.lines:
            charts.say_empty(axes, "No training game on record")
        figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def page(study: Study, title: str) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    return template.render(
        study,
        title=title,
        score_rows=_score_rows(study),
        overall_rows=_overall_rows(study),
        improvements=_improvements(study),
        charts={
            axis: {game: _chart(study, game, which) for game in _games(study)}
            for which, (axis, _) in _CURVES.items()
        },
        colour=lambda number: to_hex(f"C{number}"),
        published_rows=_published_rows,
        credits=_credits,
        protocol=_protocol,
    )
