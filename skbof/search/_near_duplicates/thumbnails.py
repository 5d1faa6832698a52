"""Pixel data for verification: a stored thumbnail of about 20 kB, or a decoded raster."""

import functools
import hashlib
from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.samples import Samples
from skbof._core.types import (
    BoolArray,
    Float32Array,
    Float64Array,
    ImageStack,
    IntArray,
    NumericArray,
    Shape,
)
from skbof._extractor import ImageChunk
from skbof._images.batch import ImageBatch
from skbof._images.channels import is_multichannel
from skbof._images.masks import resize_mask
from skbof._images.outliers import clip_outlier_pixels
from skbof._images.resize import resize

THUMBNAIL_PIXEL_COUNT = 200**2
JPEG_QUALITY = 92
COLOR_GRID_SHAPE = 4, 4
UNIFORM_TOLERANCE = 10  # Largest deviation within a uniform region, in levels from 0 to 255.
# Beside an edge, JPEG's ringing reaches a quarter of its step, within a block of 8 pixels.
RINGING_WINDOW = np.ones((13, 13), np.uint8)
RINGING_DIVISOR = 4


class Raster(NamedTuple):
    """RGB pixels (height, width, 3) from 0 to 255, and the mask of missing data."""

    pixels: NumericArray
    mask: BoolArray | None


class Thumbnail(NamedTuple):
    """A compressed low-resolution version of an image, and statistics of its pixels.

    Coordinates are normalised: x and y are 0 and 1 at the edges of the image.
    """

    jpeg: NumericArray
    mask_png: NumericArray | None
    image_shape: Shape  # Of the image as given.
    color_grid: Float32Array  # (48,): mean colours of a grid, divided by their maximum.
    content_hull: Float64Array  # (k, 2): the convex hull, excluding a uniform border.
    has_color: bool
    is_multichannel: bool  # If so, the three channels of `jpeg` are means of the image's.
    digest: bytes  # Of the decoded pixels, which for a large JPEG have a reduced resolution.


def limit_shape(shape: Shape, max_pixel_count: float) -> Shape:
    """Return ``shape`` scaled down to about ``max_pixel_count`` pixels, if it has more."""
    scale = min((max_pixel_count / (shape[0] * shape[1])) ** 0.5, 1)
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


def compute_digest(pixels: NumericArray, mask: BoolArray | None) -> bytes:
    """Hash the values of an image (height, width, channels). Grey equals RGB of equal channels."""
    # A sample of the pixels rules out grey for most colour images.
    if pixels.shape[2] == 3 and not any(map(_measure_chroma, [pixels[::16, ::16], pixels])):
        pixels = pixels[..., :1]
    if mask is not None:
        pixels = np.where(mask[..., None], np.nan, pixels)
    elif pixels.dtype != np.uint8:
        integers = pixels.clip(0, 255).astype(np.uint8)
        pixels = integers if np.array_equal(integers, pixels) else pixels
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float64)
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest() + repr(pixels.shape).encode()


def read_digests(images: Samples) -> list[bytes]:
    """Decode the images at full resolution, and return the digest of each."""
    batch = ImageBatch(images, None)

    def hash_stack(indices: slice, stack: ImageStack) -> list[bytes]:
        masks = _list_masks(batch.get_mask(indices), len(stack))
        return list(map(compute_digest, stack, masks, strict=True))

    return [digest for digests in batch.map(hash_stack, 1) for digest in digests]


def read_rasters(images: Samples, max_pixel_count: int) -> list[Raster]:
    """Decode the images. A JPEG may be reduced, to no fewer than ``max_pixel_count`` pixels."""
    batch = ImageBatch(images)
    shapes: IntArray = np.array([limit_shape(shape, max_pixel_count) for shape in batch.shapes])

    def convert_stack(indices: slice, stack: ImageStack) -> list[Raster]:
        masks = _list_masks(batch.get_mask(indices), len(stack))
        return list(map(Raster, _convert_to_rgb(_scale_to_uint8_range(stack)), masks, strict=True))

    return [
        raster
        for rasters in batch.map(convert_stack, 1, target_shapes=shapes)
        for raster in rasters
    ]


