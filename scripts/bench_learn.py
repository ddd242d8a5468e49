"""Score against wall time, over games and seeds.

    bench_learn.py [key=value ...] --games Pong Qbert --seeds 11 12 13 --units 0.5 1 2

Each run is stopped at each time, start-up included, scored on 10 whole games, and resumed.
A unit is the time that one bare Pong emulator needs for 1,000,000 agent steps.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import benchlib


class Point(NamedTuple):
    units: float
    seconds: float
    steps: int
    score: float


def score(run: Path, *keys: str) -> float:
    return float(benchlib.run_agent("eval", f"checkpoint={run}", "episodes=10", *keys)[0]["mean"])


def learning_curve(run: Path, keys: list[str], times: list[float]) -> Iterator[Point]:
    unit, spent = 1e6 / benchlib.bare_rate(15), 0.0  # afresh, as machines drift
    words = [*keys, f"run={run}"]
    for units in sorted(times):
        trained, _ = benchlib.run_agent("train", *words, f"minutes={(units - spent) * unit / 60}")
        yield Point(units, units * unit, trained["step"], score(run))
        words, spent = [f"resume={run}"], units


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
    table = []
    with tempfile.TemporaryDirectory() as scratch:
        for game in options.games:
            by_time: dict[float, list[Point]] = {}
            for seed in options.seeds:
                run = Path(options.keep or scratch, f"{game}-{seed}")
                keys = [f"env={game}", f"seed={seed}", *options.keys]
                for point in learning_curve(run, keys, options.units):
                    print(f"{game}, seed {seed}: {point}", flush=True)
                    by_time.setdefault(point.units, []).append(point)
            random = score(run, "epsilon=1")
            for units, points in by_time.items():
                _, seconds, steps, scores = zip(*points, strict=True)
                spent = [f"{units:g}", median(seconds) / 60, f"{median(steps):,.0f}"]
                by_seed = ", ".join(f"{each:.1f}" for each in scores)
                table.append([game, *spent, by_seed, median(scores), random])
    header = ["game", "units", "minutes", "steps", "score by seed", "median", "random play"]
    benchlib.print_table(header, table)


if __name__ == "__main__":
    main()
