import numpy as np

from skbof.search._inverted_index.encoding import _quantize_keypoints
from skbof.search._verification.spatial import TentativeMatches, verify_matches


def test_verify_matches_requires_more_inliers_of_larger_consensus_set(make_random_features):
    rng = np.random.default_rng(0)
    shape = 300, 500
    first = make_random_features(rng, 40).keypoints.astype(float)
    second = first.copy()
    outlier_offsets = 40 * np.exp(2j * np.pi * rng.random(27))
    second[13:, :2] += np.column_stack([outlier_offsets.real, outlier_offsets.imag])
    descriptors = rng.integers(256, size=(40, 64), dtype=np.uint8)
    for n_matches, expected in (13, True), (40, False):
        matches = TentativeMatches(first[:n_matches], second[:n_matches], shape, shape)
        first_keypoints = _quantize_keypoints(descriptors[:n_matches], matches.first, shape)
        second_keypoints = _quantize_keypoints(descriptors[:n_matches], matches.second, shape)
        result = verify_matches(first_keypoints, second_keypoints, matches, matches)
        assert result == (n_matches, expected)
