import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import precision_recall_curve

from skbof import Boxes
from skbof.metrics import average_precision, box_iou, compute_precision_recall, non_max_suppression
from skbof.metrics._boxes import find_overlapping_pairs

BOX_A = [0, 0, 10, 10]
BOX_B = [20, 0, 30, 10]
BOX_C = [0, 20, 10, 30]
DISJOINT_BOX = [50, 50, 60, 60]


def make_random_boxes(rng, count, extent=12):
    corners = rng.integers(extent, size=(count, 2))
    return np.hstack([corners, corners + rng.integers(8, size=(count, 2))])


def test_box_iou_equals_known_values():
    boxes = [BOX_A, [5, 0, 15, 10], [2, 2, 7, 6], [10, 0, 20, 10], [3, 3, 3, 3]]
    assert_allclose(box_iou([BOX_A], boxes), [[1, 50 / 150, 20 / 100, 0, 0]])


@pytest.mark.kernels
@pytest.mark.parametrize("counts", [(0, 0), (0, 3), (3, 0), (1, 1), (9, 14), (1100, 2)])
def test_box_iou_equals_pixel_count_ratio(counts):
    rng = np.random.default_rng(0)
    first, second = (make_random_boxes(rng, count) for count in counts)
    y, x = np.indices((20, 20)).reshape(2, -1, 1)
    first_masks, second_masks = (
        (x >= x0) & (x < x1) & (y >= y0) & (y < y1) for x0, y0, x1, y1 in (first.T, second.T)
    )
    intersection = first_masks[..., None] & second_masks[:, None]
    union = first_masks[..., None] | second_masks[:, None]
    assert_allclose(box_iou(first, second), intersection.sum(0) / np.maximum(union.sum(0), 1))


def test_nms_ignores_overlap_with_suppressed_boxes():
    boxes = [[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]]  # IoU 7/13 to the next, then 4/16.
    assert_array_equal(non_max_suppression(boxes, [3, 2, 1]), [0, 2])
    assert_array_equal(non_max_suppression(boxes, [2, 3, 1]), [1])
    assert_array_equal(non_max_suppression(boxes, [1, 1, 1], threshold=7 / 13), [0, 1, 2])
    assert non_max_suppression([], []).shape == (0,)


def test_nms_overlap_smaller_suppresses_nested_box():
    nested_boxes = [BOX_A, [2, 2, 5, 5]]
    assert_array_equal(non_max_suppression(nested_boxes, [1, 2]), [1, 0])
    assert_array_equal(non_max_suppression(nested_boxes, [1, 2], overlap="smaller"), [1])


def make_multiscale_boxes(rng, count):
    """Return boxes with sides of 0 to 256, at integer coordinates so that overlaps often tie."""
    corners = rng.integers(-100, 100, size=(count, 2))
    sides = 2 ** rng.uniform(-1, 7, (count, 1)) * rng.uniform(1, 2, (count, 2))
    return np.hstack([corners, corners + np.floor(sides)])


def compute_overlaps(first, second, overlap="union"):
    """Return the pairwise overlaps, computed by broadcasting."""
    first = first[:, None]
    second = second[None]
    top_left = np.maximum(first[..., :2], second[..., :2])
    bottom_right = np.minimum(first[..., 2:], second[..., 2:])
    intersection = (bottom_right - top_left).clip(0).prod(axis=2)
    first_areas = (first[..., 2:] - first[..., :2]).prod(axis=2)
    second_areas = (second[..., 2:] - second[..., :2]).prod(axis=2)
    if overlap == "union":
        denominator = first_areas + second_areas - intersection
    else:
        denominator = np.minimum(first_areas, second_areas)
    return intersection / np.maximum(denominator, 1e-300)


@pytest.mark.kernels
@pytest.mark.parametrize("overlap", ["union", "smaller"])
@pytest.mark.parametrize("threshold", [0, 0.25, 0.5, 1])
def test_nms_satisfies_greedy_definition(overlap, threshold):
    rng = np.random.default_rng(0)
    boxes = make_multiscale_boxes(rng, 1100)
    scores = rng.random(1100)
    kept_indices = non_max_suppression(boxes, scores, threshold=threshold, overlap=overlap)
    is_suppressed_by = (compute_overlaps(boxes, boxes[kept_indices], overlap) > threshold) & (
        scores[:, None] < scores[kept_indices]
    )
    assert_array_equal(np.flatnonzero(~is_suppressed_by.any(axis=1)), np.sort(kept_indices))
    assert (np.diff(scores[kept_indices]) < 0).all()


