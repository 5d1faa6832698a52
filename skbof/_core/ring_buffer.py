"""Image gradients, computed from rows that are streamed through a ring buffer."""

import numpy as np

from skbof._core.jit import inline
from skbof._core.simd import (
    HAS_AVX512,
    LANES,
    convert,
    deinterleave,
    fma,
    load,
    load_clipped,
    prefetch,
    round_up,
    sqrt,
    store,
    where,
)
from skbof._core.types import ImageStack, NumericArray, SimdVector

# Columns per loop iteration: two registers, which hides the instruction latency of each.
STRIP_WIDTH = 2 * LANES if HAS_AVX512 else LANES
RGB_STRIP_LENGTH = 3 * STRIP_WIDTH
# Rows are buffered this far in advance, so that their stores complete before they are loaded.
# More rows are slower for wide RGB images, because of cache misses.
READ_AHEAD_ROWS = 4
SLOT_COUNT = 2 * READ_AHEAD_ROWS
SLOT_MASK = SLOT_COUNT - 1

# (gx, gy, magnitude). The private functions return the squared magnitude.
type Gradient = tuple[SimdVector, SimdVector, SimdVector]
# The flat offsets of rows y - 1, y and y + 1 in the ring buffer, and the scale factor of gy.
type NeighborRows = tuple[int, int, int, int]


