"""Conversion to grayscale or opponent color planes, normalized by each image's value range."""

import numpy as np

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.simd import LANES, convert, deinterleave, fma, load_clipped, store_clipped
from skbof._core.types import Float32Array, Float64Array, ImageStack, NumericArray, Shape
from skbof._images.channels import is_multichannel, split_channels
from skbof._images.outliers import clip_outlier_pixels
from skbof._images.resize import resize

# A plane is a weighted sum of green, red - green and blue - green. The differences are exactly
# zero on a gray pixel, so a grayscale image gives the same planes with one channel or three.
LUMA_WEIGHTS = (1, 0.299, 0.114)  # ITU-R BT.601
RED_GREEN_WEIGHTS = (0, 2**-0.5, 0)
YELLOW_BLUE_WEIGHTS = (0, 6**-0.5, -2 * 6**-0.5)
COLOR_MATRICES = {
    dtype: as_readonly_contiguous(
        [LUMA_WEIGHTS, RED_GREEN_WEIGHTS, YELLOW_BLUE_WEIGHTS], np.promote_types(dtype, np.float32)
    )
    for dtype in (np.uint8, np.float32, np.float64)
}
COLOR_LANES = 3 * LANES


@kernel
def _apply_color_matrix(
    images: NumericArray,
    lows: Float64Array,
    highs: Float64Array,
    matrix: NumericArray,
    planes: Float32Array,
) -> None:
    """Convert ``images`` (n, pixels, 1 or 3) to normalized ``planes`` (n, 1 or 3, pixels).

    ``lows`` and ``highs`` (n,) are the value ranges. The dtype of ``matrix`` (3, 3) sets the
    precision of the arithmetic.
    """
    for i in range(len(images)):
        low = lows[i]
        scale = 1 / (highs[i] - low) if highs[i] > low else 0
        # Iterate backwards: the last vector's padding lanes overwrite the start of the next plane.
        for x in range((images.shape[1] - 1) // LANES * LANES, -1, -LANES):
            if images.shape[2] == 1:
                red = green = blue = convert(load_clipped(images, (i, x, 0)), matrix.dtype)
            else:
                colors = convert(load_clipped(images, (i, x, 0), COLOR_LANES), matrix.dtype)
                red, green, blue = deinterleave(colors, 3)
            for plane in range(planes.shape[1]):
                value = (green - low) * matrix[plane, 0]
                value = fma(red - green, matrix[plane, 1], value)
                value = fma(blue - green, matrix[plane, 2], value)
                store_clipped(planes, (i, plane, x), value * scale)


def _balance_channels(stack: ImageStack, include_zero: bool) -> Float32Array:
    """Return planes (n, channels, H, W) from 0 to 1, in which a dim channel is not negligible.

    Each channel is divided by its range. That would discard the spectrum, which color descriptors
    need, so with ``include_zero`` it is divided by the geometric mean of its range and the largest.
    """
    n_images, height, width, n_channels = stack.shape
    channels, lows, highs = clip_outlier_pixels(split_channels(stack))
    if include_zero:
        lows = np.minimum(lows, 0)
    ranges = (highs - lows).reshape(n_images, n_channels, 1, 1)
    if include_zero:
        ranges = np.sqrt(ranges * ranges.max(axis=1, keepdims=True))
    scales = np.divide(1, ranges, out=np.zeros_like(ranges), where=ranges > 0)
    planes = channels.reshape(n_images, n_channels, height, width) - lows.reshape(ranges.shape)
    return (planes * scales).astype(np.float32)


def _project_channels(planes: Float32Array, n_planes: int) -> Float32Array:
    """Reduce ``planes`` (n, channels, H, W) to their first ``n_planes`` cosine coefficients.

    The first is the mean of the channels. The next two generalize the opponent colors: they compare
    the first channels with the last, and the outer channels with the inner.
    """
    n_channels = planes.shape[1]
    angles = np.outer(np.arange(n_planes), np.arange(n_channels) + 0.5) * np.pi / n_channels
    weights = (np.cos(angles) / n_channels).astype(np.float32)
    weights[1:] *= 2
    # Elementwise sums keep a constant region exactly constant, which BLAS does not.
    projected = np.zeros((len(planes), n_planes, *planes.shape[2:]), np.float32)
    for channel in range(n_channels):
        projected += weights[:, channel, None, None] * planes[:, channel, None]
    return projected


def compute_normalized_planes(
    stack: ImageStack, shape: Shape, n_planes: int, *, include_zero: bool = False
) -> Float32Array:
    """Return float32 planes (n, 1 or 3, *shape) of ``stack``. The first is luma, from 0 to 1.

    0 corresponds to the image's minimum, or with ``include_zero`` to ``min(minimum, 0)``.
    """
    if is_multichannel(stack.shape[3]):
        planes = _project_channels(_balance_channels(stack, include_zero), n_planes)
        resized = resize(planes.reshape(-1, *stack.shape[1:3], 1), shape)
        return resized.reshape(len(stack), n_planes, *shape)
    stack, lows, highs = clip_outlier_pixels(stack)
    if include_zero:
        lows = np.minimum(lows, 0)
    stack = resize(stack, shape)
    n_images, height, width, n_channels = stack.shape
    images = as_readonly_contiguous(stack).reshape(n_images, -1, n_channels)
    planes = np.empty((n_images, n_planes, height * width), np.float32)
    _apply_color_matrix(images, lows, highs, COLOR_MATRICES[stack.dtype.type], planes)
    return planes.reshape(n_images, n_planes, height, width)
