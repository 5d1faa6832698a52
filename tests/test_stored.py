"""Backward compatibility: files saved by a release load in later ones, and give the same output.

For a new estimator, add it to ESTIMATOR_PARAMETERS and run this file, which writes only the
missing files. Never regenerate an existing file: add a migration for its state.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from drawings import draw_discs
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from sklearn.base import BaseEstimator, clone

import skbof
from skbof import DescriptorSets
from skbof._core import estimators
from skbof.datasets import load_textures
from skbof.metrics import box_iou
from skbof.plot import Evidence, compute_evidence

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

STORED_DIRECTORY = Path(__file__).with_name("stored")
IMAGES = [data.astronaut()[y : y + 96 : 2, x : x + 128 : 2] for y, x in [(70, 160), (300, 90)]]
WORD_COUNTS = [[2, 0, 1], [0, 3, 1]]
ENCODER_PARAMETERS = {"n_words": 3, "pyramid": (1, (2, 1)), "random_state": 0}
RESIDUAL_ENCODER_PARAMETERS = {"pca_components": 4, "position_weight": 1, **ENCODER_PARAMETERS}
ESTIMATOR_PARAMETERS = {
    "AnomalyDetector": {"false_positive_rate": 0.5, "max_size": 32, "random_state": 0},
    "BatchTransformer": {"transformer": skbof.HOGTransformer(resize=(24, 32))},
    "BoFEncoder": ENCODER_PARAMETERS,
    "BoostedTreesClassifier": {"n_estimators": 3, "random_state": 0},
    "ColorPatchExtractor": {"step": 12},
    "CovarianceTransformer": {},
    "IntensityTransformer": {},
    "ImageClassifier": {"views": [("hog", skbof.HOGTransformer(resize=(24, 32)))]},
    "ImageEmbedder": {"views": [("hog", skbof.HOGTransformer(resize=(24, 32)))], "n_components": 2},
    "ImageRegressor": {"views": [("hog", skbof.HOGTransformer(resize=(24, 32)))]},
    "ImageIndex": {"n_words": 4, "random_state": 0},
    "LinearSVM": {"C": 0.5},
    "MirrorFold": {},
    "FisherEncoder": RESIDUAL_ENCODER_PARAMETERS,
    "HOGDetector": {"window_shape": (16, 16), "mining_rounds": 0, "random_state": 0},
    "HOGTransformer": {"pixels_per_cell": (16, 16), "interpolate": True},
    "MultinomialLogNB": {"smoothing": "sample"},
    "ObjectDetector": {"random_state": 0},
    "SIFTExtractor": {"patch_sizes": (24,), "step": 12, "color": "chroma"},
    "VLADEncoder": RESIDUAL_ENCODER_PARAMETERS,
}

# Texture classifiers in format 1, each stored with its predictions for held-out textures: both
# presets with three visual words per view, and a bag of features on detected keypoints.
FORMAT_1_CLASSIFIERS = "fast-1", "accurate-1", "keypoints-1"


def load_stored_pickle(name):
    return pickle.loads((STORED_DIRECTORY / f"{name}.pickle").read_bytes())


def get_training_data(name):
    if name.endswith(("Encoder", "Fold")):
        return DescriptorSets.load(STORED_DIRECTORY / "sets.npz"), None
    if name in ("BoostedTreesClassifier", "LinearSVM", "MultinomialLogNB"):
        return WORD_COUNTS, ["A", "B"]
    if name == "ImageClassifier":
        return IMAGES, ["A", "B"]
    if name == "ImageRegressor":
        return IMAGES, [1.0, 3.0]
    if name in ("HOGDetector", "ObjectDetector"):
        return IMAGES, [[[14, 4, 50, 40]], []]
    return IMAGES, None


def compute_output(model):
    X, _ = get_training_data(type(model).__name__)
    if hasattr(model, "search"):
        return model.search(X, 2).scores
    if isinstance(model, skbof.ObjectDetector):
        top_detection = model.predict(X)[0][:1]
        return np.column_stack([top_detection.xyxy / 100, top_detection.scores])
    for method_name in "detect", "predict_log_proba", "decision_function", "transform", "predict":
        if hasattr(model, method_name):
            return np.vstack(getattr(model, method_name)(X))


def test_stored_estimators_cover_public_api():
    exports = {name: getattr(skbof, name) for name in skbof.__all__}
    estimator_names = {
        name
        for name, value in exports.items()
        if isinstance(value, type) and issubclass(value, BaseEstimator)
    }
    assert estimator_names == set(ESTIMATOR_PARAMETERS)


@pytest.mark.parametrize("name", ESTIMATOR_PARAMETERS)
def test_stored_estimator_reproduces_output(name):
    model, expected = load_stored_pickle(name)
    assert type(model) is getattr(skbof, name)
    assert model.get_params().keys() >= ESTIMATOR_PARAMETERS[name].keys()
    assert expected.any()
    assert_allclose(compute_output(model), expected, atol=1 if expected.dtype == np.uint8 else 1e-3)


@pytest.mark.filterwarnings("ignore:.* gave no descriptors")
@pytest.mark.parametrize("name", FORMAT_1_CLASSIFIERS)
def test_format_1_classifier_reproduces_predictions(name):
    model, expected = load_stored_pickle(name)
    assert len(set(expected)) == 6
    assert np.mean(model.predict(load_textures().data[1::4]) == expected) >= 0.95


@pytest.mark.parametrize("name", ["fast-2", "accurate-2", "intersection-svc-2"])
def test_format_2_classifier_reproduces_decision_function(name):
    model, expected_labels, expected_scores = load_stored_pickle(name)
    X = load_textures().data[1::4]
    assert np.mean(model.predict(X) == expected_labels) >= 0.95
    assert np.mean(np.isclose(model.decision_function(X), expected_scores, atol=0.02)) >= 0.95


def test_format_2_evidence_matches_recomputed_evidence():
    model, evidence, expected_scores = load_stored_pickle("evidence-2")
    assert type(evidence) is Evidence
    assert_allclose(evidence.scores, expected_scores)
    recomputed = compute_evidence(model, load_textures().data[1])
    assert_array_equal(recomputed.patches, evidence.patches)
    assert_allclose(recomputed.scores, expected_scores, rtol=0.01)


def test_format_2_small_object_detector_reproduces_detections():
    detector, expected = load_stored_pickle("small-objects-2")
    detections = detector.predict([draw_discs(seed, 20, 7)[0] for seed in (4, 5)])
    for actual, stored in zip(detections, expected, strict=True):
        iou = box_iou(stored, actual)
        assert iou.shape == (20, 20)
        assert iou.max(axis=1).min() > 0.95
        assert_allclose(actual.scores[iou.argmax(axis=1)], stored.scores, atol=0.01)


def test_format_2_detector_has_no_limit_on_object_count():
    detector, _ = load_stored_pickle("small-objects-2")
    image, gt_boxes = draw_discs(0, 300, 20)
    assert len(detector.predict([image])[0]) == len(gt_boxes)


@pytest.mark.parametrize("name", ESTIMATOR_PARAMETERS)
def test_stored_estimator_supports_clone_and_refit(name):
    model, _ = load_stored_pickle(name)
    refitted = clone(model).fit(*get_training_data(name))
    assert compute_output(refitted).shape[1:] == compute_output(model).shape[1:]


def test_migration_sets_new_parameters_to_legacy_behavior():
    sift, _ = load_stored_pickle("SIFTExtractor")
    detector, _ = load_stored_pickle("HOGDetector")
    assert (sift.min_contrast, sift.max_size, sift.invariant) == (1e-6, 1024, None)
    assert detector.mirror is True


def test_unpickling_rejects_newer_format(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(estimators, "STATE_FORMAT", estimators.STATE_FORMAT + 1)
        serialized = pickle.dumps(skbof.BoFEncoder())
    with pytest.raises(ValueError, match="BoFEncoder was saved by a newer skbof"):
        pickle.loads(serialized)


def test_stored_descriptor_sets_match_recomputed_descriptors():
    descriptor_sets = DescriptorSets.load(STORED_DIRECTORY / "sets.npz")
    expected = skbof.SIFTExtractor(step=8, patch_sizes=(24,), min_contrast=0).transform(IMAGES)
    assert_allclose(descriptor_sets.descriptors, expected.descriptors, atol=1)
    for name in "offsets", "keypoints", "image_shapes":
        assert_array_equal(getattr(descriptor_sets, name), getattr(expected, name), strict=True)


if __name__ == "__main__":
    if not (path := STORED_DIRECTORY / "sets.npz").exists():
        skbof.SIFTExtractor(step=8, patch_sizes=(24,)).transform(IMAGES).save(path)
    for name, parameters in ESTIMATOR_PARAMETERS.items():
        if not (path := STORED_DIRECTORY / f"{name}.pickle").exists():
            model = getattr(skbof, name)(**parameters).fit(*get_training_data(name))
            path.write_bytes(pickle.dumps((model, compute_output(model)), protocol=5))
