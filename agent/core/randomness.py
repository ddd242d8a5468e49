"""The generators that `random` and `np.random` share with all the code of a process."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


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
