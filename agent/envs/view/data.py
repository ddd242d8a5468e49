"""A view as plain data, which a snapshot's manifest holds."""

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agent.core.state import State

KEYS, KNOWN_KEYS = 256, 128  # a colour's key is its rank in the survey, or else a hash above those
BAND = 6  # rows of the screen that share their evidence for the player
BOX = (9, 6)  # about a player's size, in squares of 2x2 pixels
LOOK_BACK = 2  # steps for which a player who is not seen is taken to stay
_LONGEST_SIDE = 8192  # pixels


def pack(table: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(table.astype(np.uint8).tobytes())).decode()


def _unpack(text: str, *shape: int) -> np.ndarray:
    content = zlib.decompressobj().decompress(base64.b64decode(text), math.prod(shape))
    return np.frombuffer(content, np.uint8).reshape(shape).copy()


def _require_whole_numbers(
    name: str, values: Sequence[int], least: int, most: int, count: int | None = None
) -> None:
    fits = all(isinstance(each, int) and least <= each <= most for each in values)
    if not fits or count not in (None, len(values)):
        raise ValueError(f"its entry {name!r} is out of range")


def coarse(rgb: np.ndarray) -> np.ndarray:
    """Five bits of each channel as one number, which still tells all of Atari's colours apart."""
    levels = (rgb >> 3).astype(np.uint16)
    return levels[..., 0] << 10 | levels[..., 1] << 5 | levels[..., 2]


def key_table(colours: list[int]) -> np.ndarray:
    """From each coarse colour to its key."""
    table = (KNOWN_KEYS + np.arange(2**15) * 40503 % 65521 % (KEYS - KNOWN_KEYS)).astype(np.uint8)
    table[colours] = np.arange(len(colours))
    return table


@dataclass(frozen=True)
class Locator:
    """Finds the player as the box with the most evidence (histogram back-projection)."""

    packed_background: str
    packed_evidence: str
    least: int  # a box with no more evidence than this is not the player
    usual: list[int]  # the row and column that stand for a player who is not seen
    follows: list[bool]  # whether the view moves with the player: down, and across

    @property
    def follows_both_ways(self) -> bool:
        return all(self.follows)


class Scenery(NamedTuple):
    """A screen with nothing but scenery on it, summed once. Frames add only what differs from it.

    Two sums share each 64-bit number: the first two levels, and the third with the weight less 1.
    """

    keys: np.ndarray
    sums: np.ndarray  # (row, column, 2), of all that is above and to the left
    of_code: np.ndarray  # (code, 2)
    steady: np.ndarray  # as `View.scenery`


@dataclass(frozen=True)
class View:
    screen: list[int]  # its height and width
    colours: list[int]  # the coarse colours of the survey, commonest first
    packed_codes: str
    packed_scenery: str
    rows: list[int]  # the cells' borders, counted from the player on an axis that follows
    columns: list[int]
    locator: Locator | None = None
    hidden: list[int] = field(default_factory=list)  # keys that a step's last screen may never show
    turns: bool = False  # the game itself moves its whole screen with the player

    @classmethod
    def from_state(cls, state: State) -> "View":
        """Raises ValueError unless the compiled loops, which check no bounds, can take it."""
        view = replace(cls(**state), locator=state["locator"] and Locator(**state["locator"]))
        _require_whole_numbers("screen", view.screen, 1, _LONGEST_SIDE, count=2)
        _require_whole_numbers("colours", view.colours, 0, 2**15 - 1)
        _require_whole_numbers("hidden", view.hidden, 0, KEYS - 1)
        for name, borders in (("rows", view.rows), ("columns", view.columns)):
            _require_whole_numbers(name, borders, -_LONGEST_SIDE, _LONGEST_SIDE)
            if len(borders) < 2 or (np.diff(borders) <= 0).any():
                raise ValueError(f"its {name} do not rise")
        if len(view.colours) > KNOWN_KEYS:
            raise ValueError("it has too many colours")
        tables = ["codes", "scenery"]
        if locator := view.locator:
            _require_whole_numbers("usual", locator.usual, 0, _LONGEST_SIDE, count=2)
            _require_whole_numbers("follows", locator.follows, 0, 1, count=2)
            _require_whole_numbers("least", [locator.least], 0, 2**31)
            tables += ["background", "evidence"]
        for name in tables:
            try:
                getattr(view, name)
            except (ValueError, zlib.error):
                raise ValueError(f"its table of {name} cannot be unpacked") from None
        return view

    @property
    def frame_shape(self) -> tuple[int, int]:
        """Three planes of cells, one below the other."""
        return 3 * (len(self.rows) - 1), len(self.columns) - 1

    @cached_property
    def keys(self) -> np.ndarray:
        return key_table(self.colours)

    @cached_property
    def codes(self) -> np.ndarray:
        """For each key, and then for each as scenery: three levels, and a weight in its cell."""
        return _unpack(self.packed_codes, 2 * KEYS, 4)

    @cached_property
    def scenery(self) -> np.ndarray:
        """The key that each pixel had for most of the survey, or else the last key."""
        return _unpack(self.packed_scenery, *self.screen)

    @cached_property
    def summed_scenery(self) -> Scenery:
        red, green, blue, weight = self.codes.astype(np.int64).T
        pairs = [weight * (red + (green << 32)), weight * blue + (weight - 1 << 32)]
        of_code, keys = np.stack(pairs, 1), self.scenery * (self.scenery != KEYS - 1)
        of_pixel = of_code[keys + KEYS * (keys == self.scenery)]
        sums = np.pad(of_pixel.cumsum(0).cumsum(1), [(1, 0), (1, 0), (0, 0)])
        return Scenery(keys, sums, of_code, self.scenery)

    @cached_property
    def background(self) -> np.ndarray:
        assert self.locator is not None
        return _unpack(self.locator.packed_background, *self.screen)

    @cached_property
    def evidence(self) -> np.ndarray:
        """By band of rows and key: how much a pixel off the background speaks for the player."""
        assert self.locator is not None
        return _unpack(self.locator.packed_evidence, math.ceil(self.screen[0] / BAND), KEYS)

    def summary(self) -> str:
        size = f"a colour view of {len(self.rows) - 1}x{len(self.columns) - 1} cells"
        if self.turns:
            return f"{size} of the whole screen, which moves with the player by itself"
        if self.locator is None:
            return f"{size} of the whole screen, since it found no player that it can follow"
        ways = zip(("up and down", "sideways"), self.locator.follows, strict=True)
        return f"{size} that follows the player {', and '.join(way for way, on in ways if on)}"
