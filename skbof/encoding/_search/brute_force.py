"""Exact nearest-neighbor search that scores every word. Ties resolve to the lowest word index.

The kernels minimize the score ``|word|² - 2 word·x``, which is the squared distance minus ``|x|²``.
"""

from collections.abc import Callable

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import fma, full, load, pack_mask, round_up, store, where
from skbof._core.tiles import (
    BYTES_PER_LANE,
    TILE_HEIGHT,
    TILE_WIDTH,
    WEIGHT_ZERO_POINT,
    allocate_panel,
    allocate_weights,
    compute_dot_tile,
    pack_bytes,
    pack_floats,
    view_as_lanes,
)
from skbof._core.types import (
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    SimdVector,
    UInt8Array,
)
from skbof.encoding._distance import (
    MAX_UINT8_DIMS,
    compute_squared_distance,
    compute_squared_distances,
)

INT32_MAX = 2**31 - 1
FLOAT32_EPSILON = 2.0**-23
UNDERFLOW_MARGIN = 1e-30

# Maps descriptors (n, d) to the int32 indices (n,) of their nearest visual words.
type WordFinder = Callable[[NumericArray], IntArray]
# Per lane: the lowest score, the second-lowest score, and the word index of the lowest.
type TopTwo = tuple[SimdVector, SimdVector, SimdVector]


@inline
def _update_top_two(
    products: SimdVector, squared_norms: NumericArray, word: int, top_two: TopTwo
) -> TopTwo:
    """Merge the scores of ``word`` into ``top_two``, unless it is a padding row of the tile."""
    best_score, second_score, best_word = top_two
    if word >= len(squared_norms):
        return top_two
    score = squared_norms[word] - (products + products)
    return (
        min(score, best_score),
        min(max(score, best_score), second_score),
        where(score < best_score, word, best_word),
    )


@inline
def search_panel(
    panel: NumericArray,
    weights: NumericArray,
    squared_norms: NumericArray,
    max_score: np.int32 | np.float32,
) -> TopTwo:
    """Score every word against the descriptors in ``panel``, starting from ``max_score``."""
    top_two = (
        full(max_score, TILE_WIDTH),
        full(max_score, TILE_WIDTH),
        full(np.int32(0), TILE_WIDTH),
    )
    for word in range(0, len(weights), TILE_HEIGHT):
        a, b, c, d, e, f = compute_dot_tile(panel, weights, word, squared_norms.dtype.type(0))
        top_two = _update_top_two(a, squared_norms, word, top_two)
        top_two = _update_top_two(b, squared_norms, word + 1, top_two)
        top_two = _update_top_two(c, squared_norms, word + 2, top_two)
        top_two = _update_top_two(d, squared_norms, word + 3, top_two)
        top_two = _update_top_two(e, squared_norms, word + 4, top_two)
        top_two = _update_top_two(f, squared_norms, word + 5, top_two)
    return top_two


@kernel
def _find_nearest_uint8(
    X: UInt8Array, weights: IntArray, squared_norms: IntArray, panel: IntArray, out: IntArray
) -> None:
    """Write the index of the nearest word of each row of ``X`` (n, d) to ``out`` (padded n,).

    ``weights`` and ``squared_norms`` are the output of `pack_uint8_codebook`.
    """
    for start in range(0, len(X), TILE_WIDTH):
        pack_bytes(X, start, BYTES_PER_LANE, panel)
        _, _, best_word = search_panel(panel, weights, squared_norms, np.int32(INT32_MAX))
        store(out, start, best_word)


@kernel
def _find_two_nearest_uint8(
    X: UInt8Array, weights: IntArray, squared_norms: IntArray, panel: IntArray, out: IntArray
) -> None:
    """Write the nearest word and the margin to the second nearest to ``out`` (2, padded n)."""
    for start in range(0, len(X), TILE_WIDTH):
        pack_bytes(X, start, BYTES_PER_LANE, panel)
        best_score, second_score, best_word = search_panel(
            panel, weights, squared_norms, np.int32(INT32_MAX)
        )
        store(out, (0, start), best_word)
        store(out, (1, start), second_score - best_score)


