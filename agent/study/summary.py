"""Reading a folder of runs, and sorting them into configurations that can be compared."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from agent import config
from agent.checkpoint import folder, metrics, migrations, snapshots
from agent.core.errors import UserError
from agent.envs import names, scores
from agent.envs.atari import GAMES
from agent.study import published, statistics

_CURVE_POINTS = 30
# Keys that do not tell one configuration from another.
_NOT_COMPARED = re.compile(r"env|seed|eval\..*")
_SUBSETS = {"atari5": "atari_5", "atari5_validation": "atari_5_val"}


class _LeftOutError(Exception):
    pass


@dataclass
class _Run:
    name: str
    settings: config.Train
    evaluation: dict[str, Any]
    games: np.ndarray  # the step, minutes and score of each training game
    end: dict[str, Any]
    history: list[dict[str, Any]]  # what resumes changed

    @property
    def configuration(self) -> dict[str, Any]:
        values = config.defining(config.values(self.settings))
        kept = {key: value for key, value in values.items() if not _NOT_COMPARED.fullmatch(key)}
        for change in reversed(self.history):
            earlier = {k: v for k, v in change["had"].items() if not _NOT_COMPARED.fullmatch(k)}
            kept |= {
                f"{key}(until step {change['until']})": value for key, value in earlier.items()
            }
        if self.end.get("ended_by") == "minutes":
            return kept | {"minutes": self.end["minutes"]}
        return kept | {"steps": self.settings.limit}


def _read(path: Path, name: str) -> _Run:
    try:
        settings, records = folder.latest_settings(path), list(metrics.read(path))
        evaluations = [each for each in records if each["kind"] == "eval"]
        end = records[-1] if records else {"step": 0}
        if not end.get("finished"):
            raise _LeftOutError(f"unfinished, at step {end['step']:,}")
        if not evaluations or evaluations[-1]["step"] != end["step"]:
            raise _LeftOutError("not evaluated at its end: it ran with eval.every=0")
        if settings.limit is not None and end["step"] >= settings.limit + settings.envs:
            raise _LeftOutError(f"trained past its limit, to step {end['step']:,}")
        last = evaluations[-1] | {
            "protocol": migrations.applied_protocol(evaluations[-1]["protocol"], settings.env)
        }
        return _Run(
            name,
            settings,
            last,
            _training_games(records),
            end,
            snapshots.read_record(path).get("history", []),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _LeftOutError(f"unreadable: {' '.join(str(error).split())}") from None


def _training_games(records: list[metrics.Record]) -> np.ndarray:
    games = [(each["step"], each["score"]) for each in records if each["kind"] == "episode"]
    steps, points = np.array(games, float).reshape(-1, 2).T
    clock = np.array(
        [(0, 0), *((each["step"], each["seconds"]) for each in records if "seconds" in each)]
    )
    return np.array([steps, np.interp(steps, *clock.T) / 60, points])


def summarise(root: Path) -> dict[str, Any]:
    groups: dict[str, list[_Run]] = defaultdict(list)
    left_out: list[dict[str, str]] = []
    spellings: dict[str, None] = {}  # of each game, the first that was met
    if not (paths := folder.find_runs(root)):
        raise UserError(f"runs={root}: there is no run in that folder.")
    for path in paths:
        name = str(path.relative_to(root)) if path != root else str(path)
        try:
            if failure := folder.failure(path):
                raise _LeftOutError(f"failed: {failure}")
            run = _read(path, name)
            known = (
                each
                for each in spellings
                if "<" not in each + run.settings.env and names.same_game(each, run.settings.env)
            )
            run.settings.env = next(known, run.settings.env)
            spellings[run.settings.env] = None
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
        "improvement": _improvements(configurations),
        "left_out": left_out,
        "cautions": _cautions(configurations),
    }


def _rules(protocol: dict[str, Any]) -> str:
    """Less the limit, which each environment may have of its own."""
    return json.dumps({key: value for key, value in protocol.items() if key != "max_steps"})


def _comparable(runs: list[_Run], left_out: list[dict[str, str]]) -> list[_Run]:
    """The runs that were evaluated in the most common way, each game and seed once."""

    def kind(run: _Run) -> bool:  # Atari has settings that other environments lack
        return run.settings.env in GAMES

    kept: dict[tuple[str, int], _Run] = {}
    for run in runs:
        counts = Counter(
            _rules(each.evaluation["protocol"]) for each in runs if kind(each) == kind(run)
        )
        usual, mine = (
            json.loads(counts.most_common(1)[0][0]),
            json.loads(_rules(run.evaluation["protocol"])),
        )
        if odd := [f"{k}={mine.get(k, 0)}" for k in usual | mine if usual.get(k) != mine.get(k)]:
            left_out.append({"run": run.name, "reason": f"evaluated differently: {', '.join(odd)}"})
        elif (twin := kept.setdefault((run.settings.env, run.settings.seed), run)) is not run:
            left_out.append({"run": run.name, "reason": f"the same game and seed as {twin.name}"})
    return list(kept.values())


def _names(groups: list[list[_Run]]) -> list[str]:
    """The recipe, and the keys that set each configuration apart from others of that recipe."""
    configurations = [runs[0].configuration for runs in groups]
    labels = []
    for mine in configurations:
        siblings = [other for other in configurations if other["recipe"] == mine["recipe"]]
        shown = [
            key
            for key in mine
            if key in ("steps", "minutes") or any(other.get(key) != mine[key] for other in siblings)
        ]
        labels.append(" ".join([str(mine["recipe"]), *(f"{key}={mine[key]}" for key in shown)]))
    return labels


def _summarise(runs: list[_Run], name: str) -> dict[str, Any]:
    by_game: dict[str, list[_Run]] = defaultdict(list)
    for run in runs:
        by_game[run.settings.env].append(run)
    games = {game: _summarise_game(game, seeds) for game, seeds in sorted(by_game.items())}
    normalized = {
        game: known
        for game, entry in games.items()
        if (
            known := [
                z for s in entry["scores"] if (z := scores.human_normalized(game, s)) is not None
            ]
        )
    }
    overall = statistics.overall(list(normalized.values()))
    for field, subset in _SUBSETS.items():
        estimate = statistics.subset_estimate(normalized, scores.subset_weights(subset))
        overall[field], overall[f"{field}_interval"] = estimate
    first, was_cut = runs[0], any(entry["cut"] for entry in games.values())
    by_steps = "steps" in first.configuration
    return {
        "name": name,
        "protocol": first.evaluation["protocol"],
        "games": games,
        "overall": overall,
        "published": published.beside(first.settings, games, was_cut) if by_steps else [],
    }


def _summarise_game(game: str, seeds: list[_Run]) -> dict[str, Any]:
    evaluations = [run.evaluation for run in seeds]
    means = [float(each["mean"]) for each in evaluations]
    cut, met_limit = (sum(each[key] for each in evaluations) for key in ("cut", "met_limit"))
    return {
        "runs": len(means),
        "mean": fmean(means),
        "std": stdev(means) if len(means) > 1 else None,
        "scores": means,
        "human_normalized": scores.human_normalized(game, fmean(means)),
        "episodes": sum(len(each.get("scores", ())) for each in evaluations),
        "cut": cut,
        "met_limit": met_limit,
        "protocol": evaluations[0]["protocol"],
        "curve": _curve([run.games[[0, 2]] for run in seeds], "steps"),
        "curve_by_minutes": _curve([run.games[1:] for run in seeds], "minutes"),
    }


def _curve(seeds: list[np.ndarray], axis: str) -> dict[str, Any] | None:
    """Each seed's mean training score in equal spans, from when all have a score."""
    played = [each for each in seeds if each[0].any()]
    if not played:
        return None
    span = max(places.max() for places, _ in played) / _CURVE_POINTS
    start = min(max(np.ceil(places.min() / span) for places, _ in played), _CURVE_POINTS)
    grid, curves = np.arange(start, _CURVE_POINTS + 1), []
    for places, points in played:
        filled, which = np.unique(np.ceil(places / span), return_inverse=True)
        curves.append(np.interp(grid, filled, np.bincount(which, points) / np.bincount(which)))
    return {axis: (grid * span).tolist(), "scores": np.array(curves).tolist()}


