"""Orientation assignment: the peaks of a keypoint's gradient histogram (Lowe 2004, section 5)."""

import numpy as np

from skbof._core.jit import inline
from skbof._core.simd import convert, fma, full, load, pack_mask, reduce_max, store
from skbof._core.types import Float32Array, IntArray, NumericArray, SimdVector
from skbof.sift._patch import GRID_OFFSETS, GRID_SIZE, MAGNITUDE, ORIENTATION

ORIENTATION_SPACING = 0.5  # Of the sampling grid, in units of the keypoint's sigma.
WINDOW_SIGMA = 1.5  # In the same units.
PEAK_RATIO = 0.8  # Each peak of at least this fraction of the maximum gives a keypoint.
N_BINS = 64
SMOOTHING_SIGMA_DEGREES = 10  # The width of a bin in Lowe's histogram.
SMOOTHING_RADIUS = 6  # In bins.
# Adjacent samples accumulate into different partial histograms, so that consecutive additions have
# no data dependency.
N_PARTIAL_HISTOGRAMS = 4
PARTIAL_HISTOGRAM_OFFSETS = (np.arange(GRID_SIZE) % N_PARTIAL_HISTOGRAMS * N_BINS).astype(np.int32)


def _evaluate_gaussian(distances: NumericArray, sigma: float) -> Float32Array:
    return np.exp(-0.5 * (distances / sigma) ** 2).astype(np.float32)


WINDOW = _evaluate_gaussian(GRID_OFFSETS * ORIENTATION_SPACING, WINDOW_SIGMA)
SMOOTHING_FILTER = _evaluate_gaussian(
    np.arange(-SMOOTHING_RADIUS, SMOOTHING_RADIUS + 1) * 360 / N_BINS, SMOOTHING_SIGMA_DEGREES
)


@inline
def _compute_orientation_histogram(
    patch: Float32Array, indices: IntArray, histograms: Float32Array
) -> SimdVector:
    """Return the histogram of the orientations of ``patch``, weighted by magnitude and `WINDOW`."""
    for u in range(GRID_SIZE):
        start = u * GRID_SIZE
        bins = convert(fma(load(patch, (ORIENTATION, start)), N_BINS, N_BINS + 0.5), np.int32)
        store(indices, (0, start), (bins & (N_BINS - 1)) + load(PARTIAL_HISTOGRAM_OFFSETS, 0))
        weights = load(patch, (MAGNITUDE, start)) * load(WINDOW, 0) * WINDOW[u]
        store(patch, (MAGNITUDE, start), weights)
    histogram = full(np.float32(0), N_BINS)
    for k in range(N_PARTIAL_HISTOGRAMS):
        store(histograms, k * N_BINS, histogram)
    for i in range(GRID_SIZE * GRID_SIZE):
        histograms[indices[0, i]] += patch[MAGNITUDE, i]
    for k in range(N_PARTIAL_HISTOGRAMS):
        histogram += load(histograms, k * N_BINS, N_BINS)
    return histogram


@inline
def _store_with_circular_padding(histograms: Float32Array, histogram: SimdVector) -> None:
    """Store three periods, so that the one at offset `N_BINS` has neighbours on both sides."""
    for period in range(3):
        store(histograms, period * N_BINS, histogram)


@inline
def find_orientation_peaks(patch: Float32Array, indices: IntArray, histograms: Float32Array) -> int:
    """Return a bit mask of the bins that are dominant orientations of the upright ``patch``.

    The smoothed histogram stays in ``histograms``, for `interpolate_peak`.
    """
    histogram = _compute_orientation_histogram(patch, indices, histograms)
    _store_with_circular_padding(histograms, histogram)
    smoothed = full(np.float32(0), N_BINS)
    for tap in range(len(SMOOTHING_FILTER)):
        shifted = load(histograms, N_BINS - SMOOTHING_RADIUS + tap, N_BINS)
        smoothed = fma(shifted, SMOOTHING_FILTER[tap], smoothed)
    _store_with_circular_padding(histograms, smoothed)
    left, right = load(histograms, N_BINS - 1, N_BINS), load(histograms, N_BINS + 1, N_BINS)
    min_peak_value = PEAK_RATIO * reduce_max(smoothed)
    return pack_mask((smoothed > left) & (smoothed >= max(right, min_peak_value)))


@inline
def interpolate_peak(histograms: Float32Array, peak_bin: int) -> float:
    """Return the orientation of ``peak_bin`` in revolutions, by parabolic interpolation."""
    peak_value = np.float64(histograms[N_BINS + peak_bin])
    left_difference = peak_value - histograms[N_BINS + peak_bin - 1]
    right_difference = peak_value - histograms[N_BINS + peak_bin + 1]
    offset = 0.5 * (left_difference - right_difference) / (left_difference + right_difference)
    return (peak_bin + offset) / N_BINS
