"""Robustness of the value range and of the features to outlier pixels and noise."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from skbof import SIFTExtractor
from skbof._images.outliers import clip_outlier_pixels

CAMERA = data.camera()[50:306:2, 120:400:2]


def compute_cosine_similarity(first, second):
    first = np.ravel(first).astype(float)
    second = np.ravel(second).astype(float)
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)


def compute_inlier_range(image):
    return np.ravel(clip_outlier_pixels(np.atleast_3d(image)[None])[1:]).tolist()


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("seed", range(8))
def test_inlier_range_excludes_outliers(photo, dtype, seed):
    rng = np.random.default_rng(seed)
    image = (photo[..., : rng.choice([1, 3])] // 4 + 90).astype(dtype)
    is_outlier = rng.random(image.shape) < [1e-4, 4e-3][seed % 2]
    is_outlier[rng.integers(90), : seed * 5 + 1] = True
    expected = [image[~is_outlier].min(), image[~is_outlier].max()]
    outlier_values = [0, 200, 255] if dtype == "u1" else [-9999, 200, 65535, 1e9]
    image[is_outlier] = rng.choice(outlier_values, is_outlier.sum())
    assert compute_inlier_range(image) == expected


@pytest.mark.kernels
@pytest.mark.parametrize("name", ["astronaut", "brick", "coins", "hubble_deep_field", "page"])
def test_inlier_range_of_natural_image_is_full_range(name):
    image = getattr(data, name)()
    for variant in image, image[:9, :12], image[::-1, 100:170] / 7:
        assert compute_inlier_range(variant) == [variant.min(), variant.max()]


@pytest.mark.parametrize("noise_sigma", [0, 1, 4])
@pytest.mark.parametrize("blur_sigma", [0, 1.5])
@pytest.mark.parametrize("object_count", [3, 40])
def test_inlier_range_includes_stars_and_sparse_text(noise_sigma, blur_sigma, object_count):
    rng = np.random.default_rng(0)
    stars = np.zeros((300, 300))
    page = np.full((300, 300), 240, np.uint8)
    stars[tuple(rng.integers(20, 280, (2, object_count)))] = 1
    stars = ndimage.gaussian_filter(stars, blur_sigma)
    cv2.putText(
        page, "ink"[:object_count], (100, 150), 0, 0.6, 20, 1, cv2.LINE_AA if blur_sigma else 8
    )
    for image in stars * 200 / stars.max() + 20, page:
        image = np.rint(image + rng.normal(0, noise_sigma, image.shape))
        assert np.ptp(compute_inlier_range(image)) > 0.5 * np.ptp(image)
        # A single pixel is below the detector's finest scale.
        assert (
            SIFTExtractor(sampling="keypoints" if blur_sigma else "dense")
            .transform([image])[0]
            .any()
        )


@pytest.mark.parametrize(
    ("image", "outlier_value"),
    [(CAMERA * np.uint16(16), 65535), (CAMERA // 6, 255), (CAMERA / 9, -9999)],
)
def test_sift_is_robust_to_one_outlier_pixel(image, outlier_value):
    X = [image, image.copy()]
    X[1][60, 70] = outlier_value
    assert compute_cosine_similarity(*SIFTExtractor(color="chroma").transform(X)) > 0.999
    original_count, outlier_image_count = map(len, SIFTExtractor(sampling="keypoints").transform(X))
    assert outlier_image_count == pytest.approx(original_count, rel=0.05)
    assert X[1][60, 70] == outlier_value


@pytest.mark.parametrize("size_parameters", [{}, {"max_size": 150}, {"min_size": 500}])
def test_sift_min_contrast_suppresses_noise_in_constant_region(size_parameters):
    padded = np.pad(CAMERA, 50, constant_values=128)
    noisy = (padded + np.random.default_rng(0).integers(-1, 2, padded.shape)).clip(0, 255)
    original_descriptors, noisy_descriptors = SIFTExtractor(**size_parameters).transform(
        [padded, noisy]
    )
    is_constant = ~original_descriptors.any(axis=1)
    assert is_constant.mean() > 0.25
    assert noisy_descriptors[is_constant].any(axis=1).mean() < 0.01
    assert SIFTExtractor(min_contrast=0, **size_parameters).transform([noisy])[0].any(axis=1).all()
