"""A run from start to end: claim its folder, run its loop, and save what a fault leaves."""

import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agent import config
from agent.checkpoint import folder, metrics, snapshots
from agent.config.keys import Values
from agent.core import files
from agent.core.errors import DivergedError, RunError
from agent.graphics import viewers
from agent.planning.plan import Plan
from agent.planning.start import make_plan
from agent.training import assembly, watchdog
from agent.training.signals import StopSignals

if TYPE_CHECKING:
    from agent.training.hooks import Hooks

ONE_AT_A_TIME = threading.RLock()  # PyTorch's random numbers and threads belong to the process


@dataclass(frozen=True)
class Run:
    """What `agent.train` returns."""

    folder: Path
    step: int
    updates: int
    episodes: int
    seconds: float
    finished: bool
    estimate: dict[str, float] | None  # of a finished run with no `env`
    _settings: config.Train = field(repr=False)

    def __fspath__(self) -> str:
        """So that a run may stand wherever its folder does."""
        return str(self.folder)

    def metrics(self) -> list[metrics.Record]:
        """The records of metrics.jsonl."""
        return list(metrics.read(self.folder))


def train(keys: Values, callbacks: assembly.Callbacks, signals: StopSignals, started: float) -> Run:
    with ONE_AT_A_TIME, ExitStack() as stack:
        plan, home = _claim(keys, stack)
        hooks = assembly.assemble(plan, home, stack, callbacks, signals, started)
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
            estimate=hooks.evaluator.estimate,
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
    runs = [place.parent if snapshots.is_name(place.name) else place for place in places]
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
