"""Screens to frames through a view. It is whole-number arithmetic, so ONNX gives the same."""

from collections import deque

import numpy as np

from agent.core.jit import inlined, vectorized
from agent.envs.view import levels
from agent.envs.view.data import ALL_KEYS, BAND, BOX, KEYS, LOOK_BACK, NO_KEY, SHARED, TRUSTED, View

_TALL, _WIDE = BOX
_RUN = 8  # pixels that are passed over at once if none has changed


@inlined
def _differ(one: np.ndarray, other: np.ndarray, start: int, count: int) -> bool:
    found = np.uint16(0)
    for at in range(count):
        found |= one[np.uint64(start + at)] ^ other[np.uint64(start + at)]
    return bool(found)


@vectorized
def follow(indices: np.ndarray, before: np.ndarray, table: np.ndarray, keys: np.ndarray) -> bool:
    """Bring `keys` and `before` up to date with a screen. False if `table` lacks an index: -1."""
    for y in range(len(indices)):
        if _differ(indices[y], before[y], 0, indices.shape[1]):
            for x in range(indices.shape[1]):
                key = table[indices[y, x]]
                if key < 0:
                    return False
                keys[y, x], before[y, x] = key, indices[y, x]
    return True


@vectorized
def _count(keys: np.ndarray, before: np.ndarray, counts: np.ndarray) -> None:
    """Bring `counts`, the pixels by key of `before`, up to date with a screen, and `before` too."""
    for y in range(len(keys)):
        if _differ(keys[y], before[y], 0, keys.shape[1]):
            for x in range(keys.shape[1]):
                if keys[y, x] != before[y, x]:
                    counts[before[y, x]] -= 1
                    counts[keys[y, x]] += 1
                    before[y, x] = keys[y, x]


@vectorized
def _to_keys(rgb: np.ndarray, table: np.ndarray) -> np.ndarray:
    keys, pixels = np.empty(rgb.shape[:2], np.uint16), rgb.reshape(-1, 3)
    flat = keys.reshape(-1)
    for at in range(len(flat)):
        red, green, blue = pixels[at, 0] >> 3, pixels[at, 1] >> 3, pixels[at, 2] >> 3
        flat[at] = table[np.uint64(red << 10 | green << 5 | blue)]
    return keys


