"""Filter taps along one image axis, for separable pooling and resampling."""

from typing import NamedTuple

import numpy as np

from skbof._core.jit import as_readonly_contiguous
from skbof._core.types import Float32Array, IntArray, NumericArray


class Taps(NamedTuple):
    """Filter windows. Window ``i`` covers the pixels ``starts[i]:stops[i]``.

    The weight of pixel ``starts[i] + t`` is ``weights[i, t]``. Windows are in ascending order,
    within the bounds of the axis, and never empty.
    """

    starts: IntArray
    stops: IntArray
    weights: Float32Array


def make_triangular_taps(
    centers: NumericArray, radius: float, length: int, *, renormalize: bool = False
) -> Taps:
    """Return triangular windows of unit area and half-width ``radius``, at ``centers``.

    Windows are truncated to ``range(length)``. If ``renormalize``, each is rescaled to sum to 1.
    """
    # This runs often for images of mixed sizes, and `np.clip` is slow on small arrays.
    starts = np.minimum(np.maximum(np.floor(centers - radius) + 1, 0), length - 1)
    stops = np.minimum(np.maximum(np.ceil(centers + radius), starts + 1), length)
    max_tap_count = (stops - starts).max(initial=1)
    pixel_indices = starts + np.arange(max_tap_count)[:, None]
    distances = np.abs(pixel_indices - centers)
    weights = np.maximum(1 - distances / radius, 0) * (pixel_indices < length)
    weights /= weights.sum(axis=0) if renormalize else radius
    return Taps(
        as_readonly_contiguous(starts, np.int64),
        as_readonly_contiguous(stops, np.int64),
        as_readonly_contiguous(weights.T, np.float32),
    )
