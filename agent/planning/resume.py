"""The plan of a run that goes on from a snapshot."""

from pathlib import Path

from agent import config
from agent.checkpoint import folder, interface, snapshots, trust
from agent.checkpoint.snapshots import Snapshot
from agent.config import Role
from agent.config.keys import Values
from agent.config.layers import Layer, Layers
from agent.core import files
from agent.core.errors import UserError
from agent.core.state import State
from agent.envs import names
from agent.exchange import database
from agent.planning.plan import Asked, Plan, code_named, refuse_changes, schedule_implied, typed

_NOT_INHERITED: Values = {
    "minutes": None,
    "json": False,
    "run": None,
    "cores": None,
    "cluster": None,
    "watch": False,
    "callbacks": [],
}


def plan_resume(text: str, asked: Asked) -> Plan:
    source = snapshots.find(text, "resume", whole=True)
    source.require_state()
    home, target = source.continues_in, folder.named(asked.overrides.get("run"))
    if target and home and target.resolve() != home.resolve():
        home = None
    if not home and target and folder.holds_run(target):
        raise UserError(f"{target} already holds a run. Choose another run= folder.")
    chosen, warnings = Layers(asked.layers), list[str]()
    trust.require_named(source.folder, source.settings, trust.ALL, code_named(source, chosen))
    edits = {
        name: value for name, value in _edits(source, home).items() if name not in chosen.values
    }
    stored_database = edits.pop("memory.sqlite", source.settings.memory.sqlite)
    kept_database = None
    if home and stored_database and "memory.sqlite" not in chosen.chosen:  # a branch has none
        kept_database = _own_database(stored_database, home, warnings)

    layers = Layers(
        [
            Layer("the snapshot", source.values),
            Layer("this start", _NOT_INHERITED | {"memory.sqlite": kept_database}),
            Layer("the run's last start", _from_last_start(home) if home else {}),
            Layer("your other keys", _implied(source, chosen)),
            Layer(f"the edited {folder.CONFIG}", edits, chosen=True),
            *asked.layers,
            Layer(
                "", _as_stored(source, chosen) | {"recipe": asked.base or source.settings.recipe}
            ),
        ]
    )
    settings = layers.settings()
    try:
        refuse_changes(source, edits, Role.FIXED)
    except UserError as error:
        raise UserError(f"{folder.CONFIG} was edited. {error}") from None
    refuse_changes(source, config.values(settings), Role.FIXED)
    _check_limits(source, settings, layers)
    warnings += [f"{n}={v} is taken from the edited {folder.CONFIG}." for n, v in edits.items()]
    info, overrides = interface.fitted(source, settings), source.overrides | asked.overrides
    plan = Plan(settings, overrides, info, home or target, source, in_place=bool(home))
    plan.history = _history(source, settings)
    plan.warnings = warnings
    return plan.checked(layers)


def _as_stored(source: Snapshot, chosen: Layers) -> Values:
    """Keys that say in other words what the snapshot holds, as when a command is repeated."""
    same = [
        key
        for key in ("init", "memory.load", "demonstrations")
        if source.overrides.get(key) == chosen.get(key)
    ]
    env = names.to_run(chosen.get("env"), source.settings.env)
    return {key: source.values[key] for key in same} | {"env": env}


def _implied(source: Snapshot, chosen: Layers) -> Values:
    limit_ahead = source.overrides.get("steps") and (source.settings.steps or 0) > source.step
    lifted: Values = {"steps": None} if chosen.get("minutes") and not limit_ahead else {}
    return lifted | (
        {} if source.settings.schedule.lr.end is not None else schedule_implied(chosen)
    )


def _check_limits(source: Snapshot, settings: config.Train, layers: Layers) -> None:
    for key in ("updates", "ema"):
        if bool(getattr(settings, key)) != bool(getattr(source.settings, key)):
            raise UserError(f"{key} cannot be turned on or off in a resume. Start a new run.")
    if settings.updates and settings.steps and "steps" in layers.chosen:
        raise UserError("This run learns with no play. Extend it with updates=, not steps=.")
    key, at_once = ("updates", 1) if settings.updates else ("steps", settings.envs)
    if (
        key in layers.chosen
        and settings.limit is not None
        and settings.limit + at_once <= source.step
    ):
        raise UserError(
            f"{key}={settings.limit} is the total, and {source.folder} has made {source.step:,} "
            f"already. For {settings.limit:,} more, give {key}={source.step + settings.limit}."
        )


def _history(source: Snapshot, settings: config.Train) -> list[State]:
    """A run whose settings changed on the way is no sample of its last ones."""
    before, now = config.defining(source.values), config.values(settings)
    changed = {
        key: value for key, value in before.items() if now.get(key) != value and key != "env"
    }
    if not (changed and source.step):
        return source.manifest["history"]
    return [*source.manifest["history"], {"until": source.step, "had": changed}]


def _from_last_start(home: Path) -> Values:
    """What it changed holds even if it saved no snapshot. If it diverged, only its limits do."""
    record = snapshots.read_record(home)
    latest = record.get("config", {})
    tunable = config.defining(latest).keys() - config.with_role(latest, Role.FIXED).keys()
    kept = ["steps", "updates", *(() if record.get("diverged") else tunable)]
    return {name: latest[name] for name in kept if name in latest}


def _edits(source: Snapshot, home: Path | None) -> Values:
    """The keys of the run's config.yaml that are no longer what its last start wrote."""
    if home is None or not (home / folder.CONFIG).exists():
        return {}
    written = snapshots.read_record(home).get("config") or source.values
    try:
        now = typed(folder.read_config(home))
    except UserError as error:
        raise UserError(f"{home / folder.CONFIG}: {error} Mend the file, or delete it.") from None
    elsewhere = ("run", "resume", "json", "cores", "cluster", "callbacks")  # a command's alone
    return {n: value for n, value in now.items() if written.get(n) != value and n not in elsewhere}


def _own_database(stored: str, home: Path, warnings: list[str]) -> str | None:
    """A stored path is data. It is written only inside the run, or if it is this run's already."""
    record, path = snapshots.read_record(home), files.user_path(stored)
    before = Path(record.get("folder", home))
    if path.is_relative_to(before):  # it moves with its run
        path = home / path.relative_to(before)
    elif before.exists() and not before.samefile(home):
        warnings.append(f"this is a copy of {before}, so it leaves {stored} to that run.")
        return None
    if path.resolve().is_relative_to(home.resolve()) or database.belongs_to(path, record["id"]):
        return str(path)
    warnings.append(
        f"{stored} is not this run's database. To write there, add memory.sqlite={stored}"
    )
    return None
