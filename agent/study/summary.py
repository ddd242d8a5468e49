"""Reading a folder of runs, and sorting them into configurations that can be compared."""

import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from agent import config
from agent.core.errors import UserError
from agent.envs import catalog
from agent.run import aggregate, folder, metrics, snapshots

_CURVE_POINTS = 30
# Keys that do not tell one configuration from another.
_NOT_COMPARED = ("env", "seed", "eval.")


class _LeftOutError(Exception):
    pass


@dataclass
class _Run:
    name: str
    settings: config.Train
    evaluation: dict[str, Any]
    games: np.ndarray  # the step and score of each training game

    @property
    def configuration(self) -> dict[str, Any]:
        values = config.defining(config.values(self.settings))
        kept = {
            key: value for key, value in values.items() if not config.matches(key, _NOT_COMPARED)
        }
        return kept | {"steps": self.settings.limit}


def _read(path: Path, name: str) -> _Run:
    try:
        settings, lines = folder.latest_settings(path), list(metrics.read(path))
        evaluations = [line for line in lines if line["kind"] == "eval"]
        if not (lines and lines[-1].get("finished")):
            raise _LeftOutError(f"unfinished, at step {lines[-1]['step'] if lines else 0:,}")
        if not evaluations or evaluations[-1]["step"] != lines[-1]["step"]:
            raise _LeftOutError("not evaluated at its end: it ran with eval.every=0")
        if lines[-1]["step"] >= (settings.limit or 0) + settings.envs:
            raise _LeftOutError(f"trained past its limit, to step {lines[-1]['step']:,}")
        last = {"mean": float(evaluations[-1]["mean"]), "protocol": evaluations[-1]["protocol"]}
        games = [(line["step"], line["score"]) for line in lines if line["kind"] == "episode"]
        return _Run(name, settings, last, np.array(games, float).reshape(-1, 2))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _LeftOutError(f"unreadable: {' '.join(str(error).split())}") from None


def _find(root: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if {metrics.LINES, snapshots.RECORD, folder.FAILURE} & set(names):
            found.append(Path(parent))
    if not found:
        raise UserError(f"runs={root}: there is no run in that folder.")
    return found


def summarise(root: Path) -> dict[str, Any]:
    groups: dict[str, list[_Run]] = defaultdict(list)
    left_out: list[dict[str, str]] = []
    for path in _find(root):
        name = str(path.relative_to(root)) if path != root else str(path)
        try:
            if failure := folder.failure(path):
                raise _LeftOutError(f"failed: {failure}")
            run = _read(path, name)
            groups[json.dumps(run.configuration, sort_keys=True)].append(run)
        except _LeftOutError as reason:
            left_out.append({"run": name, "reason": str(reason)})
    comparable = sorted(
        (_comparable(runs, left_out) for runs in groups.values()), key=len, reverse=True
    )
    configurations = [
        _summarise(runs, name) for runs, name in zip(comparable, _names(comparable), strict=True)
    ]
    return {
        "configurations": configurations,
        "left_out": left_out,
        "cautions": _cautions(configurations),
    }


def _comparable(runs: list[_Run], left_out: list[dict[str, str]]) -> list[_Run]:
    """The runs that were evaluated in the most common way, each game and seed once."""
    counts = Counter(json.dumps(run.evaluation["protocol"]) for run in runs)
    usual = json.loads(counts.most_common(1)[0][0])
    kept: dict[tuple[str, int], _Run] = {}
    for run in runs:
        odd = [f"{k}={v}" for k, v in run.evaluation["protocol"].items() if usual.get(k) != v]
        if odd:
            left_out.append({"run": run.name, "reason": f"evaluated differently: {', '.join(odd)}"})
        elif (twin := kept.setdefault((run.settings.env, run.settings.seed), run)) is not run:
            left_out.append({"run": run.name, "reason": f"the same game and seed as {twin.name}"})
    return list(kept.values())


def _names(groups: list[list[_Run]]) -> list[str]:
    """The recipe, and the keys that set each configuration apart from others of that recipe."""
    configurations = [runs[0].configuration for runs in groups]
    names = []
    for runs, mine in zip(groups, configurations, strict=True):
        siblings = [other for other in configurations if other["recipe"] == mine["recipe"]]
        differing = [key for key in mine if any(other.get(key) != mine[key] for other in siblings)]
        steps = [] if "steps" in differing else [f"steps={runs[0].settings.limit}"]
        names.append(" ".join([mine["recipe"], *(f"{k}={mine[k]}" for k in differing), *steps]))
    return names


def _summarise(runs: list[_Run], name: str) -> dict[str, Any]:
    by_game: dict[str, list[_Run]] = defaultdict(list)
    for run in runs:
        by_game[run.settings.env].append(run)
    games, normalized = {}, []
    for game, seeds in sorted(by_game.items()):
        scores = [run.evaluation["mean"] for run in seeds]
        games[game] = {"runs": len(scores), "mean": fmean(scores), "scores": scores}
        games[game]["curve"] = _curve(seeds)
        if known := [h for s in scores if (h := catalog.human_normalized(game, s)) is not None]:
            normalized.append(known)
    protocol, overall = runs[0].evaluation["protocol"], aggregate.overall(normalized)
    return {"name": name, "protocol": protocol, "games": games, "overall": overall}


def _curve(seeds: list[_Run]) -> dict[str, Any] | None:
    """Each seed's mean training score in equal spans of steps, from when all have a score."""
    played = [run.games.T for run in seeds if len(run.games)]
    if not played:
        return None
    span = max(steps.max() for steps, _ in played) / _CURVE_POINTS
    grid = np.arange(max(np.ceil(steps.min() / span) for steps, _ in played), _CURVE_POINTS + 1)
    curves = []
    for steps, scores in played:
        filled, which = np.unique(np.ceil(steps / span), return_inverse=True)
        curves.append(np.interp(grid, filled, np.bincount(which, scores) / np.bincount(which)))
    return {"steps": (grid * span).tolist(), "scores": np.array(curves).tolist()}


def _cautions(configurations: list[dict[str, Any]]) -> list[str]:
    games = [entry for each in configurations for entry in each["games"].items()]
    unknown = sorted({name for name, _ in games if catalog.reference_scores(name) is None})
    cautions = {
        "The configurations were evaluated differently, so compare them with care.": (
            len({json.dumps(each["protocol"]) for each in configurations}) > 1
        ),
        "The configurations cover different games, so their overall figures do not compare.": (
            len({tuple(each["games"]) for each in configurations}) > 1
        ),
        "Some games have fewer than three runs, so the intervals are too narrow.": (
            any(entry["runs"] < 3 for name, entry in games if name not in unknown)
        ),
        f"Not in the overall figures, for lack of a human score: {', '.join(unknown)}.": unknown,
    }
    return [caution for caution, applies in cautions.items() if applies]
