"""A study's figures: each game's curves, and the three of Agarwal et al. 2021. Each fits a page."""

import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from agent.core.errors import UserError
from agent.envs import scores
from agent.graphics import charts
from agent.graphics.report_fields import Aggregate, Configuration, Published, Study

Look = dict[str, Any]  # Matplotlib's keywords for a line
AGGREGATES: dict[Aggregate, str] = {
    "median": "median",
    "iqm": "IQM",
    "mean": "mean",
    "optimality_gap": "optimality gap",
}
FONT_SIZE = 9
_MOST_DRAWN = 8
_PAGE_WIDTH, _PAGE_HEIGHT = 6.5, 8.5  # inches, which leave room for a caption
_LETTERS_AN_INCH, _LEGEND_LINE = 12, 0.19
_LEAST_SHARE_OF_GAMES = 0.9  # that a published agent must have, to stand beside a configuration
# Okabe and Ito's colours, which colour-blind readers tell apart, and shapes for print in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MARKERS = "os^Dv<>P"
_DASHES = ("--", ":", "-.", (0, (6, 2)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 3)))
_PUBLISHED = "#555555"


def games_of(study: Study) -> list[str]:
    return sorted({game for each in study["configurations"] for game in each["games"]})


def has_human_scores(study: Study) -> bool:
    return any(each["overall"]["games"] for each in study["configurations"])


def draw(study: Study, kind: str) -> Figure:
    """`kind` is one of those in docs/studies.md, or `minutes` for the curves against the clock."""
    with charts.style(FONT_SIZE):
        if kind in ("curves", "minutes"):
            return _curves(study, "steps" if kind == "curves" else "minutes")
        if not has_human_scores(study):
            raise UserError(
                f"figure={kind} compares games by their human scores, which only Atari's have. "
                "Use figure=curves."
            )
        return _ACROSS_GAMES[kind](study)


def _drawn(study: Study) -> list[tuple[Configuration, Look]]:
    """Configurations, each with its look. Of too many, the first and those that rank best."""
    everyone = study["configurations"]
    ranks = np.zeros(len(everyone))
    for game in games_of(study):
        means = [
            each["games"][game]["mean"] if game in each["games"] else -np.inf for each in everyone
        ]
        ranks += np.argsort(np.argsort(means))
    ranks[:1] = np.inf  # it is the baseline
    best = sorted(np.argsort(-ranks, kind="stable")[:_MOST_DRAWN])
    return [
        (everyone[at], {"color": colour, "marker": marker, "ms": 3.5, "lw": 1.4})
        for at, colour, marker in zip(best, _COLOURS, _MARKERS, strict=False)
    ]


def _across_games(study: Study) -> list[tuple[Configuration, Look]]:
    return [(each, look) for each, look in _drawn(study) if each["overall"]["games"]]


def _published(study: Study, earlier: bool = False) -> list[Published]:
    """The agents that match the first configuration that has any, and that have its games."""
    for each in study["configurations"]:
        wanted, agents = each["overall"]["games"], each["published"]
        agents = each["published_earlier"] + agents if earlier else agents
        found = [agent for agent in agents if len(agent["games"]) >= _LEAST_SHARE_OF_GAMES * wanted]
        if wanted and found:
            return [{**agent, "name": _published_name(agent, wanted)} for agent in found]
    return []


def _published_name(agent: Published, games: int) -> str:
    has = len(agent["games"])
    return f"{agent['name']} (published{f', {has} games' if has < games else ''})"


def _band(axes: Axes, x: Sequence[float], intervals: list[list[float]], look: Look) -> None:
    low, high = np.transpose(intervals)
    if len(x) > 1:
        axes.fill_between(x, low, high, color=look["color"], alpha=0.15, lw=0)
    else:
        axes.vlines(x, low, high, color=look["color"], alpha=0.5)


