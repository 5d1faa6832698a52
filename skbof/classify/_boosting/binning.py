"""Quantile binning of features, for histogram-based split finding."""

import numpy as np

from skbof._core.jit import (
    allocate_aligned_buffers,
    as_readonly_contiguous,
    inline,
    kernel,
    select_kernel_dtype,
)
from skbof._core.parallel import make_slices, map_threads
from skbof._core.simd import LANES, full, load, load_clipped, round_up, store, transpose, where
from skbof._core.types import Float32Array, Float64Array, IntArray, NumericArray, UInt8Array

N_BINS = 64
SUBSAMPLE_SIZE = 2048  # Samples from which the quantiles are estimated.
FEATURES_PER_TASK = 128
ROWS_PER_TASK = 256


def select_balanced_subsample(
    labels: IntArray, weights: Float64Array, rng: np.random.Generator
) -> IntArray:
    """Return row indices with equal counts per class, so that a rare class gets its own bins."""
    rows = rng.permutation(np.flatnonzero(weights))
    if len(rows) <= N_BINS:  # Each value can have its own bin.
        return rows
    rows_by_class = [rows[labels[rows] == label] for label in np.unique(labels[rows])]
    max_class_size = max(map(len, rows_by_class))
    count_per_class = min(max_class_size, -(-SUBSAMPLE_SIZE // len(rows_by_class)))
    resampled = [np.resize(class_rows, count_per_class) for class_rows in rows_by_class]
    return np.sort(np.concatenate(resampled))


def compute_bin_thresholds(X: NumericArray, rows: IntArray, n_jobs: int | None) -> NumericArray:
    """Return the upper bounds of equal-frequency bins of ``X[rows]``, (N_BINS, padded n_features).

    Each is the midpoint of two consecutive values, and a feature's last is infinite. The dtype is
    float32 if that represents every value of ``X.dtype``, and otherwise float64.
    """
    dtype = np.promote_types(select_kernel_dtype(X.dtype), np.float32)
    bin_thresholds = np.full((N_BINS, round_up(X.shape[1])), np.inf, dtype)
    cumulative_counts = np.arange(1, N_BINS) * len(rows) // N_BINS
    quantile_ranks = np.maximum(cumulative_counts - 1, 0)

    def process_features(features: slice) -> None:
        values = np.ascontiguousarray(X[rows, features].T, dtype)
        values.sort()
        _write_bin_thresholds(values, quantile_ranks, features.start, bin_thresholds)

    map_threads(process_features, make_slices(X.shape[1], FEATURES_PER_TASK), n_jobs)
    return bin_thresholds


@inline
def _find_value_ranks(values: NumericArray, ranks: IntArray) -> bool:
    """Write the last rank of each distinct sorted value to ``ranks``. Return whether all fit."""
    count = 0
    for rank in range(len(values) - 1):
        if values[rank] < values[rank + 1]:
            if count == len(ranks):
                return False
            ranks[count] = rank
            count += 1
    for index in range(count, len(ranks)):
        ranks[index] = len(values) - 1
    return True


@kernel
def _write_bin_thresholds(
    values: NumericArray, quantile_ranks: IntArray, first_feature: int, bin_thresholds: NumericArray
) -> None:
    """Write a threshold above each quantile of the sorted ``values``, (n_features, n_samples).

    If a quantile is the maximum, its threshold is below it, so that a rare low value has a bin.
    A float64 feature with at most `N_BINS` distinct values gets a bin for each. float32 features
    always get quantiles, on which the detectors are tuned.
    """
    value_ranks = np.empty_like(quantile_ranks)
    for j in range(len(values)):
        upper, last = 0, values.shape[1] - 1
        is_discrete = values.itemsize == 8 and _find_value_ranks(values[j], value_ranks)
        for bin_index, rank in enumerate(value_ranks if is_discrete else quantile_ranks):
            while values[j, upper] <= values[j, rank] and values[j, upper] < values[j, last]:
                upper += 1
            low, high = values[j, max(upper - 1, 0)], values[j, upper]
            midpoint = bin_thresholds.dtype.type(low / 2 + high / 2)
            bin_thresholds[bin_index, first_feature + j] = midpoint if midpoint < high else low


def bin_features(X: NumericArray, bin_thresholds: NumericArray, n_jobs: int | None) -> UInt8Array:
    """Return the bin index of each value, as (padded n_features, padded n_samples)."""
    X_binned = np.empty((bin_thresholds.shape[1], round_up(len(X))), np.uint8)

    def process_rows(rows: slice) -> None:
        tile, transposed_tile = allocate_aligned_buffers(*[((LANES, LANES), np.float32)] * 2)
        block = convert_rows(X[rows], bin_thresholds.dtype)
        _map_to_bins(block, bin_thresholds, rows.start, tile, transposed_tile, X_binned)

    map_threads(process_rows, make_slices(len(X), ROWS_PER_TASK), n_jobs)
    return X_binned


def convert_rows(X: NumericArray, dtype: np.dtype) -> NumericArray:
    """Convert a block of rows to ``dtype``, and check that it is finite while it is in cache."""
    with np.errstate(over="ignore"):
        block = as_readonly_contiguous(X, dtype)
    if not np.isfinite(block).all():
        raise ValueError(f"X contains NaN, infinity or a value too large for {dtype}.")
    return block


@kernel
def _map_to_bins(
    X: NumericArray,
    bin_thresholds: NumericArray,
    row_offset: int,
    tile: Float32Array,
    transposed_tile: Float32Array,
    X_binned: UInt8Array,
) -> None:
    """Write the bin indices of ``X``, (n_rows, n_features), to ``X_binned[:, row_offset:]``.

    ``tile`` and ``transposed_tile`` are (LANES, LANES) buffers.
    """
    for j in range(0, X.shape[1], LANES):
        for first_row in range(0, len(X), LANES):
            for row in range(LANES):
                values = load_clipped(X, (min(first_row + row, len(X) - 1), j))
                # A vectorized linear scan is faster than a binary search in each lane.
                counts = full(np.int32(0))
                for bin_index in range(N_BINS - 1):
                    is_above = values > load(bin_thresholds, (bin_index, j))
                    counts = where(is_above, counts + 1, counts)
                store(tile, (row, 0), counts)
            transpose(tile, (0, 0), transposed_tile, (0, 0))
            for lane in range(LANES):
                bin_indices = load(transposed_tile, (lane, 0))
                store(X_binned, (j + lane, row_offset + first_row), bin_indices)
