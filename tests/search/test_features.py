import numpy as np
import pytest

from skbof.search._features import extract_features, flip_features, make_keypoint_extractor


@pytest.mark.parametrize("color", [None, "opponent"])
def test_flip_features_matches_extraction_from_flipped_image(photos, color):
    # At this width every octave has a pixel on each edge, so the scale space is symmetric.
    image = photos[0][:129, :257]
    extractor = make_keypoint_extractor(300, 40).set_params(color=color)
    original, expected = extract_features([image, image[:, ::-1]], extractor, 1)
    actual = flip_features(original)
    nearest = np.abs(actual.keypoints[:, None] - expected.keypoints).sum(axis=2).argmin(axis=1)
    keypoint_errors = np.abs(actual.keypoints - expected.keypoints[nearest])
    descriptor_errors = np.abs(actual.descriptors - expected.descriptors[nearest].astype(int))
    assert np.median(keypoint_errors.max(axis=1)) < 0.1
    assert np.median(descriptor_errors.max(axis=1)) <= 2
