"""The one actor: frames in, Q-values out. It serves training, evaluation, windows and `load`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agent.memory import Replay

QFunction = Callable[[np.ndarray], np.ndarray]
Policy = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def stateless(q_values: QFunction) -> Policy:
    return lambda stacks, carry: (q_values(stacks), carry)


class Actor:
    """Plays in each of its memory's environments. The memory stacks the frames.

    `policy(stacks, carry)` gives the Q-values and the next carry: `carry_size` numbers for each
    environment, which go from step to step and start each episode at zero.
    """

    def __init__(self, policy: Policy, memory: Replay, carry_size: int = 0) -> None:
        self._policy, self._memory = policy, memory
        self.carry = np.zeros((memory.envs, carry_size), np.float32)

    def see(
        self,
        frames: np.ndarray,
        first: Any,
        actions: Any = 0,
        reward: Any = 0,
        terminal: Any = False,
        notes: Any = 0.0,
    ) -> None:
        """Each environment's new frame. What led to it matters only for learning."""
        actions, reward, terminal = (
            np.full(len(frames), each) for each in (actions, reward, terminal)
        )
        self._memory.add(frames, actions, reward, first, terminal, notes)
        self.carry[first] = 0

    def q_values(self) -> np.ndarray:
        """Call it once a step, since it moves the carry on."""
        self.stacks = self._memory.current()
        q, self.carry = self._policy(self.stacks, self.carry)
        return q
