"""Hydra's part: recipes and config groups, shipped or the user's own, to dotted values."""

import functools
import re
import threading
import warnings
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml

from agent.config.keys import Values, check_key, flatten, keys, nest
from agent.config.overrides import GROUPS
from agent.config.schema import Train
from agent.config.yaml_files import hydra_message, read_yaml
from agent.core import files
from agent.core.errors import UserError, suggest

CONFIGS = files.shipped("configs")
_SUFFIXES = (".yaml", ".yml")
_MOST_LOOKUPS = 2000
DEFAULT_RECIPES = {
    "atari": "quick",
    "console": "quick",
    "image": "quick",
    "board": "board",
    "vector": "vector",
}
OUTSIDE_ATARI = {"game.skip": 1, "game.max_steps": None}
_ADDITIONS = ("offline", "recurrent")  # these recipes build on the environment's default one
# A shipped recipe's sections that apply to some kinds of environment only.
_SECTIONS = {"beyond_atari": ("image", "board", "vector"), "without_screens": ("board", "vector")}
_FOLLOWING = "following_player."  # this one applies where the view is centred
_hydra_lock = threading.RLock()


def names_in(group: str, config_dir: str | None = None) -> list[str]:
    roots = [CONFIGS, *([files.user_path(config_dir)] if config_dir else [])]
    return sorted({path.stem for root in roots for path in (root / group).glob("*.yaml")})


def check_name(group: str, name: object, config_dir: str | None = None) -> str:
    names = names_in(group, config_dir)
    for known in sorted(names, key=lambda each: each != name):
        if known.lower() == str(name).lower():
            return known
    hint = suggest(str(name), names) or f" Choose from {', '.join(names)}."
    raise UserError(f"Unknown {group} {name}.{hint}")


