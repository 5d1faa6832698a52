"""The occupancy map and the context rescoring, which `ObjectDetector` uses for large objects."""

import pickle

import numpy as np
import pytest
import skops.io
from drawings import make_large_object_dataset
from numpy.testing import assert_allclose

from skbof import Boxes, ObjectDetector
from skbof.detection._multistage.config import ACFConfig, ContextConfig
from skbof.detection._multistage.context_rescoring import ContextRescorer
from skbof.detection._multistage.occupancy_map import (
    compute_cell_coverage,
    convert_to_grid_coordinates,
    make_thumbnail,
    predict_occupancy_map,
)
from skbof.detection._multistage.postprocessing import Candidates
from skbof.detection._sliding_window.pyramid import Pyramid
from skbof.metrics import average_precision

X_TRAIN, Y_TRAIN = make_large_object_dataset(0, 10)
X_TEST, Y_TEST = make_large_object_dataset(1, 8)
IMAGE_SHAPE = X_TRAIN[0].shape[:2]


@pytest.fixture(scope="module")
def detector():
    return ObjectDetector(random_state=0, n_jobs=1).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture
def rescorer(detector):
    return ContextRescorer(**detector.stages_["context_rescorer"])


@pytest.fixture
def pyramids(detector):
    scale_range = detector._make_scale_range(ACFConfig())
    return [Pyramid(image, IMAGE_SHAPE, scale_range) for image in X_TEST]


def test_cell_coverage_matches_mean_of_pixel_mask():
    corners = np.sort(np.random.default_rng(0).integers(0, [141, 101], (20, 2, 2)), axis=1)
    boxes = corners.reshape(-1, 4)
    coverages = compute_cell_coverage(convert_to_grid_coordinates(boxes, IMAGE_SHAPE))
    for (x0, y0, x1, y1), coverage in zip(boxes, coverages, strict=True):
        mask = np.zeros(IMAGE_SHAPE)
        mask[y0:y1, x0:x1] = 1
        expected = mask.reshape(10, 10, 10, 14).mean(axis=(1, 3)).ravel()
        assert_allclose(coverage, expected, atol=1e-12)


def test_predict_localizes_each_large_object_once(detector):
    detections = detector.predict(X_TEST)
    assert [len(boxes) for boxes in detections] == [1] * 8
    assert average_precision(Y_TEST, detections, min_iou=0.7) > 0.85


def test_occupancy_map_correlates_with_ground_truth_of_its_image(rescorer, pyramids):
    blur_sigma = ContextConfig().blur_sigma
    maps = [
        predict_occupancy_map(thumbnail, rescorer.encoder, rescorer.occupancy_weights, blur_sigma)
        for thumbnail in map(make_thumbnail, pyramids)
    ]
    coverages = compute_cell_coverage(convert_to_grid_coordinates(np.vstack(Y_TEST), IMAGE_SHAPE))
    correlations = np.corrcoef(maps, coverages)[:8, 8:]
    assert (correlations.diagonal() > correlations.mean(axis=1)).all()


def test_rescorer_prefers_whole_object_and_skips_small_box(rescorer, pyramids):
    for pyramid, gt_boxes in zip(pyramids, Y_TEST, strict=True):
        ((x0, y0, x1, y1),) = gt_boxes.xyxy
        candidates = Candidates(
            boxes=np.array([[x0, y0, x1, y1], [x0, y0, (x0 + x1) / 2, y1], [50, 40, 60, 48]]),
            class_indices=np.zeros(3, int),
            class_scores=np.full(3, 0.5),
            class_margins=np.zeros(3),
            objectness_scores=np.zeros(3),
            cascade_scores=np.zeros(3),
        )
        rescored = rescorer.rescore_candidates(pyramid, candidates, ContextConfig())
        whole_score, half_score, small_score = rescored.top_class_scores
        assert whole_score > half_score
        assert small_score == 0.5


def test_fit_accepts_single_grayscale_image_with_ignored_object():
    image = np.hstack(X_TRAIN[:2])[..., 0]
    xyxy = np.vstack([Y_TRAIN[0].xyxy, Y_TRAIN[1].xyxy + np.tile([IMAGE_SHAPE[1], 0], 2)])
    gt_boxes = [Boxes(xyxy, ignore=[False, True])]
    detector = ObjectDetector(random_state=0, n_jobs=1).fit([image], gt_boxes)
    assert detector.stages_["context_rescorer"] is not None
    assert detector.score([image], gt_boxes) == 1


def test_serialization_preserves_rescored_predictions(detector):
    trusted = ["skbof.detection.objects.ObjectDetector", "skbof.encoding.fisher.FisherEncoder"]
    for loaded in (
        pickle.loads(pickle.dumps(detector)),
        skops.io.loads(skops.io.dumps(detector), trusted=trusted),
    ):
        assert loaded.predict(X_TEST[:2]) == detector.predict(X_TEST[:2])
