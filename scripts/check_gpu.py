"""Each recipe on a GPU: its result beside the CPU's, its speed, and its resume.

A check that fails is named in the table, and the others go on. Past the time limit, checks are
left out. `--device cpu` tries the script itself.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import agent
import benchlib
from agent.checkpoint import snapshots
from agent.planning.start import make_plan
from agent.training import learner_setup

SECONDS = 7 * 60
RECIPES = {"quick": "Pong", "nature": "Pong", "rainbow": "Pong", "btr": "Pong"}
RECIPES |= {"vector": "CartPole-v1", "recurrent": "CartPole-v1"}
SHORT = {"envs": 4, "warmup": 200, "update_every": 8, "memory.capacity": 2000, "eval.every": 0}


def agrees(keys: dict[str, object], device: str) -> str:
    plan = make_plan(keys | {"game.view": "resized"})
    cpu, gpu = (learner_setup.trial_update(plan, torch.device(each)) for each in ("cpu", device))
    if fault := gpu.fault_beside(cpu):
        raise AssertionError(fault)
    return f"within {np.abs(gpu.outputs - cpu.outputs).max():.0e}"


def speed(keys: dict[str, object], folder: Path, steps: int) -> str:
    run = agent.train(**keys, steps=steps, run=folder)
    return f"{1000 * run.metrics()[-1]['seconds_in']['update'] / run.updates:.1f}"


def resumes(keys: dict[str, object], folder: Path, steps: int) -> str:
    broken = agent.train(**keys, steps=(steps + 200) // 2, run=folder / "broken")
    agent.train(resume=broken, steps=steps)
    agent.train(resume=broken, steps=steps + 16, device="cpu", run=folder / "on-cpu")
    agent.evaluate(broken, episodes=1, device=keys["device"], patience=50)
    weights = {snapshots.find(str(folder / name), "run").weights for name in ("plain", "broken")}
    return "exact" if len(weights) == 1 else "not exact"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "mps", "cpu"])
    parser.add_argument("--recipes", nargs="+", default=list(RECIPES), choices=list(RECIPES))
    parser.add_argument("--steps", type=int, default=1000)
    options, deadline, table = parser.parse_args(), time.monotonic() + SECONDS, []
    if not torch.get_device_module(options.device).is_available():
        sys.exit(f"PyTorch {torch.__version__} finds no {options.device} device here.")

    def tried(check: Callable[..., str], *arguments: object) -> str:
        try:
            return check(*arguments) if time.monotonic() < deadline else "left out"
        except Exception as error:
            return f"FAILED: {' '.join(str(error).split())[:100]}"

    for recipe in options.recipes:
        keys = SHORT | {"env": RECIPES[recipe], "recipe": recipe, "device": options.device}
        variants = {"plain": {}, "no-graph": {"cuda.graph": False}, "bf16": {"cuda.bf16": True}}
        with tempfile.TemporaryDirectory() as scratch:
            row = [recipe, tried(agrees, keys, options.device)]
            row += [
                tried(speed, keys | more, Path(scratch, name), options.steps)
                for name, more in variants.items()
            ]
            table.append([*row, tried(resumes, keys, Path(scratch), options.steps)])
        print(table[-1], file=sys.stderr)
    name = torch.cuda.get_device_name() if options.device == "cuda" else options.device
    print(f"\nagent {agent.__version__}, PyTorch {torch.__version__}, {name}")
    benchlib.print_table(
        ["recipe", "beside the CPU", "ms an update", "with no graph", "in bfloat16", "resume"],
        table,
    )
    sys.exit("FAILED" in str(table))


if __name__ == "__main__":
    main()
