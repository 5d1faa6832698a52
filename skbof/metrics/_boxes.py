"""IoU, non-maximum suppression and average precision of bounding boxes.

A box is ``(x0, y0, x1, y1)``, with integer coordinates on pixel edges.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import UndefinedMetricWarning

from skbof._core.checks import as_tuple, check_fraction, check_option, check_output_size
from skbof._core.jit import as_readonly_contiguous
from skbof._core.parallel import make_slices
from skbof._core.types import BoolArray, Float64Array, IntArray
from skbof.boxes import DEFAULT_LABEL, Boxes, as_boxes, check_boxes
from skbof.metrics._overlap import (
    build_rtree,
    fill_best_matches,
    fill_iou,
    fill_overlapping_pairs,
    suppress_overlapping_boxes,
)

type Label = str | int | float
type BoxesByImage = Iterable[Boxes | ArrayLike]
type IouThresholds = float | Sequence[float] | np.ndarray

# Limits the duration of a kernel call, because KeyboardInterrupt is raised only between calls.
BOXES_PER_CALL = 1024


def find_overlapping_pairs(
    first: np.ndarray, second: np.ndarray, min_iou: float
) -> tuple[IntArray, IntArray, Float64Array]:
    """Return ``(i, j, iou)`` for the validated boxes with a positive IoU of at least ``min_iou``.

    Pairs are sorted by ``i``, then ``j``. The run time scales with the number of boxes and of
    returned pairs.
    """
    tree = build_rtree(as_readonly_contiguous(second, np.float64))
    queries = as_readonly_contiguous(first, np.float64)
    buffer = np.empty((2 * len(second) + BOXES_PER_CALL, 3))
    blocks = [buffer[:0]]
    start = 0
    while start < len(queries):
        start, row_count = fill_overlapping_pairs(*tree, queries, start, float(min_iou), buffer)
        blocks.append(buffer[:row_count].copy())
    i, j, iou = np.concatenate(blocks).T
    order = np.lexsort((j, i))
    return i[order].astype(np.intp), j[order].astype(np.intp), iou[order]


def box_iou(first: ArrayLike, second: ArrayLike) -> Float64Array:
    """Compute the pairwise intersection over union (IoU) of two sets of bounding boxes.

    Parameters
    ----------
    first : array-like of shape (n, 4)
        Boxes ``(x0, y0, x1, y1)``. The area of a box is ``(x1 - x0) * (y1 - y0)``.
    second : array-like of shape (m, 4)
        Boxes in the same format.

    Returns
    -------
    iou : ndarray of shape (n, m)
        From 0 to 1. A box of zero area has an IoU of 0 with every box.

    Examples
    --------
    >>> from skbof.metrics import box_iou
    >>> box_iou([[0, 0, 4, 4]], [[0, 0, 4, 2], [4, 0, 8, 4]])
    array([[0.5, 0. ]])
    """
    first = as_readonly_contiguous(check_boxes(first, "first"))
    second = as_readonly_contiguous(check_boxes(second, "second"))
    check_output_size((len(first), len(second)), 8, "Compare fewer boxes per call.")
    iou = np.empty((len(first), len(second)))
    for rows in make_slices(len(first), BOXES_PER_CALL):
        fill_iou(first[rows], second, iou[rows])
    return iou


def non_max_suppression(
    boxes: ArrayLike, scores: ArrayLike, *, threshold: float = 0.5, overlap: str = "union"
) -> IntArray:
    """Apply greedy non-maximum suppression (NMS) to bounding boxes.

    In order of descending score, each box is discarded if it overlaps a box that was kept.

    Parameters
    ----------
    boxes : array-like of shape (k, 4)
        Boxes ``(x0, y0, x1, y1)``.
    scores : array-like of shape (k,)
        Higher is better. Ties go to the lower index.
    threshold : float, default=0.5
        The maximum overlap of two kept boxes.
    overlap : {"union", "smaller"}, default="union"
        The area that the intersection is divided by. "smaller", the area of the smaller box, also
        suppresses a box that contains a higher-scoring one, or is contained in it.

    Returns
    -------
    indices : ndarray of int
        Indices of the kept boxes, by descending score.

    Examples
    --------
    >>> from skbof.metrics import non_max_suppression
    >>> boxes = [[0, 0, 10, 10], [1, 0, 11, 10], [2, 2, 5, 5]]
    >>> non_max_suppression(boxes, [0.8, 0.9, 0.7])
    array([1, 2])
    >>> non_max_suppression(boxes, [0.8, 0.9, 0.7], overlap="smaller")
    array([1])
    """
    boxes = check_boxes(boxes, "boxes")
    scores = np.asarray(scores, np.float64)
    if scores.shape != (len(boxes),):
        raise ValueError(
            f"scores must have shape ({len(boxes)},), one per box, but has shape {scores.shape}."
        )
    if np.isnan(scores).any():
        raise ValueError(f"scores contains NaN at index {np.isnan(scores).argmax()}.")
    threshold = check_fraction("threshold", threshold)
    use_min_area = check_option("overlap", overlap, ("union", "smaller")) == "smaller"
    order = np.argsort(-scores, kind="stable")
    sorted_boxes = as_readonly_contiguous(boxes[order])
    keep_mask = np.ones(len(order), bool)
    tree = build_rtree(sorted_boxes)
    for rows in make_slices(len(order), BOXES_PER_CALL):
        suppress_overlapping_boxes(
            *tree, sorted_boxes, rows.start, rows.stop, threshold, use_min_area, keep_mask
        )
    return order[keep_mask]


class PrecisionRecallCurve(NamedTuple):
    """The precision and recall of one class at each distinct score threshold, descending."""

    precision: Float64Array
    recall: Float64Array
    thresholds: Float64Array

    def compute_average_precision(self) -> float:
        """Return the area under the curve, with all-point interpolation of the precision."""
        interpolated_precision = np.maximum.accumulate(self.precision[::-1])[::-1]
        return float(interpolated_precision @ np.diff(self.recall, prepend=0))


def _collect_labels(boxes_by_image: BoxesByImage) -> set[Label]:
    """Return the labels of all the `Boxes`. Plain arrays have none."""
    return {
        label
        for image_boxes in boxes_by_image
        if isinstance(image_boxes, Boxes)
        for label in image_boxes.labels.tolist()
    }


def _check_evaluation_input(
    boxes: BoxesByImage, detections: BoxesByImage
) -> tuple[list[Boxes], list[Boxes]]:
    """Return the ground truth and the detections as `Boxes`. Plain arrays get the only label."""
    if isinstance(boxes, Boxes) or isinstance(detections, Boxes):
        raise ValueError(
            "boxes and detections must be lists with one item per image. For a single image, pass "
            "[boxes] and [detections]."
        )
    boxes = list(boxes)
    detections = list(detections)
    if len(boxes) != len(detections):
        raise ValueError(
            f"Got boxes for {len(boxes)} images, but detections for {len(detections)}."
        )
    labels = _collect_labels(boxes + detections)
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(
            "The labels of boxes and detections mix strings and numbers. Use one type for all."
        )
    default_label = next(iter(labels)) if len(labels) == 1 else DEFAULT_LABEL
    gt_by_image = [
        as_boxes(item, f"boxes[{index}]", label=default_label) for index, item in enumerate(boxes)
    ]
    detections_by_image = [
        as_boxes(item, f"detections[{index}]", scored=True, label=default_label)
        for index, item in enumerate(detections)
    ]
    if labels and _collect_labels(gt_by_image + detections_by_image) != labels:
        raise ValueError(
            f"There are {len(labels)} classes, but some boxes are plain arrays, which have no "
            "labels. Pass Boxes(xyxy, labels, scores)."
        )
    return gt_by_image, detections_by_image


def match_detections(
    gt_boxes: Boxes, detections: Boxes, min_iou: float
) -> tuple[BoolArray, BoolArray]:
    """Return the masks of one image's true positives and of its ignored detections.

    ``detections`` must be sorted by descending score. `average_precision` documents the rule.
    """
    is_true_positive = np.zeros(len(detections), bool)
    is_ignored = np.zeros(len(detections), bool)
    if not len(gt_boxes) or not len(detections):
        return is_true_positive, is_ignored
    labels = np.concatenate([gt_boxes.labels, detections.labels])
    _, class_indices = np.unique(labels, return_inverse=True)
    gt_classes = class_indices[: len(gt_boxes)]
    classes = class_indices[len(gt_boxes) :]
    boxes = as_readonly_contiguous(detections.xyxy)

    def find_matches(gt_mask: BoolArray, *, is_crowd: bool) -> IntArray:
        """Return the index of each detection's best match among ``gt_boxes[gt_mask]``, or -1."""
        matches = np.full(len(boxes), -1, np.intp)
        if gt_mask.any():
            tree = build_rtree(gt_boxes.xyxy[gt_mask])
            tree_classes = gt_classes[gt_mask]
            for rows in make_slices(len(boxes), BOXES_PER_CALL):
                fill_best_matches(
                    *tree,
                    tree_classes,
                    boxes[rows],
                    classes[rows],
                    float(min_iou),
                    is_crowd,
                    matches[rows],
                )
        return matches

    gt_matches = find_matches(~gt_boxes.ignore, is_crowd=False)
    gt_indices, first_detection_indices = np.unique(gt_matches, return_index=True)
    is_true_positive[first_detection_indices[gt_indices >= 0]] = True
    is_ignored |= find_matches(gt_boxes.ignore & ~gt_boxes.crowd, is_crowd=False) >= 0
    is_ignored |= find_matches(gt_boxes.crowd, is_crowd=True) >= 0
    return is_true_positive, is_ignored & ~is_true_positive


