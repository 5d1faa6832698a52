import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from skbof.detection._sliding_window.local_maxima import find_local_maxima
from skbof.detection._sliding_window.pyramid import PyramidLevel

pytestmark = pytest.mark.kernels

LEVEL = PyramidLevel(None, origin=(10.0, 20.0), stride=(3.0, 5.0), object_shape=np.array([4.0, 8]))


def test_find_local_maxima_matches_maximum_filter():
    rng = np.random.default_rng(5)
    for shape in rng.integers(1, 9, (40, 2)):
        scores = rng.random(shape)
        expected_mask = (scores == ndimage.maximum_filter(scores, 3)) & (scores > 0.5)
        rows, columns = np.nonzero(expected_mask)
        x = 10 + 3 * columns
        y = 20 + 5 * rows
        maxima = find_local_maxima(LEVEL, scores, 0.5)
        assert_array_equal(maxima.boxes, np.column_stack([x - 4, y - 2, x + 4, y + 2]))
        assert_array_equal(maxima.scores, scores[expected_mask])


def test_find_local_maxima_returns_one_window_for_constant_scores():
    assert len(find_local_maxima(LEVEL, np.zeros((4, 4)), -1)) == 1
