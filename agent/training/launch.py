"""Carry out a plan: put a run together, new or from a snapshot, and see it to its end."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from agent import config
from agent.checkpoint import build, folder, metrics, snapshots
from agent.checkpoint.sources import open_source
from agent.config.keys import Values
from agent.core import files, machine
from agent.core.errors import DivergedError, RunError
from agent.core.waiting import waiting
from agent.envs import making, survey
from agent.envs.vector import VectorEnv
from agent.exchange import importer
from agent.exchange.experience import Experience
from agent.exchange.mirror import Mirror
from agent.graphics import viewers
from agent.memory import Replay
from agent.training import watchdog
from agent.training.plan import make_plan
from agent.training.planning import Plan
from agent.training.signals import StopSignals

if TYPE_CHECKING:
    from agent.training.hooks import Hooks

log = logging.getLogger(__name__)
Callbacks = Sequence[Callable[[metrics.Record], object]]
ONE_AT_A_TIME = threading.RLock()  # PyTorch's random numbers and threads belong to the process
_ENV_STREAM = 1


@dataclass(frozen=True)
class Run:
    """What `agent.train` returns."""

    folder: Path
    step: int
    updates: int
    episodes: int
    seconds: float
    finished: bool
    _settings: config.Train = field(repr=False)

    def __fspath__(self) -> str:
        """So that a run may stand wherever its folder does."""
        return str(self.folder)

    def metrics(self) -> list[metrics.Record]:
        """The records of metrics.jsonl."""
        return list(metrics.read(self.folder))


def train(keys: Values, callbacks: Callbacks, signals: StopSignals, started: float) -> Run:
    with ONE_AT_A_TIME, ExitStack() as stack:
        plan, home = _claim(keys, stack)
        hooks = _assemble(plan, home, stack, callbacks, signals, started)
        try:
            finished = _run(hooks)
        except BaseException as error:
            _save_what_is_whole(hooks, error)
            if not (isinstance(error, watchdog.HungError) and signals.received):
                raise
            finished = False
        return Run(
            folder=home,
            step=hooks.step,
            updates=hooks.trainer.learner.updates,
            episodes=hooks.trainer.counters.episodes,
            seconds=hooks.seconds,
            finished=finished,
            _settings=plan.settings,
        )


def _claim(keys: Values, stack: ExitStack) -> tuple[Plan, Path]:
    """A plan that was made for the folder as it is under our lock."""
    while True:
        named = [keys.get("run"), keys.get("resume")]
        before = _contents(named)
        plan = make_plan(keys)
        viewers.wants_window(plan.settings.watch, quiet=True)
        with ExitStack() as attempt:
            home = attempt.enter_context(folder.claim(plan.folder, plan.settings))
            if _contents(named) == before:  # else another trainer saved while we planned
                stack.push(attempt.pop_all())
                return plan, home


def _contents(named: list[object]) -> list[object]:
    places = [
        snapshots.locate("latest", "resume") if n == "latest" else files.user_path(str(n))
        for n in named
        if n
    ]
    runs = [place.parent if place.name.startswith("step-") else place for place in places]
    return [(snapshots.in_run(run), snapshots.read_record(run)) for run in runs]


def _run(hooks: "Hooks") -> bool:
    trainer, first_step = hooks.trainer, time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(hooks.progress.showing())
        if trainer.envs:
            stack.enter_context(
                watchdog.watching(trainer.envs, hooks.settings.env, hooks.must_stop)
            )
        trainer.run(hooks)
        hooks.progress.show(hooks.step, trainer.recent_scores, last=True)
    return hooks.finish(
        {"start_up": first_step - hooks.started, "loop": time.monotonic() - first_step}
    )


def _save_what_is_whole(hooks: "Hooks", error: BaseException) -> None:
    """Then have the error say which snapshot stands."""
    if isinstance(error, Exception | SystemExit):
        try:
            if isinstance(error, DivergedError):
                folder.record_divergence(hooks.folder)
            else:
                hooks.save()
        except (OSError, RunError, MemoryError) as failure:
            if str(failure).partition(":")[0] != str(error).partition(":")[0]:
                error.add_note(f"Saving failed too: {failure}.")
    newest = snapshots.in_run(hooks.folder)[:1]
    error.add_note(
        f"The last whole snapshot is {newest[0]}." if newest else "No snapshot was saved."
    )


def _assemble(
    plan: Plan,
    home: Path,
    stack: ExitStack,
    callbacks: Callbacks,
    signals: StopSignals,
    started: float,
) -> "Hooks":
    script = _survey(plan)
    settings = plan.settings
    cores = settings.cores or machine.usable_cores()
    by_torch = settings.uses_torch_threads
    # The workers can load while torch does, unless their number depends on its threads.
    envs = _start_envs(plan, stack, cores, busy=0) if not by_torch else None

    from agent.learning import devices
    from agent.training import learner_setup
    from agent.training.hooks import HookCounters, Hooks
    from agent.training.live_window import LiveWindow
    from agent.training.logger import Logger, named_callbacks
    from agent.training.trainer import Trainer

    device = learner_setup.choose_device(plan)
    threads = learner_setup.choose_threads(plan, cores, device)
    envs = envs or _start_envs(plan, stack, cores, busy=threads)
    stack.enter_context(devices.configured(threads, by_torch))
    learner = learner_setup.make(plan, device)
    run_id = folder.identity(home)
    callbacks = [*callbacks, *named_callbacks(settings, home)]
    if settings.memory.sqlite:
        Mirror.check(settings.memory.sqlite, run_id)
    with waiting("Loading the memory"):
        experience = _experience(plan)
    trainer, counters = Trainer(settings, envs, experience.training, learner), HookCounters()
    trainer.script = script
    learner.imitate(experience.demonstrations)
    if plan.resume:
        log.info("Resuming from %s.", plan.resume.folder)
        state = plan.resume.state()
        counters = HookCounters(**state["hooks"])
        with waiting("Replaying the episodes that were under way"), ExitStack() as replaying:
            if envs:
                replaying.enter_context(
                    watchdog.watching(envs, settings.env, lambda: bool(signals.received))
                )
            lost = trainer.set_state(state["trainer"])
        if lost:
            plan.warnings.append(_NOT_REPLAYED.format(lost, settings.envs))
    else:
        for memory in filter(None, (experience.training, experience.demonstrations)):
            for env in range(memory.envs):
                learner.rewards.observe(memory.column(env, memory.ticks).reward)
        if experience.demonstrations:
            trainer.calibrate(experience.demonstrations)

    step = trainer.counters.step
    facts = {"id": run_id, "given": plan.overrides, "chosen": plan.chosen, "history": plan.history}
    launch = folder.record_start(home, settings, facts, step, device.type, threads)
    _take_over_history(plan, home)
    _announce(plan, home, launch)
    logger = stack.enter_context(closing(Logger(home, counters.metrics_bytes, step, callbacks)))
    mirror = window = None
    if settings.memory.sqlite:
        mirror = stack.enter_context(closing(Mirror(settings.memory.sqlite, run_id, experience)))
    if settings.watch:
        window = stack.enter_context(closing(LiveWindow(settings, plan.info, metrics.read(home))))
    return Hooks(
        plan=plan,
        folder=home,
        origin={"run_id": run_id, "launch": launch},
        trainer=trainer,
        experience=experience,
        counters=counters,
        logger=logger,
        mirror=mirror,
        window=window,
        signals=signals,
        started=started,
        evaluation_workers=0 if cores == 1 or not plan.info.has_screens else cores,
    )


_NOT_REPLAYED = (
    "{} of {} episodes did not replay to where they were (another ale-py, or an environment "
    "or wrapper that ignores its seed or remembers earlier ones), so they start anew."
)


def _survey(plan: Plan) -> np.ndarray:
    """Fit the plan's view, if it lacks one. Returns the actions that the run must then repeat."""
    settings, info = plan.settings, plan.info
    if settings.game.view == "resized" or info.layout.view:
        return np.zeros(0, int)
    steps = min(max(settings.warmup, 1), survey.MOST_STEPS)
    script = survey.actions(settings.seed, len(info.actions), steps)
    spec, seed = build.env_spec(settings, info), [settings.seed, _ENV_STREAM, 0]
    with waiting("Finding what the actions move"):
        view = survey.fit_view(spec, seed, script, centred=settings.game.view == "centred")
    plan.take_view(view)
    return script


