"""Class-agnostic region proposals from boosted trees on ACF: the first stage."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbof._core.checks import MAX_INTEGER
from skbof._core.parallel import map_threads
from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.types import Float32Array, Float64Array
from skbof.classify import BoostedTreesClassifier
from skbof.detection._box_ops import ScoredBoxes, clip_boxes, compute_box_shapes
from skbof.detection._multistage.config import CascadeConfig
from skbof.detection._multistage.dataset import DetectionDataset, LoadedSample
from skbof.detection._multistage.soft_cascade import TREE_DEPTH, SoftCascade, calibrate_cascade
from skbof.detection._sliding_window.feature_map import FeatureShape
from skbof.detection._sliding_window.pyramid import Pyramid
from skbof.detection._sliding_window.scan import scan_pyramid
from skbof.detection._sliding_window.scorers import Scorer
from skbof.detection._sliding_window.training import fit_with_hard_negatives
from skbof.detection._sliding_window.tree_scorer import TreeEnsemble, get_boosted_ensemble


def generate_proposals(
    pyramid: Pyramid, cascade: SoftCascade, dense_tree_count: int, n_jobs: int | None
) -> ScoredBoxes:
    """Return the windows that pass ``cascade`` and are local maxima, clipped to the image."""
    scorer = cascade.make_scorer(pyramid.window.feature_shape, dense_tree_count)
    windows = scan_pyramid(pyramid, scorer, -math.inf, n_jobs)
    return ScoredBoxes(clip_boxes(windows.boxes, pyramid.image_shape), windows.scores)


def _extract_positive_windows(
    pyramid: Pyramid, boxes: Float64Array, windows_per_box: int, config: CascadeConfig
) -> list[Float32Array]:
    """Return up to ``windows_per_box`` windows on each box, from the best-matching levels."""
    level_shapes = pyramid.object_shapes
    if not len(boxes) or not len(level_shapes):
        return []
    # The IoU (levels, boxes) of concentric boxes.
    box_shapes = compute_box_shapes(boxes)
    intersections = np.minimum(box_shapes, level_shapes[:, None]).prod(axis=2)
    unions = box_shapes.prod(axis=1) + level_shapes.prod(axis=1)[:, None] - intersections
    iou = intersections / unions
    top_k_iou = np.sort(iou, axis=0)[-windows_per_box:][0]
    min_iou = np.maximum(top_k_iou, np.minimum(iou.max(axis=0), config.positive_iou))
    box_masks = iou >= np.maximum(min_iou, config.min_positive_iou)
    box_mask_by_shape = dict(zip(map(tuple, level_shapes), box_masks, strict=True))
    windows = []
    for level in pyramid:
        level_boxes = boxes[box_mask_by_shape[*level.object_shape]]
        windows += level.extract_windows(level_boxes, pyramid.window.feature_shape)
    return windows


def _sample_positives(
    dataset: DetectionDataset, seed: int, config: CascadeConfig, progress: Progress
) -> Float32Array:
    """Return the features of about ``config.max_positives`` windows on objects, at most."""
    samples = dataset.list_samples(config.max_positive_samples)
    box_count = sum(len(dataset.gt_boxes[sample.image_index]) for sample in samples)

    def extract_windows(sample: LoadedSample) -> list[Float32Array]:
        rng = np.random.default_rng([seed, sample.sample_index])
        sampled_mask = rng.random(len(sample.gt_boxes)) < config.max_positives / box_count
        boxes = sample.gt_boxes.xyxy[sampled_mask & ~sample.gt_boxes.ignore]
        windows_per_box = min(max(config.max_positives // box_count, 1), config.max_windows_per_box)
        return _extract_positive_windows(sample.pyramid, boxes, windows_per_box, config)

    windows = [*itertools.chain(*dataset.map_samples(extract_windows, samples, progress))]
    if not windows:
        raise ValueError(
            "The boxes in y are too small for the minimum height of "
            f"{dataset.scale_range.min_heights.min():.0f} pixels. Lower min_height, or upscale "
            "the images."
        )
    return np.vstack(windows)


class _FittedEnsemble(NamedTuple):
    """Boosted trees, and the windows that calibrate their rejection thresholds."""

    ensemble: TreeEnsemble
    positives: Float32Array
    random_negatives: Float32Array


def _fit_ensemble(
    dataset: DetectionDataset,
    seeds: list[int],
    survival_factor: float,
    dense_tree_count: int,
    config: CascadeConfig,
    progress: Progress,
) -> _FittedEnsemble:
    """Train boosted trees with hard negative mining, which scans with their soft cascade."""
    sampling_seed, *round_seeds = seeds
    positives = _sample_positives(dataset, sampling_seed, config, progress)
    calibration_positives = positives[:: len(positives) // config.calibration_sample_size + 1]
    random_sampler = dataset.make_negative_sampler(config.calibration_sample_size)
    random_negatives = np.vstack(
        random_sampler.sample_windows(None, sampling_seed, dataset.n_jobs, NO_PROGRESS)
    )

    def make_cascade_scorer(model: BoostedTreesClassifier, feature_shape: FeatureShape) -> Scorer:
        cascade = calibrate_cascade(
            get_boosted_ensemble(model),
            calibration_positives,
            random_negatives,
            survival_factor,
            config.max_miss_rate,
        )
        return cascade.make_scorer(feature_shape, dense_tree_count)

    negatives_per_round = min(
        config.max_negatives_per_round, config.max_negatives_per_image * len(dataset)
    )
    classifier, _ = fit_with_hard_negatives(
        BoostedTreesClassifier(config.tree_count, max_depth=TREE_DEPTH, n_jobs=1),
        positives,
        dataset.make_negative_sampler(negatives_per_round),
        round_seeds,
        dataset.n_jobs,
        progress,
        make_cascade_scorer,
    )
    ensemble = get_boosted_ensemble(classifier)
    return _FittedEnsemble(ensemble, calibration_positives, random_negatives)


def _average_ensembles(ensembles: Sequence[TreeEnsemble]) -> TreeEnsemble:
    """Return the mean of ensembles of equal size, with their trees interleaved."""
    feature_indices, thresholds, leaf_values = (
        np.stack(arrays, axis=1).reshape(-1, arrays[0].shape[1])
        for arrays in zip(*ensembles, strict=True)
    )
    return TreeEnsemble(feature_indices, thresholds, leaf_values / np.float32(len(ensembles)))


def compute_survival_factor(
    dataset: DetectionDataset, window_cells: int, config: CascadeConfig
) -> float:
    """Return a cascade's survival factor, which is lower the more windows a median image has."""
    image_shape = np.median(dataset.image_shapes, axis=0)
    object_areas = dataset.scale_range.compute_object_shapes(image_shape).prod(axis=1)
    window_count = 1 + window_cells**2 * np.sum(math.prod(image_shape) / object_areas)
    return float(np.clip(config.window_budget / window_count, *config.survival_factor_range))