def _with_legend(
    study: Study, width: float, height: float, entries: list[tuple[str, Look]]
) -> tuple[Figure, float]:
    """A figure with `height` inches above its legend, if the page allows; and the legend's."""
    letters = round(_LETTERS_AN_INCH * width)
    labels = [textwrap.fill(name, letters, max_lines=2, placeholder="…") for name, _ in entries]
    longest = max(map(len, labels), default=0) + 7
    across = min(max(letters // longest, 1), len(labels) or 1)
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    count = len(study["configurations"])
    title = f"The first and the best others of {count}" if count > _MOST_DRAWN else ""
    below = _LEGEND_LINE * (lines + 1 if title else lines) + 0.15
    figure = Figure(figsize=(width, min(height + below, _PAGE_HEIGHT)))
    handles = [Line2D([], [], **look) for _, look in entries]
    figure.legend(handles, labels, loc="lower center", ncols=across, title=title)
    return figure, below


def _curves(study: Study, axis: Literal["steps", "minutes"]) -> Figure:
    games, drawn = games_of(study), _drawn(study)
    columns = min(len(games) or 1, max(3, math.ceil(math.sqrt(0.6 * len(games)))))
    rows, is_dense = math.ceil(len(games) / columns) or 1, columns > 3
    width, height = (4.2, 2.8) if columns == 1 else (_PAGE_WIDTH, 0.3 + 2.1 * rows)
    figure, below = _with_legend(study, width, height, [(e["name"], look) for e, look in drawn])
    # The margins are in inches. A layout engine would take seconds for 57 panels.
    height = figure.get_figheight()
    between, above = (0.36, 0.36) if is_dense else (0.55, 0.6)
    panel_width = (width - 0.85 - between * (columns - 1)) / columns
    panel_height = (height - below - 0.75 - above * (rows - 1)) / rows
    grid = figure.add_gridspec(
        rows,
        columns,
        left=0.7 / width,
        right=1 - 0.15 / width,
        bottom=(below + 0.45) / height,
        top=1 - 0.3 / height,
        wspace=between / panel_width,
        hspace=above / panel_height,
    )
    size = 6 if is_dense else FONT_SIZE
    for at, game in enumerate(games):
        axes = figure.add_subplot(grid[at])
        title = game.rpartition(":")[2][: round(130 * panel_width / size)]
        axes.set_title(title, fontsize=size if is_dense else size + 1, y=1, pad=3)
        for each, look in drawn:
            if game in each["games"]:
                curve = each["games"][game]["curve"]
                smaller: Look = {"ms": 1.5, "lw": 0.8} if is_dense else {}
                axes.plot(curve[axis], curve["mean"], **look | smaller)
                _band(axes, curve[axis], curve["intervals"], look)
        axes.set_xlim(left=0)
        axes.tick_params(labelsize=size, pad=1.5, length=2)
        for side in (axes.xaxis, axes.yaxis):
            side.set_major_locator(MaxNLocator(2 if is_dense else 4, steps=[1, 2, 2.5, 5, 10]))
            side.set_major_formatter(_short_number)
    figure.supxlabel("agent steps" if axis == "steps" else axis, y=below / height, size=FONT_SIZE)
    figure.supylabel("evaluation score", x=0.1 / width, y=(1 + below / height) / 2, size=FONT_SIZE)
    return figure


def _short_number(value: float, _: float) -> str:
    return EngFormatter(sep="")(value) if abs(value) >= 1000 else f"{value:g}"


def _aggregates(study: Study) -> Figure:
    ours, published = _across_games(study), _published(study)
    rows = [each["name"] for each, _ in ours] + [each["name"] for each in published]
    figure = Figure(figsize=(_PAGE_WIDTH, 0.9 + 0.36 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(AGGREGATES), sharey=True)
    for axes, (name, title) in zip(panels, AGGREGATES.items(), strict=True):
        for at, (each, look) in enumerate(ours):
            low, high = (each["overall"]["intervals"] or {})[name]
            axes.barh(at, high - low, 0.6, low, color=look["color"], alpha=0.6)
        values = [e["overall"][name] for e, _ in ours] + [e["overall"][name] for e in published]
        places = np.arange(len(rows))
        axes.vlines(np.array(values), places - 0.3, places + 0.3, color="black", lw=1.2)
        axes.use_sticky_edges = False
        axes.set_title(title, fontsize=FONT_SIZE)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:g}")
        axes.grid(axis="y", visible=False)
        axes.tick_params(axis="y", length=0)
    names = [textwrap.fill(each, 28, max_lines=2, placeholder="…") for each in rows]
    panels[0].set_yticks(range(len(rows)), names)
    panels[0].invert_yaxis()
    figure.supxlabel("percent of human, with 95% intervals", size=FONT_SIZE)
    return figure


def _one_panel(study: Study, entries: list[tuple[str, Look]]) -> tuple[Figure, Axes]:
    figure, below = _with_legend(study, 5, 3.1, entries)
    height = figure.get_figheight()
    return figure, figure.add_axes((0.14, (below + 0.45) / height, 0.82, 2.5 / height))


def _published_look(number: int) -> Look:
    return {"color": _PUBLISHED, "lw": 1, "ls": _DASHES[number % len(_DASHES)]}


def _profile(study: Study) -> Figure:
    sparse_markers: Look = {"markevery": 25}
    drawn = [(each, look | sparse_markers) for each, look in _across_games(study)]
    published = [(each, _published_look(at)) for at, each in enumerate(_published(study))]
    figure, axes = _one_panel(
        study,
        [(e["name"], look) for e, look in drawn] + [(e["name"], look) for e, look in published],
    )
    for each, look in drawn:
        profile = each["profile"]
        assert profile is not None
        thresholds = np.array(profile["thresholds"])  # which all of them share
        axes.plot(thresholds, profile["shares"], **look)
        _band(axes, profile["thresholds"], profile["intervals"], look)
    for agent, look in published:
        means = np.array([scores.human_normalized(*pair) for pair in agent["games"].items()], float)
        axes.plot(thresholds, (means[:, None] > thresholds).mean(0), **look)
    axes.set(xlim=(0, thresholds[-1]), ylim=(-0.02, 1.02))
    charts.label(axes, "", "score, in percent of human", "share of runs above that score")
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return figure


def _efficiency(study: Study) -> Figure:
    drawn, points = _across_games(study), _published(study, earlier=True)
    names = dict.fromkeys(each["name"] for each in points)
    looks: dict[str, Look] = {
        name: _published_look(at)
        | {"marker": _MARKERS[at % len(_MARKERS)], "ms": 4, "mfc": "white"}
        for at, name in enumerate(names)
    }
    figure, axes = _one_panel(study, [*((e["name"], look) for e, look in drawn), *looks.items()])
    for each, look in drawn:
        curve = each["efficiency"]
        assert curve is not None
        axes.plot(curve["steps"], curve["iqm"], **look)
        _band(axes, curve["steps"], curve["intervals"], look)
    for name, look in looks.items():
        own = sorted((e["steps"], e["overall"]["iqm"]) for e in points if e["name"] == name)
        axes.plot(*zip(*own, strict=True), **look)
    axes.set_xlim(left=0)
    charts.label(axes, "", "agent steps", "IQM, in percent of human")
    axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    return figure


_ACROSS_GAMES: dict[str, Callable[[Study], Figure]] = {
    "aggregates": _aggregates,
    "profile": _profile,
    "efficiency": _efficiency,
}
