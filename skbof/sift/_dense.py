"""Dense SIFT: upright descriptors on a regular grid.

As in VLFeat's flat window, Lowe's Gaussian window is replaced by its mean over each cell, so that
overlapping patches can share their cell histograms.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.gradients import (
    PoolingWindows,
    compute_multilevel_histograms,
    concatenate_levels,
    make_soft_binning,
)
from skbof._core.jit import allocate_aligned, as_readonly_contiguous, inline, kernel
from skbof._core.parallel import make_slices
from skbof._core.simd import LANES, borrow, concatenate, interleave, load, sqrt, store
from skbof._core.types import Float32Array, Float64Array, IntArray, SimdVector, UInt8Array
from skbof._images.dense_grid import (
    CHROMA_OFFSET,
    N_CELLS,
    DenseGrid,
    GridAxis,
    load_patch_cells,
    make_grid_axis,
    round_to_uint8,
)
from skbof._images.resize import resample
from skbof._images.warp import warp_affine
from skbof.sift._descriptor import (
    N_ORIENTATIONS,
    SIFT_LENGTH,
    compute_clip_threshold,
    compute_quantization_scale,
    quantize_descriptor,
)

WINDOW_SIGMA = 2  # In cells: half the side of the patch.
CHROMA_SCALE = 156  # Maps the widest range of an opponent colour, ±√(2/3), to the range of uint8.
# The y axis points down, so an anticlockwise order needs a negative bin count per revolution.
BINNING = make_soft_binning(N_ORIENTATIONS, -N_ORIENTATIONS, 0.0)
PATCH_BATCH_SIZE = 32  # Patches that pass through each stage of normalisation together.
# Columns of the batch buffer, after the SIFT_LENGTH values of a patch.
CLIP_THRESHOLD_COLUMN = SIFT_LENGTH
SCALE_COLUMN = SIFT_LENGTH + 1
# Images are batched up to this cell count, so that histograms stay in the CPU cache until gathered.
CELL_BATCH_SIZE = 2**13


class NormalizationOptions(NamedTuple):
    """The parameters that convert the histograms of a patch to its descriptor."""

    root: bool
    min_norm: float  # Histograms with a lower L2 norm give a zero descriptor.


@functools.lru_cache(maxsize=64)
def _make_window_weights(patch_size: float, root: bool) -> Float32Array:
    """Return the mean of the Gaussian window over each cell, repeated for each orientation."""
    cell_size = patch_size / N_CELLS
    offsets_in_cell = np.arange(1 - np.ceil(cell_size), np.ceil(cell_size)) / cell_size
    offsets_in_patch = np.arange(N_CELLS)[:, None] - (N_CELLS - 1) / 2 + offsets_in_cell
    axis_weights = np.exp(-0.5 * (offsets_in_patch / WINDOW_SIGMA) ** 2).mean(axis=1)
    if root:
        axis_weights = np.sqrt(axis_weights)
    cell_weights = np.outer(axis_weights, axis_weights)
    return as_readonly_contiguous(cell_weights.repeat(N_ORIENTATIONS), np.float32)


@inline
def _load_cell_row(
    cells: Float32Array, plane: int, row: int, cell_columns: IntArray, j: int
) -> SimdVector:
    """Return the four histograms of cell row ``row`` that belong to patch column ``j``."""
    cell0 = load(cells, (plane, row, 0, cell_columns[j, 0] * N_ORIENTATIONS), N_ORIENTATIONS)
    cell1 = load(cells, (plane, row, 0, cell_columns[j, 1] * N_ORIENTATIONS), N_ORIENTATIONS)
    cell2 = load(cells, (plane, row, 0, cell_columns[j, 2] * N_ORIENTATIONS), N_ORIENTATIONS)
    cell3 = load(cells, (plane, row, 0, cell_columns[j, 3] * N_ORIENTATIONS), N_ORIENTATIONS)
    return concatenate(concatenate(cell0, cell1), concatenate(cell2, cell3))


@inline
def _quantize_batch(
    batch: Float32Array, count: int, out: UInt8Array, image: int, first_patch: int, first_entry: int
) -> None:
    """Quantise the first ``count`` rows of ``batch``, with clip thresholds set, into ``out``."""
    for k in range(count):
        values = load(batch, (k, 0), SIFT_LENGTH)
        batch[k, SCALE_COLUMN] = compute_quantization_scale(values, batch[k, CLIP_THRESHOLD_COLUMN])
    for k in range(count):
        descriptor = quantize_descriptor(
            load(batch, (k, 0), SIFT_LENGTH),
            batch[k, CLIP_THRESHOLD_COLUMN],
            batch[k, SCALE_COLUMN],
        )
        store(out, (image, first_patch + k, first_entry), descriptor)


@kernel
def _gather_descriptors(
    cells: Float32Array,
    first_row: int,
    cell_rows: IntArray,
    cell_columns: IntArray,
    window_weights: Float32Array,
    root: bool,
    min_norm: float,
    batch: Float32Array,
    first_patch: int,
    out: UInt8Array,
) -> None:
    """Write the descriptors of one patch size to ``out`` (n, patches, length) at ``first_patch``.

    ``cells`` is (n × planes, cell rows, cell columns, N_ORIENTATIONS), and the rows of this patch
    size start at ``first_row``. ``cell_rows`` and ``cell_columns`` are indices of shape (patches
    along that axis, N_CELLS). ``window_weights`` is (SIFT_LENGTH,). ``batch`` is a scratch buffer
    of PATCH_BATCH_SIZE rows and more than SCALE_COLUMN columns.
    """
    cells, cell_columns, batch, out = borrow((cells, cell_columns, batch, out))
    n_planes = out.shape[2] // SIFT_LENGTH
    n_patches = len(cell_rows) * len(cell_columns)
    for plane in range(len(cells)):
        if root:  # One square root per cell, instead of one per patch that contains the cell.
            for row in range(first_row, first_row + cell_rows[-1, -1] + 1):
                for column in range(cell_columns[-1, -1] + 1):
                    cell_index = plane, row, column, 0
                    store(cells, cell_index, sqrt(load(cells, cell_index, N_ORIENTATIONS)))
        image = plane // n_planes
        first_entry = plane % n_planes * SIFT_LENGTH
        i = j = 0
        for batch_start in range(0, n_patches, PATCH_BATCH_SIZE):
            count = min(PATCH_BATCH_SIZE, n_patches - batch_start)
            for k in range(count):
                row0 = _load_cell_row(cells, plane, first_row + cell_rows[i, 0], cell_columns, j)
                row1 = _load_cell_row(cells, plane, first_row + cell_rows[i, 1], cell_columns, j)
                row2 = _load_cell_row(cells, plane, first_row + cell_rows[i, 2], cell_columns, j)
                row3 = _load_cell_row(cells, plane, first_row + cell_rows[i, 3], cell_columns, j)
                histograms = concatenate(concatenate(row0, row1), concatenate(row2, row3))
                values = histograms * load(window_weights, 0, SIFT_LENGTH)
                store(batch, (k, 0), values)
                batch[k, CLIP_THRESHOLD_COLUMN] = compute_clip_threshold(values, root, min_norm)
                i, j = (i, j + 1) if j + 1 < len(cell_columns) else (i + 1, 0)
            _quantize_batch(batch, count, out, image, first_patch + batch_start, first_entry)


@kernel
def _gather_chroma(
    cell_means: Float32Array,
    cell_rows: IntArray,
    cell_columns: IntArray,
    first_patch: int,
    out: UInt8Array,
) -> None:
    """Write the chroma entries to ``out``, with the indexing of `_gather_descriptors`.

    ``cell_means`` is (n × 2, cell rows, cell columns): the two opponent colours of each image.
    """
    for image in range(len(out)):
        for i in range(len(cell_rows)):
            for j in range(len(cell_columns)):
                red_green = load_patch_cells(cell_means, 2 * image, cell_rows, i, cell_columns, j)
                yellow_blue = load_patch_cells(
                    cell_means, 2 * image + 1, cell_rows, i, cell_columns, j
                )
                chroma = interleave(red_green, yellow_blue) * CHROMA_SCALE + CHROMA_OFFSET
                patch = first_patch + i * len(cell_columns) + j
                store(out, (image, patch, SIFT_LENGTH), round_to_uint8(chroma - 0.5))


class _AxisLayout(NamedTuple):
    """The patches of each size along one image axis, and the pooling windows of all their cells."""

    axes: Sequence[GridAxis]
    windows: PoolingWindows


def _make_axis_layout(axes: Sequence[GridAxis], length: int) -> _AxisLayout:
    return _AxisLayout(axes, concatenate_levels([axis.taps for axis in axes], length))


@functools.lru_cache(maxsize=2048)
def _make_grid_layout(grid: DenseGrid, length: int) -> _AxisLayout:
    return _make_axis_layout(grid.get_axes(length), length)


def _make_single_patch_layout(center: float, patch_size: float, length: int) -> _AxisLayout:
    return _make_axis_layout([make_grid_axis(np.array([center]), patch_size, length)], length)


def _compute_descriptors(
    planes: Float32Array,
    patch_sizes: Sequence[float],
    row_layout: _AxisLayout,
    column_layout: _AxisLayout,
    options: NormalizationOptions,
    out: UInt8Array,
) -> None:
    """For each of ``patch_sizes``, describe the patches at every row and column of the layouts."""
    _, n_planes, height, width = planes.shape
    n_gradient_planes, chroma_length = divmod(out.shape[2], SIFT_LENGTH)
    gradient_planes = planes[:, :n_gradient_planes].reshape(-1, height, width, 1)
    chroma_planes = planes[:, n_gradient_planes:].reshape(-1, height, width, 1)
    cells = compute_multilevel_histograms(
        gradient_planes, row_layout.windows, column_layout.windows, BINNING, central=False
    )
    if chroma_length and n_planes == 1:
        out[..., SIFT_LENGTH:] = CHROMA_OFFSET
    batch = allocate_aligned((PATCH_BATCH_SIZE, SIFT_LENGTH + LANES))
    first_row = 0
    first_patch = 0
    for size, rows, columns in zip(patch_sizes, row_layout.axes, column_layout.axes, strict=True):
        _gather_descriptors(
            cells,
            first_row,
            rows.cells,
            columns.cells,
            _make_window_weights(size, options.root),
            options.root,
            options.min_norm,
            batch,
            first_patch,
            out,
        )
        if len(chroma_planes):
            cell_means = resample(chroma_planes, rows.taps, columns.taps)[..., 0]
            _gather_chroma(cell_means, rows.cells, columns.cells, first_patch, out)
        first_row += len(rows.taps.starts)
        first_patch += len(rows.cells) * len(columns.cells)


def describe_grid(
    planes: Float32Array, grid: DenseGrid, options: NormalizationOptions, out: UInt8Array
) -> None:
    """Fill ``out`` (n, patches, length) from ``planes`` (n, planes, H, W), NaN where masked.

    Each 128 entries of a descriptor describe one plane. Any remainder is the mean chroma.
    """
    height, width = planes.shape[2:]
    patch_sizes = tuple([size for size, _, _, _ in grid.iterate_levels((height, width))])
    if not patch_sizes:
        return
    grid = DenseGrid(patch_sizes, grid.step)
    row_layout = _make_grid_layout(grid, height)
    column_layout = _make_grid_layout(grid, width)
    n_cells = len(row_layout.windows.starts) * len(column_layout.windows.starts)
    for batch in make_slices(len(planes), CELL_BATCH_SIZE // n_cells + 1):
        _compute_descriptors(
            planes[batch], patch_sizes, row_layout, column_layout, options, out[batch]
        )


def _crop_upright_patch(
    planes: Float32Array, keypoint: Float32Array
) -> tuple[Float32Array, Float64Array]:
    """Return a keypoint's support region, rotated to angle 0, and the keypoint's (x, y) in it."""
    center = keypoint[:2].astype(float)
    size, angle = keypoint[2:]
    radius = math.ceil(size * (N_CELLS + 1) / (2 * N_CELLS)) + 2
    if not angle:
        left, top = (center - radius).clip(0).astype(int)
        right, bottom = (center + radius + 1).astype(int)
        return planes[:, top:bottom, left:right], center - (left, top)
    affine = cv2.getRotationMatrix2D(tuple(center), float(angle), 1)
    affine[:, 2] += radius - center
    crop_shape = (2 * radius + 1,) * 2
    rotated_planes = [
        warp_affine(plane, affine.astype(np.float64), crop_shape, borderMode=cv2.BORDER_REPLICATE)
        for plane in planes
    ]
    return np.stack(rotated_planes), np.full(2, float(radius))


def describe_patches(
    planes: Float32Array, keypoints: Float32Array, options: NormalizationOptions, out: UInt8Array
) -> None:
    """Fill ``out`` (k, length) for one image, at ``keypoints`` with rows (x, y, side, angle)."""
    if min(planes.shape[1:]) < 2:  # A gradient needs two pixels along each axis.
        return
    for i, keypoint in enumerate(keypoints):
        crop, (x, y) = _crop_upright_patch(planes, keypoint)
        _, height, width = crop.shape
        patch_size = max(float(keypoint[2]), N_CELLS)
        row_layout = _make_single_patch_layout(y, patch_size, height)
        column_layout = _make_single_patch_layout(x, patch_size, width)
        _compute_descriptors(
            crop[None], [patch_size], row_layout, column_layout, options, out[None, i : i + 1]
        )
