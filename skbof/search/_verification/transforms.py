"""Robust estimation of the geometric transform between two images, and its inliers.

Matches are two arrays (m, 4) of keypoints (x, y, size, angle), one for each image, in descending
order of confidence.
"""

import math

import cv2
import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import LANES, full, load, pack_mask, popcount, reduce_add, round_up, where
from skbof._core.types import (
    BoolArray,
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    Shape,
    SimdVector,
)

MODELS = "similarity", "affine", "homography"
MIN_MATCHES = 4  # To estimate any of the models.
MAX_RANSAC_ITERATIONS = 200  # The input is a consensus set, so its inlier ratio is high.
MAX_HYPOTHESES = 96
# The maximum relative difference between the rotation and scale, as a complex number, of two
# consistent matches. It allows up to 30 degrees, or 50% in scale.
ROTATION_SCALE_TOLERANCE = 0.5
# Keypoint angles and sizes are noisy, and views are oblique. So the reprojection threshold of a
# single-match hypothesis grows by this fraction of the distance from that match.
RELATIVE_REPROJECTION_THRESHOLD = 0.3
GRID_SIZE = 8  # Cells per image side, in the grid that measures the spatial coverage of matches.
# The rows of the hypothesis table. The cosine and sine are multiplied by the scale.
_SOURCE_X, _SOURCE_Y, _TARGET_X, _TARGET_Y, _COS, _SIN = range(6)


@inline
def _test_inliers(
    table: Float32Array, i: int | np.int64, start: int, threshold: float
) -> SimdVector:
    """Return the inlier mask of `LANES` matches, under the similarity transform of match ``i``."""
    cos, sin = table[_COS, i], table[_SIN, i]
    squared_scale = cos * cos + sin * sin
    d_cos, d_sin = load(table, (_COS, start)) - cos, load(table, (_SIN, start)) - sin
    x = load(table, (_SOURCE_X, start)) - table[_SOURCE_X, i]
    y = load(table, (_SOURCE_Y, start)) - table[_SOURCE_Y, i]
    error_x = x * cos - y * sin - (load(table, (_TARGET_X, start)) - table[_TARGET_X, i])
    error_y = x * sin + y * cos - (load(table, (_TARGET_Y, start)) - table[_TARGET_Y, i])
    squared_threshold = (x * x + y * y) * RELATIVE_REPROJECTION_THRESHOLD**2 + threshold**2
    max_squared_error = squared_threshold * squared_scale
    is_consistent = d_cos * d_cos + d_sin * d_sin < squared_scale * ROTATION_SCALE_TOLERANCE**2
    return is_consistent & (error_x * error_x + error_y * error_y < max_squared_error)


@kernel
def _fill_consensus_mask(
    first: Float64Array, second: Float64Array, threshold: float, table: Float32Array, out: BoolArray
) -> None:
    """Write the largest consensus set's mask to ``out`` (m,). ``table`` is zeros (6, padded m)."""
    for i in range(len(first)):
        scale, rotation = second[i, 2] / first[i, 2], math.radians(second[i, 3] - first[i, 3])
        table[_SOURCE_X, i], table[_SOURCE_Y, i] = first[i, 0], first[i, 1]
        table[_TARGET_X, i], table[_TARGET_Y, i] = second[i, 0], second[i, 1]
        table[_COS, i], table[_SIN, i] = scale * math.cos(rotation), scale * math.sin(rotation)
    best_hypothesis = max_votes = np.int64(0)
    for i in range(min(len(first), MAX_HYPOTHESES)):
        votes = full(np.int32(0))
        for start in range(0, len(first), LANES):
            votes = where(_test_inliers(table, i, start, threshold), votes + 1, votes)
        if reduce_add(votes) > max_votes:
            best_hypothesis, max_votes = np.int64(i), reduce_add(votes)
    for start in range(0, len(first), LANES):
        inlier_bits = pack_mask(_test_inliers(table, best_hypothesis, start, threshold))
        for i in range(start, min(start + LANES, len(first))):
            out[i] = inlier_bits >> (i - start) & 1


def compute_consensus_mask(
    first: Float64Array, second: Float64Array, reprojection_threshold: float
) -> BoolArray:
    """Return the mask of the largest consensus set, over hypotheses from the top matches.

    A single match determines a translation, rotation and scale (Lowe 2004, section 7.3). So no
    random sampling is needed, and a low inlier ratio is tolerated. ``reprojection_threshold`` is in
    pixels of the first image.
    """
    mask = np.empty(len(first), bool)
    table = np.zeros((6, round_up(len(first))), np.float32)
    _fill_consensus_mask(
        as_readonly_contiguous(first, np.float64),
        as_readonly_contiguous(second, np.float64),
        float(reprojection_threshold),
        table,
        mask,
    )
    return mask


def estimate_transform(
    first: Float64Array, second: Float64Array, model: str, reprojection_threshold: float
) -> Float64Array | None:
    """Return the 3×3 matrix of ``model`` that RANSAC fits to the matches, or None on failure."""
    if len(first) < MIN_MATCHES:
        return None
    source = np.ascontiguousarray(first[:, :2])
    target = np.ascontiguousarray(second[:, :2])
    if model == "homography":
        rows, _ = cv2.findHomography(
            source, target, cv2.USAC_MAGSAC, reprojection_threshold, maxIters=MAX_RANSAC_ITERATIONS
        )
    else:
        estimate = cv2.estimateAffine2D if model == "affine" else cv2.estimateAffinePartial2D
        # These models are linear, so one refinement step nearly reaches the least-squares solution.
        rows, _ = estimate(
            source,
            target,
            None,
            cv2.RANSAC,
            reprojection_threshold,
            MAX_RANSAC_ITERATIONS,
            refineIters=1,
        )
    if rows is None:
        return None
    matrix = np.eye(3)
    matrix[: len(rows)] = rows
    return matrix


