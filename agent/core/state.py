"""The one serialiser: a tree of JSON values and arrays, to bytes and back, without pickle."""

import io
import json
from pathlib import Path
from typing import IO, Any

import numpy as np
import zstandard

State = dict[str, Any]
_ARRAY = "$array"


def as_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def fill(array: np.ndarray, stream: Any) -> None:
    """Read exactly the bytes of a contiguous `array` into it."""
    rest = as_bytes(array)
    while rest:
        count = stream.readinto(rest)
        if not count:
            raise EOFError("the data ends early")
        rest = rest[count:]


def write_state(stream: IO[bytes], state: State) -> None:
    """Write one line of JSON, then the raw bytes of each array that it mentions."""
    arrays: list[np.ndarray] = []

    def mention(array: np.ndarray) -> State:
        arrays.append(array)
        return {_ARRAY: array.dtype.str, "shape": array.shape}

    stream.write(json.dumps(state, default=mention).encode() + b"\n")
    for array in arrays:
        stream.write(as_bytes(array))


def read_state(stream: IO[bytes]) -> State:
    def revive(node: State) -> Any:
        if _ARRAY not in node:
            return node
        array = np.empty(node["shape"], node[_ARRAY])
        fill(array, stream)  # NumPy refuses a byte view of Python objects
        return array

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError("the data ends early")
    state: State = json.loads(line, object_hook=revive)
    return state


def save_state(path: Path, state: State) -> None:
    with zstandard.open(path, "wb", cctx=zstandard.ZstdCompressor(level=1)) as stream:
        write_state(stream, state)


def load_state(path: Path) -> State:
    with io.BufferedReader(zstandard.open(path, "rb")) as stream:
        return read_state(stream)
