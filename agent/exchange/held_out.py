"""Whole episodes of a source, kept out of training so that they can judge the agent."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from agent.exchange.experience import ALL_ROWS, Source

ONE_IN = 5


def is_held_out(episodes: np.ndarray) -> np.ndarray:
    """One of each five in a row. Its place varies, since a log may repeat with any period.

    No seed decides it, so all runs on the same data are judged on the same episodes.
    """
    block, place = np.divmod(episodes, ONE_IN)
    golden_ratio = (5**0.5 - 1) / 2
    return place == ONE_IN - 1 - (ONE_IN * (block * golden_ratio % 1)).astype(int)


def split(source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each chunk of all a source's rows, as the rows for training and those that are held out."""
    last = -1
    for chunk in chain(source.rows(False, ALL_ROWS), source.rows(True, ALL_ROWS)):
        is_held = is_held_out(last + np.cumsum(chunk["first"]))
        last += int(chunk["first"].sum())
        yield chunk[~is_held], chunk[is_held]
