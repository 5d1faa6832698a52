"""The kernels of anomaly detection, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from skbof._core.jit import as_readonly_contiguous
from skbof.anomaly._features import PADDING, DescriptorGrid, halve_feature_map
from skbof.anomaly._gaussians import (
    PRIOR_SAMPLE_COUNT,
    accumulate_moments,
    allocate_moments,
    compute_mahalanobis_distances,
    fit_gaussians,
    pad_descriptors,
)
from skbof.anomaly._views import CODE_SIZE, compute_codes

pytestmark = pytest.mark.kernels


def make_descriptor_grid(X):
    """Store the rows of ``X`` column by column, as a feature map does."""
    arrays = X.T.ravel(), np.arange(len(X)), np.arange(X.shape[1]) * len(X)
    return DescriptorGrid(*map(as_readonly_contiguous, arrays))


def pad_planes(planes):
    return np.pad(planes, [(0, 0), (PADDING, PADDING), (PADDING, PADDING)], mode="edge")


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 8, 33), (3, 21, 64), (5, 9, 15)])
def test_halve_feature_map_matches_scipy(shape):
    planes = pad_planes(np.random.default_rng(0).uniform(-100, 100, shape).astype(np.float32))
    dx = ndimage.sobel(planes[0], axis=1) / 8
    dy = ndimage.sobel(planes[0], axis=0) / 8
    blobs = 2 * (planes - ndimage.correlate(planes, np.outer([1, 2, 1], [1, 2, 1])[None] / 16))
    energies = [*np.abs([dx, dy, (dx + dy) / 2**0.5, (dx - dy) / 2**0.5])]
    energies += [blobs[0].clip(0), (-blobs[0]).clip(0)]
    if len(planes) > 1:
        energies.append(np.abs(blobs[1:]).sum(axis=0))
    weights = np.outer([0, 1, 3, 3, 1], [0, 1, 3, 3, 1])[None] / 64
    filtered = ndimage.correlate(np.array([*planes, *energies]), weights)
    expected = pad_planes(filtered[:, PADDING:-PADDING:2, PADDING:-PADDING:2])
    assert_allclose(halve_feature_map(planes, len(energies)), expected, atol=1e-3)
    assert_allclose(halve_feature_map(planes), expected[: len(planes)], atol=1e-3)


def test_compute_codes_matches_clipped_matrix_product():
    rng = np.random.default_rng(0)
    X = rng.normal(0, 10, (50, 37)).astype(np.float32)
    positions = rng.uniform(-0.5, 0.5, (50, 2)).astype(np.float32)
    projection = rng.normal(0, 2, (40, CODE_SIZE)).astype(np.float32)
    projection[-1] = 128
    expected = (np.column_stack([X, positions, np.ones(50)]) @ projection).clip(0, 255)
    codes = compute_codes(make_descriptor_grid(X), positions, projection)
    assert_allclose(codes, expected - 0.5, atol=0.501)


@pytest.mark.parametrize("n_dims", [5, 35, 48, 57])
def test_mahalanobis_distances_match_numpy(n_dims):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600).astype(np.int32)
    X = rng.normal(size=(600, n_dims)) @ rng.normal(size=(n_dims, n_dims)) + 40 * labels[:, None]
    descriptors = make_descriptor_grid(X.astype(np.float32))
    centers = pad_descriptors(40 * np.arange(3)[:, None] + rng.normal(size=(3, n_dims)))
    moments = allocate_moments(centers)
    accumulate_moments(descriptors, labels, centers, moments)
    gaussians = fit_gaussians(moments, centers, noise_variance=2)

    residuals = X - np.array([X[labels == label].mean(axis=0) for label in range(3)])[labels]
    prior_scatter = PRIOR_SAMPLE_COUNT * residuals.T @ residuals / len(X)
    expected = np.empty(len(X))
    for label in range(3):
        rows = residuals[labels == label]
        covariance = (rows.T @ rows + prior_scatter) / (len(rows) + PRIOR_SAMPLE_COUNT)
        precision = np.linalg.inv(covariance + 2 * np.eye(n_dims))
        expected[labels == label] = np.sqrt(np.vecdot(rows @ precision, rows))
    distances = compute_mahalanobis_distances(descriptors, labels, gaussians)
    assert_allclose(distances, expected, rtol=0.01, atol=0.03)


def test_huge_residual_saturates_without_overflow():
    centers = np.zeros((1, 64), np.float32)
    labels = np.zeros(2, np.int32)
    moments = allocate_moments(centers)
    accumulate_moments(make_descriptor_grid(centers.repeat(2, axis=0)), labels, centers, moments)
    descriptors = make_descriptor_grid(np.float32([[1e9] * 64, [-1e9] * 64]))
    distances = compute_mahalanobis_distances(
        descriptors, labels, fit_gaussians(moments, centers, 1)
    )
    assert_allclose(distances, 8 * 1024)
