"""A block of frames, each without the bytes that repeat the byte before.

That suits a view that scrolls, since no frame needs another. Each frame is two lists, and a block
starts with where each list does. The first has a bit for each group of 16 bytes that has news, and
then for each such group a bit for each new byte. The second has a zero, and then the new bytes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from agent.core.jit import compiled

GROUP = 16
_LANE = ir.IntType(32)
_BYTES = ir.VectorType(ir.IntType(8), GROUP)
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
# By either byte of a group's bits: its share of how far each byte's value is from the first one's.
_PICKS = np.stack([np.pad(_BITS[:, 1:], [(0, 0), (1, 8)]), np.pad(_BITS, [(0, 0), (8, 0)])])
_PICKS = _PICKS.cumsum(2, np.uint8).reshape(-1)


def _spread(
    _: Any, out: Any, at: Any, data: Any, first: Any, picks: Any, low: Any, high: Any
) -> Any:
    """A group of `out` from the bytes of `data` that two rows of `picks` add up to: one shuffle."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(array: int, offset: int) -> Any:
            start = context.make_array(signature.args[array])(context, builder, arguments[array])
            return builder.bitcast(
                builder.gep(start.data, [arguments[offset]]), _BYTES.as_pointer()
            )

        source, *shares = (
            builder.load(address(*each), align=1) for each in [(2, 3), (4, 5), (4, 6)]
        )
        places, picked = builder.add(*shares), _BYTES(ir.Undefined)
        for lane in map(_LANE, range(GROUP)):
            byte = builder.extract_element(source, builder.extract_element(places, lane))
            picked = builder.insert_element(picked, byte, lane)
        builder.store(picked, address(0, 1), align=1)
        return context.get_dummy_value()

    return types.none(out, types.intp, data, types.intp, picks, types.intp, types.intp), emit


spread: Any = intrinsic(_spread)


@compiled
def _append(out: np.ndarray, length: int, part: np.ndarray) -> int:
    for at in range(len(part)):  # an assignment to a slice takes seconds to compile
        out[np.uint64(length + at)] = part[at]
    return length + len(part)


@compiled
def encode(frames: np.ndarray, out: np.ndarray) -> int:
    """Returns the length, or -1 if it would not fit in `out`."""
    size, length = frames.shape[1], 8 * len(frames)
    groups, starts = -(-size // GROUP), np.empty(2 * len(frames), np.uint32)
    marks, news = np.empty(3 * groups, np.uint8), np.zeros(size + 2, np.uint8)
    for index, frame in enumerate(frames):
        marked, count, last = -(-groups // 8), np.uint64(1), np.uint8(0)
        marks[:marked] = 0
        for group in range(groups):
            bits = 0
            for at in range(min(GROUP, size - group * GROUP)):
                news[count] = byte = frame[np.uint64(group * GROUP + at)]
                bits = bits | (byte != last) << at
                count = count + np.uint64(byte != last)
                last = byte
            marks[group // 8] |= (bits != 0) << group % 8
            marks[marked], marks[marked + 1] = bits & 255, bits >> 8
            marked += 2 * (bits != 0)
        if length + marked + np.int64(count) + GROUP > len(out):
            return -1
        starts[2 * index], starts[2 * index + 1] = length, length + marked
        length = _append(out, _append(out, length, marks[:marked]), news[:count])
    _append(out, 0, starts.view(np.uint8))
    return length + GROUP  # `spread` reads that far ahead


@compiled
def decode(data: np.ndarray, lengths: np.ndarray, wanted: np.ndarray, pages: np.ndarray) -> None:
    """Adjoining blocks, each into its page. Only frames with a bit in `wanted` are made."""
    _, count, size = pages.shape
    groups = -(-size // GROUP)
    start = 0
    picks = _PICKS
    tail = np.empty(GROUP, np.uint8)
    for page, length in enumerate(lengths):
        block, start = data[start : start + length], start + length
        starts = block[: 8 * count].copy().view(np.uint32)
        for index in range(count if length else 0):
            if not wanted[page] >> index & 1:
                continue
            frame = pages[page, index]
            flags = starts[2 * index]
            last = np.int64(starts[2 * index + 1])
            mark = np.uint64(flags - (-groups // 8))
            for group in range(groups):
                has_news = block[np.uint64(flags + (group >> 3))] >> (group & 7) & 1
                low = np.int64(block[mark] * has_news) * GROUP
                high = np.int64(block[mark + np.uint64(1)] * has_news + 256) * GROUP
                mark, last = mark + np.uint64(2 * has_news), last + (low // GROUP & 1)
                if group < size // GROUP:
                    spread(frame, group * GROUP, block, last, picks, low, high)
                else:
                    spread(tail, 0, block, last, picks, low, high)
                last += picks[np.uint64(low + GROUP - 1)] + picks[np.uint64(high + GROUP - 1)]
            for at in range(size % GROUP):
                frame[(groups - 1) * GROUP + at] = tail[at]
