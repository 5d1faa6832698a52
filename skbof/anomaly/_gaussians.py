"""A Gaussian with full covariance for each cluster of descriptors, and Mahalanobis distances.

Lower triangular matrices are packed in blocks of `LANES` rows. Block ``b`` has one vector for each
of the columns ``0:(b + 1) * LANES``, so a matrix-vector product is a sequence of multiply-adds.
Distances are computed in int16, where a vector holds two columns.
"""

from typing import NamedTuple, TypedDict

import numpy as np

from skbof._core.jit import allocate_aligned, as_readonly_contiguous, inline, kernel
from skbof._core.simd import (
    LANES,
    borrow,
    convert,
    floor,
    fma,
    full,
    load,
    reduce_add,
    round_up,
    store,
    view,
)
from skbof._core.simd.products import multiply_add
from skbof._core.tiles import view_as_lanes
from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof.anomaly._features import DescriptorArrays, DescriptorGrid

PRIOR_SAMPLE_COUNT = 3  # The weight of the pooled covariance in that of each cluster.
# Exceeds the relative rounding error of float32 moments, which keeps a covariance definite.
ROUNDING_TOLERANCE = 1e-5
# Part of the saved format. A whitening matrix has a norm of at most `MAX_WEIGHT`, so its product
# with a residual of up to 100 dimensions fits in int32.
MAX_WEIGHT = 2**13
MAX_RESIDUAL = 2**14
RESIDUAL_SCALE = 16

type _MomentArrays = tuple[IntArray, Float32Array, Float32Array]  # The fields of `Moments`.


class Gaussians(TypedDict):
    """The parameters of k Gaussians. ``scale * whiteners[i]`` is an inverse Cholesky factor."""

    means: Float32Array  # (k, padded d)
    whiteners: IntArray  # int16 (k, packed columns / 2, 2 * LANES)
    scale: float


class Moments(NamedTuple):
    """The sufficient statistics of k Gaussians, about fixed centers that preserve precision."""

    counts: IntArray  # (k,)
    sums: Float32Array  # (k, padded d)
    products: Float32Array  # (k, packed columns, LANES)


@inline
def _count_packed_columns(n_rows: int) -> int:
    """Return the number of vectors in the blocks before row ``n_rows``, a multiple of `LANES`."""
    return n_rows * (n_rows + LANES) // (2 * LANES)


@inline
def _gather_descriptor(descriptors: DescriptorArrays, i: int, out: Float32Array) -> None:
    values, origins, offsets = descriptors
    origin = origins[i]
    for j in range(len(offsets)):
        out[j] = values[np.uint64(origin + offsets[j])]  # Unsigned omits the test for a negative.


@kernel
def _accumulate_moments(
    descriptors: DescriptorArrays, labels: IntArray, centers: Float32Array, moments: _MomentArrays
) -> None:
    descriptors = borrow(descriptors)
    counts, sums, products = borrow(moments)
    descriptor = np.zeros(centers.shape[1], np.float32)
    residual = np.empty_like(descriptor)
    for i in _sort_by_label(labels, len(centers)):
        label = labels[i]
        _gather_descriptor(descriptors, i, descriptor)
        counts[label] += 1
        for start in range(0, len(residual), LANES):
            block = load(descriptor, start) - load(centers, (label, start))
            store(residual, start, block)
            store(sums, (label, start), load(sums, (label, start)) + block)
            first = _count_packed_columns(start)
            for j in range(start + LANES):
                index = label, first + j, 0
                store(products, index, fma(block, residual[j], load(products, index)))


@inline
def _sort_by_label(labels: IntArray, n_clusters: int) -> IntArray:
    """Return a stable argsort, by counting. In that order each matrix enters the cache once."""
    starts = np.zeros(n_clusters + 1, np.int64)
    for label in labels:
        starts[label + 1] += 1
    for label in range(n_clusters):
        starts[label + 1] += starts[label]
    order = np.empty(len(labels), np.int64)
    for i, label in enumerate(labels):
        order[starts[label]] = i
        starts[label] += 1
    return order


@inline
def _invert_cholesky_factor(matrix: Float64Array) -> None:
    """Reduce ``[C, I]``, of shape (d, 2 d + LANES), to ``[Lᵀ, L⁻¹]``, where ``C = L Lᵀ``."""
    n_dims = len(matrix)
    for pivot in range(n_dims):
        scale = 1 / np.sqrt(matrix[pivot, pivot])
        columns = range(pivot + 1, pivot + 1 + n_dims, LANES)  # The others are zero or unused.
        for j in columns:
            store(matrix, (pivot, j), load(matrix, (pivot, j)) * scale)
        for row in range(pivot + 1, n_dims):
            factor = -matrix[pivot, row]
            for j in columns:
                store(
                    matrix, (row, j), fma(load(matrix, (pivot, j)), factor, load(matrix, (row, j)))
                )


