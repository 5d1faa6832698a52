"""Dense patch descriptors from an image pyramid.

A descriptor is a list of offsets from an origin in a feature map, which the kernels gather, so that
memory does not grow with its length. The constants here are part of the saved format.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import LANES, borrow, deinterleave, fma, full, load, load_clipped, store
from skbof._core.types import Float32Array, IntArray, Shape, SimdVector

PADDING = 3  # Of every feature map: the largest offset in a descriptor.
LUMA_ENERGY_COUNT = 6
# An energy `e` enters a descriptor as `ENERGY_SCALE * sqrt(e + ENERGY_OFFSET)`.
ENERGY_OFFSET = 0.25
ENERGY_SCALE = 12
# For each kind of descriptor, the number of times that its feature map is halved after its level.
POOLING_COUNTS = {"pixels": 0, "energy": 1, "pooled_energy": 2}
_HALVING_WEIGHTS = 0.125, 0.375, 0.375, 0.125
_WINDOW_LANES = 2 * LANES
_DISK = [(y, x) for y, x in itertools.product(range(-3, 4), repeat=2) if y * y + x * x <= 10]
_CROSS = [(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)]


@inline
def _filter_row(planes: Float32Array, plane: int, y: int, x: int) -> tuple[SimdVector, SimdVector]:
    """Return the responses to ``[1, 2, 1]`` and ``[-1, 0, 1]``, centered at ``x`` onwards."""
    left = load_clipped(planes, (plane, y, x - 1))
    right = load_clipped(planes, (plane, y, x + 1))
    return left + right + load_clipped(planes, (plane, y, x)) * 2, right - left


@inline
def _filter_plane(
    planes: Float32Array, plane: int, y: int, x: int
) -> tuple[SimdVector, SimdVector, SimdVector]:
    """Return the Sobel derivatives and the center-surround contrast, at ``x`` onwards."""
    top, top_dx = _filter_row(planes, plane, y - 1, x)
    middle, middle_dx = _filter_row(planes, plane, y, x)
    bottom, bottom_dx = _filter_row(planes, plane, y + 1, x)
    dx = (top_dx + bottom_dx + middle_dx * 2) * 0.125
    dy = (bottom - top) * 0.125
    return dx, dy, load_clipped(planes, (plane, y, x)) * 2 - (top + bottom + middle * 2) * 0.125


@inline
def _add_to_row(
    sums: Float32Array, channel: int, x: int, values: SimdVector, weight: float
) -> None:
    store(sums, (channel, x), fma(values, weight, load(sums, (channel, x))))


@inline
def _add_energies(planes: Float32Array, y: int, x: int, weight: float, sums: Float32Array) -> None:
    """Add the weighted, rectified filter responses to ``sums[len(planes):, x:]``.

    They are the luma gradient in four directions, bright and dark luma blobs, and chroma blobs.
    """
    first = len(planes)
    zero = full(np.float32(0))
    dx, dy, blob = _filter_plane(planes, 0, y, x + PADDING - 1)
    _add_to_row(sums, first, x, abs(dx), weight)
    _add_to_row(sums, first + 1, x, abs(dy), weight)
    _add_to_row(sums, first + 2, x, abs(dx + dy), weight * 0.5**0.5)
    _add_to_row(sums, first + 3, x, abs(dx - dy), weight * 0.5**0.5)
    _add_to_row(sums, first + 4, x, max(blob, zero), weight)
    _add_to_row(sums, first + 5, x, max(-blob, zero), weight)
    for plane in range(1, len(planes)):
        _, _, blob = _filter_plane(planes, plane, y, x + PADDING - 1)
        _add_to_row(sums, first + LUMA_ENERGY_COUNT, x, abs(blob), weight)


@inline
def _replicate_edges(out: Float32Array) -> None:
    """Fill the padding of ``out`` (channels, H, W)."""
    n_channels, height, width = out.shape
    for channel in range(n_channels):
        for y in range(PADDING, height - PADDING):
            for x in range(PADDING):
                out[channel, y, x] = out[channel, y, PADDING]
                out[channel, y, width - 1 - x] = out[channel, y, width - 1 - PADDING]
        for y in range(PADDING):
            for x in range(width):
                out[channel, y, x] = out[channel, PADDING, x]
                out[channel, height - 1 - y, x] = out[channel, height - 1 - PADDING, x]


@kernel
def _halve(planes: Float32Array, sums: Float32Array, out: Float32Array) -> None:
    """Downsample the padded ``planes`` by 2, with a binomial filter, into the padded ``out``.

    Further channels of ``out`` receive the downsampled energies. ``sums`` is a buffer for one row
    of each channel, whose column 0 is column -1 of the image.
    """
    planes, sums, out = borrow((planes, sums, out))
    width = out.shape[2] - 2 * PADDING
    for row in range(out.shape[1] - 2 * PADDING):
        sums[:] = 0
        for tap, weight in enumerate(_HALVING_WEIGHTS):
            y = PADDING + 2 * row - 1 + tap
            for x in range(0, 2 * width + 2, LANES):
                for plane in range(len(planes)):
                    pixels = load_clipped(planes, (plane, y, x + PADDING - 1))
                    _add_to_row(sums, plane, x, pixels, weight)
                if len(out) > len(planes):
                    _add_energies(planes, y, x, weight, sums)
        for channel in range(len(out)):
            # Lanes past the end of a row spill into later rows, or into the bottom padding.
            for x in range(0, width, LANES):
                a, b = deinterleave(load(sums, (channel, 2 * x), _WINDOW_LANES), 2)
                c, d = deinterleave(load(sums, (channel, 2 * x + 2), _WINDOW_LANES), 2)
                values = (a + d) * _HALVING_WEIGHTS[0] + (b + c) * _HALVING_WEIGHTS[1]
                store(out, (channel, PADDING + row, PADDING + x), values)
    _replicate_edges(out)


def halve_feature_map(feature_map: Float32Array, energy_count: int = 0) -> Float32Array:
    """Downsample a padded map (channels, H, W) by 2, and append ``energy_count`` energies."""
    n_channels = len(feature_map) + energy_count
    height, width = ((side + 1) // 2 + PADDING for side in feature_map.shape[1:])
    sums = np.empty((n_channels, 2 * (width + LANES)), np.float32)
    out = np.empty((n_channels, height, width), np.float32)
    _halve(as_readonly_contiguous(feature_map), sums, out)
    return out


# The fields of `DescriptorGrid`. Numba dispatches faster on a plain tuple.
type DescriptorArrays = tuple[Float32Array, IntArray, IntArray]


class DescriptorGrid(NamedTuple):
    """The descriptors of one image. Descriptor ``i`` is ``values[origins[i] + offsets]``."""

    values: Float32Array
    origins: IntArray
    offsets: IntArray

    def gather_descriptors(self) -> Float32Array:
        """Return the descriptors as an array (n, d)."""
        return self.values[self.origins[:, None] + self.offsets]

    def select_descriptors(self, indices: IntArray | slice) -> DescriptorGrid:
        """Return the subset at ``indices``."""
        return self._replace(origins=as_readonly_contiguous(self.origins[indices]))


@functools.lru_cache(maxsize=64)
def _compute_offsets(shape: tuple[int, int, int], kind: str, has_chroma: bool) -> IntArray:
    """Return the offsets of a descriptor in a flattened feature map of ``shape``."""
    n_channels, height, width = shape
    spacing = 1 if kind == "pooled_energy" else 2
    patterns = [spacing * np.array(_CROSS)] * n_channels
    if kind == "pixels":
        patterns[0] = np.array(_DISK)
    elif has_chroma:  # With chroma blobs only at the center, RGB descriptors fit in three vectors.
        patterns[-1] = np.array(_CROSS[:1])
    offsets = [
        channel * height * width + pattern @ [width, 1] for channel, pattern in enumerate(patterns)
    ]
    return as_readonly_contiguous(np.concatenate(offsets))


class FeaturePyramid:
    """The feature maps of one image's planes (n, H, W), computed on demand."""

    def __init__(self, planes: Float32Array) -> None:
        self.shape = planes.shape[1], planes.shape[2]
        self._plane_count = len(planes)
        padding = [(0, 0), (PADDING, PADDING), (PADDING, PADDING)]
        # Entry 0 has the planes. Each other has those of its level, and the previous energies.
        self._levels = [np.pad(planes, padding, mode="edge")]

    def _compute_feature_map(self, kind: str, level: int) -> Float32Array:
        plane_count = self._plane_count
        source_level = level + (kind != "pixels")
        while len(self._levels) <= source_level:
            planes = self._levels[-1][:plane_count]
            self._levels.append(halve_feature_map(planes, LUMA_ENERGY_COUNT + (plane_count > 1)))
        feature_map = self._levels[source_level]
        if kind == "pixels":
            return feature_map[:plane_count]
        feature_map = halve_feature_map(feature_map) if kind != "energy" else feature_map.copy()
        energies = feature_map[plane_count:]
        energies += ENERGY_OFFSET
        np.sqrt(energies, out=energies)
        energies *= ENERGY_SCALE
        return feature_map

    def compute_descriptors(
        self, kind: str, level: int, stride: int, is_centered: bool
    ) -> tuple[DescriptorGrid, Shape]:
        """Return descriptors at every ``stride``-th cell of a feature map, and their grid's shape.

        A "pixels" descriptor is a disk of luma and a cross of chroma. The other kinds are a cross
        of every plane and energy.
        """
        feature_map = self._compute_feature_map(kind, level)
        if is_centered:
            feature_map = feature_map - np.median(feature_map, axis=(1, 2), keepdims=True)
        _, height, width = feature_map.shape
        rows = np.arange(PADDING, height - PADDING, stride)
        origins = rows[:, None] * width + np.arange(PADDING, width - PADDING, stride)
        descriptors = DescriptorGrid(
            as_readonly_contiguous(feature_map.ravel()),
            as_readonly_contiguous(origins.ravel()),
            _compute_offsets(feature_map.shape, kind, self._plane_count > 1),
        )
        return descriptors, origins.shape
