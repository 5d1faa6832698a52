"""Batched feature extraction for large image collections."""

import functools
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Bunch, Tags, check_random_state, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)

from skbof._core.checks import check_int
from skbof._core.composites import get_terminal_step
from skbof._core.estimators import Estimator, RowTransformerMixin, check_fitted
from skbof._core.progress import Progress
from skbof._core.samples import Samples, take_samples
from skbof._core.types import Images, NumericArray, RandomStateLike, SparseMatrix
from skbof._images.distribute import (
    get_input_tags,
    map_batches,
    read_samples,
    slice_metadata,
    stack_rows,
)
from skbof._images.errors import remap_image_indices
from skbof.descriptors import DescriptorSets


class BatchTransformer(RowTransformerMixin, MetaEstimatorMixin, Estimator):
    """Apply a transformer in mini-batches, so that only its output features accumulate in memory.

    A ``Pipeline`` stores all descriptors of all images between its steps. This meta-estimator fits
    it on a random subsample, and then stores the descriptors of one batch per worker. joblib runs
    the batches: on threads by default, or on the backend of ``joblib.parallel_config``, such as
    Dask.

    Parameters
    ----------
    transformer : estimator
        Transforms each image into one dense or sparse feature vector. It is cloned.
    batch_size : int, default=32
        Number of images per batch.
    max_fit_samples : int or None, default=500
        Maximum number of images to fit ``transformer`` on. None uses all images.
    random_state : int, RandomState or None, default=None
        Controls the subsampling of those images. It does not change the ``random_state`` of
        ``transformer``.
    n_jobs : int, default=None
        Number of workers. None uses the ``n_jobs`` of ``joblib.parallel_config`` if it is set,
        and otherwise all CPU cores available to this process, or all workers of a cluster.
    verbose : bool, default=False
        Whether to display a progress bar.

    Attributes
    ----------
    transformer_ : estimator
        The fitted clone of ``transformer``.
    n_features_in_ : int
        Number of features seen in `fit`. Defined only if ``X`` was a 2-D feature matrix.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbof import BatchTransformer, BoFEncoder, SIFTExtractor
    >>> from skbof.datasets import load_textures
    >>> X, y = load_textures(return_X_y=True)
    >>> pipeline = make_pipeline(SIFTExtractor(), BoFEncoder(50, random_state=0))
    >>> BatchTransformer(pipeline, max_fit_samples=100, random_state=0).fit_transform(X).shape
    (384, 50)
    """

    def __init__(
        self,
        transformer: BaseEstimator,
        *,
        batch_size: int = 32,
        max_fit_samples: int | None = 500,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.transformer = transformer
        self.batch_size = batch_size
        self.max_fit_samples = max_fit_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: ArrayLike | None = None, **params: object) -> Self:
        """Fit a clone of ``transformer`` on a random subsample of ``X``.

        Parameters
        ----------
        X : list or array
            Any input that ``transformer`` accepts. File paths minimize memory use and, on a
            cluster, network traffic.
        y : array-like of shape (n_images,), default=None
            Targets, subsampled like ``X`` and passed to ``transformer.fit``.
        **params : dict
            Passed to ``transformer.fit``, or routed if metadata routing is enabled. Per-sample
            values, such as ``sample_weight``, are subsampled like ``X``.

        Returns
        -------
        self : BatchTransformer
            The fitted transformer.
        """
        return self._fit(X, y, self._route_params("fit", params).fit)

    def transform(self, X: Images, **params: object) -> NumericArray | SparseMatrix:
        """Transform ``X`` in batches of ``batch_size`` images.

        Parameters
        ----------
        X : list or array
            Any input that ``transformer`` accepts.
        **params : dict
            Passed to ``transformer.transform``, or routed as in `fit`. Per-sample values are
            split into the same batches as ``X``.

        Returns
        -------
        features : ndarray or sparse matrix of shape (n_images, n_features)
            The feature vectors, in the order of ``X``.
        """
        return self._transform(X, self._route_params("transform", params).transform)

    def fit_transform(
        self, X: Images, y: ArrayLike | None = None, **params: object
    ) -> NumericArray | SparseMatrix:
        """Call `fit`, then `transform`. Each receives the metadata that it requests."""
        routed_params = self._route_params("fit_transform", params)
        return self._fit(X, y, routed_params.fit)._transform(X, routed_params.transform)

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of `fit` and `transform` to the same methods of ``transformer``."""
        mapping = MethodMapping()
        for method in "fit", "transform":
            mapping.add(caller=method, callee=method).add(caller="fit_transform", callee=method)
        router = MetadataRouter(owner=self)
        return router.add(transformer=self.transformer, method_mapping=mapping)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the output feature names of the fitted transformer.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Passed to ``transformer_.get_feature_names_out``.

        Returns
        -------
        names : ndarray of str objects
            One name per output feature.
        """
        check_fitted(self, "transformer_")
        return self.transformer_.get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_input_tags(self.transformer)
        last_step = get_terminal_step(self.transformer, -1)
        tags.transformer_tags = get_tags(last_step).transformer_tags or tags.transformer_tags
        return tags

    def _route_params(self, method: str, params: dict[str, object]) -> Bunch:
        """Return the metadata for the transformer's ``fit`` and ``transform``."""
        if params and get_config()["enable_metadata_routing"]:
            return process_routing(self, method, **params).transformer
        return Bunch(fit=params, transform=params if method == "transform" else {})

    def _fit(self, X: Images, y: ArrayLike | None, metadata: dict[str, object]) -> Self:
        check_int("batch_size", self.batch_size)
        samples = read_samples(self, self.transformer, X, reset=True)
        samples, y = indexable(samples, y)
        n_samples = len(samples)
        fit_indices = np.arange(n_samples)
        max_samples = self.max_fit_samples
        if max_samples is not None and check_int("max_fit_samples", max_samples) < n_samples:
            shuffled_indices = check_random_state(self.random_state).permutation(fit_indices)
            fit_indices = np.sort(shuffled_indices[:max_samples])
            metadata = slice_metadata(metadata, n_samples, fit_indices)
            samples = take_samples(samples, fit_indices)
            y = None if y is None else take_samples(y, fit_indices)
        with remap_image_indices(fit_indices):
            self.transformer_ = clone(self.transformer).fit(samples, y, **metadata)
        return self

    def _transform(self, X: Images, metadata: dict[str, object]) -> NumericArray | SparseMatrix:
        check_fitted(self, "transformer_")
        samples = read_samples(self, self.transformer, X, reset=False)
        batch_size = check_int("batch_size", self.batch_size)
        progress = Progress("Images", self.verbose)
        transform_batch = functools.partial(_transform_batch, self.transformer_)
        feature_batches = map_batches(
            transform_batch, samples, batch_size, self.n_jobs, progress, **metadata
        )
        return stack_rows(feature_batches, len(samples))


def _transform_batch(
    transformer: BaseEstimator, X: Samples, **metadata: object
) -> NumericArray | SparseMatrix:
    features = transformer.transform(X, **metadata)
    if isinstance(features, DescriptorSets):
        raise TypeError(
            "transformer must return one feature vector per image, got DescriptorSets. "
            "End the pipeline with an encoder."
        )
    return features if sparse.issparse(features) else np.asarray(features)
