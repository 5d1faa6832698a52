"""The base class of the encoders: input validation, training subsample and feature names."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.utils import Tags

from skbof._core.checks import MAX_INTEGER, check_int
from skbof._core.estimators import Estimator, RowTransformerMixin, check_input_features
from skbof._core.jit import select_kernel_dtype
from skbof._core.samples import as_samples, validate_feature_matrix
from skbof._core.types import Float64Array, IntArray
from skbof.descriptors import DescriptorSets
from skbof.encoding._pyramid import SpatialPyramid, check_has_keypoints
from skbof.encoding._sampling import sample_descriptor_indices

# DescriptorSets, a (k, d) array or None per image, or one array if `descriptor_size` is set.
type DescriptorsLike = Iterable[ArrayLike | None] | ArrayLike


class Encoder(RowTransformerMixin, Estimator):
    """Base class of the estimators that encode a set of local descriptors as one vector.

    Features are ordered by pyramid cell, statistic, visual word and dimension.
    """

    n_words: int
    pyramid: tuple[int | tuple[int, int], ...] | None
    max_descriptors: int
    max_iter: int
    descriptor_size: int | None
    _n_statistics = 1  # Per visual word. Fisher vectors have two: first and second order.

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Get output feature names: the visual word and, with a pyramid, the level and cell.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only validated against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            One name per output column, such as ``bof_level1_cell0_1_word7``.
        """
        suffixes = list(self._get_cell_feature_names())
        check_input_features(self, input_features)
        prefix = type(self).__name__.removesuffix("Encoder").lower()
        cell_names = SpatialPyramid(self.pyramid).iter_cell_names()
        names = [f"{prefix}_{cell}{suffix}" for cell in cell_names for suffix in suffixes]
        return np.array(names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.descriptor_size is not None
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _get_cell_feature_names(self) -> Iterable[str]:
        """Return the names of the features of one pyramid cell."""
        raise NotImplementedError

    def _compute_assignments(self, sets: DescriptorSets) -> csr_array:
        """Return the hard or soft assignment matrix, of shape (n_descriptors, n_words)."""
        raise NotImplementedError

    def _distribute_contributions(
        self, sets: DescriptorSets, feature_contributions: Float64Array
    ) -> tuple[Float64Array, IntArray]:
        """Attribute ``feature_contributions`` (n_classes, n_features) to one image's descriptors.

        The contribution of a visual word in a cell is divided among the descriptors in that cell,
        in proportion to their assignment weights. Returns the contributions, of shape
        (n_descriptors, n_classes), and the word with the largest weight for each descriptor.
        """
        assignments = self._compute_assignments(sets)
        pyramid = SpatialPyramid(self.pyramid)
        n_descriptors, n_words = assignments.shape
        n_classes = len(feature_contributions)
        shape = n_classes, pyramid.n_cells, self._n_statistics, n_words, -1
        word_contributions = feature_contributions.reshape(shape).sum(axis=(2, 4))
        contributions = np.zeros((n_descriptors, n_classes))
        cell_indices = pyramid.assign_cells(sets)
        for cell in np.unique(cell_indices):
            rows = np.flatnonzero((cell_indices == cell).any(axis=1))
            cell_assignments = assignments[rows]
            word_weights = cell_assignments.sum(axis=0)
            normalized = word_contributions[:, cell] / np.where(word_weights, word_weights, 1)
            contributions[rows] += cell_assignments @ normalized.T
        word_indices = assignments.argmax(axis=1) if n_descriptors else np.empty(0, np.intp)
        return contributions, word_indices

    def _validate_descriptors(self, X: DescriptorsLike, fitted_size: int | None) -> DescriptorSets:
        """Convert ``X`` to `DescriptorSets` with a kernel dtype.

        ``fitted_size`` is the descriptor size seen in `fit`, or None during `fit`.
        """
        expects_table = self.descriptor_size is not None
        table = validate_feature_matrix(self, X, expected=expects_table, reset=fitted_size is None)
        sets = as_samples(X) if table is None else table
        if isinstance(sets, np.ndarray):
            sets = _convert_array_to_sets(sets, self.descriptor_size)
        elif not isinstance(sets, DescriptorSets):
            sets = DescriptorSets.from_arrays(sets)
        n_descriptors, size = sets.descriptors.shape
        if n_descriptors and self.descriptor_size not in (None, size):
            raise ValueError(
                f"X has descriptors of size {size}, but descriptor_size={self.descriptor_size}."
            )
        if n_descriptors and fitted_size not in (None, size):
            raise ValueError(
                f"X has descriptors of size {size}, but the encoder was fitted on descriptors of "
                f"size {fitted_size}."
            )
        dtype = select_kernel_dtype(sets.dtype)
        if sets.dtype != dtype or (fitted_size and size != fitted_size):
            descriptors: np.ndarray = sets.descriptors.astype(dtype)
            descriptors = descriptors.reshape(n_descriptors, fitted_size or size)
            sets = DescriptorSets(descriptors, sets.offsets, sets.keypoints, sets.image_shapes)
        return sets

    def _make_pyramid(self, features_per_cell: int) -> SpatialPyramid:
        """Build the spatial pyramid, and check the total number of features."""
        pyramid = SpatialPyramid(self.pyramid)
        n_features = pyramid.n_cells * features_per_cell
        if n_features > MAX_INTEGER:
            raise ValueError(
                f"pyramid={self.pyramid!r} would give {n_features:,} features; the limit is "
                f"{MAX_INTEGER:,}. Use coarser grids or reduce n_words."
            )
        return pyramid

    def _sample_training_indices(
        self, sets: DescriptorSets, random_state: np.random.RandomState
    ) -> IntArray:
        """Validate the training parameters, and return the indices of the training descriptors."""
        n_words = check_int("n_words", self.n_words)
        check_int("max_iter", self.max_iter)
        check_int("max_descriptors", self.max_descriptors, n_words)
        if self._make_pyramid(n_words).n_cells > 1:
            check_has_keypoints(sets)
        if len(sets.descriptors) < n_words:
            raise ValueError(
                f"The {len(sets)} training images have {len(sets.descriptors)} descriptors, fewer "
                f"than n_words={n_words}. Reduce n_words, add images, or extract more descriptors "
                "per image: reduce the extractor's step or patch_sizes, or set its min_size."
            )
        return sample_descriptor_indices(sets.offsets, self._get_sample_size(), random_state)

    def _get_sample_size(self) -> int:
        """Return the maximum number of training descriptors, given valid parameters."""
        return self.max_descriptors


def _convert_array_to_sets(X: np.ndarray, descriptor_size: int | None) -> DescriptorSets:
    """Interpret one array as descriptor sets with the same number of descriptors per image."""
    if descriptor_size is None:
        raise ValueError(
            f"Expected one (k, d) array of descriptors per image, but got a single array of shape "
            f"{X.shape}. If X contains images, apply a SIFTExtractor first. For the descriptors of "
            "one image, pass [descriptors]. For equal-sized sets in one array, set "
            "descriptor_size=d."
        )
    check_int("descriptor_size", descriptor_size)
    is_stacked = X.ndim == 3 and X.shape[2] == descriptor_size
    is_flattened = X.ndim == 2 and X.shape[1] % descriptor_size == 0
    if not (is_stacked or is_flattened):
        raise ValueError(
            f"With descriptor_size={descriptor_size}, X must have shape (n_images, k, "
            f"{descriptor_size}) or (n_images, k × {descriptor_size}), got {X.shape}. "
            "Reshape your data."
        )
    descriptors_per_image = X[:1].size // descriptor_size
    offsets = np.arange(len(X) + 1) * descriptors_per_image
    return DescriptorSets(X.reshape(-1, descriptor_size), offsets)


def make_hard_assignments(word_indices: IntArray, n_words: int) -> csr_array:
    """Return the one-hot assignment matrix, of shape (len(word_indices), n_words)."""
    n_descriptors = len(word_indices)
    indptr = np.arange(n_descriptors + 1)
    return csr_array((np.ones(n_descriptors), word_indices, indptr), (n_descriptors, n_words))
