import colorsys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from skbof.search._near_duplicates import color_mapping, warping

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (23, 17)])
def test_warp_matches_scipy(shape, dtype):
    image = np.random.default_rng(0).uniform(0, 255, (*shape, 3)).astype(dtype)
    matrix = np.array([[0.91, 0.33, -3.2], [-0.27, 1.13, 0.41], [0, 0, 1]])
    planes = np.empty((3, 19, 21), np.float32)
    outside = np.empty((19, 21), bool)
    warping._warp_bilinear(image, matrix, planes, outside)
    rows, columns = np.indices(outside.shape)
    x, y = np.tensordot(matrix[:2], [columns, rows, np.ones_like(rows)], 1)
    for channel in range(3):
        expected = ndimage.map_coordinates(
            image[..., channel] * 1.0, [y, x], order=1, mode="nearest"
        )
        assert_allclose(planes[channel], expected, atol=1e-3)
    assert_array_equal(
        outside, (x < -0.5) | (y < -0.5) | (x > shape[1] - 0.5) | (y > shape[0] - 0.5)
    )


def compute_basis(planes):
    """Return the basis functions (h, w, d) as triangular functions of red, green, blue and hue."""
    rgb = np.moveaxis(planes, 0, 2).astype(float) / 255
    hue = (np.apply_along_axis(lambda color: colorsys.rgb_to_hsv(*color)[0], 2, rgb) + 1 / 6) % 1
    positions = np.dstack([rgb, hue])[..., None] * (color_mapping.KNOT_COUNT - 1)
    basis = np.maximum(1 - np.abs(positions - np.arange(color_mapping.KNOT_COUNT)), 0)
    basis[:, :, 3] *= np.ptp(rgb, axis=2)[..., None]
    return basis.reshape(*rgb.shape[:2], -1)


def test_color_mapping_kernels_match_numpy():
    rng = np.random.default_rng(0)
    source, target = rng.uniform(0, 255, (2, 3, 9, 13)).astype(np.float32)
    source[:, 0, :2] = 0, 255
    basis = compute_basis(source)
    corners = np.array([[0, 0], [5, 9]])
    features = np.zeros((2, basis.shape[2]), np.float32)
    differences = np.zeros((2, 3), np.float32)
    color_mapping._average_blocks(source, target, corners, features, differences)
    for i, (y, x) in enumerate(corners):
        assert_allclose(features[i], basis[y : y + 4, x : x + 4].mean(axis=(0, 1)), atol=1e-4)
        expected = (target - source)[:, y : y + 4, x : x + 4].mean(axis=(1, 2))
        assert_allclose(differences[i], expected, atol=1e-3)
    coefficients = rng.normal(0, 30, (basis.shape[2], 3)).astype(np.float32)
    mapped = color_mapping.apply_color_mapping(source, color_mapping.ColorMapping(coefficients, 0))
    assert_allclose(
        mapped, (source + np.moveaxis(basis @ coefficients, 2, 0)).clip(0, 255), atol=0.02
    )


@pytest.mark.parametrize("seed", range(3))
def test_robust_regression_ignores_outliers(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(500, 4)).astype(np.float32)
    expected = rng.normal(size=(4, 2)).astype(np.float32)
    targets = features @ expected
    targets[:25] += 100
    coefficients = color_mapping.fit_robust_regression(features, targets, np.zeros((4, 4)))
    assert_allclose(coefficients, expected, atol=1e-3)
