"""Register-tiled matrix multiplication of samples by weight vectors.

A *panel* is `TILE_WIDTH` samples, packed in transposed layout with one sample per lane. A *tile* is
the product of `TILE_HEIGHT` weight rows with a panel, computed by a microkernel. A subsequent
operation, such as an argmin or a softmax, is therefore lane-wise on values that are still in
registers, and the summation order does not depend on the batch or on the CPU.

Integers are packed into 32-bit lanes, and the lane's dtype identifies the packing that
`multiply_add` assumes: `INT8_QUAD` is four bytes, and `INT16_PAIR` is two int16 values.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from skbof._core.jit import allocate_aligned, inline
from skbof._core.simd import (
    HAS_AVX512,
    LANES,
    convert,
    full,
    load,
    load_clipped,
    round_up,
    store,
    transpose,
    view,
)
from skbof._core.simd.products import HAS_UDOT, HAS_VNNI, multiply_add
from skbof._core.types import Float32Array, IntArray, NumericArray, SimdVector, UInt8Array

# A tile's accumulators occupy 24 of the 32 registers of AVX-512 and Arm, or 12 of the 16 of AVX2.
TILE_HEIGHT = 6
TILE_WIDTH = 64 if HAS_AVX512 else 16
INT8_QUAD = np.uint32
INT16_PAIR = np.int32
# The number of uint8 values that are packed into one lane.
BYTES_PER_LANE = 4 if HAS_VNNI or HAS_UDOT else 2
# The zero point that is subtracted from uint8 weights, because VNNI requires signed weights.
WEIGHT_ZERO_POINT = 128 if HAS_VNNI else 0

type Tile = tuple[SimdVector, SimdVector, SimdVector, SimdVector, SimdVector, SimdVector]


def make_microkernel(
    accumulate: Callable[[SimdVector, SimdVector, SimdVector], SimdVector],
    assume_padded: bool = False,
    n_lanes: int = TILE_WIDTH,
) -> Callable[..., Tile]:
    """Return a microkernel that iterates ``sums = accumulate(samples, weights, sums)``.

    The microkernel combines rows ``first_row:first_row + TILE_HEIGHT`` of ``weights`` (n, d) with
    ``panel`` (≥ d, n_lanes), starting from ``sums = initial``. Row indices are clamped to
    ``n - 1``, unless ``assume_padded`` guarantees that they are in bounds.
    """

    @inline
    def compute_tile(
        panel: NumericArray, weights: NumericArray, first_row: int, initial: SimdVector | float
    ) -> Tile:
        last_row = first_row + TILE_HEIGHT if assume_padded else len(weights) - 1
        rows = (
            first_row,
            min(first_row + 1, last_row),
            min(first_row + 2, last_row),
            min(first_row + 3, last_row),
            min(first_row + 4, last_row),
            min(first_row + 5, last_row),
        )
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = full(initial, n_lanes)
        for feature in range(weights.shape[1]):
            samples = load(panel, (feature, 0), n_lanes)
            sum0 = accumulate(samples, full(weights[rows[0], feature], n_lanes), sum0)
            sum1 = accumulate(samples, full(weights[rows[1], feature], n_lanes), sum1)
            sum2 = accumulate(samples, full(weights[rows[2], feature], n_lanes), sum2)
            sum3 = accumulate(samples, full(weights[rows[3], feature], n_lanes), sum3)
            sum4 = accumulate(samples, full(weights[rows[4], feature], n_lanes), sum4)
            sum5 = accumulate(samples, full(weights[rows[5], feature], n_lanes), sum5)
        return sum0, sum1, sum2, sum3, sum4, sum5

    return compute_tile


compute_dot_tile = make_microkernel(multiply_add)


@inline
def multiply_panel(panel: Float32Array, weights: Float32Array, products: Float32Array) -> None:
    """Write ``weights @ panel`` to ``products``.

    ``weights`` has shape (n, d), and ``products`` (n + TILE_HEIGHT, TILE_WIDTH).
    """
    for first_row in range(0, len(weights), TILE_HEIGHT):
        store_tile(products, first_row, compute_dot_tile(panel, weights, first_row, np.float32(0)))


@inline
def store_tile(out: NumericArray, first_row: int, tile: Tile) -> None:
    """Write ``tile`` to ``out[first_row:first_row + TILE_HEIGHT]``."""
    sum0, sum1, sum2, sum3, sum4, sum5 = tile
    store(out, (first_row, 0), sum0)
    store(out, (first_row + 1, 0), sum1)
    store(out, (first_row + 2, 0), sum2)
    store(out, (first_row + 3, 0), sum3)
    store(out, (first_row + 4, 0), sum4)
    store(out, (first_row + 5, 0), sum5)


def allocate_weights(n_rows: int, n_features: int, values_per_lane: int) -> IntArray:
    """Return a zero-filled integer weight matrix for `view_as_lanes`.

    Rows are padded to a multiple of ``values_per_lane``, which is 4 for int8 or 2 for int16.
    """
    itemsize = 4 // values_per_lane
    return np.zeros((n_rows, round_up(n_features, values_per_lane)), f"i{itemsize}")


def view_as_lanes(weights: IntArray) -> IntArray:
    """View int8 ``weights`` as `INT8_QUAD`, or int16 ``weights`` as `INT16_PAIR`."""
    return weights.view(INT8_QUAD if weights.itemsize == 1 else INT16_PAIR)


def allocate_panel(n_rows: int, dtype: DTypeLike = np.float32) -> NumericArray:
    """Return a panel of ``n_rows`` rows, plus the padding rows that packing and tiles require."""
    return allocate_aligned((round_up(n_rows + TILE_HEIGHT) + LANES, TILE_WIDTH), dtype)


# The packing functions fill lanes past the end of `X` with its last sample, and use the last
# `LANES` rows of the panel as a staging buffer for each block that they transpose. Panel rows past
# the number of features have undefined values, which are multiplied only by zero weights.


@inline
def pack_floats(X: NumericArray, start: int, center: NumericArray, panel: Float32Array) -> None:
    """Pack ``X[start:start + TILE_WIDTH] - center``, computed in ``center.dtype``, into a panel."""
    staging_row = len(panel) - LANES
    for lane in range(0, TILE_WIDTH, LANES):
        for feature in range(0, X.shape[1], LANES):
            center_values = load_clipped(center, feature)
            for row in range(LANES):
                values = load_clipped(X, (min(start + lane + row, len(X) - 1), feature))
                store(panel, (staging_row + row, 0), convert(values, center.dtype) - center_values)
            transpose(panel, (staging_row, 0), panel, (feature, lane))


@inline
def pack_bytes(X: UInt8Array, start: int, values_per_lane: int, panel: IntArray) -> None:
    """Pack the uint8 ``X[start:start + TILE_WIDTH]`` into a panel, with 4 or 2 values per lane."""
    staging_row = len(panel) - LANES
    for lane in range(0, TILE_WIDTH, LANES):
        for feature in range(0, X.shape[1], LANES * values_per_lane):
            for row in range(LANES):
                index = min(start + lane + row, len(X) - 1), feature
                if values_per_lane == 4:
                    values = view(load_clipped(X, index, 64), panel.dtype)
                else:
                    values = view(convert(load_clipped(X, index, 32), np.int16), panel.dtype)
                store(panel, (staging_row + row, 0), values)
            transpose(panel, (staging_row, 0), panel, (feature // values_per_lane, lane))
