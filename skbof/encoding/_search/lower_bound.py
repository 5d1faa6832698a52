"""Exact nearest-neighbor search that prunes words by a lower bound on their distance.

`skbof.encoding._search.embedding` maps descriptors and words to short int8 *codes*, whose distance
bounds the true one from below. Only the few words whose bound is below the best exact distance
need an exact distance of their own.

A *score* is half the squared distance between two codes, accumulated in 16 bits. An overflow wraps
around to a lower score, which is still a lower bound, so it costs time and never exactness.
"""

import numpy as np

from skbof._core.jit import allocate_aligned_buffers, as_readonly_contiguous, inline, kernel
from skbof._core.parallel import make_slices
from skbof._core.simd import (
    borrow,
    convert,
    fma,
    full,
    load,
    store,
    view,
    where,
)
from skbof._core.simd.products import multiply_add_int16
from skbof._core.tiles import (
    TILE_HEIGHT,
    make_microkernel,
    store_tile,
)
from skbof._core.types import Buffers, IntArray, NumericArray, SimdVector
from skbof.encoding._search.brute_force import WordFinder
from skbof.encoding._search.embedding import (
    ERROR_NORM,
    MAX_SCORE,
    N_LANES,
    SQUARED_NORM,
    ZERO_POINT,
    Embedding,
    PruningSubspace,
    compute_codes,
    embed_codebook,
)
from skbof.encoding._search.reranking import (
    SearchState,
    make_buffer_specs,
    make_reranker,
    pop_best_row,
    update_nearest,
)

N_PAIR_LANES = N_LANES // 2  # The same vector, typed as int32.
SCORE_BIAS = 2**15  # Subtracted from scores, because comparisons are signed.
TILES_PER_BLOCK = 342  # Covers 2,048 words, whose scores and codes fit in the L2 cache.
WORDS_PER_BLOCK = TILES_PER_BLOCK * TILE_HEIGHT
BATCH_SIZE = 4096
# The search stops paying if more than this fraction of the words need an exact distance, which
# takes three times as long in float64. From timings on dense SIFT.
MAX_RERANKED_FRACTION_UINT8 = 1 / 24
MAX_RERANKED_FRACTION_FLOAT = 1 / 72
WARM_UP_ROWS = 256  # Added to the row count, so that a few hard rows do not stop the search.

_compute_score_tile = make_microkernel(multiply_add_int16, assume_padded=True, n_lanes=N_PAIR_LANES)
_rerank_candidates = make_reranker(N_LANES)


@inline
def _add_word_offset(sums: SimdVector, offsets: IntArray, word: int | np.int64) -> SimdVector:
    return view(sums, np.int16) + view(full(offsets[word], N_PAIR_LANES), np.int16)


@inline
def _score_block(
    panel: IntArray,
    initial_sums: SimdVector,
    word_codes: Buffers,
    block_start: int,
    scores: IntArray,
    tile_minima: IntArray,
) -> SimdVector:
    """Score the block of words from ``block_start``, and return the best tile index per lane."""
    weights, offsets = word_codes
    best_scores = full(np.int16(MAX_SCORE - SCORE_BIAS), N_LANES)
    best_tiles = full(np.int16(0), N_LANES)
    for tile in range(len(tile_minima)):
        # The unsigned cast eliminates Numba's checks for negative indices.
        word = np.int64(np.uint32(block_start + tile * TILE_HEIGHT))
        a, b, c, d, e, f = _compute_score_tile(panel, weights, word, initial_sums)
        a = _add_word_offset(a, offsets, word)
        b = _add_word_offset(b, offsets, word + 1)
        c = _add_word_offset(c, offsets, word + 2)
        d = _add_word_offset(d, offsets, word + 3)
        e = _add_word_offset(e, offsets, word + 4)
        f = _add_word_offset(f, offsets, word + 5)
        store_tile(scores, tile * TILE_HEIGHT, (a, b, c, d, e, f))
        minimum = min(min(min(a, b), min(c, d)), min(e, f))
        store(tile_minima, (tile, 0), minimum)
        best_tiles = where(minimum < best_scores, np.int16(tile), best_tiles)
        best_scores = min(minimum, best_scores)
    return best_tiles


@inline
def _compute_score_bound(squared_distance: float, scale: float, error_norm: float) -> np.int64:
    """Return the maximum biased score of a word that could be within ``squared_distance``."""
    radius = np.sqrt(squared_distance) * scale + error_norm
    bound = radius * radius / 2 + 2  # Each of the two halved squared norms is rounded up.
    return np.int64(bound if bound < MAX_SCORE else MAX_SCORE) - SCORE_BIAS


