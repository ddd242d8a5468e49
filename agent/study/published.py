"""Published agents that may stand beside a configuration: at its steps, under its protocol."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from agent import config
from agent.envs import scores
from agent.study import statistics

_STICKY_SOURCE = "Dopamine's baselines (Castro et al. 2018): training games, five seeds"
_SOURCES = {
    "btr": "Clark et al. 2025",
    "drq_eps": "as tabulated by Micheli et al. 2023",
    "spr": "as tabulated by Micheli et al. 2023",
    "bbf": "Schwarzer et al. 2023",
}
_TABLES = {0.25: "published_sticky", 0: "published_100k"}


def beside(settings: config.Train, games: Collection[str], was_cut: bool) -> list[dict[str, Any]]:
    game, usual = settings.game, config.Game()
    rules = {"skip", "max_steps", "full_action_space"}
    changed = game.model_dump(include=rules) != usual.model_dump(include=rules)
    helped = (
        settings.init
        or settings.memory.load
        or settings.demonstrations
        or settings.actions
        or settings.wrappers
    )
    if (
        changed
        or game.mode
        or game.difficulty
        or helped
        or was_cut
        or settings.sticky not in _TABLES
    ):
        return []
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for row in scores.table(_TABLES[settings.sticky]):
        if row["game"] in games and int(row["steps"]) == settings.steps:
            found[row["agent"]][row["game"]] = float(row["score"])
    agents = []
    for name, by_game in found.items():
        normalized = {
            g: [z] for g, s in by_game.items() if (z := scores.human_normalized(g, s)) is not None
        }
        atari5, _ = statistics.subset_estimate(normalized, scores.subset_weights("atari_5"))
        source = next(
            (text for start, text in _SOURCES.items() if name.startswith(start)), _STICKY_SOURCE
        )
        agents.append(
            {
                "name": name,
                "steps": settings.steps,
                "source": source,
                "games": by_game,
                "atari5": atari5,
            }
        )
    return agents
