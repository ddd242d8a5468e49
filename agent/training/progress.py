"""The progress bar, or plain lines where stderr is not a terminal."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from agent.core.waiting import LINE_SECONDS, shows_bars

log = logging.getLogger(__name__)
_BAR_SECONDS = 0.25


class Progress:
    """A bar in a terminal or a notebook, and plain lines elsewhere."""

    def __init__(self, step: int, limit: int | None, deadline: float | None) -> None:
        self._limit = limit
        self._deadline = deadline
        self._shown_at = time.monotonic()
        self._shown_step = step
        self._rate = 0.0
        self._bar: tqdm | None = None  # type: ignore[type-arg]

    @contextmanager
    def showing(self) -> Iterator[None]:
        with ExitStack() as stack:
            if shows_bars():
                layout = "{percentage:3.0f}%|{bar}| {desc}" if self._limit else "{desc}"
                bar = tqdm(total=self._limit, bar_format=layout, dynamic_ncols=True)
                self._bar = stack.enter_context(bar)
                stack.enter_context(logging_redirect_tqdm([logging.getLogger("agent")]))
            yield

    def say(self, text: str) -> None:
        """In place of the steps, while they stand still."""
        if time.monotonic() - self._shown_at >= self._period:
            self._shown_at = time.monotonic()
            self._write(text)

    @property
    def _period(self) -> float:
        return LINE_SECONDS if self._bar is None else _BAR_SECONDS

    def _write(self, text: str) -> None:
        if self._bar is None:
            log.info(text)
        else:
            self._bar.set_description_str(text)

    def show(self, step: int, scores: Sequence[float], last: bool = False) -> None:
        now = time.monotonic()
        elapsed = now - self._shown_at
        if not last and elapsed < self._period:
            return
        # Smoothed over about ten seconds, so that the time left does not jump about.
        weight = min(elapsed / LINE_SECONDS, 1) if self._rate else 1
        self._rate += weight * ((step - self._shown_step) / max(elapsed, 1e-9) - self._rate)
        self._shown_at = now
        self._shown_step = step
        parts = [f"step {step:,}" + (f"/{self._limit:,}" if self._limit else "")]
        parts.append(f"{self._rate:,.0f}/s")
        seconds_left = []
        if self._deadline:
            seconds_left.append(self._deadline - now)
        if self._limit and self._rate:
            seconds_left.append((self._limit - step) / self._rate)
        if seconds_left:
            parts.append(f"{tqdm.format_interval(max(min(seconds_left), 0))} left")
        if scores:
            parts.append(f"score {sum(scores) / len(scores):.1f}")
        if self._bar is not None:
            self._bar.n = min(step, self._limit or step)
        self._write("  ".join(parts))
