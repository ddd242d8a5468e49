"""What a run's progress records hold, and the warnings that they lead to."""

import time
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from agent.checkpoint import metrics
from agent.exchange.experience import Experience
from agent.learning.batches import spread_over
from agent.planning.plan import Plan
from agent.training.diagnosis import Diagnosis
from agent.training.evaluation import Episode
from agent.training.health import Health
from agent.training.trainer import Trainer

_HELD_OUT_SAMPLE, _PRIORITY_SAMPLE = 256, 4096  # enough for a curve, and quick


class Monitor:
    """Looks at a trainer and changes nothing in it, apart from taking its summed metrics."""

    def __init__(self, plan: Plan, trainer: Trainer, experience: Experience) -> None:
        self._settings = plan.settings
        self._trainer = trainer
        self._pool = experience.validation
        self._health = Health(plan.settings, plan.info)
        self._diagnosis = Diagnosis(plan.settings, plan.info)
        self._last_time = time.monotonic()
        self._last_step = trainer.counters.step

    def progress(self) -> metrics.Record:
        """The fields of a progress record, for the steps since the last one."""
        trainer, memory = self._trainer, self._trainer.memory
        held = np.linspace(
            memory.time_steps.start, memory.time_steps.stop, _PRIORITY_SAMPLE, endpoint=False
        )
        priorities = memory.priorities((held * memory.envs).astype(np.int64))
        fields = trainer.metrics.take() | self.held_out()
        if len(priorities := priorities[~np.isnan(priorities)]):
            fields |= {"priority_mean": priorities.mean(), "priority_max": priorities.max()}
        lr = trainer.learner.lr_schedule(trainer.learner.lr)
        annealed = {"lr": lr, "gamma": memory.gamma, "n_step": memory.horizon}
        fields |= {name: annealed[name] for name, plan in self._settings.schedule if plan.changes}
        now, step = time.monotonic(), trainer.counters.step
        rate = (step - self._last_step) / max(now - self._last_time, 1e-9)
        self._last_time = now
        self._last_step = step
        return fields | {
            "epsilon": trainer.epsilon,
            "beta": trainer.beta,
            "updates": trainer.learner.updates,
            "rate": round(rate, 1),
        }

    def held_out(self) -> dict[str, float]:
        if not len(self._pool):
            return {}
        loss, mean_q = self._trainer.learner.assess(spread_over(self._pool, _HELD_OUT_SAMPLE))
        return {"held_out_loss": loss, "held_out_q": mean_q}

    def check(self, progress: metrics.Record) -> None:
        """Warn of what a progress record shows."""
        trainer, warn, diagnosis = self._trainer, self._health.warn, self._diagnosis
        memory, step = trainer.memory, trainer.counters.step
        self._health.check(progress, memory)
        warn("diverged", diagnosis.diverged(progress.get("mean_q", 0), memory, step))
        warn("reward", diagnosis.unrewarded(trainer.learner.rewards.seen_any, step, ended=False))

    def judge(self, finished: bool, folder: Path, final_episodes: Sequence[Episode]) -> None:
        """Warn of what the whole run shows."""
        trainer, warn, diagnosis = self._trainer, self._health.warn, self._diagnosis
        step, rewarded = trainer.counters.step, trainer.learner.rewards.seen_any
        if final_episodes:
            warn("stuck", diagnosis.stuck(final_episodes, step))
        self._health.check_end(step, trainer.learner.updates, trainer.memory)
        if not finished:
            return
        warn("reward", diagnosis.unrewarded(rewarded, step, ended=True))
        if rewarded and trainer.learner.updates:
            last = [each.score for each in final_episodes] or list(trainer.recent_scores)
            warn("score", diagnosis.no_better(last, self._random_scores(folder), step))

    def _random_scores(self, folder: Path) -> list[float]:
        """Those of the warm-up, if it was played at random."""
        if self._settings.epsilon.start < 1:
            return []
        end = self._trainer.counters.learning_since or 0
        records = takewhile(lambda each: each["step"] <= end, metrics.read(folder, False))
        return [each["score"] for each in records if each["kind"] == "episode"]
