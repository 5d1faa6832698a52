"""The Gaussian scale space and its differences (Lowe 2004, section 3), computed row by row.

Every level of an octave is blurred directly from the octave's base image, so a row depends on no
other row of the octave. The base image of the first octave is the input image, and its filters
upsample by 2 as they blur. Pixel ``i`` of octave ``n`` lies at ``i * 2**(n - 1)`` in the image.

Only the most recent rows are kept, in ring buffers: row ``y`` is at ``y`` modulo a power of two.
In the ring buffer of the Gaussian levels, the rows of an octave follow those of the previous one.
"""

from typing import NamedTuple

import numpy as np

from skbof._core.gradients import EPSILON
from skbof._core.jit import inline
from skbof._core.simd import (
    HAS_AVX512,
    LANES,
    deinterleave,
    fma,
    full,
    interleave,
    load,
    load_clipped,
    store,
)
from skbof._core.types import Float32Array, NumericArray, Shape, SimdVector
from skbof.sift._buffers import Workspace

# Levels 1 to N_SCALES have keypoints. Level N_SCALES, downsampled, is the next base image.
N_SCALES = 3
N_LEVELS = N_SCALES + 3
BASE_SIGMA = 1.6  # Of level 0, in pixels of its octave.
# Lowe assumes an input blur of 0.5 pixels, and his linear upsampling adds a variance of 3/16. There
# is no such interpolation here, so subtracting that variance gives the same scale space.
INPUT_SIGMA = (0.5**2 - 3 / 16) ** 0.5
# Filters are truncated at this many sigmas, or at the padding. Shorter filters bias the levels,
# which creates false extrema along the scale axis and loses true ones at octave boundaries.
TRUNCATE_SIGMAS = 3.75
PADDING = LANES  # Reflected pixels on each side of a base image.
HORIZONTAL_TILE_WIDTH = 2 * LANES  # Pixels per iteration of the horizontal blur.
# Pixels per iteration of the vertical blur. The accumulators of six levels must fit the registers.
VERTICAL_TILE_WIDTH = HORIZONTAL_TILE_WIDTH if HAS_AVX512 else LANES
# Indices into `FILTERS`.
UPSAMPLE_EVEN = 0  # Centred on an input pixel.
UPSAMPLE_ODD = 1  # Centred between two input pixels.
SAME_SIZE = 2


class Octave(NamedTuple):
    """The geometry of one octave."""

    row_offset: int  # Of its first row in the Gaussian ring buffer, before wrapping.
    height: int
    width: int


def _make_symmetric_filters() -> Float32Array:
    """Return the weights (filter, level, tap). Tap ``t`` weights the ``t``-th symmetric pair."""
    sigmas = BASE_SIGMA * 2 ** (np.arange(N_LEVELS)[:, None] / N_SCALES)
    upsampling_variances = (sigmas / 2) ** 2 - INPUT_SIGMA**2
    same_size_variances = sigmas**2 - BASE_SIGMA**2
    variances = np.array([upsampling_variances, upsampling_variances, same_size_variances])
    # After the first octave, level 0 equals the base image: a tiny variance gives the identity.
    variances = variances.clip(EPSILON)
    taps = np.arange(PADDING + 1)
    distances = np.array([taps, taps + 0.5, taps])[:, None]
    is_in_support = taps <= TRUNCATE_SIGMAS * variances**0.5
    weights = np.exp(-0.5 * distances**2 / variances) * is_in_support
    weights *= np.where(distances == 0, 0.5, 1)  # The central pixel is paired with itself.
    return (weights / (2 * weights.sum(axis=2, keepdims=True))).astype(np.float32)


FILTERS = _make_symmetric_filters()
N_TAPS = np.count_nonzero(FILTERS, axis=2)


@inline
def wrap_row_index[Row: (int, np.ndarray)](ring_buffer: NumericArray, y: Row) -> Row:
    """Return the index of row ``y`` in ``ring_buffer``, whose last axes are (rows, columns)."""
    return y & (ring_buffer.shape[-2] - 1)


@inline
def copy_base_image(planes: Float32Array, base_image: Float32Array) -> None:
    """Copy ``planes`` to the interior of ``base_image``, for the first octave."""
    for plane in range(len(planes)):
        for y in range(planes.shape[1]):
            for x in range(0, planes.shape[2], LANES):
                pixels = load_clipped(planes, (plane, y, x))
                store(base_image, (plane, PADDING + y, PADDING + x), pixels)


@inline
def reflect_padding(image: Float32Array, shape: Shape) -> None:
    """Fill the padding of a base image of ``shape``, by reflection about its outermost pixels.

    It is filled outwards, so an image smaller than `PADDING` is reflected repeatedly.
    """
    height, width = shape
    bottom, right = PADDING + height - 1, PADDING + width - 1
    for plane in range(len(image)):
        for dx in range(1, PADDING + 1):
            for y in range(PADDING, bottom + 1):
                store(image, (plane, y, PADDING - dx), load(image, (plane, y, PADDING + dx), 1))
                store(image, (plane, y, right + dx), load(image, (plane, y, right - dx), 1))
        for dy in range(1, PADDING + 1):
            for x in range(0, width + 2 * PADDING, LANES):
                store(image, (plane, PADDING - dy, x), load(image, (plane, PADDING + dy, x)))
                store(image, (plane, bottom + dy, x), load(image, (plane, bottom - dy, x)))


