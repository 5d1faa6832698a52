"""The saved config of both detectors, and the migration of detectors that were saved without it."""

import copy
import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from drawings import make_large_object_dataset, make_wheel_dataset
from estimator_contract import assert_samples_equal

from skbof import Boxes, HOGDetector, ObjectDetector
from skbof.detection._config import Config, HOGDetectorConfig
from skbof.detection._multistage.config import InferenceConfig

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def flatten_state(state, prefix=""):
    """Return the leaves of nested dicts, by their dotted paths."""
    leaves = {}
    for name, value in state.items():
        is_section = isinstance(value, dict)
        leaves |= flatten_state(value, f"{prefix}{name}.") if is_section else {prefix + name: value}
    return leaves


def replace_setting(detector, path, value):
    """Return a copy of ``detector`` with another value at a dotted path in ``config_``."""
    detector = copy.deepcopy(detector)
    *section_names, name = path.split(".")
    section = detector.config_
    for section_name in section_names:
        section = section[section_name]
    assert name in section
    section[name] = value
    return detector


def load_stored_detector(name):
    detector, _ = pickle.loads((STORED_DIRECTORY / f"{name}.pickle").read_bytes())
    return detector


@pytest.fixture(scope="module")
def object_detector():
    """A detector of two classes of large objects, which has every stage."""
    images, gt_boxes = make_large_object_dataset(0, 2)
    gt_boxes = [Boxes(boxes.xyxy, label) for label, boxes in enumerate(gt_boxes)]
    detector = ObjectDetector(threshold=0, random_state=0, n_jobs=1).fit(images, gt_boxes)
    detector.stages_["objectness_filter"]["keep_score"] = np.inf  # It overrides pre_nms_factor.
    return detector


@pytest.fixture(scope="module")
def hog_detector():
    detector = HOGDetector(threshold=-1, mining_rounds=0, random_state=0, n_jobs=1)
    return detector.fit(*make_wheel_dataset(0, 3))


def test_saved_config_contains_only_builtin_values(object_detector, hog_detector):
    for detector in object_detector, hog_detector:
        for value in flatten_state(detector.config_).values():
            elements = value if type(value) is tuple else [value]
            assert all(type(element) in (int, float, type(None)) for element in elements)


def test_from_state_requires_every_field():
    state = dataclasses.asdict(InferenceConfig())
    assert InferenceConfig.from_state(state) == InferenceConfig()
    del state["acf"]["tile_size"]
    with pytest.raises(KeyError, match="tile_size"):
        InferenceConfig.from_state(state)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("intensity.white_levels", (1, 255, 3000)),
        ("intensity.max_relative_peak", 20),
        ("acf.normalization_radius", 2),
        ("acf.normalization_epsilon", 20),
        ("acf.tile_size", 16),
        ("acf.scale_step", 1.1),
        ("acf.window.max_truncation", 0),
        ("dense_tree_count", 1),
        ("pre_nms_factor", 0),
        ("max_box_delta", 0.01),
        ("candidates.classes_per_box", 1),
        ("candidates.cascade_score_scale", 5),
        ("context.blur_sigma", 2),
        ("context.inner_scale", 0.5),
        ("context.outer_scale", 2),
        ("context.size_ramp", (5, 20)),
        ("context.color_samples_per_side", 3),
        ("context.color_bin_widths", (10, 10, 10)),
        ("nms.iou_threshold", 0.9),
        ("nms.containment_threshold", 0.1),
        ("nms.voting_iou", 0.9),
        ("nms.voting_score_range", 0.1),
    ],
)
def test_object_detector_predict_reads_saved_config(object_detector, path, value):
    images, _ = make_large_object_dataset(1, 2)
    images = [np.hstack(images).astype(np.uint16) * 16]
    modified = replace_setting(object_detector, f"inference.{path}", value)
    assert modified.predict(images) != object_detector.predict(images)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("window.max_truncation", 0),
        ("nms.iou_threshold", 0.9),
        ("nms.containment_threshold", 0.1),
        ("nms.voting_iou", 0.9),
        ("nms.voting_score_range", 0.1),
    ],
)
def test_hog_detector_detect_reads_saved_config(hog_detector, path, value):
    images, _ = make_wheel_dataset(1, 2)
    actual = np.vstack(replace_setting(hog_detector, path, value).detect(images))
    assert not np.array_equal(actual, np.vstack(hog_detector.detect(images)))


@pytest.mark.parametrize("name", ["HOGDetector", "ObjectDetector", "small-objects-2"])
def test_migration_and_inference_do_not_read_config_defaults(name, monkeypatch):
    images, _ = make_large_object_dataset(1, 2)
    images = [image[..., 0] for image in images] if name == "small-objects-2" else images
    threshold = -np.inf if name == "HOGDetector" else 0
    expected = load_stored_detector(name).set_params(threshold=threshold).predict(images)
    assert all(map(len, expected))
    for config_class in Config.__subclasses__():
        monkeypatch.setattr(config_class.__init__, "__defaults__", None)
        for field in dataclasses.fields(config_class):
            if field.name in vars(config_class):  # Otherwise it is inherited.
                monkeypatch.delattr(config_class, field.name)
            is_section = isinstance(field.default, Config)
            default = object.__new__(type(field.default)) if is_section else None
            monkeypatch.setattr(field, "default", default)
    actual = load_stored_detector(name).set_params(threshold=threshold).predict(images)
    assert_samples_equal(actual, expected)


def test_migrated_object_detector_has_current_state_keys(object_detector):
    migrated = load_stored_detector("ObjectDetector")
    assert vars(migrated).keys() == vars(object_detector).keys()
    assert migrated.exposure_.keys() == object_detector.exposure_.keys()
    assert flatten_state(migrated.stages_).keys() == flatten_state(object_detector.stages_).keys()
    expected_paths = flatten_state(object_detector.config_["inference"]).keys()
    assert flatten_state(migrated.config_["inference"]).keys() == expected_paths


def test_migrated_hog_detector_has_current_state_keys(hog_detector):
    migrated = load_stored_detector("HOGDetector")
    assert vars(migrated).keys() == vars(hog_detector).keys()
    expected_paths = flatten_state(dataclasses.asdict(HOGDetectorConfig())).keys()
    assert flatten_state(migrated.config_).keys() == expected_paths
