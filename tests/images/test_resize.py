import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skbof._core.taps import make_triangular_taps
from skbof._images.resize import resample, resize, resize_and_pad
from skbof._images.validation import check_pixel_values

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("seed", range(30))
def test_resize_matches_pillow_antialiased_bilinear(seed):
    rng = np.random.default_rng(seed)
    input_shape = rng.integers(1, 90, 2)
    height, width = rng.integers(2, 60, 2).tolist()
    image = oracles.make_random_pixels(rng, (*input_shape, rng.choice([1, 3])))
    planes = [Image.fromarray(plane) for plane in np.moveaxis(image, 2, 0).astype("f4")]
    expected = np.dstack([plane.resize((width, height), Image.BILINEAR) for plane in planes])
    actual = resize(check_pixel_values(image[None]), (height, width))[0]
    assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize("n_channels", [1, 2, 3, 4, 5, 12])
@pytest.mark.parametrize("width", [3, 75])
def test_resample_supports_any_channel_count(n_channels, width):
    stack = np.random.default_rng(0).random((2, 37, width, n_channels), np.float32)
    taps = []
    matrices = []
    for length, output_length in (37, 19), (width, 16):
        centers = np.linspace(0, length - 1, output_length)
        taps.append(make_triangular_taps(centers, 2.5, length, renormalize=True))
        weights = oracles.compute_triangular_weights(np.arange(length) - centers[:, None], 2.5)
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    expected = np.einsum("iy,jx,nyxc->nijc", *matrices, stack, optimize=True)
    assert_allclose(resample(stack, *taps), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_resize_and_pad_matches_edge_padding_of_each_resized_image(seed):
    rng = np.random.default_rng(seed)
    stack = rng.random((3, *rng.integers(1, 60, 2), rng.choice([1, 3])), np.float32)
    shape = tuple(rng.integers(1, 40, 2).tolist())
    row_padding, column_padding = map(tuple, rng.integers(0, 12, (2, 2)).tolist())
    resized = np.concatenate([resize(image[None], shape) for image in stack])
    expected = np.pad(resized, [(0, 0), row_padding, column_padding, (0, 0)], "edge")
    assert_array_equal(resize_and_pad(stack, shape, row_padding, column_padding), expected)
