"""COCO JSON: tables of images, categories and annotations, or a list of detection results."""

from collections.abc import Iterable
from pathlib import Path

from skbof.datasets._annotations.records import (
    BoxRecord,
    Corners,
    ImageRecord,
    Label,
    apply_rotation,
    parse_flag,
    parse_number,
    parse_polygon,
    parse_score,
)
from skbof.datasets._annotations.text import (
    JsonObject,
    get_json_id,
    get_json_text,
    iterate_entries,
    read_json,
)

# The "info" of a file that save_annotations wrote.
SKBOF_INFO = {"description": "Written by skbof", "skbof_format": 1}
_RLE_MASK = "run-length encoded mask"


def _discard_segmentation(entry: JsonObject) -> JsonObject:
    """Drop the RLE data of ``entry``, and its polygons if it has a bbox, to reduce memory use."""
    if isinstance(entry.get("segmentation"), dict):
        entry["segmentation"] = _RLE_MASK
    elif "segmentation" in entry and entry.get("bbox"):
        entry["segmentation"] = None
    return entry


def read_coco_json(path: Path) -> object:
    """Parse a JSON file, without the segmentations that a box replaces."""
    return read_json(path, _discard_segmentation)


def _index_by_id(path: Path, content: JsonObject, name: str) -> dict[str, tuple[str, JsonObject]]:
    entries: dict[str, tuple[str, JsonObject]] = {}
    for location, entry in iterate_entries(path, name, content.get(name) or []):
        entry_id = get_json_id(entry, "id", location)
        if entries.setdefault(entry_id, (location, entry))[1] != entry:
            raise ValueError(f"{location}: the id {entry_id} is used twice.")
    return entries


def _has_release_0_2_layout(content: JsonObject) -> bool:
    """Return whether ``content`` has the key order of skbof 0.2.0, which wrote no marker."""
    annotation_keys = ["id", "image_id", "category_id", "bbox", "area", "iscrowd"]
    return (
        list(content) == ["info", "licenses", "categories", "images", "annotations"]
        and content["info"] == {}
        and all(
            list(image) == ["id", "file_name", "height", "width"]
            for image in content["images"] or []
        )
        and isinstance(content["annotations"], list)
        and all(
            isinstance(entry, dict)
            and list(entry) in (annotation_keys, [*annotation_keys, "score"])
            and isinstance(entry["area"], float)
            for entry in content["annotations"]
        )
    )


def convert_to_coco_bbox(xyxy: Corners) -> list[float]:
    """Return ``[x, y, width, height]``."""
    x0, y0, x1, y1 = xyxy
    return [x0, y0, x1 - x0, y1 - y0]


def _parse_box(entry: JsonObject, location: str) -> Corners:
    bbox = entry.get("bbox")
    polygons = entry.get("segmentation")
    if not bbox and polygons and isinstance(polygons, list):
        polygons = polygons if all(isinstance(item, list) for item in polygons) else [polygons]
        return parse_polygon([value for polygon in polygons for value in polygon], location)
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"{location}: bbox must be [x, y, width, height], but is {bbox!r:.50}.")
    x, y, width, height = [parse_number(value, "each entry of bbox", location) for value in bbox]
    xyxy = x, y, x + width, y + height
    # save_annotations adds the corners where x + width does not round to x1.
    if isinstance(corners := entry.get("skbof_xyxy"), list):
        exact_xyxy = parse_polygon(corners, location)
        xyxy = exact_xyxy if convert_to_coco_bbox(exact_xyxy) == bbox else xyxy
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return apply_rotation(xyxy, rotation, location)


