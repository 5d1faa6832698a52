"""`AnomalyDetector`: novelty detection and localization of defects in images."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state

from skbof._core.checks import check_fraction, check_int, check_output_size
from skbof._core.estimators import Estimator, check_fitted
from skbof._core.parallel import single_threaded_blas
from skbof._core.progress import Progress
from skbof._core.samples import take_samples
from skbof._core.types import (
    BoolArray,
    Float32Array,
    Float64Array,
    Images,
    IntArray,
    RandomStateLike,
)
from skbof._images.batch import ImageBatch
from skbof._images.errors import remap_image_indices
from skbof.anomaly._calibration import compute_threshold, count_required_images, find_outliers
from skbof.anomaly._inference import (
    compute_anomaly_map,
    compute_boxes,
    compute_score,
    map_images,
    score_unless_duplicate,
)
from skbof.anomaly._preprocessing import fit_sizing
from skbof.anomaly._training import MAX_TRAINING_IMAGES, TrainingResult, train_model
from skbof.boxes import Boxes

MIN_MAX_SIZE = 16


def _check_mask(mask: ArrayLike | None) -> BoolArray | None:
    """Validate the parameter ``mask``, and return a copy."""
    if mask is None:
        return None
    array = np.array(mask)
    if array.ndim != 2 or array.dtype != bool:
        raise ValueError(
            f"mask must be a boolean array (height, width), got dtype {array.dtype} and shape "
            f"{array.shape}. For a grayscale mask image, pass read_image(path) > 0."
        )
    if not array.any():
        raise ValueError("mask is False everywhere. It must be True where to inspect.")
    return array


class AnomalyDetector(Estimator):
    """Novelty detection for images: find and locate defects, learned from normal images alone.

    Patches at several scales are modeled by mixtures of Gaussians. The anomaly map combines their
    Mahalanobis distances, and the score of an image is the map's maximum. A part that is
    translated or rotated in the training images is first registered to a template.

    Parameters
    ----------
    false_positive_rate : float, default=0.05
        The expected fraction of normal images that are flagged. It sets ``offset_``, and may be
        changed after ``fit``. It needs at least ``1 / false_positive_rate - 1`` distinct images.
    max_size : int, default=256
        Images are downscaled to about ``max_size ** 2`` pixels, at their own aspect ratio.
        Increase it until the smallest defect is about 8 pixels wide at that scale.
    mask : array-like of bool, of shape (height, width), default=None
        True where to inspect. It is scaled to each image. Other pixels have no effect.
    random_state : int, RandomState or None, default=None
        Seeds the sampling, the clustering and the folds.
    n_jobs : int, default=None
        The number of threads. None uses all cores.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    offset_ : float
        The threshold on ``score_samples``, for the current ``false_positive_rate``.
    cv_scores_ : ndarray of shape (n_samples,)
        The score of each training image, from a model that was fitted without it.
    outlier_indices_ : ndarray of shape (n_outliers,)
        The training images that scored as defective, and were left out of the model and the
        threshold. They are at most a tenth.
    n_channels_ : int
        The channel count of the images. 3 stands for grayscale and RGB.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import AnomalyDetector
    >>> tiles = data.gravel().reshape(8, 64, 8, 64).swapaxes(1, 2).reshape(64, 64, 64)
    >>> detector = AnomalyDetector(random_state=0).fit(tiles[:30])
    >>> scratched = tiles[30].copy()
    >>> scratched[30:33, 10:50] = 255
    >>> detector.predict([tiles[30], scratched])
    array([ 1, -1])
    """

    def __init__(
        self,
        *,
        false_positive_rate: float = 0.05,
        max_size: int = 256,
        mask: ArrayLike | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.false_positive_rate = false_positive_rate
        self.max_size = max_size
        self.mask = mask
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Images, y: object = None) -> Self:
        """Learn the appearance of normal images, and the threshold.

        Parameters
        ----------
        X : batch of images
            Normal images. A random 256 train the model, and all set the threshold.
        y : ignored
            All of ``X`` is taken as normal.

        Returns
        -------
        self : AnomalyDetector
            The fitted estimator.
        """
        rate = self._check_rate()
        max_size = check_int("max_size", self.max_size, MIN_MAX_SIZE)
        mask = _check_mask(self.mask)
        random_state = check_random_state(self.random_state)
        batch = ImageBatch(X, "auto")
        if len(batch) < 2:
            raise ValueError(
                "AnomalyDetector needs at least 2 normal images, but got 1 sample. "
                f"false_positive_rate={rate} needs {count_required_images(rate)}."
            )
        order = random_state.permutation(len(batch))
        sample = order[:MAX_TRAINING_IMAGES]
        sizing = fit_sizing(batch.shapes, max_size)
        with single_threaded_blas:
            result = train_model(
                batch, sample, sizing, mask, random_state, self.n_jobs, self.verbose
            )
        self._model = result.model
        self.n_channels_ = batch.n_channels

        scores, group_scores = self._score_training_images(batch, result, order)
        is_outlier = find_outliers(group_scores)
        self.cv_scores_ = -scores
        self.outlier_indices_ = np.flatnonzero(is_outlier)
        self._normal_scores = np.unique(group_scores[~is_outlier])
        self._distinct_count = len(np.unique(group_scores))
        self._fitted_rate = rate
        self._warn_if_too_few_images(rate)
        return self

    @property
    def offset_(self) -> float:
        """The threshold on ``score_samples``, for the current ``false_positive_rate``."""
        check_fitted(self, "_model")
        rate = self._check_rate()
        if rate < self._fitted_rate:
            self._warn_if_too_few_images(rate)
        return -compute_threshold(self._normal_scores, rate)

    def score_samples(self, X: Images) -> Float64Array:
        """Return the negated anomaly score of each image: higher is more normal.

        Parameters
        ----------
        X : batch of images
            The images to inspect.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            About -1 for a typical normal image.
        """
        return -np.array(self._map_images(compute_score, X))

    def decision_function(self, X: Images) -> Float64Array:
        """Return ``score_samples(X) - offset_``, which is negative for anomalous images.

        Parameters
        ----------
        X : batch of images
            The images to inspect.

        Returns
        -------
        decisions : ndarray of shape (n_samples,)
            The margin of each image.
        """
        offset = self.offset_
        return self.score_samples(X) - offset

    def predict(self, X: Images) -> IntArray:
        """Classify each image as normal or anomalous.

        Parameters
        ----------
        X : batch of images
            The images to inspect.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for a normal image, and -1 for an anomalous one.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def compute_anomaly_maps(self, X: Images) -> list[Float32Array]:
        """Return the anomaly score of each pixel, relative to the threshold.

        Parameters
        ----------
        X : batch of images
            The images to inspect.

        Returns
        -------
        maps : list of float32 ndarray of shape (height, width)
            Above 1 where the image is anomalous, and 0 outside ``mask``. The maximum of a map is
            ``score_samples / offset_``.
        """
        compute_map = functools.partial(compute_anomaly_map, threshold=-self.offset_)
        batch = ImageBatch(X, self.n_channels_)
        pixel_count = int(batch.shapes.prod(axis=1).sum())
        check_output_size((pixel_count,), 4, "Pass fewer images per call, or use predict_boxes.")
        return self._map_images(compute_map, batch.items)

    def predict_boxes(self, X: Images) -> list[Boxes]:
        """Return a bounding box round each region where the anomaly map is above 1.

        Parameters
        ----------
        X : batch of images
            The images to inspect.

        Returns
        -------
        boxes : list of Boxes
            For each image, boxes with the label "anomaly", sorted by their score, which is the
            map's maximum in the region. A normal image has none.
        """
        return self._map_images(functools.partial(compute_boxes, threshold=-self.offset_), X)

    def _score_training_images(
        self, batch: ImageBatch, result: TrainingResult, order: IntArray
    ) -> tuple[Float64Array, Float64Array]:
        """Return each image's held-out anomaly score, and that of its first near-duplicate.

        The first images in ``order`` are those of ``result``. The others are scored now.
        """
        scores = [*zip(result.scores, result.scores[result.groups], strict=True)]
        if len(remainder := order[len(scores) :]):
            score_image = functools.partial(
                score_unless_duplicate, fingerprints=result.fingerprints, radii=result.radii
            )
            with remap_image_indices(remainder):
                outputs = self._map_images(score_image, take_samples(batch.items, remainder))
            scores += [
                (score, score) if index is None else scores[index] for score, index in outputs
            ]
        image_scores, group_scores = np.array(scores)[order.argsort()].T
        return image_scores, group_scores

    def _map_images(self, function: Callable[..., Any], X: Images) -> list[Any]:
        check_fitted(self, "_model")
        progress = Progress("Scoring", self.verbose)
        return map_images(function, X, self._model, self.n_channels_, self.n_jobs, progress)

    def _check_rate(self) -> float:
        rate = check_fraction("false_positive_rate", self.false_positive_rate)
        if not 0 < rate < 1:
            raise ValueError(f"false_positive_rate must be above 0 and below 1, got {rate}.")
        return rate

    def _warn_if_too_few_images(self, rate: float) -> None:
        count = self._distinct_count
        if count < (required_count := count_required_images(rate)):
            warnings.warn(
                f"false_positive_rate={rate:g} needs at least {required_count} distinct training "
                f"images, but there are {count}, so about {1 / (count + 1):.1%} of normal images "
                "will be flagged. Add images, or increase false_positive_rate.",
                stacklevel=4,
            )
