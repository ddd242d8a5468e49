"""A block of frames, each without the words of four bytes that repeat the word before.

That suits a view that scrolls, since no frame needs another. A block starts with where each frame
does. A frame is groups of 32 words: a bit for each word that is new, and then those words.
"""

import numpy as np

from agent.core.jit import compiled


@compiled
def encode(frames: np.ndarray, out: np.ndarray) -> int:
    """Both hold words. Returns the length, or -1 if it would not fit in `out`."""
    length = len(frames)
    for index in range(len(frames)):
        frame, last, out[index] = frames[index], np.uint32(0), length
        for start in range(0, len(frame), 32):
            if length + 34 > len(out):
                return -1
            place, bits, length = length, 0, length + 1
            for at in range(min(32, len(frame) - start)):
                out[np.uint64(length)] = word = frame[np.uint64(start + at)]
                bits, length, last = bits | (word != last) << at, length + (word != last), word
            out[place] = bits
    return length


@compiled
def decode(data: np.ndarray, lengths: np.ndarray, wanted: np.ndarray, pages: np.ndarray) -> None:
    """Adjoining blocks, each into its page. Only frames with a bit in `wanted` are made."""
    block, size = 0, pages.shape[2]
    for page in range(len(lengths)):
        for index in range(pages.shape[1] if lengths[page] else 0):
            if not wanted[page] >> index & 1:
                continue
            frame, read, last = pages[page, index], block + data[block + index], np.uint32(0)
            for start in range(0, size, 32):
                bits, group = np.int64(data[read]), frame[start : start + 32]
                if bits:
                    first = read
                    for at in range(len(group)):
                        read += bits >> at & 1
                        group[at] = data[np.uint64(read)] if read > first else last
                    last = data[read]
                else:
                    for at in range(len(group)):
                        group[at] = last
                read += 1
        block += lengths[page]
