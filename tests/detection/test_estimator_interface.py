"""Behaviour that both detectors share."""

import numpy as np
import pytest
from drawings import draw_discs
from estimator_contract import EstimatorContract
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict

from skbof import Boxes, HOGDetector, ObjectDetector


@pytest.fixture(params=[HOGDetector(mining_rounds=1, scale_step=1.2), ObjectDetector()], ids=repr)
def detector(request):
    return clone(request.param).set_params(random_state=0, n_jobs=1)


def make_disc_dataset(disc_counts):
    samples = [draw_discs(seed, disc_count, 4) for seed, disc_count in enumerate(disc_counts)]
    return [image for image, _ in samples], [gt_boxes for _, gt_boxes in samples]


class TestHOGDetectorContract(EstimatorContract):
    estimator = HOGDetector(mining_rounds=1, scale_step=1.2, random_state=0, n_jobs=1)
    inference_methods = "predict", "detect"

    def make_dataset(self):
        return make_disc_dataset([3, 0, 5])

    def compute_outputs(self, model, X):
        return model.detect(X)


class TestObjectDetectorContract(EstimatorContract):
    estimator = ObjectDetector(random_state=0, n_jobs=1)

    def make_dataset(self):
        return make_disc_dataset([3, 0, 5])


def test_detector_has_no_metadata_request_methods(detector):
    assert [name for name in dir(detector) if name.endswith("_request") and name[0] != "_"] == []


@pytest.mark.parametrize("disc_counts", [[4, 4, 4, 4], [3, 6, 5, 4]])
def test_cross_val_predict_returns_detections_per_image(detector, disc_counts):
    images, gt_boxes = make_disc_dataset(disc_counts)
    predictions = cross_val_predict(detector, images, gt_boxes, cv=2)
    expected = detector.fit(images[:2], gt_boxes[:2]).predict(images[2:])
    assert predictions.shape == (4,)
    assert type(predictions[3]) is type(expected[1])
    assert_array_equal(predictions[3], expected[1])
    assert len(expected[1]) == disc_counts[3]


def test_subpixel_boxes_are_ignored_with_one_warning(detector):
    images, gt_boxes = make_disc_dataset([4, 4, 4])
    expected = detector.fit(images, gt_boxes).predict(images[:1])
    for index in 1, 2:
        gt_boxes[index] = Boxes([*gt_boxes[index].xyxy, [50, 10, 50.8, 30]], "disc")
    with pytest.warns(UserWarning, match="Ignoring 2 of 14 boxes.* box 4 of Image 1") as record:
        detector.fit(images, gt_boxes)
    assert len(record) == 1
    assert record[0].filename == __file__
    assert_array_equal(detector.predict(images[:1])[0], expected[0])


def test_normalized_coordinates_are_rejected(detector):
    images, gt_boxes = make_disc_dataset([0, 4])
    with pytest.raises(ValueError, match=r"Image 1: box 0, .* Pass coordinates in pixels"):
        detector.fit(images, [np.divide(boxes, 112) for boxes in gt_boxes])
