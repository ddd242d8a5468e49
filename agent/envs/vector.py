"""All of a run's environments, stepped in worker processes while the caller does other work."""

import dataclasses
import logging
import time
from collections.abc import Sequence
from typing import Self

import numpy as np

from agent.core.errors import RunError
from agent.core.state import State
from agent.envs import catalog, making, own_files, wrapper_state
from agent.envs.emulator import Group, TimeStep, fingerprint
from agent.envs.spec import EnvSpec
from agent.envs.worker_process import NodeLostError, WorkerProcess

log = logging.getLogger(__name__)
_MOST_REPLACEMENTS = 3  # within one step. More likely than so many losses is a crash of the env


def _start_worker(
    spec: EnvSpec, seeds: list[list[int]], on_cluster: bool, render: bool = False
) -> WorkerProcess:
    return WorkerProcess(
        {
            "spec": dataclasses.asdict(spec),
            "seeds": seeds,
            "render": render,
            "code": catalog.pack_code(spec),
            "on_cluster": on_cluster,
            "files": own_files.of(spec) if on_cluster else {},
        }
    )


class _InProcess(Group):
    def send(self, request: State) -> None:
        self._request = request

    def receive(self) -> State:
        return self.serve(self._request)


class VectorEnv:
    """Environment i plays the same episodes whatever the number of workers.

    What a resume needs is kept on this side, so that it outlives a worker that fails or hangs.
    """

    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        seed: Sequence[int],
        workers: int,
        render: bool = False,
        cluster: str | None = None,
    ) -> None:
        """With 0 `workers` it runs in place, except for foreign code, which might hang there."""
        if cluster:
            workers = 1
        elif spec.solo:
            workers = count
        elif render or catalog.needs_this_process(spec):
            workers = 0
        elif making.is_foreign(spec):
            workers = max(workers, 1)
        self.count = count
        self.waiting_since: float | None = None  # on the monotonic clock
        self._spec = spec
        self._seeds = [[*seed, index] for index in range(count)]
        shares = np.array_split(np.arange(count), min(max(workers, 1), count))
        self._shares = [slice(share[0], share[-1] + 1) for share in shares]
        self._groups: list[WorkerProcess | _InProcess] = [
            _start_worker(spec, self._seeds[share], bool(cluster), render)
            if workers
            else _InProcess(spec, self._seeds[share], render)
            for share in self._shares
        ]
        self._histories: list[State] = [
            {"number": 0, "mark": {}, "actions": []} for _ in range(count)
        ]
        self._latest: TimeStep | None = None
        self.renders: list[list[np.ndarray]] = []  # with `render`: the last step's colour screens
        self._has_wrappers = not catalog.is_plain_atari(spec)
        self._answering = False
        self._statistics = spec.statistics

    def send(self, actions: np.ndarray) -> None:
        self._actions: list[int] = actions.tolist()
        self._scatter("actions", self._actions)

    def collect(self) -> TimeStep:
        try:
            replies = self._gather()
        except NodeLostError as loss:
            replies = self._step_elsewhere(loss)
        numbers = np.concatenate([reply["numbers"] for reply in replies]).T
        frames = np.concatenate([reply["frames"] for reply in replies])
        step = TimeStep(frames, *numbers)  # whose flags have come as numbers
        step = step._replace(first=step.first > 0, terminal=step.terminal > 0, over=step.over > 0)
        self._latest = step
        self.renders = [each for reply in replies for each in reply.get("renders", ())]
        self.raw = [each for reply in replies for each in reply.get("raw", ())]
        marks = (mark for reply in replies for mark in reply["marks"])
        for env, (history, action) in enumerate(zip(self._histories, self._actions, strict=True)):
            if step.first[env]:
                history.update(number=int(step.episode[env]), mark=next(marks), actions=[])
            elif action >= 0:
                history["actions"].append(action)
        return step

    def _step_elsewhere(self, loss: NodeLostError) -> list[State]:
        """Make a cluster's environments anew, replay their episodes, and take the step again."""
        states = self.get_state()
        for _ in range(_MOST_REPLACEMENTS):
            log.warning("Warning: %s The episodes are replayed on the nodes that are left.", loss)
            self._groups[0].close()
            self._groups = [_start_worker(self._spec, self._seeds, on_cluster=True)]
            try:
                if self.set_state(states):
                    raise RunError(f"{loss} Its episodes did not replay to where they were.")
                self._scatter("actions", self._actions)
                return self._gather()
            except NodeLostError as again:
                loss = again
        raise loss

    def statistics(self) -> str:
        """What the first environment's wrappers know. After a fault, as of its episode's start."""
        if not (self._has_wrappers and self._histories[0]["number"]):
            return self._statistics
        if self._answering:
            return wrapper_state.pack(self._histories[0]["mark"])
        self._groups[0].send({"mark": True})
        try:
            return wrapper_state.pack(self._groups[0].receive()["mark"])
        except RunError:
            return wrapper_state.pack(self._histories[0]["mark"])

    def get_state(self) -> list[State]:
        if (step := self._latest) is not None:
            rows = zip(step.frame, step.score, step.lives, step.over, strict=True)
            for history, row in zip(self._histories, rows, strict=True):
                history["fingerprint"] = fingerprint(*row)
        return [each | {"actions": np.array(each["actions"], np.int32)} for each in self._histories]

    def set_state(self, states: list[State]) -> int:
        """Returns how many environments could not be put back into their episode."""
        self._histories = [each | {"actions": each["actions"].tolist()} for each in states]
        self._scatter("histories", states)
        return sum(reply["replayed"].count(False) for reply in self._gather())

    def kill(self) -> None:
        """End the workers, from any thread. A call that waits for them then raises."""
        for group in self._groups:
            if isinstance(group, WorkerProcess):
                group.kill()

    def _scatter(self, name: str, items: Sequence[object]) -> None:
        self._answering = True
        for group, share in zip(self._groups, self._shares, strict=True):
            group.send({name: items[share]})

    def _gather(self) -> list[State]:
        self.waiting_since = time.monotonic()
        try:
            replies = [group.receive() for group in self._groups]
            self._answering = False
            return replies
        finally:
            self.waiting_since = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for group in self._groups:
            group.close()
