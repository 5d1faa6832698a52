import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from skbof.detection._multistage.acf import make_acf_window
from skbof.detection._multistage.config import ACFConfig
from skbof.detection._multistage.roi_align import roi_align
from skbof.detection._sliding_window.pyramid import Pyramid, ScaleRange

SCALE_RANGE = ScaleRange(make_acf_window((32, 32), ACFConfig()), np.ones(1), np.array([14.0]), 1.3)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(23, 31, 3), (30, 17, 1), (1, 1, 1)])
def test_roi_align_matches_bilinear_interpolation(dtype, shape):
    rng = np.random.default_rng(0)
    image = rng.integers(256, size=shape).astype(dtype)
    top_left = rng.uniform(-12, 30, (20, 2))
    boxes = np.hstack([top_left, top_left + rng.uniform(1, 12, (20, 2))])
    crops = roi_align(Pyramid(image, shape[:2], SCALE_RANGE), boxes, 9)
    for crop, (x0, y0, x1, y1) in zip(crops, boxes, strict=True):
        y = np.linspace(y0, y1, 19)[1::2] - 0.5
        x = np.linspace(x0, x1, 19)[1::2] - 0.5
        grid = np.meshgrid(y, x, np.arange(shape[2]), indexing="ij")
        expected = ndimage.map_coordinates(image.astype(float), grid, order=1, mode="nearest")
        assert_allclose(crop, expected, atol=1e-3)
