"""Scores over games and seeds, as Agarwal et al. 2021 recommend."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_NAMES = ("mean", "median", "iqm")
_RESAMPLES = 5000


def _statistics(games: Sequence[np.ndarray]) -> np.ndarray:
    """The mean and median of the games' means, and the interquartile mean of all runs."""
    means, runs = np.stack([each.mean(-1) for each in games]), np.sort(np.concatenate(games, -1))
    quarter = runs.shape[-1] // 4
    middle = runs[..., quarter : runs.shape[-1] - quarter]
    return np.stack([means.mean(0), np.median(means, 0), middle.mean(-1)])


def overall(scores_by_game: Sequence[Sequence[float]]) -> dict[str, Any]:
    """The three statistics, with 95% percentile intervals from resampling runs within each game."""
    if not scores_by_game:
        return dict.fromkeys((*_NAMES, "interval", "intervals")) | {"games": 0}
    games, random = [np.array(runs, float) for runs in scores_by_game], np.random.default_rng(0)
    values, draws = (
        _statistics(games),
        _statistics([_resampled(runs, random) for runs in scores_by_game]),
    )
    intervals = dict(zip(_NAMES, map(_interval, draws), strict=True))
    estimates = dict(zip(_NAMES, values.tolist(), strict=True))
    return estimates | {"interval": intervals["iqm"], "intervals": intervals, "games": len(games)}


def _interval(draws: np.ndarray) -> list[float]:
    return np.percentile(draws, [2.5, 97.5]).tolist()


def _resampled(runs: Sequence[float], random: np.random.Generator) -> np.ndarray:
    return random.choice(np.array(runs, float), (_RESAMPLES, len(runs)))


def mean_interval(runs: Sequence[float]) -> list[float]:
    return _interval(_resampled(runs, np.random.default_rng(0)).mean(1))


def subset_score(normalized: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    """Atari-5's estimate of the 57-game median, in percent (Aitchison et al. 2023)."""
    logs = (w * np.log10(1 + np.maximum(0, 100 * normalized[game])) for game, w in weights.items())
    return 10 ** sum(logs) - 1


def subset_estimate(
    scores_by_game: Mapping[str, Sequence[float]], weights: Mapping[str, float]
) -> tuple[float, list[float]] | tuple[None, None]:
    """The score of the games' means, and its interval; None unless all its games are there."""
    if not weights.keys() <= scores_by_game.keys():
        return None, None
    random = np.random.default_rng(0)
    means = {game: np.mean(scores_by_game[game]) for game in weights}
    draws = {game: _resampled(scores_by_game[game], random).mean(1) for game in weights}
    return float(subset_score(means, weights)), _interval(subset_score(draws, weights))


def improvement(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> dict[str, Any]:
    """The chance that a run of the first beats one of the second, on a game drawn at random."""

    def wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return (np.sign(ours[..., :, None] - theirs[..., None, :]).mean((-1, -2)) + 1) / 2

    random = np.random.default_rng(0)
    chance = np.mean([wins(np.array(ours), np.array(theirs)) for ours, theirs in pairs])
    draws = [wins(_resampled(ours, random), _resampled(theirs, random)) for ours, theirs in pairs]
    low, high = _interval(np.mean(draws, 0))
    return {
        "probability": float(chance),
        "interval": [low, high] if low < high else None,  # no resample of so few runs differs
        "games": len(pairs),
    }
