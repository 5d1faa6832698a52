import copy
import pickle

import cv2
import numpy as np
import pytest
import skops.io
from drawings import (
    WHEEL_ASPECT_RATIO,
    draw_wheel,
    make_arrow_dataset,
    make_background,
    make_wheel_dataset,
)
from estimator_contract import assert_samples_equal
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skbof import BoostedTreesClassifier, Boxes, HOGDetector, HOGTransformer
from skbof._core.composites import flatten_steps
from skbof.metrics import box_iou

X_TRAIN, Y_TRAIN = make_wheel_dataset(0, 9)
X_TEST, Y_TEST = make_wheel_dataset(1, 6)


def make_fast_detector(estimator=None, **parameters):
    defaults = {"window_shape": (24, 18), "mining_rounds": 1, "random_state": 0, "n_jobs": 1}
    return HOGDetector(estimator, **defaults | parameters)


def count_recalled_objects(detector, images, gt_boxes):
    pairs = zip(detector.predict(images), gt_boxes, strict=True)
    return sum(np.sum(box_iou(*pair).max(axis=0, initial=0) > 0.5) for pair in pairs)


@pytest.fixture(scope="module")
def fitted():
    return HOGDetector(random_state=0, n_jobs=1).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture
def detector(fitted):
    return copy.deepcopy(fitted)


def test_predict_returns_one_accurate_box_per_object(detector):
    for boxes, gt_boxes in zip(detector.predict(X_TEST), Y_TEST, strict=True):
        assert boxes.shape == (len(gt_boxes), 4)
        assert (box_iou(boxes, gt_boxes).max(axis=0, initial=0) > 0.8).all()
    assert detector.score(X_TEST, Y_TEST) == 1


def test_fit_derives_window_and_min_height_from_boxes(detector):
    height, width = detector.window_shape_
    assert width / height == pytest.approx(WHEEL_ASPECT_RATIO, abs=0.03)
    assert detector.hog_.image_shape_ == pytest.approx((height + 8, width + 8), abs=2)
    assert detector.estimator_.coef_.size == np.prod(detector.hog_.feature_shape_)
    min_gt_height = min(y1 - y0 for boxes in Y_TRAIN for _, y0, _, y1 in boxes)
    assert detector.min_height_ == pytest.approx(0.8 * min_gt_height)


def test_fit_excludes_small_outlier_box(detector):
    gt_boxes = [[*Y_TRAIN[0], [140, 0, 143, 4]], *Y_TRAIN[1:], *Y_TRAIN]
    assert make_fast_detector().fit(X_TRAIN * 2, gt_boxes).min_height_ == detector.min_height_


@pytest.mark.parametrize(
    ("x", "y", "height"), [(-6, 30, 48), (60, 70, 48), (40, 30, 33), (20, 4, 100)]
)
def test_predict_detects_truncated_small_and_large_objects(detector, x, y, height):
    image = make_background(np.random.default_rng(2))
    gt_box = draw_wheel(image, x, y, height)
    assert box_iou(detector.predict([image])[0][:1], [gt_box]).item() > 0.75


@pytest.mark.parametrize(("min_height", "max_height"), [(40, 40), (50, 70), ("auto", 20)])
def test_detect_respects_height_range(detector, min_height, max_height):
    detector.set_params(min_height=min_height, max_height=max_height)
    _, y0, _, y1, _ = np.vstack(detector.detect(X_TEST, -9)).T
    heights = (y1 - y0).round(6)
    assert heights.min() >= (max_height if min_height == "auto" else min_height)
    assert heights.max() <= max_height


def test_threshold_only_filters_sorted_detections(detector):
    pairs = zip(detector.detect(X_TEST), detector.detect(X_TEST, -np.inf), strict=True)
    for filtered, unfiltered in pairs:
        scores = unfiltered[:, -1]
        assert (np.diff(scores) <= 0).all()
        assert_allclose(filtered, unfiltered[scores > 0])


