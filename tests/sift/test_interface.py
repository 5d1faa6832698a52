"""The functions through which `skbof.search` uses a `SIFTExtractor`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skbof import SIFTExtractor
from skbof.sift._interface import (
    check_extractor_parameters,
    compute_working_shapes,
    get_descriptor_length,
    map_keypoint_features,
)


def test_map_keypoint_features_matches_transform(photo):
    def attach_shape(chunk, features):
        return [(chunk.original_shape, image_features) for image_features in features]

    images = [photo, photo[::-1], photo[:60]]
    extractor = SIFTExtractor(sampling="keypoints", max_keypoints=20, n_jobs=1)
    expected = extractor.transform(images)
    results = map_keypoint_features(attach_shape, extractor, images, n_jobs=2)
    assert extractor.n_jobs == 1
    assert len(results) == len(images)
    for i, (shape, features) in enumerate(results):
        assert shape == images[i].shape[:2]
        assert_array_equal(features.keypoints, expected.keypoints_of(i))
        assert_array_equal(features.descriptors, expected[i])


def test_working_shapes_and_descriptor_length_follow_parameters():
    extractor = SIFTExtractor(sampling="keypoints", max_size=100, color="opponent")
    working_shapes = compute_working_shapes(extractor, np.array([(200, 400), (30, 40)]))
    assert_array_equal(working_shapes, [(50, 100), (30, 40)])
    assert get_descriptor_length(extractor) == 384


@pytest.mark.parametrize("name", ["max_keypoints", "max_size"])
def test_check_extractor_parameters_rejects_invalid_value(name):
    with pytest.raises(ValueError, match=name):
        check_extractor_parameters(SIFTExtractor(**{name: -1}))
