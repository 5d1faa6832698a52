"""Photometric alignment: a global colour mapping from one aligned image to another.

The mapping is linear in a basis of piecewise linear functions: one curve for each of red, green
and blue, and one of hue that is weighted by chroma. That spans tone curves, channel mixing,
conversion to grey, and changes of hue and saturation.
"""

from typing import Any, NamedTuple

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.types import BoolArray, Float32Array, Float64Array, IntArray

KNOT_COUNT = 13  # Of each curve.
CURVE_COUNT = 4
BLOCK_SIDE = 4  # The fit uses block means, which are robust to blur and compression.
MAX_SAMPLE_COUNT = 1500
# The robust fit takes its scale from this quantile of the errors. A change to a fraction of the
# samples below 1 - INLIER_QUANTILE is an outlier, and remains in the residual.
INLIER_QUANTILE = 0.9
ITERATION_COUNT = 2
MAX_IDENTITY_CHANGE = 2  # A mapping that changes no sample by this many levels is skipped.


type _Knot = tuple[np.uint32, Any, Any]  # An index, and two float32 weights.


class ColorMapping(NamedTuple):
    """A fitted mapping."""

    coefficients: Float32Array | None  # (d, 3): of the change in RGB. None is the identity.
    error: float  # The mean absolute residual of the fit.


def fit_robust_regression(
    features: Float32Array, targets: Float32Array, penalty: Float64Array
) -> Float32Array:
    """Return coefficients (d, k) for ``features`` (n, d) and ``targets`` (n, k), in grey levels.

    This is iteratively reweighted least squares with Tukey's biweight, started from coefficients
    of zero, and regularised by the quadratic form ``penalty`` (d, d).
    """
    errors = np.einsum("ij,ij->i", targets, targets)
    rank = int(INLIER_QUANTILE * len(errors))
    cutoff = 9 * (np.partition(errors, rank)[rank] + 1)  # Three times the scale, squared.
    for _ in range(ITERATION_COUNT):
        root_weights = np.maximum(1 - errors / cutoff, 0)[:, None]
        weighted = features * root_weights
        gram = weighted.T @ weighted  # BLAS computes only half of a symmetric product.
        solution = np.linalg.solve(gram + penalty, weighted.T @ (targets * root_weights))
        coefficients = solution.astype(np.float32)
        residuals = targets - features @ coefficients
        errors = np.einsum("ij,ij->i", residuals, residuals)
    return coefficients


@inline
def _locate_knot(curve: int, value: float, amplitude: float | np.float32) -> _Knot:
    """Return the index of the knot below ``value`` (0 to 1), its weight, and that of the next."""
    position = np.float32(value) * np.float32(KNOT_COUNT - 1)
    knot = min(max(int(position), 0), KNOT_COUNT - 2)
    upper_weight = (position - np.float32(knot)) * amplitude
    return np.uint32(curve * KNOT_COUNT + knot), amplitude - upper_weight, upper_weight


@inline
def _evaluate_basis(planes: Float32Array, y: int, x: int) -> tuple[_Knot, ...]:
    """Return the nonzero basis functions of each curve at one pixel, as `_locate_knot` does."""
    scale, one = np.float32(1 / 255), np.float32(1)
    red, green, blue = planes[0, y, x] * scale, planes[1, y, x] * scale, planes[2, y, x] * scale
    maximum = max(red, green, blue)
    chroma = maximum - min(red, green, blue)
    if maximum == red:
        hue = green - blue + chroma
    elif maximum == green:
        hue = blue - red + np.float32(3) * chroma
    else:
        hue = red - green + np.float32(5) * chroma
    return (
        _locate_knot(0, red, one),
        _locate_knot(1, green, one),
        _locate_knot(2, blue, one),
        _locate_knot(3, hue / (np.float32(6) * chroma + np.float32(1e-6)), chroma),
    )


