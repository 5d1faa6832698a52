"""The sampling grid of the dense extractors: square patches of 4×4 cells.

The geometry is VLFeat's: the first cell is centered on the first pixel, and a patch is valid if the
centers of all its cells are inside the image. Each pixel contributes to the adjacent cells with
bilinear weights. Overlapping patches share cells, so each cell is pooled once and a patch is
assembled by a gather.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbof._core.checks import as_tuple, check_int
from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import concatenate, full, load, store, where
from skbof._core.taps import Taps, make_triangular_taps
from skbof._core.types import Float32Array, IntArray, NumericArray, Shape, SimdVector

N_CELLS = 4  # Per side of a patch.
# The distance from a patch's center to the centers of its outer cells, relative to the patch size.
MAX_CELL_OFFSET = (N_CELLS - 1) / (2 * N_CELLS)
_CELL_OFFSETS = np.linspace(-MAX_CELL_OFFSET, MAX_CELL_OFFSET, N_CELLS)
CHROMA_OFFSET = 128  # The zero point of signed values that are stored as uint8.


class GridAxis(NamedTuple):
    """The patches of one size, and their cells, along one axis."""

    centers: NumericArray  # The patch centers, in pixels.
    taps: Taps  # The pooling filter of each distinct cell.
    cells: IntArray  # (n_patches, N_CELLS) indices into `taps`.


class GridLevel(NamedTuple):
    """The patches of one size in an image."""

    size: int
    rows: GridAxis
    columns: GridAxis
    first_patch_index: int


def make_grid_axis(centers: NumericArray, size: float, length: int) -> GridAxis:
    """Return the cells of the patches of ``size`` at ``centers``, on an axis of ``length``."""
    cell_centers = centers[:, None] + _CELL_OFFSETS * size
    cell_centers = np.minimum(np.maximum(cell_centers, 0), length - 1)
    unique_centers = np.unique(cell_centers)
    taps = make_triangular_taps(unique_centers, size / N_CELLS, length, renormalize=True)
    cells = as_readonly_contiguous(unique_centers.searchsorted(cell_centers), np.int64)
    return GridAxis(centers, taps, cells)


class DenseGrid(NamedTuple):
    """Square patches of several sizes with a stride of ``step``, ordered by size, row, column."""

    sizes: tuple[int, ...]
    step: int

    def count_axis_patches(self, lengths: ArrayLike, size: int | IntArray) -> IntArray:
        """Return the number of patches of ``size`` along axes of ``lengths`` pixels."""
        # Multiplied by N_CELLS, so that the arithmetic is exact in integers.
        max_offset = N_CELLS * np.subtract(lengths, 1) - (N_CELLS - 1) * size
        return np.maximum(max_offset // (N_CELLS * self.step) + 1, 0)

    def count_patches(self, shapes: IntArray) -> IntArray:
        """Return the number of patches of all sizes in each image of ``shapes`` (n, 2)."""
        axis_counts = self.count_axis_patches(shapes, np.array(self.sizes)[:, None, None])
        return (axis_counts[..., 0] * axis_counts[..., 1]).sum(axis=0)

    def get_axes(self, length: int) -> tuple[GridAxis, ...]:
        """Return a `GridAxis`, possibly empty, for each patch size on an axis of ``length``."""
        return _make_grid_axes(self, length)

    def iterate_levels(self, shape: tuple[int, ...]) -> Iterator[GridLevel]:
        """Yield a `GridLevel` for each size that has patches in an image of ``shape``."""
        first_patch_index = 0
        for size, rows, columns in zip(self.sizes, *map(self.get_axes, shape), strict=True):
            if patch_count := len(rows.cells) * len(columns.cells):
                yield GridLevel(size, rows, columns, first_patch_index)
                first_patch_index += patch_count


def check_grid(patch_sizes: object, step: object) -> DenseGrid:
    """Validate an extractor's ``patch_sizes`` and ``step``, and return their grid."""
    sizes = tuple(check_int("Each of patch_sizes", size, N_CELLS) for size in as_tuple(patch_sizes))
    if not sizes:
        raise ValueError(
            f"patch_sizes must be a tuple of integers, such as (16, 32), but is {patch_sizes!r}."
        )
    return DenseGrid(sizes, check_int("step", step))


@functools.lru_cache(maxsize=2048)
def _make_grid_axes(grid: DenseGrid, length: int) -> tuple[GridAxis, ...]:
    axes = []
    for size in grid.sizes:
        patch_count = int(grid.count_axis_patches(length, size))
        centers = np.arange(patch_count) * grid.step + MAX_CELL_OFFSET * size
        axes.append(make_grid_axis(centers, size, length))
    return tuple(axes)


@kernel
def _fill_level_keypoints(
    ys: NumericArray,
    xs: NumericArray,
    size: float,
    scale: tuple[float, float],
    first_index: int,
    out: Float32Array,
) -> None:
    """Write the keypoints of the grid ``ys`` × ``xs`` to ``out`` (n, patches, 4)."""
    half, scale_y, scale_x = np.float32(0.5), np.float32(scale[0]), np.float32(scale[1])
    for image in range(len(out)):
        for i in range(len(ys)):
            y = full((np.float32(ys[i]) + half) * scale_y - half, 1)
            for j in range(len(xs)):
                x = full((np.float32(xs[j]) + half) * scale_x - half, 1)
                keypoint = concatenate(
                    concatenate(x, y),
                    concatenate(full(np.float32(size), 1), full(np.float32(0), 1)),
                )
                store(out, (image, first_index + i * len(xs) + j, 0), keypoint)


def fill_keypoints(grid: DenseGrid, shape: Shape, original_shape: Shape, out: Float32Array) -> None:
    """Write (x, y, size, 0) of each patch at ``shape``, in ``original_shape`` coordinates."""
    scale = (original_shape[0] / shape[0], original_shape[1] / shape[1])
    size_scale = math.sqrt(math.prod(scale))
    for size, rows, columns, first_index in grid.iterate_levels(shape):
        keypoint_size = size * size_scale
        _fill_level_keypoints(rows.centers, columns.centers, keypoint_size, scale, first_index, out)


@inline
def _load_cell_row(
    means: Float32Array, plane: int, row: int, columns: IntArray, j: int
) -> SimdVector:
    """Gather the 4 cells of patch column ``j`` from one row of ``means``."""
    cell_0 = load(means, (plane, row, columns[j, 0]), 1)
    cell_1 = load(means, (plane, row, columns[j, 1]), 1)
    cell_2 = load(means, (plane, row, columns[j, 2]), 1)
    cell_3 = load(means, (plane, row, columns[j, 3]), 1)
    return concatenate(concatenate(cell_0, cell_1), concatenate(cell_2, cell_3))


@inline
def load_patch_cells(
    means: Float32Array, plane: int, rows: IntArray, i: int, columns: IntArray, j: int
) -> SimdVector:
    """Gather the 16 cells of patch (i, j) from ``means`` (planes, cell rows, cell columns)."""
    row_0 = _load_cell_row(means, plane, rows[i, 0], columns, j)
    row_1 = _load_cell_row(means, plane, rows[i, 1], columns, j)
    row_2 = _load_cell_row(means, plane, rows[i, 2], columns, j)
    row_3 = _load_cell_row(means, plane, rows[i, 3], columns, j)
    return concatenate(concatenate(row_0, row_1), concatenate(row_2, row_3))


@inline
def round_to_uint8(values: SimdVector) -> SimdVector:
    """Add 0.5 and saturate, so that a truncating store gives the nearest uint8."""
    return where(values > 0, where(values < 255, values + 0.5, 255), 0)