@pytest.mark.kernels
@pytest.mark.parametrize("counts", [(0, 0), (0, 3), (3, 0), (1, 1), (64, 64), (300, 511)])
@pytest.mark.parametrize("min_iou", [0, 0.25, 0.5, 1])
@pytest.mark.parametrize("scale", [1, 2**-40, 2**22])
def test_find_overlapping_pairs_equals_brute_force(counts, min_iou, scale):
    first, second = (
        make_multiscale_boxes(np.random.default_rng(0), count) * scale for count in counts
    )
    iou_matrix = compute_overlaps(first, second)
    i, j, iou = find_overlapping_pairs(first, second, min_iou)
    assert_array_equal((i, j), np.nonzero((iou_matrix >= min_iou) & (iou_matrix > 0)))
    assert_allclose(iou, iou_matrix[i, j])


def test_nms_and_average_precision_scale_to_100000_boxes():
    corners = 40.0 * np.indices((400, 250)).reshape(2, -1).T
    boxes = np.hstack([corners, corners + np.random.default_rng(0).uniform(4, 39, corners.shape)])
    assert len(non_max_suppression(np.vstack([boxes, boxes]), np.ones(200_000))) == 100_000
    assert average_precision([boxes], [Boxes(boxes[::2], scores=1)]) == 0.5


def compute_voc_average_precision(boxes, detections, label):
    """Evaluate one detection at a time, as the PASCAL VOC devkit does, but ignored boxes last."""
    gt_by_image = [gt_boxes[gt_boxes.labels == label] for gt_boxes in boxes]
    candidates = [
        (detection, image_index)
        for image_index, image_detections in enumerate(detections)
        for detection in image_detections[image_detections.labels == label]
    ]
    matched_boxes = set()
    is_true_positive = []
    for detection, image_index in sorted(candidates, key=lambda pair: -pair[0].scores[0]):
        gt_boxes = gt_by_image[image_index]
        iou = compute_overlaps(detection.xyxy, gt_boxes.xyxy)[0]
        non_ignored_iou = iou * ~gt_boxes.ignore
        has_match = non_ignored_iou.max(initial=0) >= 0.5
        if has_match and (image_index, non_ignored_iou.argmax()) not in matched_boxes:
            is_true_positive.append(True)
            matched_boxes.add((image_index, non_ignored_iou.argmax()))
        elif iou[gt_boxes.ignore].max(initial=0) < 0.5:
            is_true_positive.append(False)
    precision = np.cumsum(is_true_positive) / np.arange(1, len(is_true_positive) + 1)
    gt_count = sum((~gt_boxes.ignore).sum() for gt_boxes in gt_by_image)
    return sum(precision[rank:].max() for rank in np.flatnonzero(is_true_positive)) / gt_count


@pytest.mark.parametrize("classes", [["a", "b", "c"], [7, 8, 9]])
def test_average_precision_equals_voc_reference(classes):
    rng = np.random.default_rng(0)
    boxes = [
        Boxes(
            make_random_boxes(rng, count, 3),
            rng.choice(classes[:2], count),
            ignore=rng.random(count) < 0.3,
        )
        for count in (0, 30, 9, 20)
    ]
    detections = [
        Boxes(make_random_boxes(rng, count, 3), rng.choice(classes, count), rng.random(count))
        for count in (5, 150, 0, 90)
    ]
    expected = {
        label: compute_voc_average_precision(boxes, detections, label) for label in classes[:2]
    }
    assert min(expected.values()) > 0.05
    assert average_precision(boxes, detections, average=None) == pytest.approx(expected)
    assert average_precision(boxes, detections) == pytest.approx(np.mean([*expected.values()]))


def test_average_precision_assigns_only_label_to_plain_arrays():
    assert average_precision([Boxes([BOX_A], "cat"), []], [[[*BOX_A, 1]], []], average=None) == {
        "cat": 1
    }
    assert average_precision([[BOX_A]], [Boxes([BOX_A], scores=1)], average=None) == {"object": 1}
    assert average_precision([Boxes([BOX_A, BOX_B], ["cat", "dog"])], [[]]) == 0


