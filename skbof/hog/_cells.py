"""Cell histograms with hard binning: each pixel votes for one bin of one cell.

Votes are first pooled vertically, with one pixel per SIMD lane. The result is transposed, and
pooled horizontally with one orientation per lane.
"""

import functools

import numpy as np

from skbof._core.gradients import EPSILON
from skbof._core.jit import allocate_aligned_buffers, as_readonly_contiguous, inline, kernel
from skbof._core.ring_buffer import (
    STRIP_WIDTH,
    compute_gradient,
    fill_ring_buffer,
    get_ring_buffer_spec,
    locate_neighbor_rows,
)
from skbof._core.simd import (
    HAS_AVX512,
    LANES,
    borrow,
    convert,
    fma,
    full,
    load,
    round_up,
    store,
    store_clipped,
    transpose,
    view,
    where,
)
from skbof._core.types import Buffers, Float32Array, ImageStack, IntArray, Shape, SimdVector

BIN_BATCH_SIZE = 3
SIGN_MASK = -(2**31)  # The sign bit of a float32, as an int32.


@functools.lru_cache(maxsize=64)
def _compute_edge_cotangents(n_bins: int) -> Float32Array:
    """Return the cotangent of each bin edge in the first quadrant, as (edges, 2) summands."""
    edge_angles = np.arange(1, (n_bins + 1) // 2) * np.pi / n_bins
    is_diagonal = np.isclose(edge_angles, np.pi / 4, rtol=1e-12, atol=0)
    cotangents = np.where(is_diagonal, 1, 1 / np.tan(edge_angles))
    # The sum of two float32 values is precise enough to bin every 16-bit gradient correctly.
    high_parts = cotangents.astype(np.float32)
    low_parts = cotangents - high_parts
    return as_readonly_contiguous(np.column_stack([high_parts, low_parts]), np.float32)


@inline
def _compute_bin_indices(
    gx: SimdVector, gy: SimdVector, cotangents: Float32Array, n_bins: int, signed: bool
) -> SimdVector:
    """Reflect each gradient into the first quadrant, and count the bin edges below its angle."""
    abs_gx, abs_gy = abs(gx), abs(gy)
    # gx after the gradient is negated where necessary to make gy non-negative.
    half_plane_gx = view(view(gx, np.int32) ^ (view(gy, np.int32) & SIGN_MASK), np.float32)
    is_reflected = (half_plane_gx <= 0) & (abs_gy > 0)
    # An angle on an edge belongs to the upper bin, which is the lower bin after a reflection.
    min_margin = where(is_reflected, full(np.float32(EPSILON), STRIP_WIDTH), 0)
    n_edges_below = full(np.int32(0), STRIP_WIDTH)
    for edge in range(len(cotangents)):
        margin = fma(abs_gy, cotangents[edge, 1], fma(abs_gy, cotangents[edge, 0], -abs_gx))
        n_edges_below = where(margin >= min_margin, n_edges_below + 1, n_edges_below)
    sector = where(view(min_margin, np.int32) > 0, (n_bins - 1) - n_edges_below, n_edges_below)
    if signed:  # The full circle has 2 × n_bins sectors, so each bin has two.
        sector = where(where(gy == 0, gx, gy) < 0, sector + n_bins, sector)
        return convert(convert(sector, np.float32) * 0.5, np.int32)
    return sector


@inline
def _add_masked(mask: SimdVector, sums: SimdVector, values: SimdVector) -> SimdVector:
    if HAS_AVX512:  # One masked addition. Without AVX-512, a blend is slower than a bitwise AND.
        return where(mask, sums + values, sums)
    return sums + where(mask, values, 0)


@inline
def _pool_vertically(
    bin_indices: IntArray, magnitudes: Float32Array, strip: int, n_bins: int, out: Float32Array
) -> None:
    """Sum one strip of the votes (strips, rows, STRIP_WIDTH) into ``out`` (bins, STRIP_WIDTH)."""
    # A batch of three bins shares the loads, and gives three independent accumulators.
    for first_bin in range(0, n_bins, BIN_BATCH_SIZE):
        sum0 = sum1 = sum2 = full(np.float32(0), STRIP_WIDTH)
        for row in range(bin_indices.shape[1]):
            bins = load(bin_indices, (strip, row, 0), STRIP_WIDTH)
            weights = load(magnitudes, (strip, row, 0), STRIP_WIDTH)
            sum0 = _add_masked(bins == first_bin, sum0, weights)
            sum1 = _add_masked(bins == first_bin + 1, sum1, weights)
            sum2 = _add_masked(bins == first_bin + 2, sum2, weights)
        store(out, (first_bin, 0), sum0)
        store(out, (first_bin + 1, 0), sum1)
        store(out, (first_bin + 2, 0), sum2)


@inline
def _pool_horizontally(
    column_sums: Float32Array,
    cell_width: int,
    scale: float,
    cells: Float32Array,
    image: int,
    i: int,
) -> None:
    """Write row ``i`` of ``cells`` from ``column_sums`` (pixel columns, bins).

    Padding lanes spill into the next cell, which is overwritten later.
    """
    for j in range(cells.shape[2]):
        for first_bin in range(0, column_sums.shape[1], LANES):
            histogram = full(np.float32(0))
            for x in range(cell_width):
                histogram += load(column_sums, (j * cell_width + x, first_bin))
            store_clipped(cells, (image, i, j, first_bin), histogram * scale)


@kernel
def _accumulate_histograms(
    images: ImageStack,
    cell_shape: Shape,
    cotangents: Float32Array,
    signed: bool,
    central: bool,
    buffers: Buffers,
    cells: Float32Array,
) -> None:
    """Fill ``cells`` (n, rows, columns, bins) from ``images`` (n, H, W, channels)."""
    ring_buffer, bin_indices, magnitudes, strip_sums, column_sums = borrow(buffers)
    images, cotangents, cells = borrow((images, cotangents, cells))
    n_images, n_rows, _, n_bins = cells.shape
    cell_height, cell_width = cell_shape
    scale = (1 if central else 0.5) / (cell_height * cell_width)
    for image in range(n_images):
        for i in range(n_rows):
            for row in range(cell_height):
                y = i * cell_height + row
                fill_ring_buffer(images, image, y, central, ring_buffer)
                neighbors = locate_neighbor_rows(ring_buffer, y, images.shape[1], central)
                for strip in range(len(bin_indices)):
                    gx, gy, magnitude = compute_gradient(
                        ring_buffer, neighbors, strip * STRIP_WIDTH
                    )
                    bins = _compute_bin_indices(gx, gy, cotangents, n_bins, signed)
                    store(bin_indices, (strip, row, 0), bins)
                    store(magnitudes, (strip, row, 0), magnitude)
            for strip in range(len(bin_indices)):
                _pool_vertically(bin_indices, magnitudes, strip, n_bins, strip_sums)
                for first_bin in range(0, column_sums.shape[1], LANES):
                    for x in range(0, STRIP_WIDTH, LANES):
                        column = strip * STRIP_WIDTH + x
                        transpose(strip_sums, (first_bin, x), column_sums, (column, first_bin))
            _pool_horizontally(column_sums, cell_width, scale, cells, image, i)


def compute_cell_histograms(
    images: ImageStack, cell_shape: Shape, n_bins: int, signed: bool, central: bool
) -> Float32Array:
    """Return the histograms (n, rows, columns, bins) of the complete cells, divided by their area.

    ``images`` is (n, H, W, channels).
    """
    n_images, height, width, _ = images.shape
    cell_height, cell_width = cell_shape
    n_strips = -(-width // STRIP_WIDTH)
    buffers = allocate_aligned_buffers(
        get_ring_buffer_spec(images),
        ((n_strips, cell_height, STRIP_WIDTH), np.int32),  # bin_indices
        ((n_strips, cell_height, STRIP_WIDTH), np.float32),  # magnitudes
        ((round_up(n_bins) + BIN_BATCH_SIZE, STRIP_WIDTH), np.float32),  # strip_sums
        ((n_strips * STRIP_WIDTH, round_up(n_bins)), np.float32),  # column_sums
    )
    cells = np.empty((n_images, height // cell_height, width // cell_width, n_bins), np.float32)
    cotangents = _compute_edge_cotangents(n_bins)
    _accumulate_histograms(
        as_readonly_contiguous(images), cell_shape, cotangents, signed, central, buffers, cells
    )
    return cells
