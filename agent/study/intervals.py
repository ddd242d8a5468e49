"""95% intervals that hold with as few as three seeds. scripts/check_intervals.py simulates them.

With so few, percentiles of resampled runs cover the truth only about 70% of the time.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from agent.graphics.report_fields import Interval

Statistic = Callable[[Sequence[np.ndarray]], np.ndarray]  # from each game's (..., run) to (...)
Z = 1.96
_RESAMPLES = 1000
# Scores have a long upper tail, which a few runs seldom show. So an interval reaches this much
# further up than Student's does on the scale of logarithms, and at most twice that on its own.
_UPPER_REACH = 1.3


@functools.cache
def student(freedom: float) -> float:
    """The 97.5% quantile of Student's t, whose density is a power of the cosine of an angle."""
    angles = np.linspace(0, math.pi / 2, 4001)
    density = np.cos(angles) ** (freedom - 1)
    areas = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * areas[-1], areas, angles))


def _around(value: float, half: float) -> Interval:
    reach, size = _UPPER_REACH * half, abs(value)
    above = 2 * reach
    if reach < 2 * size:
        above = min(size * math.expm1(reach / size), above)
    return [value - half, value + above]


def of_mean(runs: Sequence[float] | np.ndarray) -> Interval:
    """Student's interval, stretched upwards. It has no width if there is one run."""
    mean, count = float(np.mean(runs)), len(runs)
    if count < 2:
        return [mean, mean]
    return _around(mean, student(count - 1) * float(np.std(runs, ddof=1)) / math.sqrt(count))


class Resamples:
    """The runs of each game, drawn again within that game (Agarwal et al. 2021)."""

    def __init__(self, scores_by_game: Sequence[Sequence[float]]) -> None:
        self._games = [np.array(runs, float) for runs in scores_by_game]
        self._counts = np.array(list(map(len, self._games)))
        random = np.random.default_rng(0)
        self._draws = [random.choice(runs, (_RESAMPLES, len(runs))) for runs in self._games]
        means = np.stack([draws.mean(1) for draws in self._draws])
        moves = means - means.mean(1, keepdims=True)
        self._moves = moves / np.maximum(moves.std(1, keepdims=True), 1e-300)

    def estimate(self, statistic: Statistic) -> tuple[float, Interval]:
        """Its value, and Student's interval around it. That has no width if a game has one run."""
        value, draws = float(statistic(self._games)), statistic(self._draws)
        error = float(np.sqrt(np.mean((draws - value) ** 2)))
        if self._counts.min() < 2 or error <= 1e-12 * abs(value):
            return value, [value, value]
        # Each game's share of the variance gives the degrees of freedom (Satterthwaite 1946).
        shares = (self._moves @ (draws - draws.mean())) ** 2 + 1e-300
        shares /= shares.sum()
        freedom = 1 / (shares**2 / (self._counts - 1)).sum()
        error *= math.sqrt(shares @ (self._counts / (self._counts - 1)))  # resampling shrinks it
        return value, _around(value, student(round(freedom, 1)) * error)


def of_share(share: float, trials: float) -> Interval:
    """For a share of so many trials (Agresti and Coull 1998). Even a share of 0 or 1 has width."""
    centre = towards_even(share, trials)
    half = Z * math.sqrt(centre * (1 - centre) / (trials + Z**2))
    return [max(centre - half, 0), min(centre + half, 1)]


def towards_even(share: float, trials: float) -> float:
    """The middle of that interval: the share with about two wins and two losses added."""
    return (share * trials + Z**2 / 2) / (trials + Z**2)
