import itertools

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skbof import SIFTExtractor, match_images

TRANSFORMS = {
    "similarity": [[0.5, -0.6, 200], [0.6, 0.5, -10], [0, 0, 1]],
    "affine": [[0.9, 0.3, -20], [-0.1, 0.7, 60], [0, 0, 1]],
    "homography": [[1.1, 0.2, -10], [0.1, 1.2, 5], [1e-3, 4e-4, 1]],
}


def transform_points(points, matrix):
    return cv2.perspectiveTransform(np.float64([points]), np.float64(matrix))[0]


@pytest.mark.parametrize("model", TRANSFORMS)
def test_match_images_recovers_known_transform(photos, model):
    image = photos[0]
    expected_matrix = TRANSFORMS[model]
    warped = cv2.warpPerspective(image, np.float64(expected_matrix), (320, 300))
    matches = match_images(image, warped, model=model, random_state=0)
    corners = [[0, 0], [299, 0], [0, 299], [299, 299]]
    assert_allclose(
        transform_points(corners, matches.matrix),
        transform_points(corners, expected_matrix),
        atol=0.7,
    )
    assert len(matches) > 100
    assert matches.first.shape == matches.second.shape == (len(matches), 2)
    assert_allclose(transform_points(matches.first, matches.matrix), matches.second, atol=3)
    if model != "homography":
        assert_array_equal(matches.matrix[2], [0, 0, 1])


def test_match_images_uses_original_pixel_coordinates(photos):
    small = Image.fromarray(photos[1])
    large = small.resize((2400, 2400), Image.BICUBIC)
    expected_matrix = np.array([[8, 0, 3.5], [0, 8, 3.5], [0, 0, 1]])
    points = [[50, 50], [250, 200]]
    assert_allclose(
        transform_points(points, match_images(small, large, random_state=0).matrix),
        transform_points(points, expected_matrix),
        atol=2,
    )
    assert_allclose(
        transform_points(
            transform_points(points, expected_matrix),
            match_images(large, small, random_state=0).matrix,
        ),
        points,
        atol=0.25,
    )


def test_match_images_locates_small_object_in_clutter(photos):
    scene = np.hstack([photos[0], photos[6]])
    scene[100:180, 400:520] = Image.fromarray(photos[3]).resize((120, 80))
    matrix = match_images(photos[3], scene, model="similarity", random_state=0).matrix
    assert_allclose(transform_points([[-0.5, -0.5]], matrix), [[399.5, 99.5]], atol=0.5)


def test_match_images_matches_stereo_pair(stereo_pair):
    matches = match_images(*stereo_pair, random_state=0)
    assert len(matches) > 100
    assert np.median(np.abs(matches.first - matches.second)[:, 1]) < 0.5  # The pair is rectified.


@pytest.mark.parametrize("model", TRANSFORMS)
def test_match_images_rejects_unrelated_images(photos, model):
    for first, second in itertools.combinations(photos[:5], 2):
        matches = match_images(first, second, model=model, random_state=0)
        assert matches.matrix is None
        assert not matches
        assert matches.first.shape == matches.second.shape == (0, 2)


def test_match_images_rejects_degenerate_images(photos, degenerate_images):
    for image in degenerate_images:
        for pair in (image, image), (image, photos[0]), (photos[0], image):
            assert match_images(*pair).matrix is None


def test_match_images_is_invariant_to_n_jobs_and_input_type(photos, photo_paths, queries):
    serial = match_images(photos[0], queries[0], random_state=0, n_jobs=1)
    parallel = match_images(photo_paths[0], Image.fromarray(queries[0]), random_state=0, n_jobs=2)
    assert_array_equal(serial.matrix, parallel.matrix)
    assert_array_equal(serial.first, parallel.first)


def test_match_images_uses_custom_extractor_without_mutating_it(photos, queries):
    extractor = SIFTExtractor(sampling="keypoints", color="opponent", max_keypoints=100)
    assert 12 <= len(match_images(photos[0], queries[0], extractor=extractor, n_jobs=1)) <= 100
    assert extractor.n_jobs is None


def test_match_images_rejects_invalid_input(photos):
    with pytest.raises(ValueError, match="model must be one of"):
        match_images(*photos[:2], model="rigid")
    with pytest.raises(ValueError, match="sampling='keypoints'"):
        match_images(*photos[:2], extractor=SIFTExtractor())
    with pytest.raises(FileNotFoundError, match=r"Image 1 \(missing.png\)"):
        match_images(photos[0], "missing.png")
