"""Reading a folder of runs, and sorting them into configurations that can be compared."""

import json
from collections import Counter, defaultdict
from itertools import combinations, islice
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from agent.config.keys import Values
from agent.envs import scores
from agent.envs.atari import GAMES
from agent.study import configurations as grouping
from agent.study import published, statistics
from agent.study.runs import Run, read_all

_MOST_FOR_ALL_PAIRS = 6  # configurations. With more, only the first is compared with the others
_SUBSETS = {"atari5": "atari_5", "atari5_validation": "atari_5_val"}


def summarise(root: Path) -> dict[str, Any]:
    runs, left_out = read_all(root)
    groups: dict[str, tuple[Values, list[Run]]] = {}
    for run, values in zip(runs, grouping.of_each(runs), strict=True):
        groups.setdefault(json.dumps(values, sort_keys=True), (values, []))[1].append(run)
    comparable = [(values, _comparable(group, left_out)) for values, group in groups.values()]
    comparable.sort(key=lambda each: len(each[1]), reverse=True)
    labels, shared = grouping.names([values for values, _ in comparable])
    configurations = list(map(_summarise, (group for _, group in comparable), labels))
    return {
        "configurations": configurations,
        "shared": shared,
        "improvement": _improvements(configurations),
        "left_out": left_out,
        "cautions": _cautions(configurations),
    }


def _rules(protocol: dict[str, Any]) -> str:
    """Less the limit, which each environment may have of its own."""
    return json.dumps({key: value for key, value in protocol.items() if key != "max_steps"})


def _comparable(runs: list[Run], left_out: list[dict[str, str]]) -> list[Run]:
    """The runs that were evaluated in the most common way, each game and seed once."""

    counts: dict[bool, Counter[str]] = defaultdict(Counter)  # Atari has settings that others lack
    for run in runs:
        counts[run.settings.env in GAMES][_rules(run.evaluation["protocol"])] += 1
    kept: dict[tuple[str, int], Run] = {}
    for run in runs:
        usual = json.loads(counts[run.settings.env in GAMES].most_common(1)[0][0])
        mine = json.loads(_rules(run.evaluation["protocol"]))
        if odd := [f"{k}={mine.get(k, 0)}" for k in usual | mine if usual.get(k) != mine.get(k)]:
            left_out.append({"run": run.name, "reason": f"evaluated differently: {', '.join(odd)}"})
        elif (twin := kept.setdefault((run.settings.env, run.settings.seed), run)) is not run:
            left_out.append({"run": run.name, "reason": f"the same game and seed as {twin.name}"})
    return list(kept.values())


def _summarise(runs: list[Run], name: str) -> dict[str, Any]:
    by_game: dict[str, list[Run]] = defaultdict(list)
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
    by_steps = first.end.get("ended_by") != "minutes"
    return {
        "name": name,
        "protocol": first.evaluation["protocol"],
        "games": games,
        "overall": overall,
        "published": published.beside(first.settings, games, was_cut) if by_steps else [],
    }


def _summarise_game(game: str, seeds: list[Run]) -> dict[str, Any]:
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
        "curve": _curve([run.curve for run in seeds]),
    }


def _curve(seeds: list[list[list[float]]]) -> dict[str, Any]:
    """The evaluations that all seeds had, and their last ones, which the table shows too."""
    common = set.intersection(*({point[0] for point in seed[:-1]} for seed in seeds))
    points = np.array([[*(p for p in seed[:-1] if p[0] in common), seed[-1]] for seed in seeds])
    steps, minutes, mean = points.mean(0).T.tolist()
    scores = points[..., 2]
    intervals = [statistics.mean_interval(column) for column in scores.T]
    return {
        "steps": steps,
        "minutes": minutes,
        "mean": mean,
        "intervals": intervals,
        "scores": scores.tolist(),
    }


def _improvements(configurations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = []
    compared = combinations(configurations, 2)
    if len(configurations) > _MOST_FOR_ALL_PAIRS:
        compared = islice(compared, len(configurations) - 1)  # type: ignore[assignment]
    for one, other in compared:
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
    has_overall = any(each["overall"]["games"] for each in configurations)
    cut, played = (sum(entry[key] for _, entry in games) for key in ("cut", "episodes"))
    stalled = sum(entry["met_limit"] for name, entry in games if name in GAMES)
    cautions = []
    if cut:
        cautions.append(
            f"{cut} of {played} evaluation episodes were cut short by patience or game.max_steps, "
            "so their scores are not those of whole episodes."
        )
    if stalled:
        cautions.append(
            f"{stalled} of {played} evaluation episodes met the frame limit, as in stalling."
        )
    if (
        len(
            {
                _rules(each["protocol"])
                for each in configurations
                if each["games"].keys() == configurations[0]["games"].keys()
            }
        )
        > 1
    ):
        cautions.append("The configurations were evaluated differently, so compare them with care.")
    if has_overall and len({tuple(each["games"]) for each in configurations}) > 1:
        cautions.append(
            "The configurations cover different games, so their overall figures do not compare."
        )
    if any(entry["runs"] < 3 for _, entry in games) and (has_overall or configurations[1:]):
        cautions.append(
            "Some scores rest on fewer than three seeds, so their intervals are unreliable."
        )
    if has_overall and unknown:
        cautions.append(
            f"Not in the overall figures, for lack of a human score: {', '.join(unknown)}."
        )
    return cautions
