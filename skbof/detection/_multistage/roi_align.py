"""RoIAlign on an image pyramid: bilinear resampling of many boxes to square crops."""

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import LANES, convert, fma, load, load_clipped, store, store_clipped
from skbof._core.types import Buffers, Float32Array, Float64Array, IntArray, NumericArray
from skbof.detection._box_ops import compute_box_shapes
from skbof.detection._sliding_window.pyramid import Pyramid

PIXEL_LANES = 4  # The channels of one pixel, and padding.


@inline
def _locate_sample(
    start: float, stop: float, index: int, sample_count: int, length: int
) -> tuple[int, np.float32]:
    """Return the pixel before a sample of an interval, and the weight of the next pixel."""
    coordinate = start + (index + 0.5) * (stop - start) / sample_count - 0.5
    coordinate = min(max(coordinate, 0), length - 1)
    return int(coordinate), np.float32(coordinate - int(coordinate))


@kernel
def _interpolate_crops(
    image: NumericArray,
    boxes: Float64Array,
    box_indices: IntArray,
    buffers: Buffers,
    crops: Float32Array,
) -> None:
    """Fill ``crops`` (k, size, size, channels) at ``box_indices``, by bilinear interpolation.

    ``image`` is (H, W, channels), and its border is replicated. ``buffers`` holds each column's
    offset and weight, both (size,), and one image row with `LANES` elements of padding.
    """
    x_offsets, x_weights, row = buffers
    height, width, channel_count = image.shape
    size = crops.shape[1]
    for k in box_indices:
        for j in range(size):
            column, x_weights[j] = _locate_sample(boxes[k, 0], boxes[k, 2], j, size, width)
            x_offsets[j] = column * channel_count
        crop = crops[k]  # Padding lanes overwrite the next pixel, but must not reach the next crop.
        for i in range(size):
            top, y_weight = _locate_sample(boxes[k, 1], boxes[k, 3], i, size, height)
            bottom = min(top + 1, height - 1)
            stop = min(x_offsets[-1] + 2 * channel_count, width * channel_count)
            for x in range(x_offsets[0], stop, LANES):
                upper = convert(load_clipped(image, (top, 0, x)), np.float32)
                lower = convert(load_clipped(image, (bottom, 0, x)), np.float32)
                store(row, x, fma(lower - upper, y_weight, upper))
            for j in range(size):
                left = load(row, x_offsets[j], PIXEL_LANES)
                right = load(row, x_offsets[j] + channel_count, PIXEL_LANES)
                store_clipped(crop, (i, j, 0), fma(right - left, x_weights[j], left))


def roi_align(pyramid: Pyramid, boxes: Float64Array, output_size: int) -> Float32Array:
    """Return crops (k, output_size, output_size, channels), each from its box's nearest octave."""
    _, width, channel_count = pyramid.get_octave_image(0).shape
    crops = np.empty((len(boxes), output_size, output_size, channel_count), np.float32)
    row = np.zeros(width * channel_count + LANES, np.float32)
    buffers = np.empty(output_size, np.intp), np.empty(output_size, np.float32), row
    log_scales = np.log2(compute_box_shapes(boxes) / output_size).mean(axis=1)
    octaves = np.rint(log_scales).clip(0).astype(int)
    for octave in np.unique(octaves).tolist():
        image = as_readonly_contiguous(pyramid.get_octave_image(octave))
        scales = np.tile(np.divide(image.shape[:2], pyramid.image_shape)[::-1], 2)
        _interpolate_crops(image, boxes * scales, np.flatnonzero(octaves == octave), buffers, crops)
    return crops
