"""Temperature scaling of boosted trees, fitted to their out-of-fold scores.

A calibrated logit is ``scale × score + prior_weight × log(class frequency)``. The second term lets
the probabilities fall back to the class frequencies where the scores carry no information.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from skbof._core.types import Float64Array, IntArray, NumericArray, UInt8Array
from skbof.classify._boosting.trees import Trees

N_FOLDS = 5
# Folds are evaluated until this many samples have a score, which gives the accuracy a standard
# error of at most 0.016, and until MIN_MINORITY_SAMPLES of them are outside the majority class.
MIN_VALIDATION_SAMPLES = 1000
MIN_MINORITY_SAMPLES = 100
# Equal rows are duplicates of one sample, unless their count exceeds MAX_DUPLICATES or their
# expected count under independent features reaches MIN_EXPECTED_COUNT: rows of discrete features
# recur in test data too.
MAX_DUPLICATES = 8
MIN_EXPECTED_COUNT = 0.01
MAX_PROBE_SAMPLES = 256  # The subsample for comparing two models' score standard deviations.
MIN_STD = 0.01  # In log-odds. Constant scores have a ratio of 1.
MIN_SCALE = 1e-3  # Positive, so that the scores keep their order.
ABSENT_CLASS_OFFSET = -100.0  # For a class whose samples all have weight 0.


class ValidationSplit(NamedTuple):
    """The validation samples of one fold. Each field is (n_validation_samples,)."""

    rows: IntArray
    groups: IntArray
    training_fractions: Float64Array  # Of each sample's class, the fraction outside this fold.


def _group_duplicates(
    X: NumericArray, X_binned: UInt8Array, labels: IntArray, rows: IntArray
) -> IntArray:
    """Return a group index for each of ``rows``, equal for the duplicates of a sample.

    Groups are numbered by label and then by checksum, so the order of the rows has no effect.
    ``X_binned`` is from `bin_features`.
    """
    checksums = np.array([zlib.crc32(np.ascontiguousarray(X[row])) for row in rows.tolist()])
    keys = labels[rows] << 32 | checksums
    _, groups, group_sizes = np.unique(keys, return_inverse=True, return_counts=True)
    is_recurring = group_sizes[groups] > MAX_DUPLICATES
    repeated = np.flatnonzero((group_sizes[groups] > 1) & ~is_recurring)
    if len(repeated):
        expected_counts = np.full(len(repeated), float(len(rows)))
        for column in X_binned[: X.shape[1]]:
            values = column[rows]
            expected_counts *= np.bincount(values)[values[repeated]] / len(rows)
        is_recurring[repeated] = expected_counts >= MIN_EXPECTED_COUNT
    _, groups = np.unique(groups * len(X) + rows * is_recurring, return_inverse=True)
    return groups


def make_validation_splits(
    X: NumericArray, X_binned: UInt8Array, labels: IntArray, weights: Float64Array
) -> list[ValidationSplit]:
    """Return stratified folds of the samples with nonzero weight, omitting one-group classes."""
    rows = np.flatnonzero(weights)
    groups = _group_duplicates(X, X_binned, labels, rows)
    _, first_indices = np.unique(groups, return_index=True)
    group_labels = labels[rows[first_indices]]
    class_sizes = np.bincount(group_labels)
    eligible_groups = np.flatnonzero(class_sizes[group_labels] > 1)
    splits = []
    group_count = 0
    minority_count = 0
    for fold in range(min(N_FOLDS, len(eligible_groups))):
        fold_groups = eligible_groups[fold::N_FOLDS]
        in_fold = np.isin(groups, fold_groups)
        fold_labels = labels[rows[in_fold]]
        fractions = np.bincount(group_labels[fold_groups])[fold_labels] / class_sizes[fold_labels]
        splits.append(ValidationSplit(rows[in_fold], groups[in_fold], 1 - fractions))
        group_count += len(fold_groups)
        minority_count += int(np.count_nonzero(group_labels[fold_groups] != class_sizes.argmax()))
        if group_count >= MIN_VALIDATION_SAMPLES and minority_count >= MIN_MINORITY_SAMPLES:
            break
    return splits


def _compute_pooled_std(scores: Float64Array, weights: Float64Array) -> float:
    """Return the square root of the mean row variance of ``scores`` (n_scores, n_samples)."""
    weights = weights / (weights.sum() or 1)
    deviations = scores - (scores @ weights)[:, None]
    return np.sqrt(np.mean(np.square(deviations) @ weights)) + MIN_STD


def fit_calibration(
    trees: Trees,
    fit_trees: Callable[[Float64Array], Trees],
    compute_scores: Callable[..., Float64Array],
    splits: list[ValidationSplit],
    labels: IntArray,
    weights: Float64Array,
) -> tuple[float, Float64Array]:
    """Return the scale of the scores of ``trees``, and the offset of each class's logit.

    ``fit_trees(weights)`` fits other trees to the training samples, whose ``labels`` and
    ``weights`` are given. ``compute_scores(trees, rows=rows)`` returns (n_scores, n_rows).
    """
    probe_rows = np.flatnonzero(weights)
    probe_rows = probe_rows[:: len(probe_rows) // MAX_PROBE_SAMPLES + 1]
    probe_scores = compute_scores(trees, rows=probe_rows)
    fold_scores = []
    for split in splits:
        fold_weights = weights.copy()
        fold_weights[split.rows] = 0
        fold_trees = fit_trees(fold_weights)
        # The magnitude of the scores changes with the number of samples, by up to 30% for a fold.
        # It is compared on samples that both models were trained on.
        probe_weights = fold_weights[probe_rows]
        ratio = _compute_pooled_std(probe_scores, probe_weights)
        ratio /= _compute_pooled_std(compute_scores(fold_trees, rows=probe_rows), probe_weights)
        fold_scores.append(ratio * compute_scores(fold_trees, rows=split.rows))
    scores = np.hstack(fold_scores).T
    rows, groups, training_fractions = map(np.concatenate, zip(*splits, strict=True))
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    class_totals = np.bincount(labels, weights)
    present_classes = np.flatnonzero(class_totals)
    log_priors = np.log(class_totals[present_classes] / class_totals.max())
    validation_labels = present_classes.searchsorted(labels[rows])
    scale, prior_weight = _fit_temperature_scaling(
        scores[:, present_classes], validation_labels, weights[rows], groups, log_priors
    )
    offsets = np.full(len(class_totals), ABSENT_CLASS_OFFSET)
    offsets[present_classes] = prior_weight * log_priors
    # The final model has more samples than a fold's, and the signal-to-noise ratio of a score grows
    # with the square root of their number.
    mean_training_fraction = np.average(training_fractions, weights=weights[rows])
    return scale / np.sqrt(mean_training_fraction), offsets


def _fit_temperature_scaling(
    scores: Float64Array,
    labels: IntArray,
    weights: Float64Array,
    groups: IntArray,
    log_priors: Float64Array,
) -> tuple[float, float]:
    """Return ``scale`` and ``prior_weight`` for out-of-fold ``scores`` (n_samples, n_classes).

    Each is zero, or `MIN_SCALE`, unless the Bayesian information criterion supports it.
    """
    from scipy import optimize  # Deferred, because the import is slow.

    weights = weights / weights.sum()
    effective_size = 1 / np.square(np.bincount(groups, weights)).sum()
    # Platt's label smoothing keeps the scale finite where every prediction is correct.
    smoothing = 1 / (effective_size + 2)
    targets = np.full(scores.shape, smoothing / (scores.shape[1] - 1))
    targets[np.arange(len(labels)), labels] = 1 - smoothing

    def compute_loss(parameters: Float64Array) -> tuple[float, Float64Array]:
        scale, prior_weight = parameters
        log_proba = log_softmax(scale * scores + prior_weight * log_priors, axis=1)
        residuals = weights[:, None] * (np.exp(log_proba) - targets)
        gradient = [(residuals * scores).sum(), (residuals * log_priors).sum()]
        return -(weights[:, None] * targets * log_proba).sum(), np.array(gradient)

    # A class without a validation sample would appear only as a false positive, and be suppressed.
    has_every_class = len(np.unique(labels)) == scores.shape[1]
    candidates = []
    for use_scores, use_priors in np.ndindex(2, 2 if has_every_class else 1):
        bounds = [(MIN_SCALE, None if use_scores else MIN_SCALE), (0, use_priors)]
        result = optimize.minimize(compute_loss, [MIN_SCALE, 0], jac=True, bounds=bounds)
        penalty = (use_scores + use_priors) * np.log(effective_size) / 2
        candidates.append((effective_size * result.fun + penalty, *result.x))
    _, scale, prior_weight = min(candidates)
    return scale, prior_weight
