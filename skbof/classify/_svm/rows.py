"""Row operations of the SVM solvers: the dot product and the scaled addition (axpy).

`Rows` represents dense and CSR matrices alike, so that one compiled solver handles both. Each row
ends in an implicit constant feature of value ``bias``, whose coefficient gives the intercept. So a
vector has ``n_features + 1`` entries. Vectors are float64, which costs little because the
operations are bound by the memory traffic of the matrix.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import convert, fma, full, load, reduce_add, store
from skbof._core.sparse import get_csr_arrays
from skbof._core.types import Float64Array, IntArray, NumericArray

# Several registers wide, so that independent accumulators hide the FMA latency.
_VECTOR_WIDTH = 32
# (data, indptr, indices, bias), as in CSR. For a dense matrix, indices is empty.
type Rows = tuple[NumericArray, NDArray[np.uint64], NDArray[np.uint32], float]


def as_rows(X: NumericArray | csr_array, bias: float) -> Rows:
    """Return a view of a C-contiguous array or a CSR matrix."""
    if not isinstance(X, np.ndarray):
        return *get_csr_arrays(X), bias
    indptr = np.arange(len(X) + 1) * X.shape[1]
    return (
        as_readonly_contiguous(X).ravel(),
        as_readonly_contiguous(indptr, np.uint64),
        as_readonly_contiguous([], np.uint32),
        bias,
    )


@inline
def dot_row(rows: Rows, i: int, vector: Float64Array) -> float:
    """Return the dot product of row ``i`` and ``vector``."""
    data, indptr, indices, bias = rows
    result = bias * vector[-1]
    if len(indices):
        for k in range(indptr[i], indptr[i + 1]):
            result += data[k] * vector[indices[k]]
        return result
    start, length = np.int64(indptr[i]), np.int64(indptr[1])
    sums = full(0.0, _VECTOR_WIDTH)
    for j in range(0, length - _VECTOR_WIDTH + 1, _VECTOR_WIDTH):
        values = convert(load(data, start + j, _VECTOR_WIDTH), np.float64)
        sums = fma(values, load(vector, j, _VECTOR_WIDTH), sums)
    for j in range(length - length % _VECTOR_WIDTH, length):
        result += data[np.uint64(start + j)] * vector[np.uint64(j)]
    return result + reduce_add(sums)


@inline
def add_scaled_row(rows: Rows, i: int, factor: float, vector: Float64Array) -> None:
    """Add ``factor`` times row ``i`` to ``vector``."""
    data, indptr, indices, bias = rows
    vector[-1] += factor * bias
    if len(indices):
        for k in range(indptr[i], indptr[i + 1]):
            vector[indices[k]] += factor * data[k]
        return
    start, length = np.int64(indptr[i]), np.int64(indptr[1])
    for j in range(0, length - _VECTOR_WIDTH + 1, _VECTOR_WIDTH):
        values = convert(load(data, start + j, _VECTOR_WIDTH), np.float64)
        store(vector, j, fma(values, factor, load(vector, j, _VECTOR_WIDTH)))
    for j in range(length - length % _VECTOR_WIDTH, length):
        vector[np.uint64(j)] += factor * data[np.uint64(start + j)]


@kernel
def multiply_rows(rows: Rows, vector: Float64Array, out: Float64Array) -> None:
    """Write the dot product of each row and ``vector`` to ``out``, (n_samples,)."""
    for i in range(len(out)):
        out[i] = dot_row(rows, i, vector)


@kernel
def accumulate_rows(
    rows: Rows, row_indices: IntArray, factors: Float64Array, out: Float64Array
) -> None:
    """Add the rows at ``row_indices``, times their ``factors`` (n_samples,), to ``out``."""
    for i in row_indices:
        add_scaled_row(rows, i, factors[i], out)


@kernel
def compute_projections_and_norms(
    rows: Rows, vector: Float64Array, projections: Float64Array, squared_norms: Float64Array
) -> None:
    """Write each row's dot product with ``vector`` and its squared norm, both (n_samples,)."""
    data, indptr, _, bias = rows
    for i in range(len(squared_norms)):
        projections[i] = dot_row(rows, i, vector)
        start, stop = np.int64(indptr[i]), np.int64(indptr[i + 1])
        sums, tail_sum = full(0.0, _VECTOR_WIDTH), bias * bias
        for k in range(start, stop - _VECTOR_WIDTH + 1, _VECTOR_WIDTH):
            values = convert(load(data, k, _VECTOR_WIDTH), np.float64)
            sums = fma(values, values, sums)
        for k in range(stop - (stop - start) % _VECTOR_WIDTH, stop):
            tail_sum += np.float64(data[k]) ** 2
        squared_norms[i] = reduce_add(sums) + tail_sum
