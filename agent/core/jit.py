"""Loops compiled by numba, cached on disk, with their signatures intact for the type checker."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install with no writable home has nowhere to cache
        return cast(Function, numba.njit(**options)(function))


def compiled(function: Function) -> Function:
    return _compile(function)


def vectorized(function: Function) -> Function:
    """For float arithmetic that may be reordered, and that never has to notice a NaN."""
    return _compile(function, fastmath=True, error_model="numpy", nogil=True)
