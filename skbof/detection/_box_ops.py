"""Operations on bounding boxes, which are arrays (k, 4) of (x0, y0, x1, y1)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from skbof._core.types import BoolArray, Float64Array, IntArray, NumericArray, Shape


@dataclass
class BoxTable:
    """Unvalidated boxes. A subclass adds fields, each an array with a row for each box."""

    boxes: Float64Array

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: IntArray | BoolArray) -> Self:
        return type(self)(*[column[index] for column in vars(self).values()])

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Concatenate the rows of one or more tables."""
        columns = zip(*(vars(table).values() for table in tables), strict=True)
        return cls(*map(np.concatenate, columns))


@dataclass
class ScoredBoxes(BoxTable):
    """Boxes with the scores that rank them."""

    scores: Float64Array


def compute_box_shapes(boxes: Float64Array) -> Float64Array:
    """Return the (height, width) of each box."""
    return (boxes[:, 2:] - boxes[:, :2])[:, ::-1]


def compute_box_heights(boxes: Float64Array) -> Float64Array:
    """Return the height of each box."""
    return compute_box_shapes(boxes)[:, 0]


def compute_box_areas(boxes: Float64Array) -> Float64Array:
    """Return the area of each box."""
    return compute_box_shapes(boxes).prod(axis=1)


def compute_box_sizes(boxes: Float64Array) -> Float64Array:
    """Return the size of each box, which is the square root of its area."""
    return np.sqrt(compute_box_areas(boxes))


def compute_box_centers(boxes: Float64Array) -> Float64Array:
    """Return the centre (x, y) of each box."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def make_boxes(centers: Float64Array, shapes: Float64Array) -> Float64Array:
    """Return the boxes with the given ``centers`` (x, y) and ``shapes`` (height, width)."""
    half_extents = shapes[..., ::-1] / 2
    return np.concatenate([centers - half_extents, centers + half_extents], axis=1)


def make_image_box(image_shape: Shape) -> Float64Array:
    """Return the box that covers a whole image, as an array (1, 4)."""
    height, width = image_shape
    return np.array([[0, 0, width, height]], np.float64)


def scale_boxes(boxes: Float64Array, factor: float) -> Float64Array:
    """Scale each box by ``factor`` about its centre."""
    return make_boxes(compute_box_centers(boxes), factor * compute_box_shapes(boxes))


def compute_pairwise_ioa(boxes: Float64Array, regions: Float64Array) -> Float64Array:
    """Return the intersection with each region over the box's area, as (boxes, regions)."""
    top_left = np.maximum(boxes[:, None, :2], regions[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], regions[:, 2:])
    intersections = np.maximum(bottom_right - top_left, 0).prod(axis=2)
    return intersections / compute_box_areas(boxes)[:, None]


def clip_boxes(boxes: Float64Array, image_shape: Shape) -> Float64Array:
    """Clip boxes to an image, keeping a width and a height of at least 1 pixel."""
    image_size = np.array(image_shape[::-1])
    top_left = boxes[:, :2].clip(0, image_size - 1)
    bottom_right = boxes[:, 2:].clip(top_left + 1, image_size)
    return np.hstack([top_left, bottom_right])


def encode_box_deltas(boxes: Float64Array, target_boxes: Float64Array) -> Float64Array:
    """Return the regression deltas (dx, dy, dh, dw) from ``boxes`` to ``target_boxes``.

    dx and dy are in widths and heights of the box. dh and dw are logarithms of scale factors.
    """
    shapes = compute_box_shapes(boxes)
    translations = compute_box_centers(target_boxes) - compute_box_centers(boxes)
    log_scales = np.log(compute_box_shapes(target_boxes) / shapes)
    return np.hstack([translations / shapes[:, ::-1], log_scales])


def apply_box_deltas(boxes: Float64Array, deltas: NumericArray) -> Float64Array:
    """Return the target boxes of ``deltas``. This is the inverse of `encode_box_deltas`."""
    shapes = compute_box_shapes(boxes)
    centers = compute_box_centers(boxes) + deltas[:, :2] * shapes[:, ::-1]
    return make_boxes(centers, shapes * np.exp(deltas[:, 2:]))
