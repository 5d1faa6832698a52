"""Non-maximum suppression (NMS) with box voting."""

import numpy as np

from skbof.detection._box_ops import ScoredBoxes
from skbof.detection._config import NMSConfig
from skbof.metrics import find_overlapping_pairs, non_max_suppression


def apply_nms_with_box_voting[Table: ScoredBoxes](
    candidates: Table, score_threshold: float, config: NMSConfig
) -> Table:
    """Return the candidates above ``score_threshold`` that NMS keeps, by descending score.

    Each kept box is replaced by the weighted mean of the candidates that overlap it. Their weights
    are relative to its own score, so no box depends on ``score_threshold``.
    """
    kept = candidates[candidates.scores > score_threshold]
    kept = kept[non_max_suppression(kept.boxes, kept.scores, threshold=config.iou_threshold)]
    if (threshold := config.containment_threshold) is not None:
        indices = non_max_suppression(
            kept.boxes, kept.scores, threshold=threshold, overlap="smaller"
        )
        kept = kept[indices]
    if score_range := config.voting_score_range:
        kept_indices, voter_indices, _ = find_overlapping_pairs(
            kept.boxes, candidates.boxes, config.voting_iou
        )
        score_differences = candidates.scores[voter_indices] - kept.scores[kept_indices]
        weights = np.clip(score_differences + score_range, 0, score_range)
        weights /= np.bincount(kept_indices, weights)[kept_indices]
        displacements = candidates.boxes[voter_indices] - kept.boxes[kept_indices]
        np.add.at(kept.boxes, kept_indices, weights[:, None] * displacements)
    return kept