def test_detect_returns_no_boxes_for_constant_and_tiny_images(detector):
    images = [np.zeros((90, 90)), np.full((90, 90, 3), 200, np.uint8), np.ones((1, 1))]
    images += [X_TEST[0][:20], X_TEST[0][:, :9]]
    assert [detections.shape for detections in detector.detect(images)] == [(0, 5)] * 5


def test_fit_accepts_crops_of_mixed_shapes_and_dtypes():
    rng = np.random.default_rng(3)
    crops = [make_background(rng)[30:70, 50:80].copy() for _ in range(60)]
    gt_boxes = [[draw_wheel(crop, 0, 0, 40)] for crop in crops[:20]] + [[]] * 40
    crops[-1] = np.dstack([crops[-1]] * 3)
    crops[-2] = crops[-2][:35] / 255
    assert make_fast_detector().fit(crops, gt_boxes).score(X_TEST, Y_TEST) > 0.95
    with pytest.raises(ValueError, match="no background"):
        make_fast_detector().fit(crops[:20], gt_boxes[:20])


def test_detect_is_invariant_to_input_format(detector, tmp_path):
    image = X_TEST[0]
    path = tmp_path / "image.png"
    Image.fromarray(image).save(path)
    variants = [image / 255, image.astype(np.uint16) * 257, np.dstack([image] * 3), path]
    (expected,) = detector.detect([image])
    for detections in detector.detect([*variants, Image.fromarray(image)]):
        assert_allclose(detections, expected, atol=0.01)


def test_reduced_jpeg_decoding_returns_full_resolution_coordinates(tmp_path):
    def save_upscaled(prefix, images, gt_boxes):
        paths = [tmp_path / f"{prefix}{index}.jpg" for index in range(len(images))]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(cv2.resize(image, None, fx=8, fy=8)).save(path)
        return paths, [8 * np.array(boxes) for boxes in gt_boxes]

    detector = make_fast_detector().fit(*save_upscaled("train", X_TRAIN, Y_TRAIN))
    paths, gt_boxes = save_upscaled("test", X_TEST, Y_TEST)
    assert detector.score(paths, gt_boxes) == 1
    from_path, from_array = detector.predict([paths[0], np.asarray(Image.open(paths[0]))])
    assert box_iou(from_path, from_array).item() > 0.95


def test_results_are_invariant_to_n_jobs_and_batch(detector):
    threaded = clone(detector).set_params(n_jobs=2).fit(X_TRAIN, Y_TRAIN)
    expected = detector.detect(X_TEST)
    assert_array_equal(threaded.estimator_.coef_, detector.estimator_.coef_)
    assert_samples_equal(threaded.detect(X_TEST), expected)
    assert_samples_equal([threaded.detect([image])[0] for image in X_TEST], expected)


def test_serialization_preserves_detections(detector):
    trusted = [
        "skbof.detection.detector.HOGDetector",
        "skbof.hog.transformer.HOGTransformer",
        "skbof.classify.svm.LinearSVM",
    ]
    for loaded in (
        pickle.loads(pickle.dumps(detector)),
        skops.io.loads(skops.io.dumps(detector), trusted=trusted),
    ):
        assert_samples_equal(loaded.detect(X_TEST), detector.detect(X_TEST))


def test_flatten_steps_returns_inner_steps_once_fitted(detector):
    assert flatten_steps(detector) == [detector.hog_, detector.estimator_]
    unfitted = clone(detector)
    assert flatten_steps(unfitted) == [unfitted]


@pytest.mark.parametrize(
    "estimator",
    [
        AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=1, max_features="sqrt"),
            n_estimators=30,
            random_state=0,
        ),
        BoostedTreesClassifier(100, max_depth=2),
        make_pipeline(StandardScaler(), RidgeClassifier(1e3)),
    ],
)
def test_fit_trains_clone_of_custom_estimator(estimator):
    detector = make_fast_detector(estimator, scale_step=1.1).fit(X_TRAIN, Y_TRAIN)
    assert detector.score(X_TEST, Y_TEST) > 0.8
    assert not hasattr(estimator, "classes_")


