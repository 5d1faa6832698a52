"""The record types that the reader of every format returns, and parsers for their fields."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from skbof._core.checks import MAX_INTEGER

type Corners = tuple[float, float, float, float]
type Label = str | int | float

# Normalised coordinates exceed 1 where a box crosses the image's edge, but not by a whole image.
MAX_NORMALIZED_COORDINATE = 2
_MAX_NUMBER = MAX_INTEGER / 2  # A position plus a size is still a valid coordinate.
_SCALAR_TYPES = str, int, float
_FLAG_VALUES = {
    **dict.fromkeys(["1", "1.0", "true", "yes"], True),
    **dict.fromkeys(["0", "0.0", "false", "no", "", "none", "unspecified"], False),
}


class BoxRecord(NamedTuple):
    """One bounding box. ``location`` is its file and line or entry, for error messages."""

    location: str
    xyxy: Corners
    label: Label
    score: float | None = None
    ignore: bool = False
    crowd: bool = False


@dataclass(slots=True)
class ImageRecord:
    """The parsed annotations of one image, before path resolution."""

    annotation_path: Path
    location: str
    image_names: Sequence[str]  # Paths relative to the annotation file, in order of priority.
    width: object = None
    height: object = None
    boxes: list[BoxRecord] = field(default_factory=list)
    subset: str | None = None
    is_sidecar: bool = False  # The annotation file describes only this image.
    is_normalized: bool = False  # Coordinates are fractions of the image's size.
    is_verbatim: bool = False  # Written by save_annotations, so nothing is merged or corrected.
    keep_duplicates: bool = False


def parse_number(value: object, name: str, location: str) -> float:
    """Convert ``value``, a number or a string, to a finite float."""
    try:
        number = float(value) if isinstance(value, _SCALAR_TYPES) else math.nan
    except ValueError, OverflowError:
        number = math.nan
    if not -_MAX_NUMBER <= number <= _MAX_NUMBER:
        actual = "missing" if value is None else f"{value!r:.50}"
        raise ValueError(f"{location}: {name} must be a number such as 12 or 0.5, but is {actual}.")
    return number


def parse_score(value: object, location: str) -> float | None:
    """Return a confidence score, or None if it is missing."""
    return None if value in (None, "") else parse_number(value, "score", location)


def parse_flag(value: object, name: str, location: str) -> bool:
    """Return a boolean. A missing value is False."""
    if not value:
        return False
    flag = _FLAG_VALUES.get(str(value).strip().lower())
    if flag is None:
        raise ValueError(f"{location}: {name} must be 0 or 1, but is {value!r:.50}.")
    return flag


def parse_polygon(values: Sequence[object], location: str) -> Corners:
    """Return the bounding box of the vertices ``x, y, x, y, ...``."""
    if not values or len(values) % 2:
        raise ValueError(f"{location}: expected x and y for each point, got {len(values)} values.")
    return compute_bounding_box(
        [parse_number(value, "each coordinate", location) for value in values]
    )


def compute_bounding_box(coordinates: Sequence[float]) -> Corners:
    """Return the bounding box of the points ``x, y, x, y, ...``."""
    xs = coordinates[::2]
    ys = coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def apply_rotation(
    xyxy: Corners, rotation: object, location: str, *, is_ellipse: bool = False
) -> Corners:
    """Return the bounding box of a shape after CVAT's rotation, in degrees about its centre."""
    # A `rotation` without a digit, such as "left", is a user-defined attribute and not an angle.
    if not rotation or not any(map(str.isdigit, str(rotation))):
        return xyxy
    angle = math.radians(parse_number(rotation, "rotation", location) % 180)
    x0, y0, x1, y1 = xyxy
    if not angle or x1 <= x0 or y1 <= y0:
        return xyxy
    cos = abs(round(math.cos(angle), 15))  # Rounding makes 90 degrees exact.
    sin = math.sin(angle)
    combine = math.hypot if is_ellipse else lambda first, second: first + second
    width = combine((x1 - x0) * cos, (y1 - y0) * sin)
    height = combine((x1 - x0) * sin, (y1 - y0) * cos)
    return convert_center_box((x0 + x1) / 2, (y0 + y1) / 2, width, height)


def convert_center_box(x: float, y: float, width: float, height: float) -> Corners:
    """Return the corners of a box that is given by its centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
