"""`train -m`: check every job, then hand them to Hydra's sweeper and launcher."""

import functools
import hashlib
import itertools
import logging
import math
import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from agent import config
from agent.checkpoint import folder, metrics, snapshots, sources
from agent.config import composition, fields, overrides
from agent.config.fields import GROUPED_DIGITS, split_list, unquote
from agent.core import files, machine, plugins
from agent.core.errors import UserError
from agent.exchange.mirror import Mirror
from agent.planning.start import make_plan
from agent.study import runs, screening
from agent.study.job import Job, Sweep, run_job
from agent.training.signals import StopSignals

log = logging.getLogger(__name__)
_LONGEST_NAME, _MOST_JOBS = 200, 10_000
_HYDRA_SWEEPS = ("range(", "choice(")


class _SweepKeys(config.Command):
    screen: bool = fields.key(False, "run a balanced fraction of the two-valued keys' combinations")


class Launcher(NamedTuple):
    """The launcher of Hydra's that the user chose."""

    kind: str  # the name of its class
    n_jobs: int  # side by side. As in joblib, -1 is one for each core


@dataclass
class Study:
    """A sweep whose jobs have all been checked."""

    root: Path
    jobs: list[Job]
    hydra_argv: list[str]
    launcher: Launcher
    as_json: bool


def plan_study(argv: list[str]) -> Study:
    """Every job, checked. Nothing is written."""
    hydra_argv = [word for word in argv if word.lstrip("+").startswith(("hydra.", "hydra/"))]
    axes = dict(overrides.split_word(word) for word in argv if word not in hydra_argv)
    if "sweep" in axes:
        config_dir = unquote(axes["config_dir"]) if "config_dir" in axes else None
        ready_made = composition.group_values({"sweep": axes.pop("sweep")}, config_dir)
        axes = {key: str(value) for key, value in ready_made.items()} | axes
    as_json = config.validate(config.Command, {"json": axes.pop("json", False)}).as_json
    screen = config.validate(_SweepKeys, {"screen": axes.pop("screen", False)}).screen
    default_root = snapshots.RUNS / time.strftime("study-%Y%m%d-%H%M%S")
    root = folder.named(unquote(axes.pop("run", ""))) or default_root
    if "resume" in axes:
        raise UserError("A sweep takes no resume=. Give the same sweep again, and it goes on.")
    if folder.holds_run(root):
        raise UserError(f"{root} holds a single run. Choose another run= folder for the sweep.")
    launcher = _launcher(hydra_argv)
    return Study(root, _check_jobs(_expand(axes, screen), root), hydra_argv, launcher, as_json)


def run_study(study: Study, signals: StopSignals) -> None:
    pending = [job for job in study.jobs if not job.done]
    finished = len(study.jobs) - len(pending)
    log.info("%d jobs in %s, of which %d are finished.", len(study.jobs), study.root, finished)
    if pending:
        _launch(pending, study.root, study.hydra_argv, study.launcher, signals)


def _choices(key: str, text: str) -> list[str]:
    """One axis's values, as they were typed."""
    if text.startswith(_HYDRA_SWEEPS):
        try:
            values = OverridesParser.create().parse_override(f"key={text}").sweep_string_iterator()
            return list(itertools.islice(values, _MOST_JOBS + 1))
        except HydraException as error:
            raise UserError(f"Cannot read {key}={text}: {str(error).splitlines()[0]}") from None
    whole = GROUPED_DIGITS.fullmatch(text) and ",0" in text  # 100,000 but not 128,256
    return [text] if whole else split_list(text)


def _expand(axes: dict[str, str], screen: bool) -> list[list[str]]:
    """Each job's words."""
    choices = {name: [f"{name}={v}" for v in _choices(name, text)] for name, text in axes.items()}
    two_valued = [name for name, words in choices.items() if len(words) == 2]
    pairs = [choices.pop(name) for name in two_valued if screen and name not in ("env", "seed")]
    each_block = len(screening.design(len(pairs), 0)) if screen else 1
    if each_block * math.prod(map(len, choices.values())) > _MOST_JOBS:
        raise UserError(f"This sweep is past the limit of {_MOST_JOBS:,} jobs.")
    jobs = []
    for places in itertools.product(*map(enumerate, choices.values())):
        words, block = [word for _, word in places], sum(at for at, _ in places)
        for row in screening.design(len(pairs), block) if screen else [[]]:
            jobs.append([*words, *(pair[at] for pair, at in zip(pairs, row, strict=True))])
    return jobs


def _name(keys: dict[str, Any]) -> str:
    """Limits are left out, so that the same sweep with more steps goes on in the same folders."""
    parts = sorted(config.defining(keys).items())
    name = ",".join(f"{key}={quote(str(value), safe='')}" for key, value in parts)
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name


