"""Aggregated channel features (ACF; Dollár, Appel, Belongie and Perona, 2014) and their pyramid."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skbof._core.gradients import compute_gradient_histograms, make_soft_binning
from skbof._core.taps import Taps, make_triangular_taps
from skbof._core.types import Float32Array, Float64Array, ImageStack, NumericArray, Shape
from skbof._images.resize import resample
from skbof.detection._multistage.config import ACFConfig
from skbof.detection._sliding_window.pyramid import Pyramid, PyramidLevel, ScaleRange
from skbof.detection._sliding_window.window import Window

# The feature layout, which is part of the saved format.
CELL_SIZE = 4
ORIENTATION_COUNT = 6
ORIENTATION_BINNING = make_soft_binning(ORIENTATION_COUNT, 2 * ORIENTATION_COUNT, 0.0)
# The rows are luminance, red-green and blue-yellow.
RGB_TO_OPPONENT = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [-0.5, -0.5, 1]], np.float32)


@functools.lru_cache(maxsize=4096)
def _make_centered_taps(length: int, stride: float, count: int, radius: float) -> Taps:
    """Return ``count`` triangular filters, centred on an axis and clamped to its ``length``."""
    centers = (np.arange(count) - (count - 1) / 2) * stride + (length - 1) / 2
    return make_triangular_taps(
        centers.clip(0, length - 1), max(radius, 1), length, renormalize=True
    )


def make_cell_taps(image_shape: Shape, cell_size: float) -> list[Taps]:
    """Return the row and the column filters of overlapping cells that cover an image exactly."""
    cell_counts = [max(round(length / cell_size), 1) for length in image_shape]
    return [
        _make_centered_taps(length, length / count, count, length / count)
        for length, count in zip(image_shape, cell_counts, strict=True)
    ]


def compute_cell_colors(images: ImageStack, row_taps: Taps, column_taps: Taps) -> Float32Array:
    """Return the mean luminance and opponent colours of each cell, as (n, 3, rows, columns)."""
    means = resample(images, row_taps, column_taps)
    image_count, row_count, column_count, channel_count = means.shape
    to_opponent = RGB_TO_OPPONENT if channel_count == 3 else np.eye(3, 1, dtype=np.float32)
    planes = to_opponent @ means.reshape(image_count, -1, channel_count).swapaxes(1, 2)
    return planes.reshape(image_count, 3, row_count, column_count)


class ACFFeatureMap(NamedTuple):
    """The feature map of oriented gradients, colour and contrast, for pixels from 0 to 255.

    A tree node only compares one feature with a threshold. So the paper's ten channels are followed
    by two that compare a cell's gradient magnitude and luminance with their local means.
    """

    config: ACFConfig
    cell_shape: Shape = (CELL_SIZE, CELL_SIZE)
    block_shape: Shape = (1, 1)
    channel_count: int = ORIENTATION_COUNT + 6

    def compute_features(self, images: ImageStack) -> Float32Array:
        row_taps, column_taps = make_cell_taps(images.shape[1:3], self.cell_shape[0])
        histograms = compute_gradient_histograms(
            images, row_taps, column_taps, ORIENTATION_BINNING, central=True
        )
        image_count, height, width, _ = histograms.shape
        planes = np.empty((image_count, self.channel_count, height, width), np.float32)
        orientations, magnitude, colors, relative_magnitude, relative_luminance = np.split(
            planes, np.cumsum([ORIENTATION_COUNT, 1, 3, 1]), axis=1
        )
        orientations[:] = histograms.transpose(0, 3, 1, 2)
        colors[:] = compute_cell_colors(images, row_taps, column_taps)
        orientations.sum(axis=1, keepdims=True, out=magnitude)
        luminance = colors[:, :1]
        local_magnitude = self._compute_local_mean(magnitude)
        local_magnitude += self.config.normalization_epsilon
        orientations /= local_magnitude
        np.divide(magnitude, local_magnitude, out=relative_magnitude)
        np.subtract(luminance, self._compute_local_mean(luminance), out=relative_luminance)
        return planes.transpose(0, 2, 3, 1)

    def _compute_local_mean(self, plane: Float32Array) -> Float32Array:
        """Smooth one channel (n, 1, rows, columns) with a triangular filter."""
        radius = self.config.normalization_radius
        taps = [_make_centered_taps(length, 1, length, radius) for length in plane.shape[2:]]
        return resample(plane[:, 0, ..., None], *taps)[:, None, ..., 0]


@functools.cache
def make_acf_window(shape: Shape, config: ACFConfig) -> Window:
    """Return the ACF window for an object of ``shape`` pixels."""
    return Window(ACFFeatureMap(config), shape, config.window)


class _LevelGroup(NamedTuple):
    """The levels that are resampled from one tile of one octave."""

    octave: int
    object_shapes: Float64Array
    tile: tuple[slice, ...]


class ACFPyramid(Pyramid):
    """A fast feature pyramid: channels are computed once an octave, and resampled to each level.

    Octave -1 is the image at full resolution, with cells of half the size.
    """

    def __init__(
        self, image: NumericArray, image_shape: Shape, scale_range: ScaleRange, config: ACFConfig
    ) -> None:
        super().__init__(image, image_shape, scale_range)
        self._config = config
        log_scales = np.log2(self.object_shapes / self.window.shape)
        # The octave matches the mean of the two axes, but is at most twice too coarse for either.
        octaves = np.rint(np.minimum(log_scales.mean(axis=1), log_scales.min(axis=1) + 0.5))
        octaves = np.maximum(octaves, self.decoded_octave or -1)
        self._groups: list[_LevelGroup] = []
        for octave in map(int, np.unique(octaves)):
            object_shapes = self.object_shapes[octaves == octave]
            tiles = self._make_tiles(octave, object_shapes.max(axis=0))
            self._groups += [_LevelGroup(octave, object_shapes, tile) for tile in tiles]
        self.group_count = len(self._groups)

    def _make_tiles(
        self, octave: int, max_object_shape: Float64Array
    ) -> Iterator[tuple[slice, ...]]:
        """Split an octave into tiles that overlap enough for each window to be inside one."""
        tile_size = self._config.tile_size
        octave_shape = self.get_octave_image(max(octave, 0)).shape[:2]
        filter_width = 2 * self._config.normalization_radius * CELL_SIZE
        overlaps = 2 * max_object_shape * octave_shape / self.image_shape + filter_width
        slices_by_axis = [
            [
                slice(start, start + tile_size + overlap)
                for start in range(0, max(length - overlap, 1), tile_size)
            ]
            for length, overlap in zip(octave_shape, map(math.ceil, overlaps), strict=True)
        ]
        return itertools.product(*slices_by_axis)

    def compute_levels(self, group_index: int) -> Iterator[PyramidLevel]:
        octave, object_shapes, tile = self._groups[group_index]
        octave_image = self.get_octave_image(max(octave, 0))
        tile_image = octave_image[tile]
        if min(tile_image.shape[:2]) < 2:
            return
        cell_size = CELL_SIZE if octave >= 0 else CELL_SIZE // 2
        feature_map = ACFFeatureMap(self._config, (cell_size, cell_size))
        planes = feature_map.compute_features(tile_image[None]).transpose(3, 1, 2, 0)
        plane_shape = planes.shape[1:3]
        # Pairs are (y, x), in pixels of the full-resolution image.
        pixel_size = np.divide(self.image_shape, octave_image.shape[:2])
        tile_extent = pixel_size * tile_image.shape[:2]
        tile_center = pixel_size * [tile[0].start, tile[1].start] + tile_extent / 2
        # These arrays have a row for each level.
        strides = object_shapes * CELL_SIZE / self.window.shape
        cell_counts = np.rint(tile_extent / strides) + np.multiply(2, self.window.padding)
        cell_counts = np.maximum(cell_counts, self.window.grid_shape).astype(int)
        origins = tile_center - (cell_counts - self.window.grid_shape) / 2 * strides
        plane_strides = strides * plane_shape / tile_extent
        for object_shape, plane_stride, level_shape, (origin_y, origin_x), stride in zip(
            object_shapes,
            plane_strides.tolist(),
            cell_counts.tolist(),
            origins.tolist(),
            strides.tolist(),
            strict=True,
        ):
            stride_y, stride_x = stride
            taps = map(
                _make_centered_taps,
                plane_shape,
                plane_stride,
                level_shape,
                plane_stride,
                strict=True,
            )
            features = resample(planes, *taps)[..., 0].transpose(1, 2, 0)
            yield PyramidLevel(features, (origin_x, origin_y), (stride_x, stride_y), object_shape)
