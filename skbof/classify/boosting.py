"""Boosted decision trees."""

import functools
import math
import threading
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from skbof._core.checks import MAX_INTEGER, check_bool, check_int, check_output_size, is_auto
from skbof._core.estimators import Estimator, check_fitted
from skbof._core.jit import as_readonly_contiguous
from skbof._core.labels import (
    BaseClassifierMixin,
    ClassWeight,
    check_weights,
    compute_class_weights,
    decode_labels,
    encode_labels,
    get_positive_classes,
    raise_if_missing_labels,
)
from skbof._core.parallel import make_slices, map_threads
from skbof._core.progress import Progress
from skbof._core.types import Float64Array, IntArray, NumericArray, RandomStateLike
from skbof.classify._boosting.binning import (
    bin_features,
    compute_bin_thresholds,
    convert_rows,
    select_balanced_subsample,
)
from skbof.classify._boosting.calibration import fit_calibration, make_validation_splits
from skbof.classify._boosting.trees import Trees, accumulate_leaf_values, fit_adaboost
from skbof.classify._interruptible import run_interruptible

MAX_DEPTH = 8  # A sample's node index within a level is a uint8.
# For max_features="auto".
AUTO_FEATURE_FRACTION = 1 / 16
MIN_AUTO_FEATURES = 32
ROWS_PER_TASK = 64
MIN_ODDS_FACTOR = np.finfo(np.float64).tiny  # Keeps the logarithm of a class weight of 0 finite.


