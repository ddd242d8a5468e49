"""Score at equal time on one core, beside that of other checkouts.

    bench_against.py FOLDER --against ../release --games Pong Qbert --seeds 11 12

The checkouts train side by side, so that the host's other load slows them alike. Let each train
for a moment first, since a checkout's first start compiles its code.
With the same folder, it keeps its unit and the runs that have finished.
"""

import argparse
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import benchlib
from agent.checkpoint import metrics
from agent.core import files, machine
from agent.envs import scores

THIS_CHECKOUT = Path(__file__).resolve().parent.parent
PROTOCOL = ("cores=1", "sticky=0.25", "eval.patience=0")  # not every release's defaults
LEAST_SKILL = 0.01  # of a human's. Below it, a ratio of two scores would be noise


class Job(NamedTuple):
    checkout: Path
    game: str
    seed: int


class Outcome(NamedTuple):
    steps: int
    score: float
    met_limit: int
    peak_mb: int


def kept_unit(folder: Path) -> float:
    path = folder / "unit.txt"
    if not path.exists():
        files.write_text(path, f"{benchlib.unit():.1f}\n")
    return float(path.read_text("utf-8"))


def train(job: Job, folder: Path, minutes: float) -> Outcome:
    name = f"{job.checkout.name}-{job.game}-{job.seed}"
    run, kept = folder / name, folder / f"{name}.json"
    if kept.exists():
        return Outcome(**json.loads(kept.read_text("utf-8")))
    if run.exists():  # it was stopped, and a resume would pay for a second start
        shutil.rmtree(run)
    keys = [f"env={job.game}", f"seed={job.seed}", f"minutes={minutes}", f"run={run}", *PROTOCOL]
    trained, cost = benchlib.run_agent("train", *keys, checkout=job.checkout)
    *_, played = (record for record in metrics.read(run) if record["kind"] == "eval")
    outcome = Outcome(trained["step"], played["mean"], played["met_limit"], cost.peak // 10**6)
    files.write_text(kept, json.dumps(outcome._asdict()))
    print(name, outcome, flush=True)
    return outcome


def skill(game: str, outcomes: list[Outcome]) -> float:
    normalized = scores.human_normalized(game, fmean(each.score for each in outcomes))
    return max(normalized or 0, LEAST_SKILL)


def print_comparison(other: Path, games: list[str], outcomes: dict[Job, Outcome]) -> None:
    rows, ratios = [], []
    for game in games:
        ours, theirs = (
            [each for job, each in outcomes.items() if (job.checkout, job.game) == (checkout, game)]
            for checkout in (THIS_CHECKOUT, other)
        )
        ratios.append(skill(game, ours) / skill(game, theirs))
        by_seed = [", ".join(f"{each.score:.1f}" for each in runs) for runs in (ours, theirs)]
        more_steps = sum(each.steps for each in ours) / sum(each.steps for each in theirs)
        rows.append([game, *by_seed, more_steps, ratios[-1]])
    header = ["game", "score by seed", other.name, "times its steps", "times its skill"]
    benchlib.print_table(header, rows)
    print(f"\nThe human-normalised score is a median of {median(ratios):.2f} times {other.name}'s.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("--against", nargs="+", type=Path, required=True, help="other checkouts")
    parser.add_argument("--games", nargs="+", default=["Pong", "Breakout"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12])
    parser.add_argument("--units", type=float, default=1.5)
    options = parser.parse_args()
    others = [checkout.resolve() for checkout in options.against]
    checkouts = [THIS_CHECKOUT, *others]
    if len({checkout.name for checkout in checkouts}) < len(checkouts):
        parser.error("the checkouts' folders need different names")
    if unknown := [game for game in options.games if not scores.reference_scores(game)]:
        parser.error(f"there is no human score for {', '.join(unknown)}")
    folder = options.folder.resolve() / f"{options.units:g}-units"
    folder.mkdir(parents=True, exist_ok=True)
    minutes = options.units * kept_unit(folder) / 60
    jobs = [
        Job(checkout, game, seed)
        for seed in options.seeds
        for game in options.games
        for checkout in checkouts
    ]
    with ThreadPoolExecutor(machine.usable_cores()) as pool:
        outcomes = list(pool.map(lambda job: train(job, folder, minutes), jobs))
    for other in others:
        print_comparison(other, options.games, dict(zip(jobs, outcomes, strict=True)))


if __name__ == "__main__":
    main()
