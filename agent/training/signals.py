"""Stop requests. A handler only takes note; the loop saves at its next clean point."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, Self

# Schedulers warn with SIGUSR1 or SIGUSR2, and a closed terminal sends SIGHUP.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_PRESSES_TO_ABANDON = 3


class StopSignals:
    """Turns Ctrl-C and the like into a request to save and stop."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.on_first: Callable[[], object] = lambda: None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self  # Python lets only the main thread handle signals
        for number in (getattr(signal, name) for name in _NAMES if hasattr(signal, name)):
            under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup and signal.getsignal(number) is not None:  # None: not Python's
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def stop_requested(self) -> bool:
        return bool(self.received)

    @property
    def exit_status(self) -> int:
        return 128 + self.received[0] if self.received else 0

    def pass_on(self) -> None:
        """Now that the work is saved, let the caller's own handler have the signal."""
        if self.received:
            signal.raise_signal(self.received[0])

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.received.append(number)
        if len(self.received) == 1:
            self.on_first()
        presses = self.received.count(signal.SIGINT) if number == signal.SIGINT else 0
        if presses >= _PRESSES_TO_ABANDON:  # the way out of an environment that hangs
            raise KeyboardInterrupt
        if presses == _PRESSES_TO_ABANDON - 1:
            with suppress(OSError):  # the first Ctrl-C may have ended the `tee` that read stderr
                os.write(2, b"\nStill saving. Press Ctrl-C once more to abandon this snapshot.\n")
