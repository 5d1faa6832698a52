import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from skbof import LinearSVM
from skbof.classify._svm import solver


def make_blobs(n_samples, n_features, n_classes=3, class_separation=0.3):
    """Return overlapping classes with image-like features: non-negative, and a third zero."""
    rng = np.random.default_rng(0)
    y = np.arange(n_samples) % n_classes
    X = (
        rng.random((n_samples, n_features))
        + class_separation * rng.random((n_classes, n_features))[y]
    )
    return X * (rng.random(X.shape) > 1 / 3), y


def fit_liblinear(X, y, sample_weight=None, tol=1e-12, **parameters):
    model = LinearSVC(dual=False, tol=tol, max_iter=10**5, **parameters)
    return model.fit(X, y, sample_weight)


def compute_objective(model, X, y):
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    losses = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0) ** 2
    penalties = (model.coef_**2).sum(axis=1) + (model.intercept_ / model.intercept_scaling) ** 2
    return penalties / 2 + model.C * losses.sum(axis=0)


@pytest.mark.kernels
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ((45, 301), {}),
        ((45, 301, 2), {"C": 0.01, "intercept_scaling": 10}),
        ((300, 37), {"fit_intercept": False}),
        ((300, 37), {"class_weight": {0: 3, 2: 0.5}}),
        ((300, 5, 2), {"C": 1e4, "class_weight": {0: 3}}),
    ],
)
def test_fit_matches_liblinear(container, shape, parameters):
    X, y = make_blobs(*shape)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    model = LinearSVM(tol=1e-7, random_state=0, **parameters).fit(container(X), y, weights)
    reference = fit_liblinear(X, y, weights, **parameters)
    assert_allclose(model.coef_, reference.coef_, atol=1e-5)
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-5)
    assert_allclose(
        model.decision_function(container(X)), reference.decision_function(X), atol=1e-4
    )
    assert_array_equal(model.predict(container(X)), reference.predict(X))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    ("shape", "C"),
    [
        ((40, 500), 1e-3),
        ((150, 150), 1e-4),
        ((400, 40), 1e-5),
        ((400, 40), 1),  # Unscaled and overlapping.
        ((400, 40, 3, 3), 0.1),  # Unscaled and separable.
    ],
)
def test_fit_objective_is_within_tol(dtype, shape, C):
    X, y = make_blobs(*shape)
    X = (X * 60).astype(dtype)
    model = LinearSVM(C=C, random_state=0).fit(X, y)
    reference = fit_liblinear(X, y, tol=1e-7, C=C)
    assert np.all(compute_objective(model, X, y) <= 1.001 * compute_objective(reference, X, y))


def test_fit_converges_on_duplicates_with_conflicting_labels():
    X, y = make_blobs(30, 200, 2)
    X = np.float32(100 * np.r_[X, X[:3]])
    y = np.r_[y, 1 - y[:3]]
    model = LinearSVM(random_state=0).fit(X, y)
    assert compute_objective(model, X, y) <= 1.001 * compute_objective(fit_liblinear(X, y), X, y)


def test_fit_reaches_analytic_optimum_on_nearly_collinear_samples():
    rng = np.random.default_rng(0)
    X = 100 + rng.normal(size=(4, 100)) * np.c_[[0.01, 0.02, 1, 5]]
    signs = np.array([1, -1, 1, -1])
    alphas = signs * np.linalg.solve(X @ X.T + 1 + np.eye(4) / 200, signs)
    assert alphas.min() > 0  # Every sample violates the margin, so this is the optimum.
    model = LinearSVM(C=100, random_state=0).fit(X, signs)
    assert_allclose(compute_objective(model, X, signs), alphas.sum() / 2, rtol=1e-3)


@pytest.mark.parametrize("X", [np.zeros((6, 40)), np.zeros((6, 2)), sparse.csr_array((6, 40))])
def test_fit_on_zero_features_learns_only_intercept(X):
    y = [0, 1, 1, 1, 1, 1]
    assert_allclose(LinearSVM(tol=1e-12).fit(X, y).intercept_, 8 / 13, atol=1e-5)
    assert not LinearSVM(fit_intercept=False).fit(X, y).decision_function(X).any()


def test_fit_sums_duplicate_sparse_entries():
    X, y = make_blobs(40, 9)
    canonical = sparse.csr_array(X)
    duplicated = sparse.csr_array(
        (canonical.data.repeat(2) / 2, canonical.indices.repeat(2), 2 * canonical.indptr)
    )
    model = LinearSVM(random_state=0)
    assert_array_equal(model.fit(duplicated, y).coef_, model.fit(canonical, y).coef_)
    assert duplicated.nnz == 2 * canonical.nnz


def test_fit_uses_only_gram_solver_on_high_dimensional_data(monkeypatch):
    monkeypatch.delattr(solver.OneVsRestSolver, "_solve_on_rows")
    X, y = make_blobs(200, 3000, 5)
    assert LinearSVM(random_state=0).fit(np.float32(X), y).score(X, y) == 1


@pytest.mark.parametrize("shape", [(300, 4500), (600, 50)])
def test_fit_is_independent_of_n_jobs(shape):
    X, y = make_blobs(*shape, 5)
    serial, parallel = (LinearSVM(random_state=0, n_jobs=n).fit(np.float32(X), y) for n in (1, 3))
    assert_array_equal(serial.coef_, parallel.coef_)


@pytest.mark.parametrize("shape", [(300, 5000), (1200, 1200), (10_000, 150)])
def test_fit_peak_memory_is_below_input_size(shape):
    X, y = make_blobs(*shape)
    X = np.float32(X)
    model = LinearSVM(C=0.01, random_state=0, n_jobs=1).fit(X, y)
    tracemalloc.start()
    try:
        model.fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes
    finally:
        tracemalloc.stop()


def test_fit_warns_if_not_converged():
    with pytest.warns(ConvergenceWarning, match="max_iter=1 ") as caught:
        model = LinearSVM(C=100, max_iter=1, random_state=0).fit(*make_blobs(300, 20))
    assert model.n_iter_ == 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize("shape", [(6, 100), (100, 6)])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "inf"), (1e25, "Scale")])
def test_fit_rejects_non_finite_and_overflowing_values(shape, value, message):
    X, y = make_blobs(*shape)
    X[4, 5] = value
    with pytest.raises(ValueError, match=message):
        LinearSVM().fit(np.float32(X), y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 0}, "C must"),
        ({"intercept_scaling": 0}, "intercept_scaling must"),
        ({"class_weight": "equal"}, "class_weight must"),
        ({"class_weight": {"0": 2}}, "class_weight has the unknown keys"),
        ({"class_weight": {0: -1}}, r"class_weight\[0\] must"),
        ({"class_weight": {0: 0, 1: 0}}, "one class"),
    ],
)
def test_fit_rejects_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        LinearSVM(**parameters).fit(*make_blobs(9, 4))
