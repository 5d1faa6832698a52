"""Tests of AnomalyDetector's interface and behavior."""

import copy
import pickle
import tracemalloc

import cv2
import joblib
import numpy as np
import pytest
import skops.io
from anomaly_samples import SIDE, add_spot, find_peak, make_part, make_surface, quantize_pixels
from estimator_contract import EstimatorContract
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_outlier_detector
from sklearn.model_selection import GridSearchCV

from skbof import AnomalyDetector
from skbof.anomaly import _training, detector


def fit_detector(images, **parameters):
    return AnomalyDetector(**{"random_state": 0, "n_jobs": 1} | parameters).fit(images)


def compute_ratios(model, images):
    """Return each image's score relative to the threshold."""
    return model.score_samples(images) / model.offset_


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def surfaces():
    rng = np.random.default_rng(0)
    return [make_surface(rng) for _ in range(100)]


@pytest.fixture(scope="module")
def model(surfaces):
    return fit_detector(surfaces[:40])


@pytest.fixture(scope="module")
def part_model():
    rng = np.random.default_rng(0)
    return fit_detector(
        [make_part(rng, rng.uniform(0, 360), rng.uniform(-3, 3, 2)) for _ in range(24)]
    )


class TestAnomalyDetectorContract(EstimatorContract):
    estimator = AnomalyDetector(false_positive_rate=0.25, random_state=0, n_jobs=1)
    inference_methods = (
        "predict",
        "score_samples",
        "decision_function",
        "compute_anomaly_maps",
        "predict_boxes",
    )

    def make_dataset(self):
        rng = np.random.default_rng(0)
        return [make_surface(rng, (24, 32), 3) for _ in range(4)], None

    def compute_outputs(self, model, X):
        return model.compute_anomaly_maps(X)


def test_outputs_follow_outlier_detector_contract(model, surfaces):
    images = [*surfaces[40:50], add_spot(surfaces[50])]
    scores = model.score_samples(images)
    decisions = model.decision_function(images)
    labels = model.predict(images)
    assert is_outlier_detector(model)
    assert not hasattr(model, "fit_predict")
    assert scores.argmin() == 10
    assert_array_equal(decisions, scores - model.offset_)
    assert labels.dtype.kind == "i"
    assert_array_equal(labels, np.where(decisions < 0, -1, 1))
    assert set(labels) == {-1, 1}


def test_maps_and_boxes_agree_with_predictions(model, surfaces):
    model = copy.copy(model).set_params(false_positive_rate=0.5)
    images = surfaces[40:60]
    peaks = np.array([anomaly_map.max() for anomaly_map in model.compute_anomaly_maps(images)])
    is_anomalous = model.predict(images) == -1
    assert 0 < is_anomalous.sum() < len(images)
    assert_allclose(peaks, compute_ratios(model, images), rtol=1e-6)
    assert_array_equal(peaks > 1, is_anomalous)
    assert_array_equal([len(boxes) > 0 for boxes in model.predict_boxes(images)], is_anomalous)


def test_boxes_enclose_defects_in_order_of_score(model, rng):
    image = add_spot(add_spot(make_surface(rng, (48, 160)), 20, 10, 4), 130, 30, 8)
    (boxes,) = model.predict_boxes([image])
    assert boxes.labels.tolist() == ["anomaly"] * 2
    assert boxes.scores[0] > boxes.scores[1] > 1
    xyxy = boxes.xyxy[boxes.xyxy[:, 0].argsort()]
    assert (xyxy[:, :2] <= [[20, 10], [130, 30]]).all()
    assert (xyxy[:, 2:] >= [[24, 14], [138, 38]]).all()


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_false_positive_rate_can_change_after_fit(model, surfaces, rate):
    model = copy.copy(model).set_params(false_positive_rate=rate)
    assert np.mean(model.cv_scores_ < model.offset_) == pytest.approx(rate, abs=0.03)
    assert np.mean(model.predict(surfaces[40:]) == -1) == pytest.approx(rate, abs=0.15)


def test_too_few_distinct_images_warn(model, surfaces):
    with pytest.warns(UserWarning, match="at least 19 distinct training images, but there are 6"):
        fit_detector(surfaces[:6] * 4)
    with pytest.warns(UserWarning, match="0.01 needs at least 99 .* there are 40"):
        copy.copy(model).set_params(false_positive_rate=0.01).predict(surfaces[:1])


def test_identical_images_give_finite_scores():
    image = np.full((32, 32), 100, np.uint8)
    with pytest.warns(UserWarning, match="there are 1"):
        model = fit_detector([image] * 3)
    assert model.predict([image, add_spot(image, 10, 10)]).tolist() == [1, -1]