class BoostedTreesClassifier(BaseClassifierMixin, Estimator):
    """Real AdaBoost with shallow decision trees and histogram-based split finding.

    Each tree is fitted to samples reweighted by the errors of the previous trees. Each feature is
    quantized into 64 bins. Multiclass problems are solved one-vs-rest.

    Parameters
    ----------
    n_estimators : int, default=400
        Number of trees per class, or in total for binary classification.
    max_depth : int, default=3
        Depth of each tree, from 1 to 8. Depth 1 gives decision stumps, which have one split.
    max_features : "auto", int, float or None, default="auto"
        Number of candidate features, sampled at random for each level of a tree. A float is a
        fraction of ``n_features``, and None is all. "auto" is 1/16 of them, and at least 32.
    class_weight : dict or "balanced", default=None
        A factor on the odds of each label. "balanced" gives a uniform class prior.
    calibrate : bool, default=True
        Rescale the leaves by cross-validation, so that `predict_proba` is calibrated. That takes
        five more fits on up to 1,250 samples, and usually one more from 5,000. False skips them,
        for uses that need only the ranking of the scores.
    random_state : int, RandomState or None, default=None
        Seeds the subsampling of features and samples.
    n_jobs : int, default=None
        Number of threads, for binning and across classes. None uses all cores available to the
        process.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    features_ : ndarray of shape (n_scores, n_estimators, 2 ** max_depth - 1), int32
        The feature that each node tests. ``n_scores`` is ``n_classes``, or 1 for two classes. Trees
        are complete, in heap order: from node ``i``, a sample goes to ``2 * i + 2`` if its feature,
        in the dtype of ``thresholds_``, is above the threshold, and otherwise to ``2 * i + 1``.
    thresholds_ : ndarray of the same shape, float32 or float64
        Each node's threshold, or infinity if no split had a positive gain. The dtype is float32 if
        that represents every value of the training features' dtype.
    leaves_ : ndarray of shape (n_scores, n_estimators, 2 ** max_depth), float32
        Each leaf's value. Node ``i`` below the last level is leaf ``i - (2 ** max_depth - 1)``.
        `decision_function` is the sum of the leaves that a sample reaches.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the total split gain.
    n_features_in_ : int
        Number of features.

    Examples
    --------
    >>> from skbof import BoostedTreesClassifier
    >>> X, y = [[1], [2], [3], [4], [5], [6]], ["out", "out", "in", "in", "out", "out"]
    >>> model = BoostedTreesClassifier(50, max_depth=1).fit(X, y)
    >>> model.predict([[0], [3.5], [9]]).tolist()
    ['out', 'in', 'out']
    """

    def __init__(
        self,
        n_estimators: int = 400,
        *,
        max_depth: int = 3,
        max_features: str | float | None = "auto",
        class_weight: ClassWeight = None,
        calibrate: bool = True,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.max_features = max_features
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the ensemble.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Features, which need no scaling.
        y : array-like of shape (n_samples,)
            Labels, of two classes or more.
        sample_weight : array-like of shape (n_samples,), default=None
            The initial sample weights of boosting.

        Returns
        -------
        self : BoostedTreesClassifier
            The fitted classifier.
        """
        n_trees = check_int("n_estimators", self.n_estimators)
        n_leaves = 2 ** check_int("max_depth", self.max_depth, high=MAX_DEPTH)
        progress = Progress("Boosting", self.verbose)
        calibrate = check_bool("calibrate", self.calibrate)
        raise_if_missing_labels(y)
        X_checked, y_checked = validate_data(self, X, y, ensure_all_finite=False)
        n_features = X_checked.shape[1]
        n_candidates = _resolve_max_features(self.max_features, n_features)
        classes, labels = encode_labels(y_checked)
        weights = check_weights("sample_weight", sample_weight, len(labels))
        class_weights = compute_class_weights(self.class_weight, classes, labels, weights)
        positive_classes = get_positive_classes(len(classes))
        n_scores = len(positive_classes)
        check_output_size((n_scores, n_trees, n_leaves), 12, "Lower n_estimators or max_depth.")

        seed = check_random_state(self.random_state).randint(MAX_INTEGER)
        root_rng = np.random.default_rng(seed)
        (binning_rng,) = root_rng.spawn(1)
        subsample = select_balanced_subsample(labels, weights, binning_rng)
        bin_thresholds = compute_bin_thresholds(X_checked, subsample, self.n_jobs)
        X_binned = bin_features(X_checked, bin_thresholds, self.n_jobs)
        splits = make_validation_splits(X_checked, X_binned, labels, weights) if calibrate else []
        # The initial weights lose effect with each tree, so class weights offset the logits.
        logit_offsets = np.log(np.maximum(class_weights, MIN_ODDS_FACTOR))
        progress_lock = threading.Lock()

        def fit_trees(training_weights: Float64Array) -> tuple[Trees, Float64Array]:
            features = np.zeros((n_scores, n_trees, n_leaves - 1), np.int32)
            thresholds = np.empty(features.shape, bin_thresholds.dtype)
            leaves = np.empty((n_scores, n_trees, n_leaves), np.float32)
            feature_gains = np.zeros((n_scores, n_features))
            class_rngs = root_rng.spawn(n_scores)

            def fit_class(index: int) -> Iterator[None]:
                for _ in fit_adaboost(
                    X_binned,
                    bin_thresholds,
                    labels == positive_classes[index],
                    training_weights,
                    n_candidates,
                    class_rngs[index],
                    Trees(features[index], thresholds[index], leaves[index]),
                    feature_gains[index],
                ):
                    with progress_lock:
                        advance_progress(1)
                    yield

            run_interruptible(fit_class, range(n_scores), self.n_jobs)
            return Trees(features, thresholds, leaves), feature_gains

        with progress.open_bar((1 + len(splits)) * n_scores * n_trees) as advance_progress:
            trees, feature_gains = fit_trees(weights)
            if splits:
                scale, calibration_offsets = fit_calibration(
                    trees,
                    lambda training_weights: fit_trees(training_weights)[0],
                    functools.partial(_compute_scores, X=X_checked, n_jobs=self.n_jobs),
                    splits,
                    labels,
                    weights,
                )
                trees.leaves[:] *= scale
                logit_offsets += calibration_offsets
        trees.leaves[:, 0] += np.diff(logit_offsets) if n_scores == 1 else logit_offsets[:, None]
        self.classes_ = classes
        self.features_, self.thresholds_, self.leaves_ = trees
        self.feature_importances_ = feature_gains.sum(axis=0) / (feature_gains.sum() or 1)
        return self

    def decision_function(self, X: ArrayLike) -> Float64Array:
        """Return each class's sum of leaf values, which estimates its one-vs-rest log-odds.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Features.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            In the order of ``classes_``. For two classes, the scores of ``classes_[1]``.
        """
        check_fitted(self, "leaves_")
        X_checked = validate_data(self, X, reset=False, ensure_all_finite=False)
        trees = Trees(self.features_, self.thresholds_, self.leaves_)
        scores = _compute_scores(trees, X_checked, self.n_jobs)
        return scores[0] if len(self.classes_) == 2 else scores.T

    def predict_proba(self, X: ArrayLike) -> Float64Array:
        """Return the probability of each class, (n_samples, n_classes). See `decision_function`."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return expit(np.column_stack([-scores, scores]))
        return softmax(scores, axis=1)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the label with the highest score for each sample. See `decision_function`."""
        scores = self.decision_function(X)
        return decode_labels(self.classes_, scores)

    def _upgrade_state(self, version: int) -> None:
        if version == 2:
            self.calibrate = True  # For the next fit. The saved leaves stay as they are.


def disable_calibration(estimator: BaseEstimator) -> None:
    """Set ``calibrate=False`` on every `BoostedTreesClassifier` in ``estimator``, in place."""
    for candidate in estimator, *estimator.get_params().values():
        if isinstance(candidate, BoostedTreesClassifier):
            candidate.set_params(calibrate=False)


def _compute_scores(
    trees: Trees, X: NumericArray, n_jobs: int | None, rows: IntArray | None = None
) -> Float64Array:
    """Return the sums of leaf values, (n_scores, n_rows), for ``X[rows]`` or for all of ``X``."""
    ensembles = list(zip(*map(as_readonly_contiguous, trees), strict=True))
    scores = np.zeros((len(ensembles), len(X if rows is None else rows)))

    def score_block(task: slice) -> None:
        block = convert_rows(X[task if rows is None else rows[task]], trees.thresholds.dtype)
        for (features, thresholds, leaves), class_scores in zip(ensembles, scores, strict=True):
            accumulate_leaf_values(block, features, thresholds, leaves, class_scores[task])

    map_threads(score_block, make_slices(scores.shape[1], ROWS_PER_TASK), n_jobs)
    return scores


def _resolve_max_features(max_features: object, n_features: int) -> int:
    """Return the number of candidate features for each level of a tree."""
    if max_features is None:
        return n_features
    if is_auto(max_features):
        return min(
            max(math.ceil(AUTO_FEATURE_FRACTION * n_features), MIN_AUTO_FEATURES), n_features
        )
    if isinstance(max_features, Integral):
        return min(check_int("max_features", max_features), n_features)
    if isinstance(max_features, Real) and 0 < float(max_features) <= 1:
        return math.ceil(float(max_features) * n_features)
    raise ValueError(
        "max_features must be 'auto', None, a positive integer or a float in (0, 1], "
        f"got {max_features!r}."
    )
