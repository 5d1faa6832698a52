"""The fitted model of `ObjectDetector`: inference on one image, and serialization."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skbof._core.types import Float64Array
from skbof.boxes import Boxes
from skbof.detection._config import State
from skbof.detection._multistage.box_head import (
    BoxHead,
    RefinedProposals,
    apply_classification_outputs,
    apply_objectness_outputs,
)
from skbof.detection._multistage.config import InferenceConfig
from skbof.detection._multistage.context_rescoring import ContextRescorer
from skbof.detection._multistage.postprocessing import (
    Candidates,
    apply_batched_nms,
    compute_logits,
    make_candidates,
)
from skbof.detection._multistage.proposal_filter import ProposalFilter
from skbof.detection._multistage.proposals import generate_proposals
from skbof.detection._multistage.shape_prior import ShapePrior
from skbof.detection._multistage.soft_cascade import SoftCascade
from skbof.detection._sliding_window.pyramid import Pyramid


class MultiStageModel(NamedTuple):
    """The fitted stages, in the order of inference. The field names are the keys of ``stages_``."""

    cascade: SoftCascade
    shape_prior: ShapePrior | None  # Only if the cascade alone has a low recall.
    objectness_filter: ProposalFilter
    objectness_head: BoxHead
    classification_filter: ProposalFilter
    classification_head: BoxHead
    refinement_count: int
    context_rescorer: ContextRescorer | None  # Only if the training objects are large.
    ranking_weights: Float64Array
    probability_weights: Float64Array

    def to_state(self) -> State:
        """Serialize the model as dicts, numbers, arrays and estimators, which skops can load."""
        rescorer = self.context_rescorer
        return self._asdict() | {
            "cascade": self.cascade.to_state(),
            "shape_prior": None if self.shape_prior is None else self.shape_prior._asdict(),
            "objectness_filter": self.objectness_filter._asdict(),
            "objectness_head": self.objectness_head.to_state(),
            "classification_filter": self.classification_filter._asdict(),
            "classification_head": self.classification_head.to_state(),
            "context_rescorer": None if rescorer is None else rescorer._asdict(),
        }

    @classmethod
    def from_state(cls, state: State) -> MultiStageModel:
        """Deserialize the result of `to_state`."""
        prior_state = state["shape_prior"]
        rescorer_state = state["context_rescorer"]
        return cls(
            cascade=SoftCascade.from_state(state["cascade"]),
            shape_prior=None if prior_state is None else ShapePrior(**prior_state),
            objectness_filter=ProposalFilter(**state["objectness_filter"]),
            objectness_head=BoxHead.from_state(state["objectness_head"]),
            classification_filter=ProposalFilter(**state["classification_filter"]),
            classification_head=BoxHead.from_state(state["classification_head"]),
            refinement_count=state["refinement_count"],
            context_rescorer=None if rescorer_state is None else ContextRescorer(**rescorer_state),
            ranking_weights=state["ranking_weights"],
            probability_weights=state["probability_weights"],
        )

    def detect_objects(
        self, pyramid: Pyramid, threshold: float, config: InferenceConfig, n_jobs: int | None
    ) -> Boxes:
        """Return an image's detections by descending probability, labelled with class indices."""
        proposals = self._propose_regions(pyramid, config, n_jobs)
        candidates = self._classify_proposals(pyramid, proposals, config, n_jobs)
        if self.context_rescorer is not None:
            rescorer = self.context_rescorer
            candidates = rescorer.rescore_candidates(pyramid, candidates, config.context)
        detections = apply_batched_nms(candidates, self.ranking_weights, config.nms)
        class_indices = detections.class_indices
        logits = compute_logits(detections.score_features, class_indices, self.probability_weights)
        probabilities = expit(logits)
        order = np.argsort(-probabilities, kind="stable")[: np.sum(probabilities >= threshold)]
        return Boxes(detections.boxes[order], class_indices[order], probabilities[order])

    def _propose_regions(
        self, pyramid: Pyramid, config: InferenceConfig, n_jobs: int | None
    ) -> RefinedProposals:
        """Run the cascade and the objectness head, each followed by a proposal filter."""
        image_shape = pyramid.image_shape
        proposals = generate_proposals(pyramid, self.cascade, config.dense_tree_count, n_jobs)
        if self.shape_prior is not None:
            proposals = self.shape_prior.rescore_proposals(proposals, image_shape)
        proposals = self.objectness_filter.select_proposals(
            proposals, image_shape, config.pre_nms_factor
        )
        outputs = self.objectness_head.predict(pyramid, proposals.boxes, n_jobs)
        refined = apply_objectness_outputs(proposals, outputs, image_shape, config.max_box_delta)
        return self.classification_filter.select_proposals(
            refined, image_shape, config.pre_nms_factor
        )

    def _classify_proposals(
        self,
        pyramid: Pyramid,
        proposals: RefinedProposals,
        config: InferenceConfig,
        n_jobs: int | None,
    ) -> Candidates:
        """Run the classification head. The refinement count grows with the number of proposals."""
        top_k = self.classification_filter.post_nms_top_k
        refinement_count = self.refinement_count * max(len(proposals), top_k) // top_k
        predict_outputs = partial(self.classification_head.predict, pyramid, n_jobs=n_jobs)
        classified = apply_classification_outputs(
            proposals,
            predict_outputs(proposals.boxes),
            predict_outputs,
            refinement_count,
            pyramid.image_shape,
            config.max_box_delta,
        )
        return make_candidates(classified, config.candidates)
