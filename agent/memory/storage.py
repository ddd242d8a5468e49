"""A memory's frames on disk: one zstd stream, the same whichever store holds them in RAM."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import zstandard

from agent.core.state import as_bytes, fill
from agent.memory.frames import FrameStore, copy_frames
from agent.memory.rows import Ring

_CHUNK_BYTES = 2 << 20


def chunk_ticks(envs: int, blank: np.ndarray) -> int:
    """Ticks per chunk. Within a chunk, each emulator's frames follow each other and pack well."""
    return min(max(_CHUNK_BYTES // (envs * blank.nbytes), 32), 4096)


def _chunks(ring: Ring, blank: np.ndarray, ticks: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each chunk's ring rows, and a buffer for its frames shaped (emulator, tick, *frame)."""
    buffer = np.empty((ring.envs * ticks, *blank.shape), blank.dtype)
    for start in range(ring.oldest, ring.tick, ticks):
        rows = np.arange(start, min(start + ticks, ring.tick)) % ring.rows
        yield rows, buffer[: ring.envs * len(rows)].reshape(ring.envs, len(rows), *blank.shape)


def save_frames(
    file: IO[bytes], store: FrameStore, ring: Ring, blank: np.ndarray, ticks: int
) -> None:
    with zstandard.ZstdCompressor(level=1).stream_writer(file, closefd=False) as stream:
        for rows, frames in _chunks(ring, blank, ticks):
            for env in range(ring.envs):
                copy_frames(*store.locate(rows * ring.envs + env), frames[env])
                stream.write(as_bytes(frames[env]))


def load_frames(
    file: IO[bytes], store: FrameStore, ring: Ring, blank: np.ndarray, ticks: int
) -> None:
    with zstandard.ZstdDecompressor().stream_reader(file, closefd=False) as stream:
        for rows, frames in _chunks(ring, blank, ticks):
            fill(frames, stream)
            for at, row in enumerate(rows.tolist()):
                store.write(row, frames[:, at])
