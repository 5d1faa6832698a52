"""Allocation of the scratch buffers of keypoint SIFT."""

import math
import threading

import numpy as np

from skbof._core.jit import allocate_aligned, allocate_aligned_buffers
from skbof._core.simd import LANES, round_up
from skbof._core.types import Buffers, Float32Array
from skbof.sift._buffers import Workspace
from skbof.sift._cells import CELL_ROW_LENGTH, DESCRIPTOR_SPACING
from skbof.sift._extrema import MAX_OFFSET, REFINEMENT_RADIUS
from skbof.sift._orientation import N_BINS, N_PARTIAL_HISTOGRAMS
from skbof.sift._patch import GRID_SIZE, N_CORNERS, N_PATCH_FIELDS
from skbof.sift._scale_space import BASE_SIGMA, HORIZONTAL_TILE_WIDTH, N_LEVELS, N_SCALES, PADDING

MAX_SIGMA = BASE_SIGMA * 2 ** ((N_SCALES + MAX_OFFSET) / N_SCALES)
MAX_PATCH_HALF_DIAGONAL = MAX_SIGMA * DESCRIPTOR_SPACING * GRID_SIZE / 2**0.5
# The rows that a patch can read on each side of the initial row of its extremum.
MAX_PATCH_RADIUS = REFINEMENT_RADIUS + math.ceil(MAX_PATCH_HALF_DIAGONAL) + 1

# With `max_keypoints`, the Gaussian ring buffer is extended up to this size. More extrema are then
# rejected by their contrast before their rows are overwritten, and need no descriptor.
MAX_EXTENDED_RING_BYTES = 2**24
FLOAT32_BYTES = 4

_thread_cache = threading.local()


def _round_up_to_power_of_two(n_rows: int) -> int:
    return 1 << (n_rows - 1).bit_length()


def _compute_row_stride(width: int) -> int:
    """Pad ``width`` to an odd number of vectors, so that rows map to different cache sets."""
    return round_up(width, HORIZONTAL_TILE_WIDTH) + LANES


def _get_cached_buffer(shape: tuple[int, ...]) -> Float32Array:
    """Return an uninitialised array, which the thread reuses unless it is too large to cache.

    The page faults of a new allocation would cost the time that the extended ring buffer saves.
    """
    size = math.prod(shape)
    if FLOAT32_BYTES * size > MAX_EXTENDED_RING_BYTES:
        return allocate_aligned(shape)
    if size > len(getattr(_thread_cache, "buffer", ())):
        _thread_cache.buffer = allocate_aligned((size,))
    return _thread_cache.buffer[:size].reshape(shape)


def allocate_workspace(shape: tuple[int, ...], *, extend_ring: bool) -> Buffers:
    """Return the fields of a `Workspace` for planes of ``shape``, (planes, H, W)."""
    n_planes, height, width = shape
    base_stride = _compute_row_stride(width + 2 * PADDING)
    octave_stride = _compute_row_stride(2 * width)
    n_gaussian_rows = 2 * MAX_PATCH_RADIUS + 1
    if extend_ring:
        bytes_per_row = FLOAT32_BYTES * n_planes * N_SCALES * octave_stride
        # Rounding up to a power of two can double the row count.
        max_rows = MAX_EXTENDED_RING_BYTES // bytes_per_row // 2
        n_rows_in_all_octaves = 4 * height
        n_gaussian_rows = max(n_gaussian_rows, min(n_rows_in_all_octaves, max_rows))
    n_gaussian_rows = _round_up_to_power_of_two(n_gaussian_rows)
    n_dog_rows = _round_up_to_power_of_two(2 * REFINEMENT_RADIUS + 1)
    specs = {
        "base_images": ((2, n_planes, height + 2 * PADDING, base_stride), np.float32),
        "blurred_rows": ((N_LEVELS, base_stride), np.float32),
        "dog": ((N_LEVELS - 1, n_dog_rows, octave_stride), np.float32),
        "candidates": ((N_SCALES * octave_stride, 2), np.int64),
        "visited": ((n_dog_rows, octave_stride), np.uint8),
        "patch": ((N_PATCH_FIELDS, N_CORNERS), np.float32),
        "indices": ((2, N_CORNERS), np.uint32),
        "histograms": ((N_PARTIAL_HISTOGRAMS * N_BINS,), np.float32),
        "partial_sums": ((CELL_ROW_LENGTH, GRID_SIZE), np.float32),
        "transposed_sums": ((GRID_SIZE, CELL_ROW_LENGTH), np.float32),
    }
    gaussians = _get_cached_buffer((n_planes, N_SCALES, n_gaussian_rows, octave_stride))
    return gaussians, *allocate_aligned_buffers(*(specs[name] for name in Workspace._fields[1:]))
