"""Views: one kind of descriptor at one scale, and the mixture of Gaussians that models it.

A descriptor is assigned to a cluster by a short uint8 code of its appearance and its position.
Its score is the Mahalanobis distance from that cluster, in all its dimensions.
"""

import functools
import math
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.random import RandomState

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.parallel import make_slices
from skbof._core.simd import borrow, fma, load, store
from skbof._core.taps import Taps, make_triangular_taps
from skbof._core.types import BoolArray, Float32Array, IntArray, Shape, UInt8Array
from skbof._images.resize import resample
from skbof.anomaly._features import POOLING_COUNTS, DescriptorArrays, DescriptorGrid, FeaturePyramid
from skbof.anomaly._gaussians import (
    Gaussians,
    Moments,
    compute_mahalanobis_distances,
    fit_gaussians,
    pad_descriptors,
)
from skbof.anomaly._preprocessing import scale_mask
from skbof.encoding import fit_kmeans, fit_pca, make_word_finder

CODE_SIZE = 32  # The last two values are the position.
CODE_SCALE = 8  # Code units per standard deviation.
CODE_CENTER = 128
BATCH_SIZE = 2**15  # Of descriptors, which bounds the memory of their codes.
MAX_PCA_SAMPLES = 2**14
KMEANS_ITERATIONS = 3
MIN_SAMPLES_PER_CLUSTER = 48  # On average, in the sample for k-means.
MEDIAN_SAMPLE_STEP = 7  # Coprime with most grid widths.
MIN_CLUSTER_SIZE = 4  # A smaller cluster is removed, and its descriptors go to the others.


class ViewSpec(TypedDict):
    """The settings of a view."""

    kind: str
    level: int  # Of the pyramid.
    stride: int
    is_centered: bool  # Whether descriptors are relative to the median of their image.
    n_clusters: int
    whitening_floor: float  # The variance that is added to each component of the code.
    noise_variance: float
    position_weight: float  # The side of the image in a code, in standard deviations.
    use_appearance: bool  # If not, clusters are regions of the image.
    smoothing_radius: float  # Of the triangular filter on its distances, in working pixels.
    # Distances are divided by this power of the image's median, which discounts a change in focus
    # or noise that affects the whole image.
    median_exponent: float
    is_aligned: bool


class Quantizer(TypedDict):
    """The assignment to clusters. A code is ``[*descriptor, y, x, 1] @ projection``."""

    projection: Float32Array  # (d + 3, CODE_SIZE)
    codebook: UInt8Array


class View(TypedDict):
    """A fitted view."""

    spec: ViewSpec
    quantizer: Quantizer
    gaussians: Gaussians


class Cells(NamedTuple):
    """The inspected cells of a view's grid in one image."""

    descriptors: DescriptorGrid
    indices: IntArray  # Into the flattened grid.
    grid_shape: Shape
    image_shape: Shape

    def select_cells(self, indices: IntArray | slice) -> Cells:
        """Return the subset at ``indices``."""
        descriptors = self.descriptors.select_descriptors(indices)
        return self._replace(descriptors=descriptors, indices=self.indices[indices])

    def compute_positions(self) -> Float32Array:
        """Return the (y, x) of each cell, from -0.5 to 0.5."""
        height, width = self.grid_shape
        positions = np.empty((len(self.indices), 2), np.float32)
        rows = self.indices // width
        positions[:, 0] = (rows + 0.5) / height - 0.5
        positions[:, 1] = (self.indices - rows * width + 0.5) / width - 0.5
        return positions


def get_cell_size(spec: ViewSpec) -> int:
    """Return the spacing of a view's descriptors, in pixels of the working image."""
    return spec["stride"] * 2 ** (spec["level"] + POOLING_COUNTS[spec["kind"]])


def extract_cells(pyramid: FeaturePyramid, mask: BoolArray | None, spec: ViewSpec) -> Cells:
    """Return a view's descriptors where ``mask``, of the working shape, is True."""
    descriptors, grid_shape = pyramid.compute_descriptors(
        spec["kind"], spec["level"], spec["stride"], spec["is_centered"]
    )
    cells = Cells(descriptors, np.arange(math.prod(grid_shape)), grid_shape, pyramid.shape)
    if mask is None:
        return cells
    indices = np.flatnonzero(scale_mask(mask, grid_shape))
    if not len(indices):  # The region lies between the centers of cells.
        y, x = np.argwhere(mask).mean(axis=0) * grid_shape // mask.shape
        indices = np.array([y * grid_shape[1] + x], np.intp)
    return cells.select_cells(indices)


@kernel
def _compute_codes(
    descriptors: DescriptorArrays,
    positions: Float32Array,
    projection: Float32Array,
    out: UInt8Array,
) -> None:
    values, origins, offsets = borrow(descriptors)
    n_dims = len(offsets)
    for i, origin in enumerate(origins):
        code = load(projection, (n_dims + 2, 0), CODE_SIZE)
        for axis in range(2):
            code = fma(load(projection, (n_dims + axis, 0), CODE_SIZE), positions[i, axis], code)
        for j in range(n_dims):
            value = values[np.uint64(origin + offsets[j])]
            code = fma(load(projection, (j, 0), CODE_SIZE), value, code)
        store(out, (i, 0), min(max(code, 0), 255))


def compute_codes(
    descriptors: DescriptorGrid, positions: Float32Array, projection: Float32Array
) -> UInt8Array:
    """Return the code (n, `CODE_SIZE`) of each descriptor."""
    codes = np.empty((len(positions), CODE_SIZE), np.uint8)
    positions = as_readonly_contiguous(positions)
    _compute_codes((*descriptors,), positions, as_readonly_contiguous(projection), codes)
    return codes