def _start_envs(plan: Plan, stack: ExitStack, cores: int, busy: int) -> VectorEnv | None:
    """PyTorch's own threads keep their cores `busy`. Ours wait, and so share theirs."""
    settings = plan.settings
    if settings.updates:
        return None
    spec = build.env_spec(settings, plan.info, frozen=False)
    cheap_steps = not (plan.info.has_screens or making.is_foreign(spec))
    workers = 0 if cores == 1 else 1 if cheap_steps else max(cores - busy, 1)
    return stack.enter_context(
        VectorEnv(spec, settings.envs, [settings.seed, _ENV_STREAM], workers)
    )


def _take_over_history(plan: Plan, home: Path) -> None:
    if plan.resume and plan.in_place:
        snapshots.set_aside_after(home, plan.resume.step)
    elif plan.resume:
        folder.take_over_history(home, plan.resume)


def _announce(plan: Plan, home: Path, launch: dict[str, object]) -> None:
    settings = plan.settings
    log.info(
        f"Training on {settings.env} with recipe {settings.recipe} and seed {settings.seed}, "
        f"on {launch['device']} with threads={launch['threads']}, in {home}"
    )
    log.info(plan.info.layout.summary(settings.game.height, settings.game.width))
    if plan.info.kind == "atari":
        text = "A step is %d frames (game.skip). An action sticks with a chance of %g (sticky)."
        log.info(text, settings.game.skip, settings.sticky)
    if settings.limit is None and not settings.minutes:
        log.info("This run has no step limit. Ctrl-C saves it and stops.")
    before = plan.resume.manifest["launch"] if plan.resume else launch
    mattering = ["device", "threads", "versions"]
    if not settings.uses_torch_threads:
        mattering.remove("threads")
    if changed := [key for key in mattering if before[key] != launch[key]]:
        plan.warnings.append(
            f"the {' and '.join(changed)} changed since the snapshot, so this run may differ from "
            "one that never stopped."
        )
    for warning in plan.warnings:
        log.warning("Warning: %s", warning)


