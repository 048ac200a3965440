"""Validators for deserialized values. Compiled kernels do not check the sizes and indices that they receive."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pohlang.numerics.types import Floats, Ints

# Nested dicts, lists, numbers, strings and numpy arrays.
type SerializedDict = Mapping[str, Any]


def require_valid(condition: object) -> None:
    if not condition:
        raise ValueError("a serialized value is inconsistent with the others")


def require_array(value: Any, dtype_kinds: str, *shape: int | None) -> np.ndarray:
    """Return `value` if its dtype has one of `dtype_kinds` and it has `shape`, in which None matches any length."""
    require_valid(isinstance(value, np.ndarray) and value.dtype.kind in dtype_kinds and value.ndim == len(shape))
    require_valid(all(expected in (None, actual) for expected, actual in zip(shape, value.shape, strict=True)))
    return value


def require_finite_floats(value: Any, *shape: int | None) -> Floats:
    require_valid(np.isfinite(require_array(value, "f", *shape)).all())
    return np.ascontiguousarray(value, np.float64)


def require_indices(value: Any, length: int) -> Ints:
    """Return `value` if it is a vector of indices into an array of that `length`."""
    require_valid(require_array(value, "i", None).min(initial=0) >= 0 and value.max(initial=-1) < length)
    return value


def require_non_negative(value: Any) -> float:
    require_valid(isinstance(value, int | float) and 0 <= value < math.inf)
    return float(value)


def require_positive(value: Any) -> float:
    require_valid(require_non_negative(value))
    return float(value)


def require_int(value: Any, maximum: int) -> int:
    require_valid(isinstance(value, int | np.integer) and 0 <= value <= maximum)
    return int(value)


def require_strings(value: Any) -> tuple[str, ...]:
    require_valid(isinstance(value, list | tuple) and set(map(type, value)) <= {str})
    return tuple(value)
