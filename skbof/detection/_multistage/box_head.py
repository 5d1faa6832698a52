"""R-CNN heads: linear models on RoI features that score boxes and regress their coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skbof._core.parallel import make_slices, map_threads
from skbof._core.types import Float32Array, Float64Array, Shape
from skbof.detection._box_ops import ScoredBoxes, apply_box_deltas, clip_boxes
from skbof.detection._config import State
from skbof.detection._multistage.roi_features import RoIExtractor
from skbof.detection._sliding_window.pyramid import Pyramid

DELTA_COUNT = 4
BOX_BATCH_SIZE = 80


class HeadOutputs(NamedTuple):
    """The scores (k, classes) and the box regression deltas (k, 4) of a head."""

    scores: Float32Array
    deltas: Float32Array

    @classmethod
    def from_matrix(cls, outputs: Float32Array) -> HeadOutputs:
        """Split the product of features and `BoxHead.weights`."""
        return cls(outputs[:, :-DELTA_COUNT], outputs[:, -DELTA_COUNT:])


class BoxHead(NamedTuple):
    """A linear head. ``weights`` has a column for each score, and then one for each delta."""

    extractor: RoIExtractor
    weights: Float32Array

    def to_state(self) -> State:
        """Serialize the head as a flat dict."""
        return self.extractor._asdict() | {"weights": self.weights}

    @classmethod
    def from_state(cls, state: State) -> BoxHead:
        """Deserialize the result of `to_state`."""
        extractor = RoIExtractor._make(state[name] for name in RoIExtractor._fields)
        return cls(extractor, state["weights"])

    def predict(self, pyramid: Pyramid, boxes: Float64Array, n_jobs: int | None) -> HeadOutputs:
        """Return the outputs for the ``boxes`` of one image, of which there may be none."""

        def predict_batch(batch: slice) -> Float32Array:
            return self.extractor.extract_features(pyramid, boxes[batch]) @ self.weights

        outputs = map_threads(predict_batch, make_slices(len(boxes), BOX_BATCH_SIZE), n_jobs)
        return HeadOutputs.from_matrix(np.vstack([self.weights[:0], *outputs]))


@dataclass
class RefinedProposals(ScoredBoxes):
    """Proposals after the objectness head, which gives their ``scores``."""

    cascade_scores: Float64Array


@dataclass
class ClassifiedProposals(RefinedProposals):
    """Proposals after the classification head, with its ``class_scores`` (k, classes)."""

    class_scores: Float32Array


def refine_boxes(
    boxes: Float64Array, deltas: Float32Array, image_shape: Shape, max_delta: float
) -> Float64Array:
    """Apply ``deltas``, clipped to ``max_delta``, and clip the boxes to the image."""
    return clip_boxes(apply_box_deltas(boxes, deltas.clip(-max_delta, max_delta)), image_shape)


def apply_objectness_outputs(
    proposals: ScoredBoxes, outputs: HeadOutputs, image_shape: Shape, max_delta: float
) -> RefinedProposals:
    """Refine and rescore the cascade's ``proposals`` with the objectness head's ``outputs``.

    If the head has a score for each class, the objectness is their maximum.
    """
    return RefinedProposals(
        boxes=refine_boxes(proposals.boxes, outputs.deltas, image_shape, max_delta),
        scores=outputs.scores.max(axis=1).astype(np.float64),
        cascade_scores=proposals.scores,
    )


def apply_classification_outputs(
    proposals: RefinedProposals,
    outputs: HeadOutputs,
    predict_outputs: Callable[[Float64Array], HeadOutputs],
    refinement_count: int,
    image_shape: Shape,
    max_delta: float,
) -> ClassifiedProposals:
    """Refine and classify ``proposals`` with the classification head's ``outputs``.

    The ``refinement_count`` top-scoring boxes get a second iteration: ``predict_outputs`` is
    applied to their refined coordinates, and the results are appended.
    """
    first_pass = ClassifiedProposals(
        boxes=refine_boxes(proposals.boxes, outputs.deltas, image_shape, max_delta),
        scores=proposals.scores,
        cascade_scores=proposals.cascade_scores,
        class_scores=outputs.scores,
    )
    order = np.argsort(-outputs.scores.max(axis=1), kind="stable")
    top_proposals = first_pass[order[:refinement_count]]
    second_outputs = predict_outputs(top_proposals.boxes)
    second_pass = replace(
        top_proposals,
        boxes=refine_boxes(top_proposals.boxes, second_outputs.deltas, image_shape, max_delta),
        class_scores=second_outputs.scores,
    )
    return ClassifiedProposals.concatenate([first_pass, second_pass])
