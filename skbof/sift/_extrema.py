"""Extrema of the difference of Gaussians (DoG), and their subpixel refinement.

See Lowe (2004), sections 3.1 and 4.
"""

from typing import NamedTuple

import numpy as np

from skbof._core.jit import inline
from skbof._core.simd import LANES, count_trailing_zeros, full, load, pack_mask, store
from skbof._core.types import Float32Array, IntArray, Shape, UInt8Array
from skbof.sift._buffers import Workspace
from skbof.sift._scale_space import N_SCALES, wrap_row_index

MAX_REFINEMENT_STEPS = 4  # Each moves by at most one sample along each axis.
# The rows that a refinement can read on each side of its initial row.
REFINEMENT_RADIUS = MAX_REFINEMENT_STEPS + 1
BORDER_WIDTH = REFINEMENT_RADIUS  # Pixels at the border of an octave that have no keypoints.
# Lowe moves to the next sample at an offset of 0.5, and the refinement then oscillates for an
# extremum about half-way between two samples or two octaves. So the offset that causes a step, and
# the largest final offset that is accepted, are both higher here.
STEP_OFFSET_THRESHOLD = 0.6
MAX_OFFSET = 0.8
# Refinement raises the contrast slightly. Samples below this fraction of the contrast threshold
# are not candidates.
PREFILTER_RATIO = 0.8
CENTER_INDEX = 13  # The flat index of a sample in its 3×3×3 neighbourhood.

# The columns of an array of extrema.
X = 0  # In pixels of the octave, as is Y.
Y = 1
FRACTIONAL_LEVEL = 2
LEVEL = 3  # Of the nearest sample.
CONTRAST = 4
INITIAL_ROW = 5  # The row at which the refinement started.
FIXED_ORIENTATION = 6  # In revolutions. Used only if the orientation is not estimated.
OCTAVE = 7
N_EXTREMUM_FIELDS = 8


class Thresholds(NamedTuple):
    """The lower bounds that an extremum must satisfy."""

    min_contrast: float
    # Isotropy is det(H) / trace(H)² of the spatial Hessian H. It is low on an edge (section 4.1).
    min_isotropy: float


@inline
def _find_candidates(
    dog: Float32Array, y: int, width: int, min_contrast: float, candidates: IntArray
) -> int:
    """Write the (level, x) of the 6-neighbour extrema of row ``y``, and return their count."""
    row_above = wrap_row_index(dog, y - 1)
    row = wrap_row_index(dog, y)
    row_below = wrap_row_index(dog, y + 1)
    threshold = PREFILTER_RATIO * min_contrast
    count = 0
    for level in range(1, N_SCALES + 1):
        for x in range(0, width - BORDER_WIDTH, LANES):
            value = load(dog, (level, row, x))
            finer, coarser = load(dog, (level - 1, row, x)), load(dog, (level + 1, row, x))
            up, down = load(dog, (level, row_above, x)), load(dog, (level, row_below, x))
            left, right = load(dog, (level, row, x - 1)), load(dog, (level, row, x + 1))
            upper = max(max(max(finer, coarser), max(up, down)), max(max(left, right), threshold))
            lower = min(min(min(finer, coarser), min(up, down)), min(min(left, right), -threshold))
            lane_mask = pack_mask((value >= upper) | (value <= lower))
            while lane_mask:
                column = x + count_trailing_zeros(lane_mask)
                lane_mask &= lane_mask - 1
                candidates[count, 0], candidates[count, 1] = level, column
                count += BORDER_WIDTH <= column < width - BORDER_WIDTH
    return count


@inline
def _get_sample(dog: Float32Array, level: int, y: int, x: int) -> float:
    return dog[np.uint64(level), np.uint64(wrap_row_index(dog, y)), np.uint64(x)]


@inline
def _is_extremum(dog: Float32Array, level: int, y: int, x: int) -> bool:
    """Compare a sample with its 26 neighbours. A tie goes to the lowest flat index."""
    value = _get_sample(dog, level, y, x)
    sign = np.float32(1 if value > 0 else -1)
    greater_mask = equal_mask = 0
    # Each load has four lanes, of which the first three are in the neighbourhood.
    for i in range(3):
        for j in range(3):
            neighbors = load(dog, (level + i - 1, wrap_row_index(dog, y + j - 1), x - 1), 4)
            greater_mask |= pack_mask(neighbors * sign > abs(value)) & 0b111
            equal_mask |= (pack_mask(neighbors == value) & 0b111) << (9 * i + 3 * j)
    return (greater_mask == 0) & (count_trailing_zeros(equal_mask) == CENTER_INDEX)


