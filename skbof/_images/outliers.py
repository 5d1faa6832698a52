"""A robust estimate of an image's value range, which excludes hot and dead pixels.

Highlights and shadows are continuous with the rest of an image, so they leave no wide gap in its
histogram. A few values beyond such a gap are outliers, unless the remaining pixels are constant or
uncorrelated noise. In that case they are the signal, as in a star field or a page of sparse text.
"""

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import LANES, borrow, convert, full, load, reduce_add, reduce_max, where
from skbof._core.types import BoolArray, Buffers, Float64Array, ImageStack, NumericArray
from skbof._images.channels import is_multichannel, split_channels

MIN_GAP_FRACTION = 0.2  # The histogram gap that separates outliers, relative to the inlier range.
MAX_OUTLIER_FRACTION = 0.01  # Of an image's values, at each end of the range.
# Outliers are clipped to this fraction of the range beyond it, and so remain as weak features.
CLIP_MARGIN = 0.25
# The inliers have structure if both hold: the values over DETAIL_THRESHOLD of the range from the
# median are at least MIN_DETAIL_RATIO times as many as the outliers, and the correlation of
# adjacent pixels exceeds MIN_NEIGHBOR_CORRELATION.
DETAIL_THRESHOLD = 0.125
MIN_DETAIL_RATIO = 10
MIN_NEIGHBOR_CORRELATION = 0.25
N_SAMPLE_GROUPS = 8
MAX_SAMPLE_SIZE = 512
# The step of a low-discrepancy sequence, whose consecutive samples fall in different columns.
INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


@inline
def _scan_interval(
    values: NumericArray, low: float, high: float
) -> tuple[float, float, float, float]:
    """Return the minimum and maximum within [low, high], and the counts below and above it."""
    minimum, maximum = full(np.float64(high)), full(np.float64(low))
    n_below = n_above = full(0.0)
    for start in range(0, len(values), LANES):
        # The last vector overlaps the previous one. Counting a few values twice is acceptable.
        vector = convert(load(values, min(start, len(values) - LANES)), np.float64)
        minimum = min(where(vector < low, minimum, vector), minimum)
        maximum = max(where(vector > high, maximum, vector), maximum)
        n_below = where(vector < low, n_below + 1, n_below)
        n_above = where(vector > high, n_above + 1, n_above)
    return -reduce_max(-minimum), reduce_max(maximum), reduce_add(n_below), reduce_add(n_above)


@inline
def _expand_range(
    values: NumericArray, low: float, high: float, extrema: tuple[float, float]
) -> tuple[float, float]:
    """Expand [low, high] until it reaches ``extrema``, or gaps with only outliers beyond them."""
    max_outlier_count = MAX_OUTLIER_FRACTION * len(values)
    gap = MIN_GAP_FRACTION * (high - low)
    while low - gap > extrema[0] or high + gap < extrema[1]:
        minimum, maximum, n_below, n_above = _scan_interval(values, low - gap, high + gap)
        if minimum < low or maximum > high:
            low, high = min(minimum, low), max(maximum, high)
        elif n_above > max_outlier_count:  # Too many for outliers: include the next value.
            high = _scan_interval(values, np.nextafter(high + gap, np.inf), extrema[1])[0]
        elif n_below > max_outlier_count:
            low = _scan_interval(values, extrema[0], np.nextafter(low - gap, -np.inf))[1]
        else:
            return low, high
        gap = MIN_GAP_FRACTION * (high - low)
    return extrema[0], extrema[1]


@inline
def _find_extrema(values: NumericArray) -> tuple[float, float]:
    """Return the minimum and the maximum of ``values`` (n,)."""
    if values.itemsize > 1 and len(values) >= LANES:
        minimum, maximum, _, _ = _scan_interval(values, -np.inf, np.inf)
        return minimum, maximum
    low = high = values[0]
    for j in range(len(values)):  # LLVM auto-vectorizes this loop for uint8.
        low, high = min(low, values[j]), max(high, values[j])
    return float(low), float(high)


