import copy
import pickle
import tracemalloc

import cv2
import joblib
import numpy as np
import pytest
import skops.io
from drawings import draw_shape, make_arrow_dataset, make_background, make_shape_dataset
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from skbof import Boxes, ObjectDetector
from skbof.detection._augmentation import rotate_boxes
from skbof.detection._multistage.config import MultiStageConfig, ShapePriorConfig, TrainingConfig
from skbof.metrics import average_precision, box_iou

X_TRAIN, Y_TRAIN = make_shape_dataset(0, 16)
X_TEST, Y_TEST = make_shape_dataset(1, 16)
TRUSTED_TYPES = ["skbof.detection.objects.ObjectDetector", "skbof.encoding.fisher.FisherEncoder"]
X_COLOR = [np.dstack([image, image, image // 2]).astype(np.uint16) * 257 for image in X_TRAIN]


def make_detector(**parameters):
    return ObjectDetector(**{"random_state": 0, "n_jobs": 1} | parameters)


def get_sorted_labels(boxes_by_image):
    return [sorted(boxes.labels) for boxes in boxes_by_image]


@pytest.fixture(scope="module")
def color_detector():
    """A detector of 16-bit colour images. Four of the five have objects, so it has every fold."""
    return make_detector().fit(X_COLOR[:5], Y_TRAIN[:5])


@pytest.fixture
def detector(shape_detector):
    return copy.deepcopy(shape_detector)


def test_predict_localizes_and_classifies_each_object_once(detector):
    detections = detector.predict(X_TEST)
    assert detector.stages_["shape_prior"] is None
    assert detector.classes_.tolist() == ["ring", "slab", "wheel"]
    assert get_sorted_labels(detections) == get_sorted_labels(Y_TEST)
    assert average_precision(Y_TEST, detections, min_iou=0.7) > 0.9
    assert detector.score(X_TEST, Y_TEST) == pytest.approx(1)


def make_low_contrast_dataset(seed, image_count):
    images, gt_boxes = make_shape_dataset(seed, image_count)
    noise = np.random.default_rng(seed).normal(0, 30, np.shape(images))
    noisy_images = 128 + 0.085 * (np.array(images) - 128.0) + noise
    return noisy_images.clip(0, 255).astype(np.uint8), gt_boxes


def test_score_on_low_contrast_images_does_not_regress():
    # Unlike the other tests, this one is not saturated. Rounding can act like another seed: seeds 0
    # to 2 give 0.816, 0.814 and 0.750.
    detector = make_detector().fit(*make_low_contrast_dataset(0, 12))
    assert detector.score(*make_low_contrast_dataset(1, 48)) > 0.745


def test_detector_with_shape_prior_detects_objects_after_serialization(monkeypatch):
    training = TrainingConfig(shape_prior=ShapePriorConfig(sufficient_recall=np.inf))
    config = MultiStageConfig(training=training)
    monkeypatch.setattr("skbof.detection.objects.MultiStageConfig", lambda: config)
    detector = make_detector().fit(X_TRAIN[:5], Y_TRAIN[:5])
    loaded = skops.io.loads(skops.io.dumps(detector), trusted=TRUSTED_TYPES)
    assert loaded.stages_["shape_prior"] is not None
    assert loaded.predict(X_TEST[:1]) == detector.predict(X_TEST[:1])
    assert loaded.score(X_TEST[:8], Y_TEST[:8]) > 0.9


def test_threshold_only_filters_sorted_detections(detector):
    filtered = detector.predict(X_TEST)
    unfiltered = detector.set_params(threshold=0).predict(X_TEST)
    assert filtered == [boxes[boxes.scores >= 0.35] for boxes in unfiltered]
    assert all((np.diff(boxes.scores) <= 0).all() and len(boxes) > 3 for boxes in unfiltered)


def test_scores_sum_to_object_count(detector):
    detections = detector.set_params(threshold=0).predict(X_TEST)
    score_sum = sum(boxes.scores.sum() for boxes in detections)
    assert score_sum == pytest.approx(sum(map(len, Y_TEST)), rel=0.15)


def test_predict_separates_adjacent_objects(detector):
    image = np.tile(make_background(np.random.default_rng(2), (100, 180)), (4, 3))
    origins = [(x, y) for x in range(10, 490, 40) for y in range(10, 350, 60)]
    gt_boxes = Boxes([draw_shape(image, "ring", x, y, 40, 44) for x, y in origins], "ring")
    (detections,) = detector.predict([image])
    assert len(detections) == pytest.approx(len(gt_boxes), rel=0.1)
    assert average_precision([gt_boxes], [detections]) > 0.9


def test_predict_detects_small_object_in_large_image_with_bounded_memory(detector):
    image = cv2.resize(make_background(np.random.default_rng(3))[:20, :20], (4000, 3000))
    gt_box = draw_shape(image, "slab", 2040, 1020, 16, 18)
    tracemalloc.start()
    (detections,) = detector.set_params(min_height=16).predict([image])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert box_iou(detections[:1], [gt_box]).item() > 0.5
    assert peak_bytes < 300e6


def test_predict_returns_no_boxes_for_constant_and_tiny_images(detector):
    images = [np.zeros((90, 90)), np.full((90, 90, 3), 200, np.uint8), np.ones((1, 1))]
    assert [len(boxes) for boxes in detector.predict([*images, X_TEST[1][:2]])] == [0] * 4


def test_predict_is_invariant_to_input_format(detector, tmp_path):
    image = X_TEST[0]
    path = tmp_path / "image.png"
    Image.fromarray(image).save(path)
    variants = [image / 255, image.astype(np.uint16) * 257, np.dstack([image] * 3), path]
    (expected,) = detector.predict([image])
    expected = expected[np.argsort(expected.labels)]
    for detections in detector.predict(variants):
        actual = detections[np.argsort(detections.labels)]
        assert actual.labels.tolist() == expected.labels.tolist()
        assert_allclose(actual, expected, atol=1.5)


def test_predict_accepts_higher_bit_depth_than_training(detector):
    detections = detector.predict([image.astype(np.uint16) * 16 for image in X_TEST[:4]])
    assert get_sorted_labels(detections) == get_sorted_labels(Y_TEST[:4])


def test_predict_warns_of_grayscale_and_low_bit_depth_images(color_detector):
    image = X_COLOR[0]
    with pytest.warns(UserWarning, match="Image 1 is greyscale") as record:
        color_detector.predict([image, X_TRAIN[0]])
    assert record[0].filename == __file__
    with pytest.warns(UserWarning, match="Image 1 has a peak intensity .* bit depth is lower"):
        color_detector.predict([image, image // 16])
    assert len(color_detector.predict([(image // 257).astype(np.uint8)])[0]) == len(Y_TRAIN[0])


def test_results_are_invariant_to_n_jobs_and_batch(color_detector):
    threaded = clone(color_detector).set_params(n_jobs=2).fit(X_COLOR[:5], Y_TRAIN[:5])
    expected = color_detector.predict(X_COLOR[5:])
    assert sum(map(len, expected)) > 10
    assert threaded.predict(X_COLOR[5:]) == expected
    assert threaded.predict(X_COLOR[5:6]) == expected[:1]


def test_serialization_preserves_predictions(detector, tmp_path):
    joblib.dump(detector, tmp_path / "model")
    for loaded in (
        pickle.loads(pickle.dumps(detector)),
        skops.io.loads(skops.io.dumps(detector), trusted=TRUSTED_TYPES),
        joblib.load(tmp_path / "model", mmap_mode="r"),
    ):
        assert loaded.predict(X_TEST[:2]) == detector.predict(X_TEST[:2])


def test_auto_mirror_is_disabled_for_oriented_classes():
    images, arrow_boxes = make_arrow_dataset(0, 8)
    detector = make_detector().fit(images, [Boxes(boxes, [7, 3]) for boxes in arrow_boxes])
    images, arrow_boxes = make_arrow_dataset(1, 6)
    assert not detector.mirror_
    assert detector.score(images, [Boxes(boxes, [7, 3]) for boxes in arrow_boxes]) > 0.95


def test_auto_mirror_is_enabled_for_class_with_both_orientations():
    images, gt_boxes = make_arrow_dataset(0, 4)
    assert make_detector().fit(images, list(gt_boxes)).mirror_


def test_rotate_detects_objects_in_every_orientation():
    images, arrow_boxes = make_arrow_dataset(0, 4, ["left"])
    detector = make_detector(rotate=True).fit(images, list(arrow_boxes))
    images, arrow_boxes = make_arrow_dataset(1, 3, ["left"])
    for rotation in range(4):
        gt_boxes = [rotate_boxes(Boxes(boxes), images[0].shape, rotation) for boxes in arrow_boxes]
        detections = detector.predict([np.rot90(image, rotation) for image in images])
        assert average_precision(gt_boxes, detections, min_iou=0.7) == pytest.approx(1)


def test_fit_accepts_ignored_boxes_unlabeled_objects_and_rare_class():
    images, arrow_boxes = make_arrow_dataset(0, 10, ["left", "left"])
    gt_boxes = [Boxes(boxes, "arrow", ignore=[False, True]) for boxes in arrow_boxes]
    gt_boxes[0] = gt_boxes[0][0]
    gt_boxes[1] = Boxes(arrow_boxes[1], ["arrow", "ignored only"], ignore=[False, True])
    detector = make_detector().fit([*images, X_TRAIN[2]], [*gt_boxes, Boxes(Y_TRAIN[2], "rare")])
    images, _ = make_arrow_dataset(1, 6, ["left", "left"])
    assert detector.classes_.tolist() == ["arrow", "rare"]
    assert get_sorted_labels(detector.predict(images)) == [["arrow"] * 2] * 6


def test_grid_search_accepts_plain_box_arrays():
    images, gt_boxes = make_arrow_dataset(0, 8, ["left"])
    grid = {"mirror": [False]}
    search = GridSearchCV(make_detector(), grid, cv=2, refit=False, error_score="raise")
    assert search.fit(images, list(gt_boxes)).best_score_ > 0.9


def test_invalid_image_is_reported_by_index_and_preserves_fitted_state(detector, shape_detector):
    invalid_image = np.full((50, 50), np.nan)
    with pytest.raises(ValueError, match="Image 16 contains NaN"):
        detector.fit([*X_TRAIN, invalid_image], [*Y_TRAIN, []])
    with pytest.raises(ValueError, match="Image 5 contains NaN"):
        detector.predict([*X_TEST[:5], invalid_image])
    assert detector.predict(X_TEST[:2]) == shape_detector.predict(X_TEST[:2])


@pytest.mark.parametrize(
    ("gt_boxes", "message"),
    [
        ([[], []], "at least one box"),
        ([Boxes([[0, 0, 30, 30]], ignore=True), []], "only ignored"),
        ([Boxes([[0, 0, 30, 30]], 1), [[0, 0, 30, 30]]], "mixes numeric labels"),
        ([[[0, 0, 180, 100]]] * 2, "no background"),
        ([[[5, 5, 7, 7]]] * 2, "too small"),
        (Boxes([[0, 0, 30, 30]] * 2), "for each of the 2 images"),
    ],
)
def test_fit_rejects_invalid_training_set(gt_boxes, message):
    with pytest.raises(ValueError, match=message):
        make_detector().fit(X_TRAIN[:2], gt_boxes)


@pytest.mark.parametrize(
    "parameters", [{"threshold": 1.5}, {"mirror": 1}, {"rotate": "yes"}, {"min_height": 1}]
)
def test_fit_reports_name_of_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        make_detector(**parameters).fit(X_TRAIN, Y_TRAIN)
    with pytest.raises(NotFittedError):
        make_detector(**parameters).predict(X_TEST)
