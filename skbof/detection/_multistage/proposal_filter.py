"""The selection of the proposals that a head receives."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbof._core.types import Shape
from skbof.detection._box_ops import ScoredBoxes
from skbof.metrics import non_max_suppression


class ProposalFilter(NamedTuple):
    """Selects the boxes for a head: after NMS, the top-scoring ones and all above ``keep_score``.

    ``post_nms_top_k`` is for an image of up to ``reference_area`` pixels, and grows in proportion
    beyond it. ``keep_score`` admits any number of objects in a small area. The field names are part
    of the saved format.
    """

    post_nms_top_k: int
    nms_threshold: float
    keep_score: float = np.inf
    reference_area: float = np.inf

    def select_proposals[Table: ScoredBoxes](
        self, proposals: Table, image_shape: Shape, pre_nms_factor: int
    ) -> Table:
        """Return the selected proposals, by descending score."""
        area_ratio = max(math.prod(image_shape) / self.reference_area, 1)
        top_k = int(self.post_nms_top_k * area_ratio)
        pre_nms_count = max(pre_nms_factor * top_k, np.sum(proposals.scores > self.keep_score))
        proposals = proposals[np.argsort(-proposals.scores, kind="stable")[:pre_nms_count]]
        kept = non_max_suppression(proposals.boxes, proposals.scores, threshold=self.nms_threshold)
        post_nms_count = max(top_k, np.sum(proposals.scores[kept] > self.keep_score))
        return proposals[kept[:post_nms_count]]

    def fit_limits(
        self, selections: Sequence[ScoredBoxes], reference_area: float, quantile: float
    ) -> ProposalFilter:
        """Set ``reference_area``, and ``keep_score`` to a quantile of the training cut-off scores.

        ``selections`` holds this filter's output for each training image. With a high ``quantile``,
        ``keep_score`` adds no work on similar images.
        """
        last_index = self.post_nms_top_k - 1
        cutoff_scores = [
            proposals.scores[last_index] if len(proposals) > last_index else -np.inf
            for proposals in selections
        ]
        keep_score = float(np.quantile(cutoff_scores, quantile, method="lower"))
        return self._replace(keep_score=keep_score, reference_area=reference_area)
