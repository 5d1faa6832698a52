"""An approximate Gram matrix, ``X @ X.T``, from features quantized to 8 bits.

8-bit multiplication is up to four times as fast as float32, and the quantization errors average out
over the features. Entries are stored as int16, which halves both memory use and memory traffic.
The SVM iterates on this matrix, and verifies its solution on the unquantized features. Ridge
regression uses it directly, for views with enough features to make the error negligible.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skbof._core.jit import inline, kernel
from skbof._core.parallel import make_slices, map_threads
from skbof._core.simd import (
    LANES,
    convert,
    fma,
    full,
    load,
    reduce_add,
    reduce_max,
    round_up,
    store,
)
from skbof._core.tiles import (
    BYTES_PER_LANE,
    TILE_HEIGHT,
    TILE_WIDTH,
    WEIGHT_ZERO_POINT,
    allocate_panel,
    allocate_weights,
    compute_dot_tile,
    pack_bytes,
    store_tile,
    view_as_lanes,
)
from skbof._core.types import Float32Array, IntArray, NumericArray, UInt8Array

# A panel of this many features fits in cache, and their sum of products fits in an int32.
FEATURES_PER_BLOCK = 4096
ROWS_PER_TASK = 128
MAX_GRAM_ENTRY = 32_700  # The int16 maximum, less a margin for the error of float32 sums.
# The first axis of `row_statistics`, (4, padded n_samples). A value is offset + scale * code.
OFFSET, SCALE, CODE_SUM, SQUARED_NORM = range(4)


@inline
def _find_min_max(row: NumericArray) -> tuple[float, float]:
    """Return the extrema of at least `LANES` values. The minimum is NaN if one is not finite."""
    low = high = convert(load(row, len(row) - LANES), np.float32)
    nan_flags = low * 0  # x * 0 is NaN if x is NaN or infinite, and otherwise 0.
    for j in range(0, len(row) - LANES, LANES):
        values = convert(load(row, j), np.float32)
        low, high, nan_flags = min(low, values), max(high, values), nan_flags + values * 0
    return reduce_add(nan_flags) - reduce_max(-low), reduce_max(high)


@kernel
def _quantize_rows(
    X: NumericArray,
    bounds: tuple[int, int, int, int],
    shifted_codes: IntArray,
    row_statistics: Float32Array,
) -> None:
    """Quantize the block of ``X`` within ``bounds``, with an offset and a scale for each row.

    ``shifted_codes``, (n_samples, padded block width), gets ``code - WEIGHT_SHIFT``, which is the
    weight format of `compute_dot_tile`.
    """
    row_start, row_stop, column_start, column_stop = bounds
    width = column_stop - column_start
    for i in range(row_start, row_stop):
        row = X[i, column_start:column_stop]
        low, high = _find_min_max(row)
        scale = max((high - low) / 255, 1e-30)
        for unclipped_j in range(0, width, LANES):
            j = min(unclipped_j, width - LANES)
            scaled = fma(convert(load(row, j), np.float32) - low, 1 / scale, 0.5)
            store(shifted_codes, (i, j), convert(scaled, np.int32) - WEIGHT_ZERO_POINT)
        for j in range(width, shifted_codes.shape[1]):
            shifted_codes[i, j] = -WEIGHT_ZERO_POINT
        sums = squares = full(np.int32(0))
        for j in range(0, shifted_codes.shape[1], LANES):
            codes = (convert(load(shifted_codes, (i, j)), np.int32) + WEIGHT_ZERO_POINT) & 255
            sums, squares = sums + codes, squares + codes * codes
        for j in range(width, shifted_codes.shape[1]):
            shifted_codes[i, j] = 0
        code_sum, offset = reduce_add(sums), np.float64(low)
        row_statistics[OFFSET, i] = offset
        row_statistics[SCALE, i] = scale
        row_statistics[CODE_SUM, i] = code_sum
        offset_terms = offset * (offset * width + 2 * scale * code_sum)
        row_statistics[SQUARED_NORM, i] = offset_terms + scale * scale * reduce_add(squares)


@kernel
def _accumulate_products(
    codes: UInt8Array,
    shifted_codes: IntArray,
    row_statistics: Float32Array,
    start: int,
    width: int,
    buffers: tuple[IntArray, IntArray],
    out: Float32Array,
) -> None:
    """Add the dot products over one block of ``width`` features to a strip of the Gram matrix.

    ``codes`` holds consecutive rows from ``start``, which are multiplied with all rows from
    ``start`` on. ``out`` is (n_samples - start, padded len(codes)).
    """
    panel, tile = buffers
    for column in range(0, len(codes), TILE_WIDTH):
        pack_bytes(codes, column, BYTES_PER_LANE, panel)
        offsets = load(row_statistics, (OFFSET, start + column), TILE_WIDTH)
        scales = load(row_statistics, (SCALE, start + column), TILE_WIDTH)
        code_sums = load(row_statistics, (CODE_SUM, start + column), TILE_WIDTH)
        value_sums = fma(scales, code_sums, offsets * width)
        for first_row in range(start + column, len(shifted_codes), TILE_HEIGHT):
            store_tile(tile, 0, compute_dot_tile(panel, shifted_codes, first_row, np.int32(0)))
            for i in range(first_row, min(first_row + TILE_HEIGHT, len(shifted_codes))):
                offset, scale = row_statistics[OFFSET, i], row_statistics[SCALE, i]
                shifted_code_sum = row_statistics[CODE_SUM, i] - WEIGHT_ZERO_POINT * width
                products = convert(load(tile, (i - first_row, 0), TILE_WIDTH), np.float32)
                products = fma(scales, products, offsets * shifted_code_sum)
                products = fma(products, scale, value_sums * (offset + WEIGHT_ZERO_POINT * scale))
                index = i - start, column
                store(out, index, load(out, index, TILE_WIDTH) + products)


class _QuantizedBlock(NamedTuple):
    """The output of `_quantize_rows` for all samples, over a block of ``width`` features."""

    width: int
    shifted_codes: IntArray
    row_statistics: Float32Array


def _quantize_block(X: NumericArray, start: int, stop: int, n_jobs: int | None) -> _QuantizedBlock:
    """Quantize ``X[:, start:stop]``."""
    shifted_codes = allocate_weights(len(X), round_up(stop - start), BYTES_PER_LANE)
    row_statistics = np.zeros((4, round_up(len(X), TILE_WIDTH)), np.float32)

    def process_rows(rows: slice) -> None:
        _quantize_rows(X, (rows.start, rows.stop, start, stop), shifted_codes, row_statistics)

    map_threads(process_rows, make_slices(len(X), ROWS_PER_TASK), n_jobs)
    return _QuantizedBlock(stop - start, shifted_codes, row_statistics)


def estimate_gram_bytes(n_samples: int, n_features: int) -> tuple[int, int]:
    """Return the sizes of `compute_quantized_gram`'s result and, approximately, its workspace."""
    gram_bytes = 2 * n_samples * round_up(n_samples, TILE_WIDTH)
    workspace_bytes = n_samples * n_features * 4 // BYTES_PER_LANE
    return gram_bytes, workspace_bytes


