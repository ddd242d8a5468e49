"""A run's plan, and the checks that a new run and a resume share."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from agent import config
from agent.checkpoint import build, migrations, trust
from agent.checkpoint.snapshots import Snapshot
from agent.checkpoint.sources import Origin
from agent.config import Role, composition, conflicts
from agent.config.keys import Values
from agent.config.layers import Layer, Layers
from agent.config.yaml_files import read_yaml
from agent.core import files
from agent.core.errors import UserError
from agent.core.state import State
from agent.envs import cluster, lookup, names
from agent.envs.spec import EnvInfo
from agent.envs.view.data import View

# Where a run's config.yaml says where that run was. Its repeat is another run.
_WHEREABOUTS = (
    "run",
    "resume",
    "json",
    "watch",
    "config_dir",
    "memory.sqlite",
    "callbacks",
    "cluster",
)


class Asked(NamedTuple):
    """What the user asked for, before any default is added."""

    overrides: Values  # the keys as they were typed
    base: str | None  # the shipped recipe that the user's choice builds on
    layers: list[Layer]  # their recipe file, and then their keys


@dataclass
class Plan:
    """A run's checked settings, and where it starts from."""

    settings: config.Train
    overrides: Values  # the keys that the user set, over all of the run's starts
    info: EnvInfo
    folder: Path | None  # None for a new one under ./checkpoints
    resume: Snapshot | None = None
    in_place: bool = False
    init: Snapshot | None = None
    chosen: list[str] = field(default_factory=list)  # those, and the keys of their recipe file
    history: list[State] = field(default_factory=list)  # what resumes changed, and when
    warnings: list[str] = field(default_factory=list)
    origins: dict[str, Origin] = field(default_factory=dict)  # of a new run's data, by key
    if_following: Values = field(default_factory=dict)  # what a centred view would change

    def take_view(self, view: View) -> None:
        self.info = replace(self.info, layout=replace(self.info.layout, view=view))
        if (view.locator or view.turns) and self.if_following:
            values = config.values(self.settings) | self.if_following
            self.settings = config.validate(config.Train, values)

    def checked(self, layers: Layers) -> "Plan":
        conflicts.refuse(self.settings, self.info.kind, layers.chosen)
        if self.settings.game.view != "resized" and not self.info.takes_view:
            raise UserError(
                f"game.view={self.settings.game.view} needs one RGB screen. Use resized."
            )
        if self.settings.cluster:
            cluster.require_reachable()
        build.choose_store(self.settings, self.info)
        earlier = self.resume.manifest["chosen"] if self.resume else []
        self.chosen = sorted({*earlier, *layers.chosen})
        self.warnings += conflicts.without_effect(self.settings, self.info.kind, layers.chosen)
        if database := self.settings.memory.sqlite:  # so that a resume from elsewhere finds it
            self.settings.memory.sqlite = str(files.user_path(database).resolve())
        return self


def typed(keys: Values) -> Values:
    """The same keys, with their values as the schema reads them."""
    settings = config.validate(config.Train, {"env": "not known yet"} | keys)
    values = {name: value for name, value in config.values(settings).items() if name in keys}
    return values | ({"env": lookup.canonical_name(settings.env)} if "env" in keys else {})


def recipe_layer(overrides: Values) -> tuple[str | None, Layer]:
    """The shipped recipe that `recipe=` names or builds on, and what the user's own file adds."""
    name, config_dir = overrides.get("recipe"), overrides.get("config_dir")
    if not (path := composition.recipe_file(name, config_dir)):
        return name and composition.check_name("recipe", name), Layer("", {})
    if not migrations.is_run_config(tree := read_yaml(path)):
        base, values = composition.read_recipe(path, tree, config_dir)
        return base, Layer(str(path), values, chosen=True, interpolates=True)
    values = migrations.config_values(tree, config.flatten(tree))
    values = {key: value for key, value in values.items() if key not in _WHEREABOUTS}
    trust.require_named(
        path, config.validate(config.Train, values | overrides), trust.ALL, overrides
    )
    return values.pop("recipe", None), Layer(str(path), values)


def code_named(source: Snapshot, chosen: Layers) -> Values:
    """The code that the user names for this start."""
    values = {key: chosen.get(key) for key in chosen.chosen}
    if "env" in values:
        values["env"] = names.spelt_as(values["env"], source.settings.env)
    return values


def schedule_implied(chosen: Layers) -> Values:
    """An end that the user gives the learning rate follows the budget, not the recipe's steps."""
    return {"schedule.lr.steps": None} if "schedule.lr.end" in chosen.chosen else {}


def refuse_changes(source: Snapshot, wanted: Values, least: Role) -> None:
    for key, value in config.with_role(wanted, least).items():
        saved = source.values.get(key)
        if value != saved and not (key == "env" and names.same_game(value, str(saved))):
            weights_fit = config.check_key(config.Train, key).role < Role.SHAPE
            instead = (
                f"start a new run from these weights with init={source.folder}"
                if weights_fit
                else "start a new run."
            )
            raise UserError(
                f"{source.folder} has {key}={saved}, which cannot change to {value}. "
                f"Leave the key out, or {instead}"
            )
