"""Validation of the ground-truth boxes and of the parameters that both detectors have."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from skbof._core.checks import is_auto
from skbof._core.types import BoolArray, Float64Array, IntArray
from skbof._images.batch import ImageBatch
from skbof._images.errors import format_image_name
from skbof.boxes import Boxes, as_boxes, raise_if_invalid_boxes
from skbof.detection._box_ops import clip_boxes, compute_box_shapes
from skbof.metrics import BoxesByImage, Label


def check_mirror(value: object) -> bool | None:
    """Return the ``mirror`` parameter as True or False, or None for "auto"."""
    if not (is_auto(value) or isinstance(value, bool | np.bool_)):
        raise ValueError(f"mirror must be 'auto', True or False, got {value!r}.")
    return None if is_auto(value) else bool(value)


def check_gt_boxes(
    images: ImageBatch, y: BoxesByImage, default_label: Label | None = None
) -> list[Boxes]:
    """Return the ground-truth boxes of each image, which must all intersect it.

    Plain arrays get ``default_label``. Boxes less than a pixel wide or high are dropped with one
    warning, unless that leaves no box.
    """
    entries = list(y) if np.iterable(y) and not isinstance(y, Boxes) else []
    if len(entries) != len(images):
        raise ValueError(
            f"y must be a list with a Boxes or an array (k, 4) for each of the {len(images)} "
            f"images, got {len(entries)} entries. Pass [] for an image without objects."
        )
    gt_boxes = []
    for index, (height, width) in enumerate(images.shapes):
        image_name = format_image_name(index, images.items[index])
        image_boxes = as_boxes(entries[index], image_name, label=default_label)
        xyxy = image_boxes.xyxy
        outside_mask = ((xyxy[:, 2:] <= 0) | (xyxy[:, :2] >= (width, height))).any(axis=1)
        outside_mask &= ~_is_subpixel(xyxy)
        message = f"lies outside the image, (0, 0, {width}, {height}). Pass (x0, y0, x1, y1)."
        raise_if_invalid_boxes(outside_mask, xyxy, image_name, message)
        gt_boxes.append(image_boxes)
    return _drop_subpixel_boxes(images, gt_boxes)


def _is_subpixel(boxes: Float64Array) -> BoolArray:
    return (compute_box_shapes(boxes) < 1).any(axis=1)


def _drop_subpixel_boxes(images: ImageBatch, gt_boxes: list[Boxes]) -> list[Boxes]:
    masks = [_is_subpixel(boxes.xyxy) for boxes in gt_boxes]
    image_index = next((index for index, mask in enumerate(masks) if mask.any()), None)
    if image_index is None:
        return gt_boxes
    name = format_image_name(image_index, images.items[image_index])
    if all(mask.all() for mask in masks):
        message = "is less than a pixel wide or high, as is every box. Pass coordinates in pixels."
        raise_if_invalid_boxes(masks[image_index], gt_boxes[image_index].xyxy, name, message)
    warnings.warn(
        f"Ignoring {sum(mask.sum() for mask in masks)} of {sum(map(len, masks))} boxes, which are "
        f"less than a pixel wide or high, such as box {masks[image_index].argmax()} of {name}.",
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )
    return [boxes[~mask] for boxes, mask in zip(gt_boxes, masks, strict=True)]


def select_positives(gt_boxes: Sequence[Boxes]) -> list[Boxes]:
    """Return each image's boxes that are not ignored. Raise ``ValueError`` if no image has any."""
    positives = [boxes[~boxes.ignore] for boxes in gt_boxes]
    if not any(map(len, positives)):
        raise ValueError(
            f"Training needs at least one box, but y has no boxes, or only ignored ones, for "
            f"images 0 to {len(gt_boxes) - 1}. Pass (x0, y0, x1, y1) for each object."
        )
    return positives


def select_positive_xyxy(gt_boxes: Sequence[Boxes]) -> list[Float64Array]:
    """Return the coordinates of the boxes that `select_positives` returns."""
    return [boxes.xyxy for boxes in select_positives(gt_boxes)]


def encode_labels(gt_boxes: list[Boxes], image_shapes: IntArray) -> tuple[np.ndarray, list[Boxes]]:
    """Return the sorted classes, and the boxes, clipped and labelled with class indices.

    A class that has only ignored boxes gets the index -1.
    """
    labels = {label for boxes in select_positives(gt_boxes) for label in boxes.labels.tolist()}
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(
            "y mixes numeric labels with string labels or unlabelled boxes. Use one label type."
        )
    class_indices = {label: index for index, label in enumerate(sorted(labels))}
    encoded_boxes = [
        Boxes(
            clip_boxes(boxes.xyxy, image_shape),
            np.array([class_indices.get(label, -1) for label in boxes.labels.tolist()], np.intp),
            ignore=boxes.ignore,
        )
        for boxes, image_shape in zip(gt_boxes, image_shapes, strict=True)
    ]
    return np.array([*class_indices]), encoded_boxes
