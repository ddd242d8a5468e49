"""What goes on around the loop: progress lines, evaluations, snapshots, and when to stop."""

import dataclasses
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import numpy as np

from agent import config, files
from agent.errors import DamagedError
from agent.exchange.experience import Experience
from agent.exchange.mirror import Mirror
from agent.learning.learner import spread_over
from agent.run import player, snapshots
from agent.run.evaluation import Evaluation, Game
from agent.run.folder import Plan
from agent.run.metrics import Metrics
from agent.run.progress import Progress
from agent.run.signals import StopSignals
from agent.run.trainer import Trainer
from agent.state import State, save_state

log = logging.getLogger(__name__)
_EVALUATION_STREAM = 3
_HELD_OUT_SAMPLE = 256
_PRIORITY_SAMPLE = 4096


@dataclass
class Ledger:
    """When each chore was last done, and what else a resume needs of them."""

    logged: int = 0
    evaluated: int = 0
    saved: int = 0
    validation_games: int = 0
    metrics_bytes: int = 0
    seconds: float = 0.0


@dataclass
class Supervisor:
    plan: Plan
    folder: Path
    origin: State  # for manifests: the run's id and how this process was started
    trainer: Trainer
    experience: Experience
    ledger: Ledger
    metrics: Metrics
    mirror: Mirror | None
    signals: StopSignals
    started: float  # on the monotonic clock
    workers: int
    _rate_since: tuple[float, int] = field(init=False)

    @property
    def step(self) -> int:
        return self.trainer.counters.step

    @property
    def seconds(self) -> float:
        """Wall time over all of the run's starts."""
        return self.ledger.seconds + time.monotonic() - self.started

    def run(self) -> bool:
        """Train until the limit, the time or a signal. Returns whether the limit was reached."""
        settings = self.plan.settings
        progress = Progress(self.step, settings.limit, self._deadline)
        first_tick, self._rate_since = time.monotonic(), (time.monotonic(), self.step)
        with progress.showing():
            while not self._stopping():
                self._do_chores()
                if self._at_limit() or self._stopping():
                    break
                for game in self.trainer.tick():
                    self.metrics.write("episode", self.step, **game)
                progress.show(self.step, self.trainer.recent_scores)
            progress.show(self.step, self.trainer.recent_scores, last=True)
        times = {"start_up": first_tick - self.started, "loop": time.monotonic() - first_tick}
        self._save()
        # What follows the last snapshot is cut by a resume, which so equals an unbroken run.
        if self.ledger.logged < self.step:
            self._log_progress()
        finished = self._at_limit() and (not settings.eval.every or self._evaluate(final=True))
        times |= self.trainer.seconds_in
        self.metrics.write("end", self.step, finished=finished, seconds_in=times)
        return finished

    @property
    def _deadline(self) -> float | None:
        minutes = self.plan.settings.minutes
        return self.started + 60 * minutes if minutes else None

    def _stopping(self) -> bool:
        return bool(self.signals.received) or time.monotonic() >= (self._deadline or np.inf)

    def _at_limit(self) -> bool:
        limit = self.plan.settings.limit
        return limit is not None and self.step >= limit

    def _due(self, every: int, last: int) -> bool:
        return every > 0 and self.step // every > last // every

    def _do_chores(self) -> None:
        settings, ledger = self.plan.settings, self.ledger
        if self._due(settings.log_every, ledger.logged):
            self._log_progress()
        if self._due(settings.eval.every, ledger.evaluated) and self._evaluate(final=False):
            ledger.evaluated = self.step
        if self._due(settings.snapshot.every, ledger.saved):
            self._save()
        if self.mirror:
            with self.trainer.timing("sqlite"):
                self.mirror.sync_if_due()

    def _log_progress(self) -> None:
        trainer, settings, memory = self.trainer, self.plan.settings, self.experience.training
        (then, step_then), now = self._rate_since, time.monotonic()
        held = np.linspace(memory.ticks.start, memory.ticks.stop, _PRIORITY_SAMPLE, endpoint=False)
        priorities = memory.priorities((held * memory.envs).astype(np.int64))
        fields = trainer.take_means() | self._held_out()
        if len(priorities := priorities[~np.isnan(priorities)]):
            fields |= {"priority_mean": priorities.mean(), "priority_max": priorities.max()}
        self.metrics.write(
            "progress",
            self.step,
            **fields,
            epsilon=trainer.scheduled(settings.epsilon),
            beta=trainer.scheduled(settings.beta),
            updates=trainer.learner.updates,
            rate=round((self.step - step_then) / max(now - then, 1e-9), 1),
            seconds=round(self.seconds, 2),
        )
        self.ledger.logged, self._rate_since = self.step, (now, self.step)

    def _held_out(self) -> dict[str, float]:
        pool = self.experience.validation
        if not len(pool):
            return {}
        loss, mean_q = self.trainer.learner.assess(spread_over(pool, _HELD_OUT_SAMPLE))
        return {"held_out_loss": loss, "held_out_q": mean_q}

    def _evaluate(self, final: bool) -> bool:
        """False if a stop came first; the evaluation is then still due after a resume."""
        settings, began = self.plan.settings, time.monotonic()
        evaluation = Evaluation(
            self.trainer.learner.best_guess,
            settings,
            self.plan.info,
            episodes=settings.eval.final_episodes if final else settings.eval.episodes,
            seed=[settings.seed, _EVALUATION_STREAM, self.step],
            workers=self.workers,
            keep_rows=0 if final else settings.eval.pool,
            interrupted=self._stopping,
        )
        games = evaluation.play()
        if not all(game.finished for game in games):
            return False
        if not final:
            self._add_to_pool(games)
        scores = [game.score for game in games]
        result = {"mean": fmean(scores), "scores": scores, "protocol": evaluation.protocol()}
        result["cut_short"] = sum(game.cut_short for game in games)
        self._keep_if_best(result)
        self.metrics.write("eval", self.step, **result, **self._held_out())
        log.info(
            "Evaluation at step %s: mean %.1f of %d games.",
            f"{self.step:,}",
            fmean(scores),
            len(scores),
        )
        self.trainer.seconds_in["evaluation"] += time.monotonic() - began
        return True

    def _add_to_pool(self, games: list[Game]) -> None:
        pool = self.experience.validation
        for game in games:
            self.ledger.validation_games += 1
            for action, row in game.rows:
                notes = np.array([self.step, self.ledger.validation_games, row.score, row.lives])
                pool.add(
                    row.frame[None], [action], [row.reward], [row.first], [row.terminal], notes
                )
            pool.end_games()

    def _keep_if_best(self, result: State) -> None:
        best = self.folder / snapshots.BEST
        with suppress(DamagedError):  # none yet, or none worth keeping
            if snapshots.Snapshot.open(best).manifest["evaluation"]["mean"] >= result["mean"]:
                return
        with files.sealed_folder(best, self._manifest() | {"evaluation": result}) as scratch:
            player.save_weights(self.trainer.learner.best_guess, scratch)

    def _save(self) -> None:
        target, memory = self.folder / snapshots.name_for(self.step), self.experience.training
        if target.exists():
            return
        self.ledger.saved, self.ledger.metrics_bytes = self.step, self.metrics.sync()
        ledger = dataclasses.asdict(self.ledger) | {"seconds": self.seconds}
        state = {"trainer": self.trainer.get_state(), "ledger": ledger}
        sizes = {"size": len(memory), "capacity": memory.capacity, "bytes": memory.nbytes}
        manifest = {"memory": sizes, "validation": len(self.experience.validation)}
        with files.sealed_folder(target, self._manifest() | manifest) as scratch:
            player.save_weights(self.trainer.learner.best_guess, scratch)
            save_state(scratch / snapshots.STATE, state)
            memory.save(scratch / snapshots.MEMORY)
            self.experience.validation.save(scratch / snapshots.VALIDATION)
        snapshots.prune(self.folder, self.plan.settings.snapshot.keep)
        if self.mirror:
            self.mirror.sync(refresh=True)

    def _manifest(self) -> State:
        return {
            "format_version": snapshots.FORMAT_VERSION,
            "kind": snapshots.KIND,
            "env": self.plan.info.name,
            "step": self.step,
            "updates": self.trainer.learner.updates,
            "episodes": self.trainer.counters.episodes,
            "seconds": round(self.seconds, 2),
            **self.origin,
            "given": self.plan.given,
            "config": config.values(self.plan.settings),
            "env_info": dataclasses.asdict(self.plan.info),
        }
