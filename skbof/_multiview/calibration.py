"""Temperature scaling of ridge regression scores, fitted to their cross-validated values.

The logit of a class with ``size`` samples is
``score × inverse_temperature × size^-size_exponent + prior_weight × log(size)``. Ridge regression
shrinks the scores of rare classes most, which the last two parameters correct. The loss is
class-balanced, and three parameters are too few to overfit.
"""

import numpy as np

from skbof._core.optimize import minimize_lbfgs
from skbof._core.types import BoolArray, Float64Array, IntArray
from skbof._multiview.losses import (
    PRIOR_INVERSE_TEMPERATURE,
    PRIOR_SIZE_EXPONENT,
    compute_class_sizes,
    make_balanced_log_loss,
)
from skbof._multiview.ridge import RidgeProblem

# On the deviations of log(inverse_temperature), size_exponent and prior_weight from their prior
# means, relative to the loss summed over the samples.
L2_PENALTIES = np.array([1.0, 4.0, 4.0])
MAX_DEVIATION = 6  # The optimizer's bound on each deviation.
MAX_EVALUATIONS = 100
# The imputed score of a singleton class, in standard deviations above the other samples' mean.
# Evaluated with 20 images against 1, on flowers9, caltech25 and scene15.
SINGLETON_Z_SCORE = 2.5


def impute_singleton_scores(
    scores: Float64Array, labels: IntArray, is_singleton: BoolArray
) -> Float64Array:
    """Replace the true-class score of each sample whose class has only one group.

    Cross-validation never predicts such a class. If the sample were only excluded, the class would
    occur only as a false positive, and calibration would suppress it.
    """
    if is_singleton.all() or not is_singleton.any():
        return scores
    singleton_classes = labels[is_singleton]
    negatives = scores[:, singleton_classes][~is_singleton]
    imputed = scores.copy()
    imputed[is_singleton, singleton_classes] = negatives.mean(
        axis=0
    ) + SINGLETON_Z_SCORE * negatives.std(axis=0)
    return imputed


def fit_temperature_scaling(
    scores: Float64Array, problem: RidgeProblem
) -> tuple[Float64Array, Float64Array]:
    """Return each class's scale and offset, such that ``scores * scales + offsets`` are logits.

    The labels are the strata of ``problem``, and the class prior is uniform.
    """
    labels = problem.strata
    class_sizes = compute_class_sizes(problem, scores.shape[1])
    log_sizes = np.log(class_sizes) - np.log(class_sizes).mean()
    prior_means = np.array([np.log(PRIOR_INVERSE_TEMPERATURE), PRIOR_SIZE_EXPONENT, 0])
    scores = impute_singleton_scores(scores, labels, class_sizes[labels] == 1)
    # If every class is a singleton, the scores carry no information and the priors apply.
    class_mask = np.full(len(class_sizes), class_sizes.max() > 1)
    compute_loss = make_balanced_log_loss(labels, problem.weights, class_mask)

    def compute_scales_and_offsets(parameters: Float64Array) -> tuple[Float64Array, Float64Array]:
        log_inverse_temperature, size_exponent, prior_weight = parameters
        return np.exp(log_inverse_temperature - size_exponent * log_sizes), prior_weight * log_sizes

    def compute_objective(parameters: Float64Array) -> tuple[float, Float64Array]:
        scales, offsets = compute_scales_and_offsets(parameters)
        loss, logit_gradient = compute_loss(scores * scales + offsets)
        log_scale_gradient = (logit_gradient * scores).sum(axis=0) * scales
        offset_gradient = logit_gradient.sum(axis=0)
        gradient = np.array(
            [log_scale_gradient.sum(), -log_scale_gradient @ log_sizes, offset_gradient @ log_sizes]
        )
        deviations = parameters - prior_means
        return loss + L2_PENALTIES @ deviations**2 / 2, gradient + L2_PENALTIES * deviations

    optimum = minimize_lbfgs(
        compute_objective, prior_means, max_evaluations=MAX_EVALUATIONS, max_deviation=MAX_DEVIATION
    )
    return compute_scales_and_offsets(optimum)


def fit_multilabel_scaling(
    scores: Float64Array, indicators: IntArray, problem: RidgeProblem
) -> tuple[Float64Array, Float64Array]:
    """Return each label's scale and offset, such that ``scores * scales + offsets`` are log-odds.

    Each column of ``indicators`` is calibrated as two classes, with their frequencies as the prior.
    """
    positive_weights = problem.weights @ indicators
    negative_weights = problem.weights @ (1 - indicators)
    scales = np.zeros(scores.shape[1])
    offsets = np.log((positive_weights + 0.5) / (negative_weights + 0.5))
    for index in np.flatnonzero(positive_weights * negative_weights):
        class_scales, class_offsets = fit_temperature_scaling(
            scores[:, [index]] * [-1, 1], problem._replace(strata=indicators[:, index])
        )
        scales[index] = class_scales.sum()
        offsets[index] += class_offsets[1] - class_offsets[0]
    return scales, offsets
