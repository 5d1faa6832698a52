import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof.search._inverted_index.encoding import dequantize_keypoints
from skbof.search._inverted_index.vocabulary import reduce_descriptors


def unpack_bits(codes):
    return np.unpackbits(codes.view(np.uint8), bitorder="little").reshape(len(codes), -1)


@pytest.mark.kernels
def test_encode_features_binarizes_aggregated_residuals(features, vocabulary, encoded_images):
    descriptor, keypoints = encoded_images[0]
    reduced = reduce_descriptors(
        features[0].descriptors, vocabulary["projection"], vocabulary["bias"]
    )
    assert_array_equal(unpack_bits(keypoints.codes), reduced >= 128)
    residuals = reduced[:, None].astype(float) - vocabulary["codebook"]
    words = np.square(residuals).sum(axis=2).argmin(axis=1)
    sums = np.array([residuals[words == word, word].sum(axis=0) for word in np.unique(words)])
    assert_array_equal(descriptor.words, np.unique(words))
    expected_bits = sums @ vocabulary["signature_projection"] > 0
    assert_array_equal(unpack_bits(descriptor.signatures), expected_bits)


def test_reduce_descriptors_uses_uint8_range(features, vocabulary):
    reduced = reduce_descriptors(
        features[4].descriptors, vocabulary["projection"], vocabulary["bias"]
    )
    assert reduced.shape == (150, 64)
    assert (reduced.mean(), reduced.std()) == pytest.approx((128, 40), abs=3)


@pytest.mark.kernels
def test_dequantize_keypoints_is_within_quantization_error(features, encoded_images):
    indices = np.arange(150)[::-2]
    actual = dequantize_keypoints(encoded_images[4].keypoints, indices)
    expected = features[4].keypoints[indices]
    assert_allclose(actual[:, :2], expected[:, :2], atol=0.01)
    assert_allclose(actual[:, 2], expected[:, 2], rtol=0.025)
    assert_allclose((actual[:, 3] - expected[:, 3] + 180) % 360, 180, atol=0.71)
