"""Trilinear pooling of a keypoint's gradients into cell histograms (Lowe 2004, section 6.1)."""

import numpy as np

from skbof._core.jit import inline
from skbof._core.simd import LANES, concatenate, floor, fma, full, load, store, transpose, where
from skbof._core.types import Float32Array, SimdVector
from skbof._images.dense_grid import N_CELLS
from skbof.sift._descriptor import N_ORIENTATIONS
from skbof.sift._patch import GRID_OFFSETS, GRID_SIZE, INTENSITY, MAGNITUDE, ORIENTATION

CELL_WIDTH = 3  # In units of the keypoint's sigma.
# The spacing of the sampling grid, in the same units. A gradient is interpolated between the
# nearest cells, so the grid extends half a cell beyond them on each side.
DESCRIPTOR_SPACING = CELL_WIDTH * (N_CELLS + 1) / GRID_SIZE
CELL_ROW_LENGTH = N_CELLS * N_ORIENTATIONS  # Descriptor entries in one row of cells.
# Fields of the patch buffer. The votes overwrite the gradients from which they are computed.
LOWER_BIN = ORIENTATION
LOWER_WEIGHT = MAGNITUDE
UPPER_WEIGHT = INTENSITY


def _make_pooling_weights() -> Float32Array:
    """Return the linear interpolation weights (N_CELLS, GRID_SIZE) times the Gaussian window."""
    offsets = GRID_OFFSETS * DESCRIPTOR_SPACING / CELL_WIDTH
    cell_centers = np.arange(N_CELLS)[:, None] - (N_CELLS - 1) / 2
    interpolation_weights = (1 - abs(offsets - cell_centers)).clip(0)
    window = np.exp(-0.5 * (offsets / (N_CELLS / 2)) ** 2)
    weights = interpolation_weights * window
    return (weights / weights.sum(axis=1).max()).astype(np.float32)


POOLING_WEIGHTS = _make_pooling_weights()


@inline
def _interpolate_orientations(patch: Float32Array) -> None:
    """Split each magnitude between the two nearest orientation bins, ordered anticlockwise."""
    for i in range(0, GRID_SIZE * GRID_SIZE, LANES):
        fractional_bin = load(patch, (ORIENTATION, i)) * -N_ORIENTATIONS
        lower_bin = floor(fractional_bin)
        magnitude = load(patch, (MAGNITUDE, i))
        upper_weight = magnitude * (fractional_bin - lower_bin)
        store(patch, (LOWER_BIN, i), where(lower_bin < 0, lower_bin + N_ORIENTATIONS, lower_bin))
        store(patch, (LOWER_WEIGHT, i), magnitude - upper_weight)
        store(patch, (UPPER_WEIGHT, i), upper_weight)


@inline
def _pool_along_u(patch: Float32Array, partial_sums: Float32Array) -> None:
    """Pool along the u axis, into one row of ``partial_sums`` per cell column and orientation."""
    for orientation in range(N_ORIENTATIONS):
        previous_orientation = (orientation - 1) % N_ORIENTATIONS
        sum0 = sum1 = sum2 = sum3 = full(np.float32(0))
        for u in range(GRID_SIZE):
            start = u * GRID_SIZE
            lower_bins = load(patch, (LOWER_BIN, start))
            votes = where(lower_bins == previous_orientation, load(patch, (UPPER_WEIGHT, start)), 0)
            votes = where(lower_bins == orientation, load(patch, (LOWER_WEIGHT, start)), votes)
            sum0 = fma(votes, POOLING_WEIGHTS[0, u], sum0)
            sum1 = fma(votes, POOLING_WEIGHTS[1, u], sum1)
            sum2 = fma(votes, POOLING_WEIGHTS[2, u], sum2)
            sum3 = fma(votes, POOLING_WEIGHTS[3, u], sum3)
        store(partial_sums, (orientation, 0), sum0)
        store(partial_sums, (N_ORIENTATIONS + orientation, 0), sum1)
        store(partial_sums, (2 * N_ORIENTATIONS + orientation, 0), sum2)
        store(partial_sums, (3 * N_ORIENTATIONS + orientation, 0), sum3)


@inline
def compute_cell_histograms(
    patch: Float32Array, partial_sums: Float32Array, transposed_sums: Float32Array
) -> SimdVector:
    """Return the cell histograms of ``patch`` as one vector, in descriptor order."""
    _interpolate_orientations(patch)
    _pool_along_u(patch, partial_sums)
    for start in range(0, CELL_ROW_LENGTH, LANES):
        transpose(partial_sums, (start, 0), transposed_sums, (0, start))
    row0 = row1 = row2 = row3 = full(np.float32(0), CELL_ROW_LENGTH)
    for v in range(GRID_SIZE):
        sums = load(transposed_sums, (v, 0), CELL_ROW_LENGTH)
        row0 = fma(sums, POOLING_WEIGHTS[0, v], row0)
        row1 = fma(sums, POOLING_WEIGHTS[1, v], row1)
        row2 = fma(sums, POOLING_WEIGHTS[2, v], row2)
        row3 = fma(sums, POOLING_WEIGHTS[3, v], row3)
    return concatenate(concatenate(row0, row1), concatenate(row2, row3))