def get_ring_buffer_spec(images: ImageStack) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape (slots, channels, padded width) and the dtype of the ring buffer."""
    _, _, width, n_channels = images.shape
    padded_width = round_up(width, STRIP_WIDTH) + 2 * LANES
    return (SLOT_COUNT, n_channels, padded_width), np.promote_types(images.dtype, np.float32)


@inline
def fill_ring_buffer(
    images: ImageStack, image_index: int, y: int, central: bool, ring_buffer: NumericArray
) -> None:
    """Buffer the rows that the gradient of row ``y`` requires. Call it for each ``y``, in order.

    ``images`` has shape (n, H, W, channels). A slot stores one row in planar layout, padded by one
    pixel at each end. If ``central``, the gradient is ``I[i+1] - I[i-1]``, and zero on the border.
    Otherwise it is ``2 * np.gradient(I)``.
    """
    if y % READ_AHEAD_ROWS:
        return
    _, height, width, n_channels = images.shape
    start = y + READ_AHEAD_ROWS // 2 if y else 0
    stop = min(y + READ_AHEAD_ROWS + READ_AHEAD_ROWS // 2, height)
    for row in range(start, stop):
        for x in range(0, width, STRIP_WIDTH):
            slot, pixel_index = row & SLOT_MASK, (image_index, row, x, 0)
            if n_channels == 1:
                gray = load_clipped(images, pixel_index, STRIP_WIDTH)
                store(ring_buffer, (slot, 0, LANES + x), gray)
            elif n_channels == 3:
                rgb = load_clipped(images, pixel_index, RGB_STRIP_LENGTH)
                red, green, blue = deinterleave(rgb, 3)
                store(ring_buffer, (slot, 0, LANES + x), red)
                store(ring_buffer, (slot, 1, LANES + x), green)
                store(ring_buffer, (slot, 2, LANES + x), blue)
            else:
                for column in range(x, min(x + STRIP_WIDTH, width)):
                    for channel in range(n_channels):
                        value = images[image_index, row, column, channel]
                        ring_buffer[slot, channel, LANES + column] = value
    # The padding makes the central difference on the border zero, or twice the one-sided one.
    for channel in range(n_channels):
        for border_x, inward_step in (LANES, 1), (LANES + width - 1, -1):
            for row in range(start, stop):
                slot = row & SLOT_MASK
                border = load(ring_buffer, (slot, channel, border_x), 1)
                neighbor = load(ring_buffer, (slot, channel, border_x + inward_step), 1)
                padding = neighbor if central else 2 * border - neighbor
                store(ring_buffer, (slot, channel, border_x - inward_step), padding)


@inline
def prefetch_strip(images: ImageStack, image_index: int, y: int, x: int) -> None:
    """Prefetch the strip at column ``x`` of a row that is buffered soon after row ``y``.

    It applies only to RGB. The hardware prefetcher is sufficient for one channel.
    """
    _, height, width, n_channels = images.shape
    # The last strip of a row extends into the next row, which must exist.
    if n_channels == 3 and y + SLOT_COUNT < height - 1 and width >= STRIP_WIDTH:
        for offset in range(0, RGB_STRIP_LENGTH, LANES):
            prefetch(images, (image_index, y + SLOT_COUNT, x, offset))


@inline
def locate_neighbor_rows(
    ring_buffer: NumericArray, y: int, height: int, central: bool
) -> NeighborRows:
    """Return the `NeighborRows` of row ``y``, clamped to an image of ``height`` rows."""
    y_above, y_below = max(y - 1, 0), min(y + 1, height - 1)
    slot_stride = ring_buffer.shape[1] * ring_buffer.shape[2]
    border_scale = 0 if central else 2
    gy_scale = 1 if y_below - y_above == 2 else border_scale
    return (
        (y_above & SLOT_MASK) * slot_stride,
        (y & SLOT_MASK) * slot_stride,
        (y_below & SLOT_MASK) * slot_stride,
        gy_scale,
    )


@inline
def _compute_channel_gradient(
    ring_buffer: NumericArray, neighbor_rows: NeighborRows, offset: int
) -> Gradient:
    """Return gx, gy and the squared magnitude of the strip at ``offset`` within a slot.

    The subtraction precedes the conversion to float32, so that it has the precision of the image.
    """
    above_offset, row_offset, below_offset, gy_scale = neighbor_rows
    right = load(ring_buffer, (0, 0, row_offset + offset + 1), STRIP_WIDTH)
    left = load(ring_buffer, (0, 0, row_offset + offset - 1), STRIP_WIDTH)
    below = load(ring_buffer, (0, 0, below_offset + offset), STRIP_WIDTH)
    above = load(ring_buffer, (0, 0, above_offset + offset), STRIP_WIDTH)
    gx = convert(right - left, np.float32)
    gy = convert(below - above, np.float32) * gy_scale
    return gx, gy, fma(gx, gx, gy * gy)


@inline
def _select_max_gradient(first: Gradient, second: Gradient) -> Gradient:
    """Select the gradient with the larger magnitude in each lane, and ``first`` on a tie."""
    first_gx, first_gy, first_squared_magnitude = first
    second_gx, second_gy, second_squared_magnitude = second
    use_second = second_squared_magnitude > first_squared_magnitude
    gx = where(use_second, second_gx, first_gx)
    gy = where(use_second, second_gy, first_gy)
    return gx, gy, max(second_squared_magnitude, first_squared_magnitude)


@inline
def compute_gradient(ring_buffer: NumericArray, neighbor_rows: NeighborRows, x: int) -> Gradient:
    """Return gx, gy and the magnitude of the `STRIP_WIDTH` pixels that start at column ``x``.

    Each pixel uses the channel with the largest magnitude.
    """
    _, n_channels, channel_stride = ring_buffer.shape
    offset = LANES + x
    gradient = _compute_channel_gradient(ring_buffer, neighbor_rows, offset)
    if n_channels == 3:
        green = _compute_channel_gradient(ring_buffer, neighbor_rows, offset + channel_stride)
        gradient = _select_max_gradient(gradient, green)
        blue = _compute_channel_gradient(ring_buffer, neighbor_rows, offset + 2 * channel_stride)
        gradient = _select_max_gradient(gradient, blue)
    elif n_channels > 1:
        for channel in range(1, n_channels):
            channel_offset = offset + channel * channel_stride
            other = _compute_channel_gradient(ring_buffer, neighbor_rows, channel_offset)
            gradient = _select_max_gradient(gradient, other)
    gx, gy, squared_magnitude = gradient
    # NaN marks a missing pixel. `max` replaces it with 0, so that it adds nothing to a histogram.
    return gx, gy, sqrt(max(squared_magnitude, 0.0))
