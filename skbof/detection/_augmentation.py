"""Flips and rotations, and the test of whether a flip preserves the class of an object."""

import cv2
import numpy as np

from skbof._core.types import Float32Array, NumericArray, Shape
from skbof.boxes import Boxes

MIN_ORIENTATION_AGREEMENT = 0.9  # The fraction of objects that must share one orientation.
ROTATION_COUNT = 4  # The multiples of 90 degrees.


def flip_image(image: NumericArray) -> NumericArray:
    """Flip an image (H, W, channels) horizontally."""
    return np.atleast_3d(cv2.flip(image, 1))


def flip_boxes(boxes: Boxes, image_width: int) -> Boxes:
    """Flip the boxes of an image horizontally."""
    xyxy = boxes.xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [image_width, 0, image_width, 0]
    return Boxes(xyxy, boxes.labels, ignore=boxes.ignore)


def rotate_image(image: NumericArray, rotation: int) -> NumericArray:
    """Rotate an image (H, W, channels) anticlockwise by ``rotation`` times 90 degrees."""
    return np.ascontiguousarray(np.rot90(image, rotation)) if rotation else image


def rotate_shape(image_shape: Shape, rotation: int) -> Shape:
    """Return the shape of an image after `rotate_image`."""
    height, width = image_shape
    return (width, height) if rotation % 2 else (height, width)


def rotate_boxes(boxes: Boxes, image_shape: Shape, rotation: int) -> Boxes:
    """Return the boxes of an image of ``image_shape`` after `rotate_image`."""
    for step in range(rotation):
        _, width = rotate_shape(image_shape, step)
        xyxy = boxes.xyxy[:, [1, 2, 3, 0]] * [1, -1, 1, -1] + [0, width, 0, width]
        boxes = Boxes(xyxy, boxes.labels, ignore=boxes.ignore)
    return boxes


def has_consistent_orientation(flip_pairs: Float32Array) -> bool:
    """Return whether the objects all differ from their horizontal flips in the same direction.

    ``flip_pairs`` is (objects, 2, features): the features of each object and of its flip. An object
    agrees if its difference has a non-negative dot product with the sum of the other differences.
    """
    differences = flip_pairs[:, 0] - flip_pairs[:, 1]
    dot_products = np.einsum("ij,ij->i", differences, differences.sum(axis=0) - differences)
    return bool(np.mean(dot_products >= 0) >= MIN_ORIENTATION_AGREEMENT)
