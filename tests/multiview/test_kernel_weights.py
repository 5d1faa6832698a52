import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from skbof._multiview import kernel_weights, make_gaussian_loss, make_softmax_loss
from skbof._multiview.ridge import RidgeProblem


@pytest.mark.parametrize("make_loss", [make_softmax_loss, make_gaussian_loss])
def test_objective_gradient_matches_finite_differences(monkeypatch, make_loss):
    y = np.repeat(np.arange(4), [12, 20, 1, 5])
    centers = np.random.default_rng(0).normal(0, 0.5, (4, 60))
    X = centers[y] + np.random.default_rng(1).normal(size=(len(y), 60))
    grams = np.float32([view @ view.T / 20 for view in np.split(X, 3, axis=1)])

    def check_gradient(objective, x0, **options):
        parameters = np.add(x0, [0.5, -1, 0.2, -0.7])
        _, gradient = objective(parameters)
        expected = approx_fprime(parameters, lambda x: objective(x)[0], 0.01)
        assert_allclose(gradient, expected, atol=0.03)
        return parameters

    monkeypatch.setattr(kernel_weights, "minimize_lbfgs", check_gradient)
    rng = np.random.default_rng(2)
    targets = np.eye(4)[y] - np.bincount(y) / len(y)
    problem = RidgeProblem(targets, rng.uniform(0.2, 1.8, len(y)), rng.integers(20, size=len(y)), y)
    is_invariant = [False, True, False]
    weights = kernel_weights.fit_kernel_weights(grams, problem, make_loss(problem), is_invariant)
    assert len(weights) == 3


def test_invariant_view_is_preferred_only_if_it_predicts_as_well():
    y = np.arange(300) % 3
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(len(y), 200))
    features = rng.normal(0, 0.2, (3, 200))[y] + noise
    problem = RidgeProblem(np.eye(3)[y] - 1 / 3, np.ones(len(y)), np.arange(len(y)), y)

    def compute_invariant_fraction(invariant_features):
        grams = np.float32([view @ view.T / 200 for view in (invariant_features, features)])
        loss = make_softmax_loss(problem)
        weights = kernel_weights.fit_kernel_weights(grams, problem, loss, [True, False])
        return weights[0] / weights.sum()

    assert compute_invariant_fraction(features) > 0.6
    assert compute_invariant_fraction(rng.permutation(noise)) < 0.5