def test_defective_training_images_are_excluded(model, surfaces):
    defective = [add_spot(image, 8 + 12 * i, 20) for i, image in enumerate(surfaces[40:43])]
    contaminated = fit_detector([*defective, *surfaces[:40]])
    assert {0, 1, 2} <= set(contaminated.outlier_indices_)
    assert contaminated.offset_ == pytest.approx(model.offset_, rel=0.15)
    assert contaminated.predict([add_spot(surfaces[50])]) == -1


def test_near_duplicates_do_not_lower_threshold(surfaces, rng):
    copies = [
        quantize_pixels(image + rng.normal(0, 0.5, image.shape)) for image in surfaces[:20] * 3
    ]
    model = fit_detector(copies)
    assert np.mean(model.predict(surfaces[60:]) == -1) <= 0.2


def test_images_beyond_training_sample_set_threshold(surfaces, monkeypatch):
    monkeypatch.setattr(detector, "MAX_TRAINING_IMAGES", 10)
    images = [*surfaces[:30], *surfaces[:30], add_spot(surfaces[30])]
    with pytest.warns(UserWarning, match="there are 31"):
        model = fit_detector(images, false_positive_rate=0.02)
    assert_array_equal(model.cv_scores_[:30], model.cv_scores_[30:60])
    assert 60 in model.outlier_indices_


def test_result_is_independent_of_n_jobs_and_cache(surfaces, monkeypatch):
    expected = fit_detector(surfaces[:6], false_positive_rate=0.2).score_samples(surfaces[:20])
    monkeypatch.setattr(_training, "MAX_CACHED_VALUES", 0)
    model = fit_detector(surfaces[:6], false_positive_rate=0.2, n_jobs=2)
    assert_array_equal(model.score_samples(surfaces[:20]), expected)


def test_rotated_part_is_normal_and_defects_are_located(part_model, rng):
    normal = [make_part(rng, angle, (2, -1)) for angle in range(5, 360, 36)]
    assert np.median(compute_ratios(part_model, normal)) < 1
    (anomaly_map,) = part_model.compute_anomaly_maps([make_part(rng, 90, has_hole=False)])
    assert anomaly_map.max() > 2
    assert_allclose(find_peak(anomaly_map), [32, 23], atol=5)


def test_defect_outside_template_frame_is_found(part_model, rng):
    images = [add_spot(make_part(rng, angle), 1, 1, 4) for angle in (0, 30, 60)]
    for anomaly_map in part_model.compute_anomaly_maps(images):
        assert anomaly_map[:6, :6].max() > 1


def test_missing_part_and_blank_frames_are_anomalous(model, part_model, rng):
    background = quantize_pixels(rng.normal(50, 2, (64, 64)))
    images = [background, make_part(rng, 40, has_tab=False), np.zeros_like(background)]
    assert (compute_ratios(part_model, images) > 2).all()
    blank_frames = [np.full((SIDE, SIDE), value, np.uint8) for value in (0, 120, 255)]
    assert (compute_ratios(model, blank_frames) > 2).all()


def test_pose_beyond_training_range_is_anomalous(rng):
    model = fit_detector([make_part(rng, 0, rng.uniform(-2, 2, 2)) for _ in range(20)])
    ratios = compute_ratios(model, [make_part(rng, 0, (1, -1)), make_part(rng, 25)])
    assert ratios[0] < 1.2
    assert ratios[1] > 2


def test_lighting_seen_in_training_is_normal(surfaces, rng):
    model = fit_detector(
        [quantize_pixels(image * rng.uniform(0.6, 1.3)) for image in surfaces[:20]]
    )
    for gain in 0.6, 1.3:
        images = [quantize_pixels(image * gain) for image in surfaces[40:50]]
        assert np.median(compute_ratios(model, images)) < 1
        assert model.predict([add_spot(images[0])]) == -1


def test_pixels_outside_mask_have_no_effect(surfaces):
    model = fit_detector(surfaces[:20], mask=np.array([[True, False]]), max_size=36)
    image = surfaces[40]
    images = [image, add_spot(image, x=24), add_spot(image, x=8)]
    clean, outside, inside = model.compute_anomaly_maps(images)
    assert_array_equal(outside, clean)
    assert not inside[:, 24:].any()
    assert_allclose(find_peak(inside), [11, 15], atol=4)


def test_masked_array_pixels_are_not_inspected(model, surfaces):
    image = add_spot(surfaces[40].astype(float), value=np.nan)
    assert compute_ratios(model, [np.ma.masked_invalid(image)]) < 1.2