@kernel
def _find_nearest_float(
    X: NumericArray,
    weights: Float32Array,
    squared_norms: Float32Array,
    center: Float64Array,
    codebook: Float64Array,
    panel: Float32Array,
    out: IntArray,
) -> None:
    """Search in float32, and repeat in float64 where the margin is within the rounding error.

    ``X`` is (n, d) and ``out`` is (padded n,). ``weights`` (k, d) is ``codebook - center``, and
    ``squared_norms`` (k,) are those of its rows.
    """
    max_squared_norm = np.float32(0)
    for squared_norm in squared_norms:
        max_squared_norm = max(max_squared_norm, squared_norm)
    for start in range(0, len(X), TILE_WIDTH):
        pack_floats(X, start, center, panel)
        best_score, second_score, best_word = search_panel(
            panel, weights, squared_norms, np.float32(np.inf)
        )
        store(out, start, best_word)
        magnitude = full(max_squared_norm, TILE_WIDTH)
        for j in range(X.shape[1]):
            values = load(panel, (j, 0), TILE_WIDTH)
            magnitude = fma(values, values, magnitude)
        # Bounds the combined error of two scores, and is infinite if a score could overflow.
        error_bound = fma(magnitude * 4, (X.shape[1] + 4) * FLOAT32_EPSILON / 2, UNDERFLOW_MARGIN)
        unambiguous_mask = pack_mask(second_score - best_score > error_bound)
        for i in range(start, min(start + TILE_WIDTH, len(X))):
            if not (unambiguous_mask >> (i - start)) & 1:
                min_distance = np.inf
                for word in range(len(codebook)):
                    distance = compute_squared_distance(X, i, codebook, word)
                    if distance < min_distance:
                        min_distance = distance
                        out[i] = word


def pack_uint8_codebook(codebook: UInt8Array) -> tuple[IntArray, IntArray]:
    """Return the tile weights (k, n_lanes) and the squared norms (k,) of the words.

    Subtracting `WEIGHT_ZERO_POINT` from the weights adds one constant to every score.
    """
    n_words, n_dims = codebook.shape
    weights = allocate_weights(n_words, n_dims, BYTES_PER_LANE)
    weights[:, :n_dims] = codebook - np.uint8(WEIGHT_ZERO_POINT)
    origin = np.zeros_like(codebook[:1])
    squared_norms = compute_squared_distances(codebook, origin, np.zeros(n_words, np.int32))
    return view_as_lanes(weights), squared_norms.astype(np.int32)


def _make_uint8_finder(codebook: UInt8Array) -> WordFinder:
    """Return a brute-force search in integer arithmetic."""
    weights, squared_norms = pack_uint8_codebook(codebook)

    def find_words(X: NumericArray) -> IntArray:
        word_indices = np.empty(round_up(len(X), TILE_WIDTH), np.int32)
        panel = allocate_panel(weights.shape[1], weights.dtype)
        _find_nearest_uint8(as_readonly_contiguous(X), weights, squared_norms, panel, word_indices)
        return word_indices[: len(X)]

    return find_words


def _make_float_finder(codebook: Float64Array) -> WordFinder:
    """Return a brute-force search in floating-point arithmetic."""
    center = codebook.mean(axis=0)  # Centering preserves the precision of data with a large offset.
    with np.errstate(over="ignore"):
        weights = (codebook - center).astype(np.float32)
        squared_norms = np.einsum("ij,ij->i", weights, weights)

    def find_words(X: NumericArray) -> IntArray:
        X = as_readonly_contiguous(X)
        word_indices = np.empty(round_up(len(X), TILE_WIDTH), np.int32)
        panel = allocate_panel(weights.shape[1], weights.dtype)
        _find_nearest_float(X, weights, squared_norms, center, codebook, panel, word_indices)
        return word_indices[: len(X)]

    return find_words


def make_brute_force_finder(codebook: NumericArray) -> WordFinder:
    """Return a search that scores every word of a uint8 or float64 ``codebook``."""
    if codebook.dtype == np.uint8:
        return _make_uint8_finder(codebook)
    return _make_float_finder(codebook)


def find_two_nearest(X: UInt8Array, Y: UInt8Array) -> tuple[IntArray, Float64Array, Float64Array]:
    """Find the two nearest neighbors in ``Y`` of each row of ``X``.

    Returns the index of the nearest, its squared distance, and that of the second nearest. ``Y``
    must have at least one row; with exactly one, the second distance is infinite.
    """
    if Y.shape[1] > MAX_UINT8_DIMS:
        raise ValueError(f"The descriptor size must be at most {MAX_UINT8_DIMS}, got {Y.shape[1]}.")
    weights, squared_norms = pack_uint8_codebook(Y)
    panel = allocate_panel(weights.shape[1], weights.dtype)
    out = np.empty((2, round_up(len(X), TILE_WIDTH)), np.int32)
    _find_two_nearest_uint8(as_readonly_contiguous(X), weights, squared_norms, panel, out)
    nearest_indices, margins = out[:, : len(X)]
    nearest_distances = compute_squared_distances(X, Y, nearest_indices)
    second_distances = nearest_distances + (margins if len(Y) > 1 else np.inf)
    return nearest_indices, nearest_distances, second_distances
