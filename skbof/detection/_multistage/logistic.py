"""Logistic regression with weights for each class, which are shrunk towards shared weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skbof._core.optimize import minimize_lbfgs
from skbof._core.types import Float64Array, IntArray, NumericArray
from skbof.detection._multistage.config import LogisticConfig
from skbof.detection._multistage.postprocessing import compute_logits


class LogisticData(NamedTuple):
    """The training rows of a logistic model. ``targets`` are from 0 to 1."""

    score_features: Float64Array
    class_indices: IntArray
    targets: NumericArray


def fit_hierarchical_logistic(
    images: list[LogisticData],
    prior: tuple[float, ...],
    class_count: int,
    config: LogisticConfig,
) -> Float64Array:
    """Return weights (classes, features), each the sum of shared weights and a class's offsets.

    L2 penalties shrink the shared weights towards ``prior``, and the offsets towards zero.
    """
    features, class_indices, targets = map(np.concatenate, zip(*images, strict=True))
    # Row 0 of the parameters holds the shared weights, and the other rows the offsets.
    prior_means = np.vstack([prior, np.zeros((class_count, len(prior)))])
    penalties = np.r_[config.shared_penalty, np.full(class_count, config.class_penalty)][:, None]

    def compute_loss_and_gradient(flat_parameters: Float64Array) -> tuple[float, Float64Array]:
        parameters = flat_parameters.reshape(prior_means.shape)
        logits = compute_logits(features, class_indices, parameters[0] + parameters[1:])
        deviations = parameters - prior_means
        log_loss = (np.logaddexp(0, logits) - targets * logits).sum()
        loss = log_loss + (penalties * deviations**2).sum() / 2
        row_gradients = features.T * (expit(logits) - targets)
        class_gradients = np.column_stack(
            [np.bincount(class_indices, values, class_count) for values in row_gradients]
        )
        gradient = np.vstack([class_gradients.sum(axis=0), class_gradients])
        return loss, (gradient + penalties * deviations).ravel()

    solution = minimize_lbfgs(
        compute_loss_and_gradient,
        prior_means.ravel(),
        max_evaluations=config.max_evaluations,
        max_deviation=config.max_deviation,
    )
    parameters = solution.reshape(prior_means.shape)
    return parameters[0] + parameters[1:]