@inline
def _transform_keypoint(
    keypoint: Float64Array, matrix: Float64Array
) -> tuple[float, float, float, float]:
    """Return the x, y, size and angle of ``keypoint`` under the homography ``matrix``."""
    x, y, angle = keypoint[0], keypoint[1], math.radians(keypoint[3])
    w = matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2]
    u = (matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]) / w
    v = (matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]) / w
    du_dx, du_dy = (matrix[0, 0] - u * matrix[2, 0]) / w, (matrix[0, 1] - u * matrix[2, 1]) / w
    dv_dx, dv_dy = (matrix[1, 0] - v * matrix[2, 0]) / w, (matrix[1, 1] - v * matrix[2, 1]) / w
    # The angle is a gradient direction, so it transforms by the Jacobian's inverse transpose.
    cos, sin = math.cos(angle), math.sin(angle)
    angle = math.atan2(du_dx * sin - du_dy * cos, dv_dy * cos - dv_dx * sin)
    return u, v, keypoint[2] * math.sqrt(du_dx * dv_dy - du_dy * dv_dx), math.degrees(angle)


@kernel
def _transform_keypoints(keypoints: Float64Array, matrix: Float64Array, out: Float64Array) -> None:
    """Write ``keypoints`` (m, 4), transformed by ``matrix``, to ``out`` (m, 4)."""
    for i in range(len(keypoints)):
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = _transform_keypoint(keypoints[i], matrix)


def transform_keypoints(keypoints: Float64Array, matrix: Float64Array) -> Float64Array:
    """Apply the homography ``matrix`` to the coordinates, sizes and angles of ``keypoints``.

    The size is NaN where the Jacobian determinant is negative, as it is beyond the vanishing line.
    """
    out = np.empty(keypoints.shape)
    _transform_keypoints(
        as_readonly_contiguous(keypoints, np.float64),
        as_readonly_contiguous(matrix, np.float64),
        out,
    )
    return out


@kernel
def _fill_inlier_mask(
    first: Float64Array,
    second: Float64Array,
    matrix: Float64Array,
    threshold: float,
    out: BoolArray,
) -> None:
    """Write the inlier mask of ``matrix`` to ``out`` (m,)."""
    for i in range(len(first)):
        x, y, size, angle = _transform_keypoint(first[i], matrix)
        scale, rotation = second[i, 2] / size, math.radians(second[i, 3] - angle)
        squared_difference = scale * scale - 2 * scale * math.cos(rotation) + 1
        is_consistent = squared_difference < ROTATION_SCALE_TOLERANCE**2
        squared_error = (second[i, 0] - x) ** 2 + (second[i, 1] - y) ** 2
        out[i] = is_consistent & (squared_error < threshold**2)


def compute_inlier_mask(
    first: Float64Array,
    second: Float64Array,
    matrix: Float64Array | None,
    reprojection_threshold: float,
) -> BoolArray:
    """Return which matches are consistent with ``matrix`` in location, size and angle."""
    mask = np.zeros(len(first), bool)
    if matrix is not None:
        _fill_inlier_mask(
            as_readonly_contiguous(first, np.float64),
            as_readonly_contiguous(second, np.float64),
            as_readonly_contiguous(matrix, np.float64),
            float(reprojection_threshold),
            mask,
        )
    return mask


def estimate_scale(first: Float64Array, second: Float64Array) -> float:
    """Return the geometric mean of the keypoint size ratios, ``second`` over ``first``."""
    if not len(first):
        return 1.0
    return math.exp(np.log(second[:, 2] / first[:, 2]).sum() / len(first))


def count_unique_locations(keypoints: NumericArray) -> int:
    """Count the distinct (x, y) of ``keypoints``. One location may have several orientations."""
    xy = np.sort(keypoints[:, 0] + 1j * keypoints[:, 1])
    return len(xy) - int(np.count_nonzero(xy[1:] == xy[:-1]))


@kernel
def _assign_grid_cells(keypoints: Float64Array, shape: Shape, out: IntArray) -> int:
    """Write each keypoint's cell index to ``out`` (m,), and return the number of occupied cells."""
    occupied_bits = 0
    for i in range(len(keypoints)):
        column = min(int((keypoints[i, 0] + 0.5) * GRID_SIZE / shape[1]), GRID_SIZE - 1)
        row = min(int((keypoints[i, 1] + 0.5) * GRID_SIZE / shape[0]), GRID_SIZE - 1)
        out[i] = row * GRID_SIZE + column
        occupied_bits |= 1 << out[i]
    return popcount(occupied_bits)


def assign_grid_cells(keypoints: Float64Array, shape: Shape) -> tuple[IntArray, int]:
    """Return the grid cell index of each keypoint, and the number of occupied cells."""
    cells = np.empty(len(keypoints), np.int64)
    n_occupied = _assign_grid_cells(as_readonly_contiguous(keypoints, np.float64), shape, cells)
    return cells, n_occupied
