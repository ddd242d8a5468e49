"""What can go wrong in a run without an error. Each is said once."""

import logging
from collections.abc import Mapping

from agent import config
from agent.checkpoint import build
from agent.core import machine
from agent.core.errors import RunError
from agent.core.machine import format_bytes
from agent.envs.spec import EnvInfo
from agent.memory import Replay

log = logging.getLogger(__name__)
_OUT_OF_RANGE = 0.01  # of the targets
_RAM_TO_SAVE = 150 * 10**6
_POOR_COMPRESSION = 1.5  # times the estimated RAM
_TRIVIAL_BYTES = 10**7  # a small memory may be far off its estimate, and do no harm
_CHECKS_AHEAD = 2  # for which the free RAM must last


class Health:
    """Gives each warning about a run once."""

    def __init__(self, settings: config.Train, info: EnvInfo) -> None:
        self._settings = settings
        self._row_bytes = build.row_bytes(settings, info)["compressed"]
        self._said: set[str] = set()

    def check(self, metrics: Mapping[str, float], memory: Replay) -> None:
        loss = self._settings.loss
        if (share := metrics.get("out_of_range", 0)) > _OUT_OF_RANGE:
            self.warn(
                "range",
                f"{share:.0%} of the targets lie outside the range from loss.low={loss.low:g} to "
                f"loss.high={loss.high:g}, where Q-values saturate. Widen it in a new run.",
            )
        if memory.frames == "compressed" and not memory.full and memory.time_steps:
            self._check_compression(memory)

    def check_end(self, step: int, updates: int, memory: Replay) -> None:
        if updates or not step:
            return
        settings = self._settings
        # A step's transition comes `n_step` steps late, and a step that starts an episode has none.
        delay = settings.longest_n_step * settings.envs
        steps_each = max((step - delay + settings.envs) / len(memory), 1) if len(memory) else 1
        wanted = min(settings.warmup * steps_each + delay, memory.capacity)
        self.warn(
            "updates",
            f"the run made no update, so it learned nothing. Its memory has {len(memory):,} of the "
            f"warmup={settings.warmup} transitions, so the first comes after about "
            f"{max(round(wanted), step + 1):,} steps.",
        )

    def _check_compression(self, memory: Replay) -> None:
        filled = len(memory.time_steps) / memory.rows
        to_come, free = memory.packed_bytes * (1 / filled - 1), machine.usable_ram()
        estimate = memory.capacity * self._row_bytes
        if memory.nbytes + to_come > _POOR_COMPRESSION * estimate + _TRIVIAL_BYTES:
            self.warn(
                "compression",
                f"these frames compress poorly. The full memory will take about "
                f"{format_bytes(memory.nbytes + to_come)} of RAM, not the "
                f"{format_bytes(estimate)} estimated, and {format_bytes(free)} is free.",
            )
        bytes_a_step = memory.packed_bytes / (filled * memory.capacity)
        soon = bytes_a_step * _CHECKS_AHEAD * self._settings.log_every
        if to_come > free and free < soon + _RAM_TO_SAVE:
            raise RunError("RAM is about to run out. Start anew with a lower memory.capacity.")

    def warn(self, topic: str, message: str | None) -> None:
        if message and topic not in self._said:
            self._said.add(topic)
            log.warning("Warning: %s", message)
