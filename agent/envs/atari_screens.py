"""From the emulator's last two screens of a step to a frame."""

import ale_py
import cv2
import numpy as np

from agent.envs.layout import LUMA, shrink
from agent.envs.spec import EnvSpec
from agent.envs.view.data import ALL_KEYS, KEYS, View, coarse

_NO_COLOUR = 255  # ALE's indices are even


class Grey:
    """As in the DQN papers. Pooling shows sprites that are drawn only on every other frame."""

    def __init__(self, ale: ale_py.ALEInterface, spec: EnvSpec) -> None:
        self._ale = ale
        self._spec = spec
        self._last, self._earlier = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self._has_earlier = False

    def keep_earlier(self) -> None:
        if self._spec.max_pool:
            self._ale.getScreenGrayscale(self._earlier)
            self._has_earlier = True

    def first_frame(self) -> np.ndarray:
        return self.frame()

    def frame(self) -> np.ndarray:
        self._ale.getScreenGrayscale(self._last)
        if self._has_earlier:
            cv2.max(self._last, self._earlier, self._last)
        self._has_earlier = False
        return shrink(self._last, self._spec.height, self._spec.width)


def pooled_keys(view: View, pools_all: bool) -> np.ndarray:
    """From each key to itself if it is also taken from the screen before, or else to 0."""
    keys = np.arange(ALL_KEYS, dtype=np.uint16)
    return keys if pools_all else np.where(np.isin(keys, view.hidden), keys, 0)


class Viewed:
    """Frames through a view. It looks up only the rows of a screen that have changed."""

    def __init__(self, ale: ale_py.ALEInterface, view: View, pools_all: bool) -> None:
        from agent.envs.view import preprocessor  # numba is slow to import

        self._ale = ale
        self._view = view
        self._follow = preprocessor.follow
        self._preprocessor = preprocessor.Preprocessor(view)
        self._table = np.full(KEYS, -1, np.int32)  # from ALE's index of a colour to its key
        self._indices = np.full(ale.getScreenDims(), _NO_COLOUR, np.uint8)
        self._shown = np.zeros(ale.getScreenDims(), np.uint16)
        self._pooled = pooled_keys(view, pools_all) if pools_all or view.hidden else None
        self._earlier: np.ndarray | None = None

    def keep_earlier(self) -> None:
        if self._pooled is not None:
            self._keys()  # which learns any new colour
            self._earlier = cv2.LUT(self._indices, self._pooled[self._table])

    def first_frame(self) -> np.ndarray:
        self._preprocessor.reset()
        return self.frame()

    def frame(self) -> np.ndarray:
        keys = self._keys()
        if self._earlier is not None:
            keys = cv2.max(keys, self._earlier)  # the rarer colour has the higher key
            self._earlier = None
        return self._preprocessor.frame(keys)

    def _keys(self) -> np.ndarray:
        indices = self._ale.getScreen()
        while not self._follow(indices, self._indices, self._table, self._shown):
            self._table[indices] = self._view.keys[coarse(self._ale.getScreenRGB())]
        return self._shown


def screens_for(ale: ale_py.ALEInterface, spec: EnvSpec) -> Grey | Viewed:
    view = spec.layout.view if spec.layout else None
    return Viewed(ale, view, spec.max_pool) if view else Grey(ale, spec)


def merged(last: np.ndarray, earlier: np.ndarray, spec: EnvSpec) -> np.ndarray:
    """Of a step's last two RGB screens, the one screen that gives the frame that both would."""
    view = spec.layout.view if spec.layout else None
    if not (spec.max_pool or (view and view.hidden)):
        return last
    if view:
        pooled = pooled_keys(view, spec.max_pool)[view.keys[coarse(earlier)]]
        shows = pooled > view.keys[coarse(last)]
    else:
        shows = earlier @ LUMA > last @ LUMA
    return np.where(shows[..., None], earlier, last)
