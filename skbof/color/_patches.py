"""The colour patch descriptor: contrast-normalised cell colours, and the patch's statistics."""

import numpy as np

from skbof._core.jit import kernel
from skbof._core.simd import concatenate, full, reduce_add, store
from skbof._core.types import Float32Array, IntArray, UInt8Array
from skbof._images.dense_grid import (
    CHROMA_OFFSET,
    N_CELLS,
    DenseGrid,
    load_patch_cells,
    round_to_uint8,
)
from skbof._images.resize import resample

CELLS_PER_PATCH = N_CELLS**2
N_CELL_ENTRIES = 3 * CELLS_PER_PATCH  # In the order (channel, cell row, cell column).
# Four statistics follow: the two chroma means, the luminance mean and the log contrast.
DESCRIPTOR_LENGTH = N_CELL_ENTRIES + 4
_IDENTITY = np.arange(DESCRIPTOR_LENGTH)
# The XOR reverses the cell columns. The statistics are invariant to a flip.
_HORIZONTAL_FLIP = np.where(_IDENTITY < N_CELL_ENTRIES, _IDENTITY ^ (N_CELLS - 1), _IDENTITY)
FLIP_PERMUTATIONS = np.array([_IDENTITY, _HORIZONTAL_FLIP])
# Added to the standard deviation of a patch, so that contrast normalisation does not amplify noise.
CONTRAST_REGULARIZER = 0.02
# Quantisation scales, in uint8 levels per unit. They also set the relative weights of the entries.
CELL_SCALE = 32
MEAN_LUMINANCE_SCALE = 85
MEAN_CHROMA_SCALE = 180
LOG_CONTRAST_SCALE = 26
CELL_CHROMA_WEIGHT = 2  # Within a patch, chroma varies much less than luminance.


@kernel
def _gather_descriptors(
    cell_means: Float32Array,
    cell_rows: IntArray,
    cell_columns: IntArray,
    first_patch: int,
    out: UInt8Array,
) -> None:
    """Write the descriptors of one patch size to ``out`` (n, patches, length) at ``first_patch``.

    ``cell_means`` is (n × 3, cell rows, cell columns): the luminance and two opponent channels.
    ``cell_rows`` and ``cell_columns`` are indices of shape (patches along that axis, N_CELLS).
    """
    cell_weight = np.float32(1 / CELLS_PER_PATCH)
    for image in range(len(out)):
        plane = 3 * image
        for i in range(len(cell_rows)):
            for j in range(len(cell_columns)):
                patch = first_patch + i * len(cell_columns) + j
                luminance = load_patch_cells(cell_means, plane, cell_rows, i, cell_columns, j)
                red_green = load_patch_cells(cell_means, plane + 1, cell_rows, i, cell_columns, j)
                yellow_blue = load_patch_cells(cell_means, plane + 2, cell_rows, i, cell_columns, j)
                mean_luminance = reduce_add(luminance) * cell_weight
                mean_red_green = reduce_add(red_green) * cell_weight
                mean_yellow_blue = reduce_add(yellow_blue) * cell_weight
                luminance = luminance - mean_luminance
                red_green = red_green - mean_red_green
                yellow_blue = yellow_blue - mean_yellow_blue
                squares = luminance * luminance + red_green * red_green + yellow_blue * yellow_blue
                variance = reduce_add(squares) * cell_weight
                contrast = np.sqrt(variance) + np.float32(CONTRAST_REGULARIZER)

                scale = np.float32(CELL_SCALE) / contrast
                red_green = red_green * CELL_CHROMA_WEIGHT
                yellow_blue = yellow_blue * CELL_CHROMA_WEIGHT
                first_channels = concatenate(luminance, red_green) * scale + CHROMA_OFFSET
                last_channel = yellow_blue * scale + CHROMA_OFFSET
                store(out, (image, patch, 0), round_to_uint8(first_channels))
                store(out, (image, patch, 2 * CELLS_PER_PATCH), round_to_uint8(last_channel))

                mean_chroma = concatenate(full(mean_red_green, 1), full(mean_yellow_blue, 1))
                log_contrast = np.log(contrast * np.float32(1 / CONTRAST_REGULARIZER))
                statistics = concatenate(
                    mean_chroma * MEAN_CHROMA_SCALE + CHROMA_OFFSET,
                    concatenate(
                        full(mean_luminance, 1) * MEAN_LUMINANCE_SCALE,
                        full(log_contrast, 1) * LOG_CONTRAST_SCALE,
                    ),
                )
                store(out, (image, patch, N_CELL_ENTRIES), round_to_uint8(statistics))


def describe_color_patches(planes: Float32Array, grid: DenseGrid, out: UInt8Array) -> None:
    """Fill ``out`` (n, patches, DESCRIPTOR_LENGTH) from the opponent ``planes`` (n, 3, H, W)."""
    height, width = planes.shape[2:]
    stack = planes.reshape(-1, height, width, 1)
    for _, rows, columns, first_patch in grid.iterate_levels((height, width)):
        cell_means = resample(stack, rows.taps, columns.taps)[..., 0]
        _gather_descriptors(cell_means, rows.cells, columns.cells, first_patch, out)
