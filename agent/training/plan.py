"""From the keys given to `train` to a checked plan. Nothing is written here."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

from agent import config
from agent.checkpoint import build, folder, metrics, snapshots, trust
from agent.checkpoint.snapshots import Snapshot
from agent.config import Role, composition, conflicts
from agent.config.composition import Recipe
from agent.config.keys import Values
from agent.config.overrides import GROUPS
from agent.core import files
from agent.core.errors import UserError
from agent.envs import catalog
from agent.envs.spec import EnvInfo

log = logging.getLogger(__name__)
_DEFAULT_RECIPES = {"atari": "quick", "image": "quick", "board": "board", "vector": "vector"}
_NOT_INHERITED = {"minutes": None, "json": False, "run": None, "cores": None, "watch": False}


@dataclass
class Plan:
    settings: config.Train
    overrides: Values  # the keys that the user set, over all of the run's starts
    info: EnvInfo
    folder: Path | None  # None for a new one under ./checkpoints
    resume: Snapshot | None = None
    in_place: bool = False
    init: Snapshot | None = None
    warnings: list[str] = field(default_factory=list)


def make_plan(keys: Values) -> Plan:
    groups = {name: keys[name] for name in GROUPS if name in keys}
    overrides = _typed({name: value for name, value in keys.items() if name not in groups})
    if overrides.get("steps") is not None and overrides.get("updates"):
        raise UserError("updates= learns from memory.load with no play, so it takes no steps=.")
    recipe = composition.read_recipe(overrides.get("recipe"), groups, overrides.get("config_dir"))
    if groups:  # spelt out, so that they tell runs apart like any other keys
        overrides = composition.group_values(groups, overrides.get("config_dir")) | overrides
    if overrides.get("resume"):
        return _resumed(_branch_under_way(overrides) or overrides["resume"], recipe, overrides)
    plan = _fresh(recipe, overrides)
    if plan.folder is None or not folder.holds_run(plan.folder):
        return plan
    # The same command again, as from a cluster's requeue, takes up a run that is not finished.
    requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    same = folder.defining_keys(plan.folder) == config.defining(overrides)
    if not same or (metrics.reached_limit(plan.folder) and not requeued):
        raise UserError(
            f"{plan.folder} already holds a run. Go on with resume={plan.folder}, "
            "or choose another run= folder."
        )
    return _resumed(str(plan.folder), recipe, overrides) if snapshots.in_run(plan.folder) else plan


def _typed(keys: Values) -> Values:
    """The same keys, with their values as the schema reads them."""
    settings = config.validate(config.Train, {"env": "not known yet"} | keys)
    typed = {name: value for name, value in config.values(settings).items() if name in keys}
    return typed | ({"env": catalog.canonical_name(settings.env)} if "env" in keys else {})


def _branch_under_way(overrides: Values) -> str | None:
    """`run`, if this same `resume=` branched it off before and it is not finished."""
    branch = files.user_path(overrides.get("run") or "")
    if snapshots.read_record(branch).get("given", {}).get("resume") != overrides["resume"]:
        return None
    under_way = snapshots.in_run(branch) and not metrics.reached_limit(branch)
    return overrides.get("run") if under_way else None


def _fresh(recipe: Recipe, overrides: Values) -> Plan:
    """Each layer overrides the one before: our recipe, the user's, `init`, and the typed keys."""
    own = recipe.inherited | recipe.own
    typed = {name: value for name, value in overrides.items() if name != "recipe"}
    init = (own | typed).get("init")
    source = snapshots.find(init, "init") if init else None
    if source:
        keys = (*trust.NETWORK, *trust.ENVIRONMENT)
        trust.require_named(source.folder, source.settings, keys, own | typed)
        typed = {
            n: v for n, v in config.with_role(source.values, Role.INHERITED).items() if n not in own
        } | typed
    inherited_name = typed.pop("recipe", None)
    name = recipe.base or inherited_name
    known = {n: value for n, value in own.items() if "${" not in str(value) or n == "env"}
    first = composition.interpolate(known, typed)
    if "env" in first:
        typed["env"] = first["env"] = catalog.canonical_name(str(first["env"]))
    info = build.probe(config.validate(config.Train, first))
    name = name or _DEFAULT_RECIPES[info.kind]
    shipped = {} if recipe.complete else composition.shipped_recipe(name, info.kind)
    chosen = own | overrides
    base = shipped | _implied(shipped | own | typed, chosen, bool(source))
    values = composition.interpolate(base | own, typed | {"recipe": name})
    settings = config.validate(config.Train, values)
    if source:
        _refuse_changes(source, config.values(settings), Role.SHAPE)
        info = _same_interface(source, settings, info)
    target = files.user_path(settings.run) if settings.run else None
    plan = _checked(
        Plan(settings, overrides, info, target, init=source),
        overrides if recipe.complete else chosen,
    )
    if source and source.info.name != info.name:
        plan.warnings.append(f"these weights were trained on another game, {source.info.name}.")
    return plan


def _implied(values: Values, chosen: Values, from_weights: bool) -> Values:
    """What the user's choices mean for keys that they left to the recipe."""
    implied: Values = {}
    if chosen.get("updates") or (chosen.get("minutes") and "steps" not in chosen):
        implied["steps"] = None
    if values.get("network.trunk") != "motion":
        implied["loss.shift"] = 0
    if {"loss.low", "loss.high"} & chosen.keys() and not from_weights:
        implied["scale_rewards"] = False  # a range that the user fixed is in their own units
    return implied


