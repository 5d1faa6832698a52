"""The VLAD encoder."""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from skbof._core.estimators import check_fitted
from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.types import Float32Array, Float64Array, IntArray, NumericArray
from skbof.descriptors import DescriptorSets
from skbof.encoding._base import make_hard_assignments
from skbof.encoding._nearest import find_nearest_words, make_word_finder
from skbof.encoding._normalization import normalize_blocks
from skbof.encoding._residual import PoolingFunction, ResidualEncoder


@kernel
def _accumulate_residuals(
    X: Float32Array,
    word_indices: IntArray,
    cell_indices: IntArray,
    codebook: Float32Array,
    sums: Float32Array,
) -> None:
    """Add the residuals of ``X`` (n, d) from their words to ``sums`` (n_cells, n_words, d).

    ``word_indices`` is (n,) and ``cell_indices`` is (n, n_levels).
    """
    for i in range(len(X)):
        word = word_indices[i]
        for level in range(cell_indices.shape[1]):
            cell = cell_indices[i, level]
            for j in range(X.shape[1]):
                sums[cell, word, j] += X[i, j] - codebook[word, j]


class VLADEncoder(ResidualEncoder):
    """Vector of locally aggregated descriptors (VLAD): sum the residuals per visual word.

    A residual is a descriptor minus its nearest visual word. The sum of each word is L2-normalized
    (intra-normalization), so that a repeated texture cannot dominate the vector. The features are
    ordered by cell, word and dimension.

    Parameters
    ----------
    n_words : int, default=64
        Size of the codebook.
    pca_components : int or None, default=64
        Maximum number of principal components to project the descriptors onto. None disables PCA.
    pyramid : tuple, default=None
        Spatial pyramid levels, each ``n`` or ``(rows, columns)``: ``(1, 2)``, ``(1, (3, 1))``.
    position_weight : float, default=0
        Weight of the normalized (x, y) coordinates appended to each descriptor, which make the
        visual words location-specific. At 1, the side of the image equals the root-mean-square
        distance of the descriptors from their mean. 0 appends nothing.
    max_descriptors : int, default=100_000
        Maximum number of training descriptors. They are sampled evenly across the images.
    max_iter : int, default=30
        Maximum number of k-means passes over the sample.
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
    codebook_ : ndarray of shape (n_words, d)
        The visual words, after projection and including any appended coordinates.
    descriptor_mean_ : ndarray of shape (descriptor_size,)
        Mean descriptor, which is subtracted before the projection.
    components_ : ndarray of shape (n_components, descriptor_size) or None
        Principal components.
    position_scale_ : float
        The appended x coordinate is ``position_scale_ * ((x + 0.5) / width - 0.5)``, and likewise
        for y.
    n_iter_ : int
        Number of k-means passes over the sample.

    References
    ----------
    R. Arandjelović and A. Zisserman, "All about VLAD", CVPR 2013.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import SIFTExtractor, VLADEncoder
    >>> sets = SIFTExtractor().transform([data.camera(), data.coins()])
    >>> VLADEncoder(8, pca_components=32, random_state=0).fit_transform(sets).shape
    (2, 256)
    """

    @property
    def _codebook(self) -> NumericArray:
        return self.codebook_

    def _fit_codebook(self, X: Float32Array, centroids: Float32Array, offset: NumericArray) -> None:
        self.codebook_ = centroids + offset

    def _make_pooling_function(
        self, codebook: Float64Array, subcell_to_cells: IntArray
    ) -> PoolingFunction:
        float32_codebook = as_readonly_contiguous(codebook, np.float32)
        find_words = make_word_finder(float32_codebook, np.float32)

        def pool_residuals(X: Float32Array, subcell_indices: IntArray, out: Float32Array) -> None:
            sums = out.reshape(-1, *codebook.shape)
            sums[:] = 0
            cell_indices = subcell_to_cells[subcell_indices]
            _accumulate_residuals(X, find_words(X), cell_indices, float32_codebook, sums)
            for cell_sums in sums:
                normalize_blocks(cell_sums)

        return pool_residuals

    def _compute_assignments(self, sets: DescriptorSets) -> csr_array:
        projected, codebook = self._project_with_codebook(sets)
        return make_hard_assignments(find_nearest_words(projected, codebook, 1), len(codebook))

    def _get_cell_feature_names(self) -> Iterable[str]:
        check_fitted(self, "codebook_")
        n_words, n_dims = self.codebook_.shape
        features = itertools.product(range(n_words), range(n_dims))
        return (f"word{word}_dim{dim}" for word, dim in features)