def _experience(plan: Plan) -> Experience:
    settings, info = plan.settings, plan.info
    if plan.resume:
        capacity = plan.resume.manifest["memory"]["capacity"]
        frames, choice = build.choose_store(settings, info, capacity)
        log.info(choice)
        experience = plan.resume.experience(frames)
        for memory in experience.memories:  # this start may have changed them
            memory.returns = build.returns(settings)
        return experience
    header, validation = build.header(settings, info), build.validation_pool(settings, info)
    demonstrations = None
    if text := settings.memory.load:
        # Only a capacity that the user chose may leave some of the data out.
        most = settings.memory.capacity if "memory.capacity" in plan.chosen else None
        with closing(open_source("memory.load", text, settings, info)) as source:
            memory = importer.load(source, header, validation, _memory_maker(plan, most), most)
    else:
        memory = _memory_maker(plan, None)(0)
    if text := settings.demonstrations:
        with closing(open_source("demonstrations", text, settings, info)) as source:
            make = functools.partial(build.demonstrations_memory, settings, info)
            demonstrations = importer.load_whole(source, header, make)
    return Experience(header, memory, validation, demonstrations)


def _memory_maker(plan: Plan, most: int | None) -> Callable[[int], Replay]:
    def make(rows: int) -> Replay:
        settings = plan.settings
        # An episode that is cut between two environments repeats a row.
        needed = rows + settings.envs if rows else 0
        capacity = most or max(settings.memory.capacity, needed)
        frames, choice = build.choose_store(settings, plan.info, capacity)
        log.info(choice)
        return build.training_memory(settings, plan.info, frames, capacity)

    return make
