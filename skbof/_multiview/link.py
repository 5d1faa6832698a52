"""The inverse link function of a regression: the identity, or a logistic curve between bounds.

A target that saturates, such as a probability or a grade, is fitted poorly by a linear function.
The logistic curve is selected if it lowers the error of the cross-validated scores significantly.
"""

import numpy as np
from scipy.special import expit

from skbof._core.optimize import minimize_lbfgs
from skbof._core.types import Float64Array
from skbof._multiview.calibration import MAX_DEVIATION, MAX_EVALUATIONS

N_LOGISTIC_PARAMETERS = 4  # The scale, the offset and both bounds.
UNBOUNDED = (-np.inf, np.inf)


def apply_inverse_link(scores: Float64Array, bounds: Float64Array) -> Float64Array:
    """Map each column of ``scores`` into its row of ``bounds``, (n_targets, 2), if it is finite."""
    is_bounded = np.isfinite(bounds[:, 0])
    low, high = bounds[is_bounded].T
    predictions = scores.copy()
    predictions[:, is_bounded] = (low + (high - low) * expit(scores[:, is_bounded])).clip(low, high)
    return predictions


def fit_link(
    scores: Float64Array, y: Float64Array, weights: Float64Array
) -> tuple[float, float, tuple[float, float]]:
    """Return the scale and offset of one target's centered ``scores``, and the target's bounds."""
    mean = float(np.average(y, weights=weights))
    low = float(y.min())
    span = float(np.ptp(y))
    if not span:
        return 1, mean, UNBOUNDED
    fractions = (y - low) / span
    linear_fractions = (scores + mean - low) / span
    linear_error = weights @ (linear_fractions - fractions) ** 2
    # At the parameters (0, 0), the curve is tangent to the identity at the middle of the range.
    logits = 4 * (linear_fractions - 0.5)

    def compute_objective(parameters: Float64Array) -> tuple[float, Float64Array]:
        scaled_logits = np.exp(parameters[0]) * logits
        predictions = expit(scaled_logits + parameters[1])
        errors = predictions - fractions
        gradient = 2 * weights * errors * predictions * (1 - predictions)
        return weights @ errors**2, np.array([gradient @ scaled_logits, gradient.sum()])

    optimum = minimize_lbfgs(
        compute_objective, np.zeros(2), max_evaluations=MAX_EVALUATIONS, max_deviation=MAX_DEVIATION
    )
    logistic_error, _ = compute_objective(optimum)
    # The Bayesian information criterion.
    if logistic_error * len(y) ** (N_LOGISTIC_PARAMETERS / len(y)) >= linear_error:
        return 1, mean, UNBOUNDED
    scale = 4 * np.exp(optimum[0]) / span
    return scale, scale * (mean - low - span / 2) + optimum[1], (low, float(y.max()))
