import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.naive_bayes import MultinomialNB

from skbof import MultinomialLogNB

SIMPLIFIED_PARAMETERS = {"smoothing": "sample", "evidence": "presence", "fit_prior": False}
X_TOY = [[2, 0, 1], [4, 0, 0], [0, 3, 1]]
Y_TOY = ["A", "A", "B"]
CONTAINERS = [np.asarray, sparse.csr_matrix, sparse.csc_array]


@pytest.fixture
def count_dataset():
    rng = np.random.default_rng(0)
    return rng.poisson(0.7, (200, 900)), rng.choice([3, 5, 8, 9], 200), rng.integers(0, 4, 200)


@pytest.mark.parametrize("container", CONTAINERS)
def test_simplified_variant_matches_manual_calculation(container):
    X = container(X_TOY)
    query = container([[1, 9, 0]])
    model = MultinomialLogNB(**SIMPLIFIED_PARAMETERS).fit(X, Y_TOY)
    assert_allclose(model.feature_log_prob_, np.log([[8, 2, 3], [1, 4, 2]] / np.c_[[13, 7]]))
    scores = model.predict_joint_log_proba(query) - np.log(0.5)
    assert_allclose(scores, [[-2.35731, -2.50553]], atol=1e-5)
    assert model.predict(query) == ["A"]
    assert model.set_params(evidence="counts").predict(query) == ["B"]


@pytest.mark.kernels
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", "f8"])
@pytest.mark.parametrize(
    "parameters", [{}, {"alpha": 0.1, "fit_prior": False}, {"class_prior": [0.1, 0.2, 0.3, 0.4]}]
)
def test_predictions_match_scikit_learn(count_dataset, container, dtype, parameters):
    X, y, weights = count_dataset
    X = oracles.randomize_memory_layout(X.astype(dtype), np.random.default_rng(len(parameters)))
    model = MultinomialLogNB(**parameters).fit(container(X), y, weights)
    reference = MultinomialNB(**parameters).fit(X.astype(float), y, weights)
    for method in "predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba":
        expected = getattr(reference, method)(X.astype(float))
        assert_allclose(getattr(model, method)(container(X)), expected, atol=1e-9)


@pytest.mark.parametrize("parameters", [{}, SIMPLIFIED_PARAMETERS])
def test_weighted_partial_fit_matches_fit_on_repeated_samples(count_dataset, parameters):
    X, y, weights = count_dataset
    reference = MultinomialLogNB(**parameters).fit(X.repeat(weights, axis=0), y.repeat(weights))
    model = MultinomialLogNB(**parameters)
    for rows in np.array_split(np.argsort(y), 5):
        model.partial_fit(X[rows], y[rows], [9, 8, 5, 3], weights[rows])
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert_allclose(model.predict_log_proba(X), reference.predict_log_proba(X), atol=1e-9)


def test_partial_fit_keeps_state_after_invalid_batch():
    model = MultinomialLogNB().fit(X_TOY, Y_TOY)
    expected = model.predict_proba(X_TOY)
    for X, y, message in [
        ([[1, 1, 1]], ["C"], "not in classes"),
        ([[1, -1, 1]], ["A"], "Negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, y)
    assert_array_equal(model.predict_proba(X_TOY), expected)
    assert_array_equal(model.class_count_, [2, 1])


def test_predict_proba_is_finite_with_alpha_zero():
    model = MultinomialLogNB(alpha=0).fit(X_TOY, Y_TOY)
    probabilities = model.predict_proba([[1, 0, 0], [0, 0, 0], [1, 2, 0]])
    assert_allclose(probabilities, [[1, 0], [2 / 3, 1 / 3], [0, 1]], atol=1e-12)


def test_predict_proba_does_not_underflow_on_large_counts():
    assert_array_equal(
        MultinomialLogNB().fit(X_TOY, Y_TOY).predict_proba([[1e9, 0, 1e6]]), [[1, 0]]
    )


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("value", "message"), [(-1, "Negative"), (np.nan, "NaN"), (np.inf, "inf")])
def test_fit_and_predict_reject_negative_and_non_finite_counts(container, value, message):
    X = container([[1.0, value, 0]])
    with pytest.raises(ValueError, match=message):
        MultinomialLogNB().fit(X, [0])
    with pytest.raises(ValueError, match=message):
        MultinomialLogNB().fit(X_TOY, Y_TOY).predict(X)