def compute_quantized_gram(X: NumericArray, n_jobs: int | None) -> tuple[IntArray, float]:
    """Return an int16 matrix with padded columns, and the scale that makes it about ``X @ X.T``.

    ``X`` must be read-only, with at least `LANES` features. A non-finite or excessively large value
    in ``X`` propagates to the scale, and the matrix is then undefined.
    """
    n_samples, n_features = X.shape
    n_blocks = -(-n_features // FEATURES_PER_BLOCK)
    boundaries = [index * n_features // n_blocks for index in range(n_blocks + 1)]
    blocks = [_quantize_block(X, start, stop, n_jobs) for start, stop in pairwise(boundaries)]
    # Rounding the entries to integers perturbs the eigenvalues by up to about this amount. Adding
    # it to the diagonal keeps the matrix positive definite.
    jitter = math.ceil(0.7 * math.sqrt(n_samples)) + 1
    squared_norms = sum(block.row_statistics[SQUARED_NORM].astype(float) for block in blocks)
    gram_scale = float(np.max(squared_norms) or 1) / (MAX_GRAM_ENTRY - jitter)
    gram = np.zeros((n_samples, round_up(n_samples, TILE_WIDTH)), np.int16)

    def compute_strip(columns: slice) -> None:
        start = columns.start
        n_columns = columns.stop - start
        strip = np.zeros((n_samples - start, round_up(n_columns, TILE_WIDTH)), np.float32)
        for width, shifted_codes, row_statistics in blocks:
            codes = shifted_codes[columns].astype(np.uint8)
            codes += np.uint8(WEIGHT_ZERO_POINT)
            packed_codes = view_as_lanes(shifted_codes)
            panel = allocate_panel(packed_codes.shape[1], packed_codes.dtype)
            tile = allocate_panel(0, np.int32)
            _accumulate_products(
                codes, packed_codes, row_statistics, start, width, (panel, tile), strip
            )
        with np.errstate(all="ignore"):
            strip /= gram_scale
            entries = np.rint(strip, out=strip).astype(np.int16)[:, :n_columns]
        diagonal_block = entries[:n_columns]
        diagonal_block[:] = np.tril(diagonal_block) + np.tril(diagonal_block, -1).T
        diagonal_block[np.diag_indices(n_columns)] += jitter
        gram[start:, columns] = entries
        gram[columns, start:n_samples] = entries.T

    map_threads(compute_strip, make_slices(n_samples, ROWS_PER_TASK), n_jobs)
    return gram, gram_scale