@kernel
def _find_nearest_by_bound(
    state: SearchState,
    query_codes: Buffers,
    word_codes: Buffers,
    scale: float,
    max_word_error: float,
    max_reranked_words: float,
    buffers: Buffers,
) -> int:
    """Update ``state`` with the nearest words, and return the number of leading rows resolved.

    The search stops once it averages over ``max_reranked_words`` exact distances per row.
    """
    state = borrow(state)
    X, codebook, min_distances, _ = state
    codes, metadata = borrow(query_codes)
    word_codes = borrow(word_codes)
    scores, minima_buffer, best_tiles, score_bounds, candidate_tiles, candidates = borrow(buffers)
    lists = candidate_tiles, candidates
    n_exact_distances = 0
    for start in range(0, len(X), N_LANES):
        half_norms = convert(
            fma(load(metadata, (SQUARED_NORM, start), N_LANES), 0.5, 0.5), np.int32
        )
        initial_sums = view(convert(half_norms, np.int16), np.int32)
        panel = codes[start // N_LANES]
        for block_start in range(0, len(codebook), WORDS_PER_BLOCK):
            block_size = min(len(codebook) - block_start, WORDS_PER_BLOCK)
            tile_minima = minima_buffer[: (block_size + TILE_HEIGHT - 1) // TILE_HEIGHT]
            tiles = _score_block(panel, initial_sums, word_codes, block_start, scores, tile_minima)
            store(best_tiles, 0, tiles)
            store(score_bounds, 0, full(np.int16(-SCORE_BIAS), N_LANES))
            # The exact distance to the best-scoring word tightens the bound for all the others.
            for lane in range(min(N_LANES, len(X) - start)):
                i = start + lane
                max_score = np.int16(MAX_SCORE - SCORE_BIAS)
                best_row = pop_best_row(scores, tile_minima, best_tiles[lane], lane, max_score)
                update_nearest(state, i, block_start + best_row)
                error_norm = metadata[ERROR_NORM, i] + max_word_error
                score_bounds[lane] = _compute_score_bound(min_distances[i], scale, error_norm)
            threshold = load(score_bounds, 0, N_LANES)
            n_exact_distances += _rerank_candidates(
                state, start, block_start, scores, tile_minima, threshold, lists
            )
        if n_exact_distances > (start + WARM_UP_ROWS) * max_reranked_words:
            return min(start + N_LANES, len(X))
    return len(X)


def _duplicate_to_int32(values: IntArray) -> IntArray:
    """Put the low 16 bits of each value in both halves of an int32, which broadcasts faster."""
    return (values.astype(np.uint16) * np.uint32(2**16 + 1)).view(np.int32)


def make_lower_bound_finder(
    codebook: NumericArray,
    dtype: np.dtype,
    subspace: PruningSubspace,
    max_reranked_fraction: float | None = None,
) -> WordFinder:
    """Embed a uint8 or float64 ``codebook``, and return its search for descriptors of ``dtype``.

    The search returns word indices for only the leading rows, if it needs exact distances to more
    than ``max_reranked_fraction`` of the words.
    """
    if max_reranked_fraction is None:
        is_uint8 = codebook.dtype == np.uint8
        max_reranked_fraction = (
            MAX_RERANKED_FRACTION_UINT8 if is_uint8 else MAX_RERANKED_FRACTION_FLOAT
        )
    center = codebook.mean(axis=0).astype(np.promote_types(dtype, np.float32))
    word_embedding = Embedding(
        as_readonly_contiguous(subspace["axes"]),
        center.astype(np.promote_types(codebook.dtype, np.float32)),
        np.float32(subspace["residual_offset"]),
        np.float32(subspace["scale"]),
    )
    word_embedding, codes, max_word_error = embed_codebook(codebook, word_embedding)
    embedding = word_embedding._replace(center=center)
    codes = np.pad(codes, [(0, -len(codes) % TILE_HEIGHT), (0, 0)], mode="edge")
    # A score is (|x|² + |w|²) / 2 - w·x. Each word's offset also cancels the zero point of x.
    weights = _duplicate_to_int32((-codes).astype(np.int8).view(np.uint16))
    half_norms = (np.einsum("ij,ij->i", codes, codes) + 1) // 2
    offsets = _duplicate_to_int32(half_norms + ZERO_POINT * codes.sum(axis=1) - SCORE_BIAS)
    limits = float(embedding.scale), max_word_error, max_reranked_fraction * len(codebook)
    buffer_specs = make_buffer_specs(
        min(len(codes) // TILE_HEIGHT, TILES_PER_BLOCK), N_LANES, np.int16
    )

    def find_words(X: NumericArray) -> IntArray:
        min_distances = np.full(len(X), np.inf)
        word_indices = np.zeros(len(X), np.int32)
        buffers = allocate_aligned_buffers(*buffer_specs)
        for rows in make_slices(len(X), BATCH_SIZE):
            pairs, metadata = compute_codes(X[rows], embedding)
            state = X[rows], codebook, min_distances[rows], word_indices[rows]
            query_codes = pairs.view(np.int32), metadata
            stop = rows.start + _find_nearest_by_bound(
                state, query_codes, (weights, offsets), *limits, buffers
            )
            if stop < rows.stop:
                return word_indices[:stop]
        return word_indices

    return find_words
