"""Loops compiled by numba, cached on disk, with their signatures intact for the type checker."""

import functools
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


class _Announcer(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and str(started.data["dispatcher"].__module__).startswith("agent."):
            self.said = True
            logging.getLogger(__name__).info("Compiling for this processor: up to a minute, once.")

    def on_end(self, ended: Any) -> None:
        """Only the start is news."""


event.register("numba:compile", _Announcer())


@functools.cache
def _fingerprint(layer: str) -> str:
    """Of a layer's compiled code. A loop's helpers and constants are from its own layer."""
    paths = [*sorted((Path(__file__).parent.parent / layer).rglob("*.py")), Path(__file__)]
    sources = [text for path in paths if b"jit" in (text := path.read_bytes())]
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _compile(function: Function, **options: Any) -> Function:
    try:
        loop = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install with no writable home has nowhere to cache
        return cast(Function, numba.njit(**options)(function))
    if not numba.config.DISABLE_JIT:
        # numba looks at the function's own file alone, and would miss a change in a helper.
        loop._cache._cache_file._source_stamp = _fingerprint(function.__module__.split(".")[1])
    return cast(Function, loop)


def compiled(function: Function) -> Function:
    return _compile(function)


def vectorized(function: Function) -> Function:
    """For float arithmetic that may be reordered, and that never has to notice a NaN."""
    return _compile(function, fastmath=True, error_model="numpy", nogil=True)


def inlined(function: Function) -> Function:
    """A part of vectorised loops, which is compiled into each of them."""
    return cast(Function, numba.njit(inline="always")(function))