@kernel
def _average_blocks(
    source: Float32Array,
    target: Float32Array,
    corners: IntArray,
    features: Float32Array,
    differences: Float32Array,
) -> None:
    """Add the means over the blocks at ``corners`` (n, 2), which are rows and columns.

    ``features`` (n, d) accumulates the means of the basis functions of ``source`` (3, h, w), and
    ``differences`` (n, 3) the means of ``target - source``.
    """
    weight = np.float32(1 / BLOCK_SIDE**2)
    for i in range(len(corners)):
        for y in range(corners[i, 0], corners[i, 0] + BLOCK_SIDE):
            for x in range(corners[i, 1], corners[i, 1] + BLOCK_SIDE):
                for knot, lower_weight, upper_weight in _evaluate_basis(source, y, x):
                    features[i, knot] += lower_weight * weight
                    features[i, knot + 1] += upper_weight * weight
                for channel in range(3):
                    change = target[channel, y, x] - source[channel, y, x]
                    differences[i, channel] += change * weight


@kernel
def _apply_mapping(source: Float32Array, coefficients: Float32Array, out: Float32Array) -> None:
    """Write to ``out`` (3, h, w) the source plus the change that ``coefficients`` (d, 3) give."""
    for y in range(source.shape[1]):
        for x in range(source.shape[2]):
            red, green, blue = source[0, y, x], source[1, y, x], source[2, y, x]
            for knot, lower, upper in _evaluate_basis(source, y, x):
                red += lower * coefficients[knot, 0] + upper * coefficients[knot + 1, 0]
                green += lower * coefficients[knot, 1] + upper * coefficients[knot + 1, 1]
                blue += lower * coefficients[knot, 2] + upper * coefficients[knot + 1, 2]
            out[0, y, x] = min(max(red, np.float32(0)), np.float32(255))
            out[1, y, x] = min(max(green, np.float32(0)), np.float32(255))
            out[2, y, x] = min(max(blue, np.float32(0)), np.float32(255))


def _make_penalty() -> Float64Array:
    """Penalise curvature, so that curves extrapolate linearly to colours that are not sampled."""
    second_differences = np.diff(np.eye(KNOT_COUNT), 2, axis=0)
    curvature = np.kron(np.eye(CURVE_COUNT), second_differences.T @ second_differences)
    ridge = np.repeat([1e-4, 1e-4, 1e-4, 1e-2], KNOT_COUNT)
    return np.asarray(0.05 * curvature + np.diag(ridge))


_PENALTY = _make_penalty()


def sample_indices(mask: BoolArray) -> IntArray:
    """Return the flat indices of at most `MAX_SAMPLE_COUNT` evenly spaced True entries."""
    indices = np.flatnonzero(mask)
    count = min(len(indices), MAX_SAMPLE_COUNT)
    return indices[np.linspace(0, len(indices) - 1, count).astype(np.intp)]


def find_block_corners(valid: BoolArray) -> IntArray:
    """Return the first row and column (n, 2) of a sample of blocks whose corners are valid."""
    first = slice(0, max(valid.shape[0] - BLOCK_SIDE + 1, 0), BLOCK_SIDE)
    rows = valid[first] & valid[BLOCK_SIDE - 1 :: BLOCK_SIDE]
    first = slice(0, max(valid.shape[1] - BLOCK_SIDE + 1, 0), BLOCK_SIDE)
    blocks = rows[:, first] & rows[:, BLOCK_SIDE - 1 :: BLOCK_SIDE]
    return BLOCK_SIDE * np.column_stack(np.divmod(sample_indices(blocks), blocks.shape[1] or 1))


def fit_color_mapping(
    source: Float32Array, target: Float32Array, corners: IntArray
) -> ColorMapping:
    """Fit the mapping between RGB planes (3, h, w) on the blocks at ``corners``."""
    features = np.zeros((len(corners), CURVE_COUNT * KNOT_COUNT), np.float32)
    differences = np.zeros((len(corners), 3), np.float32)
    _average_blocks(
        as_readonly_contiguous(source),
        as_readonly_contiguous(target),
        as_readonly_contiguous(corners),
        features,
        differences,
    )
    coefficients = fit_robust_regression(features, differences, _PENALTY)
    changes = features @ coefficients
    error = float(np.abs(differences - changes).mean())
    is_identity = np.abs(changes).max() < MAX_IDENTITY_CHANGE
    return ColorMapping(None if is_identity else coefficients, error)


def apply_color_mapping(source: Float32Array, mapping: ColorMapping) -> Float32Array:
    """Apply ``mapping`` to the RGB planes ``source`` (3, h, w)."""
    if mapping.coefficients is None:
        return source
    mapped = np.empty_like(source)
    _apply_mapping(
        as_readonly_contiguous(source), as_readonly_contiguous(mapping.coefficients), mapped
    )
    return mapped