def test_grid_search_sets_hog_and_estimator_parameters():
    hog = HOGTransformer(pixels_per_cell=(4, 3), cells_per_block=(1, 2))
    detector = make_fast_detector(LogisticRegression(), hog=hog)
    grid = {"hog__orientations": [6], "estimator__alpha": [10, 1]}
    search = GridSearchCV(detector, grid, cv=2, error_score="raise")
    assert search.fit(X_TRAIN, Y_TRAIN).best_score_ > 0.8
    assert search.best_estimator_.hog_.feature_shape_ == (8, 7, 1, 2, 6)


@pytest.mark.parametrize("window_shape", [(1, 1), (3, 40), (41, 2)])
def test_detect_is_finite_for_degenerate_windows_images_and_boxes(window_shape):
    rng = np.random.default_rng(6)
    gt_boxes = [[[149, 109, 190, 150]], [[-1e6, -1e6, 1e6, 1e6]], [[5, 5, 6, 45]]]
    detector = make_fast_detector(window_shape=window_shape).fit(X_TRAIN[:3], gt_boxes)
    detector.set_params(min_height=5)
    images = [rng.random(shape) for shape in rng.integers(1, 30, (15, 2))]
    assert np.isfinite(np.vstack(detector.detect(images, -np.inf))).all()


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ([30, 10, 20, 40], "inverted"),
        ([0, 0, np.inf, 9], "not finite"),
        ([150, 0, 170, 30], "outside"),
    ],
)
def test_fit_reports_index_of_invalid_box(box, message):
    with pytest.raises(ValueError, match=f"Image 1: box 1, .*{message}"):
        make_fast_detector().fit(X_TRAIN[:2], [[], [[0, 0, 30, 40], box]])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (X_TRAIN, [[]] * 9, "at least one box"),
        (X_TRAIN, Y_TRAIN[:3], "each of the 9 images"),
        ([*X_TRAIN[:2], np.full((50, 50), np.nan)], Y_TRAIN[:3], "Image 2 contains NaN"),
    ],
)
def test_fit_rejects_invalid_training_set(X, y, message):
    with pytest.raises(ValueError, match=message):
        make_fast_detector().fit(X, y)


@pytest.mark.parametrize(
    "parameters",
    [
        {"estimator": StandardScaler()},
        {"hog": HOGTransformer(resize=(32, 32))},
        {"window_shape": (0, 8)},
        {"window_shape": (40, 4000)},
        {"scale_step": 1.0001},
        {"min_height": "small"},
        {"min_height": 50, "max_height": 40},
        {"mining_rounds": -1},
        {"threshold": np.nan},
        {"mirror": "yes"},
    ],
)
def test_fit_reports_name_of_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        make_fast_detector(**parameters).fit(X_TRAIN, Y_TRAIN)


def test_detect_rejects_pyramid_level_above_pixel_limit(detector):
    with pytest.raises(ValueError, match=r"Image 1 .* min_height to at least"):
        detector.set_params(min_height=2).detect([X_TEST[0], np.zeros((3000, 3000), np.uint8)])


@pytest.mark.parametrize("image_count", [1, 6])
def test_auto_mirror_is_disabled_by_unlabeled_flipped_objects(image_count):
    images, gt_boxes = make_arrow_dataset(0, image_count)
    detector = make_fast_detector(window_shape="auto").fit(images, gt_boxes[:, :1])
    images, gt_boxes = make_arrow_dataset(1, 6)
    assert not detector.mirror_
    assert count_recalled_objects(detector, images, gt_boxes[:, :1]) == 6
    assert count_recalled_objects(detector, images, gt_boxes[:, 1:]) == 0


def test_auto_mirror_is_disabled_by_flipped_negative_crops():
    images, arrow_boxes = make_arrow_dataset(0, 12)
    crops = [
        image[y0:y1, x0:x1]
        for boxes in arrow_boxes.swapaxes(0, 1).astype(int)
        for image, (x0, y0, x1, y1) in zip(images, boxes, strict=True)
    ]
    gt_boxes = [[[0, 0, *crop.shape[::-1]]] for crop in crops[:12]] + [[]] * 12
    assert not make_fast_detector(window_shape="auto").fit(crops, gt_boxes).mirror_


