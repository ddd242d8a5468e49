"""Print the aggregates of docs/atari57.csv beside published agents, and draw docs/atari57.png.

Every agent is scored on the same games: those of the table that have published scores.
The last row has all of the table's games.
"""

import argparse
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

import benchlib
from agent.core import files
from agent.envs import scores
from agent.envs.atari import NAMES
from agent.graphics import charts
from agent.study import statistics
from score_atari57 import TABLE, read_rows

PICTURE = TABLE.with_suffix(".png")
TICKS = (0, 10, 30, 100, 300, 1000, 3000)  # in percent of human
LOWEST_DRAWN = -5  # percent. How far a score is below random play says little
INCHES_A_GAME = 0.15

Percents = dict[str, float]  # of human, by game


class Peer(NamedTuple):
    """A published agent after a number of steps."""

    key: str
    name: str
    steps: int
    marker: str = ""  # if the picture shows it


PEERS = (
    Peer("dqn_rmsprop", "DQN", 1_000_000),
    Peer("btr", "BTR", 1_000_000),
    Peer("rainbow", "Rainbow", 1_000_000),
    Peer("iqn", "IQN", 1_000_000, marker="x"),
    Peer("dqn_rmsprop", "DQN", 50_000_000, marker="|"),
    Peer("rainbow", "Rainbow", 50_000_000),
)


def in_percent(score_by_game: Mapping[str, float]) -> Percents:
    runs = scores.human_normalized_runs({game: [score] for game, score in score_by_game.items()})
    return {game: 100 * normalized for game, (normalized,) in runs.items()}


def table_row(name: str, steps: int, percents: list[float]) -> list[object]:
    iqm = statistics.iqm([np.array([percent]) for percent in percents])
    above_human = sum(percent > 100 for percent in percents)
    return [
        name,
        f"{steps:,}",
        len(percents),
        f"{median(percents):.0f}%",
        f"{iqm:.0f}%",
        above_human,
    ]


def drawn(percents: Percents, games: list[str]) -> list[float]:
    return [max(percents[game], LOWEST_DRAWN) for game in games]


def draw(ours: Percents, steps: int, theirs: Mapping[Peer, Percents]) -> Figure:
    games = sorted(ours, key=ours.__getitem__)
    figure = Figure(figsize=(6.5, 1.3 + INCHES_A_GAME * len(games)), layout="constrained")
    axes = figure.subplots()
    axes.barh(games, drawn(ours, games), label=f"this agent, {steps:,} steps")
    for peer, percents in theirs.items():
        if peer.marker:
            shared = [game for game in games if game in percents]
            label = f"{peer.name}, {peer.steps:,} steps"
            axes.plot(drawn(percents, shared), shared, peer.marker, color="black", label=label)
    axes.axvline(100, color="grey", linewidth=1)
    axes.set_xscale("symlog", linthresh=TICKS[1], linscale=0.4)
    axes.set_xticks(TICKS)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}%"))
    axes.set_xlabel("score, where random play is 0% and a human is 100%")
    axes.set_xlim(1.5 * LOWEST_DRAWN, 1.5 * max(ours.values()))
    axes.set_ylim(-1, len(games))
    axes.grid(False, axis="y")
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    rows, published = read_rows(), scores.published("published_sticky")
    ours = in_percent({NAMES[row["game"]]: float(row["score"]) for row in rows})
    (steps,) = {int(row["steps"]) for row in rows}
    theirs = {peer: in_percent(published[peer.key, peer.steps]) for peer in PEERS}
    shared = set(ours).intersection(*theirs.values())
    table = [
        table_row(peer.name, peer.steps, [percents[game] for game in shared])
        for peer, percents in theirs.items()
    ]
    table.append(table_row("this agent", steps, [ours[game] for game in shared]))
    table.append(table_row("this agent", steps, list(ours.values())))
    benchlib.print_table(["agent", "steps", "games", "median", "IQM", "above human"], table)
    minutes = [float(row["minutes"]) for row in rows]
    print(
        f"\nA game took {min(minutes):.0f} to {max(minutes):.0f} minutes of one core, with a "
        f"median of {median(minutes):.0f}. Together they took {sum(minutes) / 60:.1f} hours."
    )
    with charts.style(font_size=8), files.whole_file(PICTURE) as path:
        path.write_bytes(charts.rendered(draw(ours, steps, theirs), PICTURE.suffix, dpi=130))


if __name__ == "__main__":
    main()
