"""Average precision with ignored boxes, crowd regions and dense overlaps."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from skbof import Boxes
from skbof.metrics import average_precision
from skbof.metrics._boxes import match_detections

OBJECT = [0, 0, 10, 10]
REGION = [20, 0, 120, 100]


@pytest.mark.parametrize(
    ("label", "flag", "expected"),
    [("a", "crowd", 1), ("a", "ignore", 1 / 3), ("b", "crowd", 1 / 3)],
)
def test_average_precision_excludes_detections_only_inside_same_class_crowd(label, flag, expected):
    gt_boxes = Boxes([OBJECT, REGION], ["a", label], **{flag: [False, True]})
    detections = Boxes([[30, 10, 40, 20], [15, 50, 25, 60], OBJECT], "a", [3, 2, 1])
    assert average_precision([gt_boxes], [detections]) == pytest.approx(expected)


@pytest.mark.parametrize("flag", ["ignore", "crowd"])
@pytest.mark.parametrize("non_ignored_box", [OBJECT, [0, 0, 10, 8]])
def test_average_precision_matches_non_ignored_box_first(flag, non_ignored_box):
    gt_boxes = Boxes([OBJECT, non_ignored_box], **{flag: [True, False]})
    assert average_precision([gt_boxes], [Boxes([OBJECT], scores=1)]) == 1


def test_average_precision_uses_linear_memory_for_overlapping_boxes():
    boxes = np.random.default_rng(0).random((3000, 4)) + np.array([0, 0, 100, 100])
    detections = Boxes(boxes, scores=1)
    average_precision([boxes[:2]], [detections[:2]])  # Compile.
    tracemalloc.start()
    try:
        assert average_precision([boxes], [detections]) == 1
        assert tracemalloc.get_traced_memory()[1] < 1000 * len(boxes)
    finally:
        tracemalloc.stop()


def make_coco(boxes):
    dataset = COCO()
    scores = np.ones(len(boxes)) if boxes.scores is None else boxes.scores
    dataset.dataset = {
        "images": [{"id": 1}],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": [
            {
                "id": index + 1,
                "image_id": 1,
                "category_id": int(boxes.labels[index]),
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": (x1 - x0) * (y1 - y0),
                "iscrowd": int(boxes.crowd[index]),
                "score": scores[index],
            }
            for index, (x0, y0, x1, y1) in enumerate(boxes.xyxy.tolist())
        ],
    }
    dataset.createIndex()
    return dataset


@pytest.mark.kernels
@pytest.mark.parametrize("min_iou", [0.5, 0.75])
@pytest.mark.parametrize("seed", range(10))
def test_match_detections_equals_pycocotools_with_crowds(seed, min_iou):
    rng = np.random.default_rng(seed)
    # Objects are disjoint: where a detection matches two, the VOC and COCO rules differ by design.
    corners = 30 * np.indices((4, 4)).reshape(2, -1).T
    objects = np.hstack([corners, corners + rng.integers(10, 20, corners.shape)])
    corners = rng.integers(80, size=(5, 2))
    crowds = np.hstack([corners, corners + rng.integers(20, 60, corners.shape)])
    gt_boxes = Boxes(
        np.vstack([objects, crowds]), rng.integers(1, 3, 21), crowd=np.arange(21) >= 16
    )
    corners = rng.integers(120, size=(60, 2))
    background = np.hstack([corners, corners + rng.integers(1, 40, corners.shape)])
    jittered = objects.repeat(5, axis=0) + rng.integers(-2, 3, (80, 4))
    boxes = rng.permutation(np.vstack([background, jittered]))
    detections = Boxes(boxes, rng.integers(1, 3, len(boxes)), -np.arange(len(boxes)))

    evaluator = COCOeval(make_coco(gt_boxes), make_coco(detections), "bbox")
    evaluator.params.iouThrs = np.array([min_iou])
    evaluator.params.areaRng = [[0, np.inf]]
    evaluator.params.maxDets = [len(boxes)]
    evaluator.evaluate()
    expected_true_positives, expected_ignored = np.zeros((2, len(boxes)), bool)
    for result in evaluator.evalImgs:
        indices = np.array(result["dtIds"]) - 1
        expected_ignored[indices] = result["dtIgnore"][0]
        expected_true_positives[indices] = (result["dtMatches"][0] > 0) & ~result["dtIgnore"][0]

    is_true_positive, is_ignored = match_detections(gt_boxes, detections, min_iou)
    assert expected_ignored.any()
    assert_array_equal(is_ignored, expected_ignored)
    assert_array_equal(is_true_positive, expected_true_positives)
