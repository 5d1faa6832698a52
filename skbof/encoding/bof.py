"""The bag-of-visual-words (bag-of-features) encoder."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix
from sklearn.preprocessing import normalize
from sklearn.utils import Tags, check_array, check_random_state

from skbof._core.checks import check_bool, check_int, check_option, check_output_size
from skbof._core.estimators import check_fitted
from skbof._core.progress import Progress
from skbof._core.types import Float32Array, IntArray, NumericArray, RandomStateLike
from skbof.descriptors import DescriptorSets
from skbof.encoding._approximate import (
    CoarseQuantizer,
    find_approximate_words,
    fit_coarse_quantizer,
    split_held_out,
)
from skbof.encoding._base import DescriptorsLike, Encoder, make_hard_assignments
from skbof.encoding._kmeans import KMeansSettings, fit_kmeans
from skbof.encoding._nearest import find_nearest_words, prepare_pruning
from skbof.encoding._sampling import sample_descriptor_indices
from skbof.encoding._search.embedding import PruningSubspace

NORM_OPTIONS = (None, "l1", "l2", "hellinger")
ALGORITHMS = ("exact", "approximate")
# Approximate assignment adds about 1% to the inertia, so k-means also stops early and uses a
# smaller sample. On dense SIFT, with 200 to 4,000 words, the total is a few percent.
APPROXIMATE_KMEANS = KMeansSettings(tolerance=1e-2, n_local_trials=1, min_sketch_samples=1)
APPROXIMATE_SAMPLES_PER_WORD = 128
MIN_APPROXIMATE_SAMPLES = 2**14


class BoFEncoder(Encoder):
    """Bag of visual words: encode each image as a histogram of vector-quantized descriptors.

    The visual words are the k-means centroids of the training descriptors. Each descriptor is
    assigned to its nearest word. By default that is exact, and ties resolve to the lowest index.

    Parameters
    ----------
    n_words : int, default=1024
        Size of the codebook. A larger codebook quantizes more finely, and takes more time.
    codebook : array-like of shape (n_words, d), default=None
        Precomputed visual words, used unchanged. The encoder then needs no training data.
    algorithm : {"exact", "approximate"}, default="exact"
        "approximate" compares a descriptor only with the words near its coarse cell. About 90%
        of the descriptors get their nearest word, and the others a nearly as near one. k-means
        stops earlier, and uses 128 descriptors per word, or 16,384 if that is more. The search
        stays exact where approximating would save no time: with few words, or too few training
        descriptors. Set it before `fit`.
    pyramid : tuple, default=None
        Spatial pyramid levels, each ``n`` or ``(rows, columns)``: ``(1, 2, 4)``, ``(1, (3, 1))``.
        Levels are weighted as by Lazebnik, Schmid and Ponce, so that
        :func:`~skbof.metrics.intersection_kernel` gives their pyramid match kernel.
    norm : {None, "l1", "l2", "hellinger"}, default=None
        Normalization of each row. None keeps the counts. "hellinger" is the square root of "l1",
        which suits linear models.
    sparse_output : bool, default=False
        Whether to return a sparse matrix.
    max_descriptors : int, default=100_000
        Maximum number of training descriptors. They are sampled evenly across the images.
    max_iter : int, default=30
        Maximum number of k-means passes over the sample. It usually converges in under ten.
    descriptor_size : int, default=None
        Length ``d`` of a descriptor. Set it to pass a single array, of shape (n_images, k, d)
        or (n_images, k × d).
    random_state : int, RandomState or None, default=None
        Seeds the subsampling and the k-means initialization.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to this process.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_words, d)
        The visual words. For uint8 descriptors they are rounded to integers, which is several
        times faster, unless rounding would measurably increase the inertia.
    n_iter_ : int
        Number of k-means passes over the whole sample.
    n_features_in_ : int
        Number of columns seen during fit. Defined only when ``X`` was a 2-D array or data frame.

    References
    ----------
    S. Lazebnik, C. Schmid and J. Ponce, "Beyond bags of features", CVPR 2006.

    Examples
    --------
    >>> from skbof import BoFEncoder
    >>> encoder = BoFEncoder(2, codebook=[[0, 0], [9, 9]])
    >>> encoder.fit_transform([[[1, 0], [8, 8], [0, 2]], [[7, 9]]])
    array([[2., 1.],
           [0., 1.]], dtype=float32)
    """

    # The search structures that `fit` builds, where they save time.
    _coarse_quantizer: CoarseQuantizer | None = None
    _pruning_subspace: PruningSubspace | None = None

    def __init__(
        self,
        n_words: int = 1024,
        *,
        codebook: ArrayLike | None = None,
        algorithm: str = "exact",
        pyramid: tuple[int | tuple[int, int], ...] | None = None,
        norm: str | None = None,
        sparse_output: bool = False,
        max_descriptors: int = 100_000,
        max_iter: int = 30,
        descriptor_size: int | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_words = n_words
        self.codebook = codebook
        self.algorithm = algorithm
        self.pyramid = pyramid
        self.norm = norm
        self.sparse_output = sparse_output
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.descriptor_size = descriptor_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: DescriptorsLike | None, y: object = None) -> Self:
        """Fit the codebook by k-means, or validate the precomputed ``codebook``.

        Parameters
        ----------
        X : DescriptorSets or list of array-like of shape (k, d)
            The descriptors of each image. If ``codebook`` is set, it may be empty or None.
        y : None
            Ignored.

        Returns
        -------
        self : BoFEncoder
            The fitted encoder.
        """
        self._check_options()
        sets = self._validate_descriptors([] if X is None else X, None)
        self._coarse_quantizer = None
        if self.codebook is None:
            self._fit_codebook(sets)
        else:
            self._adopt_precomputed_codebook(sets)
        self._pruning_subspace = None if self._coarse_quantizer else prepare_pruning(self.codebook_)
        return self

    def transform(self, X: DescriptorsLike) -> Float32Array | csr_matrix:
        """Compute the visual word histogram of each image.

        Parameters
        ----------
        X : DescriptorSets or list of array-like of shape (k, d)
            The descriptors of each image. An image without descriptors gives a row of zeros.

        Returns
        -------
        histograms : ndarray or csr_matrix of shape (n_images, n_cells × n_words), float32
            If ``norm`` is None, each row sums to the number of descriptors of its image.
        """
        self._check_options()
        codebook = self._get_codebook()
        n_words, n_dims = codebook.shape
        sets = self._validate_descriptors(X, n_dims)
        pyramid = self._make_pyramid(n_words)
        shape = len(sets), pyramid.n_cells * n_words
        if not self.sparse_output:
            hint = "Set sparse_output=True, or reduce n_words or the cells of pyramid."
            check_output_size(shape, 4, hint)
        # The output column of each descriptor at each level: (n_descriptors, n_levels).
        columns = pyramid.assign_cells(sets) * n_words + self._assign_words(sets, codebook)[:, None]
        n_descriptors, n_levels = columns.shape
        weights = np.tile(pyramid.compute_level_weights().astype(np.float32), n_descriptors)
        # There is one entry per descriptor and level. Both conversions sum the duplicate entries.
        entries = csr_matrix((weights, columns.ravel(), sets.offsets * n_levels), shape)
        if self.sparse_output:
            csc_entries = entries.tocsc()  # A counting sort, which avoids sorting each row.
            csc_entries.sum_duplicates()
            histograms = csc_entries.tocsr()
        else:
            histograms = entries.toarray()
        if self.norm is not None and len(sets):
            histograms = normalize(histograms, "l2" if self.norm == "l2" else "l1", copy=False)
        if self.norm == "hellinger":
            values = histograms.data if self.sparse_output else histograms
            np.sqrt(values, out=values)
        return histograms

    def words(self, X: DescriptorsLike) -> list[IntArray]:
        """Vector-quantize the descriptors: return the index of each one's nearest visual word.

        Parameters
        ----------
        X : DescriptorSets or list of array-like of shape (k, d)
            The descriptors of each image.

        Returns
        -------
        words : list of ndarray of shape (k,)
            For each image, indices into ``codebook_``.
        """
        codebook = self._get_codebook()
        sets = self._validate_descriptors(X, codebook.shape[1])
        return np.split(self._assign_words(sets, codebook), sets.offsets[1:])[:-1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.codebook is None
        return tags

    def _upgrade_state(self, version: int) -> None:
        if version == 2:
            self.algorithm = "exact"
            if hasattr(self, "codebook_"):
                self._pruning_subspace = prepare_pruning(self.codebook_)

    def _get_sample_size(self) -> int:
        if self.algorithm == "exact":
            return self.max_descriptors
        sufficient_size = max(APPROXIMATE_SAMPLES_PER_WORD * self.n_words, MIN_APPROXIMATE_SAMPLES)
        return min(sufficient_size, self.max_descriptors)

    def _fit_codebook(self, sets: DescriptorSets) -> None:
        random_state = check_random_state(self.random_state)
        X = sets.descriptors.take(self._sample_training_indices(sets, random_state), axis=0)
        options = self.n_words, self.max_iter, random_state, self.n_jobs, self.verbose
        if self.algorithm == "exact":
            self.codebook_, _, self.n_iter_ = fit_kmeans(X, *options)
            return
        X, held_out = split_held_out(X, self.n_words)
        self.codebook_, labels, self.n_iter_ = fit_kmeans(X, *options, APPROXIMATE_KMEANS)
        self._coarse_quantizer = fit_coarse_quantizer(
            X, labels, held_out, self.codebook_, random_state, self.n_jobs
        )

    def _adopt_precomputed_codebook(self, sets: DescriptorSets) -> None:
        self.codebook_ = self._validate_precomputed_codebook()
        self.n_iter_ = 0
        if not len(sets.descriptors):
            return
        if sets.descriptors.shape[1] != self.codebook_.shape[1]:
            raise ValueError(
                f"X has descriptors of size {sets.descriptors.shape[1]}, but codebook has "
                f"{self.codebook_.shape[1]} columns."
            )
        if self.algorithm == "approximate":
            random_state = check_random_state(self.random_state)
            max_descriptors = check_int("max_descriptors", self.max_descriptors)
            indices = sample_descriptor_indices(sets.offsets, max_descriptors, random_state)
            X, held_out = split_held_out(sets.descriptors.take(indices, axis=0), self.n_words)
            labels = find_nearest_words(X, self.codebook_, self.n_jobs)
            self._coarse_quantizer = fit_coarse_quantizer(
                X, labels, held_out, self.codebook_, random_state, self.n_jobs
            )

    def _check_options(self) -> None:
        check_option("algorithm", self.algorithm, ALGORITHMS)
        check_option("norm", self.norm, NORM_OPTIONS)
        check_bool("sparse_output", self.sparse_output)

    def _validate_precomputed_codebook(self) -> NumericArray:
        """Return a floating-point copy of the ``codebook`` parameter."""
        codebook = check_array(self.codebook, copy=True, input_name="codebook")
        if len(codebook) != check_int("n_words", self.n_words):
            raise ValueError(
                f"codebook has shape {codebook.shape}, but n_words={self.n_words}. It must have "
                f"one row per visual word: set n_words={len(codebook)}, or transpose codebook."
            )
        return codebook.astype(np.promote_types(codebook.dtype, np.float32), copy=False)

    def _get_codebook(self) -> NumericArray:
        """Return ``codebook_``, or the precomputed ``codebook`` if `fit` has not been called."""
        if self.codebook is not None and not hasattr(self, "codebook_"):
            return self._validate_precomputed_codebook()
        check_fitted(self, "codebook_")
        return self.codebook_

    def _assign_words(self, sets: DescriptorSets, codebook: NumericArray) -> IntArray:
        progress = Progress("Nearest word", self.verbose)
        X = sets.descriptors
        if self.algorithm == "approximate" and self._coarse_quantizer:
            return find_approximate_words(
                X, codebook, self._coarse_quantizer, self.n_jobs, progress
            )
        return find_nearest_words(X, codebook, self.n_jobs, progress, self._pruning_subspace)

    def _compute_assignments(self, sets: DescriptorSets) -> csr_array:
        return make_hard_assignments(np.concatenate(self.words(sets)), len(self._get_codebook()))

    def _get_cell_feature_names(self) -> Iterable[str]:
        return (f"word{word}" for word in range(len(self._get_codebook())))