def compute_precision_recall(
    boxes: BoxesByImage, detections: BoxesByImage, *, min_iou: float = 0.5
) -> dict[Label, PrecisionRecallCurve]:
    """Compute the precision and recall of object detections at each score threshold, by class.

    Detections are matched to the ground truth by the rule of :func:`average_precision`.

    Parameters
    ----------
    boxes : sequence of Boxes or of array-like of shape (k, 4)
        The ground-truth boxes ``(x0, y0, x1, y1)`` of each image.
    detections : sequence of Boxes or of array-like of shape (m, 5)
        The detected boxes of each image, with their scores. For complete curves, detect with the
        lowest score threshold.
    min_iou : float, default=0.5
        The minimum intersection over union of a true positive.

    Returns
    -------
    curves : dict from class to (precision, recall, thresholds)
        A named tuple of three arrays of equal length for each class that has ground-truth boxes,
        sorted by label. ``thresholds`` holds the class's distinct scores, descending, and element
        ``i`` of the others is for the detections that score at least ``thresholds[i]``. Precision
        is not interpolated. A class without detections has empty arrays.

    Examples
    --------
    >>> from skbof import Boxes
    >>> from skbof.metrics import compute_precision_recall
    >>> gt_boxes = Boxes([[0, 0, 10, 10], [20, 0, 30, 10]], "cat")
    >>> detections = Boxes([[1, 0, 11, 10], [40, 0, 50, 10]], "cat", [0.9, 0.6])
    >>> precision, recall, thresholds = compute_precision_recall([gt_boxes], [detections])["cat"]
    >>> precision, recall, thresholds
    (array([1. , 0.5]), array([0.5, 0.5]), array([0.9, 0.6]))
    """
    min_iou = check_fraction("min_iou", min_iou)
    gt_by_image, detections_by_image = _check_evaluation_input(boxes, detections)
    _warn_if_disjoint_labels(gt_by_image, detections_by_image)
    return _compute_curves(gt_by_image, detections_by_image, min_iou)


