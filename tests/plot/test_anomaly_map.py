"""Tests of plot_anomaly_map."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plot_helpers import render_rgba

from skbof.plot import plot_anomaly_map


def test_low_scores_are_transparent(photo):
    shape = photo.shape[:2]
    ax = plot_anomaly_map(photo, np.full(shape, 0.5))
    assert not ax.collections
    assert_array_equal(render_rgba(ax), render_rgba(plot_anomaly_map(photo, np.zeros(shape))))


@pytest.mark.parametrize(("shape", "n_channels"), [((60, 200), 3), ((60, 3000), 6)])
def test_outline_surrounds_small_region_in_image_coordinates(shape, n_channels):
    anomaly_map = np.zeros(shape)
    anomaly_map[20, 150] = 1.1
    ax = plot_anomaly_map(np.zeros((*shape, n_channels), np.uint8), anomaly_map)
    (outline,) = ax.collections[0].get_paths()
    assert_allclose(outline.vertices - [150, 20], 0, atol=2)
    assert ax.get_xlim() == (-0.5, shape[1] - 0.5)
    assert ax.get_ylim() == (shape[0] - 0.5, -0.5)


def test_invalid_map_raises(photo):
    with pytest.raises(ValueError, match=r"image's shape \(95, 107\), got \(1, 95, 107\)"):
        plot_anomaly_map(photo, [np.zeros(photo.shape[:2])])
    with pytest.raises(ValueError, match="contains NaN"):
        plot_anomaly_map(photo, np.full(photo.shape[:2], np.nan))
