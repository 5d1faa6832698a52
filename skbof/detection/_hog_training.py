"""The window, flip augmentation and intercept that `HOGDetector` derives from its training set.

The constants affect training only. They start from values that were tuned on test sets of cars and
of pedestrians.
"""

import math

import numpy as np

from skbof._core.progress import Progress
from skbof._core.types import Float32Array, Float64Array, IntArray, Shape
from skbof._images.batch import ImageBatch
from skbof._images.estimator import check_resize
from skbof.boxes import Boxes
from skbof.classify import LinearSVM
from skbof.detection._augmentation import has_consistent_orientation
from skbof.detection._box_ops import compute_box_centers, compute_box_heights, compute_box_shapes
from skbof.detection._sliding_window.negative_mining import NegativeSampler
from skbof.detection._sliding_window.pyramid import ScaleRange
from skbof.detection._sliding_window.scorers import compute_decision_scores, make_scorer
from skbof.detection._sliding_window.training import fit_with_hard_negatives
from skbof.detection._sliding_window.window import Window

SMALL_HEIGHT_QUANTILE = 0.1  # The height of a small box that is not an outlier.
# Bounds on the sides of an automatic window, in pixels. The short side must span a few cells.
MIN_LONG_SIDE = 32
MAX_LONG_SIDE = 100
MIN_SHORT_SIDE = 16
CELLS_PER_WINDOW_HEIGHT = 16
MIN_CELL_SIZE = 4
MAX_WINDOW_FEATURES = 2**16
# The box of a positive crop covers this fraction of its area, and is this close to its centre.
MIN_CROP_COVERAGE = 0.2
MAX_CROP_CENTER_OFFSET = 0.1
BOUNDARY_QUANTILE = 0.1  # Selects the positive and the negative that `adjust_intercept` uses.
# The threshold for a flipped object, from 0 at the median score of flipped boxes to 1 at that of
# unflipped ones.
FLIPPED_SCORE_FRACTION = 0.4
# More unlabelled flipped objects than this fraction of the boxes are not annotation errors.
MAX_UNLABELED_FLIP_FRACTION = 0.1


def make_default_svm() -> LinearSVM:
    """Return a soft-margin SVM as in Dalal and Triggs (2005), with a weakly penalised intercept."""
    return LinearSVM(C=0.01, intercept_scaling=10)


def compute_small_height(boxes: Float64Array) -> float:
    """Return the `SMALL_HEIGHT_QUANTILE` of the box heights."""
    return float(np.quantile(compute_box_heights(boxes), SMALL_HEIGHT_QUANTILE))


def select_window_shape(boxes: Float64Array) -> tuple[Shape, float]:
    """Return a window shape that needs few boxes to be upscaled, and the objects' aspect ratio.

    The window has the boxes' median aspect ratio, unless its short side would be too short for
    HOG. Objects are then scaled anisotropically.
    """
    heights, widths = compute_box_shapes(boxes).T
    aspect_ratio = float(np.median(widths / heights))
    shape = np.array([1, aspect_ratio]) * compute_small_height(boxes)
    min_long_side = max(MIN_LONG_SIDE, MIN_SHORT_SIDE * max(aspect_ratio, 1 / aspect_ratio))
    long_side = min(max(shape.max(), min_long_side), MAX_LONG_SIDE)
    shape *= long_side / shape.max()
    height = round(shape[0])
    width = round(shape[1])
    if min(height, width) >= MIN_SHORT_SIDE:
        return (height, width), width / height
    return (max(height, MIN_SHORT_SIDE), max(width, MIN_SHORT_SIDE)), aspect_ratio


def select_cell_size(window_height: int) -> int:
    """Return the side of a HOG cell, in pixels."""
    return max(round(window_height / CELLS_PER_WINDOW_HEIGHT), MIN_CELL_SIZE)


def check_window(window: Window) -> None:
    """Raise ``ValueError`` for a window whose training set would not fit in memory."""
    if (feature_count := math.prod(window.feature_shape)) > MAX_WINDOW_FEATURES:
        raise ValueError(
            f"window_shape={window.shape} gives {feature_count:,} features; the limit is "
            f"{MAX_WINDOW_FEATURES:,}. Use a smaller window_shape, or a hog with larger cells."
        )
    check_resize("window_shape, with its margin,", window.outer_shape)


def is_crop_dataset(image_shapes: IntArray, boxes_by_image: list[Float64Array]) -> bool:
    """Return whether each object is a centred crop, whose size is unrelated to test images."""
    if max(map(len, boxes_by_image)) > 1:
        return False
    crop_shapes = image_shapes[[len(boxes) == 1 for boxes in boxes_by_image]]
    boxes = np.concatenate(boxes_by_image)
    center_offsets = np.abs(compute_box_centers(boxes)[:, ::-1] / crop_shapes - 0.5).max(axis=1)
    coverages = (compute_box_shapes(boxes) / crop_shapes).prod(axis=1)
    is_crop = (center_offsets <= MAX_CROP_CENTER_OFFSET) & (coverages >= MIN_CROP_COVERAGE)
    return bool(is_crop.all())


def has_unlabeled_flipped_objects(
    images: ImageBatch,
    gt_boxes: list[Boxes],
    scale_range: ScaleRange,
    flip_pairs: Float32Array,
    seed: int,
    n_jobs: int | None,
    progress: Progress,
) -> bool:
    """Return whether the images contain horizontal flips of the object that have no box.

    An SVM is trained without flips, with one mining round, and is run on the flipped images, where
    such objects have the orientation that it detects. ``flip_pairs`` is as in
    `has_consistent_orientation`.
    """
    if not has_consistent_orientation(flip_pairs):
        return False
    positives, flipped_positives = flip_pairs.swapaxes(0, 1)
    sampler = NegativeSampler(images, gt_boxes, scale_range, flip_probability=0)
    svm, _ = fit_with_hard_negatives(
        make_default_svm(), positives, sampler, [seed, seed], n_jobs, progress
    )
    flipped_sampler = NegativeSampler(images, gt_boxes, scale_range, flip_probability=1)
    scorer = make_scorer(svm, scale_range.window.feature_shape)
    negatives = flipped_sampler.sample_windows(scorer, seed, n_jobs, progress)
    positive_score = np.median(compute_decision_scores(svm, positives))
    flipped_score = np.median(compute_decision_scores(svm, flipped_positives))
    threshold = flipped_score + FLIPPED_SCORE_FRACTION * (positive_score - flipped_score)
    # The extra first row keeps the input valid when there are no negatives.
    scores = compute_decision_scores(svm, np.vstack([flipped_positives[0], *negatives]))[1:]
    return bool(np.sum(scores > threshold) > MAX_UNLABELED_FLIP_FRACTION * len(flip_pairs))


def adjust_intercept(
    svm: LinearSVM, positives: Float32Array, negatives: Float32Array, box_count: int
) -> None:
    """Move the decision boundary between the low-scoring positives and the hardest negatives.

    A few positives among thousands of negatives would otherwise all score below 0. With a large
    ``box_count`` the boundary is the midpoint. With a small one it is nearer the negatives: the
    SVM overfits those boxes, and unseen objects score far below them.
    """
    positive_scores = np.sort(compute_decision_scores(svm, positives))
    negative_scores = np.sort(compute_decision_scores(svm, negatives))
    rank = int(BOUNDARY_QUANTILE * min(len(positives), len(negatives)))
    weight = 0.5 * (box_count - 0.5) / (box_count + 2)
    svm.intercept_ -= weight * positive_scores[rank] + (1 - weight) * negative_scores[-1 - rank]
