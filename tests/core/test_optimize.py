"""Tests of `minimize_lbfgs` against closed-form minima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

from skbof._core.optimize import minimize_lbfgs


def make_quadratic(hessian, minimizer):
    def evaluate_objective(x):
        gradient = hessian @ (x - minimizer)
        return (x - minimizer) @ gradient / 2, gradient

    return evaluate_objective


@pytest.mark.parametrize("seed", range(5))
def test_minimize_lbfgs_finds_interior_minimum(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 5))
    expected = rng.uniform(-3, 3, 5)
    x0 = np.zeros(5)
    objective = make_quadratic(X.T @ X, expected)
    x = minimize_lbfgs(objective, x0, max_evaluations=100, max_deviation=6)
    assert_allclose(x, expected, atol=0.01)
    assert_array_equal(x0, 0)


@pytest.mark.parametrize("max_deviation", [0.5, 6, 50])
def test_minimize_lbfgs_bounds_each_coordinate_relative_to_x0(max_deviation):
    x0 = np.array([10.0, -20.0, 3.0])
    minimizer = x0 + np.array([30, -30, 0.25])
    objective = make_quadratic(np.eye(3), minimizer)
    x = minimize_lbfgs(objective, x0, max_evaluations=100, max_deviation=max_deviation)
    # The objective is separable, so the constrained minimum is the projection onto the box.
    assert_allclose(x, np.clip(minimizer, x0 - max_deviation, x0 + max_deviation), atol=1e-6)


def test_minimize_lbfgs_stops_after_max_evaluations():
    x0 = np.full(10, -2.0)

    def count_evaluations(max_evaluations):
        values = []

        def evaluate_objective(x):
            values.append(rosen(x))
            return values[-1], rosen_der(x)

        x = minimize_lbfgs(evaluate_objective, x0, max_evaluations=max_evaluations, max_deviation=6)
        assert rosen(x) < rosen(x0)
        return len(values)

    assert 5 <= count_evaluations(5) < 10
    assert count_evaluations(1000) > 10
