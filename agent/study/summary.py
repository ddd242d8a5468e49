"""A folder of runs, sorted into configurations and summed up in the report's fields."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from agent.config.keys import Values
from agent.core.errors import UserError
from agent.envs import scores
from agent.envs.atari import GAMES
from agent.graphics.report_fields import (
    Configuration,
    Curve,
    Effect,
    Efficiency,
    Game,
    Improvement,
    LeftOut,
    Study,
)
from agent.study import configurations, effects, intervals, published, statistics
from agent.study.runs import Run, read_all

_MOST_FOR_ALL_PAIRS = 6  # configurations. With more, only the first is compared with the others
_PROFILE_POINTS = 200
_FEWEST_SEEDS = 3  # for which the intervals were checked


class _Group(NamedTuple):
    name: str
    values: Values
    runs: list[Run]


def summarise(root: Path, baseline: str | None, labels: Mapping[str, str]) -> Study:
    runs, left_out = read_all(root)
    groups, shared = _grouped(runs, left_out)
    texts = {_find("labels", name, groups, {}).name: text for name, text in labels.items()}
    if len({texts.get(group.name, group.name) for group in groups}) < len(groups):
        raise UserError("labels: two configurations would have the same name.")
    base = _find("baseline", baseline, groups, texts) if baseline else None
    groups.sort(key=lambda group: group is not base)
    every = [_configuration(group, texts.get(group.name, group.name)) for group in groups]
    _add_profiles(every)
    return {
        "configurations": every,
        "shared": shared,
        "improvement": _improvements(every, has_baseline=bool(base)),
        "effects": _effects(groups, base),
        "left_out": left_out,
        "cautions": _cautions(every),
    }


def _grouped(runs: list[Run], left_out: list[LeftOut]) -> tuple[list[_Group], str]:
    """The configurations, with the largest first; and the recipe and budget that all share."""
    found: dict[str, tuple[Values, list[Run]]] = {}
    for run, values in zip(runs, configurations.of_each(runs), strict=True):
        found.setdefault(json.dumps(values, sort_keys=True), (values, []))[1].append(run)
    kept = [(values, _comparable(own, left_out)) for values, own in found.values()]
    kept.sort(key=lambda each: len(each[1]), reverse=True)
    names, shared = configurations.names([values for values, _ in kept])
    return [_Group(name, *each) for name, each in zip(names, kept, strict=True)], shared


def _find(key: str, text: str, groups: list[_Group], labels: Mapping[str, str]) -> _Group:
    """By its name or its label, or by those words of its name that set it apart."""
    exact = [group for group in groups if text in (group.name, labels.get(group.name))]
    matches = exact or [group for group in groups if {*text.split()} <= {*group.name.split()}]
    if len(matches) != 1:
        problem = "fits several configurations" if matches else "is no configuration of this study"
        names = ", ".join(repr(group.name) for group in matches or groups)
        raise UserError(f"{key}: {text!r} {problem}. Choose from {names}.")
    return matches[0]


def _rules(protocol: Values) -> str:
    """Less the limit, which each environment may have of its own."""
    return json.dumps({key: value for key, value in protocol.items() if key != "max_steps"})


def _comparable(runs: list[Run], left_out: list[LeftOut]) -> list[Run]:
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


def _configuration(group: _Group, label: str) -> Configuration:
    by_game: dict[str, list[Run]] = defaultdict(list)
    for run in group.runs:
        by_game[run.settings.env].append(run)
    games = {game: _game(game, seeds) for game, seeds in sorted(by_game.items())}
    normalized = _normalized(games)
    settings, was_cut = group.runs[0].settings, any(entry["cut"] for entry in games.values())
    is_comparable = "steps" in group.values and not was_cut
    agents = published.up_to(settings, games) if is_comparable else []
    return {
        "name": label,
        "protocol": group.runs[0].evaluation["protocol"],
        "games": games,
        "overall": statistics.overall(normalized),
        "efficiency": _efficiency({game: games[game]["curve"] for game in normalized}),
        "published": [each for each in agents if each["steps"] == settings.steps],
        "published_earlier": [each for each in agents if each["steps"] != settings.steps],
        "profile": None,
    }


def _normalized(games: Mapping[str, Game]) -> dict[str, list[float]]:
    return scores.human_normalized_runs({game: entry["scores"] for game, entry in games.items()})


def _game(game: str, seeds: list[Run]) -> Game:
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


def _curve(seeds: list[list[list[float]]]) -> Curve:
    """The evaluations that all seeds had, and their last ones, which the table shows too."""
    common = set.intersection(*({point[0] for point in seed[:-1]} for seed in seeds))
    points = np.array([[*(p for p in seed[:-1] if p[0] in common), seed[-1]] for seed in seeds])
    steps, minutes, mean = points.mean(0).T.tolist()
    return {
        "steps": steps,
        "minutes": minutes,
        "mean": mean,
        "intervals": [intervals.of_mean(column) for column in points[..., 2].T],
        "scores": points[..., 2].tolist(),
    }


def _efficiency(curves: Mapping[str, Curve]) -> Efficiency | None:
    """The IQM over these games at the evaluations that all of them had, and at their last ones."""
    if not curves:
        return None
    common = sorted(set.intersection(*({*curve["steps"][:-1]} for curve in curves.values())))
    places = [
        {game: curve["steps"].index(step) for game, curve in curves.items()} for step in common
    ]
    estimates = []
    for place in [*places, dict.fromkeys(curves, -1)]:
        runs = {game: [seed[at] for seed in curves[game]["scores"]] for game, at in place.items()}
        resamples = intervals.Resamples(list(scores.human_normalized_runs(runs).values()))
        estimates.append(resamples.estimate(statistics.iqm))
    return {
        "steps": [*common, fmean(curve["steps"][-1] for curve in curves.values())],
        "iqm": [value for value, _ in estimates],
        "intervals": [interval for _, interval in estimates],
    }


def _add_profiles(every: list[Configuration]) -> None:
    """All have the same thresholds. They reach past human play, and past nine runs in ten."""
    by_game = [list(_normalized(each["games"]).values()) for each in every]
    runs = [score for games in by_game for scores_of_game in games for score in scores_of_game]
    top = 1.1 * max(float(np.quantile(runs or [0], 0.9)), 1)
    thresholds = np.linspace(0, top, _PROFILE_POINTS)
    for each, games in zip(every, by_game, strict=True):
        if games:
            shares, ends = statistics.profile(games, thresholds)
            each["profile"] = {
                "thresholds": thresholds.tolist(),
                "shares": shares.tolist(),
                "intervals": ends.tolist(),
            }


def _improvements(every: list[Configuration], has_baseline: bool) -> list[Improvement]:
    if has_baseline:
        compared = [(each, every[0]) for each in every[1:]]
    elif len(every) > _MOST_FOR_ALL_PAIRS:
        compared = [(every[0], each) for each in every[1:]]
    else:
        compared = list(combinations(every, 2))
    found = []
    for one, other in compared:
        shared = [game for game in one["games"] if game in other["games"]]
        pairs = [(one["games"][game]["scores"], other["games"][game]["scores"]) for game in shared]
        if pairs:
            found.append(statistics.improvement(pairs, of=one["name"], over=other["name"]))
    return found


def _effects(groups: list[_Group], baseline: _Group | None) -> dict[str, Effect]:
    """Of the keys that the user varied. Any others only follow from those."""
    chosen = {key for group in groups for run in group.runs for key in run.chosen}
    varying = configurations.varying([group.values for group in groups])
    keys = sorted(varying & (chosen | set(configurations.BUDGET)))
    samples = [
        effects.Sample(
            run.settings.env, run.evaluation["mean"], {k: group.values.get(k) for k in keys}
        )
        for group in groups
        for run in group.runs
        if not run.history  # one that a resume changed is no sample of any one value
    ]
    return effects.of_keys(samples, baseline.values if baseline else None)


def _cautions(every: list[Configuration]) -> list[str]:
    games = [entry for each in every for entry in each["games"].items()]
    unknown = sorted({name for name, _ in games if scores.reference_scores(name) is None})
    has_overall = any(each["overall"]["games"] for each in every)
    cut = sum(entry["cut"] for _, entry in games)
    played = sum(entry["episodes"] for _, entry in games)
    stalled = sum(entry["met_limit"] for name, entry in games if name in GAMES)
    alike = [each for each in every if each["games"].keys() == every[0]["games"].keys()]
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
    if len({_rules(each["protocol"]) for each in alike}) > 1:
        cautions.append("The configurations were evaluated differently, so compare them with care.")
    if has_overall and len(alike) < len(every):
        cautions.append(
            "The configurations cover different games, so their overall figures do not compare."
        )
    if any(entry["runs"] < _FEWEST_SEEDS for _, entry in games) and (has_overall or every[1:]):
        cautions.append(
            "Some scores rest on fewer than three seeds, so their intervals are wide or missing."
        )
    if has_overall and unknown:
        cautions.append(
            f"Not in the overall figures, for lack of a human score: {', '.join(unknown)}."
        )
    return cautions