@contextmanager
def hydra_ready() -> Iterator[None]:
    """Hydra is global, and the caller may be a Hydra application too: it gets its own back."""
    from hydra import initialize_config_dir
    from hydra.core.global_hydra import GlobalHydra

    with _hydra_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        callers = GlobalHydra.instance().hydra
        GlobalHydra.instance().hydra = None
        try:
            with initialize_config_dir(str(CONFIGS), "agent", "1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = callers


def _compose(overrides: list[str], config_dir: str | None = None, node: Any = None) -> Values:
    from hydra import compose
    from hydra.core.config_store import ConfigStore
    from hydra.core.override_parser.types import Quote, QuotedString
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    if config_dir:
        for group in ("recipe", "sweep", *GROUPS):  # Hydra reads them with no limit
            for path in (files.user_path(config_dir) / group).rglob("*.yaml"):
                read_yaml(path)
        place = QuotedString(f"file://{files.user_path(config_dir).absolute()}", Quote.single)
        overrides = [*overrides, f"hydra.searchpath=[{place.with_quotes()}]"]
    try:
        with hydra_ready():
            if node is not None:
                ConfigStore.instance().store("_users", node, "recipe", "_global_")
            composed = compose("config", overrides)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        raise UserError(f"The configuration cannot be composed: {hydra_message(error)}") from None
    return flatten(cast(Values, OmegaConf.to_container(composed)))


@functools.cache
def shipped(group: str, name: str) -> Values:
    """The dotted keys that one of our files sets, with those that it inherits."""
    return _compose([f"{group}={check_name(group, name)}"])


def shipped_recipe(name: str, kind: str, following: bool = False) -> Values:
    """A recipe as it applies to this kind of environment, and to a view that follows the player."""
    recipe = _for_kind(name, kind)
    section = {key: recipe.pop(key) for key in list(recipe) if key.startswith(_FOLLOWING)}
    if following:
        recipe |= {key.removeprefix(_FOLLOWING): value for key, value in section.items()}
    return recipe


def _for_kind(name: str, kind: str) -> Values:
    values = shipped("recipe", name)
    recipe = _for_kind(DEFAULT_RECIPES[kind], kind) if name in _ADDITIONS else {}
    for key, value in sorted(values.items(), key=lambda pair: pair[0].startswith(tuple(_SECTIONS))):
        section, _, inner = key.partition(".")
        if kind in _SECTIONS.get(section, [kind]):
            recipe[inner if section in _SECTIONS else key] = value
    if kind in ("vector", "board") and recipe["network.trunk"] not in ("board", "mlp"):
        recipe |= {"network.trunk": "mlp", "game.stack": 1}  # the papers' recipes serve these too
    return recipe


def recipe_file(name: str | None, config_dir: str | None) -> Path | None:
    """The user's own file, if `recipe=` names one."""
    if config_dir and not files.user_path(config_dir).is_dir():
        raise UserError(f"--config-dir {config_dir}: there is no such folder.")
    if name and name.lower().endswith(_SUFFIXES):
        return files.user_path(name)
    if name and (name := check_name("recipe", name, config_dir)) not in names_in("recipe"):
        return files.user_path(f"{config_dir}/recipe/{name}.yaml")
    return None


def group_values(groups: dict[str, Any], config_dir: str | None) -> Values:
    chosen = [f"{group}={check_name(group, name, config_dir)}" for group, name in groups.items()]
    return _compose(chosen, config_dir) if chosen else {}


def read_recipe(path: Path, tree: Values, config_dir: str | None) -> tuple[str | None, Values]:
    """The shipped recipe that a user's file builds on, and what it adds to that."""
    recipes, groups = _split_defaults(tree.pop("defaults", None) or [])
    groups |= {name: tree.pop(name) for name in GROUPS if isinstance(tree.get(name), str)}
    own = group_values(groups, config_dir) | flatten(tree)
    inherited = _compose(["recipe=_users"], config_dir, {"defaults": recipes}) if recipes else {}
    named, built_on = own.pop("recipe", None), inherited.pop("recipe", None)
    base = check_name("recipe", named or built_on) if named or built_on else None
    ours = shipped("recipe", built_on) if built_on else {}
    inherited = {name: value for name, value in inherited.items() if ours.get(name, ()) != value}
    for name in inherited | own:
        try:
            check_key(Train, name)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    return base, inherited | own


def _split_defaults(defaults: Any) -> tuple[list[Any], Values]:
    """The recipes that a defaults list builds on, and its choices from the other groups."""
    recipes, groups = [], {}
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        for spelling, name in entry.items() if isinstance(entry, dict) else [("recipe", entry)]:
            if (group := str(spelling).split()[-1].lstrip("/").partition("@")[0]) == "recipe":
                recipes.append(name)
            elif name is not None:
                groups[group] = name
    return recipes, groups


def _check_lookups(pending: Values) -> None:
    """Keys that each refer to the next many times could take hours to resolve."""
    lookups = dict.fromkeys(pending, 0)
    for _ in pending:  # a reference is counted for every key that it might mean
        for name, value in pending.items():
            meant = re.findall(r"(\w+)\W*?}", str(value))
            lookups[name] = len(meant)
            for word in meant:
                others = (key for key in pending if word in key.split(".") and key != name)
                lookups[name] += sum(lookups[key] for key in others)
            if lookups[name] + len(pending) * 10 > _MOST_LOOKUPS:
                raise UserError(f"The recipe cannot be resolved: {name} has too many references.")


def interpolate(values: Values, from_files: Set[str]) -> Values:
    """With each `${...}` of a file resolved. What was typed or stored stays as it is."""
    merged = dict(values)
    if not (pending := {n: v for n, v in values.items() if n in from_files and "${" in str(v)}):
        return merged
    _check_lookups(pending)
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    defaults = {n: key.field.default for n, key in keys(Train).items() if not key.is_open}
    typed = {n: v.replace("${", r"\${") for n, v in values.items() if isinstance(v, str)}
    try:
        tree = OmegaConf.create(nest(defaults | {"env": "???"} | merged | typed | pending))
        for name in pending:
            value = OmegaConf.select(tree, name, throw_on_missing=True)
            merged[name] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException as error:
        raise UserError(f"The recipe cannot be resolved: {hydra_message(error)}") from None
    return merged