def _improvements(configurations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = []
    for one, other in combinations(configurations, 2):
        shared = [game for game in one["games"] if game in other["games"]]
        if pairs := [
            (one["games"][game]["scores"], other["games"][game]["scores"]) for game in shared
        ]:
            found.append(
                {"of": one["name"], "over": other["name"], **statistics.improvement(pairs)}
            )
    return found


def _cautions(configurations: list[dict[str, Any]]) -> list[str]:
    games = [entry for each in configurations for entry in each["games"].items()]
    unknown = sorted({name for name, _ in games if scores.reference_scores(name) is None})
    cut, met_limit, played = (
        sum(e[key] for _, e in games) for key in ("cut", "met_limit", "episodes")
    )
    cautions = {
        f"{cut} of {played} evaluation games were cut short by patience or game.max_steps, so "
        "their scores are not those of whole games.": cut,
        f"{met_limit} of {played} evaluation games met the frame or time limit. On Atari, "
        "stalling is not skill.": met_limit,
        "The configurations were evaluated differently, so compare them with care.": (
            len({_rules(each["protocol"]) for each in configurations}) > 1
        ),
        "The configurations cover different games, so their overall figures do not compare.": (
            len({tuple(each["games"]) for each in configurations}) > 1
        ),
        "Some games have fewer than three runs, so the intervals are too narrow.": any(
            entry["runs"] < 3 for name, entry in games if name not in unknown or configurations[1:]
        ),
        f"Not in the overall figures, for lack of a human score: {', '.join(unknown)}.": unknown,
    }
    return [caution for caution, applies in cautions.items() if applies]
