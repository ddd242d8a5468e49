"""Kill a run at random moments, resume it each time, and compare it with an unbroken run.

Snapshots come so often that many kills fall into a save or a pruning. Others fall into start-up.
Each start gets one core or two, at random.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import benchlib
from agent.checkpoint import metrics, snapshots

KEYS = ["env=Breakout", "sticky=0.25", "envs=2", "warmup=200", "memory.capacity=2000"]
KEYS += ["network.hidden=32", "update_every=4", "eval.every=0"]
START_UP_SHARE = 0.3


def newest_step(run: Path) -> int:
    return max(map(snapshots.step_of, snapshots.in_run(run)), default=-1)


def kill_once(run: Path, keys: list[str], delay: float, wait_for_a_save: bool) -> float:
    """Returns how long it waited for the save."""
    command = [sys.executable, "-m", "agent", "train", *keys, "snapshot.every=20", f"run={run}"]
    before, start = newest_step(run), time.monotonic()
    with subprocess.Popen([*command, "steps=1b"], stderr=subprocess.PIPE, text=True) as trainer:
        while wait_for_a_save and newest_step(run) == before and trainer.poll() is None:
            time.sleep(0.01)
        waited = time.monotonic() - start
        time.sleep(delay)
        ended = trainer.poll() is not None
        trainer.kill()
        errors = trainer.communicate()[1]
    if ended or "Traceback" in errors or "damaged" in errors:
        sys.exit(f"The run did not take up cleanly:\n{errors}")
    return waited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help="for train")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    keys, chance = [*KEYS, *options.keys], random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        killed, unbroken = Path(scratch, "killed"), Path(scratch, "unbroken")
        moments, start_up = Counter[str](), 0.0
        for _ in range(options.kills):
            start = [*keys, f"cores={chance.choice([1, 2])}"]
            if start_up and chance.random() < START_UP_SHARE:
                kill_once(killed, start, chance.uniform(0, start_up), wait_for_a_save=False)
                moments["in start-up"] += 1
            else:
                start_up = kill_once(killed, start, chance.uniform(0, 0.2), wait_for_a_save=True)
                moments[
                    "in a save or pruning" if any(killed.glob(".*.partial")) else "in play"
                ] += 1
        steps = f"steps={newest_step(killed) + 200}"
        benchlib.run_agent("train", f"resume={killed}", steps)
        benchlib.run_agent("train", *keys, steps, f"run={unbroken}")
        outcomes = [
            (
                snapshots.find(str(run), "run", whole=True).weights,
                [record for record in metrics.read(run) if record["kind"] == "episode"],
            )
            for run in (killed, unbroken)
        ]
    print(f"{options.kills} kills over {steps}: {dict(moments)}")
    if outcomes[0] != outcomes[1]:
        sys.exit("The runs differ.")
    print("The weights are the same, bit for bit, and so are the games.")


if __name__ == "__main__":
    main()
