"""Target assignment and ridge regression for the heads."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbof._core.parallel import single_threaded_blas
from skbof._core.types import BoolArray, Float32Array, Float64Array, IntArray, Shape
from skbof.boxes import Boxes
from skbof.detection._box_ops import (
    apply_box_deltas,
    clip_boxes,
    encode_box_deltas,
    make_image_box,
)
from skbof.detection._multistage.box_head import DELTA_COUNT, BoxHead, HeadOutputs
from skbof.detection._multistage.config import HeadConfig, Interval
from skbof.detection._multistage.dataset import LoadedSample
from skbof.detection._multistage.ridge_cv import RegressionData, fit_ridge_cv
from skbof.detection._multistage.roi_budget import RoIBudget
from skbof.detection._multistage.roi_features import GEOMETRY_FEATURE_COUNT, RoIExtractor
from skbof.detection._sliding_window.negative_mining import is_outside_ignored_boxes
from skbof.metrics import find_overlapping_pairs


def apply_ramp(values: Float64Array, interval: Interval) -> Float64Array:
    """Map ``interval`` linearly to [0, 1], and clip the ``values`` outside it."""
    low, high = interval
    return ((values - low) / (high - low)).clip(0, 1)


class HeadTargets(NamedTuple):
    """The target scores (k, classes) and deltas (k, 4), and the boxes for which each is valid."""

    scores: Float32Array
    score_mask: BoolArray
    deltas: Float32Array
    delta_mask: BoolArray


def assign_targets(
    boxes: Float64Array, gt_boxes: Boxes, class_count: int, config: HeadConfig
) -> HeadTargets:
    """Match ``boxes`` to the ground truth by IoU. A ``class_count`` of 1 is class-agnostic."""
    positives = gt_boxes[~gt_boxes.ignore]
    min_iou, _ = config.score_iou_ramp
    box_indices, gt_indices, iou = find_overlapping_pairs(boxes, positives.xyxy, min_iou)
    # Of several assignments to one index the last remains, so the highest IoU goes last.
    order = np.argsort(iou, kind="stable")
    box_indices = box_indices[order]
    gt_indices = gt_indices[order]
    iou = iou[order]
    class_indices = positives.labels[gt_indices].astype(int) % class_count
    scores = np.zeros((len(boxes), class_count), np.float32)
    scores[box_indices, class_indices] = apply_ramp(iou, config.score_iou_ramp)
    deltas = np.zeros((len(boxes), DELTA_COUNT), np.float32)
    deltas[box_indices] = encode_box_deltas(boxes[box_indices], positives.xyxy[gt_indices])
    delta_mask = np.isin(np.arange(len(boxes)), box_indices[iou > config.min_regression_iou])
    score_mask = delta_mask | is_outside_ignored_boxes(boxes, gt_boxes)
    return HeadTargets(scores, score_mask, deltas, delta_mask)


def jitter_gt_boxes(
    gt_boxes: Boxes,
    image_shape: Shape,
    max_count: int,
    config: HeadConfig,
    rng: np.random.Generator,
) -> Float64Array:
    """Return up to ``max_count`` randomly perturbed copies of the boxes that are not ignored."""
    positives = gt_boxes.xyxy[~gt_boxes.ignore]
    copy_count = max(config.jitter_count // (len(positives) or 1), 1)
    boxes = rng.permutation(positives.repeat(copy_count, axis=0))[:max_count]
    deltas = rng.normal(0, config.jitter_std, (len(boxes), DELTA_COUNT))
    deltas *= rng.uniform(*config.jitter_factor_range, (len(boxes), 1))
    return clip_boxes(apply_box_deltas(boxes, deltas), image_shape)


class HeadTrainingData(NamedTuple):
    """One sample's regression problems. The first ``proposal_count`` rows are its proposals."""

    scores: RegressionData
    deltas: RegressionData
    proposal_count: int


class CrossFittedHead(NamedTuple):
    """A head for each held-out fold, and the out-of-fold outputs for each sample's proposals."""

    extractor: RoIExtractor
    weights_by_fold: Float32Array
    outputs: list[HeadOutputs]

    def get_out_of_fold_head(self, fold: int) -> BoxHead:
        """Return the head that was fitted without ``fold``."""
        return BoxHead(self.extractor, self.weights_by_fold[fold])

    def average_folds(self) -> BoxHead:
        """Return the head for inference, which has the mean of the folds' weights."""
        return BoxHead(self.extractor, self.weights_by_fold.mean(axis=0))


class HeadTrainer(NamedTuple):
    """Builds the training data of one head, and fits the head to it."""

    extractor: RoIExtractor
    class_count: int
    budget: RoIBudget
    config: HeadConfig

    def make_training_data(
        self, sample: LoadedSample, proposal_boxes: Float64Array, rng: np.random.Generator
    ) -> HeadTrainingData:
        """Return the rows for the proposals, the jittered ground truth and the whole image."""
        image_shape = sample.pyramid.image_shape
        max_count = self.budget.classification_filter.post_nms_top_k
        jittered_boxes = jitter_gt_boxes(sample.gt_boxes, image_shape, max_count, self.config, rng)
        boxes = np.vstack([proposal_boxes, jittered_boxes, make_image_box(image_shape)])
        features = self.extractor.extract_features(sample.pyramid, boxes)
        targets = assign_targets(boxes, sample.gt_boxes, self.class_count, self.config)
        delta_features = features
        if self.budget.has_large_objects:
            # The size of a close-up depends on the framing, so box regression gets no size prior.
            delta_features = features[:, :-GEOMETRY_FEATURE_COUNT]
        return HeadTrainingData(
            scores=RegressionData(features, targets.scores, targets.score_mask),
            deltas=RegressionData(delta_features, targets.deltas, targets.delta_mask),
            proposal_count=len(proposal_boxes),
        )

    def fit_head(
        self, samples: Sequence[HeadTrainingData], folds: IntArray, n_jobs: int | None
    ) -> CrossFittedHead:
        """Fit the head once without each fold, and predict each sample out of fold."""
        score_data = [sample.scores for sample in samples]
        score_weights = fit_ridge_cv(score_data, folds, self.config.score_penalties, n_jobs)
        delta_data = [sample.deltas for sample in samples]
        delta_weights = fit_ridge_cv(delta_data, folds, self.config.delta_penalties, n_jobs)
        # The features that box regression omits get zero weights.
        omitted_count = score_weights.shape[1] - delta_weights.shape[1]
        delta_weights = np.pad(delta_weights, [(0, 0), (0, omitted_count), (0, 0)])
        weights = np.concatenate([score_weights, delta_weights], axis=2)
        outputs = []
        with single_threaded_blas:
            for sample, fold in zip(samples, folds, strict=True):
                predictions = sample.scores.features @ weights[fold]
                outputs.append(HeadOutputs.from_matrix(predictions[: sample.proposal_count]))
        return CrossFittedHead(self.extractor, weights, outputs)
