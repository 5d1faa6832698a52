"""CVAT for images: one XML file for all images."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from skbof.datasets._annotations.records import (
    BoxRecord,
    Corners,
    ImageRecord,
    apply_rotation,
    convert_center_box,
    parse_number,
    parse_polygon,
)
from skbof.datasets._annotations.text import get_location


def _parse_shape(shape: Element, location: str) -> Corners:
    def parse_attributes(*names: str) -> list[float]:
        return [parse_number(shape.get(name), name, location) for name in names]

    match shape.tag:
        case "box":
            x0, y0, x1, y1 = parse_attributes("xtl", "ytl", "xbr", "ybr")
            return apply_rotation((x0, y0, x1, y1), shape.get("rotation"), location)
        case "polygon":
            return parse_polygon(shape.get("points", "").replace(";", ",").split(","), location)
        case "ellipse":
            x, y, x_radius, y_radius = parse_attributes("cx", "cy", "rx", "ry")
            xyxy = convert_center_box(x, y, 2 * x_radius, 2 * y_radius)
            return apply_rotation(xyxy, shape.get("rotation"), location, is_ellipse=True)
        case "mask":
            x, y, width, height = parse_attributes("left", "top", "width", "height")
            return x, y, x + width, y + height
        case "points" | "polyline" | "skeleton":
            return 0, 0, 0, 0  # No area, so it is dropped with a warning.
    raise ValueError(f"{location}: <{shape.tag}> is not supported. Convert it to a <box>.")


def _parse_box(shape: Element) -> BoxRecord:
    location = get_location(shape)
    if not (label := shape.get("label")):
        raise ValueError(f"{location}: <{shape.tag}> has no label attribute. Add the class name.")
    return BoxRecord(location, _parse_shape(shape, location), label)


def read_cvat(path: Path, root: Element) -> Iterator[ImageRecord]:
    """Yield a record for each <image> element of ``root``, in document order."""
    if (track := root.find("track")) is not None:
        raise ValueError(
            f'{get_location(track)}: <track> has no image paths. Export as "CVAT for images".'
        )
    for image in root.iterfind("image"):
        subset = image.get("subset")
        name = image.get("name", "")
        yield ImageRecord(
            path,
            get_location(image),
            [f"{subset}/{name}" if subset else name],  # A project has a directory for each subset.
            image.get("width"),
            image.get("height"),
            [_parse_box(shape) for shape in image if shape.tag != "tag"],
            subset,
        )
