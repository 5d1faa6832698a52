"""Training of the ranking model and the probability model on out-of-fold candidates."""

from collections.abc import Sequence

import numpy as np

from skbof._core.types import BoolArray, Float64Array, NumericArray
from skbof.boxes import Boxes
from skbof.detection._config import NMSConfig
from skbof.detection._multistage.config import CalibrationConfig, Interval
from skbof.detection._multistage.head_training import apply_ramp
from skbof.detection._multistage.logistic import LogisticData, fit_hierarchical_logistic
from skbof.detection._multistage.postprocessing import (
    Candidates,
    Detections,
    apply_batched_nms,
)
from skbof.detection._sliding_window.negative_mining import is_outside_ignored_boxes
from skbof.metrics import find_overlapping_pairs, match_detections


def _select_rows(
    table: Candidates | Detections, targets: NumericArray, row_mask: BoolArray
) -> LogisticData:
    return LogisticData(
        table.score_features[row_mask], table.class_indices[row_mask], targets[row_mask]
    )


def _label_candidates(candidates: Candidates, gt_boxes: Boxes, iou_ramp: Interval) -> LogisticData:
    """Give each candidate a soft label, from its highest IoU with an object of its class."""
    positives = gt_boxes[~gt_boxes.ignore]
    min_iou, _ = iou_ramp
    indices, gt_indices, iou = find_overlapping_pairs(candidates.boxes, positives.xyxy, min_iou)
    is_same_class = candidates.class_indices[indices] == positives.labels[gt_indices]
    max_iou = np.zeros(len(candidates))
    np.maximum.at(max_iou, indices, iou * is_same_class)
    row_mask = (max_iou > 0) | is_outside_ignored_boxes(candidates.boxes, gt_boxes)
    return _select_rows(candidates, apply_ramp(max_iou, iou_ramp), row_mask)


def _label_detections(detections: Detections, gt_boxes: Boxes, min_iou: float) -> LogisticData:
    """Label the true positives, by the matching rule of average precision."""
    boxes = Boxes(detections.boxes, detections.class_indices)
    is_true_positive, _ = match_detections(gt_boxes[~gt_boxes.ignore], boxes, min_iou)
    row_mask = is_true_positive | is_outside_ignored_boxes(detections.boxes, gt_boxes)
    return _select_rows(detections, is_true_positive, row_mask)


def fit_calibration(
    candidates_by_image: Sequence[Candidates],
    gt_boxes_by_image: Sequence[Boxes],
    class_count: int,
    config: CalibrationConfig,
    nms_config: NMSConfig,
) -> tuple[Float64Array, Float64Array]:
    """Return the weights of the ranking model, and those of the probability model."""
    images = [*zip(candidates_by_image, gt_boxes_by_image, strict=True)]
    ranking_data = [
        _label_candidates(candidates, gt_boxes, config.ranking_iou_ramp)
        for candidates, gt_boxes in images
    ]
    ranking_weights = fit_hierarchical_logistic(
        ranking_data, config.ranking_prior, class_count, config.logistic
    )
    probability_data = []
    for candidates, gt_boxes in images:
        detections = apply_batched_nms(candidates, ranking_weights, nms_config)
        probability_data.append(_label_detections(detections, gt_boxes, config.true_positive_iou))
    probability_weights = fit_hierarchical_logistic(
        probability_data, config.probability_prior, class_count, config.logistic
    )
    return ranking_weights, probability_weights
