"""`SIFTExtractor.describe`: descriptors at keypoints that the caller provides."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof import DescriptorSets, SIFTExtractor

pytestmark = pytest.mark.kernels


def compute_cosine_similarities(first, second):
    dot_products = (first * second.astype(float)).sum(axis=1)
    return dot_products / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.mark.parametrize(
    "parameters", [{}, {"color": "chroma", "root": True}, {"min_size": 214, "invariant": "turns"}]
)
def test_describe_matches_transform_at_grid_keypoints(photo, parameters):
    extractor = SIFTExtractor(step=13, patch_sizes=(16, 30), **parameters)
    images = [photo, photo[:40]]
    expected = extractor.transform(images)
    actual = extractor.describe(images, [expected.keypoints_of(0), expected.keypoints_of(-1)])
    assert_array_equal(actual.keypoints, expected.keypoints)
    assert np.isclose(actual.descriptors, expected.descriptors, atol=1).mean() > 0.98


@pytest.mark.parametrize("parameters", [{}, {"color": "opponent", "max_size": 80}])
def test_describe_matches_transform_at_shuffled_detected_keypoints(photo, parameters):
    extractor = SIFTExtractor(sampling="keypoints", **parameters)
    sets = extractor.transform([photo])
    order = np.random.default_rng(0).permutation(len(sets[0]))
    descriptors = extractor.describe([photo], [sets.keypoints[order]])[0]
    similarities = compute_cosine_similarities(descriptors, sets[0][order])
    assert np.median(similarities) > 0.999
    assert similarities.min() > 0.95


@pytest.mark.parametrize(("sampling", "size"), [("dense", 24), ("keypoints", 4)])
def test_describe_rotates_patch_by_keypoint_angle(photo, sampling, size):
    x = 50
    y = 40
    keypoint = [x, y, size, 0]
    rotated_keypoint = [y, photo.shape[1] - 1 - x, size, 270]
    extractor = SIFTExtractor(sampling=sampling)
    sets = extractor.describe([photo, np.rot90(photo)], [[keypoint], [rotated_keypoint]])
    assert compute_cosine_similarities(*sets) > 0.99


@pytest.mark.parametrize("sampling", ["dense", "keypoints"])
def test_describe_accepts_extreme_keypoints_and_image_shapes(sampling):
    rng = np.random.default_rng(0)
    extractor = SIFTExtractor(sampling=sampling)
    for height, width in [(1, 1), (2, 2), (1, 50), (300, 3), *rng.integers(2, 90, (10, 2))]:
        low = [-0.5, -0.5, 0.01, -400]
        high = [width - 0.5, height - 0.5, 2 * max(height, width), 9]
        keypoints = np.vstack([rng.uniform(low, high, (6, 4)), low, high])
        keypoints[::2, 3] = 0
        sets = extractor.describe([rng.random((height, width))] * 2, [keypoints, None])
        assert sets.offsets.tolist() == [0, 8, 8]
        assert sets[0].any() or min(height, width) < 4


@pytest.mark.parametrize(
    "keypoints", [[[200, 0, 4, 0]], [[5, 5, 0, 0]], [[5, 5, 4, np.nan]], [[5, 5]]]
)
def test_describe_rejects_invalid_keypoints(photo, keypoints):
    with pytest.raises(ValueError, match=r"Image 1 .*keypoint"):
        SIFTExtractor().describe([photo, photo], [[], keypoints])
    with pytest.raises(ValueError, match="each of the 2 images"):
        SIFTExtractor().describe([photo, photo], [keypoints])


def test_describe_omits_masked_keypoints(photo):
    image = np.ma.array(photo, mask=np.indices(photo.shape)[1] > 50)
    sets = SIFTExtractor().describe([image], [[[70, 9, 16, 0], [30, 9, 16, 0]]])
    assert_allclose(sets.keypoints_of(0), [[30, 9, 16, 0]])
    with pytest.raises(ValueError, match="no keypoints"):
        DescriptorSets.from_arrays(sets).keypoints_of(0)
