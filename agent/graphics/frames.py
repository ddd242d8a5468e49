"""A stored frame as a picture."""

import numpy as np

from agent.envs.layout import Layout


def in_colour(layout: Layout) -> bool:
    return layout.planes == 3 and len(layout.screens) == 1 and not layout.size


def as_rgb(frame: np.ndarray, colour: bool) -> np.ndarray:
    """A colour frame's three planes lie one below the other."""
    return np.dstack(np.split(frame, 3) if colour else [frame] * 3)
