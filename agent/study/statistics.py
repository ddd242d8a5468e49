"""Scores over games and seeds, as Agarwal et al. 2021 recommend."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

_NAMES = ("mean", "median", "iqm")
_RESAMPLES = 5000


def _statistics(*games: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean and median of the games' means, and the interquartile mean of all runs."""
    means = np.stack([runs.mean(axis) for runs in games])
    iqm = stats.trim_mean(np.concatenate(games, axis), 0.25, axis)
    return np.stack([means.mean(0), np.median(means, 0), iqm])


def overall(scores_by_game: Sequence[Sequence[float]]) -> dict[str, Any]:
    """The three statistics, with 95% percentile intervals from resampling runs within each game."""
    if not scores_by_game:
        return dict.fromkeys((*_NAMES, "interval", "intervals")) | {"games": 0}
    games = [np.array(runs, float) for runs in scores_by_game]
    # SciPy refuses a sample of one. Resampling it would change nothing, so it is held fixed.
    single = [runs for runs in games if len(runs) == 1]
    several = [runs for runs in games if len(runs) > 1]

    def resampled(*drawn: np.ndarray, axis: int) -> np.ndarray:
        fixed = [np.broadcast_to(runs, (*drawn[0].shape[:-1], 1)) for runs in single]
        return _statistics(*drawn, *fixed)

    low = high = values = _statistics(*games)
    if several:
        low, high = stats.bootstrap(
            several, resampled, n_resamples=_RESAMPLES, method="percentile", rng=0
        ).confidence_interval
    intervals = dict(zip(_NAMES, np.column_stack([low, high]).tolist(), strict=True))
    estimates = dict(zip(_NAMES, values.tolist(), strict=True))
    return estimates | {"interval": intervals["iqm"], "intervals": intervals, "games": len(games)}
