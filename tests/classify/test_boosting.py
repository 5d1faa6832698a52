import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from skbof import BoostedTreesClassifier
from skbof.classify._boosting.trees import LEARNING_RATE, MAX_MARGIN, SMOOTHING


def make_noisy_classification(n_samples, n_features):
    """Return X, binary labels that depend on the first two features only, and P(y = 1 | X)."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, n_features)).astype(np.float32)
    true_proba = 1 / (1 + np.exp(2 - 2 * np.abs(X[:, 0]) - 2 * X[:, 1]))
    return X, rng.random(n_samples) < true_proba, true_proba


def find_best_split(X, signs, weights):
    """Return the feature and threshold that minimize the squared error, by exhaustive search."""

    def compute_purity(mask):
        return (weights[mask] @ signs[mask]) ** 2 / (weights[mask].sum() + 2 * SMOOTHING)

    best_purity = compute_purity(slice(None))
    best_split = (0, np.inf)
    for feature, column in enumerate(X.T):
        values = np.unique(column)
        for threshold in (values[:-1] + values[1:]) / 2:
            purity = compute_purity(column <= threshold) + compute_purity(column > threshold)
            if purity > best_purity + 1e-10:
                best_purity = purity
                best_split = (feature, threshold)
    return best_split


def compute_reference_scores(X, is_positive, sample_weight, n_trees, depth):
    """Return the training samples' scores from a plain NumPy implementation of Real AdaBoost."""
    signs = np.where(is_positive, 1, -1)
    scores = np.full(
        len(X), np.log(sample_weight[is_positive].sum() / sample_weight[~is_positive].sum())
    )
    initial_loss = sample_weight @ np.exp(-signs * scores / 2)
    for _ in range(n_trees):
        weights = sample_weight * np.exp(-signs * scores / 2)
        weights /= weights.sum()
        leaves = [np.ones(len(X), bool)]
        for _ in range(depth):
            splits = [find_best_split(X, signs, weights * leaf) for leaf in leaves]
            right_masks = [X[:, feature] > threshold for feature, threshold in splits]
            leaves = [
                leaf & child_mask
                for leaf, is_right in zip(leaves, right_masks, strict=True)
                for child_mask in (~is_right, is_right)
            ]
        for leaf in leaves:
            positive_weight = weights @ (leaf & is_positive)
            negative_weight = weights @ (leaf & ~is_positive)
            scores[leaf] += LEARNING_RATE * np.log(
                (positive_weight + SMOOTHING) / (negative_weight + SMOOTHING)
            )
    margin = 2 * np.log(initial_loss / (sample_weight @ np.exp(-signs * scores / 2)))
    return scores / max(margin / MAX_MARGIN, 1)


