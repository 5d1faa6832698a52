"""Training of `MultiStageModel`, each stage on the out-of-fold predictions of the previous one."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np

from skbof._core.checks import MAX_INTEGER
from skbof._core.progress import Progress
from skbof._core.types import BoolArray, Float32Array, Float64Array
from skbof.boxes import Boxes
from skbof.detection._box_ops import ScoredBoxes
from skbof.detection._multistage.box_head import (
    RefinedProposals,
    apply_classification_outputs,
    apply_objectness_outputs,
)
from skbof.detection._multistage.calibration import fit_calibration
from skbof.detection._multistage.config import (
    EncoderConfig,
    HeadConfig,
    InferenceConfig,
    MultiStageConfig,
    RescoringConfig,
    ShapePriorConfig,
)
from skbof.detection._multistage.context_rescoring import (
    ContextRescorer,
    apply_rescoring,
    compute_context_features,
    fit_rescoring_weights,
)
from skbof.detection._multistage.dataset import DetectionDataset, LoadedSample, SampleSet
from skbof.detection._multistage.head_training import CrossFittedHead, HeadTrainer, HeadTrainingData
from skbof.detection._multistage.logistic import LogisticData
from skbof.detection._multistage.model import MultiStageModel
from skbof.detection._multistage.occupancy_map import CrossFittedOccupancy, fit_occupancy_map
from skbof.detection._multistage.postprocessing import Candidates, make_candidates
from skbof.detection._multistage.proposals import (
    ProposalCascades,
    compute_survival_factor,
    fit_cascades,
    generate_proposals,
)
from skbof.detection._multistage.roi_budget import RoIBudget, fit_roi_budget, sample_region
from skbof.detection._multistage.roi_features import RoIExtractor, fit_fisher_encoder
from skbof.detection._multistage.shape_prior import (
    ShapePrior,
    find_matched_objects,
    fit_shape_prior,
    label_proposals,
)

# A sample's independent random streams are seeded with (seed, stream, sample index).
OBJECTNESS_STREAM = 0
CLASSIFICATION_STREAM = 1
REGION_STREAM = 2
SHAPE_PRIOR_STREAM = 3


class _ObjectnessStage(NamedTuple):
    """The objectness head, its input and filtered output for each sample, and codebook crops."""

    head: CrossFittedHead
    input_proposals: list[ScoredBoxes]
    output_proposals: list[RefinedProposals]
    codebook_crops: list[Float32Array]


class _OutOfFoldCandidates(NamedTuple):
    """Each sample's candidates, and their context features if there is an occupancy map."""

    candidates: list[Candidates]
    context_features: list[Float64Array]


def fit_model(
    dataset: DetectionDataset,
    class_count: int,
    config: MultiStageConfig,
    rng: np.random.Generator,
    verbose: bool,
) -> MultiStageModel:
    """Train the stages in the order of inference."""
    training = config.training
    inference = config.inference
    cascades = fit_cascades(
        dataset,
        compute_survival_factor(dataset, training.scale_range.window_cells, training.cascade),
        inference.dense_tree_count,
        training.cascade,
        rng,
        Progress("Region proposals", verbose),
    )
    budget = fit_roi_budget(dataset.gt_boxes, dataset.image_shapes, training.rois)
    sample_set = _select_samples(dataset, budget, training.heads, rng)
    gt_boxes = [*map(dataset.get_gt_boxes, sample_set.samples)]
    shape_prior = None
    if budget.has_large_objects:
        progress = Progress("Shape prior", verbose)
        shape_prior = _fit_shape_prior_stage(
            sample_set, cascades, budget, training.shape_prior, inference, progress
        )
    if shape_prior is not None:
        budget = budget.increase_objectness_rois(training.rois)
    objectness = _fit_objectness_stage(
        sample_set,
        cascades,
        shape_prior,
        1 if shape_prior is None else class_count,
        budget,
        training.rois.max_region_objects,
        training.heads,
        inference,
        Progress("Objectness head", verbose),
    )
    classification_head = _fit_classification_stage(
        sample_set,
        objectness,
        class_count,
        budget,
        training.heads,
        training.roi_encoder,
        Progress("Classification head", verbose),
    )
    occupancy = None
    if budget.has_large_objects:
        progress = Progress("Occupancy map", verbose)
        blur_sigma = inference.context.blur_sigma
        occupancy = fit_occupancy_map(sample_set, blur_sigma, training.occupancy, progress)
    out_of_fold = _predict_out_of_fold(
        sample_set,
        objectness.output_proposals,
        classification_head,
        budget.refinement_count,
        occupancy,
        inference,
        Progress("Calibration", verbose),
    )
    context_rescorer = None
    candidates = out_of_fold.candidates
    if occupancy is not None:
        context_rescorer, candidates = _fit_rescoring_stage(
            out_of_fold, gt_boxes, occupancy, training.rescoring, training.heads
        )
    ranking_weights, probability_weights = fit_calibration(
        candidates, gt_boxes, class_count, training.calibration, inference.nms
    )
    return MultiStageModel(
        cascade=cascades.mean,
        shape_prior=shape_prior,
        objectness_filter=budget.objectness_filter.fit_limits(
            objectness.input_proposals, budget.reference_area, training.rois.image_quantile
        ),
        objectness_head=objectness.head.average_folds(),
        classification_filter=budget.classification_filter.fit_limits(
            objectness.output_proposals, budget.reference_area, training.rois.image_quantile
        ),
        classification_head=classification_head.average_folds(),
        refinement_count=budget.refinement_count,
        context_rescorer=context_rescorer,
        ranking_weights=ranking_weights,
        probability_weights=probability_weights,
    )


