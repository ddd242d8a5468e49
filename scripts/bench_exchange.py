"""Time and extra RAM to export and import, and what `memory.sqlite` costs a run."""

import argparse
import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np

import benchlib
from agent.envs.layout import shrink
from agent.exchange import csv_file, database, importer
from agent.exchange.experience import NOTES, Experience, Header
from agent.memory import Replay

ENVS = 16
HEADERS = {
    "vectors": Header("vectors", list("ab"), np.zeros(4, np.float32)),
    "pixels": Header("pixels", list("ab"), np.zeros((42, 40), np.uint8)),
}


def filled(header: Header, rows: int) -> Experience:
    """Every page of the memory is touched, so that only RAM beyond it counts as extra."""
    shape, dtype, random = header.blank.shape, header.blank.dtype, np.random.default_rng(0)
    memory = Replay(rows, shape, dtype, ENVS, notes=len(NOTES))
    if header.is_vector:
        frames = random.normal(size=(5000, *shape)).astype(dtype)
    else:
        play = benchlib.random_play("Breakout", 2000)
        frames = np.array([shrink(row[0][0], *shape) for row in play])
    for tick in range(rows // ENVS):
        first, ones = np.full(ENVS, tick % 200 == 0), np.ones(ENVS, int)
        frame = frames[(tick + 97 * np.arange(ENVS)) % len(frames)]
        memory.add(frame, ones, ones, first, 0 * ones, [tick, 1, 0, 0])
    return Experience(header, memory, Replay(10, shape, dtype, notes=len(NOTES)))


def measure(kind: str, rows: int, path: Path) -> list[float]:
    header, is_csv = HEADERS[kind], path.suffix == ".csv"
    writer, reader = (
        (csv_file, csv_file.CsvSource) if is_csv else (database, database.DatabaseSource)
    )
    experience = filled(header, rows)
    writer.export(Experience(header, experience.validation, experience.validation), path)
    with benchlib.measuring() as exporting:
        writer.export(experience, path)
    experience.training.clear()
    with benchlib.measuring() as importing, closing(reader(path, header)) as source:
        makers = (lambda _: experience.training, lambda _: experience.validation)
        importer.load(source, header, *makers, rows, experience.validation.capacity)
    return [n for c in (exporting, importing) for n in (c.seconds, (c.peak - c.before) / 1e6)]


def mirror_cost(scratch: Path, env: str, steps: int, rounds: int) -> list[object]:
    rates: dict[bool, list[float]] = {False: [], True: []}
    shares = []  # of the same run's time, so a machine that drifts between runs cannot skew it
    for number in range(2 * rounds):
        run, mirrored = scratch / f"{env}-{number}", number % 4 in (1, 2)
        words = [f"env={env}", f"steps={steps}", "eval.every=0", f"run={run}"]
        benchlib.run_agent("train", *words, *[f"memory.sqlite={run}.sqlite"] * mirrored)
        seconds = benchlib.last_line(run)["seconds_in"]
        rates[mirrored].append(steps / seconds["loop"])
        shares += [100 * seconds["sqlite"] / seconds["loop"]] if mirrored else []
    plain, with_mirror = median(rates[False]), median(rates[True])
    cost = 100 * (1 - with_mirror / plain)
    return [env, f"{plain:,.0f}", f"{with_mirror:,.0f}", cost, median(shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--steps", type=int, default=20_000, help="of each training run")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = []
        for kind, suffix in (("vectors", "csv"), ("vectors", "sqlite"), ("pixels", "sqlite")):
            for rows in options.rows:
                path = Path(scratch, f"memory.{suffix}")
                figures, _ = benchlib.run_python(__file__, "--measure", kind, rows, path)
                table.append([f"{kind}, {suffix}", f"{rows:,}", *figures])
        header = ["format", "rows", "export s", "extra MB", "import s", "extra MB"]
        benchlib.print_table(header, table)
        envs = ("Breakout", "CartPole-v1") if options.rounds else ()
        table = [mirror_cost(Path(scratch), env, options.steps, options.rounds) for env in envs]
        header = ["game", "steps/s", "with memory.sqlite", "cost, %", "time spent writing, %"]
        benchlib.print_table(header, table)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:  # in a process of its own, whose RAM holds nothing else
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))))
    else:
        main()
