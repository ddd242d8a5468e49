"""Pieces of work that any of a run's threads may take. Who takes one never changes its result."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar, TypeVarTuple

Result = TypeVar("Result", covariant=True)
Arguments = TypeVarTuple("Arguments")
_waiting: queue.SimpleQueue["Task[object] | None"] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []


class Task(Generic[Result]):
    """Work that a helper starts if one is free. Otherwise it runs when its result is wanted."""

    def __init__(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> None:
        self._work = work
        self._arguments = arguments
        self._taken = threading.Lock()
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        self._error: BaseException | None = None
        if _helpers:
            _waiting.put(self)

    def run_if_free(self) -> None:
        if not self._taken.acquire(blocking=False):
            return
        try:
            self._result = self._work(*self._arguments)
        except BaseException as error:  # it is raised in whoever wants the result
            self._error = error
        finally:
            self._unfinished.release()

    def result(self) -> Result:
        self.run_if_free()
        with self._unfinished:
            if self._error:
                raise self._error
            return self._result


def finish(tasks: Sequence[Task[Result]]) -> list[Result]:
    """Their results, in order. This thread waits only once no task is left for it to take."""
    for task in tasks:
        task.run_if_free()
    return [task.result() for task in tasks]


@contextmanager
def helping(count: int, set_up: Callable[[], object]) -> Iterator[None]:
    """So many threads take tasks meanwhile, beside the caller's. Each calls `set_up` first."""

    def help_out() -> None:
        set_up()
        while task := _waiting.get():
            task.run_if_free()

    threads = [threading.Thread(target=help_out, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    _helpers.extend(threads)
    try:
        yield
    finally:
        del _helpers[len(_helpers) - count :]
        for _ in threads:
            _waiting.put(None)
        for thread in threads:
            thread.join()
