"""A thread that notices an environment that hangs, and ends its workers when asked to stop."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agent.core.errors import RunError
from agent.envs.vector import VectorEnv

log = logging.getLogger(__name__)
SECONDS_TO_WARN, SECONDS_OF_GRACE = 20.0, 10.0


class HungError(RunError):
    """An environment did not answer, and the run could wait no longer."""


@contextmanager
def watching(envs: VectorEnv, name: str, must_stop: Callable[[], bool]) -> Iterator[None]:
    done, killed = threading.Event(), threading.Event()

    def watch() -> None:
        warned_of = None
        while not done.wait(0.5):
            since = envs.waiting_since
            waited = 0 if since is None else time.monotonic() - since
            if waited > SECONDS_OF_GRACE and must_stop() and not killed.is_set():
                log.warning("Warning: %s seems to hang, so its workers are ended.", name)
                killed.set()
                envs.kill()
            elif waited > SECONDS_TO_WARN and since != warned_of:
                warned_of = since
                text = (
                    "Warning: %s has not answered for %.0f s, and may hang. Ctrl-C stops cleanly."
                )
                log.warning(text, name, waited)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    except RunError:
        if killed.is_set():
            raise HungError(
                f"{name} hung, and did not answer before the run had to stop."
            ) from None
        raise
    finally:
        done.set()
        thread.join()  # a thread that frees tensors while the interpreter exits aborts the process
