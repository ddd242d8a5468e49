"""Steps a second, peak RAM, and where each core's time goes.

    bench_train.py --games Pong BattleZone --cores 1 2 --against ../older-checkout
    bench_train.py recipe=nature --steps 2000

It takes about a minute for each game, count of cores and round.
Each checkout first makes a run in which learning began and exploration faded. Each round resumes a
copy of it, so all rounds play the same steps.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

import benchlib

BRIEF_START = ["warmup=4000", "epsilon.steps=2000", "eval.every=0", "snapshot.every=0"]
START_STEPS, RECORD_EVERY = 8000, 800
USERS = ("emulators", "main thread", "other threads")
UPDATE_TASKS = 3  # the default's two shards and its targets
Figures = dict[str, float]


class Clock:
    """A callback that writes down the processor time of each part, at each progress record."""

    def __init__(self, folder: Path) -> None:
        self._path = Path(folder, "clock.jsonl")
        self._process = psutil.Process()

    def __call__(self, record: dict[str, object]) -> None:
        if record["kind"] != "progress":
            return
        workers = sum(sum(each.cpu_times()[:2]) for each in self._process.children())
        main = time.thread_time()
        row = [record["step"], time.monotonic(), workers, main, time.process_time() - main]
        with self._path.open("a") as file:
            print(json.dumps(row), file=file)


def measure(start: Path, cores: int, steps: int, checkout: Path | None) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(shutil.copytree(start, Path(scratch, "run")))
        keys = [f"resume={run}", f"cores={cores}", f"steps={START_STEPS + steps}"]
        keys += [f"log_every={RECORD_EVERY}", "callbacks=[bench_train:Clock]"]
        _, cost = benchlib.run_agent("train", *keys, checkout=checkout)
        first, *_, last = map(json.loads, (run / "clock.jsonl").read_text().splitlines())
        seconds_in = benchlib.last_line(run)["seconds_in"]
    played, wall, *used = (b - a for a, b in zip(first, last, strict=True))
    shares = {name: seconds / (cores * wall) for name, seconds in zip(USERS, used, strict=True)}
    stages = {
        name: seconds_in[name] / seconds_in["loop"] for name in ("acting", "storing", "update")
    }
    return {"rate": played / wall, "peak": cost.peak, **shares, **stages}


def estimate(one_core: Figures, cores: int) -> float:
    """Acting and storing are not shared out, and an update has work for only so many threads."""
    alone = one_core["acting"] + one_core["storing"]
    shared = max((1 - alone) / cores, one_core["update"] / UPDATE_TASKS)
    return one_core["rate"] / (alone + shared)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("keys", nargs="*", help="for train")
    parser.add_argument("--games", nargs="+", default=["Pong", "MsPacman", "BattleZone"])
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--against", type=Path, help="another checkout, to run in turns")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.resolve())
    checkouts = {"this": None} | ({"other": options.against} if options.against else {})
    table, estimates = [], []
    for game in options.games:
        rounds: dict[tuple[int, str], list[Figures]] = {
            (cores, name): [] for cores in options.cores for name in checkouts
        }
        with tempfile.TemporaryDirectory() as starts:
            start_up = {}
            for name, checkout in checkouts.items():
                keys = [f"env={game}", *BRIEF_START, *options.keys, f"steps={START_STEPS}"]
                benchlib.run_agent("train", *keys, f"run={starts}/{name}", checkout=checkout)
                start_up[name] = benchlib.last_line(Path(starts, name))["seconds_in"]["start_up"]
            for _ in range(options.rounds):  # in turns, so that a busy machine slows all alike
                for (cores, name), found in rounds.items():
                    found.append(measure(Path(starts, name), cores, options.steps, checkouts[name]))
        bare = benchlib.bare_rate(game=game)
        for (cores, name), found in rounds.items():
            mid = {figure: median(each[figure] for each in found) for figure in found[0]}
            speed = [f"{mid['rate']:,.0f}", mid["rate"] / bare]
            shares = [mid[user] for user in USERS]
            shares.append(max(1 - sum(shares), 0))
            costs = [f"{mid['peak'] / 1e6:,.0f}", start_up[name]]
            table.append([game, cores, name, *speed, *(f"{each:.0%}" for each in shares), *costs])
            if (cores, name) == (1, "this"):
                estimates.append([game, *(f"{estimate(mid, n):,.0f}" for n in (2, 4, 8))])
    header = ["game", "cores", "checkout", "steps/s", "x bare", *USERS, "idle"]
    benchlib.print_table([*header, "peak MB", "start-up s"], table)
    if estimates:
        print("\nAn ESTIMATE of the steps a second, from the stages' times on one core:")
        benchlib.print_table(["game", "2 cores", "4 cores", "8 cores"], estimates)


if __name__ == "__main__":
    main()
