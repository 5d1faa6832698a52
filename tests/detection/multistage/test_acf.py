import numpy as np
import pytest
from numpy.testing import assert_allclose

from skbof.detection._multistage.acf import ACFFeatureMap, ACFPyramid, make_acf_window
from skbof.detection._multistage.config import ACFConfig
from skbof.detection._sliding_window.pyramid import ScaleRange


def test_acf_feature_map_matches_known_values_for_linear_ramp():
    config = ACFConfig()
    image = np.zeros((1, 40, 60, 3), np.float32)
    image[..., 0] = 3 * np.arange(60)
    red = 3 * 29.5
    colors = [0.299 * red, red, -0.5 * red]
    normalized_magnitude = 6 / (6 + config.normalization_epsilon)
    expected = [normalized_magnitude, 0, 0, 0, 0, 0, 6, *colors, normalized_magnitude, 0]
    assert_allclose(ACFFeatureMap(config).compute_features(image)[0, 5, 7], expected, atol=0.02)


@pytest.mark.parametrize("tile_size", [64, 1024])
def test_acf_pyramid_origin_and_stride_match_window_contents(tile_size):
    config = ACFConfig(tile_size=tile_size)
    window = make_acf_window((32, 32), config)
    scale_range = ScaleRange(window, np.array([0.5, 1.5]), np.array([30.0, 14]), 1.3)
    y, x = np.mgrid[:301, :410].astype(np.float32) + 0.5
    image = np.dstack([x, 0 * x, x / 2 + y])  # Its opponent colours equal (x, y).
    box = np.array([[200.0, 140, 210, 150]])
    pyramid = ACFPyramid(image, (301, 410), scale_range, config)
    assert (pyramid.group_count > 20) == (tile_size == 64)
    checked_shapes = set()
    for level in pyramid:
        last_center = level.origin + (np.array(level.features.shape[1::-1]) - 12) * level.stride
        if (np.array(level.origin) < (190, 130)).all() and (last_center > (220, 160)).all():
            (features,) = level.extract_windows(box, (12, 12, 12))
            center = features.reshape(12, 12, 12)[5:7, 5:7, 8:10].mean(axis=(0, 1))
            window_index = np.rint((np.array([205, 145]) - level.origin) / level.stride)
            expected = level.origin + window_index * level.stride
            assert_allclose(center, expected, atol=level.object_shape.min() / 40)
            checked_shapes.add(tuple(level.object_shape))
    assert checked_shapes >= {tuple(shape) for shape in pyramid.object_shapes if shape.max() < 200}
