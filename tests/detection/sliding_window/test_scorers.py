import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skbof.classify.boosting import BoostedTreesClassifier
from skbof.detection._sliding_window.scorers import make_scorer
from skbof.detection._sliding_window.tree_scorer import TreeEnsemble, TreeScorer

pytestmark = pytest.mark.kernels


def make_adaboost(n_estimators, max_depth):
    tree = DecisionTreeClassifier(max_depth=max_depth, max_features="sqrt")
    return AdaBoostClassifier(tree, n_estimators=n_estimators, random_state=0)


@pytest.mark.parametrize(
    "estimator",
    [
        RidgeClassifier(),
        make_adaboost(7, max_depth=1),
        make_adaboost(3, max_depth=2),
        make_adaboost(4, max_depth=5),
        BoostedTreesClassifier(9, max_depth=1, random_state=0),
        BoostedTreesClassifier(5, max_depth=4, random_state=0),
        GaussianNB(),
    ],
)
def test_scorer_matches_classifier_on_every_window(estimator):
    rng = np.random.default_rng(4)
    for _ in range(25):
        dimensions = rng.integers(1, [5, 5, 40, 10, 21]).tolist()
        height, width, channel_count, row_count, column_count = dimensions
        X = rng.random((30, height * width * channel_count), np.float32)
        model = clone(estimator).fit(X, X.sum(axis=1) > np.median(X.sum(axis=1)))
        map_shape = height + row_count - 1, width + column_count - 1, channel_count
        features = rng.random(map_shape, np.float32)
        origins = np.ndindex(row_count, column_count)
        windows = np.array([features[i : i + height, j : j + width].ravel() for i, j in origins])
        if isinstance(model, GaussianNB):
            expected = model.predict_proba(windows)[:, 1] - 0.5
        else:
            expected = model.decision_function(windows)
        scorer = make_scorer(model, (height, width, channel_count))
        assert scorer.is_compiled != isinstance(model, GaussianNB)
        scores = scorer.score_windows(features)
        tolerance = 1e-5 if isinstance(model, RidgeClassifier | BoostedTreesClassifier) else 1e-12
        assert_allclose(scores, expected.reshape(row_count, column_count), atol=tolerance)


def test_scorer_supports_tree_without_split():
    X = np.zeros((3, 2), np.float32)
    model = AdaBoostClassifier(n_estimators=1).fit(X, [0, 1, 1])
    (scores,) = make_scorer(model, (1, 1, 2)).score_windows(X[None])
    assert_allclose(scores, model.decision_function(X))


def test_tree_scorer_applies_rejection_thresholds():
    rng = np.random.default_rng(7)
    features = rng.random((9, 23, 4), np.float32)
    feature_indices = rng.integers(4, size=(12, 1))
    thresholds = rng.random((12, 1), np.float32)
    leaf_values = rng.normal(size=(12, 2)).astype(np.float32)
    rejection_thresholds = np.linspace(-2, -4, 12)
    right_mask = features[..., feature_indices[:, 0]] > thresholds.T
    partial_sums = np.where(right_mask, leaf_values[:, 1], leaf_values[:, 0]).cumsum(axis=2)
    accepted_mask = (partial_sums > rejection_thresholds).all(axis=2)
    assert 0.05 < accepted_mask.mean() < 0.95
    expected = np.where(accepted_mask, partial_sums[..., -1], -np.inf)
    ensemble = TreeEnsemble(feature_indices, thresholds, leaf_values)
    scorer = TreeScorer(ensemble, (1, 1, 4), rejection_thresholds)
    assert_allclose(scorer.score_windows(features), expected, atol=1e-5)
