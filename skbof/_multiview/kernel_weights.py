"""Multiple kernel learning: the view weights that minimize the cross-validated loss."""

import numpy as np
from numpy.typing import ArrayLike

from skbof._core.labels import rank_within_groups
from skbof._core.optimize import minimize_lbfgs
from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof._multiview.calibration import MAX_DEVIATION
from skbof._multiview.losses import Loss
from skbof._multiview.ridge import RELATIVE_SQUARED_BIAS, RidgeProblem, solve_dual

MAX_SUBSAMPLE_SIZE = 1000
SAMPLES_PER_CLASS_PER_ROUND = 10
# The initial weights are equal and have this sum, which is the inverse of the ridge penalty.
INITIAL_WEIGHT_SUM = 20.0
# Penalties, relative to the loss summed over the samples: on the deviation of each log-weight from
# their mean, and on the deviation of that mean from its initial value.
DISPERSION_PENALTY = 2.0
MEAN_PENALTY = 2.0
# The loss per sample that is accepted for moving all weight to invariant views. Chosen by the
# leave-one-out scores of upright and rotated training images of eurosat, and of crops of dtd10.
INVARIANCE_REWARD = 0.03
# The loss has a far higher curvature in the score scale than in a log-weight, so the optimizer's
# parameter for it is multiplied by this. Otherwise the first step overshoots.
SCORE_SCALE_STEP = 0.25
MAX_EVALUATIONS = 10


def select_stratified_subsample(labels: IntArray, permutation: IntArray) -> IntArray:
    """Return sorted sample indices, selected round-robin over the classes.

    If there are too many classes for one round, those that occur first in ``permutation`` are kept.
    """
    _, first_occurrences = np.unique(labels[permutation], return_index=True)
    rounds = rank_within_groups(labels, permutation) // SAMPLES_PER_CLASS_PER_ROUND
    selection_order = np.lexsort([first_occurrences[labels], rounds])
    return np.sort(selection_order[:MAX_SUBSAMPLE_SIZE])


def _compute_penalty(deviations: Float64Array) -> tuple[float, Float64Array]:
    """Return the negative log-prior of the parameters' ``deviations``, and its gradient.

    The dispersion has Cauchy tails, so that a few samples suffice to select the only useful view.
    The other terms are Gaussian.
    """
    mean_deviation = deviations[:-1].mean()
    dispersions = deviations[:-1] - mean_deviation
    penalty = DISPERSION_PENALTY * np.log1p(dispersions**2).sum()
    penalty += MEAN_PENALTY * mean_deviation**2 + deviations[-1] ** 2
    dispersion_gradient = DISPERSION_PENALTY * dispersions / (1 + dispersions**2)
    mean_gradient = MEAN_PENALTY * mean_deviation / len(dispersions) - dispersion_gradient.mean()
    return penalty / 2, np.append(dispersion_gradient + mean_gradient, deviations[-1])


def fit_kernel_weights(
    grams: Float32Array, problem: RidgeProblem, loss: Loss, is_invariant: ArrayLike = False
) -> Float64Array:
    """Return the weight of each Gram matrix in ``grams``, (n_views, n_samples, n_samples).

    The views marked in ``is_invariant`` (n_views,) are preferred where they predict nearly as well.
    """
    n_views = len(grams)
    # The parameters are the log-weights, followed by the scaled log of a factor for all scores.
    initial_weights = np.full(n_views, INITIAL_WEIGHT_SUM / n_views)
    initial_parameters = np.log([*initial_weights, 1])
    steps = np.append(np.ones(n_views), SCORE_SCALE_STEP)
    # Each evaluation costs a matrix inversion. This makes the gradient's norm comparable to the
    # distance from the optimum, so that the first steps do not overshoot.
    normalizer = np.sqrt(len(problem.targets))

    def compute_objective(parameters: Float64Array) -> tuple[float, Float64Array]:
        weights = np.exp(parameters[:-1])
        score_scale = np.exp(SCORE_SCALE_STEP * parameters[-1])
        inverse, block_inverse, dual_coef, residuals, root_weights = solve_dual(
            np.tensordot(weights.astype(np.float32), grams, 1),
            RELATIVE_SQUARED_BIAS * INITIAL_WEIGHT_SUM,
            problem,
        )
        scores = (problem.targets - residuals / root_weights) * score_scale
        value, score_gradient = loss(scores)

        # Backpropagate through the held-out residuals and d(inverse) = -inverse d(gram) inverse.
        adjoint = block_inverse @ (score_gradient * score_scale / root_weights).astype(np.float32)
        block_gradient = (block_inverse != 0).multiply(adjoint @ residuals.T)
        gram_gradient = (inverse @ adjoint) @ dual_coef.T - inverse @ (block_gradient @ inverse)
        gram_gradient *= root_weights * root_weights.T
        log_weight_gradient = np.tensordot(grams, gram_gradient, 2) * weights

        fractions = weights / weights.sum()
        costs = INVARIANCE_REWARD * len(scores) * np.logical_not(is_invariant)
        expected_cost = (fractions * costs).sum()
        value += expected_cost
        log_weight_gradient += fractions * (costs - expected_cost)
        gradient = np.append(log_weight_gradient, (score_gradient * scores).sum())

        penalty, penalty_gradient = _compute_penalty((parameters - initial_parameters) * steps)
        return (value + penalty) / normalizer, (gradient + penalty_gradient) * steps / normalizer

    optimum = minimize_lbfgs(
        compute_objective,
        initial_parameters,
        max_evaluations=MAX_EVALUATIONS,
        max_deviation=MAX_DEVIATION,
    )
    return np.exp(optimum[:-1])
