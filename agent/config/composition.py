"""Hydra's part: recipes and config groups, shipped or the user's own, to dotted values."""

import functools
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import yaml

from agent.config.keys import Values, check_key, flatten, keys, nest
from agent.config.overrides import GROUPS
from agent.config.schema import Train
from agent.core import files
from agent.core.errors import UserError, suggest

CONFIGS = files.shipped("configs")
_SUFFIXES = (".yaml", ".yml")
_LARGEST_FILE = 10**6
_BEYOND_ATARI = "beyond_atari."  # a recipe's section for screens that are not Atari's
# Where a run's config.yaml says where that run was. Its repeat is another run.
_WHEREABOUTS = ("run", "resume", "json", "watch", "config_dir", "memory.sqlite")
_hydra_lock = threading.RLock()


@dataclass
class Recipe:
    """The layers under the user's overrides."""

    base: str | None = None  # the shipped recipe to build on; None for the game's default
    inherited: Values = field(default_factory=dict)
    own: Values = field(default_factory=dict)  # what the user's file and chosen groups say
    complete: bool = False  # a run's config.yaml, which builds on nothing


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
        callers, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
        try:
            with initialize_config_dir(str(CONFIGS), "agent", "1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = callers


def hydra_message(error: Exception) -> str:
    return " ".join(str(error).split("Config search path")[0].split("full_key")[0].split())


def _compose(overrides: list[str], config_dir: str | None = None, node: Any = None) -> Values:
    from hydra import compose
    from hydra.core.config_store import ConfigStore
    from hydra.core.override_parser.types import Quote, QuotedString
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    if config_dir:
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


def shipped_recipe(name: str, kind: str) -> Values:
    """A recipe as it applies to this kind of environment."""
    values = shipped("recipe", name)
    recipe = {key: value for key, value in values.items() if not key.startswith(_BEYOND_ATARI)}
    if kind != "atari":
        recipe |= {key.removeprefix(_BEYOND_ATARI): values[key] for key in values.keys() - recipe}
    if kind in ("vector", "board") and recipe["network.trunk"] != "board":
        recipe |= {"network.trunk": "mlp", "game.stack": 1}  # the papers' recipes serve these too
    return recipe


def read_yaml(path: Path) -> Values:
    """A file's top-level mapping, with nothing interpolated."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError("it is over the limit of 1 MB")
        tree = OmegaConf.to_container(OmegaConf.create(path.read_text("utf-8-sig")))
    except (OSError, ValueError, AssertionError, yaml.YAMLError, OmegaConfBaseException) as error:
        reason = error.strerror if isinstance(error, OSError) else hydra_message(error)
        raise UserError(f"{path} cannot be read as UTF-8 YAML: {reason}.") from None
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold lines of key: value.")
    return cast(Values, tree)


def read_recipe(name: str | None, groups: dict[str, Any], config_dir: str | None) -> Recipe:
    if config_dir and not files.user_path(config_dir).is_dir():
        raise UserError(f"--config-dir {config_dir}: there is no such folder.")
    if name and name.lower().endswith(_SUFFIXES):
        recipe = _read_file(files.user_path(name), config_dir)
    elif name and (name := check_name("recipe", name, config_dir)) not in names_in("recipe"):
        recipe = _read_file(files.user_path(f"{config_dir}/recipe/{name}.yaml"), config_dir)
    else:
        recipe = Recipe(name)
    recipe.own |= group_values(groups, config_dir)
    return recipe


def group_values(groups: dict[str, Any], config_dir: str | None) -> Values:
    chosen = [f"{group}={check_name(group, name, config_dir)}" for group, name in groups.items()]
    return _compose(chosen, config_dir) if chosen else {}


def _read_file(path: Path, config_dir: str | None) -> Recipe:
    tree = read_yaml(path)
    recipes, groups = _split_defaults(tree.pop("defaults", None) or [])
    groups |= {name: tree.pop(name) for name in GROUPS if isinstance(tree.get(name), str)}
    own = group_values(groups, config_dir) | flatten(tree)
    inherited = _compose(["recipe=_users"], config_dir, {"defaults": recipes}) if recipes else {}
    named, built_on = own.pop("recipe", None), inherited.pop("recipe", None)
    complete = "resume" in own and "json" in own
    base = check_name("recipe", named or built_on) if named or built_on else None
    ours = shipped("recipe", built_on) if built_on else {}
    inherited = {name: value for name, value in inherited.items() if ours.get(name, ()) != value}
    for name in inherited | own:
        try:
            check_key(Train, name)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
    own = {name: value for name, value in own.items() if not (complete and name in _WHEREABOUTS)}
    return Recipe(base, inherited, own, complete)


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


def interpolate(from_files: Values, overrides: Values) -> Values:
    """Both layers as one, with each `${...}` of a file resolved. What was typed stays as typed."""
    merged = from_files | overrides
    pending = [n for n, value in from_files.items() if n not in overrides and "${" in str(value)]
    if not pending:
        return merged
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    defaults = {n: key.field.default for n, key in keys(Train).items() if not key.is_open}
    typed = {n: v.replace("${", r"\${") for n, v in overrides.items() if isinstance(v, str)}
    try:
        tree = OmegaConf.create(nest(defaults | {"env": "???"} | merged | typed))
        for name in pending:
            value = OmegaConf.select(tree, name, throw_on_missing=True)
            merged[name] = OmegaConf.to_object(value) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException as error:
        raise UserError(f"The recipe cannot be resolved: {hydra_message(error)}") from None
    return merged
