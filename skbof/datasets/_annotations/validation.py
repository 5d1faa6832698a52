"""Validation of records against their images, and conversion to `Boxes`."""

import os
import unicodedata
import warnings
from collections.abc import Sequence

from skbof._core.types import Shape
from skbof._images.errors import ImageError
from skbof._images.io.sources import open_image
from skbof.boxes import Boxes
from skbof.datasets._annotations.records import (
    MAX_NORMALIZED_COORDINATE,
    BoxRecord,
    ImageRecord,
    parse_number,
)


def warn_caller(message: str) -> None:
    """Issue a warning that is attributed to the first stack frame outside this package."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(os.path.dirname(__file__),))


def read_image_shape(path: str, record: ImageRecord) -> Shape:
    """Return the shape of the upright image, which must match the size in ``record``."""
    try:
        shape = open_image(path).shape
    except ImageError as error:
        message = f"{error.message} It is named in {record.location}."
        raise type(error)(message, None, path) from error.__cause__
    height = parse_number(record.height or 0, "height", record.location)
    width = parse_number(record.width or 0, "width", record.location)
    if height not in (0, shape[0]) or width not in (0, shape[1]):
        is_transposed = (width, height) == shape
        cause = "rotated, as by its EXIF tag," if is_transposed else "resized or replaced"
        raise ValueError(
            f"{record.location} states width {width:g} and height {height:g}, but the upright "
            f"image {path} has width {shape[1]} and height {shape[0]}. If it was {cause} after the "
            "boxes were drawn, convert them; otherwise correct the size."
        )
    return shape


def _raise_if_normalized(boxes: Sequence[BoxRecord], shape: Shape) -> None:
    if (
        all(abs(value) <= MAX_NORMALIZED_COORDINATE for box in boxes for value in box.xyxy)
        and any(value % 1 for box in boxes for value in box.xyxy)
        and max(shape) > 2 * MAX_NORMALIZED_COORDINATE
    ):
        raise ValueError(
            f"{boxes[0].location}: the coordinates are normalised to 0 to 1, but this format is in "
            f"pixels. Multiply x by the image's width, {shape[1]}, and y by its height, {shape[0]}."
        )


def _validate_box(box: BoxRecord, record: ImageRecord, shape: Shape) -> BoxRecord | None:
    """Return a box in pixels, or None if it has no area."""
    height, width = shape
    x0, y0, x1, y1 = box.xyxy
    if x1 < x0 or y1 < y0:
        raise ValueError(
            f"{box.location}: the box has a negative width or height. Check whether the "
            "coordinates are (x0, y0, x1, y1) or (x, y, width, height)."
        )
    if x1 == x0 or y1 == y0:
        return None
    if record.is_verbatim:
        return box
    if record.is_normalized:
        x0, y0, x1, y1 = x0 * width, y0 * height, x1 * width, y1 * height
    # A detection outside the image is a false positive, not an annotation error.
    if box.score is None and (x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0):
        raise ValueError(
            f"{box.location}: the box ({x0:g}, {y0:g}, {x1:g}, {y1:g}) is wholly outside its "
            f"image, which has width {width} and height {height}. Correct or remove it."
        )
    label = box.label
    if isinstance(label, str):
        if "\N{REPLACEMENT CHARACTER}" in label:
            raise ValueError(
                f"{box.location}: the class {label!r} has invalid bytes. Save its file as UTF-8."
            )
        label = unicodedata.normalize("NFC", label)  # macOS decomposes accented letters.
    return BoxRecord(box.location, (x0, y0, x1, y1), label, box.score, box.ignore, box.crowd)


def _convert_boxes(boxes: Sequence[BoxRecord], has_scores: bool) -> Boxes:
    if not boxes:
        return Boxes([], scores=[] if has_scores else None)
    _, xyxy, labels, scores, ignore, crowd = zip(*boxes, strict=True)
    return Boxes(xyxy, labels, None if None in scores else scores, ignore, crowd)


def raise_if_conflicting(first: ImageRecord, second: ImageRecord, path: str) -> None:
    """Raise if two records resolve to ``path``, unless they are duplicate entries."""
    if first is not second and (first.is_sidecar or first.image_names != second.image_names):
        raise ValueError(
            f"{first.location} and {second.location} both describe {path}. Remove one, or add the "
            "image that is missing."
        )


def build_boxes(
    records: Sequence[ImageRecord], paths: Sequence[str], *, has_scores: bool = False
) -> tuple[list[str], list[Boxes]]:
    """Return the path and the boxes of each image, with repeated images and boxes merged."""
    images: dict[str | int, tuple[str, ImageRecord, list[BoxRecord]]] = {}
    degenerate_locations = []
    for index, (record, path) in enumerate(zip(records, paths, strict=True)):
        key = index if record.is_verbatim else path
        _, first_record, image_boxes = images.setdefault(key, (path, record, []))
        raise_if_conflicting(first_record, record, path)
        shape = read_image_shape(path, record)
        valid_boxes = []
        for box in record.boxes:
            if valid_box := _validate_box(box, record, shape):
                valid_boxes.append(valid_box)
            else:
                degenerate_locations.append(box.location)
        if not (record.is_normalized or record.is_verbatim):
            _raise_if_normalized(valid_boxes, shape)
        image_boxes.extend(valid_boxes)
        has_scores = has_scores or any(box.score is not None for box in valid_boxes)
    if degenerate_locations:
        warn_caller(
            f"Dropped {len(degenerate_locations)} boxes that have no area, the first in "
            f"{degenerate_locations[0]}."
        )
    boxes = []
    for _, record, image_boxes in images.values():
        if not (record.is_verbatim or record.keep_duplicates):
            image_boxes = list({box[1:]: box for box in image_boxes}.values())
        boxes.append(_convert_boxes(image_boxes, has_scores))
    return [path for path, _, _ in images.values()], boxes