@inline
def _blur_vertically(
    base_image: Float32Array,
    plane: int,
    y: int,
    base_width: int,
    upsample: bool,
    blurred_rows: Float32Array,
) -> None:
    """Write row ``y`` of each level, after the vertical filter only, to ``blurred_rows``."""
    above, below, filter_index = (y >> 1, (y + 1) >> 1, y & 1) if upsample else (y, y, SAME_SIZE)
    filters = FILTERS[filter_index]
    # One loop for all levels shares the loads, and gives six independent accumulators.
    for x in range(0, base_width + 2 * PADDING, VERTICAL_TILE_WIDTH):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = full(np.float32(0), VERTICAL_TILE_WIDTH)
        for tap in range(N_TAPS[filter_index, N_LEVELS - 1]):
            pair = load(base_image, (plane, PADDING + above - tap, x), VERTICAL_TILE_WIDTH)
            pair += load(base_image, (plane, PADDING + below + tap, x), VERTICAL_TILE_WIDTH)
            if tap < N_TAPS[filter_index, 2]:
                sum0 = fma(pair, filters[0, tap], sum0)
                sum1 = fma(pair, filters[1, tap], sum1)
                sum2 = fma(pair, filters[2, tap], sum2)
            sum3 = fma(pair, filters[3, tap], sum3)
            sum4 = fma(pair, filters[4, tap], sum4)
            sum5 = fma(pair, filters[5, tap], sum5)
        store(blurred_rows, (0, x), sum0)
        store(blurred_rows, (1, x), sum1)
        store(blurred_rows, (2, x), sum2)
        store(blurred_rows, (3, x), sum3)
        store(blurred_rows, (4, x), sum4)
        store(blurred_rows, (5, x), sum5)


@inline
def _blur_tile(blurred_rows: Float32Array, level: int, x: int) -> SimdVector:
    """Return `HORIZONTAL_TILE_WIDTH` horizontally filtered pixels of ``level``, from ``x`` on."""
    center = PADDING + x
    pixels = full(np.float32(0), HORIZONTAL_TILE_WIDTH)
    for tap in range(N_TAPS[SAME_SIZE, level]):
        left = load(blurred_rows, (level, center - tap), HORIZONTAL_TILE_WIDTH)
        right = load(blurred_rows, (level, center + tap), HORIZONTAL_TILE_WIDTH)
        pixels = fma(left + right, FILTERS[SAME_SIZE, level, tap], pixels)
    return pixels


@inline
def _upsample_tile(blurred_rows: Float32Array, level: int, x: int) -> SimdVector:
    """Like `_blur_tile`, but upsample by 2. ``x`` is in output pixels."""
    center = PADDING + (x >> 1)
    even = odd = full(np.float32(0))
    right = load(blurred_rows, (level, center))
    for tap in range(N_TAPS[UPSAMPLE_EVEN, level]):
        left = load(blurred_rows, (level, center - tap))
        even = fma(left + right, FILTERS[UPSAMPLE_EVEN, level, tap], even)
        right = load(blurred_rows, (level, center + tap + 1))
        odd = fma(left + right, FILTERS[UPSAMPLE_ODD, level, tap], odd)
    return interleave(even, odd)


@inline
def _blur_horizontally(
    blurred_rows: Float32Array,
    plane: int,
    octave: Octave,
    y: int,
    upsample: bool,
    gaussians: Float32Array,
    dog: Float32Array,
) -> None:
    """Write row ``y`` to ``gaussians`` and, if ``plane`` is 0, to ``dog``.

    ``dog[n]`` is level ``n + 1`` minus level ``n``.
    """
    start_level, stop_level = (1, N_SCALES + 1) if plane else (0, N_LEVELS)
    gaussian_row = wrap_row_index(gaussians, octave.row_offset + y)
    for x in range(0, octave.width, HORIZONTAL_TILE_WIDTH):
        previous_pixels = full(np.float32(0), HORIZONTAL_TILE_WIDTH)
        for level in range(start_level, stop_level):
            if upsample:
                pixels = _upsample_tile(blurred_rows, level, x)
            else:
                pixels = _blur_tile(blurred_rows, level, x)
            if 1 <= level <= N_SCALES:
                store(gaussians, (plane, level - 1, gaussian_row, x), pixels)
            if level and not plane:
                store(dog, (level - 1, wrap_row_index(dog, y), x), pixels - previous_pixels)
            previous_pixels = pixels


@inline
def _downsample_row(
    gaussians: Float32Array, plane: int, octave: Octave, y: int, next_base_image: Float32Array
) -> None:
    """Write every second pixel of the even row ``y`` of level `N_SCALES` to ``next_base_image``."""
    gaussian_row = wrap_row_index(gaussians, octave.row_offset + y)
    for x in range(0, octave.width, HORIZONTAL_TILE_WIDTH):
        pixels = load(gaussians, (plane, N_SCALES - 1, gaussian_row, x), HORIZONTAL_TILE_WIDTH)
        even_pixels = deinterleave(pixels, 2)[0]
        store(next_base_image, (plane, PADDING + (y >> 1), PADDING + (x >> 1)), even_pixels)


@inline
def append_scale_space_row(
    base_image: Float32Array,
    next_base_image: Float32Array,
    octave: Octave,
    y: int,
    workspace: Workspace,
) -> None:
    """Write row ``y`` of ``octave`` to the ring buffers, and downsample it for the next octave."""
    blurred_rows, gaussians, dog = workspace.blurred_rows, workspace.gaussians, workspace.dog
    upsample = octave.row_offset == 0
    base_width = (octave.width + 1) >> 1 if upsample else octave.width
    for plane in range(len(base_image)):
        _blur_vertically(base_image, plane, y, base_width, upsample, blurred_rows)
        _blur_horizontally(blurred_rows, plane, octave, y, upsample, gaussians, dog)
        if not y & 1:
            _downsample_row(gaussians, plane, octave, y, next_base_image)
