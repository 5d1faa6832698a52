"""Image regression."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import validate_data

from skbof._core.labels import raise_if_missing_labels
from skbof._core.types import Float64Array, Images, RandomStateLike
from skbof._multiview import (
    MultiViewLinearModel,
    apply_inverse_link,
    fit_link,
    make_gaussian_loss,
    select_training_set,
)


class ImageRegressor(AutoRequestMixin, RegressorMixin, MultiViewLinearModel):
    """Multi-view image regressor: predicts one or several numbers for each image.

    It is the ridge regression of :class:`ImageClassifier`, with the view weights and the penalty
    that minimize the cross-validated squared error. A target that saturates, such as a probability,
    gets a logistic link function if that lowers the error, and then stays in its training range.

    Parameters
    ----------
    views : {"fast", "accurate"} or list of (str, transformer), default="fast"
        A preset's name, or transformers, as for :class:`ImageClassifier`.
    max_fit_samples : int or None, default=200
        Maximum number of images to fit the transformers on. None uses all. The regression always
        uses all.
    random_state : int, RandomState or None, default=None
        Seeds the selection of those images, and the views of a preset.
    n_jobs : int, default=None
        Number of workers, as for :class:`BatchTransformer`.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    view_weights_ : dict
        The kernel weight of each view, by name. The weights sum to 1.
    cv_predictions_ : ndarray of shape (n_images,) or (n_images, n_targets)
        The prediction for each training image, with its group and its near-duplicates held out.
    views_ : list of (str, transformer)
        The fitted clones.
    view_means_ : list of ndarray
        The mean that is subtracted from each view's features.
    view_scales_ : ndarray of shape (n_views,)
        The factor by which each view's centered features are multiplied.
    coef_ : ndarray of shape (n_targets, n_features)
        The coefficients of each target's score, for those features.
    intercept_ : ndarray of shape (n_targets,)
        The intercept of each target's score.
    bounds_ : ndarray of shape (n_targets, 2)
        Each target's ``(low, high)``. If they are infinite, the prediction is the score. Otherwise
        it is ``low + (high - low) * expit(score)``.
    n_features_in_ : int
        Number of input features. Defined only when ``X`` was a 2-D array.

    Examples
    --------
    >>> import numpy as np
    >>> from skbof import ImageRegressor
    >>> radii = np.linspace(8, 24, 24)
    >>> distances = np.hypot(*np.ogrid[-32:32, -32:32])
    >>> discs = [np.uint8(255) * (distances < radius) for radius in radii]
    >>> model = ImageRegressor(random_state=0).fit(discs[::2], radii[::2])
    >>> model.score(discs[1::2], radii[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        views: str | list[tuple[str, BaseEstimator]] = "fast",
        *,
        max_fit_samples: int | None = 200,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.views = views
        self.max_fit_samples = max_fit_samples
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Images,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Fit the transformers, the view weights, the regression and the link function.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths. Paths minimize memory use.
        y : array-like of shape (n_images,) or (n_images, n_targets)
            The numbers to predict. Each target may have its own scale.
        sample_weight : array-like of shape (n_images,), default=None
            The relative weight of each image. An image with weight 0 is not trained on.
        groups : array-like of shape (n_images,), default=None
            Images with equal values are held out together in the internal cross-validation.
            Near-duplicates are held out together even without it.
        **params : dict
            With metadata routing enabled, the metadata that the views' ``fit`` methods request.

        Returns
        -------
        self : ImageRegressor
            The fitted regressor.
        """
        metadata = self._route_metadata(params, sample_weight=sample_weight, groups=groups)
        raise_if_missing_labels(y)
        y = validate_data(self, y=y, multi_output=True)
        y = np.asarray(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"))
        samples = self._read_training_samples(X)
        check_consistent_length(range(len(samples)), y)
        training_set = select_training_set(samples, y, sample_weight, groups)
        targets = y.reshape(len(y), -1)[training_set.indices]
        # The regression is in float32, and its stopping criterion is common to all targets.
        spans = np.ptp(targets, axis=0)
        problem = training_set.make_problem(targets / np.where(spans, spans, np.inf))
        permutation = check_random_state(self.random_state).permutation(len(targets))
        with self._fit_and_store_features(
            samples, training_set.indices, permutation, y, metadata
        ) as store:
            solution = self._fit_ridge(store, problem, permutation, make_gaussian_loss)
        links = [
            fit_link(scores, target, problem.weights)
            for scores, target in zip((solution.cv_scores * spans).T, targets.T, strict=True)
        ]
        scales, offsets, self.bounds_ = map(np.array, zip(*links, strict=True))
        cv_scores = self._set_coefficients(solution, scales * spans, offsets)
        cv_scores = self._expand_cv_scores(cv_scores, samples, training_set)
        self.cv_predictions_ = apply_inverse_link(cv_scores, self.bounds_).reshape(y.shape)
        return self

    def predict(self, X: Images) -> Float64Array:
        """Predict the targets. Only the features of the current batches are kept in memory.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        y : ndarray of shape (n_images,) or (n_images, n_targets)
            With as many dimensions as ``y`` had in `fit`.
        """
        scores, _ = self._compute_scores_and_norms(self._check_samples(X))
        return apply_inverse_link(scores, self.bounds_).reshape(-1, *self.cv_predictions_.shape[1:])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
