"""PASCAL VOC: an XML file for each image."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element

from skbof.datasets._annotations.file_names import fold_case, split_path
from skbof.datasets._annotations.records import (
    BoxRecord,
    ImageRecord,
    apply_rotation,
    parse_flag,
    parse_number,
)
from skbof.datasets._annotations.subsets import select_files, select_subsets
from skbof.datasets._annotations.text import (
    get_child_text,
    get_location,
    read_lines,
    read_text,
    read_xml,
)

_COORDINATE = re.compile(r"[xy]m(?:in|ax)>\s*([-+.\d][^<]*)<")
_ROTATION_ATTRIBUTE = re.compile(r"name>\s*rotation\s*</[\w:]+>\s*<[\w:]*value>")
_IMAGE_SET_PATH = re.compile(r"[/\\]imagesets[/\\]main[/\\][^/\\]+\.txt$", re.I)
_CLASS_LIST_FLAG = re.compile(r"\s+-?[01]$")  # Per-class lists follow each name with 1, 0 or -1.


def _is_zero_based(xml_path: Path) -> bool:
    """Return whether ``xml_path`` has a coordinate below 1 or fractional, or a CVAT rotation.

    This scans the text without parsing it, because it covers the files of every subset.
    """
    text = read_text(xml_path).lower()
    for coordinate in _COORDINATE.findall(text):
        with contextlib.suppress(ValueError):  # The parser reports it, with its line.
            if float(coordinate) < 1 or float(coordinate) % 1:
                return True
    return bool(_ROTATION_ATTRIBUTE.search(text))


def _parse_coordinate(bndbox: Element, tag: str, object_location: str) -> float:
    elements = bndbox.findall(tag)
    if len(elements) > 1:
        raise ValueError(f"{get_location(elements[1])}: the box has a second <{tag}>. Remove one.")
    location = get_location(elements[0]) if elements else object_location
    return parse_number(get_child_text(bndbox, tag), f"<{tag}>", location)


def _parse_object(element: Element, origin: int) -> Iterator[BoxRecord]:
    location = get_location(element)
    labels = [(name.text or "").strip() for name in element.iterfind("name")]
    bndboxes = element.findall("bndbox")
    if not bndboxes:
        raise ValueError(f"{location}: the object has no <bndbox>. Add one, or remove the object.")
    if not labels or not all(labels):
        raise ValueError(f"{location}: the object has no <name>. Add the class name.")
    if len(set(labels)) == 1:
        labels = labels[:1] * len(bndboxes)
    if len(labels) != len(bndboxes):
        raise ValueError(f"{location}: the object has several names, {labels}. Keep one.")
    ignore = parse_flag(get_child_text(element, "difficult"), "<difficult>", location)
    attributes = {
        (get_child_text(attribute, "name") or "").lower(): get_child_text(attribute, "value")
        for attribute in element.iterfind("attributes/attribute")
    }
    for label, bndbox in zip(labels, bndboxes, strict=True):
        tags = "xmin", "ymin", "xmax", "ymax"
        xmin, ymin, xmax, ymax = (_parse_coordinate(bndbox, tag, location) for tag in tags)
        # 1-based bounds are inclusive. A box with equal bounds is treated as degenerate.
        offset = origin if xmin < xmax and ymin < ymax else 0
        xyxy = xmin - offset, ymin - offset, xmax, ymax
        xyxy = apply_rotation(xyxy, attributes.get("rotation"), location)
        yield BoxRecord(location, xyxy, label, ignore=ignore)


def _read_record(xml_path: Path, origin: int) -> ImageRecord:
    root = read_xml(xml_path)
    objects = list(root.iter("object"))
    known_boxes = {
        bndbox for parent in (*objects, *root.iter("part")) for bndbox in parent.findall("bndbox")
    }
    for bndbox in root.iter("bndbox"):
        if bndbox not in known_boxes:
            raise ValueError(f"{get_location(bndbox)}: <bndbox> must be a child of an <object>.")
    # Renaming a pair of files leaves <filename> stale, so the XML file's name has priority.
    names = [xml_path.stem]
    if file_name := get_child_text(root, "filename"):
        names += [file_name, os.path.splitext(file_name)[0]]
    return ImageRecord(
        xml_path,
        get_location(root),
        names,
        get_child_text(root, "size/width"),
        get_child_text(root, "size/height"),
        [box for element in objects for box in _parse_object(element, origin)],
        is_sidecar=True,
    )


def _find_image_sets(root: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the lists in ImageSets/Main by name, also if ``root`` is the Annotations directory."""
    if root.name.lower() == "annotations":
        files = [*files, *sorted(root.parent.glob("ImageSets/Main/*", case_sensitive=False))]
    image_sets = defaultdict(list)
    for file in files:
        if _IMAGE_SET_PATH.search(str(file)):
            image_sets[file.stem].append(file)
    return image_sets


def _read_image_set(list_path: Path, xml_paths: Sequence[Path]) -> Iterator[Path]:
    """Yield, for each line of ``list_path``, the XML path with the longest common suffix."""
    index = defaultdict(list)
    root_parts = list_path.parts[:-3]
    for xml_path in xml_paths:
        if xml_path.parts[: len(root_parts)] == root_parts:
            parts = [*xml_path.parts[len(root_parts) : -1], xml_path.stem]
            index["/" + "/".join(parts[1:])].append(xml_path)  # The literal path in Annotations.
            for start in range(len(parts)):
                index[fold_case("/".join(parts[start:]))].append(xml_path)
    for location, line in read_lines(list_path):
        names = (
            line,
            _CLASS_LIST_FLAG.sub("", line),
            line.removesuffix(PureWindowsPath(line).suffix),
        )
        keys = [
            key
            for parts in map(split_path, names)
            for key in (
                "/" + "/".join(parts),
                *(fold_case("/".join(parts[start:])) for start in range(len(parts))),
            )
        ]
        matches = next((index[key] for key in keys if key in index), [])
        if len(matches) != 1:
            raise ValueError(f"{location}: {line} needs one XML file, but has {len(matches)}.")
        yield matches[0]


def _has_several_splits(image_sets: dict[str, list[Path]]) -> bool:
    """Return whether the lists differ. The per-class lists of one split name the same images."""
    first_members = None
    for list_paths in image_sets.values():
        lines = (line for list_path in list_paths for _, line in read_lines(list_path))
        members = {_CLASS_LIST_FLAG.sub("", line) for line in lines}
        first_members = first_members or members
        if members and members != first_members:
            return True
    return False


def read_voc(
    root: Path, xml_paths: Sequence[Path], files: Sequence[Path], subsets: Sequence[str] | None
) -> list[ImageRecord]:
    """Return the image records, in the order of ``xml_paths`` or of the selected image sets."""
    origin = 0 if any(map(_is_zero_based, xml_paths)) else 1
    image_sets = _find_image_sets(root, files)
    if image_sets and (subsets is not None or _has_several_splits(image_sets)):
        subsets = subsets and [re.sub(r"(?i)\.txt$", "", subset) for subset in subsets]
        selected_paths = [
            xml_path
            for name in select_subsets(image_sets, subsets, root)
            for list_path in image_sets[name]
            for xml_path in _read_image_set(list_path, xml_paths)
        ]
    else:
        selected_paths = select_files(xml_paths, subsets, root)
    return [_read_record(xml_path, origin) for xml_path in dict.fromkeys(selected_paths)]


def read_voc_file(xml_path: Path) -> ImageRecord:
    """Return the image record of ``xml_path``."""
    return _read_record(xml_path, 0 if _is_zero_based(xml_path) else 1)
