"""Argument checks. Each raises ValueError, and runs before anything is changed."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, (int, Integral)) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number(name: str, value: object, most: float = math.inf) -> float:
    if not isinstance(value, (float, Real)) or not 0 <= float(value) <= most or value == math.inf:
        raise ValueError(f"{name} must be a finite number from 0 to {most}, not {value!r}")
    return float(value)


def integers(name: str, values: ArrayLike) -> np.ndarray:
    return _vector(name, values, "iu", np.int64, "whole numbers")


def reals(name: str, values: ArrayLike) -> np.ndarray:
    return _vector(name, values, "fiu", np.float64, "numbers")


def flags(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype != bool and not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must hold only True and False, or 0 and 1")
    return _vector(name, array, "biuf", np.bool_, "booleans")


def blank_frame(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    try:
        blank = np.zeros(shape, dtype)
    except TypeError as error:
        raise ValueError(f"bad frame_shape or dtype: {error}") from None
    if blank.dtype.kind not in "biufc" or not blank.size:
        raise ValueError(f"frames must hold at least one number, not {blank.dtype} {blank.shape}")
    return blank


def extras(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    try:
        return {str(name): blank_frame(*field) for name, field in fields.items()}
    except (TypeError, AttributeError):
        raise ValueError("extras must be a dict of name: (shape, dtype)") from None


def frames(values: ArrayLike, envs: int, blank: np.ndarray) -> np.ndarray:
    array, shape = np.asarray(values), (envs, *blank.shape)
    if array.shape != shape or array.dtype != blank.dtype:
        raise ValueError(f"frame must be {blank.dtype} {shape}, not {array.dtype} {array.shape}")
    if array.dtype.kind in "fc" and not np.isfinite(array).all():
        raise ValueError("frame must be finite")
    return array


def cast(name: str, values: ArrayLike, count: int, blank: np.ndarray) -> np.ndarray:
    """`count` values like `blank`. Floats may be rounded, and nothing else may change."""
    array, shape = np.asarray(values), (count, *blank.shape)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be {blank.dtype} {shape}, not {array.dtype} {array.shape}")
    with np.errstate(all="ignore"):
        typed = np.ascontiguousarray(array, blank.dtype)
    if not (np.isfinite(typed) if blank.dtype.kind == "f" else typed == array).all():
        raise ValueError(f"{name} must be finite, and fit in {blank.dtype}")
    return typed


def _vector(name: str, values: ArrayLike, kinds: str, dtype: type, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim > 1 or (array.dtype.kind not in kinds and array.size):
        raise ValueError(f"{name} must be a vector of {what}, not {array.dtype} {array.shape}")
    return np.ascontiguousarray(array, dtype)
