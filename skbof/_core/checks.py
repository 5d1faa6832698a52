"""Parameter validation and size limits. Each error names the parameter and its valid values."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_INTEGER = 2**31 - 1
MAX_OUTPUT_BYTES = 32 * 2**30
# Outside this range, a squared difference underflows or overflows float32.
MIN_PEAK_MAGNITUDE = 1e-12
MAX_PEAK_MAGNITUDE = 1e15


def _is_number(value: object, number_type: type) -> bool:
    return type(value) is int or (isinstance(value, number_type) and not isinstance(value, bool))


def check_int(name: str, value: Any, low: int = 1, high: int = MAX_INTEGER) -> int:
    """Validate that ``value`` is an integer in ``[low, high]``, and return it."""
    if not _is_number(value, Integral) or not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high:,}, got {value!r}.")
    return int(value)


def check_real(name: str, value: Any, low: float = 0, *, strict: bool = False) -> float:
    """Validate that ``value`` is finite and ``>= low`` (``> low`` if ``strict``), and return it."""
    if not _is_number(value, Real) or not low <= value < math.inf or (strict and value == low):
        constraint = f"above {low}" if strict else f"of at least {low}"
        raise ValueError(f"{name} must be a finite number {constraint}, got {value!r}.")
    return float(value)


def check_fraction(name: str, value: Any) -> float:
    """Validate that ``value`` is a number in ``[0, 1]``, and return it."""
    if check_real(name, value) > 1:
        raise ValueError(f"{name} must be a number from 0 to 1, got {value!r}.")
    return float(value)


def check_bool(name: str, value: object) -> bool:
    """Validate that ``value`` is a Python or NumPy boolean, and return it."""
    if not isinstance(value, (bool, np.bool_)):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def check_option[Option](name: str, value: Option, options: Sequence[str | None]) -> Option:
    """Validate that ``value`` is one of ``options``, and return it."""
    if not (value is None or isinstance(value, str)) or value not in options:
        valid_options = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {valid_options}, got {value!r}.")
    return value


def is_auto(value: object) -> bool:
    """Return whether ``value`` is "auto". For an array, ``==`` alone would compare elementwise."""
    return isinstance(value, str) and value == "auto"


def as_tuple(value: object) -> tuple[Any, ...]:
    """Convert a tuple, list, range or array to a tuple. Return ``()`` for any other type."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(value) if isinstance(value, (tuple, list, range)) else ()


def check_shape(name: str, value: object) -> tuple[int, int]:
    """Validate that ``value`` is a (height, width) of positive integers, and return it."""
    shape = as_tuple(value)
    if len(shape) != 2:
        raise ValueError(f"{name} must be (height, width), two integers, got {value!r}.")
    return check_int(f"{name}[0]", shape[0]), check_int(f"{name}[1]", shape[1])


def check_output_size(shape: tuple[int, ...], itemsize: int, hint: str) -> None:
    """Raise if an output array would exceed `MAX_OUTPUT_BYTES`. Call it before computing one.

    ``hint`` ends the error message, and tells the user how to reduce the size.
    """
    n_bytes = math.prod(map(int, shape)) * itemsize
    if n_bytes > MAX_OUTPUT_BYTES:
        raise ValueError(
            f"The output would have shape {tuple(map(int, shape))} and require "
            f"{n_bytes / 2**30:,.0f} GiB; the limit is {MAX_OUTPUT_BYTES // 2**30} GiB. {hint}"
        )
