import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from skbof._core.gradients import (
    compute_multilevel_histograms,
    concatenate_levels,
    make_soft_binning,
)
from skbof._core.taps import make_triangular_taps

pytestmark = pytest.mark.kernels

LEVELS = (5, 21), (1, 2), (17, 3)  # The step and the window radius of each level.


def make_pooling_windows(length):
    taps = [
        make_triangular_taps(np.arange(0, length, step), radius, length) for step, radius in LEVELS
    ]
    return concatenate_levels(taps, length)


def make_pooling_matrix(length, step, radius):
    distances = np.arange(length) - np.arange(0, length, step)[:, None]
    return oracles.compute_triangular_weights(distances, radius) / radius


@pytest.mark.parametrize("n_bins", [1, 6, 9])
def test_multilevel_histograms_match_separate_pooling_of_each_level(n_bins):
    images = np.random.default_rng(0).random((2, 83, 150, 1), np.float32)
    images[1, 20:30, 40:60] = np.nan
    height, width = images.shape[1:3]
    row_windows = make_pooling_windows(height)
    column_windows = make_pooling_windows(width)
    histograms = compute_multilevel_histograms(
        images, row_windows, column_windows, make_soft_binning(n_bins, n_bins, 0), central=False
    )

    gy, gx = np.gradient(images[..., 0].astype(float), axis=(1, 2))
    fractional_bins = np.nan_to_num(np.arctan2(gy, gx)) * n_bins / (2 * np.pi)
    magnitudes = np.nan_to_num(np.hypot(gx, gy))
    votes = oracles.interpolate_circular_bins(fractional_bins, n_bins) * magnitudes[..., None]
    for first_row, (step, radius) in zip(row_windows.band_offsets[0], LEVELS, strict=True):
        row_matrix = make_pooling_matrix(height, step, radius)
        column_matrix = make_pooling_matrix(width, step, radius)
        expected = np.einsum("iy,jx,nyxb->nijb", row_matrix, column_matrix, votes, optimize=True)
        actual = histograms[:, first_row : first_row + len(row_matrix), : len(column_matrix)]
        assert_allclose(actual, expected, atol=1e-5)
