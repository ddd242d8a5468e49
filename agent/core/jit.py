"""Loops compiled by numba, cached on disk, with their signatures intact for the type checker."""

import functools
import hashlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding
from numba.core import caching, event
from numba.misc.appdirs import AppDirs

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


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache, in which whatever cannot be read or written is a miss."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(sig, target_context)
        except Exception:  # a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None
        # numba takes no lock, so two processes may have saved two signatures under one name.
        return found if found and tuple(found.signature.args) == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _processor() -> str:
    """The processor that is here, which sets some constants, and the one that is compiled for."""
    settings = numba.config
    host = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    target = settings.CPU_NAME, settings.CPU_FEATURES, settings.ENABLE_AVX, settings.BOUNDSCHECK
    return _digest(repr([host, target, numba.__version__]).encode())


@functools.cache
def _cache_folder(package: Path) -> Path | None:
    """A folder for this very source and processor; None if there is nowhere to write.

    numba looks at a function's own file alone, and would miss a change in a helper or a constant.
    Those must come from the loop's own package, or from one inside it.
    """
    sources = [*sorted(package.rglob("*.py")), Path(__file__)]
    prefix = f"compiled-{_processor()}-"
    name = prefix + _digest(*(path.read_bytes() for path in sources))
    beside_source = package / "__pycache__"
    for parent in (numba.config.CACHE_DIR, beside_source, AppDirs("numba", False).user_cache_dir):
        if parent and _can_write_in(folder := Path(parent, name)):
            for outdated in set(beside_source.glob(f"{prefix}*")) - {beside_source / name}:
                shutil.rmtree(outdated, ignore_errors=True)
            return folder
    return None


def _can_write_in(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _cache_for(function: Callable[..., Any]) -> Any:
    source = Path(function.__code__.co_filename)
    if not source.is_file() or not (folder := _cache_folder(source.parent)):
        return caching.NullCache()
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = os.fspath(folder)
    try:
        cache = _ForgivingCache(function)
    except RuntimeError:  # numba finds no place
        return caching.NullCache()
    finally:
        numba.config.CACHE_DIR = users_folder
    # Where it cannot write in our folder, numba takes one that has no fingerprint.
    return cache if Path(cache.cache_path).is_relative_to(folder) else caching.NullCache()


def _compile(function: Function, **options: Any) -> Function:
    loop = numba.njit(nogil=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        loop._cache = _cache_for(function)  # as `cache=True` does, which takes no other class
    return cast(Function, loop)


def compiled(function: Function) -> Function:
    """Compile a loop. Other threads run on while it does."""
    return _compile(function)


def vectorized(function: Function) -> Function:
    """For float arithmetic that may be reordered, and that never has to notice a NaN."""
    return _compile(function, fastmath=True, error_model="numpy")


def inlined(function: Function) -> Function:
    """A part of vectorised loops, which is compiled into each of them."""
    return cast(Function, numba.njit(inline="always")(function))
