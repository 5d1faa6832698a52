"""The number, size and context of the heads' regions of interest (RoIs), from the ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skbof._core.types import IntArray
from skbof.boxes import Boxes
from skbof.detection._box_ops import ScoredBoxes, compute_box_centers, compute_box_sizes
from skbof.detection._multistage.config import RoIConfig
from skbof.detection._multistage.proposal_filter import ProposalFilter
from skbof.detection._validation import select_positive_xyxy

ROI_SIZE_MULTIPLE = 8


class RoIBudget(NamedTuple):
    """The RoI settings for one training set."""

    has_large_objects: bool
    crowded_object_count: float  # The number of objects in a crowded training image.
    reference_area: float  # The area of a large training image, or of its sampled region.
    context_factor: float
    objectness_filter: ProposalFilter
    objectness_roi_size: int
    classification_filter: ProposalFilter
    classification_roi_size: int
    refinement_count: int

    def increase_objectness_rois(self, config: RoIConfig) -> RoIBudget:
        """Return a budget with more and smaller RoIs for the objectness head."""
        roi_count = max(self.objectness_filter.post_nms_top_k, config.coarse_objectness_roi_count)
        return self._replace(
            objectness_filter=self.objectness_filter._replace(post_nms_top_k=roi_count),
            objectness_roi_size=config.coarse_objectness_roi_size,
        )


def sample_region(
    proposals: ScoredBoxes, gt_boxes: Boxes, max_object_count: int, rng: np.random.Generator
) -> ScoredBoxes:
    """Return the proposals in a random square that contains ``max_object_count`` objects.

    This bounds the training rows of one image. Unlike the top scores, a region keeps the
    proportion of objects to background.
    """
    if len(gt_boxes) <= max_object_count:
        return proposals
    gt_centers = compute_box_centers(gt_boxes.xyxy)
    center = rng.choice(gt_centers)
    radius = np.sort(np.abs(gt_centers - center).max(axis=1))[max_object_count - 1]
    distances = np.abs(compute_box_centers(proposals.boxes) - center).max(axis=1)
    return proposals[distances <= radius]


def _compute_reference_area(
    object_counts: list[int], image_shapes: IntArray, config: RoIConfig
) -> float:
    region_objects = config.max_region_objects
    areas = image_shapes.prod(axis=1) * region_objects / np.maximum(object_counts, region_objects)
    return float(np.quantile(areas, config.image_quantile))


def _interpolate_range(interval: tuple[float, float], fraction: float) -> float:
    start, stop = interval
    return start + fraction * (stop - start)


def fit_roi_budget(
    gt_boxes: Sequence[Boxes], image_shapes: IntArray, config: RoIConfig
) -> RoIBudget:
    """Trade the number of RoIs against their size, by the number and median size of the objects."""
    sizes_by_image = [*map(compute_box_sizes, select_positive_xyxy(gt_boxes))]
    box_sizes = np.hstack(sizes_by_image)
    image_sizes = np.sqrt(image_shapes.prod(axis=1)).repeat([*map(len, sizes_by_image)])
    relative_size = np.median(box_sizes / image_sizes)
    has_large_objects = bool(relative_size >= config.min_large_relative_size)
    context_factor = float(
        np.interp(relative_size, config.context_relative_sizes, config.context_factors)
    )
    object_counts = [*map(len, gt_boxes)]
    crowded_count = max(float(np.quantile(object_counts, config.image_quantile)), 1)

    # The budget is the sum of the sizes of the classification head's RoIs.
    large_roi_count = config.large_roi_count - config.occupancy_map_cost * has_large_objects
    size_budget = large_roi_count * config.max_roi_size
    native_size = context_factor * np.median(box_sizes)
    native_size = np.clip(native_size, config.min_roi_size, config.max_roi_size)
    preferred_count = max(size_budget / native_size, config.sparse_rois_per_object * crowded_count)
    min_roi_count = min(preferred_count, config.small_roi_count)
    required_count = config.rois_per_object * crowded_count
    roi_count = int(np.clip(required_count, min_roi_count, config.max_roi_count))
    roi_size = np.clip(size_budget / roi_count, config.min_roi_size, native_size)

    # 0 if the objects need all RoIs, and 1 if a single object has them all.
    log_range = np.log([config.rois_per_object, large_roi_count])
    sparsity = float(np.interp(np.log(roi_count / crowded_count), log_range, [0, 1]))
    return RoIBudget(
        has_large_objects=has_large_objects,
        crowded_object_count=crowded_count,
        reference_area=_compute_reference_area(object_counts, image_shapes, config),
        context_factor=context_factor,
        objectness_filter=ProposalFilter(
            int(config.objectness_roi_factor * roi_count),
            _interpolate_range(config.objectness_nms_range, sparsity),
        ),
        objectness_roi_size=config.objectness_roi_size,
        classification_filter=ProposalFilter(
            roi_count, _interpolate_range(config.classification_nms_range, sparsity)
        ),
        classification_roi_size=ROI_SIZE_MULTIPLE * round(roi_size / ROI_SIZE_MULTIPLE),
        refinement_count=round(sparsity * config.max_refinement_count),
    )
