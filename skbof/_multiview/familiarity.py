"""Open-set recognition: how familiar an image is, compared with the held-out training images.

The familiarity is the largest logit, less a penalty if the distance from the training mean in a
view is atypical of the predicted class. No training features are kept. The constants were selected
on the training images of flowers9, dtd10, caltech25, scene15 and eurosat, with a third of the
classes left out, and with those of one set as unknown images for a model of another.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from skbof._core.types import Float64Array, IntArray

CLASS_LOGIT_WEIGHT = 0.3  # The fraction of a class's mean logit that is subtracted.
ATYPICALITY_WEIGHT = 0.2  # Relative to the logit, with both standardized.
CLASS_NORM_PSEUDOCOUNT = 5  # Shrinks a class's mean norms towards those of all classes.
MIN_RELATIVE_DEVIATION = 1e-3  # Smaller deviations are quantization error.
# An image of rank r, among the held-out images sorted by familiarity, has log-odds of at most
# LOG_ODDS_SLOPE × log(1 + r) + (r / CAPPED_RANK)⁴. That is a probability of 0.9 at about rank 30.
# Chosen so that a model of ten images per class of flowers9 is rarely that sure of other sets.
LOG_ODDS_SLOPE = 0.55
CAPPED_RANK = 42
MIN_RANK_COUNT = 100  # The ranks among fewer images are stretched to this range.


def _compute_scale(deviations: Float64Array, values: Float64Array) -> Float64Array:
    """Return the positive root mean square of each column of the ``deviations`` of ``values``."""
    minimum = MIN_RELATIVE_DEVIATION * abs(values).mean(axis=0)
    scale = np.maximum(np.sqrt(np.square(deviations).mean(axis=0)), minimum)
    return np.where(scale, scale, 1)


class FamiliarityModel(NamedTuple):
    """Scores images by their logits, (n, n_classes), and their views' norms, (n, n_views)."""

    logit_offsets: Float64Array  # (n_classes,)
    class_norms: Float64Array  # (n_classes, n_views)
    norm_precisions: Float64Array  # (n_views,). The view's weight over the variance of its norm.
    term_weights: Float64Array  # (2,). Of the largest logit and of the atypicality.
    cv_familiarities: Float64Array  # (n_training_images,), sorted

    @classmethod
    def from_held_out(
        cls, logits: Float64Array, norms: Float64Array, labels: IntArray, view_weights: Float64Array
    ) -> Self:
        """Fit the model to the cross-validated ``logits`` of the training images."""
        one_hot = np.eye(logits.shape[1])[labels]
        class_sizes = one_hot.sum(axis=0)
        logit_offsets = CLASS_LOGIT_WEIGHT * (logits * one_hot).sum(axis=0) / class_sizes
        class_norms = one_hot.T @ norms + CLASS_NORM_PSEUDOCOUNT * norms.mean(axis=0)
        class_norms /= class_sizes[:, None] + CLASS_NORM_PSEUDOCOUNT
        norm_scales = _compute_scale(norms - class_norms[logits.argmax(axis=1)], norms)
        model = cls(logit_offsets, class_norms, view_weights / norm_scales**2, *np.empty((2, 0)))
        terms = model._compute_terms(logits, norms)
        term_weights = [1, -ATYPICALITY_WEIGHT] / _compute_scale(terms - terms.mean(axis=0), terms)
        cv_familiarities = np.sort((terms * term_weights).sum(axis=1))
        return model._replace(term_weights=term_weights, cv_familiarities=cv_familiarities)

    def _compute_terms(self, logits: Float64Array, norms: Float64Array) -> Float64Array:
        classes = logits.argmax(axis=1)
        squared_deviations = np.square(norms - self.class_norms[classes]) * self.norm_precisions
        atypicalities = np.sqrt(squared_deviations.sum(axis=1))
        return np.column_stack([logits.max(axis=1) - self.logit_offsets[classes], atypicalities])

    def count_less_familiar(self, logits: Float64Array, norms: Float64Array) -> IntArray:
        """Return how many held-out training images are less familiar than each image."""
        familiarities = (self._compute_terms(logits, norms) * self.term_weights).sum(axis=1)
        return self.cv_familiarities.searchsorted(familiarities)

    def compute_logit_scales(self, logits: Float64Array, norms: Float64Array) -> Float64Array:
        """Return the factor in (0, 1] that caps the confidence of each image, (n, 1).

        Calibration is evidence of high confidence only where there are held-out images, and few of
        them are as unfamiliar as an image of low rank.
        """
        rank_count = len(self.cv_familiarities) + 1
        stretch = max(MIN_RANK_COUNT / rank_count, 1)
        ranks = (self.count_less_familiar(logits, norms) + 0.5) * stretch
        max_log_odds = LOG_ODDS_SLOPE * np.log1p(ranks) + (ranks / CAPPED_RANK) ** 4.0
        sorted_logits = np.sort(logits)
        log_odds = sorted_logits[:, -1] - logsumexp(sorted_logits[:, :-1], axis=1)
        return (max_log_odds / np.maximum(log_odds, max_log_odds))[:, None]
