"""Where frames live: raw, or losslessly compressed. Slot -1 is a frame of zeros in both."""

import sys
from collections.abc import Callable
from typing import Protocol

import numpy as np
import zstandard

from agent.core.jit import compiled
from agent.core.state import as_bytes

BLOCK = 8  # consecutive frames of one emulator differ little, so they are compressed together


class FrameStore(Protocol):
    def write(self, row: int, frames: np.ndarray) -> None:
        """Store one frame per emulator. Rows are written in ring order."""

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An array of frames and each slot's place in it, valid until the next call."""

    @property
    def nbytes(self) -> int: ...


class RawFrames:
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
) -> tuple[np.ndarray, np.ndarray]:
    """The sealed blocks to decode, and each slot's place in the scratch array once they are."""
    blocks = np.empty(len(slots), np.int64)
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
        places[at] = page * BLOCK + row % BLOCK
    return blocks[: len(decoded) - 1], places


class CompressedFrames:
    def __init__(self, rows: int, envs: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._rows, self._envs = rows, envs
        self._sealed = [b""] * (-(-rows // BLOCK) * envs)
        # Pages of one block each: zeros, each emulator's open block, then room to decode into.
        self._pages = np.zeros((1 + envs, BLOCK, *shape), dtype)
        self._decode_targets: list[memoryview] = []
        self._open = (0, 0)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def write(self, row: int, frames: np.ndarray) -> None:
        self._pages[1 : 1 + self._envs, row % BLOCK] = frames
        self._open = (row - row % BLOCK, row + 1)
        if (row + 1) % BLOCK == 0 or row + 1 == self._rows:
            for env in range(self._envs):
                packed = self._compressor.compress(as_bytes(self._pages[1 + env]))
                # A copy, because `packed` keeps the allocation for its worst-case size.
                self._sealed[row // BLOCK * self._envs + env] = bytes(memoryview(packed))

    def locate(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks, places = _plan(slots.reshape(-1), self._envs, *self._open)
        if len(blocks) > len(self._decode_targets):
            self._grow(len(blocks))
        for block, target in zip(blocks.tolist(), self._decode_targets, strict=False):
            self._decompressor.stream_reader(self._sealed[block]).readinto(target)
        return self._pages.reshape(-1, *self._pages.shape[2:]), places.reshape(slots.shape)

    def _grow(self, blocks: int) -> None:
        kept = 1 + self._envs
        pages = np.empty((kept + blocks, *self._pages.shape[1:]), self._pages.dtype)
        pages[:kept] = self._pages[:kept]
        self._pages, self._decode_targets = pages, [as_bytes(page) for page in pages[kept:]]

    @property
    def nbytes(self) -> int:
        blocks = sum(sys.getsizeof(block) for block in self._sealed if block)
        return blocks + sys.getsizeof(self._sealed) + self._pages.nbytes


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
