"""The base class of VLAD and Fisher vectors: projection, and pooling of residuals per image."""

from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from skbof._core.checks import check_int, check_output_size, check_real
from skbof._core.estimators import check_fitted
from skbof._core.parallel import make_slices, map_threads
from skbof._core.progress import Progress
from skbof._core.types import Float32Array, Float64Array, IntArray, NumericArray, RandomStateLike
from skbof._images.errors import ImageError
from skbof.descriptors import DescriptorSets
from skbof.encoding._base import DescriptorsLike, Encoder
from skbof.encoding._kmeans import fit_kmeans
from skbof.encoding._normalization import normalize_blocks
from skbof.encoding._projection import Projection, fit_projection
from skbof.encoding._pyramid import compute_normalized_xy

DESCRIPTORS_PER_TASK = 4096
IMAGE_OVERHEAD = 16  # The fixed cost of an image when sizing tasks, in descriptors.

# Takes one image's projected descriptors (n, d) and subcell indices (n,), and writes its output
# row, of shape (n_cells, features_per_cell).
type PoolingFunction = Callable[[Float32Array, IntArray, Float32Array], None]


class ResidualEncoder(Encoder):
    """Base class of the encoders that aggregate the residuals of descriptors from visual words."""

    def __init__(
        self,
        n_words: int = 64,
        *,
        pca_components: int | None = 64,
        pyramid: tuple[int | tuple[int, int], ...] | None = None,
        position_weight: float = 0.0,
        max_descriptors: int = 100_000,
        max_iter: int = 30,
        descriptor_size: int | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_words = n_words
        self.pca_components = pca_components
        self.pyramid = pyramid
        self.position_weight = position_weight
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.descriptor_size = descriptor_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: DescriptorsLike, y: object = None) -> Self:
        """Fit the projection and the visual words.

        Parameters
        ----------
        X : DescriptorSets or list of array-like of shape (k, d)
            The descriptors of each image.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted encoder.
        """
        position_weight = check_real("position_weight", self.position_weight)
        if self.pca_components is not None:
            check_int("pca_components", self.pca_components)
        sets = self._validate_descriptors(X, None)
        random_state = check_random_state(self.random_state)
        indices = self._sample_training_indices(sets, random_state)
        xy = compute_normalized_xy(sets, indices) if position_weight else None
        descriptors = sets.descriptors.take(indices, axis=0)
        projection = fit_projection(descriptors, self.pca_components, position_weight)
        project_descriptors = projection.make_projector(descriptors.dtype)
        projected = project_descriptors(descriptors, xy)
        centroids, _, self.n_iter_ = fit_kmeans(
            projected, self.n_words, self.max_iter, random_state, self.n_jobs, self.verbose
        )
        self.descriptor_mean_, self.components_, self.position_scale_ = projection
        # Only float64 descriptors can have an offset so large that the words need float64.
        needs_float64 = projection.components is None and descriptors.dtype == np.float64
        offset = projection.codebook_offset.astype(np.float64 if needs_float64 else np.float32)
        self._fit_codebook(projected, centroids, offset)
        return self

    def transform(self, X: DescriptorsLike) -> np.ndarray:
        """Encode the descriptors of each image as one vector.

        Parameters
        ----------
        X : DescriptorSets or list of array-like of shape (k, d)
            The descriptors of each image. An image without descriptors gives a row of zeros.

        Returns
        -------
        vectors : ndarray of shape (n_images, n_features), float32
            L2-normalized rows, in which all non-empty pyramid cells have the same norm.
        """
        check_fitted(self, "n_iter_")
        sets = self._validate_descriptors(X, len(self.descriptor_mean_))
        projection = self._projection
        if self._codebook.shape[1] != projection.n_dims:
            raise ValueError(
                f"The fitted visual words have {self._codebook.shape[1]} dimensions, but the "
                f"fitted projection outputs {projection.n_dims}. Call fit again."
            )
        features_per_cell = self._n_statistics * self._codebook.size
        pyramid = self._make_pyramid(features_per_cell)
        project_descriptors = projection.make_projector(sets.dtype)
        shape = len(sets), pyramid.n_cells * features_per_cell
        check_output_size(shape, 4, "Reduce n_words, pca_components or the cells of pyramid.")
        subcell_shape = len(pyramid.subcell_to_cells), features_per_cell
        check_output_size(subcell_shape, 4, "Use pyramid levels whose cell boundaries coincide.")
        vectors = np.empty(shape, np.float32)
        codebook = self._codebook - projection.codebook_offset
        pool_residuals = self._make_pooling_function(codebook, pyramid.subcell_to_cells)

        def encode_batch(images: slice) -> None:
            batch = sets[images]
            xy = compute_normalized_xy(batch) if self.position_scale_ else None
            projected = project_descriptors(batch.descriptors, xy)
            subcell_indices = pyramid.assign_subcells(batch, xy)
            for i, vector in enumerate(vectors[images]):
                rows = slice(*batch.offsets[i : i + 2])
                cell_features = vector.reshape(pyramid.n_cells, features_per_cell)
                pool_residuals(projected[rows], subcell_indices[rows], cell_features)
                is_finite = normalize_blocks(cell_features)
                if not is_finite:
                    message = "has descriptors far outside the range of the training set."
                    raise ImageError(message, images.start + i)

        total_cost = len(sets.descriptors) + IMAGE_OVERHEAD * len(sets) + 1
        batch_size = max(DESCRIPTORS_PER_TASK * len(sets) // total_cost, 1)
        progress = Progress(type(self).__name__, self.verbose)
        map_threads(encode_batch, make_slices(len(sets), batch_size), self.n_jobs, progress)
        return vectors

    def _project_with_codebook(self, sets: DescriptorSets) -> tuple[Float32Array, Float64Array]:
        """Return the projected descriptors, and the codebook in the same coordinates."""
        sets = self._validate_descriptors(sets, len(self.descriptor_mean_))
        projection = self._projection
        xy = compute_normalized_xy(sets) if self.position_scale_ else None
        project_descriptors = projection.make_projector(sets.dtype)
        projected = project_descriptors(sets.descriptors, xy)
        return projected, self._codebook - projection.codebook_offset

    @property
    def _projection(self) -> Projection:
        return Projection(self.descriptor_mean_, self.components_, self.position_scale_)

    @property
    def _codebook(self) -> NumericArray:
        """The fitted centroids or GMM means, of shape (n_words, d)."""
        raise NotImplementedError

    def _fit_codebook(self, X: Float32Array, centroids: Float32Array, offset: NumericArray) -> None:
        """Set the fitted attributes from projected descriptors ``X`` and their k-means centroids.

        ``offset`` is the `Projection.codebook_offset` to add to the stored words.
        """
        raise NotImplementedError

    def _make_pooling_function(
        self, codebook: Float64Array, subcell_to_cells: IntArray
    ) -> PoolingFunction:
        """Return the pooling function for a ``codebook`` in projected coordinates."""
        raise NotImplementedError