def _check_jobs(every_argv: list[list[str]], root: Path) -> list[Job]:
    jobs: dict[Path, Job] = {}
    for argv in every_argv:
        keys = overrides.from_argv(config.Train, argv)
        try:
            if "latest" in map(keys.get, ("init", *sources.KEYS)):
                raise UserError("latest would change as the sweep's jobs finish. Name the run.")
            plan = make_plan(keys)
        except UserError as error:
            raise UserError(f"{error} (In the job {' '.join(argv)}.)") from None
        home = root / _name(plan.overrides)
        if home in jobs:
            raise UserError(
                f"Two jobs would share {home}: they are the same but for limits or spelling. "
                "Sweep over other keys."
            )
        jobs[home] = Job(home.absolute(), argv, plan, _is_done(home, plan.settings))
    databases = [job.settings.memory.sqlite for job in jobs.values() if job.settings.memory.sqlite]
    if len(set(databases)) < len(databases):
        raise UserError("Jobs cannot share one memory.sqlite. Export each run afterwards.")
    return list(jobs.values())


def _is_done(home: Path, settings: config.Train) -> bool:
    end = metrics.ending(home)
    if not end.get("finished"):
        return False
    if settings.limit is not None:
        return bool(end["step"] >= settings.limit)
    return bool(settings.minutes and end.get("seconds", 0) >= 60 * settings.minutes)


def _launcher(hydra_argv: list[str]) -> Launcher:
    from hydra import compose as hydra_compose

    try:
        with composition.hydra_ready():
            composed = hydra_compose(overrides=hydra_argv, return_hydra_config=True)
    except HydraException as error:
        reason = " ".join(str(error).split("Config search path")[0].split())
        if "submitit" in reason:
            reason += ' Slurm needs the extra: pip install ".[slurm]".'
        raise UserError(reason) from None
    launcher = composed.hydra.launcher
    return Launcher(launcher._target_.rpartition(".")[2], launcher.get("n_jobs", 1))


def _launch(
    jobs: list[Job], root: Path, argv: list[str], launcher: Launcher, signals: StopSignals
) -> None:
    on_cluster = launcher.kind == "SlurmLauncher"
    submitted = on_cluster or launcher.kind == "LocalLauncher"
    cores = machine.usable_cores()
    wanted = launcher.n_jobs if launcher.n_jobs > 0 else cores + 1 + launcher.n_jobs
    side_by_side = len(jobs) if submitted else max(min(wanted, len(jobs)), 1)
    defaults = {"timeout_min": 240, "cpus_per_task": 2} if submitted else {}
    if on_cluster:
        defaults["max_num_timeout"] = 1000  # times that a job may requeue itself
    if launcher.kind == "JoblibLauncher":
        defaults["n_jobs"] = side_by_side
    _check_starts(jobs, run_here=not on_cluster)
    files.make_folder(root, "run")
    records = root.absolute() / ".hydra"
    records.mkdir(exist_ok=True)
    runs.note_jobs(root, [job.folder.name for job in jobs])
    stop_file = records / f"stop-{uuid.uuid4().hex}"
    signals.on_first = stop_file.touch
    share = None if on_cluster else max(cores // side_by_side, 1)
    sweep = Sweep(jobs, share, stop_file, os.getpid(), submitted)
    hydra_overrides = [
        *(f"hydra.launcher.{key}={value}" for key, value in defaults.items()),
        f"hydra.sweep.dir={QuotedString(str(records), Quote.single).with_quotes()}",
        *("hydra.output_subdir=null", "hydra.sweep.subdir=.", "hydra/job_logging=none"),
        "hydra/hydra_logging=none",
        *argv,
        f"+job=range({len(jobs)})",
    ]
    with composition.hydra_ready():
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        try:
            hydra.multirun(None, functools.partial(run_job, sweep), hydra_overrides)
        except Exception as error:  # the summary still says how far each job got
            log.error("The launcher failed: %s", error)


def _check_starts(jobs: list[Job], run_here: bool) -> None:
    """What a single run finds out only as it puts itself together."""
    from agent.checkpoint import weights
    from agent.training import learner_setup

    for job in jobs:
        if run_here:  # a cluster's nodes may have a GPU where this machine has none
            learner_setup.choose_device(job.plan)
        weights.make_network(job.settings, job.plan.info)
        for callback in job.settings.callbacks:
            plugins.find_call("callbacks", callback)
        memory = job.settings.memory
        for key, origin in job.plan.origins.items():
            sources.open_source(key, origin, job.settings, job.plan.info).close()
        if memory.sqlite:
            Mirror.check(memory.sqlite, folder.identity(job.folder))
