import cv2
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from skbof._images.intensity import (
    ImageStatistics,
    WhiteLevelRule,
    fit_white_level,
    normalize_intensity,
)

RULE = WhiteLevelRule()
IMAGE = cv2.resize(np.arange(20, 220, dtype=np.uint8).reshape(10, 20), (40, 20))[..., None]


def test_normalize_intensity_converts_uint8_float_and_higher_bit_depths():
    by_bit_depth = [IMAGE / 255, *(IMAGE.astype(np.uint16) * gain for gain in (1, 4, 16, 64, 257))]
    for index, training_image in enumerate(by_bit_depth):
        statistics = [ImageStatistics.from_image(training_image)]
        white_level = fit_white_level(statistics, RULE)
        for test_image in IMAGE, IMAGE / 255, *by_bit_depth[index:]:
            assert_allclose(normalize_intensity(test_image, white_level, RULE), IMAGE, rtol=0.01)


def test_normalize_intensity_does_not_stretch_dark_images():
    assert_array_equal(normalize_intensity(IMAGE // 60, 255, RULE), IMAGE // 60)
    assert normalize_intensity(IMAGE * np.float32(0.7), 4095, RULE).max() < 10


def test_normalize_intensity_ignores_outlier_pixel():
    image = IMAGE.astype(np.uint16) * 16
    image[0, 0] = 65535
    assert_allclose(normalize_intensity(image, 4095, RULE)[1:], IMAGE[1:], rtol=0.01)
