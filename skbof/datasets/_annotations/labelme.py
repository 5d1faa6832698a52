"""LabelMe: a JSON file for each image."""

import math
from pathlib import Path

from skbof.datasets._annotations.records import (
    BoxRecord,
    Corners,
    ImageRecord,
    compute_bounding_box,
    convert_center_box,
    parse_flag,
    parse_number,
    parse_polygon,
    parse_score,
)
from skbof.datasets._annotations.text import JsonObject, get_json_text, iterate_entries


def _parse_shape(shape: JsonObject, shape_type: str, location: str) -> Corners:
    points = shape.get("points")
    if not isinstance(points, list) or not all(
        isinstance(point, list) and len(point) == 2 for point in points
    ):
        raise ValueError(f"{location}: points must be a list of [x, y], but is {points!r:.50}.")
    values = [parse_number(value, "each coordinate", location) for xy in points for value in xy]
    match shape_type:
        case "rectangle" | "polygon" | "mask" | "oriented_rectangle" | "rotation":
            return parse_polygon(values, location)
        case "circle" if len(points) == 2:  # The centre, and a point on the circumference.
            diameter = 2 * math.dist(values[:2], values[2:])
            return convert_center_box(values[0], values[1], diameter, diameter)
        case "point" | "points" | "line" | "linestrip":
            return 0, 0, 0, 0  # No area, so it is dropped with a warning.
    raise ValueError(
        f"{location}: shape_type {shape_type!r} with {len(points)} points is not supported. "
        "Convert it to a rectangle."
    )


def read_labelme(path: Path, content: JsonObject) -> ImageRecord:
    """Return the image record of ``content``, the parsed JSON of ``path``."""
    boxes: dict[object, BoxRecord] = {}
    for location, shape in iterate_entries(path, "shapes", content.get("shapes")):
        shape_type = str(shape.get("shape_type") or "polygon").strip().lower()
        label = get_json_text(shape, "label", location)
        xyxy = _parse_shape(shape, shape_type, location)
        # Polygons of one label and group are the visible parts of one object.
        is_part = shape_type == "polygon" and shape.get("group_id") not in (None, "")
        key = (label, str(shape["group_id"])) if is_part else location
        if key in boxes:
            xyxy = compute_bounding_box(boxes[key].xyxy + xyxy)
        score = parse_score(shape.get("score"), location)
        ignore = parse_flag(shape.get("difficult"), "difficult", location)
        boxes[key] = BoxRecord(location, xyxy, label, score, ignore)
    names = [content.get("imagepath"), path.stem]
    return ImageRecord(
        path,
        str(path),
        [name for name in names if name and isinstance(name, str)],
        content.get("imagewidth"),
        content.get("imageheight"),
        list(boxes.values()),
        is_sidecar=True,
    )
