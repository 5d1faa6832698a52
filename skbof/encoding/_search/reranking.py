"""Re-ranking by exact distances: the second step of the searches that filter by a bound.

The filter writes ``scores`` (n_words, n_lanes), with one descriptor per lane, and the minimum of
each tile of words to ``tile_minima`` (n_tiles, n_lanes).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from skbof._core.jit import inline
from skbof._core.simd import count_trailing_zeros, load, pack_mask
from skbof._core.tiles import TILE_HEIGHT
from skbof._core.types import Float64Array, IntArray, NumericArray, SimdVector
from skbof.encoding._distance import compute_squared_distance

# The descriptors (n, d), the codebook (k, d), and for each descriptor the squared distance to the
# nearest word so far, and that word's index.
type SearchState = tuple[NumericArray, NumericArray, Float64Array, IntArray]


def make_buffer_specs(
    n_tiles: int, n_lanes: int, score_dtype: DTypeLike
) -> tuple[tuple[tuple[int, ...], DTypeLike], ...]:
    """Return the shape and dtype of each buffer for a block of ``n_tiles`` tiles of words."""
    n_words = n_tiles * TILE_HEIGHT
    return (
        ((n_words, n_lanes), score_dtype),  # scores
        ((n_tiles, n_lanes), score_dtype),  # tile_minima
        ((n_lanes,), np.int32),  # best_tiles: the tile with the minimum score per lane
        ((n_lanes,), score_dtype),  # score_bounds: the maximum score of a candidate per lane
        ((n_tiles,), np.int64),  # candidate_tiles: the tiles that contain a candidate
        ((n_words, 2), np.int64),  # candidates: (row of scores, lane mask)
    )


@inline
def pop_best_row(
    scores: NumericArray, tile_minima: NumericArray, tile: int, lane: int, max_score: np.number
) -> int:
    """Return the row with the minimum score in ``tile`` and ``lane``, and set it to the maximum."""
    best_row = tile * TILE_HEIGHT
    for row in range(tile * TILE_HEIGHT, (tile + 1) * TILE_HEIGHT):
        best_row = row if scores[row, lane] == tile_minima[tile, lane] else best_row
    minimum = scores[best_row, lane] = max_score
    for row in range(tile * TILE_HEIGHT, (tile + 1) * TILE_HEIGHT):
        minimum = scores[row, lane] if scores[row, lane] < minimum else minimum
    tile_minima[tile, lane] = minimum
    return best_row


@inline
def update_nearest(state: SearchState, i: int, word: int) -> None:
    """Assign row ``i`` to ``word`` if its exact distance is lower, or equal with a lower index."""
    X, codebook, min_distances, out = state
    word = min(
        word, len(codebook) - 1
    )  # The padding rows of the last tile stand for the last word.
    distance = compute_squared_distance(X, i, codebook, word)
    if (distance < min_distances[i]) | ((distance == min_distances[i]) & (word < out[i])):
        min_distances[i], out[i] = distance, word


def make_reranker(n_lanes: int) -> Callable[..., int]:
    """Return the kernel helper that re-ranks the candidates of ``n_lanes`` descriptors."""

    @inline
    def rerank_candidates(
        state: SearchState,
        first_row: int,
        first_word: int,
        scores: NumericArray,
        tile_minima: NumericArray,
        threshold: SimdVector,
        lists: tuple[IntArray, IntArray],
    ) -> int:
        """Compute the exact distance for each score up to ``threshold``, and return their number.

        The compaction is branchless, because a branch would be unpredictable: every entry is
        written, and the count advances only if the entry is kept.
        """
        candidate_tiles, candidates = lists
        n_tiles = n_candidates = n_distances = 0
        for tile in range(len(tile_minima)):
            candidate_tiles[n_tiles] = tile
            n_tiles += pack_mask(load(tile_minima, (tile, 0), n_lanes) <= threshold) != 0
        for tile in candidate_tiles[:n_tiles]:
            for row in range(tile * TILE_HEIGHT, (tile + 1) * TILE_HEIGHT):
                lane_mask = pack_mask(load(scores, (row, 0), n_lanes) <= threshold)
                candidates[n_candidates, 0], candidates[n_candidates, 1] = row, lane_mask
                n_candidates += lane_mask != 0
        for candidate in range(n_candidates):
            word, lane_mask = first_word + candidates[candidate, 0], candidates[candidate, 1]
            while lane_mask:
                i = first_row + count_trailing_zeros(lane_mask)
                if i < len(state[0]):
                    update_nearest(state, i, word)
                lane_mask &= lane_mask - 1
                n_distances += 1
        return n_distances

    return rerank_candidates