@vectorized
def _discounted(
    evidence: np.ndarray, counts: np.ndarray, keys: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """Less evidence for those of the player's colours that have spread (Swain and Ballard 1991).

    Otherwise a large new thing in just one of its colours would outweigh the player.
    """
    trust = np.maximum(TRUSTED * SHARED * areas // np.maximum(counts[keys], SHARED * areas), 1)
    if not len(keys) or trust.min() == trust.max():
        return evidence
    lowered = evidence.copy()
    for at, key in enumerate(keys):
        lowered[:, key] = evidence[:, key] * trust[at] // trust.max()
    return lowered


@inlined
def _evidence(weights: np.ndarray, key: int, background: int) -> int:
    weight: int = weights[np.uint64(min(key, NO_KEY))] * (key != background)
    return weight


@vectorized
def locate(
    keys: np.ndarray, background: np.ndarray, evidence: np.ndarray
) -> tuple[int, int, int, int]:
    """The best box's centre of evidence as row and column, its evidence, and the screen's."""
    height, width = keys.shape[0] // 2, keys.shape[1] // 2
    sums = np.zeros((height + 1, width + 1), np.int32)  # of all that is above and to the left
    for row in range(height):
        weights, running = evidence[2 * row // BAND], np.int32(0)
        for y in (2 * row, 2 * row + 1):
            shown, still = keys[y], background[y]
            for x in range(2 * width if _differ(shown, still, 0, 2 * width) else 0):
                sums[row + 1, np.uint64(x // 2 + 1)] += _evidence(weights, shown[x], still[x])
        for column in range(1, width + 1):
            running += sums[row + 1, column]
            sums[row + 1, column] = running + sums[row, column]
    peak, top, left = 0, 0, 0
    for row in range(height - _TALL + 1):
        upper, lower = sums[row], sums[row + _TALL]
        for column in range(width - _WIDE + 1 if lower[width] - upper[width] > peak else 0):
            box = lower[column + _WIDE] - lower[column] - upper[column + _WIDE] + upper[column]
            if box > peak:
                peak, top, left = box, row, column
    down = across = 0
    for y in range(2 * top, 2 * (top + _TALL)):
        for x in range(2 * left, 2 * (left + _WIDE)):
            weight = _evidence(evidence[y // BAND], keys[y, x], background[y, x])
            down, across = down + weight * y, across + weight * x
    return down // max(peak, 1), across // max(peak, 1), peak, int(np.int64(sums[height, width]))


@inlined
def _quotient(total: int, reciprocal: float) -> np.uint8:
    """Whole-number division of the lower 32 bits. The half keeps rounding from changing it."""
    return np.uint8(np.int32((np.float64(np.int32(total)) + 0.5) * reciprocal))


@vectorized
def _cell_means(
    keys: np.ndarray, scenery: tuple[np.ndarray, ...], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Three planes, one below the other. What is off the screen counts as code 0.

    `scenery` is a `Scenery` as a plain tuple, which takes far less time to pass in.
    """
    usual_keys, sums, of_code, steady = scenery
    height, width, side = len(rows) - 1, len(columns) - 1, keys.shape[1]
    tops, lefts = rows.clip(0, keys.shape[0]), columns.clip(0, side)
    cell_at = np.full(side, width, np.uint64)  # the last takes what no cell sees
    for column in range(width):
        cell_at[lefts[column] : lefts[column + 1]] = column
    out = np.empty((3 * height, width), np.uint8)
    # A cell has four sums, of its three planes and of its weight. Each number holds two of them.
    first_two, last_two = np.zeros((2, width + 1), np.int64)
    shares = np.empty(width)
    for row in range(height):
        upper, lower = sums[tops[row]], sums[tops[row + 1]]
        for column in range(width):
            left, right = np.uint64(lefts[column]), np.uint64(lefts[column + 1])
            first_two[column] = lower[right, 0] - lower[left, 0] - upper[right, 0] + upper[left, 0]
            last_two[column] = lower[right, 1] - lower[left, 1] - upper[right, 1] + upper[left, 1]
        for y in range(tops[row], tops[row + 1]):
            shown, usual = keys[y], usual_keys[y]
            for start in range(0, side if _differ(shown, usual, 0, side) else 0, _RUN):
                if not _differ(shown, usual, min(start, side - _RUN), _RUN):
                    continue
                for x in range(np.uint64(start), np.uint64(min(start + _RUN, side))):
                    code = np.uint64(shown[x] + KEYS * (shown[x] == steady[y, x]))
                    summed = np.uint64(usual[x] + KEYS * (usual[x] == steady[y, x]))
                    first_two[cell_at[x]] += of_code[code, 0] - of_code[summed, 0]
                    last_two[cell_at[x]] += of_code[code, 1] - of_code[summed, 1]
        for column in range(width):
            area = (rows[row + 1] - rows[row]) * (columns[column + 1] - columns[column])
            shares[column] = 1 / np.float64(np.int32(max((last_two[column] >> 32) + area, 1)))
        for column in range(width):
            out[row, column] = _quotient(first_two[column], shares[column])
            out[height + row, column] = _quotient(first_two[column] >> 32, shares[column])
            out[2 * height + row, column] = _quotient(last_two[column], shares[column])
    return out


class Preprocessor:
    """Makes one environment's frames. It remembers where the player was in the last few steps."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._black = int(view.keys[0])
        self._scenery = tuple(view.summed_scenery)
        self._rows = np.array(view.rows)
        self._columns = np.array(view.columns)
        self._places: deque[list[int] | None] = deque(maxlen=1 + LOOK_BACK)
        self.place: list[int] | None = None  # of the player on the last screen, if it was seen
        self._counted = np.zeros(view.screen, np.uint16)
        self._counts = np.zeros(ALL_KEYS, np.int32)
        self._counts[0] = self._counted.size
        if locator := view.locator:
            self._player = np.array([locator.keys, locator.areas], np.int64)
        self._roles = None
        if roles := view.roles:
            table = np.column_stack([roles.keys, roles.areas, roles.shown_as, roles.shown_alone])
            self._roles = table, roles.of_scenery, np.array(roles.most), np.array(view.colours)

    def reset(self) -> None:
        self._places.clear()

    def frame_of_rgb(self, screen: np.ndarray) -> np.ndarray:
        if screen.dtype != np.uint8:
            raise ValueError(f"the screen holds {screen.dtype}, not bytes")
        return self.frame(_to_keys(np.ascontiguousarray(screen), self._view.keys))

    def spread(self, heat: np.ndarray, screen: np.ndarray) -> np.ndarray:
        """A number for each entry of this RGB screen's frame, put back on the screen's pixels."""
        view, cells = self._view, heat.reshape(3, len(self._rows) - 1, -1).max(0)
        self.frame_of_rgb(screen)
        down, across = (
            edges.searchsorted(np.arange(side), "right")
            for edges, side in zip(self._borders, view.screen, strict=True)
        )
        return np.pad(cells, 1)[np.ix_(down, across)]

    def frame(self, keys: np.ndarray) -> np.ndarray:
        view, rows, columns = self._view, self._rows, self._columns
        if (
            list(keys.shape) != view.screen
            or keys.shape[0] < 2 * _TALL
            or keys.shape[1] < 2 * _WIDE
        ):
            raise ValueError(f"the screen has shape {keys.shape}, not {tuple(view.screen)}")
        _count(keys, self._counted, self._counts)
        # To ONNX, a black screen stands for the time before an episode's first.
        black = self._counts[self._black] == keys.size
        if self._roles:
            keys = levels.recolour(keys, self._counts, *self._roles)
        if locator := view.locator:
            evidence = _discounted(view.evidence, self._counts, *self._player)
            *found, peak, _ = locate(keys, view.background, evidence)
            self.place = found if peak > locator.least and not black else None
            self._places.appendleft(self.place)
            row, column = next(filter(None, self._places), locator.usual)
            rows = rows + row if locator.follows[0] else rows
            columns = columns + column if locator.follows[1] else columns
        self._borders = rows, columns
        frame = _cell_means(keys, self._scenery, rows, columns)
        return np.zeros_like(frame) if black else frame
