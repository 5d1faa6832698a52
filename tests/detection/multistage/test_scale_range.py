import numpy as np
from numpy.testing import assert_allclose

from skbof import Boxes
from skbof.detection._multistage.config import ACFConfig, ScaleRangeConfig
from skbof.detection._multistage.scale_range import fit_scale_range


def test_fit_scale_range_covers_aspect_ratio_of_rare_class():
    gt_boxes = [Boxes([[0, 0, 50, 50]] * 200, 0), Boxes([[0, 0, 90, 15]] * 2, 1)]
    image_shapes = np.array([[300, 300]] * 2)
    scale_range = fit_scale_range(gt_boxes, image_shapes, ScaleRangeConfig(), ACFConfig())
    assert_allclose(scale_range.aspect_ratios, [1, 6], rtol=0.2)
    assert_allclose(scale_range.min_heights, [50, 15], rtol=0.1)