@inline
def _fit_quadratic(
    dog: Float32Array, level: int, y: int, x: int
) -> tuple[float, float, float, float, float]:
    """Return the offset (x, y, level) of the interpolated extremum, its contrast and isotropy."""

    def get_value(ds: int, dy: int, dx: int) -> np.float64:
        return np.float64(_get_sample(dog, level + ds, y + dy, x + dx))

    value = get_value(0, 0, 0)
    left, right = get_value(0, 0, -1), get_value(0, 0, 1)
    up, down = get_value(0, -1, 0), get_value(0, 1, 0)
    finer, coarser = get_value(-1, 0, 0), get_value(1, 0, 0)
    # The gradient and the Hessian, by central differences. The scale axis is s.
    gx, gy, gs = (right - left) / 2, (down - up) / 2, (coarser - finer) / 2
    xx, yy, ss = right + left - 2 * value, down + up - 2 * value, coarser + finer - 2 * value
    xy = (get_value(0, 1, 1) - get_value(0, 1, -1) - get_value(0, -1, 1) + get_value(0, -1, -1)) / 4
    xs = (get_value(1, 0, 1) - get_value(1, 0, -1) - get_value(-1, 0, 1) + get_value(-1, 0, -1)) / 4
    ys = (get_value(1, 1, 0) - get_value(1, -1, 0) - get_value(-1, 1, 0) + get_value(-1, -1, 0)) / 4
    # Equation 3, solved with the cofactors of the Hessian.
    cxx, cyy, css = yy * ss - ys * ys, xx * ss - xs * xs, xx * yy - xy * xy
    cxy, cxs, cys = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys
    determinant = xx * cxx + xy * cxy + xs * cxs
    factor = -1 / determinant
    dx = factor * (cxx * gx + cxy * gy + cxs * gs)
    dy = factor * (cxy * gx + cyy * gy + cys * gs)
    ds = factor * (cxs * gx + cys * gy + css * gs)
    contrast = abs(value + (gx * dx + gy * dy + gs * ds) / 2)
    isotropy = css / ((xx + yy) * (xx + yy))
    return dx, dy, ds, contrast, isotropy


@inline
def _step_index(index: int, offset: float, min_index: int, max_index: int) -> int:
    """Move ``index`` by one in the direction of a large ``offset``, and clamp the result."""
    next_index = index + (offset > STEP_OFFSET_THRESHOLD) - (offset < -STEP_OFFSET_THRESHOLD)
    return min(max(next_index, min_index), max_index)


@inline
def _refine_extremum(
    dog: Float32Array,
    level: int,
    y: int,
    x: int,
    shape: Shape,
    thresholds: Thresholds,
    visited: UInt8Array,
    out: Float32Array,
) -> bool:
    """Write the subpixel extremum near a sample to ``out``, and return whether it is accepted.

    Two refinements can end at the same sample. ``visited`` rejects the second as a duplicate.
    """
    height, width = shape
    out[INITIAL_ROW] = y
    for n_steps in range(MAX_REFINEMENT_STEPS + 1):
        dx, dy, ds, contrast, isotropy = _fit_quadratic(dog, level, y, x)
        next_x = _step_index(x, dx, BORDER_WIDTH, width - 1 - BORDER_WIDTH)
        next_y = _step_index(y, dy, BORDER_WIDTH, height - 1 - BORDER_WIDTH)
        next_level = _step_index(level, ds, 1, N_SCALES)
        if n_steps == MAX_REFINEMENT_STEPS or (next_x == x) & (next_y == y) & (next_level == level):
            break
        x, y, level = next_x, next_y, next_level
    out[X], out[Y], out[FRACTIONAL_LEVEL] = x + dx, y + dy, level + ds
    out[LEVEL], out[CONTRAST] = level, contrast
    visited_levels = visited[wrap_row_index(visited, y), x]
    visited[wrap_row_index(visited, y), x] = visited_levels | 1 << level
    is_new = visited_levels >> level & 1 == 0
    # A singular Hessian gives infinite or NaN offsets, which fail this comparison.
    has_converged = (abs(dx) < MAX_OFFSET) & (abs(dy) < MAX_OFFSET) & (abs(ds) < MAX_OFFSET)
    is_stable = (contrast >= thresholds.min_contrast) & (isotropy > thresholds.min_isotropy)
    return has_converged & is_stable & is_new


@inline
def detect_row_extrema(
    y: int,
    shape: Shape,
    thresholds: Thresholds,
    workspace: Workspace,
    extrema: Float32Array,
    count: np.int64,
) -> np.int64:
    """Append the extrema of row ``y`` to ``extrema[:count]``, and return the new count.

    Extrema beyond the capacity ``len(extrema)`` are dropped.
    """
    dog, candidates, visited = workspace.dog, workspace.candidates, workspace.visited
    height, width = shape
    for x in range(0, width, LANES):
        store(visited, (wrap_row_index(visited, y + MAX_REFINEMENT_STEPS), x), full(np.uint8(0)))
    if BORDER_WIDTH <= y < height - BORDER_WIDTH:
        for i in range(_find_candidates(dog, y, width, thresholds.min_contrast, candidates)):
            level, x = candidates[i, 0], candidates[i, 1]
            if _is_extremum(dog, level, y, x) and count < len(extrema):
                out = extrema[count]
                count += _refine_extremum(dog, level, y, x, shape, thresholds, visited, out)
    return count
