"""Tests of the ridge regression solvers against NumPy and scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from skbof._core.ridge import invert_regularized_gram, solve_ridge

DTYPE_TOLERANCES = [(np.float32, 1e-4), (np.float64, 1e-11)]


def make_regression(n_samples, n_features, dtype=np.float64):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_samples, n_features)).astype(dtype)
    Y = rng.normal(size=(n_samples, 3)).astype(dtype)
    return X, Y


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPE_TOLERANCES)
@pytest.mark.parametrize("constant", [0, 2.5])
@pytest.mark.parametrize("n_samples", [1, 20])
def test_invert_regularized_gram_matches_numpy(n_samples, constant, dtype, tolerance):
    X, _ = make_regression(n_samples, 7, dtype)
    gram = X @ X.T  # Singular for 20 samples.
    original_gram = gram.copy()
    inverse = invert_regularized_gram(gram, constant)
    assert inverse.dtype == dtype
    assert_allclose(inverse, np.linalg.inv(np.eye(n_samples) + gram + constant), atol=tolerance)
    assert_array_equal(inverse, inverse.T)
    assert_array_equal(gram, original_gram)


def test_invert_regularized_gram_gives_leave_one_out_predictions():
    X, Y = make_regression(12, 5)
    constant_feature = 3.0
    inverse = invert_regularized_gram(X @ X.T, constant_feature**2)
    predictions = Y - inverse @ Y / inverse.diagonal()[:, None]
    augmented_X = np.column_stack([X, np.full(len(X), constant_feature)])
    expected = cross_val_predict(Ridge(1, fit_intercept=False), augmented_X, Y, cv=LeaveOneOut())
    assert_allclose(predictions, expected, atol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), DTYPE_TOLERANCES)
@pytest.mark.parametrize("penalty", [0.5, 30.0])
@pytest.mark.parametrize("shape", [(20, 6), (6, 20)])
def test_solve_ridge_matches_sklearn_in_primal_and_dual_form(shape, penalty, dtype, tolerance):
    X, Y = make_regression(*shape, dtype)
    expected = Ridge(penalty, fit_intercept=False, solver="svd").fit(X.astype(float), Y).coef_.T
    coefficients = solve_ridge(X.T @ X, X.T @ Y, penalty)
    dual_coefficients = solve_ridge(X @ X.T, Y, penalty)
    assert coefficients.dtype == dtype
    assert_allclose(coefficients, expected, atol=tolerance)
    assert_allclose(X.T @ dual_coefficients, expected, atol=tolerance)


def test_solve_ridge_returns_zero_coefficients_without_samples():
    X, Y = make_regression(0, 4)
    assert_array_equal(X.T @ solve_ridge(X @ X.T, Y, 1.0), np.zeros((4, 3)), strict=True)
