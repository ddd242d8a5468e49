"""A study's evaluation curves."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from agent.graphics import charts

Study = dict[str, Any]  # as agent.study.summary makes it
MOST_CURVES = 8
# Okabe and Ito's colours, which colour-blind readers tell apart, and shapes for print in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MARKERS = "os^Dv<>P"


def games_of(study: Study) -> list[str]:
    return sorted({game for each in study["configurations"] for game in each["games"]})


def _drawn(study: Study) -> list[dict[str, Any]]:
    """If there are too many configurations, those with the best mean rank over the games."""
    everyone = study["configurations"]
    ranks = np.zeros(len(everyone))
    for game in games_of(study):
        means = [each["games"].get(game, {"mean": -np.inf})["mean"] for each in everyone]
        ranks += np.argsort(np.argsort(means))
    return [everyone[at] for at in sorted(np.argsort(-ranks, kind="stable")[:MOST_CURVES])]


def draw(study: Study, games: Sequence[str], axis: str = "steps") -> Figure:
    """One panel for each game. `axis` is `steps` or `minutes`."""
    drawn, columns = _drawn(study), max(min(len(games), 3), 1)
    rows, width = math.ceil(len(games) / columns) or 1, (4.2, 6.5, 7.5)[columns - 1]
    labels = [textwrap.fill(each["name"], round(12 * width)) for each in drawn]
    across = min(
        max(int(12 * width // (max(map(len, labels), default=0) + 7)), 1), len(labels) or 1
    )
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    with charts.style(font_size=9):
        figure = Figure(
            figsize=(width, (2.8 if columns == 1 else 2.3) * rows + 0.19 * lines + 0.2),
            layout="constrained",
        )
        handles = [
            Line2D([], [], color=colour, marker=marker, ms=3.5, lw=1.4)
            for colour, marker, _ in zip(_COLOURS, _MARKERS, drawn, strict=False)
        ]
        for at, game in enumerate(games):
            axes = figure.add_subplot(rows, columns, at + 1)
            x, y = (
                "agent steps" if axis == "steps" else axis,
                "evaluation score" * (at % columns == 0),
            )
            charts.label(axes, textwrap.fill(game, round(10 * width / columns)), x, y)
            for each, look in zip(drawn, handles, strict=True):
                if curve := each["games"].get(game, {}).get("curve"):
                    colour, (low, high) = look.get_color(), np.transpose(curve["intervals"])
                    axes.plot(
                        curve[axis],
                        curve["mean"],
                        color=colour,
                        marker=look.get_marker(),
                        ms=3.5,
                        lw=1.4,
                    )
                    if len(low) > 1:
                        axes.fill_between(curve[axis], low, high, color=colour, alpha=0.15, lw=0)
                    else:
                        axes.vlines(curve[axis], low, high, color=colour, alpha=0.5)
            axes.set_xlim(left=0)
        more = len(study["configurations"]) > len(drawn)
        title = f"The best {len(drawn)} of {len(study['configurations'])}" * more
        figure.legend(handles, labels, loc="outside lower center", ncols=across, title=title)
    return figure
