"""The base class of the transformers that compute statistics of a whole, resized image."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skbof._core.estimators import (
    Estimator,
    RowTransformerMixin,
    check_fitted,
    check_input_features,
)
from skbof._core.progress import Progress
from skbof._core.types import Float32Array, Images, ImageStack, IntArray, Shape
from skbof._images.batch import ImageBatch
from skbof._images.estimator import read_images

COST_PER_PIXEL = 8  # Of the resized image, in the units of `ImageBatch.map`.


class GlobalDescriptor(RowTransformerMixin, Estimator):
    """Base class of the transformers that map an image to one vector, without an encoder."""

    n_channels_: int
    _feature_name: str  # The progress description and, in lower case, the output name prefix.
    _working_shape: Shape  # Part of the saved format.

    def __init__(
        self,
        *,
        image_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: object = None) -> Self:
        """Validate the images, and fit the attributes.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        images = read_images(self, X, reset=True)
        images.check_arrays()
        self._fit(images)
        return self

    def transform(self, X: Images) -> Float32Array:
        """Compute the features of each image.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        features : ndarray of shape (n_images, n_features), float32
            One row for each image.
        """
        check_fitted(self, "n_channels_")
        return self._compute_features(read_images(self, X, reset=False))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return a numbered name for each feature, such as ``intensity7``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only validated against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            One name for each column of the output.
        """
        check_fitted(self, "n_channels_")
        check_input_features(self, input_features)
        prefix = self._feature_name.lower()
        return np.array([f"{prefix}{i}" for i in range(self._count_features())], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _fit(self, images: ImageBatch) -> None:
        """Set the fitted attributes other than ``n_channels_``."""

    def _count_features(self) -> int:
        raise NotImplementedError

    def _compute_features(self, images: ImageBatch) -> Float32Array:
        raise NotImplementedError

    def _compute_working_shapes(self, shapes: IntArray) -> IntArray:
        """Return the shapes (n, 2) of the images after resizing."""
        return np.broadcast_to(self._working_shape, shapes.shape)

    def _map_stacks(
        self, function: Callable[[slice, ImageStack], np.ndarray], images: ImageBatch
    ) -> np.ndarray:
        """Concatenate ``function(indices, stack)`` over the stacks of ``images``."""
        height, width = self._working_shape
        results = images.map(
            function,
            self.n_jobs,
            Progress(self._feature_name, self.verbose),
            cost_per_image=COST_PER_PIXEL * height * width,
            target_shapes=self._compute_working_shapes(images.shapes),
        )
        return np.concatenate(results)
