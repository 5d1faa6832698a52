"""Antialiased resizing that keeps constant regions exactly constant.

HOG and SIFT normalize contrast, so they would amplify another library's rounding errors on a
uniform background into features as strong as real ones. Both passes here sum weighted differences
from the first tap, which are exactly zero in a constant region.
"""

import functools

import numpy as np

from skbof._core.jit import allocate_aligned_buffers, as_readonly_contiguous, inline, kernel
from skbof._core.simd import (
    HAS_AVX512,
    LANES,
    borrow,
    convert,
    fma,
    load,
    round_up,
    store,
    transpose,
)
from skbof._core.taps import Taps, make_triangular_taps
from skbof._core.types import Buffers, Float32Array, ImageStack, IntArray, NumericArray, Shape

CHUNK_SIZE = 4 * LANES if HAS_AVX512 else 2 * LANES  # Four registers, to hide the FMA latency.
CHANNEL_BATCH_SIZE = 4  # RGB needs three, but LLVM requires a power of two.
COLOR_LANES = CHANNEL_BATCH_SIZE * LANES
type _TapsTuple = tuple[IntArray, IntArray, Float32Array]  # The fields of `Taps`.


@functools.lru_cache(maxsize=4096)
def _make_resize_taps(input_length: int, output_length: int, padding: Shape = (0, 0)) -> Taps:
    step = input_length / output_length
    before, after = padding
    last_index = output_length - 1
    indices = np.minimum(np.maximum(np.arange(-before, output_length + after), 0), last_index)
    centers = (indices + 0.5) * step - 0.5
    return make_triangular_taps(centers, max(step, 1), input_length, renormalize=True)


@inline
def _resample_vertically(
    images: NumericArray, image: int, rows: _TapsTuple, i: int, strip: NumericArray, lane: int
) -> None:
    """Write output row ``i``, still at the input width, to ``strip[lane]``."""
    start, stop, weights = rows[0][i], rows[1][i], rows[2]
    for left in range(0, images.shape[2], CHUNK_SIZE):
        x = min(left, images.shape[2] - CHUNK_SIZE)  # The last chunk overlaps the previous one.
        base = value = convert(load(images, (image, start, x), CHUNK_SIZE), strip.dtype)
        for tap in range(1, stop - start):
            pixels = convert(load(images, (image, start + tap, x), CHUNK_SIZE), strip.dtype)
            value = fma(pixels - base, weights[i, tap], value)
        store(strip, (lane, x), value)


@inline
def _resample_horizontally(
    source: NumericArray, columns: _TapsTuple, n_channels: int, target: NumericArray
) -> None:
    """Resample the transposed strip ``source`` (input width × channels, LANES) into ``target``."""
    starts, stops, weights = columns
    for j in range(len(starts)):
        start = starts[j]
        if n_channels == 1:
            gray_base = gray = load(source, (start, 0))
            for tap in range(1, stops[j] - start):
                gray = fma(load(source, (start + tap, 0)) - gray_base, weights[j, tap], gray)
            store(target, (j, 0), gray)
            continue
        # Lanes beyond the last channel are padding, which the next pixel overwrites.
        for channel in range(0, n_channels, CHANNEL_BATCH_SIZE):
            base = value = load(source, (start * n_channels + channel, 0), COLOR_LANES)
            for tap in range(1, stops[j] - start):
                pixels = load(source, ((start + tap) * n_channels + channel, 0), COLOR_LANES)
                value = fma(pixels - base, weights[j, tap], value)
            store(target, (j * n_channels + channel, 0), value)


@kernel
def _resample_images(
    images: NumericArray,
    rows: _TapsTuple,
    columns: _TapsTuple,
    n_channels: int,
    buffers: Buffers,
    out: NumericArray,
) -> None:
    """Resample ``images`` (n, H, W × channels) into ``out`` (n × out H, out W × channels).

    ``out`` has at least `LANES` columns, and padding rows for the last strip of the last image.
    The last strip of any other image spills into the next image, which is overwritten later.
    """
    strip, transposed_input, transposed_output = borrow(buffers)
    (images, out), rows, columns = borrow((images, out)), borrow(rows), borrow(columns)
    output_height = len(rows[0])
    # A strip of rows is transposed for the horizontal pass, so that each row occupies one lane.
    for image in range(len(images)):
        for top in range(0, output_height, LANES):
            for lane in range(min(LANES, output_height - top)):
                _resample_vertically(images, image, rows, top + lane, strip, lane)
            for x in range(0, images.shape[2], LANES):
                transpose(strip, (0, x), transposed_input, (x, 0))
            _resample_horizontally(transposed_input, columns, n_channels, transposed_output)
            for left in range(0, out.shape[1], LANES):
                x = min(left, out.shape[1] - LANES)  # The last block overlaps the previous one.
                transpose(transposed_output, (x, 0), out, (image * output_height + top, x))


def resample(stack: ImageStack, rows: Taps, columns: Taps) -> ImageStack:
    """Apply separable filters, whose weights sum to 1, to a validated stack.

    The result is float64 for a float64 stack, and otherwise float32.
    """
    n_images, height, width, n_channels = stack.shape
    output_height = len(rows.starts)
    output_width = len(columns.starts)
    dtype = np.promote_types(stack.dtype, np.float32)
    images = stack.reshape(n_images, height, width * n_channels)
    if width * n_channels < CHUNK_SIZE:
        padding = np.zeros((n_images, height, CHUNK_SIZE - images.shape[2]), stack.dtype)
        images = np.concatenate([images, padding], axis=2)
    input_stride = round_up(images.shape[2] + CHANNEL_BATCH_SIZE)
    output_stride = round_up(output_width * n_channels + CHANNEL_BATCH_SIZE)
    buffers = allocate_aligned_buffers(
        ((LANES, input_stride), dtype),
        ((input_stride, LANES), dtype),
        ((output_stride, LANES), dtype),
    )
    row_count = n_images * output_height
    row_length = output_width * n_channels
    out = np.empty((row_count + -output_height % LANES, max(row_length, LANES)), dtype)
    images = as_readonly_contiguous(images)
    _resample_images(images, (*rows,), (*columns,), n_channels, buffers, out)
    pixels = np.ascontiguousarray(out[:row_count, :row_length])
    return pixels.reshape(n_images, output_height, output_width, n_channels)


def resize(stack: ImageStack, shape: Shape) -> ImageStack:
    """Resize a validated stack with a triangular filter, as Pillow's ``BILINEAR`` does."""
    height, width = stack.shape[1:3]
    if (height, width) == shape:
        return stack
    return resample(stack, _make_resize_taps(height, shape[0]), _make_resize_taps(width, shape[1]))


def resize_and_pad(
    stack: ImageStack, shape: Shape, row_padding: Shape, column_padding: Shape
) -> ImageStack:
    """Resize like `resize`, and replicate the edges by (before, after) pixels, in one pass."""
    rows = _make_resize_taps(stack.shape[1], shape[0], row_padding)
    columns = _make_resize_taps(stack.shape[2], shape[1], column_padding)
    return resample(stack, rows, columns)