@pytest.mark.parametrize(("mirror", "expected"), [("auto", 6), (True, 6), (False, 0)])
def test_mirror_controls_detection_of_flipped_objects(mirror, expected):
    detector = make_fast_detector(window_shape="auto", mirror=mirror)
    detector.fit(*make_arrow_dataset(0, 4, ["left"]))
    assert count_recalled_objects(detector, *make_arrow_dataset(1, 6, ["right"])) == expected


def test_default_threshold_generalizes_from_single_positive():
    detector = make_fast_detector(window_shape="auto", mining_rounds=3)
    detector.fit(X_TRAIN[:1], Y_TRAIN[:1])
    images, gt_boxes = make_wheel_dataset(1, 15)
    assert count_recalled_objects(detector, images, gt_boxes) == 15
    assert sum(map(len, detector.predict(images))) <= 17


def test_fit_on_upscaled_crops_limits_min_height_to_window():
    rng = np.random.default_rng(3)
    crops = [make_background(rng)[30:80, 50:90].copy() for _ in range(40)]
    gt_boxes = [3 * np.array([draw_wheel(crop, 5, 5, 40)]) for crop in crops[:15]] + [[]] * 25
    crops = [cv2.resize(crop, None, fx=3, fy=3) for crop in crops]
    detector = make_fast_detector(window_shape=(40, 30)).fit(crops, gt_boxes)
    assert detector.score(X_TEST, Y_TEST) > 0.95


def test_score_warns_if_most_boxes_are_below_min_height(detector):
    with pytest.warns(UserWarning, match="minimum height is 90 pixels, but 6 of 6 boxes"):
        detector.set_params(min_height=90).score(X_TEST, Y_TEST)


def make_thin_bar_dataset(seed, image_count, is_vertical):
    rng = np.random.default_rng(seed)
    images = [make_background(rng, (70, 240)) for _ in range(image_count)]
    gt_boxes = []
    for image in images:
        x, y, length = rng.integers([5, 5, 150], [40, 55, 190])
        thickness = round(length / 36)
        image[y : y + thickness, x : x + length] = 250
        gt_boxes.append([[x, y, x + length, y + thickness]])
    if is_vertical:
        return [image.T for image in images], np.array(gt_boxes)[..., [1, 0, 3, 2]]
    return images, gt_boxes


@pytest.mark.parametrize("is_vertical", [False, True])
def test_auto_window_stretches_thin_objects(is_vertical):
    detector = make_fast_detector(window_shape="auto")
    detector.fit(*make_thin_bar_dataset(0, 6, is_vertical))
    assert sorted(detector.window_shape_) == [16, 100]
    assert detector.score(*make_thin_bar_dataset(1, 6, is_vertical)) == 1


def test_fit_accepts_labeled_boxes_of_one_class_only(detector):
    labeled = clone(detector).fit(X_TRAIN, [Boxes(boxes, "wheel") for boxes in Y_TRAIN])
    assert_array_equal(labeled.estimator_.coef_, detector.estimator_.coef_)
    assert labeled.score(X_TEST, [Boxes(boxes, "wheel") for boxes in Y_TEST]) == 1
    with pytest.raises(ValueError, match=r"one class, but y has 9.*ObjectDetector"):
        make_fast_detector().fit(X_TRAIN, [Boxes([[0, 0, 30, 40]], label) for label in range(9)])


def test_fit_excludes_ignored_boxes_from_positives_and_negatives():
    images, arrow_boxes = make_arrow_dataset(0, 6, ["left", "left"])
    gt_boxes = [Boxes([boxes[0], [0, 0, 150, 110]], ignore=[False, True]) for boxes in arrow_boxes]
    backgrounds = [make_background(np.random.default_rng(seed)) for seed in range(3)]
    detector = make_fast_detector(window_shape="auto")
    detector.fit(images + backgrounds, gt_boxes + [[]] * 3)
    assert detector.aspect_ == pytest.approx(1 / 0.7, abs=0.03)
    assert count_recalled_objects(detector, images, arrow_boxes) == 12
