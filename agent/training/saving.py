"""What a run saves of itself: snapshots, its best weights, and its weights at earlier ages."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agent import config
from agent.checkpoint import snapshots, weights
from agent.core import files
from agent.core.errors import RunError
from agent.core.state import State
from agent.envs.spec import EnvInfo
from agent.exchange.experience import Experience
from agent.planning.plan import Plan
from agent.training.trainer import Trainer

_FIRST_AGE = 512
UNSAVED_SECONDS = 120  # steps alone would leave a slow environment unsaved for hours
_WORK_PER_SAVE = 50  # so that a large memory takes at most 2% of the time


class Saver:
    """Writes a run's snapshots, its best weights and its ages."""

    def __init__(
        self,
        plan: Plan,
        folder: Path,
        origin: State,
        trainer: Trainer,
        seconds: Callable[[], float],
    ) -> None:
        """`origin` has the run's id, and how this process was started."""
        self._plan = plan
        self._folder = folder
        self._origin = origin
        self._trainer = trainer
        self._seconds = seconds
        self._last_age = max((int(age.name) for age in snapshots.ages(folder)), default=None)
        self._saves_again_at = seconds() + UNSAVED_SECONDS

    def overdue(self) -> bool:
        """Whether the clock asks for a snapshot."""
        return self._seconds() >= self._saves_again_at

    def info(self) -> EnvInfo:
        """The environment as the agent knows it now."""
        info, envs = self._plan.info, self._trainer.envs
        return dataclasses.replace(info, statistics=envs.statistics()) if envs else info

    def require_folder(self) -> None:
        if not (self._folder / snapshots.RECORD).exists():
            raise RunError(f"{self._folder} was renamed or deleted while the run was going.")

    def snapshot(self, target: Path, state: State, experience: Experience, interim: bool) -> None:
        """An `interim` one only guards against a crash, and pushes out no other."""
        began = self._seconds()
        snapshots.save(
            target, self._manifest() | {"interim": interim}, self._weights(), state, experience
        )
        snapshots.prune(self._folder, self._plan.settings.snapshot.keep)
        now = self._seconds()
        self._saves_again_at = now + max(UNSAVED_SECONDS, _WORK_PER_SAVE * (now - began))

    def keep_if_best(self, evaluation: State) -> None:
        self.require_folder()
        best = snapshots.best_of(self._folder)
        if best is None or evaluation["mean"] > best.manifest["evaluation"]["mean"]:
            manifest = self._manifest() | {"evaluation": evaluation}
            snapshots.save(self._folder / snapshots.BEST, manifest, self._weights())

    def keep_age(self) -> None:
        """The weights at the start, and each time that the steps have doubled, for `reel`."""
        last, step = self._last_age, self._trainer.counters.step
        if last is not None:
            next_power_of_two = 2 ** max(last, _FIRST_AGE - 1).bit_length()
            if step < next_power_of_two:
                return
        self.require_folder()
        self._last_age = step
        with suppress(OSError):  # a full disk is for the next snapshot to report
            target = self._folder / snapshots.AGES / f"{step:09d}"
            snapshots.save(target, self._manifest(), self._weights())
            later = snapshots.ages(self._folder)[1:]
            for age in later[: max(len(later) + 1 - self._plan.settings.snapshot.ages, 0)]:
                files.remove_folder(age)

    def _weights(self) -> bytes:
        return weights.to_bytes(self._trainer.learner.ema)

    def _manifest(self) -> State:
        plan, trainer = self._plan, self._trainer
        return {
            "env": plan.info.name,
            "step": trainer.counters.step,
            "updates": trainer.learner.updates,
            "episodes": trainer.counters.episodes,
            "seconds": round(self._seconds(), 2),
            **self._origin,
            "given": plan.overrides,
            "chosen": plan.chosen,
            "history": plan.history,
            "config": config.values(plan.settings),
            "env_info": dataclasses.asdict(self.info()),
        }