def _same_interface(source: Snapshot, settings: config.Train, info: EnvInfo) -> EnvInfo:
    """`info`, with the layout that the stored weights were trained on."""
    old = source.info
    as_stored = source.manifest["format_version"] == 1 and old.name == info.name
    was, now = (build.blank_frame(settings, each).shape for each in (old, info))
    if old.actions != info.actions or not (was == now or as_stored):
        raise UserError(
            f"{source.folder} is for {old.name}, with frames of {was} and the actions "
            f"{', '.join(old.actions)}. {info.name} has frames of {now} and the actions "
            f"{', '.join(info.actions)}."
        )
    return old if as_stored or (old.name, old.kind) == (info.name, info.kind) else info


def _refuse_changes(source: Snapshot, wanted: Values, least: Role) -> None:
    saved = source.values
    for key, value in config.with_role(wanted, least).items():
        if value != saved.get(key):
            raise UserError(
                f"{source.folder} has {key}={saved.get(key)}, which cannot change to {value}. "
                "Leave the key out, or start a new run."
            )


def _resumed(text: str, recipe: Recipe, overrides: Values) -> Plan:
    source = snapshots.find(text, "resume", whole=True)
    source.require_state()
    saved, home = source.settings, source.continues_in
    target = files.user_path(overrides["run"]) if overrides.get("run") else None
    if target and home and target.resolve() != home.resolve():
        home = None
    if not home and target and folder.holds_run(target):
        raise UserError(f"{target} already holds a run. Choose another run= folder.")
    asked = _from_recipe(source, recipe, overrides)
    keys = (*trust.NETWORK, *trust.ENVIRONMENT, *trust.LEARNING)
    # A branch leaves the database to the run that it came from.
    values = source.values | _NOT_INHERITED | {"memory.sqlite": None}
    warnings: list[str] = []
    edits = {name: value for name, value in _edits(source, home).items() if name not in asked}
    if home:
        values["memory.sqlite"] = _own_database(saved.memory.sqlite, home, warnings)
        values |= _from_last_start(home)
        warnings += [
            f"{name}={value} is taken from the edited config.yaml." for name, value in edits.items()
        ]
    try:
        _refuse_changes(source, edits, Role.FIXED)
    except UserError as error:
        raise UserError(f"{folder.CONFIG} was edited. {error}") from None
    _refuse_changes(source, asked, Role.FIXED)
    trust.require_named(source.folder, saved, keys, asked)
    asked = edits | asked
    limit_ahead = source.overrides.get("steps") and (values["steps"] or 0) > source.step
    if asked.get("minutes") and not limit_ahead:
        values["steps"] = None
    settings = config.validate(config.Train, values | asked)
    for key in ("updates", "ema"):
        if bool(getattr(settings, key)) != bool(getattr(saved, key)):
            name = "ema (average)" if key == "ema" else key
            raise UserError(f"{name} cannot be turned on or off in a resume. Start a new run.")
    if settings.updates and asked.get("steps"):
        raise UserError("This run learns with no play. Extend it with updates=, not steps=.")
    info = _same_interface(source, settings, build.probe(settings))
    plan = Plan(settings, source.overrides | overrides, info, home or target, source, bool(home))
    plan.warnings = warnings
    return _checked(plan, asked)


def _from_last_start(home: Path) -> Values:
    """What it changed holds even if it saved no snapshot. If it diverged, only its limits do."""
    record = snapshots.read_record(home)
    latest = record.get("config", {})
    tunable = config.defining(latest).keys() - config.with_role(latest, Role.FIXED).keys()
    kept = ["steps", "updates", *(() if record.get("diverged") else tunable)]
    return {name: latest[name] for name in kept if name in latest}


def _from_recipe(source: Snapshot, recipe: Recipe, overrides: Values) -> Values:
    """The overrides, with a recipe file among them spelt out as its keys."""
    own = {n: v for n, v in (recipe.inherited | recipe.own).items() if n not in overrides}
    others = {name: value for name, value in source.values.items() if name not in own}
    resolved = composition.interpolate(own, others | overrides)
    name = {"recipe": recipe.base or source.settings.recipe}
    return _typed({key: resolved[key] for key in own}) | overrides | name


def _edits(source: Snapshot, home: Path | None) -> Values:
    """The keys of the run's config.yaml that are no longer what its last start wrote."""
    if home is None or not (home / folder.CONFIG).exists():
        return {}
    written = snapshots.read_record(home).get("config") or source.values
    try:  # a run is wherever its folder is now
        now = _typed(
            {n: v for n, v in folder.read_config(home).items() if n not in ("run", "resume")}
        )
    except UserError as error:
        raise UserError(f"{home / folder.CONFIG}: {error} Mend the file, or delete it.") from None
    places = ("json", "cores", "memory.sqlite") if written == source.values else ()
    return {n: value for n, value in now.items() if written.get(n) != value and n not in places}


def _own_database(database: str | None, home: Path, warnings: list[str]) -> str | None:
    """A run that was moved keeps its database. A copy must leave the original's alone."""
    before = Path(snapshots.read_record(home).get("folder", home))
    if database is None or Path(database).is_relative_to(before):
        return database and str(home / Path(database).relative_to(before))
    if before.exists() and not before.samefile(home):
        warnings.append(f"this is a copy of {before}, so it leaves {database} to that run.")
        return None
    return database


def _checked(plan: Plan, chosen: Values) -> Plan:
    settings = plan.settings
    conflicts.refuse(settings, plan.info.kind, chosen)
    build.choose_store(settings, plan.info)
    plan.warnings += conflicts.without_effect(settings, plan.info.kind, chosen)
    if settings.memory.sqlite:  # absolute, so that a resume from another folder finds it
        settings.memory.sqlite = str(files.user_path(settings.memory.sqlite).resolve())
    return plan
