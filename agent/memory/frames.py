"""Where frames live: raw, or losslessly compressed. Slot -1 is a frame of zeros in both."""

import math
import sys
from collections.abc import Callable
from itertools import compress
from typing import Protocol

import numpy as np
import zstandard

from agent.core.jit import compiled
from agent.core.state import as_bytes
from agent.memory import deltas, repeats

BLOCK = 8  # consecutive frames of one emulator differ little, so they are compressed together
_ZSTD, _DELTAS, _REPEATS = range(3)  # a sealed block's last byte
_MOST_FOR_SPEED = 700_000_000  # bytes of a whole memory


def quick_bytes(frame_bytes: int, capacity: int) -> int:
    """What a frame may take in a form that is quick to read. Past that, zstd saves the RAM."""
    return min(frame_bytes // 4, _MOST_FOR_SPEED // capacity)


class FrameStore(Protocol):
    """Where a memory keeps its frames."""

    def write(self, row: int, frames: np.ndarray) -> None:
        """Store one frame per emulator. Rows are written in ring order."""

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An array of frames and each slot's place in it, valid until the next call."""

    @property
    def nbytes(self) -> int: ...


class RawFrames:
    """Every frame as it is, in one array."""

    def __init__(self, rows: int, envs: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._frames = np.zeros((rows * envs + 1, *shape), dtype)
        self._by_row = self._frames[:-1].reshape(rows, envs, *shape)

    def write(self, row: int, frames: np.ndarray) -> None:
        self._by_row[row] = frames

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._frames, slots

    @property
    def nbytes(self) -> int:
        return self._frames.nbytes


@compiled
def _plan(
    slots: np.ndarray, envs: int, open_start: int, open_stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sealed blocks to decode, a bit for each frame wanted of them, and each slot's place."""
    blocks, wanted = np.zeros((2, len(slots)), np.int64)
    places = np.zeros(len(slots), np.int64)
    decoded = {-1: -1}
    for at in range(len(slots)):
        row, env = divmod(slots[at], envs)
        if slots[at] < 0:
            continue
        if open_start <= row < open_stop:
            page = 1 + env
        else:
            block = row // BLOCK * envs + env
            if block not in decoded:
                order = len(decoded) - 1
                blocks[order] = block
                decoded[block] = order
            page = 1 + envs + decoded[block]
            wanted[page - 1 - envs] |= 1 << row % BLOCK
        places[at] = page * BLOCK + row % BLOCK
    return blocks[: len(decoded) - 1], wanted, places


class CompressedFrames:
    """Deltas for blocks that change little, `repeats` for flat ones, and zstd for the rest."""

    def __init__(self, rows: int, envs: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._rows = rows
        self._envs = envs
        self._sealed = [b""] * (math.ceil(rows / BLOCK) * envs)
        # Pages of one block each: zeros, each emulator's open block, then room to decode into.
        self._pages = np.zeros((1 + envs, BLOCK, *shape), dtype)
        self._reference: np.ndarray | None = None
        self._scratch = np.empty(self._pages[0].nbytes // 8 + 64, np.uint8)
        self._quick = np.empty(BLOCK * quick_bytes(self._pages[0, 0].nbytes, rows * envs), np.uint8)
        self._open = (0, 0)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        self.packed_bytes = 0

    def write(self, row: int, frames: np.ndarray) -> None:
        self._pages[1 : 1 + self._envs, row % BLOCK] = frames
        self._open = (row - row % BLOCK, row + 1)
        if (row + 1) % BLOCK == 0 or row + 1 == self._rows:
            for env in range(self._envs):
                block, packed = row // BLOCK * self._envs + env, self._seal(self._bytes()[1 + env])
                self.packed_bytes += len(packed) - len(self._sealed[block])
                self._sealed[block] = packed

    def _seal(self, page: np.ndarray) -> bytes:
        if self._reference is None:
            self._reference = page[-1].copy()
        length = deltas.encode(page, self._reference, self._scratch)
        if not 0 <= length <= page.nbytes // 32:
            if (count := repeats.encode(page, self._quick)) >= 0:
                return self._quick[:count].tobytes() + bytes([_REPEATS])
            packed = self._compressor.compress(as_bytes(page))
            if length < 0 or 2 * len(packed) < length:
                return packed + bytes([_ZSTD])
        return self._scratch[:length].tobytes() + bytes([_DELTAS])

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks, wanted, places = _plan(slots.reshape(-1), self._envs, *self._open)
        kept = 1 + self._envs
        if kept + len(blocks) > len(self._pages):
            grown = np.empty((kept + len(blocks), *self._pages.shape[1:]), self._pages.dtype)
            grown[:kept] = self._pages[:kept]
            self._pages = grown
        sealed, pages = [self._sealed[block] for block in blocks.tolist()], self._bytes()[kept:]
        for kind in {packed[-1] for packed in sealed}:
            chosen = [packed if packed[-1] == kind else b"" for packed in sealed]
            if kind == _ZSTD:
                for packed, page in compress(zip(chosen, pages, strict=False), chosen):
                    self._decompressor.stream_reader(packed).readinto(page.data.cast("B"))
                continue
            data = np.frombuffer(b"".join(chosen), np.uint8)
            lengths = np.fromiter(map(len, chosen), np.int64, len(chosen))
            if kind == _REPEATS:
                repeats.decode(data, lengths, wanted, pages)
            else:
                assert self._reference is not None
                deltas.decode(data, lengths, wanted, self._reference, pages)
        return self._pages.reshape(-1, *self._pages.shape[2:]), places.reshape(slots.shape)

    def _bytes(self) -> np.ndarray:
        return self._pages.reshape(len(self._pages), BLOCK, -1).view(np.uint8)

    @property
    def nbytes(self) -> int:
        objects = sys.getsizeof(self._sealed) + len(self._sealed) * sys.getsizeof(b"")
        return self.packed_bytes + objects + self._pages.nbytes


def copy_frames(frames: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    frames.take(places, axis=0, out=out, mode="wrap")  # the default mode would copy twice


@compiled
def _copy_stack_pairs(
    frames: np.ndarray, places: np.ndarray, obs: np.ndarray, next_obs: np.ndarray
) -> None:
    pool = frames.reshape(len(frames), -1)
    shape = (places.shape[1], places.shape[2], pool.shape[1])
    outs = (obs.reshape(shape), next_obs.reshape(shape))
    for sample in range(shape[0]):
        for depth in range(shape[1]):
            for side in range(2):
                source, target = pool[places[side, sample, depth]], outs[side][sample, depth]
                for at in range(len(source)):
                    target[at] = source[at]


def copy_stack_pairs(
    frames: np.ndarray, places: np.ndarray, obs: np.ndarray, next_obs: np.ndarray
) -> None:
    """A transition's two stacks overlap, so copying them together reads each frame once."""
    if frames.dtype != np.uint8:  # as bytes, so that one compiled loop serves every dtype
        frames, obs, next_obs = (
            array.view(np.uint8) for array in (frames[..., None], obs, next_obs)
        )
    _copy_stack_pairs(frames, places, obs, next_obs)


STORES: dict[str, Callable[..., FrameStore]] = {
    "raw": RawFrames,
    "compressed": CompressedFrames,
}