def _warn_if_disjoint_labels(gt_by_image: list[Boxes], detections_by_image: list[Boxes]) -> None:
    gt_labels = _collect_labels(gt_by_image)
    detection_labels = _collect_labels(detections_by_image)
    has_ground_truth = any(not gt_boxes.ignore.all() for gt_boxes in gt_by_image)
    if has_ground_truth and detection_labels and gt_labels.isdisjoint(detection_labels):
        warnings.warn(
            f"No detection can be a true positive: boxes has the labels {sorted(gt_labels)}, and "
            f"detections has {sorted(detection_labels)}. Use identical labels for the same class.",
            skip_file_prefixes=(str(Path(__file__).parents[1]),),
        )


def _compute_curves(
    gt_by_image: list[Boxes], detections_by_image: list[Boxes], min_iou: float
) -> dict[Label, PrecisionRecallCurve]:
    """Implement `compute_precision_recall` for validated input."""
    gt_counts: Counter[Label] = Counter()
    outcomes_by_label: dict[Label, list[tuple[float, bool]]] = defaultdict(list)
    for gt_boxes, detections in zip(gt_by_image, detections_by_image, strict=True):
        gt_counts.update(gt_boxes.labels[~gt_boxes.ignore].tolist())
        if detections.scores is None or not len(detections):
            continue
        order = np.argsort(-detections.scores, kind="stable")
        is_true_positive, is_ignored = match_detections(gt_boxes, detections[order], min_iou)
        evaluated_indices = order[~is_ignored]
        for label, score, is_match in zip(
            detections.labels[evaluated_indices].tolist(),
            detections.scores[evaluated_indices].tolist(),
            is_true_positive[~is_ignored].tolist(),
            strict=True,
        ):
            outcomes_by_label[label].append((score, is_match))
    curves = {}
    for label in sorted(gt_counts):
        scores, true_positives = np.reshape(outcomes_by_label[label], (-1, 2)).T
        negated_thresholds, ranks = np.unique(-scores, return_inverse=True)
        true_positive_counts = np.bincount(ranks, true_positives).cumsum()
        detection_counts = np.bincount(ranks).cumsum()
        curves[label] = PrecisionRecallCurve(
            precision=true_positive_counts / detection_counts,
            recall=true_positive_counts / gt_counts[label],
            thresholds=-negated_thresholds,
        )
    return curves


