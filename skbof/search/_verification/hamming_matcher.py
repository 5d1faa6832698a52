"""Mutual nearest-neighbour matching of 64-bit binary codes, by Hamming distance."""

import numpy as np

from skbof._core.jit import allocate_aligned_buffers, as_readonly_contiguous, inline, kernel
from skbof._core.simd import convert, full, load, popcount, reduce_max, round_up, store, where
from skbof._core.types import Buffers, IntArray, UInt8Array

VECTOR_WIDTH = 128  # The number of int8 lanes: one for each code of the first set.
BLOCK_SIZE = 128  # The number of codes of the second set that an int8 lane can index.
N_NIBBLES = 16  # Per code.
N_NIBBLE_VALUES = 16
_FIRST_INDEX, _SECOND_INDEX, _SIMILARITY = range(3)  # The rows of the kernel's output.


@inline
def _fill_lookup_table(codes: UInt8Array, start: int, nibbles: IntArray, table: IntArray) -> None:
    """Tabulate the equal bits between `VECTOR_WIDTH` codes and each value of each nibble.

    ``table`` is (nibbles × values, VECTOR_WIDTH). Padding lanes repeat the last code.
    """
    for lane in range(VECTOR_WIDTH):
        for byte in range(N_NIBBLES // 2):
            value = codes[min(start + lane, len(codes) - 1), byte]
            nibbles[2 * byte, lane] = value % N_NIBBLE_VALUES
            nibbles[2 * byte + 1, lane] = value // N_NIBBLE_VALUES
    for nibble in range(N_NIBBLES):
        for value in range(N_NIBBLE_VALUES):
            similarity = 4 - popcount(load(nibbles, (nibble, 0), VECTOR_WIDTH) ^ value)
            store(table, (nibble * N_NIBBLE_VALUES + value, 0), similarity)


@kernel
def _find_mutual_neighbors(
    first: UInt8Array, second: UInt8Array, buffers: Buffers, out: IntArray
) -> int:
    """Find the mutual nearest neighbours of two sets of codes (k, 8), and return their count.

    ``out`` (3, padded k) receives both indices and the number of equal bits. Ties go to the lowest
    index. Summing rows of a lookup table is faster than a popcount, which AVX2 lacks.
    """
    nibbles, table, table_offsets, second_max_similarity = buffers
    for j in range(len(second)):
        for nibble in range(N_NIBBLES):
            value = second[j, nibble // 2] >> 4 * (nibble % 2) & N_NIBBLE_VALUES - 1
            table_offsets[j, nibble] = (nibble * N_NIBBLE_VALUES + value) * VECTOR_WIDTH
    for start in range(0, len(first), VECTOR_WIDTH):
        _fill_lookup_table(first, start, nibbles, table)
        first_max_similarity, nearest = (
            full(np.int8(-1), VECTOR_WIDTH),
            full(np.int32(0), VECTOR_WIDTH),
        )
        for block_start in range(0, len(second), BLOCK_SIZE):
            block_argmax = full(np.int8(-1), VECTOR_WIDTH)
            for j in range(block_start, min(block_start + BLOCK_SIZE, len(second))):
                similarity = full(np.int8(0), VECTOR_WIDTH)
                for nibble in range(N_NIBBLES):
                    similarity += load(table, (0, table_offsets[j, nibble]), VECTOR_WIDTH)
                second_max_similarity[j] = max(second_max_similarity[j], reduce_max(similarity))
                block_argmax = where(
                    similarity > first_max_similarity, j - block_start, block_argmax
                )
                first_max_similarity = max(first_max_similarity, similarity)
            argmax = convert(block_argmax, np.int32) + block_start
            nearest = where(block_argmax >= 0, argmax, nearest)
        store(out, (_SECOND_INDEX, start), nearest)
        store(out, (_SIMILARITY, start), first_max_similarity)
    n_matches = 0
    for i in range(len(first) if len(second) else 0):
        j, max_similarity = out[_SECOND_INDEX, i], out[_SIMILARITY, i]
        if second_max_similarity[j] == max_similarity:
            out[_FIRST_INDEX, n_matches], out[_SECOND_INDEX, n_matches] = i, j
            out[_SIMILARITY, n_matches] = max_similarity
            second_max_similarity[j] = -1
            n_matches += 1
    return n_matches


def match_binary_codes(first: IntArray, second: IntArray) -> IntArray:
    """Return the indices (2, m) of mutual nearest uint64 codes, by ascending Hamming distance."""
    first_bytes = as_readonly_contiguous(first.view(np.uint8).reshape(-1, 8))
    second_bytes = as_readonly_contiguous(second.view(np.uint8).reshape(-1, 8))
    nibbles, table = allocate_aligned_buffers(
        ((N_NIBBLES, VECTOR_WIDTH), np.int8),
        ((N_NIBBLES * N_NIBBLE_VALUES, VECTOR_WIDTH), np.int8),
    )
    table_offsets = np.empty((len(second), N_NIBBLES), np.uint16)
    second_max_similarity = np.zeros(len(second), np.int8)
    buffers = nibbles, table, table_offsets, second_max_similarity
    matches = np.empty((3, round_up(len(first), VECTOR_WIDTH)), np.int32)
    n_matches = _find_mutual_neighbors(first_bytes, second_bytes, buffers, matches)
    order = np.argsort(-matches[_SIMILARITY, :n_matches].astype(np.int8), kind="stable")
    return matches[:_SIMILARITY].take(order, axis=1)
