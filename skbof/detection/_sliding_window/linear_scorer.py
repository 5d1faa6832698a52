"""The score of a linear model for every window of a feature map, by cross-correlation."""

from collections.abc import Callable

import numpy as np

from skbof._core.jit import allocate_aligned, as_readonly_contiguous, inline, kernel
from skbof._core.simd import HAS_AVX512, LANES, fma, full, load, load_clipped, reduce_add, round_up
from skbof._core.types import Float32Array, Float64Array, SimdVector

# With one register a vector, a tile's 12 accumulators and its operands fit in the 16 of AVX2.
REGISTER_LANES = LANES if HAS_AVX512 else LANES // 2
TILE_ROWS = 4
TILE_COLUMNS = 3

type TileRow = tuple[SimdVector, SimdVector, SimdVector]  # A vector for each column of a tile.
type Tile = tuple[TileRow, TileRow, TileRow, TileRow]


@inline
def _load_tile_row(values: Float32Array, first: int, offsets: tuple[int, int]) -> TileRow:
    return (
        load(values, first, REGISTER_LANES),
        load(values, first + offsets[0], REGISTER_LANES),
        load(values, first + offsets[1], REGISTER_LANES),
    )


@inline
def _load_tile_row_clipped(values: Float32Array, first: int, offsets: tuple[int, int]) -> TileRow:
    return (
        load_clipped(values, first, REGISTER_LANES),
        load_clipped(values, first + offsets[0], REGISTER_LANES),
        load_clipped(values, first + offsets[1], REGISTER_LANES),
    )


@inline
def _accumulate_products(sums: TileRow, values: TileRow, weights: SimdVector) -> TileRow:
    return (
        fma(values[0], weights, sums[0]),
        fma(values[1], weights, sums[1]),
        fma(values[2], weights, sums[2]),
    )


@inline
def _accumulate_tile(tile: Tile, values: TileRow, weights: Float32Array, row: int, x: int) -> Tile:
    sums0, sums1, sums2, sums3 = tile
    return (
        _accumulate_products(sums0, values, load(weights, (row + 3, x), REGISTER_LANES)),
        _accumulate_products(sums1, values, load(weights, (row + 2, x), REGISTER_LANES)),
        _accumulate_products(sums2, values, load(weights, (row + 1, x), REGISTER_LANES)),
        _accumulate_products(sums3, values, load(weights, (row, x), REGISTER_LANES)),
    )


@inline
def _store_scores(scores: Float64Array, i: int, j: int, sums: TileRow, intercept: float) -> None:
    if i < len(scores):
        for k in range(min(TILE_COLUMNS, scores.shape[1] - j)):
            scores[i, j + k] = reduce_add(sums[k]) + intercept


@kernel
def _correlate_weights(
    weights: Float32Array, intercept: float, features: Float32Array, scores: Float64Array
) -> None:
    """Fill ``scores`` (rows, columns) with the valid-mode correlation of a feature map.

    A row of ``weights`` is a row of the window, which is contiguous in ``features``. ``weights`` is
    padded with 3 rows of zeros above and below. Windows are processed in tiles of 4×3, so that
    they share loads; the columns of a tile that are outside the map repeat the last valid one.
    """
    row_count, column_count, channel_count = features.shape
    flat_features = features.reshape(-1)
    zero = full(np.float32(0), REGISTER_LANES)
    zeros = zero, zero, zero
    last_x = weights.shape[1] - REGISTER_LANES  # Only this vector can extend past the map's end.
    for i in range(0, scores.shape[0], TILE_ROWS):
        for j in range(0, scores.shape[1], TILE_COLUMNS):
            remaining = scores.shape[1] - 1 - j
            offsets = min(1, remaining) * channel_count, min(2, remaining) * channel_count
            tile = zeros, zeros, zeros, zeros
            for row in range(min(len(weights) - (TILE_ROWS - 1), row_count - i)):
                start = ((i + row) * column_count + j) * channel_count
                for x in range(0, last_x, REGISTER_LANES):
                    values = _load_tile_row(flat_features, start + x, offsets)
                    tile = _accumulate_tile(tile, values, weights, row, x)
                values = _load_tile_row_clipped(flat_features, start + last_x, offsets)
                tile = _accumulate_tile(tile, values, weights, row, last_x)
            sums0, sums1, sums2, sums3 = tile
            _store_scores(scores, i, j, sums0, intercept)
            _store_scores(scores, i + 1, j, sums1, intercept)
            _store_scores(scores, i + 2, j, sums2, intercept)
            _store_scores(scores, i + 3, j, sums3, intercept)


def make_linear_scorer(
    weights: Float64Array, intercept: float
) -> Callable[[Float32Array], Float64Array]:
    """Return the function that scores a feature map with ``weights`` (rows, columns, channels)."""
    height, width, channel_count = weights.shape
    padding = TILE_ROWS - 1
    row_length = width * channel_count
    padded_weights = allocate_aligned((height + 2 * padding, round_up(row_length, REGISTER_LANES)))
    padded_weights[padding:-padding, :row_length] = weights.reshape(height, -1)

    def score_windows(features: Float32Array) -> Float64Array:
        scores = np.empty((features.shape[0] - height + 1, features.shape[1] - width + 1))
        _correlate_weights(padded_weights, intercept, as_readonly_contiguous(features), scores)
        return scores

    return score_windows
