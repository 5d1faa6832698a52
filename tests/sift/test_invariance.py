"""The ``invariant`` parameter: descriptors that are invariant to flips and 90° rotations."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skbof import SIFTExtractor

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("color", [None, "chroma", "opponent"])
@pytest.mark.parametrize(
    ("invariant", "rotation_counts"), [("mirror", [0]), ("turns", [0, 1, 2, 3])]
)
def test_canonical_dense_descriptors_are_invariant(photo, color, invariant, rotation_counts):
    image = photo[:77, :77]  # The grid is symmetric at this size.
    extractor = SIFTExtractor(patch_sizes=(16,), color=color, invariant=invariant)
    expected = extractor.transform([image])[0].reshape(9, 9, -1)
    unpermuted = SIFTExtractor(patch_sizes=(16,), color=color).transform([image])[0]
    assert_array_equal(np.sort(unpermuted), np.sort(expected.reshape(81, -1)))
    for rotation_count in rotation_counts:
        for column_step in 1, -1:
            transformed_image = np.rot90(image[:, ::column_step], rotation_count)
            descriptors = extractor.transform([transformed_image])[0].reshape(9, 9, -1)
            aligned_descriptors = np.rot90(descriptors, -rotation_count)[:, ::column_step]
            is_equal = np.isclose(aligned_descriptors, expected, atol=1).all(axis=2)
            assert is_equal.mean() > 0.95


def test_canonical_keypoint_descriptors_are_invariant_to_horizontal_flip(photo):
    extractor = SIFTExtractor(sampling="keypoints", invariant="mirror")
    original, flipped = extractor.transform([photo[:65, :97], photo[:65, 96::-1]])
    max_dot_products = (original @ flipped.T.astype(float)).max(axis=1)
    assert np.median(max_dot_products) > 0.99 * 512**2
