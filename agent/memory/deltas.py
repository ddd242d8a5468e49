"""A block of frames as the bytes that changed from each frame to the next.

A run is the gap since the last one (two bytes), its length (one byte) and its new values. A run
with no gap and no length ends a frame. The first frame is compared with a reference.
"""

import numpy as np

from agent.core.jit import compiled

_LONGEST_GAP, _LONGEST_RUN, _HEADER = 65_535, 255, 3


@compiled
def encode(frames: np.ndarray, reference: np.ndarray, out: np.ndarray) -> int:
    """Returns the length, or -1 if it would not fit in `out`."""
    size, length = len(reference), 0
    for index in range(len(frames)):
        frame, before = frames[index], frames[index - 1] if index else reference
        done = 0
        while True:
            start = done
            while start < size and frame[np.uint64(start)] == before[np.uint64(start)]:
                start += 1
            gap, count = min(start - done, _LONGEST_GAP) if start < size else 0, 0
            if gap == start - done:  # a run goes on over gaps that are shorter than a header
                at = start
                while at < min(size, start + _LONGEST_RUN, start + count + _HEADER):
                    count = at + 1 - start if frame[at] != before[at] else count
                    at += 1
            if length + _HEADER + count > len(out):
                return -1
            out[length], out[length + 1], out[length + 2] = gap & 255, gap >> 8, count
            for at in range(count):
                out[length + _HEADER + at] = frame[start + at]
            length, done = length + _HEADER + count, done + gap + count
            if start == size:
                break
    return length


@compiled
def decode(
    data: np.ndarray,
    lengths: np.ndarray,
    wanted: np.ndarray,
    reference: np.ndarray,
    pages: np.ndarray,
) -> None:
    """Adjoining blocks, each into its page. Only frames with a bit in `wanted` are made."""
    start = 0
    for page in range(len(lengths)):
        read, source, index = np.uint64(start), reference, 0
        start += lengths[page]
        while lengths[page] and wanted[page] >> index:
            target = index
            while not wanted[page] >> target & 1:
                target += 1
            frame = pages[page, target]
            for at in range(len(frame)):
                frame[at] = source[at]
            for _ in range(index, target + 1):
                place, more = np.uint64(0), True
                while more:
                    gap = np.uint64(data[read]) + np.uint64(256) * data[read + np.uint64(1)]
                    count = np.uint64(data[read + np.uint64(2)])
                    place, read, more = place + gap, read + np.uint64(_HEADER), gap + count > 0
                    for offset in range(count):
                        frame[place + offset] = data[read + offset]
                    place, read = place + count, read + count
            source, index = frame, target + 1
