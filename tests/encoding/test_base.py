"""The behaviour that all encoders share."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from skbof import BoFEncoder, FisherEncoder, SIFTExtractor, VLADEncoder

pytestmark = pytest.mark.parametrize("encoder_class", [BoFEncoder, VLADEncoder, FisherEncoder])


@pytest.fixture(scope="module")
def sift_sets(textures):
    return SIFTExtractor().transform(textures[0])


def test_transform_returns_zero_row_for_empty_descriptor_set(encoder_class, sift_sets):
    encoder = encoder_class(4, random_state=0).fit([None, *sift_sets])
    vectors = encoder.transform([None, sift_sets[0], np.empty((0, 128)), sift_sets[1]])
    assert_array_equal(vectors[1::2], encoder.transform(sift_sets[:2]))
    assert not vectors[::2].any()
    assert not encoder.transform([None, []]).any()


def test_transform_rejects_descriptor_size_mismatch(encoder_class, sift_sets):
    encoder = encoder_class(4).fit(sift_sets)
    with pytest.raises(ValueError, match=r"size 64, but the encoder was fitted on .* size 128"):
        encoder.transform([np.ones((3, 64))])


def test_fit_rejects_fewer_descriptors_than_words(encoder_class):
    with pytest.raises(ValueError, match=r"0 descriptors, fewer than n_words=9\. Reduce"):
        encoder_class(9).fit([None, None])
    with pytest.raises(ValueError, match=r"5 descriptors, fewer than n_words=9\. Reduce"):
        encoder_class(9).fit([np.eye(5)])


@pytest.mark.parametrize("distinct_rows", [np.eye(3), np.full((1, 3), 0.1), np.zeros((1, 3), "u1")])
def test_fit_warns_on_fewer_distinct_descriptors_than_words(encoder_class, distinct_rows):
    X = [distinct_rows.repeat(20, axis=0), distinct_rows]
    with pytest.warns(ConvergenceWarning, match=f"only {len(distinct_rows)} distinct"):
        encoder = encoder_class(9, random_state=0).fit(X)
    assert np.isfinite(encoder.transform([*X, np.ones((2, 3))])).all()


def test_fit_rejects_image_paths(encoder_class, texture_files):
    paths, _ = texture_files
    with pytest.raises(ValueError, match="SIFTExtractor first"):
        encoder_class(4).fit(paths)


def test_pyramid_requires_keypoints(encoder_class, sift_sets):
    with pytest.raises(ValueError, match="keypoints"):
        encoder_class(4, pyramid=(1, 2)).fit([None, *sift_sets])
    with pytest.raises(ValueError, match="keypoints"):
        encoder_class(4, pyramid=(1, 2)).fit(sift_sets).transform(list(sift_sets))


def test_single_array_input_requires_descriptor_size(encoder_class, sift_sets):
    stacked = np.stack(sift_sets)
    for X in stacked, sift_sets.descriptors:
        with pytest.raises(ValueError, match="descriptor_size"):
            encoder_class(4).fit(X)
    expected = encoder_class(4, random_state=0).fit_transform(sift_sets)
    for X in stacked, stacked.reshape(len(sift_sets), -1):
        actual = encoder_class(4, descriptor_size=128, random_state=0).fit_transform(X)
        assert_array_equal(actual, expected)