@kernel
def _compute_whiteners(
    moments: _MomentArrays, prior_scatter: Float64Array, noise_variance: float, out: IntArray
) -> None:
    """Write the quantized inverse Cholesky factor of each regularized covariance to ``out``."""
    counts, sums, products = moments
    n_dims = sums.shape[1]
    matrix = np.empty((n_dims, 2 * n_dims + LANES))
    scale = MAX_WEIGHT * np.sqrt(noise_variance)
    for label, count in enumerate(counts):
        matrix[:] = 0
        weight = 1 / (count + PRIOR_SAMPLE_COUNT)
        trace = 0.0
        for i in range(n_dims):
            lane = i % LANES
            first = _count_packed_columns(i - lane)
            mean = sums[label, i] / count
            trace += products[label, first + i, lane] + prior_scatter[first + i, lane]
            for j in range(i + 1):
                scatter = products[label, first + j, lane] - mean * sums[label, j]
                matrix[j, i] = (scatter + prior_scatter[first + j, lane]) * weight
        for i in range(n_dims):
            matrix[i, i] += noise_variance + ROUNDING_TOLERANCE * trace * weight
            matrix[i, n_dims + i] = 1
        _invert_cholesky_factor(matrix)
        for i in range(n_dims):
            lane = i % LANES
            first = _count_packed_columns(i - lane)
            for j in range(i + 1):
                value = np.rint(scale * matrix[i, n_dims + j])
                out[label, (first + j) // 2, 2 * lane + j % 2] = value


@kernel
def _compute_squared_distances(
    descriptors: DescriptorArrays,
    labels: IntArray,
    means: Float32Array,
    whiteners: IntArray,
    out: Float32Array,
) -> None:
    descriptors = borrow(descriptors)
    descriptor = np.zeros(means.shape[1], np.float32)
    pairs = np.empty(len(descriptor) // 2, np.int32)
    for i in _sort_by_label(labels, len(means)):
        label = labels[i]
        _gather_descriptor(descriptors, i, descriptor)
        for start in range(0, len(descriptor), LANES):
            residual = load(descriptor, start) - load(means, (label, start))
            residual = min(
                max(floor(fma(residual, RESIDUAL_SCALE, 0.5)), -MAX_RESIDUAL), MAX_RESIDUAL
            )
            store(pairs, start // 2, view(convert(residual, np.int16), np.int32))
        squares = full(np.float32(0))
        for start in range(0, len(descriptor), LANES):
            first = _count_packed_columns(start) // 2
            sums = full(np.int32(0))
            for j in range((start + LANES) // 2):
                sums = multiply_add(load(whiteners, (label, first + j, 0)), full(pairs[j]), sums)
            whitened = convert(sums, np.float32)
            squares = fma(whitened, whitened, squares)
        out[i] = reduce_add(squares)


def _pack_triangle(matrix: Float64Array) -> Float64Array:
    stops = range(LANES, len(matrix) + 1, LANES)
    return np.vstack([matrix[stop - LANES : stop, :stop].T for stop in stops])


def allocate_moments(centers: Float32Array) -> Moments:
    """Return zero moments about ``centers`` (k, padded d)."""
    n_clusters, n_dims = centers.shape
    products = allocate_aligned((n_clusters, *_pack_triangle(np.eye(n_dims)).shape))
    return Moments(np.zeros(n_clusters, np.int64), np.zeros_like(centers), products)


def pad_descriptors(X: Float64Array) -> Float32Array:
    """Append zero columns to ``X`` (n, d), up to a multiple of `LANES`."""
    padded = np.zeros((len(X), round_up(X.shape[1])), np.float32)
    padded[:, : X.shape[1]] = X
    return padded


def accumulate_moments(
    descriptors: DescriptorGrid, labels: IntArray, centers: Float32Array, moments: Moments
) -> None:
    """Add each descriptor to the ``moments`` of the cluster in ``labels``."""
    labels = as_readonly_contiguous(labels)
    _accumulate_moments((*descriptors,), labels, as_readonly_contiguous(centers), (*moments,))


def fit_gaussians(moments: Moments, centers: Float32Array, noise_variance: float) -> Gaussians:
    """Estimate the Gaussians of nonempty clusters. ``noise_variance`` is added to each variance."""
    offsets = moments.sums / moments.counts[:, None]
    scatter = moments.products.sum(axis=0, dtype=float) - _pack_triangle(offsets.T @ moments.sums)
    prior_scatter = np.ascontiguousarray(PRIOR_SAMPLE_COUNT * scatter / moments.counts.sum())
    whiteners = np.zeros((len(centers), len(scatter) // 2, 2 * LANES), np.int16)
    _compute_whiteners((*moments,), prior_scatter, float(noise_variance), whiteners)
    means = (centers + offsets).astype(np.float32)
    return Gaussians(means=means, whiteners=whiteners, scale=noise_variance**-0.5 / MAX_WEIGHT)


def compute_mahalanobis_distances(
    descriptors: DescriptorGrid, labels: IntArray, gaussians: Gaussians
) -> Float32Array:
    """Return the distance of each descriptor from the Gaussian in ``labels``."""
    out = np.empty(len(labels), np.float32)
    labels = as_readonly_contiguous(labels)
    means = as_readonly_contiguous(gaussians["means"])
    whiteners = as_readonly_contiguous(view_as_lanes(gaussians["whiteners"]))
    _compute_squared_distances((*descriptors,), labels, means, whiteners, out)
    return np.sqrt(out) * np.float32(gaussians["scale"] / RESIDUAL_SCALE)
