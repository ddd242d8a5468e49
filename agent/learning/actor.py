"""The one actor: frames in, Q-values out. It serves training, evaluation, windows and `load`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from agent.exchange.experience import CARRY
from agent.memory import Replay


class Policy(NamedTuple):
    """`step(stacks, carry)` gives the Q-values and the next carry."""

    step: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    carry_size: int = 0  # numbers that go from step to step, and start each episode at zero


def stateless(q_values: Callable[[np.ndarray], np.ndarray]) -> Policy:
    return Policy(lambda stacks, carry: (q_values(stacks), carry))


class Actor:
    """Plays in each of its memory's environments. The memory stacks the frames."""

    def __init__(self, policy: Policy, memory: Replay) -> None:
        self._step = policy.step
        self._memory = memory
        self.carry, self.used_carry = np.zeros((2, memory.envs, policy.carry_size), np.float32)

    def see(
        self,
        frames: np.ndarray,
        first: np.ndarray,
        actions: ArrayLike = 0,
        reward: ArrayLike = 0,
        terminal: ArrayLike = False,
        notes: ArrayLike = 0.0,
    ) -> None:
        """Each environment's new frame. What led to it matters only for learning."""
        actions, reward, terminal = (
            np.full(len(frames), each) for each in (actions, reward, terminal)
        )
        extras = {CARRY: self.used_carry} if self._memory.fields.extras else None
        self._memory.add(frames, actions, reward, first, terminal, notes, extras=extras)
        self.carry[first] = 0

    def q_values(self) -> np.ndarray:
        """Call it once a step, since it moves the carry on."""
        self.stacks = self._memory.current()
        self.used_carry = self.carry
        q, self.carry = self._step(self.stacks, self.carry)
        return q
