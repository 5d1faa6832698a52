"""Resampling of two images onto one pixel grid.

A transform is a 3×3 affine matrix from the normalised coordinates of the first image of a pair to
those of the second.
"""

from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.types import BoolArray, Float32Array, Float64Array, NumericArray, Shape
from skbof._images.resize import resize
from skbof.search._near_duplicates.thumbnails import Raster

FRAME = as_readonly_contiguous([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64)
SUBPIXEL_BITS = 4  # Of the vertices that OpenCV rasterises.


class AlignedPair(NamedTuple):
    """Two images on a grid that spans the bounding box of their overlap."""

    planes: Float32Array  # (2, 3, height, width)
    missing: BoolArray  # (2, height, width): outside the image, or masked.
    grid_transforms: (
        Float64Array  # (2, 3, 3): from grid pixels to the normalised coordinates of each.
    )


def make_pixel_transform(shape: Shape) -> Float64Array:
    """Return the matrix from normalised coordinates to the pixels of an image of ``shape``."""
    return np.array([[shape[1], 0, -0.5], [0, shape[0], -0.5], [0, 0, 1]])


def invert_transform(transform: Float64Array) -> Float64Array:
    """Return the inverse matrix."""
    return np.asarray(np.linalg.inv(transform), np.float64)


def transform_points(points: Float64Array, transform: Float64Array) -> Float64Array:
    """Apply an affine matrix to points (k, 2)."""
    return points @ transform[:2, :2].T + transform[:2, 2]


def rasterize_polygon(vertices: Float64Array, shape: Shape) -> BoolArray:
    """Return the mask of the pixels inside a convex polygon (k, 2), given in pixels."""
    mask = np.zeros(shape, np.uint8)
    if len(vertices):
        fixed_point = np.rint(vertices * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillConvexPoly(mask, fixed_point, 1, shift=SUBPIXEL_BITS)
    return mask.view(bool)


def dilate_mask(mask: BoolArray, radius: int) -> BoolArray:
    """Dilate a mask by a square of side ``2 * radius + 1``."""
    square = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
    return np.asarray(cv2.dilate(mask.view(np.uint8), square)).view(bool)


@kernel
def _warp_bilinear(
    image: NumericArray, matrix: Float64Array, planes: Float32Array, outside: BoolArray
) -> None:
    """Sample ``image`` (H, W, 3) into ``planes`` (3, h, w), where ``matrix`` maps their pixels.

    ``outside`` (h, w) marks the samples beyond the image, which repeat its edge. This replaces
    ``cv2.warpAffine``, which starts its own threads.
    """
    last_y = image.shape[0] - 1
    last_x = image.shape[1] - 1
    for row in range(planes.shape[1]):
        for column in range(planes.shape[2]):
            x = matrix[0, 0] * column + matrix[0, 1] * row + matrix[0, 2]
            y = matrix[1, 0] * column + matrix[1, 1] * row + matrix[1, 2]
            outside[row, column] = (min(x, y) < -0.5) | (max(x - last_x, y - last_y) > 0.5)
            x, y = min(max(x, 0), last_x), min(max(y, 0), last_y)
            left, top = np.uint32(x), np.uint32(y)
            right, bottom = np.uint32(min(left + 1, last_x)), np.uint32(min(top + 1, last_y))
            u, v = np.float32(x - left), np.float32(y - top)
            for channel in range(3):
                upper = np.float32(image[top, left, channel])
                upper += u * (np.float32(image[top, right, channel]) - upper)
                lower = np.float32(image[bottom, left, channel])
                lower += u * (np.float32(image[bottom, right, channel]) - lower)
                planes[channel, row, column] = upper + v * (lower - upper)


def _warp_raster(
    raster: Raster,
    grid_transform: Float64Array,
    antialias: bool,
    planes: Float32Array,
    missing: BoolArray,
) -> None:
    """Resample a raster into ``planes``. ``antialias`` first scales it down to the grid."""
    shape = raster.pixels.shape[:2]
    height, width = shape
    if antialias:
        grid_lengths = np.hypot(*invert_transform(grid_transform)[:2, :2])
        height, width = np.rint(np.minimum(shape, grid_lengths[::-1])).clip(1).astype(int).tolist()
    pixels = resize(raster.pixels[None], (height, width))[0]
    matrix = make_pixel_transform((height, width)) @ grid_transform
    if (height, width) == missing.shape and np.abs(matrix - np.eye(3)).max() < 1e-9:
        planes[:] = cv2.split(pixels)
        missing[:] = False
    else:
        _warp_bilinear(
            as_readonly_contiguous(pixels), as_readonly_contiguous(matrix), planes, missing
        )
    if raster.mask is not None:
        mask_planes = np.empty_like(planes)
        mask_raster = Raster(np.dstack([raster.mask.view(np.uint8)] * 3), None)
        _warp_raster(mask_raster, grid_transform, antialias, mask_planes, missing)
        missing |= mask_planes[0] > 0


def align_rasters(
    first: Raster,
    second: Raster,
    transform: Float64Array,
    max_pixel_count: int,
    *,
    antialias: bool = True,
) -> AlignedPair:
    """Resample two overlapping images at the lower of their resolutions along each axis.

    The grid has the pixels of the image with the lower resolution, which is therefore not
    interpolated, unless the grid must be scaled down to ``max_pixel_count``.
    """
    if abs(np.linalg.det(transform)) * second.pixels.size < 0.99 * first.pixels.size:
        inverse = invert_transform(transform)
        swapped = align_rasters(second, first, inverse, max_pixel_count, antialias=antialias)
        return AlignedPair._make(array[::-1] for array in swapped)
    corners = transform_points(FRAME, invert_transform(transform))
    start = corners.min(axis=0).clip(0, 1)
    stop = corners.max(axis=0).clip(0, 1)
    second_lengths = np.hypot(*(make_pixel_transform(second.pixels.shape[:2]) @ transform)[:2, :2])
    lengths = np.minimum(first.pixels.shape[1::-1], second_lengths)
    lengths *= min(np.sqrt(max_pixel_count / max(np.prod(lengths * (stop - start)), 1)), 1)
    # With integer lengths and offsets, the grid's pixels coincide with those of `first`.
    lengths = np.rint(lengths).clip(1)
    offset = np.rint(start * lengths)
    grid_width, grid_height = (np.rint(stop * lengths) - offset).clip(1).astype(int)
    grid_transform = invert_transform(make_pixel_transform(tuple(lengths[::-1])))
    grid_transform[:2, 2] += offset / lengths
    pair = AlignedPair(
        np.empty((2, 3, grid_height, grid_width), np.float32),
        np.empty((2, grid_height, grid_width), bool),
        np.array([grid_transform, transform @ grid_transform]),
    )
    for i, raster in enumerate([first, second]):
        _warp_raster(raster, pair.grid_transforms[i], antialias, pair.planes[i], pair.missing[i])
    return pair
