"""The Fisher vector encoder."""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from skbof._core.checks import check_bool
from skbof._core.estimators import check_fitted
from skbof._core.jit import allocate_aligned, kernel
from skbof._core.simd import LANES, full, load, reduce_add, sqrt, store, store_clipped, where
from skbof._core.types import (
    Buffers,
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    RandomStateLike,
)
from skbof.descriptors import DescriptorSets
from skbof.encoding._gmm import DiagonalGMM, compute_sufficient_statistics, fit_gmm, pad_rows
from skbof.encoding._residual import PoolingFunction, ResidualEncoder


@kernel
def _scatter_add_rows(values: Float32Array, subcell_to_cells: IntArray, out: Float32Array) -> None:
    """Add each row of ``values`` (n_subcells, n) to the rows of its cells in ``out``."""
    for subcell in range(len(values)):
        for level in range(subcell_to_cells.shape[1]):
            cell = subcell_to_cells[subcell, level]
            for j in range(values.shape[1]):
                out[cell, j] += values[subcell, j]


def _pool_subcells(values: Float32Array, subcell_to_cells: IntArray, n_cells: int) -> Float32Array:
    """Sum ``values`` (n_subcells, ...) over the subcells of each cell, giving (n_cells, ...)."""
    pooled = allocate_aligned((n_cells, *values.shape[1:]))
    _scatter_add_rows(
        values.reshape(len(values), -1), subcell_to_cells, pooled.reshape(n_cells, -1)
    )
    return pooled


@kernel
def _compute_gradients(
    counts: Float32Array,
    moments: Float32Array,
    coefficients: Buffers,
    normalize_words: bool,
    out: Float32Array,
) -> None:
    """Write the signed square root of ``moments × factors - counts × offsets`` to ``out``.

    ``counts`` (n_cells, k) and ``moments`` (n_cells, 2, k, padded d) are overwritten.
    ``coefficients`` holds the factors and the offsets, each (2, k, padded d). ``out`` is
    (n_cells, 2, k, d).
    """
    factors, offsets = coefficients
    for cell in range(len(out)):
        for word in range(counts.shape[1]):
            squares = full(np.float32(0))
            for order in range(2):
                for j in range(0, out.shape[3], LANES):
                    coefficient_index = order, word, j
                    gradient = load(moments, (cell, order, word, j)) * load(
                        factors, coefficient_index
                    )
                    gradient -= counts[cell, word] * load(offsets, coefficient_index)
                    root = sqrt(abs(gradient))
                    store(moments, (cell, order, word, j), where(gradient < 0, -root, root))
                    squares += abs(gradient)
            # From here on, `counts` holds the intra-normalization factor of each word.
            counts[cell, word] = (
                1 / np.sqrt(reduce_add(squares)) if normalize_words and reduce_add(squares) else 1
            )
        # Padding lanes overwrite the start of the next word, which is written afterwards.
        for order in range(2):
            for word in range(counts.shape[1]):
                for j in range(0, out.shape[3], LANES):
                    index = cell, order, word, j
                    store_clipped(out, index, load(moments, index) * counts[cell, word])


