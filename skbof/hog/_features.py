"""Computation of HOG features from validated images."""

import functools
from typing import NamedTuple

import numpy as np

from skbof._core.gradients import (
    PoolingWindows,
    compute_multilevel_histograms,
    concatenate_levels,
    make_soft_binning,
)
from skbof._core.taps import make_triangular_taps
from skbof._core.types import Float32Array, ImageStack, Shape
from skbof._images.validation import compute_value_range, raise_if_any_image
from skbof.hog._blocks import normalize_blocks
from skbof.hog._cells import compute_cell_histograms


@functools.lru_cache(maxsize=1024)
def _make_pooling_windows(length: int, cell_size: int) -> PoolingWindows:
    """Return the linear interpolation window of each cell along an axis of ``length`` pixels."""
    centers = np.arange(length // cell_size) * cell_size + (cell_size - 1) / 2
    return concatenate_levels([make_triangular_taps(centers, cell_size, length)], length)


class HOG(NamedTuple):
    """The validated parameters of a HOG descriptor, and its computation."""

    orientations: int
    cell_shape: Shape  # In pixels.
    block_shape: Shape  # In cells.
    block_norm: str | None
    transform_sqrt: bool
    signed: bool
    interpolate: bool
    central: bool  # Whether gradient="central".

    @property
    def min_shape(self) -> Shape:
        """The smallest image shape that contains one block and has a gradient."""
        block_height = self.cell_shape[0] * self.block_shape[0]
        block_width = self.cell_shape[1] * self.block_shape[1]
        return max(block_height, 2), max(block_width, 2)

    def supports_shape(self, height: int, width: int) -> bool:
        """Return whether ``height`` and ``width`` are at least `min_shape`."""
        min_height, min_width = self.min_shape
        return height >= min_height and width >= min_width

    def check_pixels(self, images: ImageStack) -> None:
        """Raise if `transform_sqrt` is set and ``images`` has a negative pixel."""
        if self.transform_sqrt and images.dtype != np.uint8:
            message = (
                "has negative pixels, but transform_sqrt=True requires non-negative values. Add an "
                "offset, or set transform_sqrt=False."
            )
            raise_if_any_image(compute_value_range(images)[0] < 0, message)

    def compute_feature_shape(self, height: int, width: int) -> tuple[int, int, int, int, int]:
        """Return (block rows, block columns, cell rows, cell columns, orientations)."""
        n_rows = height // self.cell_shape[0] - self.block_shape[0] + 1
        n_columns = width // self.cell_shape[1] - self.block_shape[1] + 1
        return n_rows, n_columns, *self.block_shape, self.orientations

    def compute_features(self, images: ImageStack, out: Float32Array | None = None) -> Float32Array:
        """Return the features (n, *feature shape) of ``images`` (n, H, W, channels).

        ``images`` is uint8, float32 or float64, and has passed `supports_shape` and `check_pixels`.
        """
        n_images, height, width, _ = images.shape
        if self.transform_sqrt:  # Rounding error in resizing can give slightly negative pixels.
            images = np.sqrt(np.abs(images), dtype=np.float64)
        if self.interpolate:
            bins_per_revolution = self.orientations * (1 if self.signed else 2)
            binning = make_soft_binning(self.orientations, bins_per_revolution, 0.5)
            row_windows = _make_pooling_windows(height, self.cell_shape[0])
            column_windows = _make_pooling_windows(width, self.cell_shape[1])
            cells = compute_multilevel_histograms(
                images, row_windows, column_windows, binning, central=self.central
            )
        else:
            cells = compute_cell_histograms(
                images, self.cell_shape, self.orientations, self.signed, self.central
            )
        output_shape = (n_images, *self.compute_feature_shape(height, width))
        out = np.empty(output_shape, np.float32) if out is None else out.reshape(output_shape)
        normalize_blocks(cells, self.block_norm, out)
        return out
