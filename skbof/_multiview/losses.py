"""The losses of cross-validated scores, from which view weights and calibration are fitted."""

from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax

from skbof._core.types import BoolArray, Float64Array, IntArray
from skbof._multiview.ridge import RidgeProblem

# The initial values of temperature scaling, which are also the means of its Gaussian priors.
PRIOR_INVERSE_TEMPERATURE = 8.0
PRIOR_SIZE_EXPONENT = 0.5
LABEL_SMOOTHING = 0.005  # Allows for a small distribution shift between training and test images.
# Relative to a target's variance. A smaller error is below that of the quantized features.
MIN_SQUARED_ERROR = 1e-4

# Maps scores, (n_samples, n_targets), to the loss summed over the samples, and its gradient.
type Loss = Callable[[Float64Array], tuple[float, Float64Array]]


def compute_class_sizes(problem: RidgeProblem, n_classes: int) -> Float64Array:
    """Return the effective number of groups in each class, by Kish's formula.

    Neither copies of all images, nor a weight that is common to a class, change it. It is exactly 1
    for a class with at most one group.
    """
    cells, cell_indices = np.unique(
        problem.groups * n_classes + problem.strata, return_inverse=True
    )
    cell_weights = np.bincount(cell_indices, problem.weights)
    totals = np.bincount(cells % n_classes, cell_weights, n_classes)
    squares = np.bincount(cells % n_classes, cell_weights**2, n_classes)
    return np.divide(totals**2, squares, out=np.ones(n_classes), where=squares > 0)


def make_balanced_log_loss(labels: IntArray, weights: Float64Array, class_mask: BoolArray) -> Loss:
    """Return the class-balanced log loss of logits, over the classes in ``class_mask``.

    Platt's label smoothing keeps the optimal logits finite when every prediction is correct.
    """
    n_classes = len(class_mask)
    class_totals = np.bincount(labels, weights, n_classes) * class_mask
    class_weights = np.divide(
        class_totals.sum(),
        class_totals * np.count_nonzero(class_totals),
        out=np.zeros(n_classes),
        where=class_totals > 0,
    )
    sample_weights = (class_weights[labels] * weights)[:, None]
    smoothing = LABEL_SMOOTHING + 1 / (len(labels) + 2)
    targets = np.full((len(labels), n_classes), smoothing / (n_classes - 1))
    targets[np.arange(len(labels)), labels] = 1 - smoothing

    def compute_loss(logits: Float64Array) -> tuple[float, Float64Array]:
        log_proba = log_softmax(logits, axis=1)
        loss = -float((sample_weights * targets * log_proba).sum())
        return loss, sample_weights * (np.exp(log_proba) - targets)

    return compute_loss


def make_softmax_loss(problem: RidgeProblem) -> Loss:
    """Return the log loss of one-hot regression scores, under the prior's temperature scaling."""
    class_sizes = compute_class_sizes(problem, problem.targets.shape[1])
    is_present = np.bincount(problem.strata, minlength=len(class_sizes)) > 0
    relative_sizes = class_sizes / np.exp(np.log(class_sizes[is_present]).mean())
    scales = PRIOR_INVERSE_TEMPERATURE * relative_sizes**-PRIOR_SIZE_EXPONENT * is_present
    # Cross-validation never predicts a class with one group, so its samples are uninformative.
    compute_log_loss = make_balanced_log_loss(problem.strata, problem.weights, class_sizes > 1)

    def compute_loss(scores: Float64Array) -> tuple[float, Float64Array]:
        loss, logit_gradient = compute_log_loss(scores * scales)
        return loss, logit_gradient * scales

    return compute_loss


def make_gaussian_loss(problem: RidgeProblem) -> Loss:
    """Return the mean over the targets of the Gaussian log loss, at the variance of the errors."""
    targets = problem.targets
    weights = problem.weights
    total_weight = weights.sum()
    min_variances = MIN_SQUARED_ERROR * (weights @ targets**2) / total_weight
    min_variances[min_variances == 0] = 1

    def compute_loss(scores: Float64Array) -> tuple[float, Float64Array]:
        errors = scores - targets
        variances = weights @ errors**2 / total_weight + min_variances
        loss = total_weight / 2 * np.log(variances / min_variances).mean()
        return float(loss), weights[:, None] * errors / variances / len(variances)

    return compute_loss
