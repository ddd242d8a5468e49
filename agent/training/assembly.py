"""Put a run together from its plan, new or from a snapshot."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from agent.checkpoint import build, folder, metrics, snapshots
from agent.core import machine
from agent.core.randomness import Stream
from agent.core.waiting import waiting
from agent.envs import making, survey
from agent.envs.spec import EnvSpec
from agent.envs.vector import VectorEnv
from agent.exchange.mirror import Mirror
from agent.planning.plan import Plan
from agent.training import loading, watchdog
from agent.training.signals import StopSignals

if TYPE_CHECKING:
    from agent.training.hooks import Hooks

log = logging.getLogger(__name__)
Callbacks = Sequence[Callable[[metrics.Record], object]]


def assemble(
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
        experience = loading.experience(plan)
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
                    watchdog.watching(envs, settings.env, signals.stop_requested)
                )
            lost = trainer.set_state(state["trainer"])
        if lost:
            plan.warnings.append(_NOT_REPLAYED.format(lost, settings.envs))
    else:
        for memory in filter(None, (experience.training, experience.demonstrations)):
            for env in range(memory.envs):
                learner.rewards.observe(memory.column(env, memory.time_steps).reward)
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
    """Fit the plan's view, if it needs one. Returns the actions that the run must then repeat."""
    settings, info = plan.settings, plan.info
    if settings.game.view == "resized" or (info.layout.view and not _has_lost_player(plan)):
        return np.zeros(0, int)
    steps = min(max(settings.warmup, 1), survey.MOST_STEPS)
    spec, seed, script = _random_play(plan, steps)
    with waiting("Finding what the actions move"):
        view = survey.fit_view(spec, seed, script, centred=settings.game.view == "centred")
    plan.take_view(view)
    return script


def _has_lost_player(plan: Plan) -> bool:
    """Whether `init=` brought a view that follows a player, and finds none in this environment."""
    settings, view = plan.settings, plan.info.layout.view
    has_stored_frames = settings.memory.load or settings.demonstrations
    if not (plan.init and view and view.locator) or has_stored_frames:
        return False
    spec, seed, script = _random_play(plan, survey.CHECKED_STEPS)
    with waiting("Looking for the player"):
        if survey.finds_player(view, spec, seed, script):
            return False
    log.info("The view of these weights finds no player here, so it is fitted anew.")
    return True


def _random_play(plan: Plan, steps: int) -> tuple[EnvSpec, list[int], np.ndarray]:
    """The run's first environment, its seed, and random actions for so many steps."""
    settings, info = plan.settings, plan.info
    script = survey.actions(settings.seed, len(info.actions), steps)
    return build.env_spec(settings, info), [settings.seed, Stream.ENVIRONMENTS, 0], script


def _start_envs(plan: Plan, stack: ExitStack, cores: int, busy: int) -> VectorEnv | None:
    """PyTorch's own threads keep their cores `busy`. Ours wait, and so share theirs."""
    settings = plan.settings
    if settings.updates:
        return None
    spec = build.env_spec(settings, plan.info, frozen=False)
    cheap_steps = not (plan.info.has_screens or making.is_foreign(spec))
    if cores == 1:
        workers = 0
    elif cheap_steps:
        workers = 1
    else:
        workers = max(cores - busy, 1)
    return stack.enter_context(
        VectorEnv(
            spec,
            settings.envs,
            [settings.seed, Stream.ENVIRONMENTS],
            workers,
            cluster=settings.cluster,
        )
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
