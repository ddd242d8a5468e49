"""Passing over the time in which an Atari game waits for an agent that does nothing about it."""

from collections import deque

import numpy as np

from agent.learning import policy

PERIOD = 64  # steps. The games' animations and their random numbers run on a counter of 256 frames
_PROOF = 3 * PERIOD  # steps that must repeat before it counts as a standstill
_RECOGNISED = PERIOD // 4  # steps of a proven standstill, after which it is known to be back


class Standstill:
    """One episode's. Nothing can end a standstill but a random action, or the frame limit."""

    def __init__(self) -> None:
        self._recent: deque[tuple[int, int]] = deque(maxlen=PERIOD)
        self._proven: set[tuple[int, int]] = set()
        self._repeats = self._known = 0

    def holds(self, screen: int, action: int) -> bool:
        """Call it at each step, with the screen's checksum and the action that led to it."""
        moment = screen, action
        repeats = len(self._recent) == PERIOD and self._recent[0] == moment
        self._recent.append(moment)
        self._repeats = self._repeats + 1 if repeats else 0
        if self._repeats == _PROOF:
            self._proven.update(self._recent)
        self._known = self._known + 1 if moment in self._proven else 0
        return self._known >= _RECOGNISED


def pass_over(q: np.ndarray, epsilon: float, random: np.random.Generator, most: int) -> int:
    """Draw as the whole periods before the next random action would. Returns their steps."""
    for periods in range(most // PERIOD):
        before = random.bit_generator.state
        for _ in range(PERIOD):
            if random.random() < epsilon:
                random.bit_generator.state = before
                return periods * PERIOD
            policy.random_actions(q, random)
    return most // PERIOD * PERIOD