class FisherEncoder(ResidualEncoder):
    """Fisher vector: encode each image by the log-likelihood gradient of a Gaussian mixture model.

    This is the improved Fisher vector: the gradients with respect to the means and the variances,
    with power normalization (signed square root) and L2 normalization. The layout and signs are
    VLFeat's: in each cell, all mean gradients precede all variance gradients. Use it with a linear
    classifier.

    Parameters
    ----------
    n_words : int, default=64
        Number of mixture components, each with a diagonal covariance.
    pca_components : int or None, default=64
        Maximum number of principal components to project the descriptors onto. None disables PCA.
    pyramid : tuple, default=None
        Spatial pyramid levels, each ``n`` or ``(rows, columns)``: ``(1, 2)``, ``(1, (3, 1))``.
    position_weight : float, default=0
        Weight of the normalized (x, y) coordinates appended to each descriptor, which make the
        visual words location-specific. At 1, the side of the image equals the root-mean-square
        distance of the descriptors from their mean. 0 appends nothing.
    normalize_words : bool, default=False
        Whether to apply intra-normalization: L2-normalize the gradients of each component, so that
        a repeated texture cannot dominate the vector. It helps on objects, and not on scenes.
    max_descriptors : int, default=100_000
        Maximum number of training descriptors. They are sampled evenly across the images.
    max_iter : int, default=30
        Maximum number of k-means passes, and then of EM iterations, over the sample.
    descriptor_size : int, default=None
        Length of a descriptor. Set it to pass a single array, as for :class:`BoFEncoder`.
    random_state : int, RandomState or None, default=None
        Seeds the subsampling and the k-means initialization.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to this process.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    weights_ : ndarray of shape (n_words,)
        Weight of each mixture component.
    means_ : ndarray of shape (n_words, d)
        Mean of each component, after projection and including any appended coordinates.
    variances_ : ndarray of shape (n_words, d)
        Variances of each component, at least 0.0001 times the mean variance of the data.
    descriptor_mean_ : ndarray of shape (descriptor_size,)
        Mean descriptor, which is subtracted before the projection.
    components_ : ndarray of shape (n_components, descriptor_size) or None
        Principal components.
    position_scale_ : float
        The appended x coordinate is ``position_scale_ * ((x + 0.5) / width - 0.5)``, and likewise
        for y.
    n_iter_ : int
        Number of EM iterations.

    References
    ----------
    F. Perronnin, J. Sánchez and T. Mensink, "Improving the Fisher kernel for large-scale image
    classification", ECCV 2010.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import FisherEncoder, SIFTExtractor
    >>> sets = SIFTExtractor().transform([data.camera(), data.coins()])
    >>> FisherEncoder(8, pca_components=32, random_state=0).fit_transform(sets).shape
    (2, 512)
    """

    _n_statistics = 2

    def __init__(
        self,
        n_words: int = 64,
        *,
        pca_components: int | None = 64,
        pyramid: tuple[int | tuple[int, int], ...] | None = None,
        position_weight: float = 0.0,
        normalize_words: bool = False,
        max_descriptors: int = 100_000,
        max_iter: int = 30,
        descriptor_size: int | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_words,
            pca_components=pca_components,
            pyramid=pyramid,
            position_weight=position_weight,
            max_descriptors=max_descriptors,
            max_iter=max_iter,
            descriptor_size=descriptor_size,
            random_state=random_state,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self.normalize_words = normalize_words

    @property
    def _codebook(self) -> NumericArray:
        return self.means_

    def _fit_codebook(self, X: Float32Array, centroids: Float32Array, offset: NumericArray) -> None:
        gmm, self.n_iter_ = fit_gmm(X, centroids, self.max_iter, self.n_jobs, self.verbose)
        self.weights_ = gmm.weights
        self.variances_ = gmm.variances
        self.means_ = gmm.means + offset

    def _make_pooling_function(
        self, codebook: Float64Array, subcell_to_cells: IntArray
    ) -> PoolingFunction:
        packed_gmm = DiagonalGMM(self.weights_, codebook, self.variances_).pack_parameters()
        normalize_words = check_bool("normalize_words", self.normalize_words)
        # Equations 7 and 8 of Perronnin et al., without the 1/N that normalization cancels.
        scales = np.stack([self.weights_, 2 * self.weights_])[..., None] ** -0.5
        factors = scales / [np.sqrt(self.variances_), self.variances_]
        offsets = scales * [np.zeros_like(self.means_), np.ones_like(self.means_)]
        coefficients = pad_rows(factors), pad_rows(offsets)
        n_subcells, n_levels = subcell_to_cells.shape

        def pool_residuals(X: Float32Array, subcell_indices: IntArray, out: Float32Array) -> None:
            n_cells = len(out)
            counts, moments, _, normalizers = compute_sufficient_statistics(
                X, subcell_indices, n_subcells, packed_gmm
            )
            if n_levels > 1:  # Each descriptor was accumulated once, not once per level.
                counts = _pool_subcells(counts, subcell_to_cells, n_cells)
                moments = _pool_subcells(moments, subcell_to_cells, n_cells)
            gradients = out.reshape(n_cells, *factors.shape)
            _compute_gradients(counts, moments, coefficients, normalize_words, gradients)
            if not (normalizers >= 1).all():  # The log-densities overflowed.
                out[:] = np.nan

        return pool_residuals

    def _compute_assignments(self, sets: DescriptorSets) -> csr_array:
        projected, means = self._project_with_codebook(sets)
        gmm = DiagonalGMM(self.weights_, means, self.variances_)
        return csr_array(gmm.compute_posteriors(projected))

    def _get_cell_feature_names(self) -> Iterable[str]:
        check_fitted(self, "means_")
        n_words, n_dims = self.means_.shape
        features = itertools.product(("mean", "variance"), range(n_words), range(n_dims))
        return (f"word{word}_{parameter}{dim}" for parameter, word, dim in features)
