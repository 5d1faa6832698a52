"""Nearest-neighbor search in which each group of descriptors has its own candidate words.

Descriptors are sorted by group, so that the brute-force microkernel runs on full panels.
"""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from skbof._core.jit import (
    CACHE_LINE_BYTES,
    allocate_aligned,
    as_readonly_contiguous,
    inline,
    kernel,
)
from skbof._core.simd import (
    LANES,
    borrow,
    fma,
    full,
    load_clipped,
    prefetch,
    reduce_add,
    store,
    store_clipped,
)
from skbof._core.tiles import BYTES_PER_LANE, TILE_WIDTH, allocate_panel, pack_bytes, pack_floats
from skbof._core.types import Buffers, Float64Array, IntArray, NumericArray, SimdVector, UInt8Array
from skbof.encoding._distance import cast_codebook
from skbof.encoding._search.brute_force import INT32_MAX, pack_uint8_codebook, search_panel

GATHER_LANES = 32  # A vector may spill into the next rows, which are copied later.

# Maps descriptors (n, d), some row indices (m,) sorted by group, and their groups (m,), to the
# int32 indices (m,) of their nearest candidate words.
type CandidateFinder = Callable[[NumericArray, IntArray, IntArray], IntArray]


class CandidateLists(TypedDict):
    """Group ``g`` has the non-empty list ``words[offsets[g]:offsets[g + 1]]``."""

    words: IntArray
    offsets: IntArray


@inline
def _find_group_stop(groups: IntArray, start: int) -> int:
    """Return the end of the run of equal ``groups`` that begins at ``start``."""
    stop = start + 1
    while stop < len(groups) and groups[stop] == groups[start]:
        stop += 1
    return stop


