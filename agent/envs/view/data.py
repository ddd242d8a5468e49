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

# A colour's key is its rank by area in the survey, where there are at most KNOWN_KEYS.
# KNOWN_KEYS above it is the key of a colour that stands in for it. In 0.3, those were hashes.
KEYS, KNOWN_KEYS = 256, 128
NO_KEY = KEYS - 1  # in a map of the scenery or the background: nothing is usual here
COLOURS = 2**15  # as `coarse` gives them
OWN_KEYS = 2 * KEYS  # plus its colour, this is the key of a colour that shows as it is
ALL_KEYS = OWN_KEYS + COLOURS
MOVING_WEIGHT = 6  # in a cell, of a pixel that is no scenery, so that a ball stays visible
BAND = 6  # rows of the screen that share their evidence for the player
BOX = (9, 6)  # about a player's size, in squares of 2x2 pixels
LOOK_BACK = 2  # steps for which a player who is not seen is taken to stay
SHARED = 2  # times its usual area, past which a colour is mostly on other things than the player
TRUSTED = 64  # the full trust in a colour, in whole numbers
_LONGEST_SIDE = 8192  # pixels
_MOST_PIXELS = 320 * 256  # the search for the player expects sprites of a console's size
_MOST_FLAT_COLOURS = 24  # a shaded grey picture has up to 32, as `coarse` counts them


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
    shades = (rgb >> 3).astype(np.uint16)
    return shades[..., 0] << 10 | shades[..., 1] << 5 | shades[..., 2]


def is_pixel_art(screens: Sequence[np.ndarray]) -> bool:
    """Whether a view suits these RGB screens. Photographs and 3D scenes have too many colours."""
    if any(each.dtype != np.uint8 for each in screens) or screens[0][..., 0].size > _MOST_PIXELS:
        return False
    return len(np.unique(coarse(np.array(screens)))) <= _MOST_FLAT_COLOURS


def own_codes(colours: np.ndarray) -> np.ndarray:
    """Each colour as it is, but paler: never black, and never as bright as a code of the survey."""
    channels = np.stack([colours >> 10, colours >> 5 & 31, colours & 31], -1)
    return 48 + 6 * channels


@dataclass(frozen=True)
class Roles:
    """The parts that colours played in the survey, which other colours take on in another level."""

    keys: list[int]  # the ground's, the scenery's, and those of things that were always there
    areas: list[int]  # their usual pixels
    shown_as: list[int]  # the key that a colour gets when it takes that role in another level
    shown_alone: list[int]  # and when all the scenery is as it was; NO_KEY if it then takes none
    of_scenery: int  # how many of the first roles show another level when they are taken
    most: list[int]  # for every key of the survey, about the most pixels that it had


@dataclass(frozen=True)
class Locator:
    """Finds the player as the box with the most evidence (histogram back-projection)."""

    packed_background: str
    packed_evidence: str
    least: int  # a box with no more evidence than this is not the player
    usual: list[int]  # the row and column that stand for a player who is not seen
    follows: list[bool]  # whether the view moves with the player: down, and across
    keys: list[int] = field(default_factory=list)  # of the player's colours; 0.3 stored none
    areas: list[int] = field(default_factory=list)  # and their usual pixels on the whole screen

    @property
    def follows_both_ways(self) -> bool:
        return all(self.follows)


class Scenery(NamedTuple):
    """A screen with nothing but scenery on it, summed once. Frames add only what differs from it.

    Two sums share each 64-bit number: the first two planes, and the third with the weight less 1.
    """

    keys: np.ndarray
    sums: np.ndarray  # (row, column, 2), of all that is above and to the left
    of_code: np.ndarray  # (code, 2)
    steady: np.ndarray  # as `View.scenery`


