"""Plots of images that are neither grayscale nor RGB."""

import numpy as np
import pytest

from skbof import Boxes, HOGTransformer, SIFTExtractor
from skbof.plot import plot_detections, plot_hog, plot_keypoints


@pytest.fixture
def bands(photo):
    """Five channels, of which only the last is not constant."""
    return np.pad(photo[..., :1], [(0, 0), (0, 0), (4, 0)])


def test_grayscale_background_shows_last_channel(bands):
    for ax in plot_keypoints(SIFTExtractor(), bands), plot_hog(HOGTransformer(), bands):
        background = ax.images[0].get_array()[..., 0]
        assert np.corrcoef(background.ravel(), bands[..., -1].ravel())[0, 1] > 0.99


def test_color_plot_rejects_bands(bands):
    with pytest.raises(ValueError, match="has 5 channels"):
        plot_detections(bands, Boxes([[1, 1, 9, 9]]))
