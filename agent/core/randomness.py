"""A run's own streams of random numbers, and the generators that a whole process shares."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np


class Stream(IntEnum):
    """Each use of a run's seed has a number that follows it, so that no use disturbs another."""

    ENVIRONMENTS = 1
    POLICY = 2
    EVALUATION_IN_TRAINING = 3
    EVALUATION = 4
    WINDOW = 5
    SURVEY = 6
    SHIFTS = 7


def get_global() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def set_global(states: tuple[Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


def seed_global(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def keeping_global() -> Iterator[None]:
    states = get_global()
    try:
        yield
    finally:
        set_global(states)
