"""Per-class candidates, class-wise NMS with box voting, and the features of their scores.

Two logistic models with weights for each class use these features. The ranking model combines the
scores of the three stages for NMS. The probability model calibrates the boxes that NMS keeps, given
their neighbours. The order and the scaling of the features are part of the saved format.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from skbof._core.types import Float64Array, IntArray
from skbof.detection._box_ops import BoxTable, ScoredBoxes, compute_box_areas
from skbof.detection._config import NMSConfig
from skbof.detection._multistage.box_head import ClassifiedProposals
from skbof.detection._multistage.config import CandidateConfig
from skbof.detection._nms import apply_nms_with_box_voting
from skbof.metrics import find_overlapping_pairs


@dataclass
class Candidates(BoxTable):
    """The pairs of a box and a class in one image, before NMS."""

    class_indices: IntArray
    class_scores: Float64Array
    class_margins: Float64Array  # The class's score minus the box's top class score.
    objectness_scores: Float64Array
    cascade_scores: Float64Array  # Squashed to the interval (-2, 2).

    @property
    def top_class_scores(self) -> Float64Array:
        """The score of each box's top class."""
        return self.class_scores - self.class_margins

    @property
    def score_features(self) -> Float64Array:
        """The input (k, 5) of the ranking model. The last column is for the intercept."""
        scores = self.class_scores, self.class_margins, self.objectness_scores, self.cascade_scores
        return np.column_stack([*scores, np.ones(len(self))])


@dataclass
class Detections(BoxTable):
    """The candidates that NMS keeps, by descending ``ranking_logits``."""

    class_indices: IntArray
    ranking_logits: Float64Array
    vote_support: Float64Array  # The sum, over the voting candidates, of IoU times probability.
    # The maxima, over higher-ranked detections, of their probability times the IoU, and times the
    # squared intersection over the smaller area. The latter is within the class.
    duplicate_overlap: Float64Array
    duplicate_containment: Float64Array

    @property
    def score_features(self) -> Float64Array:
        """The input (k, 5) of the probability model. The last column is for the intercept."""
        return np.column_stack(
            [
                self.ranking_logits,
                np.sqrt(self.vote_support),
                self.duplicate_overlap,
                self.duplicate_containment,
                np.ones(len(self)),
            ]
        )


@dataclass
class _RankedBoxes(ScoredBoxes):
    class_indices: IntArray


def compute_logits(
    score_features: Float64Array, class_indices: IntArray, weights: Float64Array
) -> Float64Array:
    """Apply a logistic model, whose ``weights`` have a row for each class."""
    return np.einsum("ij,ij->i", score_features, weights[class_indices])


def make_candidates(proposals: ClassifiedProposals, config: CandidateConfig) -> Candidates:
    """Pair each proposal with its ``config.classes_per_box`` top-scoring classes."""
    class_order = np.argsort(-proposals.class_scores, axis=1, kind="stable")
    top_classes = class_order[:, : config.classes_per_box]
    top_scores = np.take_along_axis(proposals.class_scores, top_classes, axis=1)
    box_indices = np.arange(len(proposals)).repeat(top_classes.shape[1])
    cascade_scores = proposals.cascade_scores[box_indices]
    return Candidates(
        boxes=proposals.boxes[box_indices],
        class_indices=top_classes.ravel(),
        class_scores=top_scores.ravel().astype(np.float64),
        class_margins=(top_scores - top_scores[:, :1]).ravel().astype(np.float64),
        objectness_scores=proposals.scores[box_indices],
        cascade_scores=np.tanh(cascade_scores / config.cascade_score_scale) * 2,
    )


def offset_boxes_by_class(
    boxes: Float64Array, class_indices: IntArray, class_offset: float
) -> Float64Array:
    """Translate boxes along x by ``class_offset`` for each class, so classes do not overlap."""
    return boxes + class_offset * class_indices[:, None] * [1, 0, 1, 0]


def _compute_duplicate_features(kept: _RankedBoxes) -> tuple[Float64Array, Float64Array]:
    """Return `Detections.duplicate_overlap` and `Detections.duplicate_containment`.

    A box that overlaps a higher-ranked one, of any class, is probably a duplicate detection.
    """
    indices, neighbors, iou = find_overlapping_pairs(kept.boxes, kept.boxes, 0)
    neighbor_weights = (neighbors < indices) * expit(kept.scores[neighbors])
    areas = compute_box_areas(kept.boxes)
    intersections = iou / (1 + iou) * (areas[indices] + areas[neighbors])
    is_same_class = kept.class_indices[indices] == kept.class_indices[neighbors]
    containment = intersections / np.minimum(areas[indices], areas[neighbors]) * is_same_class
    max_overlap = np.zeros(len(kept))
    np.maximum.at(max_overlap, indices, neighbor_weights * iou)
    max_containment = np.zeros(len(kept))
    np.maximum.at(max_containment, indices, neighbor_weights * containment**2)
    return max_overlap, max_containment


def apply_batched_nms(
    candidates: Candidates, ranking_weights: Float64Array, config: NMSConfig
) -> Detections:
    """Rank ``candidates``, and apply NMS with box voting within each class."""
    class_indices = candidates.class_indices
    logits = compute_logits(candidates.score_features, class_indices, ranking_weights)
    class_offset = candidates.boxes.max(initial=0) + 1
    offset_boxes = offset_boxes_by_class(candidates.boxes, class_indices, class_offset)
    ranked = _RankedBoxes(offset_boxes, logits, class_indices)
    kept = apply_nms_with_box_voting(ranked, -np.inf, config)
    kept_indices, voter_indices, iou = find_overlapping_pairs(
        kept.boxes, offset_boxes, config.voting_iou
    )
    vote_support = np.bincount(kept_indices, iou * expit(logits[voter_indices]), len(kept))
    kept.boxes = offset_boxes_by_class(kept.boxes, kept.class_indices, -class_offset)
    duplicate_overlap, duplicate_containment = _compute_duplicate_features(kept)
    return Detections(
        boxes=kept.boxes,
        class_indices=kept.class_indices,
        ranking_logits=kept.scores,
        vote_support=vote_support.astype(np.float64),
        duplicate_overlap=duplicate_overlap,
        duplicate_containment=duplicate_containment,
    )