@pytest.mark.parametrize(
    ("labels", "expected_labels"), [(None, "'object'"), (["cat", "dog"], "'cat', 'dog'")]
)
def test_average_precision_warns_about_disjoint_labels(labels, expected_labels):
    gt_boxes = Boxes([BOX_A, BOX_B], labels)
    detections = Boxes([BOX_A, BOX_B], ["Cat", "Dog"], 1)
    with pytest.warns(UserWarning, match=rf"\[{expected_labels}\].*\['Cat', 'Dog'\]") as records:
        assert average_precision([gt_boxes], [detections]) == 0
    assert [warning.filename for warning in records] == [__file__]


def test_average_precision_does_not_warn_about_false_negatives():
    cat = Boxes([BOX_A], "cat", 1)
    dog = Boxes([BOX_A], "dog", 1)
    assert average_precision([cat, dog], [dog, Boxes([])]) == 0
    assert average_precision([cat], [dog[:0]]) == 0
    assert average_precision([Boxes([BOX_A, BOX_B], ["dog", "cat"], ignore=[1, 0])], [dog]) == 0


def test_precision_recall_curve_has_one_point_per_distinct_score():
    detections = [[*BOX_A, 3], [*DISJOINT_BOX, 2], [*BOX_B, 2], [*BOX_C, 1]]
    curve = compute_precision_recall(
        [Boxes([BOX_A, BOX_B, BOX_C], ignore=[0, 0, 1])], [detections]
    )["object"]
    assert_allclose(curve, [[1, 2 / 3], [0.5, 1], [3, 2]])


def test_compute_precision_recall_equals_sklearn_for_each_class():
    rng = np.random.default_rng(0)
    xyxy = np.array(BOX_A) + np.arange(60)[:, None] * [20, 0, 20, 0]
    labels = rng.choice(["dog", "cat"], 60)
    has_object = rng.random(60) < 0.6
    detections = Boxes(xyxy, labels, rng.integers(20, size=60))
    curves = compute_precision_recall([Boxes(xyxy, labels)[has_object]], [detections])
    assert [*curves] == ["cat", "dog"]
    for label, curve in curves.items():
        class_mask = labels == label
        precision, recall, thresholds = precision_recall_curve(
            has_object[class_mask], detections.scores[class_mask]
        )
        assert_allclose(curve, [precision[-2::-1], recall[-2::-1], thresholds[::-1]])


def test_compute_precision_recall_applies_and_validates_min_iou():
    arguments = [[BOX_A]], [[[0, 0, 10, 6, 0.9]]]
    assert compute_precision_recall(*arguments)["object"].recall == [1]
    assert compute_precision_recall(*arguments, min_iou=0.7)["object"].recall == [0]
    with pytest.raises(ValueError, match="min_iou"):
        compute_precision_recall(*arguments, min_iou=[0.5, 0.7])


def test_average_precision_equals_known_value():
    # By descending score: a true positive, a duplicate, a false positive and two true positives.
    # The precisions 1, 2/4, 3/5 are interpolated to 1, 3/5, 3/5.
    boxes = [[BOX_A, BOX_B], [], [BOX_C, BOX_A]]
    detections = [[[*BOX_B, 2], [*BOX_A, 4], [*BOX_A, 5]], [[*BOX_A, 3]], [[*BOX_C, 1]]]
    assert average_precision(boxes, detections) == pytest.approx((1 + 3 / 5 + 3 / 5) / 4)


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_average_precision_averages_known_values_over_iou_thresholds(container):
    gt_boxes = Boxes([BOX_A, BOX_B], ["cat", "dog"])
    detections = Boxes([[0, 0, 10, 6], [20, 0, 30, 8]], ["cat", "dog"], 1)  # IoU 0.6 and 0.8.
    min_iou = container([0.5, 0.7, 0.75, 0.9])
    ap_by_label = average_precision([gt_boxes], [detections], min_iou=min_iou, average=None)
    assert ap_by_label == {"cat": 0.25, "dog": 0.75}
    # An iterator can be consumed only once, for all thresholds.
    assert average_precision(iter([gt_boxes]), iter([detections]), min_iou=min_iou) == 0.5


