"""A saved memory's folder. Its frames are one zstd stream, whichever store holds them in RAM."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import zstandard

from agent.core import files
from agent.core.errors import DamagedError
from agent.core.state import State, as_bytes, fill, load_state, save_state
from agent.memory import migrations
from agent.memory.frames import FrameStore, copy_frames
from agent.memory.rows import Ring

FORMAT_VERSION = 3
_KIND, _STATE, _FRAMES = "saved memory", "state.zst", "frames.zst"
_CHUNK_BYTES = 2 << 20


class Saved(NamedTuple):
    """A saved memory that has been checked, with its frames still to be read."""

    description: State  # what the memory is made from
    state: State  # and all else but its frames
    frames: IO[bytes]


@contextmanager
def writing(
    folder: str | os.PathLike[str], description: State, state: State
) -> Iterator[IO[bytes]]:
    """Yields the file for the frames. The folder appears whole or not at all."""
    folder = Path(folder).resolve()
    held = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or held not in (set(), {files.MANIFEST, _STATE, _FRAMES}):
        raise ValueError(f"{folder} holds something other than a saved memory")
    manifest = {"kind": _KIND, "format_version": FORMAT_VERSION, **description}
    with files.sealed_folder(folder, manifest) as scratch, (scratch / _FRAMES).open("wb") as file:
        save_state(scratch / _STATE, state)
        yield file


@contextmanager
def reading(folder: str | os.PathLike[str]) -> Iterator[Saved]:
    """Whatever goes wrong in the block counts as damage."""
    folder = Path(folder).resolve()
    files.restore_replaced(folder)
    manifest = files.read_manifest(folder, _KIND, FORMAT_VERSION)
    with (folder / _FRAMES).open("rb") as file:
        state = migrations.state(load_state(folder / _STATE), manifest)
        try:
            yield Saved(manifest, state, file)
        except (ValueError, IndexError, KeyError, TypeError, EOFError) as error:
            raise DamagedError(f"The memory in {folder} is damaged: {error}.") from None


def chunk_length(envs: int, blank: np.ndarray) -> int:
    """In time steps. Within a chunk, each emulator's frames follow each other and pack well."""
    return min(max(_CHUNK_BYTES // (envs * blank.nbytes), 32), 4096)


def _chunks(
    ring: Ring, blank: np.ndarray, time_steps: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each chunk's ring rows, and a buffer for its frames shaped (emulator, time, *frame)."""
    buffer = np.empty((ring.envs * time_steps, *blank.shape), blank.dtype)
    for start in range(ring.oldest, ring.time_step, time_steps):
        rows = np.arange(start, min(start + time_steps, ring.time_step)) % ring.rows
        yield rows, buffer[: ring.envs * len(rows)].reshape(ring.envs, len(rows), *blank.shape)


def save_frames(file: IO[bytes], store: FrameStore, ring: Ring, blank: np.ndarray) -> None:
    with zstandard.ZstdCompressor(level=1).stream_writer(file, closefd=False) as stream:
        for rows, frames in _chunks(ring, blank, chunk_length(ring.envs, blank)):
            for env in range(ring.envs):
                copy_frames(*store.locate(rows * ring.envs + env), frames[env])
                stream.write(as_bytes(frames[env]))


def load_frames(
    file: IO[bytes], store: FrameStore, ring: Ring, blank: np.ndarray, time_steps: int
) -> None:
    with zstandard.ZstdDecompressor().stream_reader(file, closefd=False) as stream:
        for rows, frames in _chunks(ring, blank, time_steps):
            fill(frames, stream)
            for at, row in enumerate(rows.tolist()):
                store.write(row, frames[:, at])
