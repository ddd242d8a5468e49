"""Work that may take long says that it goes on."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

log = logging.getLogger(__name__)

_QUIET_SECONDS, _BAR_SECONDS, LINE_SECONDS = 3, 0.5, 10


def shows_bars() -> bool:
    """In a terminal and in a notebook. A log file gets plain lines."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def waiting(what: str, how_far: Callable[[], str] = str) -> Iterator[None]:
    done, started = threading.Event(), time.monotonic()

    def text() -> str:
        return ", ".join(filter(None, [f"{what}: {time.monotonic() - started:.0f} s", how_far()]))

    def report() -> None:
        if done.wait(_QUIET_SECONDS):
            return
        with tqdm(desc=text(), bar_format="{desc}", leave=False, disable=not shows_bars()) as bar:
            while not done.is_set():
                log.info(text()) if bar.disable else bar.set_description_str(text())
                done.wait(LINE_SECONDS if bar.disable else _BAR_SECONDS)

    (thread := threading.Thread(target=report)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
