"""Masked pixels. A mask has shape (n, height, width), and is true where data is missing."""

import numpy as np

from skbof._core.types import BoolArray, ImageStack, NumericArray, Shape
from skbof._images.resize import resize
from skbof._images.validation import check_pixel_values


def get_pixel_mask(stack: ImageStack) -> BoolArray | None:
    """Return the mask of the pixels with any masked channel, or None if there are none."""
    return np.asarray(np.ma.getmaskarray(stack).any(axis=3)) if np.ma.is_masked(stack) else None


def _interpolate_pull_push(weighted_values: NumericArray, weights: NumericArray) -> NumericArray:
    """Return ``weighted_values / weights``, taken from a coarser level where the weight is 0."""
    _, height, width, _ = weighted_values.shape
    has_weight = weights > 0
    values = np.divide(
        weighted_values, weights, out=np.zeros_like(weighted_values), where=has_weight
    )
    if weights.all() or height == width == 1:
        return values
    half_shape = ((height + 1) // 2, (width + 1) // 2)
    coarse_values = _interpolate_pull_push(
        resize(weighted_values, half_shape), resize(weights, half_shape)
    )
    return np.where(has_weight, values, resize(coarse_values, (height, width)))


def fill_masked(stack: ImageStack) -> ImageStack:
    """Inpaint the masked pixels by smooth interpolation, and return an unmasked array.

    The masked values then affect neither the value range nor the result of resizing or blurring.
    """
    pixels = np.asarray(stack)
    if (mask := get_pixel_mask(stack)) is None:
        return pixels
    n_images, _, _, n_channels = stack.shape
    is_missing = mask[..., None]
    zero_filled = check_pixel_values(np.where(is_missing, np.zeros((), pixels.dtype), pixels))
    # Interpolating differences from one valid pixel keeps a constant image exactly constant.
    first_valid_indices = mask.reshape(n_images, -1).argmin(axis=1)
    flattened = zero_filled.reshape(n_images, -1, 1, 1, n_channels)
    reference = flattened[np.arange(n_images), first_valid_indices]
    weights = (~is_missing).astype(np.promote_types(zero_filled.dtype, np.float32))
    weighted_differences = (zero_filled - reference.astype(weights.dtype)) * weights
    inpainted = _interpolate_pull_push(weighted_differences, weights) + reference
    if stack.dtype.kind != "f":
        inpainted = np.rint(inpainted)
    return np.where(is_missing, inpainted.astype(stack.dtype), pixels)


def resize_mask(mask: BoolArray, shape: Shape) -> BoolArray:
    """Resize ``mask``. An output pixel is masked if masked pixels have over half of its weight."""
    return resize(mask[..., None].view(np.uint8), shape)[..., 0] > 0.5


def is_keypoint_masked(mask: BoolArray, keypoints: NumericArray) -> BoolArray:
    """Return whether the center of each of ``keypoints`` (k, 4) is masked in ``mask`` (H, W)."""
    height, width = mask.shape
    x, y = np.rint(keypoints[:, :2]).astype(np.intp).T
    return mask[y.clip(0, height - 1), x.clip(0, width - 1)]
