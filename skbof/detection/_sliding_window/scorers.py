"""The score of any classifier for every window of a feature map (rows, columns, channels)."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.base import BaseEstimator

from skbof._core.linear import get_linear_coefficients, is_linear
from skbof._core.parallel import make_slices, single_threaded_blas
from skbof._core.types import Float32Array, Float64Array, NumericArray
from skbof.detection._sliding_window.feature_map import FeatureShape
from skbof.detection._sliding_window.linear_scorer import make_linear_scorer
from skbof.detection._sliding_window.tree_scorer import TreeScorer, extract_tree_ensemble

WINDOW_BATCH_SIZE = 256


class Scorer(NamedTuple):
    """``score_windows`` scores the window that starts at each position of a feature map.

    Only a compiled scorer may run on several threads.
    """

    score_windows: Callable[[Float32Array], NumericArray]
    is_compiled: bool = True


def compute_decision_scores(classifier: BaseEstimator, X: Float32Array) -> NumericArray:
    """Score the rows of ``X`` with a binary classifier. A positive score predicts an object."""
    with single_threaded_blas:
        if hasattr(classifier, "decision_function"):
            return classifier.decision_function(X)
        if hasattr(classifier, "predict_proba"):
            return classifier.predict_proba(X)[:, 1] - 0.5
        return classifier.predict(X) - 0.5


def _allocate_scores(features: Float32Array, feature_shape: FeatureShape) -> Float64Array:
    return np.empty(np.subtract(features.shape[:2], feature_shape[:2]) + 1)


def _score_in_batches(
    classifier: BaseEstimator, feature_shape: FeatureShape, features: Float32Array
) -> Float64Array:
    scores = _allocate_scores(features, feature_shape)
    windows = sliding_window_view(features, feature_shape)
    rows, columns = np.indices(scores.shape).reshape(2, -1)
    for batch in make_slices(scores.size, WINDOW_BATCH_SIZE):
        X = windows[rows[batch], columns[batch]]
        scores.flat[batch] = compute_decision_scores(classifier, X.reshape(len(X), -1))
    return scores


def make_random_scorer(rng: np.random.Generator, feature_shape: FeatureShape) -> Scorer:
    """Return a scorer of uniform random scores, whose top windows are a random sample."""
    return Scorer(lambda features: rng.random(out=_allocate_scores(features, feature_shape)))


def make_scorer(classifier: BaseEstimator, feature_shape: FeatureShape) -> Scorer:
    """Return the fastest scorer for a classifier that was fitted to flattened windows."""
    if is_linear(classifier):
        weights, intercepts = get_linear_coefficients(classifier)
        return Scorer(make_linear_scorer(weights[1].reshape(feature_shape), float(intercepts[1])))
    if (ensemble := extract_tree_ensemble(classifier)) is not None:
        return Scorer(TreeScorer(ensemble, feature_shape).score_windows)
    score_windows = functools.partial(_score_in_batches, classifier, feature_shape)
    return Scorer(score_windows, is_compiled=False)