@kernel
def _compute_inlier_ranges(
    images: NumericArray, buffers: Buffers, full_ranges: Float64Array, inlier_ranges: Float64Array
) -> bool:
    """Fill ``full_ranges`` and ``inlier_ranges``, both (2, n), for ``images`` (n, values).

    Return whether the two differ for any image. ``buffers`` is an array (k,) for a subsample, and a
    read-only view of it. The view has the Numba type of a row of ``images``, so `_expand_range` is
    compiled only once.
    """
    images, sample, readonly_sample = borrow((images, buffers[0], buffers[1]))
    has_candidates = False
    for i in range(len(images)):
        low, high = extrema = _find_extrema(images[i])
        if images.shape[1] * MAX_OUTLIER_FRACTION >= 1:
            for j in range(len(sample)):
                phase = j * INVERSE_GOLDEN_RATIO
                sample[j] = images[i, int((phase - int(phase)) * images.shape[1])]
            # The initial range contains an outlier only if every group of the sample has one.
            for group in range(N_SAMPLE_GROUPS):
                minimum = maximum = sample[group]
                for j in range(group, len(sample), N_SAMPLE_GROUPS):
                    minimum, maximum = min(minimum, sample[j]), max(maximum, sample[j])
                low, high = max(low, minimum), min(high, maximum)
            # The sample's range nearly always reaches the extrema, which avoids a full scan.
            low, high = min(low, high), max(low, high)
            for values in readonly_sample, images[i]:
                low, high = _expand_range(values, low, high, extrema)
        full_ranges[0, i], full_ranges[1, i] = extrema
        inlier_ranges[0, i], inlier_ranges[1, i] = low, high
        has_candidates |= low != extrema[0] or high != extrema[1]
    return has_candidates


def _has_inlier_structure(stack: ImageStack, low: Float64Array, high: Float64Array) -> BoolArray:
    """Return whether each image's values from ``low`` to ``high`` (n, 1, 1, 1) have structure."""

    def sum_products(first: NumericArray, second: NumericArray) -> Float64Array:
        return np.einsum("nyxc,nyxc->n", first, second)

    image_axes = (1, 2, 3)
    is_inlier = (stack >= low) & (stack <= high)
    outlier_counts = np.count_nonzero(~is_inlier, image_axes)
    medians = np.median(stack[:, ::3, ::3].astype(np.float64), (1, 2), keepdims=True)
    deviations = (stack - medians) * is_inlier
    is_detail = np.abs(deviations) > DETAIL_THRESHOLD * (high - low)
    has_detail = np.count_nonzero(is_detail, image_axes) >= MIN_DETAIL_RATIO * outlier_counts
    vertical_products = sum_products(deviations[:, 1:], deviations[:, :-1])
    horizontal_products = sum_products(deviations[:, :, 1:], deviations[:, :, :-1])
    energy = sum_products(deviations, deviations)
    is_correlated = vertical_products + horizontal_products > 2 * MIN_NEIGHBOR_CORRELATION * energy
    return is_correlated & has_detail


def clip_outlier_pixels(stack: ImageStack) -> tuple[ImageStack, Float64Array, Float64Array]:
    """Return a validated stack with its outliers clipped, and each image's inlier min and max.

    Channels other than RGB may have unrelated ranges, so each is clipped to its own.
    """
    n_images, height, width, n_channels = stack.shape
    if is_multichannel(n_channels):
        planes, lows, highs = clip_outlier_pixels(split_channels(stack))
        stack = np.moveaxis(planes.reshape(n_images, n_channels, height, width), 1, 3)
        lows = lows.reshape(n_images, n_channels).min(axis=1)
        highs = highs.reshape(n_images, n_channels).max(axis=1)
        return np.ascontiguousarray(stack), lows, highs
    images = as_readonly_contiguous(stack).reshape(len(stack), -1)
    ranges = np.empty((2, len(stack)))
    inlier_ranges = np.empty((2, len(stack)))
    sample = np.empty(min(images.shape[1] // 8 + LANES, MAX_SAMPLE_SIZE), stack.dtype)
    buffers = (sample, as_readonly_contiguous(sample))
    if _compute_inlier_ranges(images, buffers, ranges, inlier_ranges):
        candidates = np.flatnonzero((inlier_ranges != ranges).any(axis=0))
        low, high = inlier_ranges[:, candidates, None, None, None]
        has_outliers = _has_inlier_structure(stack[candidates], low, high)
        if len(indices := candidates[has_outliers]):
            margin = CLIP_MARGIN * (high - low)
            lower_bounds = (low - margin)[has_outliers]
            upper_bounds = (high + margin)[has_outliers]
            stack = stack.copy()
            stack[indices] = stack[indices].clip(lower_bounds, upper_bounds)
            ranges[:, indices] = inlier_ranges[:, indices]
    return stack, ranges[0], ranges[1]