@pytest.mark.parametrize(
    "convert_image",
    [
        lambda image: image * np.uint16(257),
        lambda image: image / 255,
        lambda image: np.dstack([image] * 3),
    ],
    ids=["uint16", "float", "rgb"],
)
def test_score_is_independent_of_pixel_format(model, surfaces, convert_image):
    images = [surfaces[40], add_spot(surfaces[41])]
    scores = model.score_samples([*map(convert_image, images)])
    assert_allclose(scores, model.score_samples(images), rtol=0.01)


def test_low_contrast_16_bit_defect_is_found(surfaces):
    images = [image + np.uint16(30_000) for image in [*surfaces[:20], add_spot(surfaces[40])]]
    assert compute_ratios(fit_detector(images[:20]), images[20:]) > 2


@pytest.mark.parametrize("n_channels", [2, 3, 7])
def test_defect_in_any_one_channel_is_found(rng, n_channels):
    images = [make_surface(rng, (32, 32), n_channels) for _ in range(11)]
    model = fit_detector(images[:10], false_positive_rate=0.1)
    defective = np.repeat([images[10]], n_channels, axis=0)
    defective[range(n_channels), 10:16, 10:16, range(n_channels)] = 250
    assert (model.predict(defective) == -1).all()
    with pytest.raises(ValueError, match="Image 0 has 5 channels"):
        model.predict([make_surface(rng, n_channels=5)])


def test_strips_of_several_lengths_keep_one_scale(rng):
    strips = [make_surface(rng, (40, 100 + 10 * i)) for i in range(10)]
    model = fit_detector(strips, max_size=64, false_positive_rate=0.1)
    strip = make_surface(rng, (40, 601))
    normal, defective = model.compute_anomaly_maps([strip, add_spot(strip, 580, 20)])
    assert defective.shape == strip.shape
    assert defective.dtype == np.float32
    assert normal.max() < 1.5 < defective.max()
    assert_allclose(find_peak(defective), [583, 23], atol=4)


def test_larger_surface_may_be_crop_or_rescaled_copy(model, surfaces, rng):
    rescaled = cv2.resize(surfaces[40], (96, 96), interpolation=cv2.INTER_CUBIC)
    assert (compute_ratios(model, [rescaled, make_surface(rng, (96, 96))]) < 1.5).all()
    (anomaly_map,) = model.compute_anomaly_maps([add_spot(rescaled, 60, 24, 12)])
    assert_allclose(find_peak(anomaly_map), [66, 30], atol=6)


def test_memory_is_proportional_to_pixels(model, rng):
    image = add_spot(make_surface(rng, (500, 700)), 600, 400)
    tracemalloc.start()
    (boxes,) = model.predict_boxes([image])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 80 * image.size
    assert_allclose(boxes.xyxy[0].reshape(2, 2).mean(axis=0), [603, 403], atol=4)


def test_grid_search_scores_by_roc_auc(surfaces):
    X = [*surfaces[:13], *map(add_spot, surfaces[13:16])]
    y = [1] * 13 + [-1] * 3
    estimator = AnomalyDetector(false_positive_rate=0.1, random_state=0, n_jobs=1)
    splits = [(np.arange(10), np.arange(10, 16))]
    search = GridSearchCV(
        estimator, {"max_size": [16, 48]}, scoring="roc_auc", cv=splits, refit=False
    )
    assert search.fit(X, y).best_score_ == 1


def test_saved_model_gives_equal_scores(part_model, rng, tmp_path):
    images = [make_part(rng, 10)]
    joblib.dump(part_model, tmp_path / "model.joblib")
    trusted_types = [AnomalyDetector]
    for loaded in (
        pickle.loads(pickle.dumps(part_model)),
        joblib.load(tmp_path / "model.joblib", mmap_mode="r"),
        skops.io.loads(skops.io.dumps(part_model), trusted=trusted_types),
    ):
        assert loaded.decision_function(images) == part_model.decision_function(images)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"false_positive_rate": 0}, "false_positive_rate must be above 0 and below 1"),
        ({"false_positive_rate": 5}, "false_positive_rate must be"),
        ({"max_size": 4}, "max_size must be an integer from 16"),
        ({"mask": np.ones((4, 4))}, "mask must be a boolean array"),
        ({"mask": np.zeros((4, 4), bool)}, "mask is False everywhere"),
        ({"mask": np.eye(48, dtype=bool), "max_size": 16}, "has no pixel to inspect"),
    ],
)
def test_invalid_parameter_raises(surfaces, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_detector(surfaces[:3], **parameters)


def test_invalid_input_reports_index(model, surfaces):
    images = [*surfaces[:18], np.full((SIDE, SIDE), np.nan)]
    for method in fit_detector, model.predict:
        with pytest.raises(ValueError, match="Image 18 contains NaN"):
            method(images)
    with pytest.raises(ValueError, match="at least 2 normal images"):
        fit_detector(surfaces[:1])
