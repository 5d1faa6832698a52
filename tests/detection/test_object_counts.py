"""ObjectDetector on images that are larger or denser than its training images."""

import cv2
import numpy as np
import pytest
from drawings import draw_discs, make_shape_dataset

from skbof import Boxes, ObjectDetector
from skbof.metrics import average_precision, box_iou


def fit_detector(samples, **parameters):
    images, gt_boxes = map(list, zip(*samples, strict=True))
    return ObjectDetector(random_state=0, n_jobs=1, **parameters).fit(images, gt_boxes)


def assert_detects_all(detector, image, gt_boxes):
    (detections,) = detector.predict([image])
    assert len(detections) == pytest.approx(len(gt_boxes), rel=0.01)
    assert average_precision([gt_boxes], [detections]) > 0.99


@pytest.fixture(scope="module")
def disc_detector():
    return fit_detector(draw_discs(seed, 20, 12) for seed in range(4))


@pytest.mark.parametrize(("disc_count", "grid_size"), [(144, 12), (200, 24), (1200, 35)])
def test_predict_has_no_limit_on_object_count(disc_detector, disc_count, grid_size):
    assert_detects_all(disc_detector, *draw_discs(9, disc_count, grid_size))


def test_fit_on_over_1000_objects_per_image():
    samples = [draw_discs(seed, 1100, 36) for seed in range(2)]
    detector = fit_detector(samples, mirror=False)  # Flips would only double the time.
    assert_detects_all(detector, *draw_discs(9, 1200, 36))


def test_search_range_includes_objects_below_10_pixels():
    def draw_small_discs(seed):
        image, gt_boxes = draw_discs(seed, 20, 9)
        image = cv2.resize(image, (84, 84), interpolation=cv2.INTER_AREA)
        return image, Boxes(gt_boxes.xyxy / 3, "disc")

    assert_detects_all(fit_detector(map(draw_small_discs, range(4))), *draw_small_discs(9))


@pytest.mark.parametrize("seed", range(4))
def test_tiling_changes_detections_only_near_seams(shape_detector, seed):
    margin = 70  # Wider than any object.
    grid_shape = np.random.default_rng(seed).integers(2, 5, 2)
    images, _ = make_shape_dataset(10 + seed, grid_shape.prod())
    tiles = [np.pad(image, margin, mode="linear_ramp", end_values=110) for image in images]
    height, width = tiles[0].shape
    mosaic = np.block([[*row] for row in np.reshape(tiles, (*grid_shape, height, width))])
    offsets = [[column * width, row * height] * 2 for row, column in np.ndindex(*grid_shape)]
    by_tile = shape_detector.predict(tiles)
    expected = Boxes(
        np.vstack([boxes.xyxy + offset for boxes, offset in zip(by_tile, offsets, strict=True)]),
        np.concatenate([boxes.labels for boxes in by_tile]),
        np.concatenate([boxes.scores for boxes in by_tile]),
    )
    (actual,) = shape_detector.predict([mosaic])

    # The window grid is centred on the image, so a score near the threshold may cross it.
    matches = (box_iou(expected, actual) > 0.7) & (expected.labels[:, None] == actual.labels)
    assert np.sum(expected.scores > 0.6) >= 4
    assert matches[expected.scores > 0.6].any(axis=1).all()
    assert matches[:, actual.scores > 0.6].any(axis=0).all()
