"""Alpha compositing of arrays with two or four channels."""

import tracemalloc

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skbof._images.alpha import detect_alpha, remove_alpha
from skbof.datasets import read_image


@pytest.mark.parametrize(("dtype", "opaque"), [("u1", 255), (">u2", 65535), ("f4", 1), ("f8", 1)])
@pytest.mark.parametrize("shape", [(3, 9, 7, 4), (700, 12, 10, 2), (3, 300, 250, 4)])
@pytest.mark.parametrize("overwrite", [False, True])
def test_remove_alpha_selects_background_per_image(dtype, opaque, shape, overwrite):
    stack = (np.random.default_rng(0).uniform(-0.5, 1.5, shape).clip(0, 1) * opaque).astype(dtype)
    stack[1, ..., -1] = 0
    stack[2, ..., :-1] = opaque
    colors = stack[..., :-1].astype(float)
    opacity = stack[..., -1:] / opaque
    expected = colors * opacity + opaque * (1 - opacity)
    expected[1] = colors[1]
    expected[2] = opaque * opacity[2]
    original = stack.copy()
    result = remove_alpha(stack, overwrite=overwrite)
    assert result.dtype == stack.dtype
    assert_allclose(result, expected, atol=1e-6 if opaque == 1 else 0.51)
    assert overwrite or np.array_equal(stack, original)


def test_remove_alpha_uses_black_background_only_for_white_foreground():
    stack = np.zeros((1, 400, 400, 4), np.uint8)
    stack[0, 100:200] = 253, 255, 254, 255
    assert remove_alpha(stack)[0, 0, 0, 0] == 0
    stack[0, -1, -1] = 200, 200, 200, 255
    assert remove_alpha(stack)[0, 0, 0, 0] == 255


@pytest.mark.parametrize(
    ("opaque_count", "partial_count", "expected"),
    [
        pytest.param(1000, 9000, True, id="soft matte"),
        pytest.param(999, 9001, False, id="saturated infrared"),
        pytest.param(100, 150, True, id="sparse drawing"),
        pytest.param(100, 900, False, id="saturated fluorescence"),
        pytest.param(3, 0, False, id="hot pixels"),
        pytest.param(0, 500, False, id="fluorescence"),
        pytest.param(0, 10_000, True, id="constant"),
    ],
)
def test_detect_alpha_requires_opaque_region(opaque_count, partial_count, expected):
    pixels = np.zeros((10_000, 2), np.uint16)
    pixels[: opaque_count + partial_count, 1] = 3000
    pixels[:opaque_count, 1] = 65535
    assert detect_alpha(pixels.reshape(1, 100, 100, 2)).tolist() == [expected]


def test_pil_image_without_opaque_pixels_is_composited():
    pixels = np.full((10, 10, 2), 100, np.uint8)
    pixels[0, 1, 1] = 0
    assert read_image(Image.fromarray(pixels))[0, 1] == 255


def test_remove_alpha_ignores_mask():
    stack = np.random.default_rng(0).integers(2, size=(2, 5, 5, 4)).astype(float)
    result = remove_alpha(np.ma.masked_equal(stack, 0))
    assert type(result) is np.ndarray
    assert_array_equal(result, remove_alpha(stack))


def test_remove_alpha_has_bounded_peak_memory():
    pixels = np.full((2000, 2000, 4), 255, np.uint8)
    pixels[::9, :, :3] = 0
    pixels[0, 0] = 0
    content = imagecodecs.png_encode(pixels, level=1)
    tracemalloc.start()
    assert remove_alpha(pixels[None])[0, 0, :2, 0].tolist() == [255, 0]
    assert read_image(content)[0, :2, 0].tolist() == [255, 0]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.3 * pixels.nbytes
