"""Time, RAM and disk to save and load a full memory of 84x84 Breakout frames."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import benchlib
from agent.core import files
from agent.exchange.experience import NOTES
from agent.memory import Replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--played", type=int, default=20_000, help="distinct steps")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        first, second = Path(scratch, "first"), Path(scratch, "second")
        play = benchlib.random_play("Breakout", options.played)
        memory = Replay(options.rows, (84, 84), frames="compressed", notes=len(NOTES))
        for at in range(options.rows):  # with a run's notes, which count on disk too
            memory.add(*play[at % len(play)], [at, at // 180 + 1, at % 3, at % 5])
        memory.update_priorities(memory.ids(), np.random.default_rng(0).random(len(memory)))
        memory.save(first)
        del memory, play
        table = []
        for frames in ("compressed", "raw"):
            result, _ = benchlib.run_python(__file__, "--measure", first, second, frames)
            table.append([frames, *result, files.folder_bytes(second) / options.rows])
    header = [
        "store",
        "load s",
        "load, % more RAM",
        "save s",
        "save, % more RAM",
        "disk bytes a row",
    ]
    benchlib.print_table(header, table)


def measure(source: str, target: str, frames: str) -> None:
    """In a process of its own, whose RAM holds nothing else."""
    with benchlib.measuring() as loading:
        memory = Replay.load(source, frames)
    with benchlib.measuring() as saving:
        memory.save(target)
    extra = [100 * (max(cost.peak / saving.before, 1) - 1) for cost in (loading, saving)]
    print(json.dumps([loading.seconds, extra[0], saving.seconds, extra[1]]))


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
