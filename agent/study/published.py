"""Published agents that may stand beside a configuration: at its steps, under its protocol."""

from collections.abc import Collection

import numpy as np

from agent import config
from agent.envs import scores
from agent.graphics.report_fields import Published
from agent.study import statistics

_STICKY_SOURCE = "Dopamine's baselines (Castro et al. 2018): training games, five seeds"
_SOURCES = {
    "btr": "Clark et al. 2025",
    "drq_eps": "as tabulated by Micheli et al. 2023",
    "spr": "as tabulated by Micheli et al. 2023",
    "bbf": "Schwarzer et al. 2023",
}
_TABLES = {0.25: "published_sticky", 0: "published_100k"}


def up_to(settings: config.Train, games: Collection[str]) -> list[Published]:
    """Each agent's scores at each count of steps up to the run's, if the rules are the same."""
    if not _has_their_rules(settings):
        return []
    entries = []
    for (name, steps), by_game in scores.published(_TABLES[settings.sticky]).items():
        shared = {game: score for game, score in by_game.items() if game in games}
        if shared and steps <= (settings.steps or 0):
            entries.append(_entry(name, steps, shared))
    return entries


def _has_their_rules(settings: config.Train) -> bool:
    game, rules = settings.game, {"skip", "max_steps", "full_action_space"}
    changed = game.model_dump(include=rules) != config.Game().model_dump(include=rules)
    head_start = settings.init or settings.memory.load or settings.demonstrations
    other_game = game.mode or game.difficulty or settings.actions or settings.wrappers
    return settings.sticky in _TABLES and not (changed or head_start or other_game)


def _entry(name: str, steps: int, by_game: dict[str, float]) -> Published:
    normalized = scores.human_normalized_runs({game: [score] for game, score in by_game.items()})
    atari5, _ = statistics.subset_estimate(normalized, scores.subset_weights("atari_5"))
    sources = (text for start, text in _SOURCES.items() if name.startswith(start))
    means = [np.array(runs) for runs in normalized.values()]
    return {
        "name": name,
        "steps": steps,
        "source": next(sources, _STICKY_SOURCE),
        "games": by_game,
        "atari5": atari5,
        # Only each game's mean is published, so these count it as the game's one run.
        "overall": {key: float(of(means)) for key, of in statistics.AGGREGATES.items() if means},
    }