class ProposalCascades(NamedTuple):
    """A cascade for the even folds and one for the odd folds, and their mean for inference."""

    by_parity: list[SoftCascade]
    mean: SoftCascade

    def get_out_of_fold_cascade(self, fold: int) -> SoftCascade:
        """Return the cascade that was not trained on ``fold``, or the only one."""
        return self.by_parity[(fold + 1) % len(self.by_parity)]


def fit_cascades(
    dataset: DetectionDataset,
    survival_factor: float,
    dense_tree_count: int,
    config: CascadeConfig,
    rng: np.random.Generator,
    progress: Progress,
) -> ProposalCascades:
    """Train a cascade on each half of the images."""
    parities = dataset.folds % 2
    half_count = len(np.unique(parities))
    seeds = rng.integers(MAX_INTEGER, size=(half_count, config.mining_rounds + 2)).tolist()

    def fit_half(parity: int) -> _FittedEnsemble:
        half = dataset.select_images(np.flatnonzero(parities == parity))
        half_progress = progress.add_suffix(f"half {parity + 1}")
        return _fit_ensemble(
            half, seeds[parity], survival_factor, dense_tree_count, config, half_progress
        )

    halves = map_threads(fit_half, range(half_count), dataset.n_jobs)
    combined = _FittedEnsemble(
        _average_ensembles([half.ensemble for half in halves]),
        np.vstack([half.positives for half in halves]),
        np.vstack([half.random_negatives for half in halves]),
    )
    *by_parity, mean = (
        calibrate_cascade(*fitted, survival_factor, config.max_miss_rate)
        for fitted in (*halves, combined)
    )
    return ProposalCascades(by_parity, mean)
