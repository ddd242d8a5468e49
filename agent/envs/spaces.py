"""Guessing how to read an observation space. docs/environments.md has the rules."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from agent.core.errors import UserError
from agent.envs.layout import Layout, Part

_LARGEST_BOARD, _MOST_CODES, _MOST_PLANES = 31, 32, 64
_SMALLEST_BOARD, _SMALLEST_SCREEN, _SURELY_PIXELS = 3, 8, 16
_BOARD_CELLS = 16  # a side of a large board, after its convolution
_MOST_CODED = 10_000  # entries of a board whose codes are told apart
_SUPPORTED = "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of those."
_READABLE = spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete
Path = list[str | int]


@dataclass(frozen=True)
class ObservationKeys:
    """The `observation.*` keys."""

    kind: str = "auto"
    colour: bool = True
    masks: bool = True
    skip: Sequence[str] = ()


def describe(
    space: spaces.Space[Any],
    wanted: ObservationKeys,
    samples: Callable[[], list[Any]],
    actions: int = 0,
    mask_source: str | None = None,
) -> Layout:
    """`samples` gives a few real observations. It is called only where the space leaves doubt."""
    parts, left_out, unused = [], [], set(wanted.skip)
    for path, leaf in _leaves(space, []):
        name = ".".join(map(str, path))
        if skipped := {each for each in wanted.skip if f"{name}.".startswith(f"{each}.")}:
            left_out.append(f"{name} (observation.skip)")
            unused -= skipped
        elif isinstance(leaf, _READABLE):
            if math.prod(leaf.shape or ()):
                parts.append(_describe(leaf, path, wanted, samples))
        elif path:
            left_out.append(f"{name} (a {type(leaf).__name__})")
        else:
            raise UserError(
                f"Observations of type {type(leaf).__name__} are not supported. {_SUPPORTED}"
            )
    if unused:
        raise UserError(f"observation.skip: the observation has no entry {min(unused)}.")
    if not parts:
        raise UserError(f"Nothing is left to see without {', '.join(left_out)}. {_SUPPORTED}")
    if any(part.grey for part in parts):
        left_out.append("colour (observation.colour)")
    if mask_source and wanted.masks:
        return Layout(parts, actions, left_out, mask_source)
    if mask_source:
        left_out.append("the action mask (observation.masks)")
    return Layout(parts, 0, left_out)


def _leaves(space: spaces.Space[Any], path: Path) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for name, member in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(member, [*path, name])
    else:
        yield path, space


def _describe(
    space: Any, path: Path, wanted: ObservationKeys, samples: Callable[[], list[Any]]
) -> Part:
    shape = [int(side) for side in space.shape]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts, offsets = np.ravel(space.start).tolist(), np.cumsum([0, *counts[:-1]]).tolist()
        return Part("one_hot", shape, path, counts=counts, starts=starts, offsets=offsets)
    numbers = Part("numbers", shape, path)
    if len(shape) < 2 or wanted.kind == "numbers":
        return numbers
    # Height and width are the neighbouring axes that are largest, and then most alike.
    axis = max(
        range(len(shape) - 1), key=lambda at: (min(shape[at : at + 2]), -max(shape[at : at + 2]))
    )
    grid = Part("board", shape, path, axis)
    if min(grid.sides) < _SMALLEST_BOARD:
        return numbers
    declared = (
        (float(space.low.min()), float(space.high.max()))
        if isinstance(space, spaces.Box)
        else (0.0, 1.0)
    )
    values = np.array([grid.pick(sample) for sample in samples()])
    is_whole = space.dtype.kind != "f" and values.dtype.kind != "f"
    seen = (float(values.min()), float(values.max()))
    if seen[0] < declared[0] or seen[1] > declared[1]:
        declared = (-math.inf, math.inf)  # the space is wrong about its own data
    codes, levels = _codes(declared, seen) if is_whole else [], _levels(declared, values, is_whole)
    kind = (
        wanted.kind
        if wanted.kind != "auto"
        else _guess(grid, is_whole, bool(codes and seen[1]), levels)
    )
    if kind == "screen":
        grey = not wanted.colour and len(shape) == 3 and grid.planes in (3, 4)
        return Part("screen", shape, path, axis, levels or _any_levels(declared, seen), grey)
    strides = [
        1 if side <= _LARGEST_BOARD else math.ceil(side / _BOARD_CELLS) for side in grid.sides
    ]
    codes = [] if declared == (0, 1) or grid.size > _MOST_CODED else codes
    return Part("board", shape, path, axis, codes, strides=strides) if kind == "board" else numbers


def _guess(grid: Part, is_whole: bool, has_codes: bool, levels: list[float]) -> str:
    """Only a screen is rounded to bytes and resized, so only what is surely a picture is one."""
    short, long = sorted(grid.sides)
    if long > _LARGEST_BOARD:
        fits = (
            short >= (_SMALLEST_SCREEN if is_whole else _SURELY_PIXELS)
            and grid.planes <= _MOST_PLANES
        )
        if not fits:
            return "numbers"
        return "screen" if levels and not has_codes else "board"
    if len(grid.shape) == 2 and not is_whole:
        return "numbers"  # a table, such as one row per vehicle
    pixels = levels and not has_codes and short >= _SURELY_PIXELS
    return "screen" if pixels and grid.planes in (1, 3) else "board"


def _codes(declared: tuple[float, float], seen: tuple[float, float]) -> list[float]:
    """The least and greatest code to tell apart; empty if the values are too many for codes."""
    if declared[1] - declared[0] <= _MOST_CODES:
        return list(declared)
    low = min(seen[0], 0)
    roomy = [count for count in (_MOST_CODES // 2, _MOST_CODES) if seen[1] - low < count]
    return [low, low + roomy[0] - 1] if roomy else []


def _levels(declared: tuple[float, float], values: np.ndarray, is_whole: bool) -> list[float]:
    """Black and white, if a byte holds each value whole. Floats must be known for bytes."""
    if is_whole:
        if values.dtype == np.uint8 and declared[1] > 255:
            return [0.0, 255.0]
        return list(declared) if _MOST_CODES < declared[1] - declared[0] <= 255 else []
    low, high = (0.0, 1.0) if declared == (0, 255) and values.max() <= 1 else declared
    if 0 < high - low < math.inf:
        levels = (values.astype(float) - low) * (255 / (high - low))
        were_bytes = declared == (0, 255) or np.abs(levels - levels.round()).max() < 1e-3
        if were_bytes and np.ptp(levels) > _MOST_CODES:
            return [low, high]
    return []


def _any_levels(declared: tuple[float, float], seen: tuple[float, float]) -> list[float]:
    """For what the user calls a screen."""
    if declared == (0, 255) and 0 < seen[1] <= 1:
        return [0.0, 1.0]  # scaled by a wrapper that left the bounds as they were
    if 0 < declared[1] - declared[0] < 2**16:
        return list(declared)
    peak = max(abs(seen[0]), abs(seen[1]))
    if peak <= 1:
        high = 1.0
    elif 16 < peak <= 255:  # most likely bytes
        high = 255.0
    else:
        high = 2 * peak
    return [0.0 if seen[0] >= 0 else -high, high]
