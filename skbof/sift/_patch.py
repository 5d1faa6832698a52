"""Sampling of the gradients around a keypoint, on a grid that is scaled and rotated with it.

The grid has the same sample count at every scale. So each keypoint has the same cost, a grid line
fills one SIMD vector, and the pooling weights are constants.

The u axis of the grid points along the keypoint's orientation, and the v axis is perpendicular to
it. Samples are stored in the order (u, v).
"""

from typing import NamedTuple

import numpy as np

from skbof._core.gradients import compute_orientation
from skbof._core.jit import inline
from skbof._core.simd import (
    LANES,
    concatenate,
    convert,
    deinterleave,
    floor,
    fma,
    full,
    load,
    round_up,
    sqrt,
    store,
    where,
)
from skbof._core.types import Float32Array, IntArray, SimdVector
from skbof.sift._scale_space import Octave, wrap_row_index

GRID_SIZE = LANES  # Gradients along each axis.
# The coordinate of each gradient along one axis, relative to the keypoint.
GRID_OFFSETS = (np.arange(GRID_SIZE) - (GRID_SIZE - 1) / 2).astype(np.float32)
# A gradient is computed from the intensities at the four corners of its grid square.
N_CORNERS = round_up((GRID_SIZE + 1) ** 2)
CORNER_U, CORNER_V = (
    np.resize(axis - GRID_SIZE / 2, N_CORNERS).astype(np.float32)
    for axis in np.indices([GRID_SIZE + 1] * 2)
)
# The fields of the patch buffer, each a row of `N_CORNERS` values.
MAGNITUDE = 0
ORIENTATION = 1  # In revolutions, clockwise from the u axis.
INTENSITY = 2
X_FRACTION = 3
Y_FRACTION = 4
NEIGHBOR_PIXELS = 5  # The 2×2 pixels around each corner, which take four rows.
N_PATCH_FIELDS = NEIGHBOR_PIXELS + 4


class PatchTransform(NamedTuple):
    """The similarity transform from grid coordinates (u, v) to pixels of an octave."""

    center_x: np.float32
    center_y: np.float32
    # The displacement of a unit step along the u axis.
    step_x: np.float32
    step_y: np.float32


@inline
def _transform_points(
    transform: PatchTransform, u: SimdVector, v: SimdVector
) -> tuple[SimdVector, SimdVector]:
    x = fma(u, transform.step_x, fma(v, -transform.step_y, transform.center_x))
    y = fma(u, transform.step_y, fma(v, transform.step_x, transform.center_y))
    return x, y


@inline
def _clamp_coordinates(coordinates: SimdVector, length: int) -> SimdVector:
    return min(max(coordinates, full(np.float32(0))), full(np.float32(length - 1)))


@inline
def _sample_corners(
    ring_buffer: Float32Array,
    octave: Octave,
    transform: PatchTransform,
    patch: Float32Array,
    indices: IntArray,
) -> None:
    """Fill the `INTENSITY` field of ``patch`` by bilinear interpolation.

    Addresses, loads and interpolation have separate loops, so that no scattered load stalls.
    """
    row_stride = ring_buffer.shape[1]
    for i in range(0, N_CORNERS, LANES):
        x, y = _transform_points(transform, load(CORNER_U, i), load(CORNER_V, i))
        x, y = _clamp_coordinates(x, octave.width), _clamp_coordinates(y, octave.height)
        left, top = min(floor(x), octave.width - 2), min(floor(y), octave.height - 2)
        store(patch, (X_FRACTION, i), x - left)
        store(patch, (Y_FRACTION, i), y - top)
        column, row = convert(left, np.int32), convert(top, np.int32) + octave.row_offset
        store(indices, (0, i), wrap_row_index(ring_buffer, row) * row_stride + column)
        store(indices, (1, i), wrap_row_index(ring_buffer, row + 1) * row_stride + column)
    for i in range(N_CORNERS):
        top_pair = load(ring_buffer, (0, indices[0, i]), 2)
        bottom_pair = load(ring_buffer, (0, indices[1, i]), 2)
        store(patch, (NEIGHBOR_PIXELS, 4 * i), concatenate(top_pair, bottom_pair))
    for i in range(0, N_CORNERS, LANES):
        neighbors = load(patch, (NEIGHBOR_PIXELS, 4 * i), 64)
        top_left, top_right, bottom_left, bottom_right = deinterleave(neighbors, 4)
        x_fraction = load(patch, (X_FRACTION, i))
        top_value = fma(top_right - top_left, x_fraction, top_left)
        bottom_value = fma(bottom_right - bottom_left, x_fraction, bottom_left)
        intensity = fma(bottom_value - top_value, load(patch, (Y_FRACTION, i)), top_value)
        store(patch, (INTENSITY, i), intensity)


@inline
def sample_gradients(
    ring_buffer: Float32Array,
    octave: Octave,
    transform: PatchTransform,
    patch: Float32Array,
    indices: IntArray,
) -> None:
    """Fill the `MAGNITUDE` and `ORIENTATION` of ``patch`` from the ring buffer of one level.

    A gradient outside ``octave`` has magnitude 0.
    """
    _sample_corners(ring_buffer, octave, transform, patch, indices)
    for u in range(GRID_SIZE):
        start, next_start = u * (GRID_SIZE + 1), (u + 1) * (GRID_SIZE + 1)
        diagonal = load(patch, (INTENSITY, next_start + 1)) - load(patch, (INTENSITY, start))
        antidiagonal = load(patch, (INTENSITY, next_start)) - load(patch, (INTENSITY, start + 1))
        gu, gv = diagonal + antidiagonal, diagonal - antidiagonal
        x, y = _transform_points(transform, GRID_OFFSETS[u], load(GRID_OFFSETS, 0))
        is_inside = min(min(x, octave.width - 1 - x), min(y, octave.height - 1 - y)) > 0.5
        store(patch, (MAGNITUDE, u * GRID_SIZE), where(is_inside, sqrt(fma(gu, gu, gv * gv)), 0))
        store(patch, (ORIENTATION, u * GRID_SIZE), compute_orientation(gu, gv))