def make_thumbnails(chunk: ImageChunk) -> list[Thumbnail]:
    """Return the thumbnail of each image of ``chunk``."""
    shape = limit_shape(chunk.stack.shape[1:3], THUMBNAIL_PIXEL_COUNT)
    stack = _convert_to_rgb(resize(_scale_to_uint8_range(chunk.stack), shape))
    grids = resize(stack, COLOR_GRID_SHAPE).reshape(len(stack), -1).astype(np.float32)
    thumbnails = []
    for i, mask in enumerate(_list_masks(chunk.original_mask, len(stack))):
        bgr = cv2.cvtColor(cv2.convertScaleAbs(stack[i]), cv2.COLOR_RGB2BGR)
        mask_png = None
        if mask is not None:
            mask_png = cv2.imencode(".png", resize_mask(mask[None], shape)[0].view(np.uint8))[1]
        thumbnail = Thumbnail(
            jpeg=cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1],
            mask_png=mask_png,
            image_shape=chunk.original_shape,
            color_grid=grids[i] / (grids[i].max() or 1),
            content_hull=_find_content_hull(bgr),
            has_color=_measure_chroma(bgr) > UNIFORM_TOLERANCE,
            is_multichannel=is_multichannel(chunk.stack.shape[3]),
            digest=compute_digest(chunk.stack[i], mask),
        )
        thumbnails.append(thumbnail)
    return thumbnails


def decode_thumbnail(thumbnail: Thumbnail) -> Raster:
    """Return the pixels and the mask of a thumbnail."""
    pixels = np.asarray(cv2.imdecode(thumbnail.jpeg, cv2.IMREAD_COLOR_RGB))
    if thumbnail.mask_png is None:
        return Raster(pixels, None)
    return Raster(pixels, np.array(cv2.imdecode(thumbnail.mask_png, cv2.IMREAD_GRAYSCALE), bool))


def _measure_chroma(pixels: NumericArray) -> float:
    """Return the largest difference between adjacent channels of an image (height, width, 3)."""
    first, second, third = cv2.split(pixels)
    return max(cv2.norm(first, second, cv2.NORM_INF), cv2.norm(second, third, cv2.NORM_INF))


def _list_masks(masks: BoolArray | None, image_count: int) -> list[BoolArray | None]:
    return [None] * image_count if masks is None else [m if m.any() else None for m in masks]


def _scale_to_uint8_range(stack: ImageStack) -> ImageStack:
    """Map the range of each image to 0 to 255, unless the dtype is uint8."""
    if stack.dtype == np.uint8:
        return stack
    stack, minima, maxima = clip_outlier_pixels(stack)
    ranges = np.where(maxima > minima, maxima - minima, 1)
    scaled = (stack - minima[:, None, None, None]) * (255 / ranges[:, None, None, None])
    return scaled.astype(np.float32)


def _convert_to_rgb(stack: ImageStack) -> ImageStack:
    """Repeat the channels of a stack that has under 3, or average adjacent ones if it has more."""
    channel_count = stack.shape[3]
    if channel_count == 3:
        return stack
    if channel_count < 3:
        return np.stack([stack[..., i % channel_count] for i in range(3)], axis=3)
    bands = np.array_split(stack, 3, axis=3)
    return np.stack([band.mean(axis=3, dtype=np.float32) for band in bands], axis=3)


def _find_content_hull(pixels: NumericArray) -> Float64Array:
    """Return the convex hull of the pixels that differ from the first corner, or from the last."""
    hulls = []
    planes = cv2.split(pixels)
    for color in pixels[0, 0], pixels[-1, -1]:
        differences = functools.reduce(
            np.maximum,
            (cv2.absdiff(p, np.full_like(p, c)) for p, c in zip(planes, color, strict=True)),
        )
        ringing = cv2.dilate(differences, RINGING_WINDOW) // RINGING_DIVISOR
        is_content = (differences > UNIFORM_TOLERANCE) & (differences > ringing)
        rows = np.flatnonzero(is_content.any(axis=1))
        if not len(rows):
            return np.empty((0, 2))
        lefts = is_content[rows].argmax(axis=1)
        rights = pixels.shape[1] - 1 - is_content[rows, ::-1].argmax(axis=1)
        points = np.column_stack([np.r_[lefts, rights], np.r_[rows, rows]]).astype(np.int32)
        hulls.append(cv2.convexHull(points))
    # The outermost pixels map to 0 and 1, so the hull of an image without a border is its frame.
    last_pixel = np.maximum(np.subtract(pixels.shape[1::-1], 1), 1)
    return np.asarray(min(hulls, key=cv2.contourArea)[:, 0] / last_pixel)
