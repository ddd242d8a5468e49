"""When the loop records, evaluates, saves and stops."""

import dataclasses
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from agent.checkpoint import snapshots
from agent.core.state import State
from agent.core.waiting import waiting
from agent.exchange.experience import Experience
from agent.exchange.mirror import Mirror
from agent.planning.plan import Plan
from agent.training.evaluator import Evaluator
from agent.training.live_window import LiveWindow
from agent.training.logger import Logger
from agent.training.monitor import Monitor
from agent.training.progress import Progress
from agent.training.saving import Saver
from agent.training.signals import StopSignals
from agent.training.trainer import Trainer


@dataclass
class HookCounters:
    """The step at which each hook last ran, and what else a resume needs of them."""

    logged: int = 0
    evaluated: int = 0
    evaluated_finally: int | None = None
    saved: int = 0
    validation_episodes: int = 0
    metrics_bytes: int = 0
    seconds: float = 0.0


@dataclass(kw_only=True)
class Hooks:
    """What the trainer calls between its steps. It decides when, and others do the work."""

    plan: Plan
    folder: Path
    origin: State  # for manifests: the run's id and how this process was started
    trainer: Trainer
    experience: Experience
    counters: HookCounters
    logger: Logger
    mirror: Mirror | None
    window: LiveWindow | None
    signals: StopSignals
    started: float  # on the monotonic clock
    evaluation_workers: int
    progress: Progress = field(init=False)

    def __post_init__(self) -> None:
        self.settings = settings = self.plan.settings
        self._deadline = self.started + 60 * settings.minutes if settings.minutes else None
        self.progress = Progress(self.step, settings.limit, self._deadline)
        self._saver = Saver(self.plan, self.folder, self.origin, self.trainer, lambda: self.seconds)
        self._monitor = Monitor(self.plan, self.trainer, self.experience)
        self.evaluator = Evaluator(
            settings, self.trainer, self.experience, self._saver, self.evaluation_workers
        )

    @property
    def step(self) -> int:
        return self.trainer.counters.step

    @property
    def seconds(self) -> float:
        """Wall time over all of the run's starts."""
        return self.counters.seconds + time.monotonic() - self.started

    def interrupted(self) -> bool:
        return bool(self.signals.received) or self.logger.told_to_stop

    def must_stop(self) -> bool:
        return self.interrupted() or time.monotonic() >= (self._deadline or np.inf)

    def at_limit(self) -> bool:
        return self.settings.limit is not None and self.step >= self.settings.limit

    def budget_spent(self) -> float:
        limit, minutes = self.settings.limit, self.settings.minutes
        if limit:
            return self.step / limit
        return self.seconds / (self.counters.seconds + 60 * minutes) if minutes else 0.0

    def before_step(self) -> bool:
        settings, counters = self.settings, self.counters
        if self.must_stop():
            return False
        if self._due(settings.log_every, counters.logged):
            self._log_progress()
        if settings.has_env and self._due(settings.eval.every, counters.evaluated):
            self._evaluate(periodic=True, final=self.at_limit())
        is_due = self._due(settings.snapshot.every, counters.saved)
        if is_due or (self.step > counters.saved and self._saver.overdue()):
            self._saver.require_folder()
            self.save(interim=not (is_due or self.at_limit()))
        if settings.snapshot.ages:
            self._saver.keep_age()
        if self.mirror:
            with self.trainer.timing("sqlite"):
                self.mirror.sync_if_due()
        return not (self.at_limit() or self.must_stop())

    def after_step(self, episodes: list[State]) -> None:
        self.logger.write("episode", self.step, *episodes)
        if self.trainer.rehearsing:
            updates, total = self.trainer.learner.updates, self.settings.imitation.updates
            self.progress.say(f"learning from the demonstrations: update {updates:,}/{total:,}")
        else:
            self.progress.show(self.step, self.trainer.recent_scores)
        if self.window:
            self.window.update(self.trainer.learner.ema, self.step, episodes)

    def finish(self, seconds_in: dict[str, float]) -> bool:
        """Save, and evaluate a run that used up its steps or minutes. True if it is finished."""
        self._saver.require_folder()
        self.save()
        # What follows the last snapshot is cut by a resume, which so equals an unbroken run.
        if self.counters.logged < self.step:
            self._log_progress()
        finished = self.at_limit() or not self.interrupted()
        if finished and not self.settings.has_env:
            if estimate := self.evaluator.estimate_return():
                self.logger.write("estimate", self.step, estimate)
        elif finished and self.settings.eval.every and self.counters.evaluated_finally != self.step:
            finished = self._evaluate(periodic=False, final=True)
        self._monitor.judge(finished, self.folder, self.evaluator.final_episodes)
        ended_by = "stop"
        if finished:
            ended_by = "limit" if self.at_limit() else "minutes"
        fields = {"finished": finished, "ended_by": ended_by, "seconds": round(self.seconds, 2)}
        if ended_by == "minutes":  # to a tenth of those before, so that equal budgets read alike
            fields["minutes"] = round(self.counters.seconds / 60, 1) + (self.settings.minutes or 0)
        self.logger.write(
            "end", self.step, fields | {"seconds_in": seconds_in | self.trainer.seconds_in}
        )
        return finished

    def save(self, interim: bool = False) -> None:
        target = self.folder / snapshots.name_for(self.step)
        if target.exists():
            return
        self.counters.saved = self.step
        self.counters.metrics_bytes = self.logger.sync()
        counters = dataclasses.asdict(self.counters) | {"seconds": self.seconds}
        state = {"trainer": self.trainer.get_state(), "hooks": counters}
        with self.trainer.timing("saving"), waiting("Saving"):
            self._saver.snapshot(target, state, self.experience, interim)
        if self.mirror:
            self.mirror.sync(refresh=True)

    def _due(self, every: int, last: int) -> bool:
        return every > 0 and self.step // every > last // every

    def _log_progress(self) -> None:
        self.counters.logged = self.step
        fields = self._monitor.progress() | {"seconds": round(self.seconds, 2)}
        self.logger.write("progress", self.step, fields)
        self._monitor.check(fields)

    def _evaluate(self, periodic: bool, final: bool) -> bool:
        """False if a stop came first; the evaluation is then still due after a resume."""
        counters = self.counters
        for_pool = self.settings.eval.episodes if periodic else 0
        numbers = range(counters.validation_episodes, counters.validation_episodes + for_pool)
        interrupted = self.interrupted if final else self.must_stop
        result = self.evaluator.play(final, numbers, interrupted, self.must_stop)
        if result is None:
            return False
        counters.validation_episodes = numbers.stop
        if periodic:
            counters.evaluated = self.step
        counters.evaluated_finally = self.step if final else None
        fields = result | self._monitor.held_out() | {"seconds": round(self.seconds, 2)}
        self.logger.write("eval", self.step, fields)
        return True
