import numpy as np
import skimage.data
from numpy.testing import assert_array_equal

from skbof.datasets import load_textures


def test_load_textures_tiles_source_image_without_overlap():
    X, y = load_textures(return_X_y=True)
    assert_array_equal(np.bincount(y), [64] * 6)
    reassembled = np.block([list(row) for row in X[:64].reshape(8, 8, 64, 64)])
    assert_array_equal(reassembled, skimage.data.brick())