def _check_iou_thresholds(min_iou: IouThresholds) -> list[float]:
    """Return ``min_iou`` as a non-empty list of numbers from 0 to 1."""
    if not np.iterable(min_iou):
        return [check_fraction("min_iou", min_iou)]
    if not (thresholds := as_tuple(min_iou)):
        raise ValueError(
            "min_iou must be a number from 0 to 1, or a non-empty list, tuple or array of them, "
            f"but is {min_iou!r}."
        )
    return [check_fraction(f"min_iou[{index}]", value) for index, value in enumerate(thresholds)]


@overload
def average_precision(
    boxes: BoxesByImage,
    detections: BoxesByImage,
    *,
    min_iou: IouThresholds = ...,
    average: Literal["macro"] = ...,
) -> float: ...
@overload
def average_precision(
    boxes: BoxesByImage, detections: BoxesByImage, *, min_iou: IouThresholds = ..., average: None
) -> dict[Label, float]: ...
def average_precision(
    boxes: BoxesByImage,
    detections: BoxesByImage,
    *,
    min_iou: IouThresholds = 0.5,
    average: Literal["macro"] | None = "macro",
) -> float | dict[Label, float]:
    """Compute the average precision (AP) of object detections, by the PASCAL VOC rule.

    A detection is assigned to the ground-truth box of its class, not marked ``ignore``, with the
    highest IoU, if that is at least ``min_iou``. It is a true positive if no higher-scoring
    detection is assigned to that box. Any other detection is excluded if it matches an ignored box
    of its class: with an IoU of at least ``min_iou``, or for a ``crowd`` region with at least that
    fraction of its own area inside. The remaining detections are false positives.

    AP is the area under the precision-recall curve, where the precision at each recall is the
    maximum at that or any higher recall. Detections with equal scores share one threshold.

    Parameters
    ----------
    boxes : sequence of Boxes or of array-like of shape (k, 4)
        The ground-truth boxes ``(x0, y0, x1, y1)`` of each image.
    detections : sequence of Boxes or of array-like of shape (m, 5)
        The detected boxes of each image, with their scores. Plain arrays, such as those of
        `HOGDetector.detect`, have no labels, so they are valid only with a single class.
    min_iou : float or sequence of float, default=0.5
        The minimum intersection over union of a true positive. With a sequence, such as
        ``np.linspace(0.5, 0.95, 10)``, the AP of each class is the mean over those thresholds.
    average : "macro" or None, default="macro"
        "macro" returns the mean over the classes that have ground-truth boxes (mAP), and None
        returns the AP of each.

    Returns
    -------
    average_precision : float, or dict from class to float
        From 0 to 1. Without ground-truth boxes it is 0, or an empty dict, with a warning. There is
        also a warning if the detections and the ground truth have no label in common.

    Examples
    --------
    >>> from skbof.metrics import average_precision
    >>> boxes = [[[0, 0, 10, 10]], []]
    >>> detections = [[[1, 0, 11, 10, 0.7]], [[5, 5, 9, 9, 0.9]]]
    >>> average_precision(boxes, detections)
    0.5
    >>> average_precision(boxes, detections, min_iou=[0.5, 0.9])
    0.25
    >>> from skbof import Boxes
    >>> gt_boxes = Boxes([[0, 0, 10, 10], [20, 0, 30, 10]], ["cat", "dog"])
    >>> average_precision([gt_boxes], [Boxes(gt_boxes.xyxy, "cat", [0.9, 0.4])], average=None)
    {'cat': 1.0, 'dog': 0.0}
    """
    average = check_option("average", average, ("macro", None))
    iou_thresholds = _check_iou_thresholds(min_iou)
    gt_by_image, detections_by_image = _check_evaluation_input(boxes, detections)
    _warn_if_disjoint_labels(gt_by_image, detections_by_image)
    ap_sums: dict[Label, float] = defaultdict(float)
    for threshold in iou_thresholds:
        for label, curve in _compute_curves(gt_by_image, detections_by_image, threshold).items():
            ap_sums[label] += curve.compute_average_precision()
    ap_by_label = {label: ap_sum / len(iou_thresholds) for label, ap_sum in ap_sums.items()}
    if not ap_by_label:
        message = "Average precision is undefined without ground-truth boxes, and is set to 0."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
    if average is None:
        return ap_by_label
    return sum(ap_by_label.values()) / max(len(ap_by_label), 1)
