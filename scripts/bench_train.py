"""Steps a second, the share of a bare emulator, peak RAM, and where the time goes.

    bench_train.py --games Pong BattleZone --against ../older-checkout
    bench_train.py recipe=nature --steps 2000 --cores 1 2

With --against, both checkouts get the grey view, which every release has.
Rates count the steps after a start in which learning began and exploration faded.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import benchlib

GREY = ["sticky=0", "game.height=42", "game.width=40", "game.stack=4", "game.max_pool=true"]
GREY += ["loss.atoms=51", "loss.low=-26", "loss.high=26", "loss.shift=3", "actor=online"]
OURS = ["game.view=resized", "stalling.cost=0", "soft_clip=false"]  # earlier releases lack these
BRIEF_START = ["warmup=4000", "epsilon.steps=2000", "eval.every=0", "snapshot.every=0"]
START_STEPS = 8000
PARTS = ("emulator", "acting", "update")


def measure(keys: list[str], steps: int, checkout: Path | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run:
        words = [*BRIEF_START, *keys, f"steps={START_STEPS}", f"run={run}"]
        _, fresh = benchlib.run_agent("train", *words, checkout=checkout)
        start_up = benchlib.last_line(Path(run))["seconds_in"]["start_up"]
        words = [*keys, f"resume={run}", f"steps={START_STEPS + steps}"]
        _, resumed = benchlib.run_agent("train", *words, checkout=checkout)
        seconds = benchlib.last_line(Path(run))["seconds_in"]
    shares = {part: 100 * seconds[part] / seconds["loop"] for part in PARTS}
    peak = max(fresh.peak, resumed.peak)
    return {"rate": steps / seconds["loop"], "peak": peak, "start_up": start_up, **shares}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("keys", nargs="*", help="for train")
    parser.add_argument("--games", nargs="+", default=["Pong", "BattleZone"])
    parser.add_argument("--cores", nargs="+", type=int, default=[2])
    parser.add_argument("--against", type=Path, help="another checkout, to run in turns")
    parser.add_argument("--steps", type=int, default=16_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = {"this": None} | ({"other": options.against} if options.against else {})
    rounds = {(g, n, c): [] for g in options.games for n in options.cores for c in checkouts}
    bare: dict[str, list[float]] = {game: [] for game in options.games}
    for _ in range(options.rounds):  # in turns, so that a busy machine slows all alike
        for game, rates in bare.items():
            rates.append(benchlib.bare_rate(game=game))
        for (game, cores, name), results in rounds.items():
            keys = [f"env={game}", f"cores={cores}", *options.keys]
            keys += (GREY + OURS * (name == "this")) * bool(options.against)
            results.append(measure(keys, options.steps, checkouts[name]))
    table = []
    for labels, results in rounds.items():
        mid = {name: median(each[name] for each in results) for name in results[0]}
        speed = [f"{mid['rate']:,.0f}", mid["rate"] / median(bare[labels[0]])]
        costs = [f"{mid['peak'] / 1e6:,.0f}", mid["start_up"]]
        table.append([*labels, *speed, *costs, *(f"{mid[part]:.0f}%" for part in PARTS)])
    header = ["game", "cores", "checkout", "steps/s", "x bare", "peak MB", "start-up s", *PARTS]
    benchlib.print_table(header, table)


if __name__ == "__main__":
    main()