@pytest.mark.kernels
@pytest.mark.parametrize(("n_trees", "depth", "n_classes"), [(15, 1, 2), (30, 3, 2), (4, 2, 3)])
def test_fit_matches_reference_adaboost(n_trees, depth, n_classes):
    rng = np.random.default_rng(depth)
    X = rng.integers(-4, 4, (61, 11))
    y = rng.integers(n_classes, size=61)
    sample_weight = rng.integers(1, 4, 61)
    model = BoostedTreesClassifier(n_trees, max_depth=depth, calibrate=False).fit(
        X, y, sample_weight
    )
    classes = [1] if n_classes == 2 else range(n_classes)
    expected = [compute_reference_scores(X, y == k, sample_weight, n_trees, depth) for k in classes]
    assert_allclose(model.decision_function(X), np.squeeze(expected).T, atol=1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("depth", [1, 4, 8])
def test_tree_attributes_reproduce_decision_function(depth):
    X, y, _ = make_noisy_classification(700, 40)
    model = BoostedTreesClassifier(9, max_depth=depth, random_state=0).fit(X, y)
    assert model.features_.shape == model.thresholds_.shape == (1, 9, 2**depth - 1)
    assert model.thresholds_.dtype == model.leaves_.dtype == np.float32
    sums = np.zeros(len(X))
    for tree in range(9):
        nodes = np.zeros(len(X), int)
        for _ in range(depth):
            values = X[np.arange(len(X)), model.features_[0, tree, nodes]]
            nodes = 2 * nodes + 1 + (values > model.thresholds_[0, tree, nodes])
        sums += model.leaves_[0, tree, nodes - (2**depth - 1)]
    assert_allclose(model.decision_function(X), sums)
    assert np.mean((sums > 0) == y) > max(y.mean(), 1 - y.mean()) + 0.1


@pytest.mark.parametrize("sign", [1, -1])
def test_fit_separates_rare_class_at_feature_extreme(sign):
    X = np.random.default_rng(0).random((20_000, 3))
    y = np.arange(len(X)) % 1000 == 0
    X[y, 1] += sign * 1.01
    model = BoostedTreesClassifier(30, random_state=0).fit(X, y)
    assert model.predict(X[y]).all()
    assert model.predict(X[~y]).mean() < 0.002


def test_fit_separates_adjacent_float32_values():
    X = np.float32([[1], [1 + 2**-23], [1 + 2**-22]])
    assert_array_equal(BoostedTreesClassifier(20).fit(X, [0, 1, 0]).predict(X), [0, 1, 0])


def test_fit_recovers_informative_features_and_probabilities():
    X, y, true_proba = make_noisy_classification(12_000, 60)
    model = BoostedTreesClassifier(60, max_depth=1, random_state=0).fit(X[:9000], y[:9000])
    assert model.feature_importances_[:2].sum() > 0.85
    assert_allclose(model.feature_importances_.sum(), 1)
    assert np.abs(model.predict_proba(X[9000:])[:, 1] - true_proba[9000:]).mean() < 0.07


def test_multiclass_fit_is_accurate_and_calibrated():
    X, y = load_digits(return_X_y=True)
    model = BoostedTreesClassifier(random_state=0).fit(X[::4], y[::4])
    accuracy = model.score(X[1::2], y[1::2])
    assert accuracy > 0.93
    assert abs(model.predict_proba(X[1::2]).max(axis=1).mean() - accuracy) < 0.04


def test_class_weight_multiplies_odds():
    X, y, _ = make_noisy_classification(300, 4)
    unweighted, weighted = (
        BoostedTreesClassifier(20, class_weight=weights, random_state=0).fit(X, y)
        for weights in (None, {True: 5})
    )
    assert_allclose(
        weighted.decision_function(X) - unweighted.decision_function(X), np.log(5), 1e-5
    )


def test_fit_is_independent_of_n_jobs(capsys):
    X = make_noisy_classification(900, 200)[0]
    y = np.arange(900) % 4
    serial = BoostedTreesClassifier(10, random_state=0, n_jobs=1).fit(X, y)
    parallel = BoostedTreesClassifier(10, random_state=0, n_jobs=3, verbose=True).fit(X, y)
    assert_array_equal(serial.decision_function(X), parallel.decision_function(X))
    assert "240/240" in capsys.readouterr().err  # 4 classes × 10 trees × (1 fit + 5 folds).


def test_verbose_accepts_integers(capsys):
    for verbose in 0, 1:
        BoostedTreesClassifier(3, verbose=verbose).fit([[0], [1]], [0, 1])
        assert ("3/3" in capsys.readouterr().err) == bool(verbose)


def test_fit_peak_memory_is_below_half_input_size():
    X, y, _ = make_noisy_classification(5000, 500)
    model = BoostedTreesClassifier(5, n_jobs=1).fit(X, y)
    tracemalloc.start()
    try:
        model.fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "parameters",
    [{"max_depth": 9}, {"n_estimators": 0}, *({"max_features": v} for v in (0, 1.5, "all", True))],
)
def test_fit_rejects_invalid_parameters(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))} must"):
        BoostedTreesClassifier(**parameters).fit([[0], [1]], [0, 1])


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("offset", "step"),
    [(1.7e9, 1), (1_700_000_000, 1), (-1e15, 1), (1, 1e-12), (0, 1e-60), (0, 1e60)],
)
@pytest.mark.parametrize("boundary", [7, 30, 41])
def test_fit_preserves_float64_precision(offset, step, boundary):
    values = np.random.default_rng(0).integers(60, size=300)
    X = offset + step * values[:, None]
    model = BoostedTreesClassifier(20, random_state=0).fit(X, values >= boundary)
    assert model.thresholds_.dtype == np.float64
    assert model.score(X, values >= boundary) == 1
