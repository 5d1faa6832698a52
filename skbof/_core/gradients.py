"""Soft-binned gradient orientation histograms over grids of windows, for HOG and dense SIFT.

A pixel's vote, its gradient magnitude, is interpolated linearly between two orientation bins, and
weighted by each window that covers it. The image is processed in bands of `LANES` rows. A band is
transposed, so that each row occupies one lane, and pooled horizontally. The result is transposed
back, and pooled vertically. Both passes are therefore weighted sums of full vectors. Grids with
different window sizes, called levels, are pooled from the same votes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbof._core.jit import allocate_aligned_buffers, as_readonly_contiguous, inline, kernel
from skbof._core.ring_buffer import (
    STRIP_WIDTH,
    compute_gradient,
    fill_ring_buffer,
    get_ring_buffer_spec,
    locate_neighbor_rows,
    prefetch_strip,
)
from skbof._core.simd import (
    LANES,
    borrow,
    convert,
    floor,
    fma,
    full,
    load,
    round_up,
    store,
    store_clipped,
    transpose,
    where,
)
from skbof._core.taps import Taps
from skbof._core.types import Buffers, Float32Array, ImageStack, IntArray, NumericArray, SimdVector

EPSILON = 1e-37
# Minimax polynomial for atan(t) / 2π on [0, 1], in odd powers of t. The error is below 0.0001°.
ATAN_COEFFICIENTS = (
    0.159151317,
    -0.0529385665,
    0.0308029031,
    -0.018529839,
    0.0083790743,
    -0.00186515375,
)
# Values accumulated per iteration: eight registers, whose independent additions are pipelined.
ACCUMULATOR_WIDTH = 4 * STRIP_WIDTH
# Indices along axis 1 of the band buffer, whose shape is (strips, 2, LANES, STRIP_WIDTH).
BIN_COORDINATE_PLANE = 0
MAGNITUDE_PLANE = 1


class OrientationBinning(NamedTuple):
    """The mapping from gradient orientations to bins. Create it with `make_soft_binning`."""

    n_bins: int
    bins_per_revolution: float
    first_bin_center: float


def make_soft_binning(
    n_bins: int, bins_per_revolution: float, first_bin_center: float
) -> OrientationBinning:
    """Return a binning that interpolates each vote linearly between two adjacent bins.

    The bin width is ``360° / bins_per_revolution``. Bin 0 is centered ``first_bin_center`` bin
    widths from the x axis.
    """
    return OrientationBinning(n_bins, float(bins_per_revolution), float(first_bin_center))


class PoolingWindows(NamedTuple):
    """The concatenated `Taps` of all levels along one axis. Create it with `concatenate_levels`."""

    starts: IntArray
    stops: IntArray
    weights: Float32Array
    # Window index offsets, with shape (bands + 1, levels). The windows
    # ``band_offsets[k, level]:band_offsets[k + 1, level]`` end in band k.
    band_offsets: IntArray


# The plain tuples that kernels receive. Numba dispatches on them several times faster.
type _BinningTuple = tuple[int, float, float]
type _WindowsTuple = tuple[IntArray, IntArray, Float32Array, IntArray]


def concatenate_levels(levels: Sequence[Taps], length: int) -> PoolingWindows:
    """Concatenate the taps of ``levels``, for an axis of ``length`` pixels."""
    level_offsets = np.cumsum([0, *(len(taps.starts) for taps in levels)])
    max_tap_count = max(taps.weights.shape[1] for taps in levels)
    weights = np.zeros((level_offsets[-1], max_tap_count), np.float32)
    for offset, taps in zip(level_offsets, levels, strict=False):
        n_windows, tap_count = taps.weights.shape
        weights[offset : offset + n_windows, :tap_count] = taps.weights
    band_edges = np.arange(0, length + LANES, LANES)
    completed_counts = [taps.stops.searchsorted(band_edges, "right") for taps in levels]
    band_offsets = np.transpose(completed_counts) + level_offsets[:-1]
    return PoolingWindows(
        as_readonly_contiguous(np.concatenate([taps.starts for taps in levels])),
        as_readonly_contiguous(np.concatenate([taps.stops for taps in levels])),
        as_readonly_contiguous(weights),
        as_readonly_contiguous(band_offsets, np.int64),
    )


@inline
def compute_orientation(gx: SimdVector, gy: SimdVector) -> SimdVector:
    """Return ``atan2(gy, gx) / 2π``, in ``[-0.5, 0.5]``."""
    abs_gx, abs_gy = abs(gx), abs(gy)
    ratio = min(abs_gx, abs_gy) / max(max(abs_gx, EPSILON), abs_gy)
    # Estrin's scheme, with the nearest axis selected independently, keeps dependency chains short.
    c0, c1, c2, c3, c4, c5 = ATAN_COEFFICIENTS
    ratio_squared = ratio * ratio
    ratio_fourth = ratio_squared * ratio_squared
    high_terms = fma(ratio_fourth, fma(ratio_squared, c5, c4), fma(ratio_squared, c3, c2))
    polynomial = fma(ratio_fourth, high_terms, fma(ratio_squared, c1, c0))
    is_vertical, is_gx_negative, is_gy_negative = abs_gy > abs_gx, gx < 0, gy < 0
    axis_angle = where(is_vertical, 0.25, where(is_gx_negative, 0.5, abs_gx * 0))
    signed_ratio = where(is_vertical ^ is_gx_negative ^ is_gy_negative, -ratio, ratio)
    return fma(signed_ratio, polynomial, where(is_gy_negative, -axis_angle, axis_angle))


@inline
def _compute_row_votes(
    images: ImageStack,
    image_index: int,
    row_ring: NumericArray,
    y: int,
    central: bool,
    binning: _BinningTuple,
    band: Float32Array,
) -> None:
    """Write the fractional bin coordinates and the magnitudes of row ``y`` to ``band``."""
    neighbor_rows = locate_neighbor_rows(row_ring, y, images.shape[1], central)
    n_bins, bins_per_revolution, first_bin_center = binning
    frequency, phase = bins_per_revolution / n_bins, -first_bin_center / n_bins
    for strip in range(len(band)):
        prefetch_strip(images, image_index, y, strip * STRIP_WIDTH)
        gx, gy, magnitude = compute_gradient(row_ring, neighbor_rows, strip * STRIP_WIDTH)
        store(band, (strip, MAGNITUDE_PLANE, y % LANES, 0), magnitude * (1 if central else 0.5))
        periods = fma(compute_orientation(gx, gy), frequency, phase)
        # `max` replaces NaN with a valid coordinate. The magnitude of such a vote is zero.
        bin_coordinate = max(periods - floor(periods), 0) * n_bins
        store(band, (strip, BIN_COORDINATE_PLANE, y % LANES, 0), bin_coordinate)


@inline
def _interpolate_votes(
    band: Float32Array, left: int, n_bins: int, transposed: Float32Array, vote_ring: Float32Array
) -> None:
    """Distribute the votes of columns ``left:left + LANES`` of ``band`` over the bins.

    ``vote_ring`` is a ring buffer of shape (slots, n_bins × LANES), with one slot per column.
    """
    for plane in range(2):
        source_index = left // STRIP_WIDTH, plane, 0, left % STRIP_WIDTH
        transpose(band, source_index, transposed, (plane * LANES, 0))
    for x in range(LANES):
        bin_coordinate = load(transposed, (BIN_COORDINATE_PLANE * LANES + x, 0))
        magnitude = load(transposed, (MAGNITUDE_PLANE * LANES + x, 0))
        lower_coordinate = floor(bin_coordinate)
        upper_weight = magnitude * (bin_coordinate - lower_coordinate)
        lower_weight = magnitude - upper_weight
        lower_bin = convert(lower_coordinate, np.int32)
        slot = (left + x) & (len(vote_ring) - 1)
        first_bin_weight = where(lower_bin == 0, lower_weight, 0)
        carry = where(lower_bin == 0, upper_weight, 0)
        for bin_index in range(1, n_bins):
            is_lower_bin = lower_bin == bin_index
            store(vote_ring, (slot, bin_index * LANES), where(is_lower_bin, lower_weight, carry))
            carry = where(is_lower_bin, upper_weight, 0)
        # The bins are circular, and rounding can make a coordinate equal to `n_bins`.
        wrapped_weight = where(lower_bin == n_bins, lower_weight, first_bin_weight + carry)
        store(vote_ring, (slot, 0), wrapped_weight)


@inline
def _pool_windows(
    ring: Float32Array,
    windows: _WindowsTuple,
    band_index: int,
    level: int,
    start: int,
    stop: int,
    out: Float32Array,
    out_offset: int,
) -> None:
    """Compute the weighted sums of ``ring`` for the windows of ``level`` that end in a band.

    ``ring`` is a ring buffer of shape (slots, values). For window ``i``, the sum of
    ``ring[:, start:stop]`` is written to ``out[out_offset + i, :stop - start]``.
    """
    window_starts, window_stops, weights, band_offsets = windows
    column = start
    while stop - column >= ACCUMULATOR_WIDTH:
        for i in range(band_offsets[band_index, level], band_offsets[band_index + 1, level]):
            window_start, wide_sum = window_starts[i], full(np.float32(0), ACCUMULATOR_WIDTH)
            for tap in range(window_stops[i] - window_start):
                slot = (window_start + tap) & (len(ring) - 1)
                values = load(ring, (slot, column), ACCUMULATOR_WIDTH)
                wide_sum = fma(values, weights[i, tap], wide_sum)
            store(out, (out_offset + i, column - start), wide_sum)
        column += ACCUMULATOR_WIDTH
    while column < stop:
        # The last vector overlaps the previous one. It has padding only if stop - start < LANES.
        column = max(min(column, stop - LANES), start)
        for i in range(band_offsets[band_index, level], band_offsets[band_index + 1, level]):
            window_start, narrow_sum = window_starts[i], full(np.float32(0))
            for tap in range(window_stops[i] - window_start):
                slot = (window_start + tap) & (len(ring) - 1)
                values = load(ring, (slot, column))
                narrow_sum = fma(values, weights[i, tap], narrow_sum)
            store_clipped(out, (out_offset + i, column - start), narrow_sum)
        column += LANES


@kernel
def _compute_histograms(
    images: ImageStack,
    row_windows: _WindowsTuple,
    column_windows: _WindowsTuple,
    binning: _BinningTuple,
    central: bool,
    buffers: Buffers,
    histograms: Float32Array,
) -> None:
    """Fill ``histograms``, (n × row windows, column windows × bins), from ``images``.

    ``images`` has shape (n, H, W, channels). ``pooled``, (column windows, bins × LANES), is a view
    of ``pooled_by_bin``, which has one row per bin of each column window.
    """
    row_ring, band, transposed, vote_ring, pooled_by_bin, sum_ring, pooled = borrow(buffers)
    images, histograms = borrow((images, histograms))
    row_windows, column_windows = borrow(row_windows), borrow(column_windows)
    n_images, height, width, _ = images.shape
    n_bins, _, _ = binning
    row_starts, _, _, _ = row_windows
    _, _, _, band_offsets = column_windows
    n_levels = band_offsets.shape[1]
    # A literal 0 has its own Numba type, which would compile `_pool_windows` a second time.
    zero = int(np.int64(0))
    for image_index in range(n_images):
        out_offset = image_index * len(row_starts)
        for top in range(0, height, LANES):
            for y in range(top, min(top + LANES, height)):
                fill_ring_buffer(images, image_index, y, central, row_ring)
                _compute_row_votes(images, image_index, row_ring, y, central, binning, band)
            for left in range(0, width, LANES):
                _interpolate_votes(band, left, n_bins, transposed, vote_ring)
                for level in range(n_levels):
                    band_index, stop = left // LANES, n_bins * LANES
                    _pool_windows(
                        vote_ring, column_windows, band_index, level, zero, stop, pooled, zero
                    )
            slot = top & (len(sum_ring) - 1)
            for offset in range(0, len(pooled_by_bin), LANES):
                transpose(pooled_by_bin, (offset, 0), sum_ring, (slot, offset))
            for level in range(n_levels):
                start, stop = band_offsets[0, level] * n_bins, band_offsets[-1, level] * n_bins
                _pool_windows(
                    sum_ring, row_windows, top // LANES, level, start, stop, histograms, out_offset
                )


def _count_ring_slots(windows: PoolingWindows) -> int:
    """Return the power-of-two capacity that fits one band and any window that ends in it."""
    max_tap_count = windows.weights.shape[1]
    return 1 << (max_tap_count + LANES - 2).bit_length()


def compute_multilevel_histograms(
    images: ImageStack,
    row_windows: PoolingWindows,
    column_windows: PoolingWindows,
    binning: OrientationBinning,
    *,
    central: bool,
) -> Float32Array:
    """Return the orientation histograms of ``images``, with shape (n, rows, columns, bins).

    ``images`` has shape (n, H, W, channels), with H and W at least 2. The levels are concatenated
    along the row axis. The columns of each level start at 0, and those past its number of windows
    are undefined. If ``central``, the gradient is ``I[i+1] - I[i-1]``, and zero on the border.
    Otherwise it is ``np.gradient(I)``.
    """
    n_bins = binning.n_bins
    n_rows = len(row_windows.starts)
    n_column_windows = len(column_windows.starts)
    n_strips = -(-images.shape[2] // STRIP_WIDTH)
    padded_length = round_up(n_column_windows * n_bins)
    buffers = allocate_aligned_buffers(
        get_ring_buffer_spec(images),  # row_ring
        ((n_strips, 2, LANES, STRIP_WIDTH), np.float32),  # band
        ((2 * LANES, LANES), np.float32),  # transposed
        ((_count_ring_slots(column_windows), n_bins * LANES), np.float32),  # vote_ring
        ((padded_length, LANES), np.float32),  # pooled_by_bin
        ((_count_ring_slots(row_windows), padded_length + LANES), np.float32),  # sum_ring
    )
    _, _, _, _, pooled_by_bin, _ = buffers
    pooled = pooled_by_bin[: n_column_windows * n_bins].reshape(n_column_windows, n_bins * LANES)
    windows_per_level = column_windows.band_offsets[-1] - column_windows.band_offsets[0]
    n_columns = max(windows_per_level.tolist())
    histograms = np.empty((len(images) * n_rows, n_columns * n_bins), np.float32)
    _compute_histograms(
        as_readonly_contiguous(images),
        (*row_windows,),
        (*column_windows,),
        (*binning,),
        central,
        (*buffers, pooled),
        histograms,
    )
    return histograms.reshape(len(images), n_rows, n_columns, n_bins)


def compute_gradient_histograms(
    images: ImageStack,
    row_taps: Taps,
    column_taps: Taps,
    binning: OrientationBinning,
    *,
    central: bool,
) -> Float32Array:
    """Call `compute_multilevel_histograms` with a single level."""
    row_windows = concatenate_levels([row_taps], images.shape[1])
    column_windows = concatenate_levels([column_taps], images.shape[2])
    return compute_multilevel_histograms(
        images, row_windows, column_windows, binning, central=central
    )
