"""Score against wall time, over games and seeds.

    bench_learn.py [key=value ...] --games Pong Qbert --seeds 11 12 13 --units 0.5 1 2

Each run is stopped at each time, start-up included, scored on 30 whole games, and resumed.
A unit is the time that one bare Pong emulator needs for 1,000,000 agent steps.
If the games include Atari-5's, its score is given too. Its protocol has sticky=0.25.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import benchlib
from agent.envs import scores
from agent.study import statistics

ATARI_5 = scores.subset_weights("atari_5")


class Point(NamedTuple):
    units: float
    seconds: float
    steps: int
    score: float
    human_normalized: float | None
    met_limit: int
    peak_mb: int


def evaluate(run: Path, *keys: str) -> Any:
    return benchlib.run_agent("eval", f"checkpoint={run}", "episodes=30", *keys)[0]


def learning_curve(run: Path, keys: list[str], times: list[float], unit: float) -> Iterator[Point]:
    words, spent = [*keys, f"run={run}"], 0.0
    for units in sorted(times):
        minutes = (units - spent) * unit / 60
        trained, cost = benchlib.run_agent("train", *words, f"minutes={minutes}")
        played = evaluate(run)
        figures = played["mean"], played["human_normalized"], played["met_limit"]
        yield Point(units, units * unit, trained["step"], *figures, cost.peak // 10**6)
        words, spent = [f"resume={run}"], units


def summary(points: list[Point]) -> dict[str, object]:
    """Of one game's seeds at one time."""
    return {
        "units": f"{points[0].units:g}",
        "minutes": median(point.seconds for point in points) / 60,
        "steps": f"{median(point.steps for point in points):,.0f}",
        "score by seed": ", ".join(f"{point.score:.1f}" for point in points),
        "median": median(point.score for point in points),
        "games at the frame limit": sum(point.met_limit for point in points),
        "peak MB": max(point.peak_mb for point in points),
    }


def atari_5(by_game: dict[str, list[Point]]) -> float:
    means = {
        game: fmean(point.human_normalized or 0 for point in by_game[game]) for game in ATARI_5
    }
    return float(statistics.subset_score(means, ATARI_5))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("keys", nargs="*", help="for train, such as sticky=0.25")
    parser.add_argument("--games", nargs="+", default=["Pong", "Breakout"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    parser.add_argument("--units", nargs="+", type=float, default=[1, 2, 3])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    by_time: dict[float, dict[str, list[Point]]] = {units: {} for units in sorted(options.units)}
    table = []
    unit = benchlib.unit()
    with tempfile.TemporaryDirectory() as scratch:
        for game in options.games:
            for seed in options.seeds:
                run = Path(options.keep or scratch, f"{game}-{seed}")
                keys = [f"env={game}", f"seed={seed}", *options.keys]
                for point in learning_curve(run, keys, options.units, unit):
                    print(f"{game}, seed {seed}: {point}", flush=True)
                    by_time[point.units].setdefault(game, []).append(point)
            random = {"random play": evaluate(run, "epsilon=1")["mean"]}
            table += [{"game": game, **summary(each[game]), **random} for each in by_time.values()]
    benchlib.print_table(list(table[0]), (list(row.values()) for row in table))
    if ATARI_5.keys() <= set(options.games):
        for units, by_game in by_time.items():
            print(f"\nAtari-5 after {units:g} units: {atari_5(by_game):.1f}")


if __name__ == "__main__":
    main()
