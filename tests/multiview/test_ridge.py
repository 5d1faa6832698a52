import tempfile

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from skbof._core.progress import NO_PROGRESS
from skbof._multiview import feature_store, ridge
from skbof._multiview.feature_store import make_view_slices, open_feature_store, quantize_features


def fit_ridge(X, targets, weights=None, groups=None):
    """Store X as two views in three batches, and return the RidgeSolution."""
    view_slices = make_view_slices([20, X.shape[1] - 20])
    permutation = np.random.default_rng(0).permutation(len(X))
    problem = ridge.RidgeProblem(
        targets,
        np.ones(len(X)) if weights is None else weights,
        np.arange(len(X)) if groups is None else groups,
        np.zeros(len(X), int),
    )
    with open_feature_store(len(X), view_slices) as store:
        for rows in np.array_split(permutation, 3):
            store.write_rows(rows, quantize_features(X[rows].astype(np.float32), view_slices))
        model = ridge.CrossValidatedRidge(store, problem, 2)
        return model.fit_coefficients(permutation, NO_PROGRESS)


def test_direct_solver_matches_scikit_learn_with_weights_and_groups():
    rng = np.random.default_rng(0)
    X, targets = np.split(rng.normal(0, 0.2, (30, 53)), [50], axis=1)
    weights = np.append(1e-12, rng.uniform(0.1, 3, 29))
    groups = rng.integers(14, size=30)
    coef, intercept, cv_scores, _ = fit_ridge(X, targets, weights, groups)
    X_with_bias = np.c_[X, np.full(30, (2 * ridge.RELATIVE_SQUARED_BIAS) ** 0.5)]
    reference = Ridge(fit_intercept=False).fit(X_with_bias, targets, weights)
    assert_allclose(X @ coef + intercept, reference.predict(X_with_bias), atol=5e-3)
    for is_test in groups == np.unique(groups)[:, None]:
        reference.fit(X_with_bias[~is_test], targets[~is_test], weights[~is_test])
        assert_allclose(cv_scores[is_test], reference.predict(X_with_bias[is_test]), atol=5e-3)


@pytest.mark.parametrize("n_features", [25, 300])
def test_iterative_solver_on_file_matches_direct_solver(monkeypatch, tmp_path, n_features):
    values = np.random.default_rng(0).normal(0, 0.1, (200, n_features + 3))
    X, targets = np.split(values, [n_features], axis=1)
    weights = np.linspace(0.1, 1.9, len(X))
    expected = fit_ridge(X, targets, weights).coef
    monkeypatch.setattr(feature_store, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(ridge, "SKETCH_SIZE", 64)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    actual = fit_ridge(X, targets, weights).coef
    assert_allclose(actual, expected, atol=0.03 * abs(expected).max())
    assert not list(tmp_path.iterdir())


def test_iterative_solver_cv_scores_match_fit_on_other_fold(monkeypatch):
    y = np.repeat(np.arange(3), 100)
    centers = np.random.default_rng(0).normal(0, 0.3, (3, 600))
    X = (centers[y] + np.random.default_rng(1).normal(size=(300, 600))) / 6
    targets = np.eye(3)[y] - 1 / 3
    is_test = np.random.default_rng(0).permutation(300) % 2 == 0
    coef, intercept, *_ = fit_ridge(X[~is_test], targets[~is_test])
    monkeypatch.setattr(ridge, "MAX_DIRECT_SAMPLES", 0)
    monkeypatch.setattr(ridge, "SKETCH_SIZE", 100)
    cv_scores = fit_ridge(X, targets, groups=is_test.astype(int)).cv_scores
    assert_allclose(cv_scores[is_test], X[is_test] @ coef + intercept, atol=0.05)


def test_assign_folds_splits_each_stratum_and_no_group():
    groups = np.arange(48) // 3
    strata = np.arange(48) // 12
    folds = ridge.assign_folds(groups, strata, np.random.default_rng(0).permutation(48))
    assert not np.ptp(folds.reshape(-1, 3), axis=1).any()
    assert np.bincount(strata, folds).tolist() == [6] * 4