class CocoDataset:
    """The images and categories of a COCO file, by id.

    Attributes
    ----------
    images, categories : dict
        The location and the JSON object of each entry.
    records : dict of ImageRecord
        They have no boxes until `read_annotations` or `read_results` is called.
    labels : dict
        The label of each category.
    """

    def __init__(self, path: Path, content: object) -> None:
        if not isinstance(content, dict) or "images" not in content:
            hint = " For a results list, pass its ground truth as reference=."
            raise ValueError(
                f'{path} is not a COCO file, which has "images" and "annotations".'
                + (hint if isinstance(content, list) else "")
            )
        self.path = path
        self.content = content
        self.images = _index_by_id(path, content, "images")
        self.categories = _index_by_id(path, content, "categories")
        info = content.get("info")
        has_marker = isinstance(info, dict) and "skbof_format" in info
        self._is_verbatim = has_marker or _has_release_0_2_layout(content)
        self.labels = {
            category_id: self._parse_label(entry, location, has_marker)
            for category_id, (location, entry) in self.categories.items()
        }
        self.records: dict[str, ImageRecord] = {}
        for image_id, (location, entry) in self.images.items():
            name = entry.get("file_name")
            if not (name and isinstance(name, str)):
                name = get_json_text(entry, "file_name", location)
            self.records[image_id] = ImageRecord(
                path, location, [name], entry.get("width"), entry.get("height")
            )

    def _parse_label(self, entry: JsonObject, location: str, has_marker: bool) -> Label:
        name = entry.get("name")
        if not (self._is_verbatim and isinstance(name, str)):
            return get_json_text(entry, "name", location)
        if not has_marker:
            return name.strip()
        number = entry.get("skbof_label")
        return number if isinstance(number, int | float) and str(number) == name else name

    def _add_boxes(
        self, entries: Iterable[tuple[str, JsonObject]], *, is_verbatim: bool = False
    ) -> None:
        entries = list(entries)
        # CVAT sets iscrowd on every brush mask, so it is ignored if a category has only RLE crowds.
        crowd_category_ids = {
            get_json_id(entry, "category_id", location)
            for location, entry in entries
            if entry.get("segmentation") != _RLE_MASK
            or not parse_flag(entry.get("iscrowd"), "iscrowd", location)
        }
        for location, entry in entries:
            image_id = get_json_id(entry, "image_id", location)
            category_id = get_json_id(entry, "category_id", location)
            if image_id not in self.records:
                raise ValueError(f"{location}: no image of {self.path} has the id {image_id}.")
            if category_id not in self.labels:
                raise ValueError(
                    f"{location}: no category of {self.path} has the id {category_id}."
                )
            crowd = parse_flag(entry.get("iscrowd"), "iscrowd", location)
            crowd = crowd and category_id in crowd_category_ids
            ignore = crowd or parse_flag(entry.get("ignore"), "ignore", location)
            if is_verbatim:
                crowd = crowd and bool(entry.get("skbof_crowd"))
            score = parse_score(entry.get("score"), location)
            xyxy = _parse_box(entry, location)
            box = BoxRecord(location, xyxy, self.labels[category_id], score, ignore, crowd)
            self.records[image_id].boxes.append(box)

    def read_annotations(self) -> list[ImageRecord]:
        """Return the image records in file order, with their ground-truth boxes."""
        if "annotations" not in self.content:
            raise ValueError(
                f'{self.path} has no "annotations", only {list(self.content)}. If its images have '
                'no objects, add "annotations": [].'
            )
        entries = iterate_entries(self.path, "annotations", self.content["annotations"])
        self._add_boxes(entries, is_verbatim=self._is_verbatim)
        for record in self.records.values():
            record.is_verbatim = self._is_verbatim
        return list(self.records.values())

    def read_results(self, results_path: Path) -> list[ImageRecord]:
        """Return the image records in file order, with the detections in ``results_path``."""
        results = read_coco_json(results_path)
        if not isinstance(results, list):
            raise ValueError(f"{results_path} is not a COCO results list. Omit reference=.")
        self._add_boxes(iterate_entries(results_path, "results", results))
        for record in self.records.values():
            record.keep_duplicates = True  # A repeated detection is a false positive.
        return list(self.records.values())
