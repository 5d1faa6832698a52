"""Exact nearest-neighbor search by int8 quantization, with re-ranking by exact distances.

Each descriptor and each visual word is quantized to a scale times an int8 vector, whose dot
products are two to four times faster than exact ones. The norm of each quantization error is known,
and by the triangle inequality a distance changes by at most the sum of the two norms. Only a word
within that bound of the best one can be the nearest, so few candidates need an exact distance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skbof._core.jit import allocate_aligned, allocate_aligned_buffers, inline, kernel
from skbof._core.simd import (
    LANES,
    borrow,
    convert,
    deinterleave,
    floor,
    fma,
    full,
    load,
    load_clipped,
    pack_mask,
    popcount,
    reduce_add,
    reduce_max,
    round_up,
    store,
    view,
    where,
)
from skbof._core.simd.products import HAS_VNNI, add_int16_pairs, multiply_add, multiply_add_int16
from skbof._core.tiles import (
    INT8_QUAD,
    TILE_HEIGHT,
    TILE_WIDTH,
    allocate_panel,
    make_microkernel,
    pack_bytes,
    store_tile,
)
from skbof._core.types import (
    Buffers,
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    SimdVector,
    UInt8Array,
)
from skbof.encoding._search.reranking import (
    make_buffer_specs,
    make_reranker,
    pop_best_row,
    update_nearest,
)


class QuantizationLimits(NamedTuple):
    """Upper bounds on a quantized vector.

    A *half* is the subvector of the first two, or the last two, of every four elements. Without
    VNNI, the dot product of each half accumulates in an int16. By the Cauchy-Schwarz inequality, it
    cannot overflow if the product of the two half norms is below 2**15.
    """

    max_abs_value: float
    max_half_norm: float


DESCRIPTOR_LIMITS = (
    QuantizationLimits(127.0, np.inf) if HAS_VNNI else QuantizationLimits(64.0, 152.0)
)
WORD_LIMITS = QuantizationLimits(127.0, np.inf if HAS_VNNI else 215.0)
WORD_ZERO_POINT = 128  # Added to the words, because the instruction needs one unsigned operand.
MAX_QUANTIZED_DIMS = 1024  # Up to this size, the integer dot products are exact in float32.
# Rows of a `metadata` array, which has one column per quantized vector: its scale, its squared norm
# after dequantization, and the norm of its quantization error.
SCALE, SQUARED_NORM, ERROR_NORM = range(3)
TILES_PER_BLOCK = 171  # Covers 1,024 words, whose scores fit in the CPU cache.
WORDS_PER_BLOCK = TILES_PER_BLOCK * TILE_HEIGHT
EXACT_DISTANCE_COST = 16  # The approximate time of one exact distance, in quantized scores.
# The allowance for float32 rounding, relative to the squared norms. It is valid only for scales of
# at least MIN_SCALE, and squared norms below MAX_SQUARED_NORM.
RELATIVE_TOLERANCE = 1e-4
MIN_SCALE = 1e-15
MAX_SQUARED_NORM = 1e30

_BUFFER_SPECS = make_buffer_specs(TILES_PER_BLOCK, TILE_WIDTH, np.float32)
_rerank_candidates = make_reranker(TILE_WIDTH)
_multiply_add = multiply_add if HAS_VNNI else multiply_add_int16
_compute_dot_tile = make_microkernel(
    inline(lambda samples, weights, sums: _multiply_add(weights, samples, sums)), True
)
_ACCUMULATOR_DTYPE = np.int32 if HAS_VNNI else np.int16


@inline
def _compute_scale(vector: Float32Array, n_dims: int, limits: tuple[float, float]) -> np.float32:
    """Return the smallest scale for which quantized ``vector[:n_dims]`` is within ``limits``."""
    max_abs_value, max_half_norm = limits
    abs_maxima = squares = full(np.float32(0))
    for j in range(0, n_dims, LANES):
        values = load(vector, j)
        abs_maxima = max(abs_maxima, abs(values))
        squares = fma(values, values, squares)
    a, b, c, d = deinterleave(squares, 4)
    half_norm = np.sqrt(max(reduce_add(a + b), reduce_add(c + d)))
    rounding_margin = np.sqrt(n_dims / 2 + 1) / 2  # The most that rounding adds to a half norm.
    value_scale = reduce_max(abs_maxima) / max_abs_value
    norm_scale = half_norm / (max_half_norm - rounding_margin)
    return np.float32(max(max(value_scale, norm_scale), MIN_SCALE))


@kernel
def _write_quantized_rows(
    X: NumericArray,
    center: NumericArray,
    limits: tuple[float, float],
    row_buffer: Float32Array,
    codes: UInt8Array,
    metadata: Float32Array,
) -> None:
    """Quantize ``X - center`` (n, d) to ``codes`` (n, padded d) and ``metadata`` (3, ≥ n).

    ``codes`` holds int8 values in two's complement.
    """
    n_dims = X.shape[1]
    for i in range(len(X)):
        for j in range(0, n_dims, LANES):
            centered = convert(load_clipped(X, (i, j)), center.dtype) - load_clipped(center, j)
            store(row_buffer, j, centered)
        store(row_buffer, n_dims, full(np.float32(0)))
        scale = _compute_scale(row_buffer, n_dims, limits)
        squares = squared_errors = full(np.float32(0))
        for j in range(0, n_dims, LANES):
            values = load(row_buffer, j)
            quantized = floor(fma(values, 1 / scale, 0.5))
            store(codes, (i, j), quantized)
            error = fma(quantized, -scale, values)
            squares = fma(quantized, quantized, squares)
            squared_errors = fma(error, error, squared_errors)
        metadata[SCALE, i] = scale
        metadata[SQUARED_NORM, i] = reduce_add(squares) * scale * scale
        metadata[ERROR_NORM, i] = np.sqrt(reduce_add(squared_errors)) + MIN_SCALE


def _quantize_rows(
    X: NumericArray, center: NumericArray, limits: QuantizationLimits
) -> tuple[UInt8Array, Float32Array]:
    """Return the codes and the metadata of ``X - center``."""
    n_rows, n_dims = X.shape
    codes = np.empty((n_rows, round_up(n_dims)), np.uint8)
    metadata = allocate_aligned((3, n_rows + TILE_WIDTH))
    row_buffer = allocate_aligned((n_dims + LANES,))
    plain_limits = limits.max_abs_value, limits.max_half_norm  # Numba dispatches faster on these.
    _write_quantized_rows(X, center, plain_limits, row_buffer, codes, metadata)
    return codes, metadata


@inline
def _compute_score(
    sums: SimdVector, factors: SimdVector, word_metadata: Float32Array, word: int | np.int64
) -> SimdVector:
    """Return ``|word|² - 2 word·x`` of quantized vectors. ``factors`` is -2 × the scale of x."""
    products = convert(sums if HAS_VNNI else add_int16_pairs(sums), np.float32)
    return fma(products * factors, word_metadata[SCALE, word], word_metadata[SQUARED_NORM, word])


@inline
def _score_block(
    panel: IntArray,
    factors: SimdVector,
    quantized_codebook: Buffers,
    block_start: int,
    scores: Float32Array,
    tile_minima: Float32Array,
) -> SimdVector:
    """Score the block of words from ``block_start``, and return the best tile index per lane.

    Writes ``scores`` (n_words, TILE_WIDTH) and ``tile_minima`` (n_tiles, TILE_WIDTH).
    """
    weights, word_metadata = quantized_codebook
    # The last tile holds only the zero point. Starting from its negated product cancels that term.
    zeros = full(np.int32(0), TILE_WIDTH)
    zero_point_sums = _compute_dot_tile(panel, weights, len(weights) - TILE_HEIGHT, zeros)[0]
    initial_sums = view(0 - view(zero_point_sums, _ACCUMULATOR_DTYPE), np.int32)
    best_scores = full(np.float32(np.inf), TILE_WIDTH)
    best_tiles = full(np.int32(0), TILE_WIDTH)
    for tile in range(len(tile_minima)):
        # The unsigned cast eliminates Numba's checks for negative indices.
        word = np.int64(np.uint32(block_start + tile * TILE_HEIGHT))
        a, b, c, d, e, f = _compute_dot_tile(panel, weights, word, initial_sums)
        a = _compute_score(a, factors, word_metadata, word)
        b = _compute_score(b, factors, word_metadata, word + 1)
        c = _compute_score(c, factors, word_metadata, word + 2)
        d = _compute_score(d, factors, word_metadata, word + 3)
        e = _compute_score(e, factors, word_metadata, word + 4)
        f = _compute_score(f, factors, word_metadata, word + 5)
        store_tile(scores, tile * TILE_HEIGHT, (a, b, c, d, e, f))
        minimum = min(min(min(a, b), min(c, d)), min(e, f))
        store(tile_minima, (tile, 0), minimum)
        best_scores, best_tiles = (
            min(minimum, best_scores),
            where(minimum < best_scores, tile, best_tiles),
        )
    return best_tiles


@inline
def _compute_score_bound(
    min_distances: Float64Array, metadata: Float32Array, word_maxima: Float32Array, i: int
) -> float:
    """Return the maximum score of a word whose exact distance could beat ``min_distances[i]``."""
    radius = np.sqrt(min_distances[i]) + metadata[ERROR_NORM, i] + word_maxima[ERROR_NORM]
    return radius * radius * (1 + RELATIVE_TOLERANCE) - metadata[SQUARED_NORM, i]


@kernel
def _find_nearest_quantized(
    queries: Buffers,
    codebook: NumericArray,
    quantized_codebook: Buffers,
    word_maxima: Float32Array,
    exact_distance_cost: int,
    buffers: Buffers,
    min_distances: Float64Array,
    out: IntArray,
) -> int:
    """Write nearest word indices to ``out`` (n,), and return the number of leading rows resolved.

    ``queries`` holds the descriptors (n, d), and their codes and metadata from `_quantize_rows`.
    ``quantized_codebook`` holds the codes of the words plus the zero point (> k, d / 4), and their
    metadata. ``word_maxima`` (3,) is the maximum of each row of that metadata. ``min_distances``
    (n,) must be infinite on entry, and receives the squared distances to the nearest words.
    """
    X, codes, metadata, codebook, min_distances, out = borrow(
        (*queries, codebook, min_distances, out)
    )
    panel, scores, minima_buffer, best_tiles, score_bounds, candidate_tiles, candidates = borrow(
        buffers
    )
    quantized_codebook = borrow(quantized_codebook)
    search_state = X, codebook, min_distances, out
    lists = candidate_tiles, candidates
    n_resolved = len(X)
    for block_start in range(0, len(codebook), WORDS_PER_BLOCK):
        n_exact_distances = 0
        block_size = min(len(codebook) - block_start, WORDS_PER_BLOCK)
        tile_minima = minima_buffer[: (block_size + TILE_HEIGHT - 1) // TILE_HEIGHT]
        for start in range(0, n_resolved, TILE_WIDTH):
            magnitudes = (
                load(metadata, (SQUARED_NORM, start), TILE_WIDTH) + word_maxima[SQUARED_NORM]
            )
            if popcount(pack_mask(magnitudes < MAX_SQUARED_NORM)) < TILE_WIDTH:
                n_resolved = start  # A float32 score could overflow.
                break
            pack_bytes(codes, start, 4, panel)
            factors = load(metadata, (SCALE, start), TILE_WIDTH) * -2
            store(score_bounds, 0, full(np.float32(-np.inf), TILE_WIDTH))
            tiles = _score_block(
                panel, factors, quantized_codebook, block_start, scores, tile_minima
            )
            store(best_tiles, 0, tiles)
            # The exact distance to the best-scoring word tightens the bound for all the others.
            for lane in range(min(TILE_WIDTH, len(X) - start)):
                i = start + lane
                best_score = tile_minima[best_tiles[lane], lane]
                if best_score < _compute_score_bound(min_distances, metadata, word_maxima, i):
                    best_row = pop_best_row(
                        scores, tile_minima, best_tiles[lane], lane, np.float32(np.inf)
                    )
                    update_nearest(search_state, i, block_start + best_row)
                score_bounds[lane] = _compute_score_bound(min_distances, metadata, word_maxima, i)
            threshold = fma(magnitudes, RELATIVE_TOLERANCE, load(score_bounds, 0, TILE_WIDTH))
            n_exact_distances += _rerank_candidates(
                search_state, start, block_start, scores, tile_minima, threshold, lists
            )
            if n_exact_distances * exact_distance_cost > (start + TILE_WIDTH) * block_size:
                n_resolved = start  # Brute force would be faster.
                break
    return n_resolved


def make_quantized_finder(
    codebook: NumericArray, dtype: np.dtype, exact_distance_cost: int = EXACT_DISTANCE_COST
) -> Callable[[NumericArray], IntArray]:
    """Quantize a uint8 or float64 ``codebook``, and return its search for descriptors of ``dtype``.

    The search may return word indices for only the leading rows. It stops early at values too large
    for float32, and if brute force would be faster because int8 cannot separate the words.
    ``exact_distance_cost`` is the time of one exact distance, in quantized scores.
    """
    n_words, n_dims = codebook.shape
    with np.errstate(over="ignore"):
        center = codebook.mean(axis=0).astype(np.promote_types(dtype, np.float32))
    word_center = center.astype(np.promote_types(codebook.dtype, np.float32))
    word_codes, word_metadata = _quantize_rows(codebook, word_center, WORD_LIMITS)
    # The words are followed by the padding rows of their last tile, and by one tile of zero codes.
    n_padded_words = round_up(n_words, TILE_HEIGHT) + TILE_HEIGHT
    weights = np.full((n_padded_words, round_up(n_dims, 4)), WORD_ZERO_POINT, np.uint8)
    weights[:n_words] += word_codes[:, : weights.shape[1]]
    word_maxima = word_metadata.max(axis=1)
    word_metadata[SQUARED_NORM, n_words:] = np.inf  # Padding rows never have the minimum score.
    quantized_codebook = weights.view(INT8_QUAD), word_metadata

    def find_words(X: NumericArray) -> IntArray:
        codes, metadata = _quantize_rows(X, center, DESCRIPTOR_LIMITS)
        panel = allocate_panel(round_up(n_dims) // 4, INT8_QUAD)
        min_distances = np.full(len(X), np.inf)
        word_indices = np.zeros(len(X), np.int32)
        n_resolved = _find_nearest_quantized(
            (X, codes, metadata),
            codebook,
            quantized_codebook,
            word_maxima,
            exact_distance_cost,
            (panel, *allocate_aligned_buffers(*_BUFFER_SPECS)),
            min_distances,
            word_indices,
        )
        return word_indices[:n_resolved]

    return find_words