def _select_samples(
    dataset: DetectionDataset, budget: RoIBudget, config: HeadConfig, rng: np.random.Generator
) -> SampleSet:
    """Return as many samples as give about ``config.max_training_boxes`` boxes."""
    proposal_count = budget.classification_filter.post_nms_top_k
    jitter_count = max(config.jitter_count, min(budget.crowded_object_count, proposal_count))
    max_sample_count = int(config.max_training_boxes // (proposal_count + jitter_count))
    seed = int(rng.integers(MAX_INTEGER))
    return SampleSet(dataset, dataset.list_samples(max_sample_count), seed)


def _sample_codebook_crops(
    sample: LoadedSample, proposals: ScoredBoxes, budget: RoIBudget, max_count: int, seed: int
) -> Float32Array:
    """Return classification crops, drawn about equally from the ground truth and top proposals."""
    boxes = np.vstack([sample.gt_boxes.xyxy, proposals.boxes])[: 2 * len(sample.gt_boxes) + 2]
    boxes = np.random.default_rng([seed, sample.sample_index]).permutation(boxes)
    extractor = RoIExtractor(budget.context_factor, budget.classification_roi_size)
    return extractor.extract_crops(sample.pyramid, boxes[:max_count])


def _fit_shape_prior_stage(
    sample_set: SampleSet,
    cascades: ProposalCascades,
    budget: RoIBudget,
    config: ShapePriorConfig,
    inference: InferenceConfig,
    progress: Progress,
) -> ShapePrior | None:
    """Fit a prior to the first samples' out-of-fold proposals, if their recall is low."""
    folds = sample_set.folds

    def label_sample(sample: LoadedSample) -> tuple[LogisticData, BoolArray]:
        index, pyramid, gt_boxes = sample
        cascade = cascades.get_out_of_fold_cascade(folds[index])
        proposals = generate_proposals(pyramid, cascade, inference.dense_tree_count, 1)
        top_proposals = budget.objectness_filter.select_proposals(
            proposals, pyramid.image_shape, inference.pre_nms_factor
        )
        is_matched = find_matched_objects(top_proposals.boxes, gt_boxes, config.positive_iou)
        rng = np.random.default_rng([sample_set.seed, SHAPE_PRIOR_STREAM, index])
        return label_proposals(proposals, gt_boxes, config, rng), is_matched

    subset = sample_set.take_first(min(config.max_samples, len(sample_set.dataset)))
    training_data, match_masks = zip(*subset.map_samples(label_sample, progress), strict=True)
    if np.concatenate(match_masks).mean() >= config.sufficient_recall:
        return None
    return fit_shape_prior([*training_data], config)


def _fit_objectness_stage(
    sample_set: SampleSet,
    cascades: ProposalCascades,
    shape_prior: ShapePrior | None,
    class_count: int,
    budget: RoIBudget,
    max_region_objects: int,
    config: HeadConfig,
    inference: InferenceConfig,
    progress: Progress,
) -> _ObjectnessStage:
    """Train the objectness head. The same pass over the images collects the codebook crops."""
    dataset, samples, seed = sample_set
    folds = sample_set.folds
    extractor = RoIExtractor(budget.context_factor, budget.objectness_roi_size)
    trainer = HeadTrainer(extractor, class_count, budget, config)
    crops_per_sample = config.codebook_crop_count // len(samples) + 1

    def process_sample(sample: LoadedSample) -> tuple[ScoredBoxes, HeadTrainingData, Float32Array]:
        index = sample.sample_index
        cascade = cascades.get_out_of_fold_cascade(folds[index])
        proposals = generate_proposals(sample.pyramid, cascade, inference.dense_tree_count, 1)
        region_rng = np.random.default_rng([seed, REGION_STREAM, index])
        proposals = sample_region(proposals, sample.gt_boxes, max_region_objects, region_rng)
        if shape_prior is not None:
            proposals = shape_prior.rescore_proposals(proposals, sample.pyramid.image_shape)
        proposals = budget.objectness_filter.select_proposals(
            proposals, sample.pyramid.image_shape, inference.pre_nms_factor
        )
        crops = _sample_codebook_crops(sample, proposals, budget, crops_per_sample, seed)
        jitter_rng = np.random.default_rng([seed, OBJECTNESS_STREAM, index])
        return proposals, trainer.make_training_data(sample, proposals.boxes, jitter_rng), crops

    results = sample_set.map_samples(process_sample, progress)
    input_proposals, training_data, crops = zip(*results, strict=True)
    head = trainer.fit_head(training_data, folds, dataset.n_jobs)
    output_proposals = []
    for sample, proposals, outputs in zip(samples, input_proposals, head.outputs, strict=True):
        image_shape = dataset.get_image_shape(sample)
        refined = apply_objectness_outputs(proposals, outputs, image_shape, inference.max_box_delta)
        selected = budget.classification_filter.select_proposals(
            refined, image_shape, inference.pre_nms_factor
        )
        output_proposals.append(selected)
    return _ObjectnessStage(head, [*input_proposals], output_proposals, [*itertools.chain(*crops)])


def _fit_classification_stage(
    sample_set: SampleSet,
    objectness: _ObjectnessStage,
    class_count: int,
    budget: RoIBudget,
    config: HeadConfig,
    encoder_config: EncoderConfig,
    progress: Progress,
) -> CrossFittedHead:
    """Train the Fisher encoder and the classification head."""
    seed = sample_set.seed
    n_jobs = sample_set.dataset.n_jobs
    encoder = fit_fisher_encoder(objectness.codebook_crops, encoder_config, seed, n_jobs)
    extractor = RoIExtractor(budget.context_factor, budget.classification_roi_size, encoder)
    trainer = HeadTrainer(extractor, class_count, budget, config)

    def make_training_data(sample: LoadedSample) -> HeadTrainingData:
        proposals = objectness.output_proposals[sample.sample_index]
        rng = np.random.default_rng([seed, CLASSIFICATION_STREAM, sample.sample_index])
        return trainer.make_training_data(sample, proposals.boxes, rng)

    training_data = sample_set.map_samples(make_training_data, progress)
    return trainer.fit_head(training_data, sample_set.folds, n_jobs)


def _predict_out_of_fold(
    sample_set: SampleSet,
    proposals_by_sample: list[RefinedProposals],
    head: CrossFittedHead,
    refinement_count: int,
    occupancy: CrossFittedOccupancy | None,
    inference: InferenceConfig,
    progress: Progress,
) -> _OutOfFoldCandidates:
    """Return each sample's candidates and context features, from the models without its fold."""
    folds = sample_set.folds

    def predict_sample(sample: LoadedSample) -> tuple[Candidates, Float64Array]:
        index, pyramid, _ = sample
        classified = apply_classification_outputs(
            proposals_by_sample[index],
            head.outputs[index],
            partial(head.get_out_of_fold_head(folds[index]).predict, pyramid, n_jobs=1),
            refinement_count,
            pyramid.image_shape,
            inference.max_box_delta,
        )
        candidates = make_candidates(classified, inference.candidates)
        if occupancy is None:
            return candidates, np.empty((len(candidates), 0))
        weights = occupancy.weights_by_fold[folds[index]]
        return candidates, compute_context_features(
            pyramid, candidates, occupancy.encoder, weights, inference.context
        )

    results = sample_set.map_samples(predict_sample, progress)
    candidates, context_features = zip(*results, strict=True)
    return _OutOfFoldCandidates([*candidates], [*context_features])


def _fit_rescoring_stage(
    out_of_fold: _OutOfFoldCandidates,
    gt_boxes: list[Boxes],
    occupancy: CrossFittedOccupancy,
    config: RescoringConfig,
    head_config: HeadConfig,
) -> tuple[ContextRescorer, list[Candidates]]:
    """Return the context rescorer, and each sample's rescored candidates."""
    weights = fit_rescoring_weights(
        out_of_fold.candidates, out_of_fold.context_features, gt_boxes, config, head_config
    )
    rescored = [
        apply_rescoring(candidates, features, weights)
        for candidates, features in zip(*out_of_fold, strict=True)
    ]
    rescorer = ContextRescorer(occupancy.encoder, occupancy.weights_by_fold.mean(axis=0), weights)
    return rescorer, rescored