@dataclass(frozen=True)
class View:
    """How screens become frames: the colours' codes, the cells, and how to find the player."""

    screen: list[int]  # its height and width
    colours: list[int]  # the coarse colours of the survey, commonest first
    packed_codes: str
    packed_scenery: str
    rows: list[int]  # the cells' borders, counted from the player on an axis that follows
    columns: list[int]
    locator: Locator | None = None
    hidden: list[int] = field(default_factory=list)  # keys that a step's last screen may never show
    turns: bool = False  # the game itself moves its whole screen with the player
    roles: Roles | None = None  # None in a view of 0.3, which keeps to the first level's colours

    @classmethod
    def from_state(cls, state: State) -> "View":
        """Raises ValueError unless the compiled loops, which check no bounds, can take it."""
        view = replace(
            cls(**state),
            locator=Locator(**state["locator"]) if state["locator"] else None,
            roles=Roles(**state["roles"]) if state.get("roles") else None,
        )
        _require_whole_numbers("screen", view.screen, 1, _LONGEST_SIDE, count=2)
        _require_whole_numbers("colours", view.colours, 0, COLOURS - 1)
        _require_whole_numbers("hidden", view.hidden, 0, KEYS - 1)
        for name, borders in (("rows", view.rows), ("columns", view.columns)):
            _require_whole_numbers(name, borders, -_LONGEST_SIDE, _LONGEST_SIDE)
            if len(borders) < 2 or (np.diff(borders) <= 0).any():
                raise ValueError(f"its {name} do not rise")
        if len(view.colours) > KNOWN_KEYS:
            raise ValueError("it has too many colours")
        if roles := view.roles:
            count, pixels = len(roles.keys), math.prod(view.screen)
            _require_whole_numbers("keys", roles.keys, 0, len(view.colours) - 1)
            _require_whole_numbers("areas", roles.areas, 1, pixels, count)
            _require_whole_numbers("shown_as", roles.shown_as, 0, KEYS - 1, count)
            _require_whole_numbers("shown_alone", roles.shown_alone, 0, KEYS - 1, count)
            _require_whole_numbers("of_scenery", [roles.of_scenery], 1, count)
            _require_whole_numbers("most", roles.most, 0, pixels, len(view.colours))
        tables = ["codes", "scenery"]
        if locator := view.locator:
            _require_whole_numbers("usual", locator.usual, 0, _LONGEST_SIDE, count=2)
            _require_whole_numbers("follows", locator.follows, 0, 1, count=2)
            _require_whole_numbers("least", [locator.least], 0, 2**31)
            _require_whole_numbers("keys", locator.keys, 0, KNOWN_KEYS - 1)
            _require_whole_numbers("areas", locator.areas, 1, 2**31, len(locator.keys))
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
        """From each coarse colour to its key."""
        every = np.arange(COLOURS)
        if self.roles:
            table = OWN_KEYS + every
        else:
            table = KNOWN_KEYS + every * 40503 % 65521 % (KEYS - KNOWN_KEYS)
        table[self.colours] = np.arange(len(self.colours))
        return table.astype(np.uint16)

    @cached_property
    def codes(self) -> np.ndarray:
        """Three shades and a weight in its cell: by key, by key as scenery, and by own colour."""
        own = np.column_stack([own_codes(np.arange(COLOURS)), np.full(COLOURS, MOVING_WEIGHT)])
        return np.concatenate([_unpack(self.packed_codes, 2 * KEYS, 4), own.astype(np.uint8)])

    @cached_property
    def scenery(self) -> np.ndarray:
        """The key that each pixel had for most of the survey, or else NO_KEY."""
        return _unpack(self.packed_scenery, *self.screen)

    @cached_property
    def summed_scenery(self) -> Scenery:
        red, green, blue, weight = self.codes.astype(np.int64).T
        pairs = [weight * (red + (green << 32)), weight * blue + (weight - 1 << 32)]
        of_code, is_steady = np.stack(pairs, 1), self.scenery != NO_KEY
        keys = np.where(is_steady, self.scenery, 0).astype(np.uint16)
        of_pixel = of_code[np.where(is_steady, KEYS + keys, 0)]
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