@inline
def _gather_rows(X: NumericArray, row_indices: IntArray, start: int, out: NumericArray) -> None:
    """Copy a panel's rows from ``row_indices[start]`` to ``out``, and prefetch the next panel's."""
    last = len(row_indices) - 1
    for lane in range(TILE_WIDTH):
        i = row_indices[min(start + lane, last)]
        for j in range(0, X.shape[1], GATHER_LANES):
            store_clipped(out, (lane, j), load_clipped(X, (i, j), GATHER_LANES))
        i = row_indices[min(start + TILE_WIDTH + lane, last)]
        for j in range(0, X.shape[1], CACHE_LINE_BYTES // X.itemsize):
            prefetch(X, (i, j))


@inline
def _store_words(best_columns: SimdVector, words: IntArray, start: int, out: IntArray) -> None:
    """Write ``words[best_columns]`` to ``out`` from ``start``. The next group reuses the tail."""
    store(out, start, best_columns)
    for i in range(start, start + TILE_WIDTH):
        out[i] = words[out[i]]


@kernel
def _search_candidates_uint8(
    X: UInt8Array,
    row_indices: IntArray,
    groups: IntArray,
    candidates: Buffers,
    packed_codebook: Buffers,
    buffers: Buffers,
    out: IntArray,
) -> None:
    """Write the nearest word in the list ``groups[i]`` for each ``X[row_indices[i]]`` to ``out``.

    ``out`` is (padded n,). ``candidates`` holds the words and the offsets of the `CandidateLists`.
    """
    X, row_indices, all_words, offsets = borrow((X, row_indices, *candidates))
    all_weights, all_squared_norms = borrow(packed_codebook)
    rows, panel, weight_buffer, norm_buffer = borrow(buffers)
    stop = 0
    while stop < len(groups):
        first_row, stop = stop, _find_group_stop(groups, stop)
        group = groups[first_row]
        words = all_words[offsets[group] : offsets[group + 1]]
        weights, squared_norms = weight_buffer[: len(words)], norm_buffer[: len(words)]
        for column, word in enumerate(words):
            squared_norms[column] = all_squared_norms[word]
            for j in range(0, weights.shape[1], LANES):
                store_clipped(weights, (column, j), load_clipped(all_weights, (word, j)))
        for start in range(first_row, stop, TILE_WIDTH):
            _gather_rows(X, row_indices, start, rows)
            pack_bytes(rows, 0, BYTES_PER_LANE, panel)
            _, _, best_columns = search_panel(panel, weights, squared_norms, np.int32(INT32_MAX))
            _store_words(best_columns, words, start, out)


@kernel
def _search_candidates_float(
    X: NumericArray,
    row_indices: IntArray,
    groups: IntArray,
    candidates: Buffers,
    codebook: Float64Array,
    buffers: Buffers,
    out: IntArray,
) -> None:
    """Like `_search_candidates_uint8`, in float32.

    Each group is centered on its first candidate, so precision depends only on local distances.
    """
    X, row_indices, all_words, offsets = borrow((X, row_indices, *candidates))
    rows, panel, weight_buffer, norm_buffer, center, row = borrow(buffers)
    n_dims = X.shape[1]
    stop = 0
    while stop < len(groups):
        first_row, stop = stop, _find_group_stop(groups, stop)
        group = groups[first_row]
        words = all_words[offsets[group] : offsets[group + 1]]
        weights, squared_norms = weight_buffer[: len(words)], norm_buffer[: len(words)]
        for j in range(n_dims):
            center[j] = codebook[words[0], j]
        for column, word in enumerate(words):
            for j in range(n_dims):
                row[j] = codebook[word, j] - center[j]
            squares = full(np.float32(0))
            for j in range(0, n_dims, LANES):
                values = load_clipped(row, j)
                squares = fma(values, values, squares)
                store_clipped(weights, (column, j), values)
            squared_norms[column] = reduce_add(squares)
        for start in range(first_row, stop, TILE_WIDTH):
            _gather_rows(X, row_indices, start, rows)
            pack_floats(rows, 0, center, panel)
            _, _, best_columns = search_panel(panel, weights, squared_norms, np.float32(np.inf))
            _store_words(best_columns, words, start, out)


def sort_by_group(groups: IntArray, n_groups: int) -> IntArray:
    """Return the stable order of ``groups``. NumPy sorts 16-bit keys in linear time."""
    return np.argsort(groups.astype(np.min_scalar_type(n_groups - 1)), kind="stable")


def make_candidate_finder(
    codebook: NumericArray, dtype: np.dtype, lists: CandidateLists
) -> CandidateFinder:
    """Return the search of each group's list of words, for descriptors of ``dtype``."""
    codebook = cast_codebook(codebook, dtype)
    candidates = (
        as_readonly_contiguous(lists["words"], np.int32),
        as_readonly_contiguous(lists["offsets"], np.int64),
    )
    max_length = int(np.diff(lists["offsets"]).max())
    n_dims = codebook.shape[1]
    if codebook.dtype == np.uint8:
        packed_codebook = pack_uint8_codebook(codebook)
        n_columns = packed_codebook[0].shape[1]
        weight_dtype = packed_codebook[0].dtype

    def find_words(X: NumericArray, row_indices: IntArray, groups: IntArray) -> IntArray:
        queries = as_readonly_contiguous(X), row_indices, groups
        rows = np.empty((TILE_WIDTH, n_dims), dtype)
        out = np.empty(len(row_indices) + TILE_WIDTH, np.int32)
        if codebook.dtype == np.uint8:
            buffers: Buffers = (
                rows,
                allocate_panel(n_columns, weight_dtype),
                allocate_aligned((max_length, n_columns), weight_dtype),
                np.empty(max_length, np.int32),
            )
            _search_candidates_uint8(*queries, candidates, packed_codebook, buffers, out)
        else:
            buffers = (
                rows,
                allocate_panel(n_dims),
                allocate_aligned((max_length, n_dims)),
                np.empty(max_length, np.float32),
                np.empty(n_dims, np.promote_types(dtype, np.float32)),
                np.empty(n_dims, np.float32),
            )
            _search_candidates_float(*queries, candidates, codebook, buffers, out)
        return out[: len(row_indices)]

    return find_words
