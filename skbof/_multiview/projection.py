"""An unsupervised linear embedding: PCA, then whitening of the differences between neighbours.

Nearest neighbours mostly share a class, so the directions in which they differ are mostly noise,
and the second step shrinks them, as within-class covariance normalization does with labels. The
constants were selected by cross-validation on the training images of flowers9, dtd10, caltech25,
scene15 and eurosat.
"""

from typing import NamedTuple

import numpy as np
from sklearn.preprocessing import normalize

from skbof._core.parallel import single_threaded_blas
from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof._multiview.feature_store import (
    QuantizedBatch,
    QuantizedFeatureStore,
    quantize_features,
)

MAX_PROJECTION_SAMPLES = 2000  # From which the projection is fitted.
MIN_PCA_COMPONENTS = 256
VIEW_WIDTH_EXPONENT = 0.25  # A view's weight grows with its number of features to this power.
# Each principal component is divided by its variance to this power. A higher value gains up to a
# point with linear models, and loses far more with k-means.
WHITENING_EXPONENT = 0.2
N_NEIGHBORS = 7
# Added to the covariance of the differences between neighbours, relative to its mean eigenvalue.
SHRINKAGE = 1.0
RANK_TOLERANCE = 1e-4  # Relative to the largest eigenvalue. Smaller ones are quantization error.


class Projection(NamedTuple):
    """An affine map of quantized features, followed by L2 normalization."""

    components: QuantizedBatch  # (n_components, n_features)
    offsets: Float64Array  # (n_components,)

    def project_batch(self, batch: QuantizedBatch) -> Float32Array:
        """Return the embedding of each row of ``batch``."""
        embeddings = batch.compute_dot_products(self.components) + self.offsets
        return normalize(embeddings).astype(np.float32)

    def project_features(self, features: Float32Array) -> Float32Array:
        """Return the embedding of each row of ``features``, which is overwritten."""
        return self.project_batch(quantize_features(features, self.components.view_slices))


def _compute_top_eigenpairs(matrix: Float64Array, count: int) -> tuple[Float64Array, Float64Array]:
    """Return at most ``count`` positive eigenvalues, in descending order, and their vectors."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    is_positive = eigenvalues > RANK_TOLERANCE * eigenvalues.max(initial=0)
    indices = np.flatnonzero(is_positive)[::-1][:count]
    return eigenvalues[indices], eigenvectors[:, indices]


def _combine_views(batch: QuantizedBatch, n_jobs: int | None) -> tuple[Float64Array, Float64Array]:
    """Return the weighted sum of the views' centered Gram matrices, and the weights.

    Each matrix is first scaled to unit norm. With equal variances instead, a view of low rank
    would dominate the principal components.
    """
    combined = np.zeros((len(batch.codes),) * 2)
    weights = np.zeros(len(batch.view_slices))
    for view_index, columns in enumerate(batch.view_slices):
        gram = batch.approximate_gram(view_index, n_jobs).astype(np.float64)
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        if norm := np.linalg.norm(gram):
            weights[view_index] = (columns.stop - columns.start) ** VIEW_WIDTH_EXPONENT / norm
            combined += gram * weights[view_index]
    return combined, weights


def _fit_neighbor_whitening(points: Float64Array) -> Float64Array:
    """Return a matrix that shrinks the directions in which neighbouring ``points`` differ."""
    similarities = points @ points.T
    np.fill_diagonal(similarities, -np.inf)
    # In a small set, the further neighbours would be of other classes.
    n_neighbors = min(N_NEIGHBORS, round(len(points) ** 0.5 / 2))
    neighbors = np.argpartition(-similarities, n_neighbors - 1)[:, :n_neighbors]
    differences = (points[:, None] - points[neighbors]).reshape(-1, points.shape[1])
    variances, axes = np.linalg.eigh(differences.T @ differences)
    return axes / (variances / (variances.mean() or 1) + SHRINKAGE)


def _fit_dual_coefficients(gram: Float64Array, n_components: int) -> Float64Array:
    """Return the components as combinations of the samples. Those beyond the rank are 0."""
    dual_coef = np.zeros((len(gram), n_components))
    variances, axes = _compute_top_eigenpairs(gram, max(n_components, MIN_PCA_COMPONENTS))
    if not len(variances):
        return dual_coef
    pca_coef = axes / variances ** (0.5 + WHITENING_EXPONENT)
    points = normalize(pca_coef * variances)
    whitening = _fit_neighbor_whitening(points)
    whitened = points @ whitening
    _, rotation = np.linalg.eigh(whitened.T @ whitened)
    rotation = rotation[:, ::-1][:, :n_components]  # In descending order of variance.
    dual_coef[:, : rotation.shape[1]] = pca_coef @ whitening @ rotation
    return dual_coef - dual_coef.mean(axis=0)


def fit_projection(batch: QuantizedBatch, n_components: int, n_jobs: int | None) -> Projection:
    """Fit the embedding to the rows of ``batch``."""
    with single_threaded_blas:
        gram, view_weights = _combine_views(batch, n_jobs)
        dual_coef = _fit_dual_coefficients(gram, n_components)
        weighted = batch._replace(scales=(batch.scales * view_weights).astype(np.float32))
        matrix = np.zeros((batch.codes.shape[1], n_components), np.float32)
        weighted.add_transposed_product(dual_coef, matrix, n_jobs)
        components = quantize_features(np.ascontiguousarray(matrix.T), batch.view_slices)
        mean = np.zeros((len(matrix), 1), np.float32)
        batch.add_transposed_product(np.full((len(gram), 1), 1 / len(gram)), mean, n_jobs)
        return Projection(components, -components.compute_product(mean, n_jobs)[:, 0])


def embed_store(
    store: QuantizedFeatureStore, permutation: IntArray, n_components: int, n_jobs: int | None
) -> Float32Array:
    """Fit the embedding to the first rows of ``permutation``, and apply it to all of ``store``."""
    batch = store.read_rows(np.sort(permutation[:MAX_PROJECTION_SAMPLES]))
    projection = fit_projection(batch, n_components, n_jobs)
    return np.vstack([*map(projection.project_batch, store.iterate_batches())])
