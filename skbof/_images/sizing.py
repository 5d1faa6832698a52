"""The working resolution of the extractors, and the rescaling of keypoints between resolutions."""

import numpy as np

from skbof._core.checks import check_int, is_auto
from skbof._core.types import Float32Array, IntArray, Shape
from skbof._images.estimator import check_resize


def compute_working_shapes(
    shapes: IntArray,
    min_size: int | None,
    max_size: int | str | None,
    resize: Shape | None,
    auto_size: int,
    min_side: int,
) -> IntArray:
    """Return the (height, width) to which each image is resized for feature extraction.

    ``auto_size`` is the value of ``max_size="auto"``. No side is downscaled below ``min_side``
    pixels, which matters for images with an extreme aspect ratio.
    """
    if resize is not None:
        return np.broadcast_to(check_resize("resize", resize), shapes.shape)
    lower_bound = 1 if min_size is None else check_resize("min_size", (min_size, min_size))[0]
    if is_auto(max_size):
        max_size = max(auto_size, lower_bound)
    upper_bound = np.inf if max_size is None else check_int("max_size", max_size)
    if lower_bound > upper_bound:
        raise ValueError(
            f"min_size={lower_bound} exceeds max_size={upper_bound}. Increase max_size too."
        )
    longer_sides = shapes.max(axis=1, keepdims=True)
    scales = np.minimum(np.maximum(longer_sides, lower_bound), upper_bound) / longer_sides
    min_shapes = np.minimum(shapes, min_side)
    return np.maximum(np.rint(shapes * scales), min_shapes).astype(np.int64)


def rescale_keypoints(
    keypoints: Float32Array, source_shape: Shape, target_shape: Shape
) -> Float32Array:
    """Transform ``keypoints`` (k, 4) from ``source_shape`` to ``target_shape``."""
    if source_shape == target_shape:
        return keypoints
    scale_y = target_shape[0] / source_shape[0]
    scale_x = target_shape[1] / source_shape[1]
    rescaled = keypoints.copy()
    x, y, sizes, angles = rescaled.T  # Views, updated in place.
    x[:] = (x + 0.5) * scale_x - 0.5
    y[:] = (y + 0.5) * scale_y - 0.5
    sizes *= np.sqrt(scale_x * scale_y)
    if angles.any():
        radians = np.radians(angles)
        rescaled_radians = np.arctan2(scale_y * np.sin(radians), scale_x * np.cos(radians))
        angles[:] = np.degrees(rescaled_radians) % 360
    return rescaled
