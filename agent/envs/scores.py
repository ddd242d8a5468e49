"""Published Atari scores, and what they make of ours. Each file in data/ names its source."""

import csv
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent.envs.atari import NAMES


@functools.cache
def table(name: str) -> list[dict[str, str]]:
    lines = (Path(__file__).with_name("data") / f"{name}.csv").read_text("utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return [row | {"game": NAMES[row["game"]]} for row in rows]


def published(name: str) -> dict[tuple[str, int], dict[str, float]]:
    """A table's scores by agent and steps, and then by game."""
    found: dict[tuple[str, int], dict[str, float]] = {}
    for row in table(name):
        found.setdefault((row["agent"], int(row["steps"])), {})[row["game"]] = float(row["score"])
    return found


@functools.cache
def reference_scores(game: str) -> tuple[float, float] | None:
    """The scores of random and of human play, for the 57 games that have them."""
    rows = (row for row in table("reference_scores") if row["game"] == game)
    return next(((float(row["random"]), float(row["human"])) for row in rows), None)


def human_normalized(game: str, score: float) -> float | None:
    reference = reference_scores(game)
    return _normalized(score, *reference) if reference else None


def human_normalized_runs(runs_by_game: Mapping[str, Sequence[float]]) -> dict[str, list[float]]:
    """Of the games that have a human score."""
    return {
        game: [_normalized(score, *reference) for score in runs]
        for game, runs in runs_by_game.items()
        if (reference := reference_scores(game))
    }


def _normalized(score: float, random: float, human: float) -> float:
    return (score - random) / (human - random)


def subset_weights(subset: str) -> dict[str, float]:
    rows = table("atari5_weights")
    return {row["game"]: float(row["weight"]) for row in rows if row["subset"] == subset}
