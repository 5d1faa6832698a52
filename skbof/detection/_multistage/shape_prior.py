"""A prior on the size and aspect ratio of proposals, for objects that the cascade ranks poorly.

The cascade sees every window at one size, and an image has far more small windows than large ones.
Without a prior, small background windows displace the large objects from the top proposals.
"""

from typing import NamedTuple

import numpy as np

from skbof._core.types import BoolArray, Float64Array, Shape
from skbof.boxes import Boxes
from skbof.detection._box_ops import ScoredBoxes, make_image_box
from skbof.detection._multistage.config import ShapePriorConfig
from skbof.detection._multistage.logistic import LogisticData, fit_hierarchical_logistic
from skbof.detection._multistage.roi_features import (
    INTERCEPT_SCALING,
    LOG_ASPECT_KNOTS,
    LOG_SIZE_KNOTS,
    compute_log_shapes,
    compute_shape_features,
)
from skbof.detection._sliding_window.negative_mining import is_outside_ignored_boxes
from skbof.metrics import find_overlapping_pairs


class ShapePrior(NamedTuple):
    """Linear splines that are added to the cascade's scores. The fields are in the saved format."""

    size_offsets: Float64Array  # At `LOG_SIZE_KNOTS`.
    aspect_offsets: Float64Array  # At `LOG_ASPECT_KNOTS`.

    def rescore_proposals(self, proposals: ScoredBoxes, image_shape: Shape) -> ScoredBoxes:
        """Add each box's offsets to its score, and append the whole image with the top score.

        The cascade misses objects that fill the image, whose windows have padding for context.
        """
        log_sizes, log_aspects = compute_log_shapes(proposals.boxes)
        size_offsets = np.interp(log_sizes, LOG_SIZE_KNOTS, self.size_offsets)
        aspect_offsets = np.interp(log_aspects, LOG_ASPECT_KNOTS, self.aspect_offsets)
        rescored = ScoredBoxes(proposals.boxes, proposals.scores + size_offsets + aspect_offsets)
        if not len(proposals):
            return rescored
        image_box = ScoredBoxes(make_image_box(image_shape), rescored.scores.max(keepdims=True))
        return ScoredBoxes.concatenate([rescored, image_box])


def find_matched_objects(boxes: Float64Array, gt_boxes: Boxes, min_iou: float) -> BoolArray:
    """Return, for each object that is not ignored, whether any of ``boxes`` matches it."""
    positives = gt_boxes.xyxy[~gt_boxes.ignore]
    _, gt_indices, _ = find_overlapping_pairs(boxes, positives, min_iou)
    return np.isin(np.arange(len(positives)), gt_indices)


def label_proposals(
    proposals: ScoredBoxes, gt_boxes: Boxes, config: ShapePriorConfig, rng: np.random.Generator
) -> LogisticData:
    """Return the training rows of one image: a sample of its positives and of its negatives."""
    positives = gt_boxes.xyxy[~gt_boxes.ignore]
    matched_indices, _, _ = find_overlapping_pairs(proposals.boxes, positives, config.positive_iou)
    is_positive = np.isin(np.arange(len(proposals)), matched_indices)
    is_negative = ~is_positive & is_outside_ignored_boxes(proposals.boxes, gt_boxes)
    indices = np.concatenate(
        [
            rng.permutation(np.flatnonzero(mask))[: config.max_rows_per_label]
            for mask in (is_positive, is_negative)
        ]
    )
    rows = proposals[indices]
    intercept_column = np.full(len(rows), INTERCEPT_SCALING)
    features = np.column_stack([rows.scores, intercept_column, compute_shape_features(rows.boxes)])
    return LogisticData(features, np.zeros(len(rows), np.intp), is_positive[indices])


def fit_shape_prior(images: list[LogisticData], config: ShapePriorConfig) -> ShapePrior:
    """Fit a logistic model of score and shape, and return its splines in units of the score."""
    prior_means = (1, 0) + (0,) * (len(LOG_SIZE_KNOTS) + len(LOG_ASPECT_KNOTS))
    (weights,) = fit_hierarchical_logistic(images, prior_means, 1, config.logistic)
    offsets = weights[2:] / max(weights[0], config.min_score_weight)
    size_offsets, aspect_offsets = np.split(offsets, [len(LOG_SIZE_KNOTS)])
    return ShapePrior(size_offsets, aspect_offsets)
