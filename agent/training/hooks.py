"""What goes on around the loop: records, evaluations, snapshots, and when to stop."""

import dataclasses
import logging
import time
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from agent.checkpoint import build, metrics, snapshots
from agent.core.state import State
from agent.core.waiting import waiting
from agent.exchange.experience import Experience
from agent.exchange.mirror import Mirror
from agent.training import evaluation
from agent.training.diagnosis import Diagnosis
from agent.training.health import Health
from agent.training.live_window import LiveWindow
from agent.training.logger import Logger
from agent.training.planning import Plan
from agent.training.progress import Progress
from agent.training.saving import Saver
from agent.training.signals import StopSignals
from agent.training.trainer import Trainer

log = logging.getLogger(__name__)
_EVALUATION_STREAM = 3
_HELD_OUT_SAMPLE, _PRIORITY_SAMPLE = 256, 4096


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
        self._rate_since = (time.monotonic(), self.step)
        self._health, self._diagnosis = (
            Health(settings, self.plan.info),
            Diagnosis(settings, self.plan.info),
        )
        self._final_scores: list[float] = []
        self._saver = Saver(self.plan, self.folder, self.origin, self.trainer, lambda: self.seconds)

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
        if self._due(settings.eval.every, counters.evaluated):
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
        if finished and self.settings.eval.every and self.counters.evaluated_finally != self.step:
            finished = self._evaluate(periodic=False, final=True)
        ended_by = "stop" if not finished else "limit" if self.at_limit() else "minutes"
        self._health.check_end(self.step, self.trainer.learner.updates, self.experience.training)
        if finished:
            self._judge()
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
        self.counters.saved, self.counters.metrics_bytes = self.step, self.logger.sync()
        counters = dataclasses.asdict(self.counters) | {"seconds": self.seconds}
        state = {"trainer": self.trainer.get_state(), "hooks": counters}
        with self.trainer.timing("saving"), waiting("Saving"):
            self._saver.snapshot(target, state, self.experience, interim)
        if self.mirror:
            self.mirror.sync(refresh=True)

    def _due(self, every: int, last: int) -> bool:
        return every > 0 and self.step // every > last // every

    def _log_progress(self) -> None:
        trainer, settings, memory = self.trainer, self.settings, self.experience.training
        (then, step_then), now = self._rate_since, time.monotonic()
        held = np.linspace(memory.ticks.start, memory.ticks.stop, _PRIORITY_SAMPLE, endpoint=False)
        priorities = memory.priorities((held * memory.envs).astype(np.int64))
        fields = trainer.take_means() | self._held_out()
        if len(priorities := priorities[~np.isnan(priorities)]):
            fields |= {"priority_mean": priorities.mean(), "priority_max": priorities.max()}
        lr = trainer.learner.lr_schedule(trainer.learner.lr)
        annealed = {"lr": lr, "gamma": memory.gamma, "n_step": memory.horizon}
        fields |= {name: annealed[name] for name, plan in settings.schedule if plan.changes}
        fields |= {
            "epsilon": trainer.epsilon,
            "beta": trainer.beta,
            "updates": trainer.learner.updates,
            "rate": round((self.step - step_then) / max(now - then, 1e-9), 1),
            "seconds": round(self.seconds, 2),
        }
        self.counters.logged, self._rate_since = self.step, (now, self.step)
        self.logger.write("progress", self.step, fields)
        self._health.check(fields, memory)
        self._health.warn(
            "diverged", self._diagnosis.diverged(fields.get("mean_q", 0), memory, self.step)
        )
        self._health.warn(
            "reward", self._diagnosis.unrewarded(trainer.learner.rewards.seen_any, self.step, False)
        )

    def _judge(self) -> None:
        trainer, rewarded = self.trainer, self.trainer.learner.rewards.seen_any
        self._health.warn("reward", self._diagnosis.unrewarded(rewarded, self.step, True))
        at_random = (trainer.counters.learning_since or 0) * (self.settings.epsilon.start == 1)
        records = takewhile(
            lambda each: each["step"] <= at_random, metrics.read(self.folder, False)
        )
        warm_up = [each["score"] for each in records if each["kind"] == "episode"]
        if rewarded and trainer.learner.updates:
            last = self._final_scores or list(trainer.recent_scores)
            self._health.warn("score", self._diagnosis.no_better(last, warm_up, self.step))

    def _held_out(self) -> dict[str, float]:
        pool = self.experience.validation
        if not len(pool):
            return {}
        loss, mean_q = self.trainer.learner.assess(build.spread_over(pool, _HELD_OUT_SAMPLE))
        return {"held_out_loss": loss, "held_out_q": mean_q}

    def _evaluate(self, periodic: bool, final: bool) -> bool:
        """False if a stop came first; the evaluation is then still due after a resume."""
        rules = self.settings.eval
        wanted = rules.final_episodes if final else rules.episodes
        for_pool = rules.episodes * periodic
        playing = evaluation.Evaluation(
            self.trainer.learner.ema,
            self.settings,
            self._saver.info(),
            episodes=max(wanted, for_pool),
            seed=[self.settings.seed, _EVALUATION_STREAM, self.step],
            workers=self.evaluation_workers,
            keep_steps_of=for_pool,
            interrupted=self.interrupted if final else self.must_stop,
            overdue=self.must_stop,
        )
        with self.trainer.timing("evaluation"):
            episodes = playing.play()
        if not all(episode.finished for episode in episodes):
            return False
        self._add_to_pool(episodes[:for_pool])
        self.counters.evaluated = self.step if periodic else self.counters.evaluated
        self.counters.evaluated_finally = self.step if final else None
        scores, counts = (
            [each.score for each in episodes[:wanted]],
            evaluation.tally(episodes[:wanted]),
        )
        protocol = playing.protocol() | {"episodes": wanted}
        result = {"mean": fmean(scores), "scores": scores, "protocol": protocol, **counts}
        if not metrics.was_cut(result):
            self._saver.keep_if_best(result)
        caveats = evaluation.caveats(counts, wanted) * (
            bool(counts["cut"]) or not self.plan.info.limit
        )
        text = f"mean {fmean(scores):.1f} of {wanted} episodes{f' ({caveats})' * bool(caveats)}"
        log.info("Evaluation at step %s: %s.", f"{self.step:,}", text)
        if final:
            self._final_scores = scores
            self._health.warn("stuck", self._diagnosis.stuck(episodes[:wanted], self.step))
        self.logger.write(
            "eval", self.step, result | self._held_out() | {"seconds": round(self.seconds, 2)}
        )
        return True

    def _add_to_pool(self, episodes: list[evaluation.Episode]) -> None:
        pool = self.experience.validation
        for episode in episodes:
            self.counters.validation_episodes += 1
            for action, step in episode.steps or ():
                notes: list[Any] = [
                    self.step,
                    self.counters.validation_episodes,
                    step.score,
                    step.lives,
                ]
                pool.add(
                    step.frame[None], [action], [step.reward], [step.first], [step.terminal], notes
                )
            pool.end_games()
