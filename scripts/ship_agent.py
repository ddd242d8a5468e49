"""Make a finished run a shipped agent, with its learning curve and a few earlier ages."""

import argparse
import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from agent.checkpoint import metrics, sharing, snapshots
from agent.core import files
from agent.showing import reel

CURVE_POINTS = 400


def in_half_precision(weights: bytes) -> bytes:
    """Earlier ages are only watched, and every clone carries them."""
    arrays = safetensors.numpy.load(weights)
    return safetensors.numpy.save({name: each.astype(np.float16) for name, each in arrays.items()})


def curve(run: Path, last_step: int) -> list[metrics.Record]:
    """Evenly spaced episodes, the losses beside them, and each evaluation."""
    records = [each for each in metrics.read(run) if each["step"] <= last_step]
    fields = {"episode": ("score",), "progress": ("loss", "held_out_loss"), "eval": ("mean",)}
    kept = []
    for kind, names in fields.items():
        own = [each for each in records if each["kind"] == kind]
        for each in own[:: len(own) // CURVE_POINTS + 1]:
            numbers = {name: round(each[name], 4) for name in names if each.get(name) is not None}
            kept.append({"kind": kind, "step": each["step"], **numbers})
    return sorted(kept, key=lambda each: each["step"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--ages", type=int, default=1, help="counting the last")
    options = parser.parse_args()
    newest = snapshots.find(str(options.run), "run")
    folder = files.shipped("checkpoints/pretrained") / newest.info.name
    sharing.save(newest, folder)
    for age in reel.choose_ages(newest, options.ages)[:-1]:
        age.weights = in_half_precision(age.weights)
        sharing.save(age, folder / snapshots.AGES / f"{age.step:09d}")
    lines = (json.dumps(record) + "\n" for record in curve(options.run, newest.step))
    files.write_text(folder / metrics.LINES, "".join(lines))


if __name__ == "__main__":
    main()
