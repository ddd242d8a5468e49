"""What each key of a study did to the score, from one least-squares fit over all of its runs.

The model is: log score = the game's level + the effect of each key's value + noise. Every run
then tests every key, whether the study is a full sweep or a screening.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agent.config.keys import Values
from agent.envs import scores
from agent.graphics.report_fields import Effect, Interval, Step
from agent.study import intervals

_LEAST_OF_HUMAN = 0.01  # a score nearer to random play than this counts as this


class Sample(NamedTuple):
    """One run's score, and its values of the keys that vary."""

    game: str
    score: float
    values: Values  # of the keys that vary


def of_keys(samples: Sequence[Sample], baseline: Values | None) -> dict[str, Effect]:
    """For each key: the ratio of scores from its first value, or the baseline's, to each other.

    A ratio is None where the runs cannot tell that key's effect from another's.
    """
    samples, logs = _on_a_log_scale(samples)
    keys = list(samples[0].values) if samples else []
    levels = {key: _levels([each.values[key] for each in samples], key, baseline) for key in keys}
    terms = [(key, value) for key in keys for value in levels[key][1:]]
    if not terms:
        return {}
    games = sorted({each.game for each in samples})
    design = np.array(
        [
            [*(each.values[key] == value for key, value in terms), *(each.game == g for g in games)]
            for each in samples
        ],
        float,
    )
    found: dict[str, list[Step]] = defaultdict(list)
    for at, ((key, value), (ratio, interval)) in enumerate(
        zip(terms, _fit(design, logs), strict=False)
    ):
        runs = int(design[:, at].sum()) + sum(s.values[key] == levels[key][0] for s in samples)
        found[key].append(
            {
                "from": levels[key][0],
                "to": value,
                "ratio": ratio,
                "interval": interval,
                "runs": runs,
            }
        )
    return {key: {**steps[-1], "values": steps} for key, steps in found.items()}


def _levels(values: list[object], key: str, baseline: Values | None) -> list[object]:
    def order(value: object) -> tuple[bool, bool, float, str]:
        is_baseline = baseline is not None and value == baseline.get(key)
        number = value if isinstance(value, int | float) else math.inf
        return not is_baseline, value is not None, number, str(value)

    return sorted({repr(value): value for value in values}.values(), key=order)


def _on_a_log_scale(samples: Sequence[Sample]) -> tuple[list[Sample], np.ndarray]:
    """The samples of the games whose scores have ratios, and their logarithms."""
    by_game = defaultdict(list)
    for sample in samples:
        by_game[sample.game].append(sample)
    kept, logs = [], []
    for game, own in by_game.items():
        points = np.array([each.score for each in own])
        if (points > 0).all():
            logs += np.log(points).tolist()
        elif leads := scores.human_normalized_runs({game: points.tolist()}).get(game):
            logs += np.log(np.maximum(leads, _LEAST_OF_HUMAN)).tolist()  # as in Pong
        elif (points < 0).all():  # a cost, as in Acrobot: half of it counts as twice the score
            logs += (-np.log(-points)).tolist()
        else:
            continue
        kept += own
    return kept, np.array(logs)


def _fit(design: np.ndarray, logs: np.ndarray) -> list[tuple[float | None, Interval | None]]:
    """Each column's ratio and interval."""
    inverse = np.linalg.pinv(design)
    effects, freedom = inverse @ logs, len(logs) - np.linalg.matrix_rank(design)
    variance = np.square(logs - design @ effects).sum() / max(freedom, 1)
    is_separate = np.isclose(np.diag(inverse @ design), 1)
    found = []
    for effect, weights, known in zip(effects, inverse, is_separate, strict=True):
        interval = None
        if known and freedom:
            half = intervals.student(freedom) * math.sqrt(variance * (weights @ weights))
            interval = [math.exp(effect - half), math.exp(effect + half)]
        found.append((math.exp(effect) if known else None, interval))
    return found