def test_average_precision_with_iou_thresholds_equals_mean_of_single_calls():
    rng = np.random.default_rng(0)
    gt_boxes = Boxes(
        make_random_boxes(rng, 40, 3), rng.integers(2, size=40), crowd=rng.random(40) < 0.2
    )
    detections = Boxes(make_random_boxes(rng, 90, 3), rng.integers(2, size=90), rng.random(90))
    thresholds = np.linspace(0.5, 0.95, 10)
    expected = [average_precision([gt_boxes], [detections], min_iou=value) for value in thresholds]
    assert expected[0] > expected[-1] > 0
    actual = average_precision([gt_boxes], [detections], min_iou=thresholds)
    assert actual == pytest.approx(np.mean(expected))
    assert average_precision([gt_boxes], [detections], min_iou=[0.5]) == expected[0]


@pytest.mark.parametrize(
    ("boxes", "message"), [([], "undefined"), (Boxes([BOX_A], "dog"), "identical labels")]
)
def test_average_precision_warns_once_for_all_iou_thresholds(boxes, message):
    with pytest.warns(UserWarning, match=message) as records:
        assert average_precision([boxes], [Boxes([BOX_A], "cat", 1)], min_iou=[0.5, 0.75]) == 0
    assert [warning.filename for warning in records] == [__file__]


@pytest.mark.parametrize("min_iou", [50, None, "0.5", [], [0.5, 75], [0.5, np.nan], [[0.5]]])
def test_average_precision_rejects_invalid_min_iou(min_iou):
    with pytest.raises(ValueError, match="min_iou"):
        average_precision([[BOX_A]], [[]], min_iou=min_iou)


def test_average_precision_handles_edge_cases():
    half_overlap = [[[0, 0, 10, 5, 1]]]
    assert average_precision([[BOX_A]], half_overlap) == 1
    assert average_precision([[BOX_A]], half_overlap, min_iou=0.51) == 0
    assert average_precision([[BOX_A]], [[]]) == 0
    tied = [[*BOX_A, 1], [*DISJOINT_BOX, 1]]
    assert average_precision([[BOX_A]], [tied]) == average_precision([[BOX_A]], [tied[::-1]]) == 0.5
    with pytest.warns(UndefinedMetricWarning):
        assert average_precision([[]], half_overlap) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: box_iou(BOX_A, [BOX_A]), r"first: .*Pass \[box\]"),
        (
            lambda: box_iou([BOX_A], [BOX_A, [5, 0, 4, 9]]),
            r"second: box 1, \(5, 0, 4, 9\), is inverted",
        ),
        (lambda: Boxes([[50, 50, 20, 20]]), r"\(x, y, width, height\).*centre.*converted"),
        (lambda: box_iou([[0, 0, np.nan, 1]], [BOX_A]), "not finite"),
        (lambda: box_iou([[0, 0, 1e300, 1]], [BOX_A]), "beyond"),
        (lambda: box_iou([BOX_A, [1, 2]], [BOX_A]), "expected an array"),
        (lambda: non_max_suppression([BOX_A], [1, 2]), "scores"),
        (lambda: non_max_suppression([BOX_A], [np.nan]), "scores"),
        (lambda: non_max_suppression([BOX_A], [1], threshold=50), "threshold"),
        (lambda: non_max_suppression([BOX_A], [1], overlap="min"), "overlap"),
        (lambda: average_precision([[BOX_A]], [[BOX_A]]), r"detections\[0\].*score"),
        (lambda: average_precision([[BOX_A]], [[], []]), "1 images"),
        (lambda: average_precision([[BOX_A]], [Boxes([BOX_A])]), r"detections\[0\] has no scores"),
        (lambda: average_precision(Boxes([BOX_A]), Boxes([BOX_A], scores=1)), r"pass \[boxes\]"),
        (
            lambda: average_precision([Boxes([BOX_A], "1")], [Boxes([BOX_A], 1, 1)]),
            "strings and numbers",
        ),
        (
            lambda: average_precision([Boxes([BOX_A, BOX_B], ["a", "b"])], [[[*BOX_A, 1]]]),
            "plain arrays",
        ),
        (lambda: average_precision([[BOX_A]], [[]], average="micro"), "average"),
    ],
)
def test_box_metrics_reject_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
