"""Validation and conversion of pixel values. A stack is an array (n, H, W, channels)."""

import numpy as np
from PIL import Image

from skbof._core.checks import MAX_PEAK_MAGNITUDE, MIN_PEAK_MAGNITUDE
from skbof._core.jit import select_kernel_dtype
from skbof._core.types import BoolArray, Float64Array, ImageStack
from skbof._images.errors import ImageError

MAX_LEADING_CHANNELS = 32  # A longer first axis is always the height.


def check_pixel_count(height: int, width: int) -> None:
    """Raise `ImageError` above Pillow's decompression bomb limit, for arrays as for files."""
    limit = Image.MAX_IMAGE_PIXELS
    if limit is not None and height * width > 2 * limit:
        raise ImageError(
            f"has {height}×{width} pixels, over the limit of {2 * limit:,}. Downscale it, or "
            "increase PIL.Image.MAX_IMAGE_PIXELS."
        )


def _is_channels_first(height: int, width: int, n_channels: int) -> bool:
    """Return whether the shape of an array is more plausible as (channels, height, width)."""
    is_thin = height <= MAX_LEADING_CHANNELS and 2 * height <= min(width, n_channels)
    return n_channels > 4 and (height <= 4 or is_thin)


def check_layout(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Raise `ImageError` unless ``shape`` and ``dtype`` are those of a single image."""
    if dtype.kind not in "buif":
        raise ImageError(f"has dtype {dtype}, but pixels must be real numbers.")
    if len(shape) == 3 and _is_channels_first(*shape):
        raise ImageError(
            f"has shape {shape}: channels first, or several images. Move channels last with "
            "np.moveaxis(X, -3, -1), or pass the images as separate items."
        )
    if len(shape) not in (2, 3):
        raise ImageError(
            f"has shape {shape}, but an image is (height, width) or (height, width, channels). "
            "For flattened images, pass a 2-D array and set image_shape."
        )
    if 0 in shape:
        raise ImageError(f"has shape {shape}, and so no pixels. Remove it from the batch.")
    check_pixel_count(*shape[:2])


def raise_if_any_image(is_invalid: BoolArray, message: str) -> None:
    """Raise `ImageError` for the first image of a stack for which ``is_invalid`` (n,) is true."""
    if is_invalid.any():
        raise ImageError(message, int(is_invalid.argmax()))


def compute_value_range(stack: ImageStack) -> tuple[Float64Array, Float64Array]:
    """Return the minimum and the maximum of each image, as float64."""
    rows = stack.reshape(len(stack), -1)
    return rows.min(axis=1).astype(np.float64), rows.max(axis=1).astype(np.float64)


def check_pixel_values(stack: np.ndarray) -> ImageStack:
    """Validate a stack, and return it contiguous in uint8, float32 or float64.

    The dtype is the narrowest that represents the values, which are not rescaled. Non-finite
    values, or a peak magnitude outside the supported range, raise `ImageError`.
    """
    dtype = select_kernel_dtype(stack.dtype)
    if stack.dtype.kind != "f":
        fits_uint8 = dtype == np.float64 and stack.min() >= 0 and stack.max() <= 255
        return np.ascontiguousarray(stack, np.uint8 if fits_uint8 else dtype)
    stack = np.ascontiguousarray(stack, dtype)
    minima, maxima = compute_value_range(stack)
    peaks = np.maximum(-minima, maxima)
    if not MIN_PEAK_MAGNITUDE <= peaks.min() <= peaks.max() <= MAX_PEAK_MAGNITUDE:
        raise_if_any_image(
            ~np.isfinite(peaks),
            "contains NaN or infinity. To treat those pixels as missing data, pass "
            "np.ma.masked_invalid(image), with skbof.datasets.read_image(path) for a file.",
        )
        raise_if_any_image(
            (peaks > MAX_PEAK_MAGNITUDE) | ((peaks > 0) & (peaks < MIN_PEAK_MAGNITUDE)),
            f"has values too large or too small for float32 gradients. Rescale it, so that its "
            f"largest magnitude lies between {MIN_PEAK_MAGNITUDE:g} and {MAX_PEAK_MAGNITUDE:g}.",
        )
    return stack
