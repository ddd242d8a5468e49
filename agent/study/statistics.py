"""Scores over games and seeds, as Agarwal et al. 2021 recommend. Human play scores 1."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from agent.envs import scores
from agent.graphics.report_fields import Aggregate, Improvement, Interval, Overall
from agent.study import intervals
from agent.study.intervals import Resamples, Statistic, Z

Games = Sequence[Sequence[float]]  # each game's runs
_POWER = 0.84  # the normal quantile of 80%: how likely the advised seeds are to decide
MOST_ADVISED_SEEDS = 100


def mean(games: Sequence[np.ndarray]) -> np.ndarray:
    return np.mean([runs.mean(-1) for runs in games], 0)


def median(games: Sequence[np.ndarray]) -> np.ndarray:
    """Of the games' means."""
    return np.median([runs.mean(-1) for runs in games], 0)


def iqm(games: Sequence[np.ndarray]) -> np.ndarray:
    """The interquartile mean: that of the middle half of all runs."""
    runs = np.sort(np.concatenate(games, -1))
    quarter = runs.shape[-1] // 4
    return runs[..., quarter : runs.shape[-1] - quarter].mean(-1)


def optimality_gap(games: Sequence[np.ndarray]) -> np.ndarray:
    """How far the runs are below human play on average. One that is above it counts as 0."""
    return np.maximum(1 - np.concatenate(games, -1), 0).mean(-1)


AGGREGATES: dict[Aggregate, Statistic] = {
    "mean": mean,
    "median": median,
    "iqm": iqm,
    "optimality_gap": optimality_gap,
}


def overall(normalized: Mapping[str, Sequence[float]]) -> Overall:
    """The aggregates of each game's runs, with their intervals."""
    values: dict[Aggregate, float] = {}
    ends: dict[Aggregate, Interval] = {}
    if normalized:
        resamples = Resamples(list(normalized.values()))
        for name, statistic in AGGREGATES.items():
            values[name], ends[name] = resamples.estimate(statistic)
        # A high score narrows the gap, so the gap's long tail may lie on either side.
        gap = values["optimality_gap"]
        _, high = ends["optimality_gap"]
        ends["optimality_gap"] = [max(2 * gap - high, 0), high]
    atari5 = subset_estimate(normalized, scores.subset_weights("atari_5"))
    validation = subset_estimate(normalized, scores.subset_weights("atari_5_val"))
    return Overall(
        mean=values.get("mean"),
        median=values.get("median"),
        iqm=values.get("iqm"),
        optimality_gap=values.get("optimality_gap"),
        interval=ends.get("iqm"),
        intervals=ends or None,
        games=len(normalized),
        atari5=atari5[0],
        atari5_interval=atari5[1],
        atari5_validation=validation[0],
        atari5_validation_interval=validation[1],
    )


def profile(scores_by_game: Games, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of runs above each threshold, with each game weighing the same; its intervals."""
    shares = np.mean([(np.array(runs)[:, None] > thresholds).mean(0) for runs in scores_by_game], 0)
    trials = _pooled([len(runs) for runs in scores_by_game])
    return shares, np.array([intervals.of_share(share, trials) for share in shares])


def _pooled(trials: Sequence[float]) -> float:
    """The trials that a plain mean of shares is worth, if each share rests on so many."""
    return len(trials) ** 2 / sum(1 / each for each in trials)


def subset_score(
    normalized: Mapping[str, float | np.ndarray], weights: Mapping[str, float]
) -> np.ndarray:
    """Atari-5's estimate of the 57-game median, in percent (Aitchison et al. 2023)."""
    logs = (w * np.log10(1 + np.maximum(0, 100 * normalized[game])) for game, w in weights.items())
    return np.asarray(10 ** sum(logs) - 1)


def subset_estimate(
    scores_by_game: Mapping[str, Sequence[float]], weights: Mapping[str, float]
) -> tuple[float, Interval] | tuple[None, None]:
    """The score of the games' means, and its interval; None unless all its games are there."""
    if not weights.keys() <= scores_by_game.keys():
        return None, None

    def score(games: Sequence[np.ndarray]) -> np.ndarray:
        means = {game: runs.mean(-1) for game, runs in zip(weights, games, strict=True)}
        return subset_score(means, weights)

    value, (low, high) = Resamples([scores_by_game[game] for game in weights]).estimate(score)
    return value, [max(low, 0), high]


def improvement(
    pairs: Sequence[tuple[Sequence[float], Sequence[float]]], of: str = "", over: str = ""
) -> Improvement:
    """The chance that a run of the first beats one of the second, on a game drawn at random.

    Unless the runs decide which is better, `more_seeds` says about how many more of each would.
    """
    chance = float(np.mean([(np.sign(np.subtract.outer(*pair)).mean() + 1) / 2 for pair in pairs]))
    # Where neither is better, a game's comparisons vary as this many tosses of a coin do.
    trials = _pooled([3 * len(a) * len(b) / (len(a) + len(b) + 1) for a, b in pairs])
    low, high = intervals.of_share(chance, trials)
    decided = not low <= 0.5 <= high
    seeds = min(len(runs) for pair in pairs for runs in pair)
    return {
        "of": of,
        "over": over,
        "probability": chance,
        "interval": [low, high],
        "games": len(pairs),
        "decided": decided,
        "more_seeds": 0 if decided else _more_seeds(chance, trials, seeds),
    }


def _more_seeds(chance: float, trials: float, seeds: int) -> int | None:
    """None if it is more than `MOST_ADVISED_SEEDS`."""
    likely = intervals.towards_even(chance, trials)
    lead = max(abs(likely - 0.5), 1e-9)
    needed = ((Z / 2 + _POWER * math.sqrt(likely * (1 - likely))) / lead) ** 2
    more = max(math.ceil(seeds * (needed / trials - 1)), 1)
    return more if more <= MOST_ADVISED_SEEDS else None
