"""Exact squared Euclidean distances: in integer arithmetic for uint8, otherwise in float64."""

import numpy as np
from numpy.typing import DTypeLike

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.parallel import make_slices, map_threads
from skbof._core.simd import LANES, convert, full, load, reduce_add, view
from skbof._core.simd.products import multiply_add
from skbof._core.tiles import INT16_PAIR
from skbof._core.types import Float64Array, IntArray, NumericArray

MAX_UINT8_DIMS = 8192  # With more dimensions, an int32 score could overflow.
ELEMENTS_PER_TASK = 2**20
_UINT8_LANES = 2 * LANES


def cast_codebook(codebook: NumericArray, descriptor_dtype: DTypeLike) -> NumericArray:
    """Cast ``codebook`` to uint8 if that is lossless and descriptors are uint8, else to float64."""
    if descriptor_dtype == np.uint8 and codebook.shape[1] <= MAX_UINT8_DIMS:
        with np.errstate(invalid="ignore"):
            uint8_codebook = codebook.astype(np.uint8, copy=False)
        if uint8_codebook is codebook or (uint8_codebook == codebook).all():
            return as_readonly_contiguous(uint8_codebook)
    return as_readonly_contiguous(codebook, np.float64)


@inline
def compute_squared_distance(X: NumericArray, i: int, codebook: NumericArray, word: int) -> float:
    """Return ``|X[i] - codebook[word]|²``. ``codebook`` is the output of `cast_codebook`."""
    n_dims = X.shape[1]
    if codebook.itemsize == 1:
        tail_start = n_dims - n_dims % _UINT8_LANES
        integer_sums = full(np.int32(0))
        for j in range(0, tail_start, _UINT8_LANES):
            x = convert(load(X, (i, j), _UINT8_LANES), np.int16)
            pairs = view(x - convert(load(codebook, (word, j), _UINT8_LANES), np.int16), INT16_PAIR)
            integer_sums = multiply_add(pairs, pairs, integer_sums)
        distance = np.float64(reduce_add(integer_sums))
    else:
        tail_start = n_dims - n_dims % LANES
        float_sums = full(0.0)
        for j in range(0, tail_start, LANES):
            y = convert(load(codebook, (word, j)), np.float64)
            difference = convert(load(X, (i, j)), np.float64) - y
            float_sums += difference * difference
        distance = reduce_add(float_sums)
    for j in range(tail_start, n_dims):
        tail_difference = np.float64(X[i, j]) - codebook[word, j]
        distance += tail_difference * tail_difference
    return distance


@kernel
def _write_squared_distances(
    X: NumericArray, codebook: NumericArray, word_indices: IntArray, out: Float64Array
) -> None:
    """Write ``|X[i] - codebook[word_indices[i]]|²`` to ``out[i]``, for (n, d) and (k, d) inputs."""
    for i in range(len(X)):
        out[i] = compute_squared_distance(X, i, codebook, word_indices[i])


def compute_squared_distances(
    X: NumericArray, codebook: NumericArray, word_indices: IntArray, n_jobs: int | None = 1
) -> Float64Array:
    """Return the squared distance from each row of ``X`` (n, d) to its assigned visual word.

    ``word_indices`` is int32, of shape (n,).
    """
    X = as_readonly_contiguous(X)
    codebook = cast_codebook(codebook, X.dtype)
    distances = np.empty(len(X))

    def compute_batch(rows: slice) -> None:
        _write_squared_distances(X[rows], codebook, word_indices[rows], distances[rows])

    map_threads(compute_batch, make_slices(len(X), ELEMENTS_PER_TASK // X.shape[1]), n_jobs)
    return distances
