"""The XML of dlib's imglab: one file for all images."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from skbof.boxes import DEFAULT_LABEL
from skbof.datasets._annotations.records import (
    BoxRecord,
    ImageRecord,
    parse_flag,
    parse_number,
    parse_score,
)
from skbof.datasets._annotations.text import get_child_text, get_location


def _decode_utf8(text: str) -> str:
    """Re-decode ``text`` as UTF-8: dlib writes raw bytes, but always declares ISO-8859-1."""
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


def _parse_box(box: Element) -> BoxRecord:
    location = get_location(box)
    keys = "left", "top", "width", "height"
    x, y, width, height = (parse_number(box.get(key), key, location) for key in keys)
    label = _decode_utf8(get_child_text(box, "label") or DEFAULT_LABEL)
    score = parse_score(box.get("detection_score"), location)
    ignore = parse_flag(box.get("ignore"), "ignore", location)
    return BoxRecord(location, (x, y, x + width, y + height), label, score, ignore)


def read_dlib(path: Path, root: Element) -> Iterator[ImageRecord]:
    """Yield a record for each <image> element of ``root``, in document order."""
    for image in root.iter("image"):
        name = _decode_utf8(image.get("file", ""))
        boxes = [_parse_box(box) for box in image.iter("box")]
        yield ImageRecord(
            path, get_location(image), [name], image.get("width"), image.get("height"), boxes
        )
