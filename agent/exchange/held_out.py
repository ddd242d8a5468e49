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


class HeldOutEpisodes:
    """All the rows of another source, dealt anew to training and to validation."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.name, self.gaps, self.left_out = source.name, 0, 0

    def rows(self, validation: bool, wanted: int) -> Iterator[np.ndarray]:
        source, last = self._source, -1
        source.gaps = 0
        for chunk in chain(source.rows(False, ALL_ROWS), source.rows(True, ALL_ROWS)):
            episodes = last + np.cumsum(chunk["first"])
            last += int(chunk["first"].sum())
            yield chunk[is_held_out(episodes) == validation]
        self.gaps = source.gaps

    def close(self) -> None:
        self._source.close()
