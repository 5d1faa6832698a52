"""Unsupervised image embeddings."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin
from sklearn.utils import Tags, check_random_state

from skbof._core.checks import check_int
from skbof._core.estimators import RowTransformerMixin
from skbof._core.samples import Samples
from skbof._core.types import Float32Array, Images, IntArray, RandomStateLike
from skbof._multiview import (
    MAX_PROJECTION_SAMPLES,
    MultiViewEstimator,
    Projection,
    QuantizedBatch,
    fit_projection,
)


class ImageEmbedder(ClassNamePrefixFeaturesOutMixin, RowTransformerMixin, MultiViewEstimator):
    """Image embedding: a short vector for each image, learned without labels.

    The features of all views, as in :class:`ImageClassifier`, are reduced by PCA, and the
    directions in which nearest neighbours differ are shrunk. The vectors have unit length, so a
    dot product is a cosine similarity. They suit clustering, nearest neighbours, UMAP and a
    ``ColumnTransformer``.

    `fit` reads at most 2,000 random images, so its time and memory are bounded. Images are read in
    batches, through joblib.

    Parameters
    ----------
    views : {"fast", "accurate"} or list of (str, transformer), default="fast"
        A preset's name, or transformers, as for :class:`ImageClassifier`.
    n_components : int, default=256
        Length of a vector, at most 2,000. The components are in descending order of variance.
        Those beyond the rank of the features, which is below the number of training images, are 0.
    max_fit_samples : int or None, default=200
        Maximum number of images to fit the transformers on. None uses all that `fit` reads.
    random_state : int, RandomState or None, default=None
        Seeds the selection of images, and the views of a preset.
    n_jobs : int, default=None
        Number of workers, as for :class:`BatchTransformer`.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    views_ : list of (str, transformer)
        The fitted clones.
    view_means_ : list of ndarray
        The mean that is subtracted from each view's features.
    view_scales_ : ndarray of shape (n_views,)
        The factor by which each view's centered features are multiplied.
    component_codes_ : ndarray of shape (n_components, n_features), int8
        The quantized projection of those features.
    component_scales_ : ndarray of shape (n_components, n_views)
        The factor of each component's codes in each view.
    component_offsets_ : ndarray of shape (n_components,)
        The offset that centers each component.
    n_features_in_ : int
        Number of input features. Defined only when ``X`` was a 2-D array.

    Examples
    --------
    >>> from skbof import ImageEmbedder
    >>> from skbof.datasets import load_textures
    >>> X, y = load_textures(return_X_y=True)
    >>> embeddings = ImageEmbedder(n_components=16, random_state=0).fit_transform(X[::16])
    >>> embeddings.shape
    (24, 16)
    """

    def __init__(
        self,
        views: str | list[tuple[str, BaseEstimator]] = "fast",
        *,
        n_components: int = 256,
        max_fit_samples: int | None = 200,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.views = views
        self.n_components = n_components
        self.max_fit_samples = max_fit_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: ArrayLike | None = None) -> Self:
        """Fit the transformers and the projection.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.
        y : None
            Ignored.

        Returns
        -------
        self : ImageEmbedder
            The fitted embedder.
        """
        self._fit(self._read_training_samples(X))
        return self

    def fit_transform(self, X: Images, y: ArrayLike | None = None) -> Float32Array:
        """Call `fit`, then `transform`, but extract the features of each image only once."""
        samples = self._read_training_samples(X)
        fit_indices, batch = self._fit(samples)
        projection = self._get_projection()
        embeddings = np.empty((len(samples), self._n_features_out), np.float32)
        embeddings[fit_indices] = projection.project_batch(batch)
        remaining_indices = np.delete(np.arange(len(samples)), fit_indices)
        if len(remaining_indices):
            embeddings[remaining_indices] = self._compute_rows(
                projection.project_features, samples, remaining_indices
            )
        return embeddings

    def transform(self, X: Images) -> Float32Array:
        """Return the embedding of each image.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        embeddings : ndarray of shape (n_images, n_components), float32
            Rows of unit length.
        """
        samples = self._check_samples(X)
        return self._compute_rows(self._get_projection().project_features, samples)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.component_offsets_)

    def _get_projection(self) -> Projection:
        view_slices = self._get_view_slices()
        components = QuantizedBatch(self.component_codes_, self.component_scales_, view_slices)
        return Projection(components, self.component_offsets_)

    def _fit(self, samples: Samples) -> tuple[IntArray, QuantizedBatch]:
        """Fit on a random subsample, and return its indices and features."""
        n_components = check_int("n_components", self.n_components, 1, MAX_PROJECTION_SAMPLES)
        indices = check_random_state(self.random_state).permutation(len(samples))
        indices = indices[:MAX_PROJECTION_SAMPLES]
        with self._fit_and_store_features(
            samples, indices, np.arange(len(indices)), None, {}
        ) as store:
            batch = store.read_rows(slice(None))
        components, self.component_offsets_ = fit_projection(batch, n_components, self.n_jobs)
        self.component_codes_ = components.codes
        self.component_scales_ = components.scales
        return indices, batch