def assign_clusters(cells: Cells, quantizer: Quantizer) -> IntArray:
    """Return the cluster of each cell."""
    find_words = make_word_finder(quantizer["codebook"], np.uint8)
    labels = np.empty(len(cells.indices), np.int32)
    for rows in make_slices(len(labels), BATCH_SIZE):
        batch = cells.select_cells(rows)
        positions = batch.compute_positions()
        labels[rows] = find_words(
            compute_codes(batch.descriptors, positions, quantizer["projection"])
        )
    return labels


def fit_quantizer(
    X: Float32Array, positions: Float32Array, spec: ViewSpec, random_state: RandomState
) -> tuple[Quantizer, Float32Array]:
    """Cluster shuffled descriptors (n, d). Also return the clusters' padded means."""
    n_samples, n_dims = X.shape
    mean = X.mean(axis=0, dtype=np.float64)
    projection = np.zeros((n_dims + 3, CODE_SIZE), np.float32)
    if spec["use_appearance"]:
        axes = fit_pca(X[:MAX_PCA_SAMPLES], mean, CODE_SIZE - 2).T
        variances = (X[:MAX_PCA_SAMPLES] @ axes).var(axis=0) + spec["whitening_floor"]
        projection[:n_dims, : axes.shape[1]] = axes * CODE_SCALE / np.sqrt(variances)
    projection[[n_dims, n_dims + 1], [-2, -1]] = spec["position_weight"] * CODE_SCALE
    projection[-1] = CODE_CENTER + 0.5 - mean @ projection[:n_dims]
    arrays = X.ravel(), np.arange(n_samples) * n_dims, np.arange(n_dims)
    descriptors = DescriptorGrid(*map(as_readonly_contiguous, arrays))
    codes = compute_codes(descriptors, positions, projection)
    # Equal codes count once, so that a uniform background takes few clusters.
    _, distinct_indices = np.unique(codes.view(f"V{CODE_SIZE}"), return_index=True)
    n_clusters = min(len(distinct_indices), max(n_samples // MIN_SAMPLES_PER_CLUSTER, 1))
    centroids, _, _ = fit_kmeans(
        codes[np.sort(distinct_indices)],
        min(n_clusters, spec["n_clusters"]),
        KMEANS_ITERATIONS,
        random_state,
        n_jobs=1,
        verbose=False,
    )
    codebook = np.rint(centroids).clip(0, 255).astype(np.uint8)
    labels = make_word_finder(codebook, np.uint8)(codes)
    counts = np.bincount(labels, minlength=len(codebook)).clip(1)
    sums = np.array([np.bincount(labels, column, len(codebook)) for column in X.T])
    return Quantizer(projection=projection, codebook=codebook), pad_descriptors((sums / counts).T)


def fit_view(spec: ViewSpec, quantizer: Quantizer, centers: Float32Array, moments: Moments) -> View:
    """Estimate a Gaussian for each cluster that has enough descriptors, and remove the others."""
    is_kept = moments.counts >= min(MIN_CLUSTER_SIZE, int(moments.counts.max()))
    kept_moments = Moments._make(array[is_kept] for array in moments)
    return View(
        spec=spec,
        quantizer=Quantizer(
            projection=quantizer["projection"], codebook=quantizer["codebook"][is_kept]
        ),
        gaussians=fit_gaussians(kept_moments, centers[is_kept], spec["noise_variance"]),
    )


@functools.lru_cache(maxsize=256)
def _make_smoothing_taps(
    side: int, output_length: int, cell_size: int, stride: int, radius: float
) -> tuple[Taps, Float32Array]:
    """Return the filter from a view's cells to a map, and the fraction of it inside the image."""
    centers = (np.arange(output_length) + 0.5) * side / output_length / cell_size - 0.5 / stride
    arguments = centers, radius / cell_size, math.ceil(side / cell_size)
    fractions = make_triangular_taps(*arguments).weights.sum(axis=1)
    return make_triangular_taps(*arguments, renormalize=True), fractions


def compute_distance_map(cells: Cells, view: View, map_shape: Shape) -> Float32Array:
    """Return the smoothed Mahalanobis distances of ``cells``, on a grid of ``map_shape``."""
    spec = view["spec"]
    labels = assign_clusters(cells, view["quantizer"])
    distances = compute_mahalanobis_distances(cells.descriptors, labels, view["gaussians"])
    median = float(np.median(distances[::MEDIAN_SAMPLE_STEP]))
    distances /= max(median, 1) ** spec["median_exponent"]
    (row_taps, row_fractions), (column_taps, column_fractions) = (
        _make_smoothing_taps(
            *lengths, get_cell_size(spec), spec["stride"], spec["smoothing_radius"]
        )
        for lengths in zip(cells.image_shape, map_shape, strict=True)
    )

    def smooth_values(values: Float32Array | float) -> Float32Array:
        grid = np.zeros((1, *cells.grid_shape, 1), np.float32)
        grid.ravel()[cells.indices] = values
        return resample(grid, row_taps, column_taps)[0, :, :, 0].clip(0)

    # Near a border the mean has fewer terms, and so more variance. It is therefore multiplied by
    # the square root of the fraction of the filter that lies on inspected cells.
    weights = np.outer(row_fractions, column_fractions)
    if len(distances) < math.prod(cells.grid_shape):
        weights /= np.maximum(smooth_values(1), 1e-3)
    return smooth_values(distances) * np.sqrt(weights)
