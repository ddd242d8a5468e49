"""Which runs of a study are samples of the same thing, and what to call each such group.

A configuration is what the user chose. What a run works out for its game is no part of it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from agent import config
from agent.config import composition
from agent.config.keys import Values
from agent.core import privacy
from agent.study.runs import Run

AUTO, OWN = "auto", "given"
BUDGET = ("recipe", "steps", "minutes")
_NOT_COMPARED = re.compile(r"env|seed|eval\..*")
_PER_GAME = ("init", "demonstrations", "memory.load", "actions")  # one value cannot serve all games
# A run takes these from its environment or its saved play, unless the user gives them.
_FROM_THE_GAME = {"envs", "sticky", "memory.capacity", "env_kwargs.max_episode_steps"}
_FROM_THE_GAME |= {f"game.{key}" for key in ("height", "width", "view", "max_pool")}


def of_each(runs: Sequence[Run]) -> list[Values]:
    """Each run's configuration, as keys that are equal for runs that may be pooled."""
    every = [_settings(run) for run in runs]
    for key in _worked_out(runs, every):
        for run, values in zip(runs, every, strict=True):
            if not run.chose(key):
                values[key] = AUTO
    for key in _PER_GAME:
        _merge_across_games(key, runs, every)
    _shorten_paths(every)
    return every


def _settings(run: Run) -> Values:
    def is_compared(key: str, value: Any) -> bool:
        _, is_keyword, name = key.partition("kwargs.")
        if is_keyword and privacy.names_a_secret(name):
            return not privacy.is_secret(name, value)
        return not _NOT_COMPARED.fullmatch(key)

    values = config.defining(config.values(run.settings))
    kept = {key: value for key, value in values.items() if is_compared(key, value)}
    for change in reversed(run.history):
        for key, value in change["had"].items():
            if is_compared(key, value):
                kept[f"{key}(until step {change['until']})"] = value
    if run.end.get("ended_by") == "minutes":
        return kept | {"minutes": run.end["minutes"]}
    return kept | {"steps": run.settings.limit}


def _worked_out(runs: Sequence[Run], every: list[Values]) -> set[str]:
    """The keys whose values differ between runs of one recipe that left them open."""
    from_view = {
        key for recipe in {run.settings.recipe for run in runs} for key in _of_view(recipe)
    }
    found = set()
    for key in from_view | _FROM_THE_GAME:
        by_recipe, by_game = defaultdict(set), defaultdict(set)
        for run, values in zip(runs, every, strict=True):
            if not run.chose(key):
                by_recipe[run.settings.recipe].add(values.get(key))
                by_game[run.settings.recipe, run.settings.env].add(values.get(key))
        # Only a view differs from seed to seed. Any other such key comes from another release.
        is_explained = key in from_view or all(len(each) == 1 for each in by_game.values())
        if is_explained and any(len(each) > 1 for each in by_recipe.values()):
            found.add(key)
    return found


def _of_view(recipe: str | None) -> set[str]:
    """The keys that this recipe changes where the view follows the player."""
    if recipe is None or recipe not in composition.names_in("recipe"):
        return set()
    usual, following = (composition.shipped_recipe(recipe, "atari", on) for on in (False, True))
    return {key for key, value in following.items() if usual.get(key) != value}


def _merge_across_games(key: str, runs: Sequence[Run], every: list[Values]) -> None:
    """Where each game has one value of its own, all that counts is whether a run has one."""
    by_game = defaultdict(set)
    for run, values in zip(runs, every, strict=True):
        if values[key]:
            by_game[run.settings.env].add(str(values[key]))
    if len(by_game) > 1 and all(len(each) == 1 for each in by_game.values()):
        for values in every:
            values[key] = OWN if values[key] else values[key]


def _shorten_paths(every: list[Values]) -> None:
    """A report is for sharing. A path keeps its last name, and a number if others share that."""
    short: dict[tuple[str, str], str] = {}
    taken = Counter[tuple[str, str]]()
    for values in every:
        for key, value in values.items():
            if not (isinstance(value, str | list) and value):
                continue
            if (key, str(value)) not in short:
                name = _without_places(value)
                taken[key, name] += 1
                short[key, str(value)] = name + (
                    f" ({taken[key, name]})" if taken[key, name] > 1 else ""
                )
            values[key] = short[key, str(value)]


def _without_places(value: str | list[Any]) -> str:
    if isinstance(value, str) and (path := PureWindowsPath(value)).root and "://" not in value:
        is_snapshot = re.fullmatch(r"step-\d+|best", path.name)
        value = f"{path.parent.name}/{path.name}" if is_snapshot else path.name
    return privacy.without_private(str(value))


def varying(configurations: Sequence[Values]) -> set[str]:
    keys = {key for each in configurations for key in each}
    first = configurations[0] if configurations else {}
    return {key for key in keys if any(each.get(key) != first.get(key) for each in configurations)}


def names(configurations: Sequence[Values]) -> tuple[list[str], str]:
    """What sets each configuration apart, and the recipe and the budget if all share them."""
    by_recipe = defaultdict(list)
    for each in configurations:
        by_recipe[each["recipe"]].append(each)
    overall = varying(configurations) & set(BUDGET)
    shown = {recipe: varying(group) | overall for recipe, group in by_recipe.items()}

    def name(values: Values) -> str:
        words = [
            f"{key}={value}" for key, value in values.items() if key in shown[values["recipe"]]
        ]
        return " ".join(words).removeprefix("recipe=") or str(values["recipe"])

    first = configurations[0] if configurations else {}
    shared = [f"{key}={first[key]}" for key in BUDGET if key in first.keys() - overall]
    return list(map(name, configurations)), " and ".join(shared)
