"""Serialisation of boxes as a COCO data set or as a COCO results list."""

import contextlib
import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from skbof._core.types import Shape
from skbof.boxes import DEFAULT_LABEL, Boxes
from skbof.datasets._annotations.coco import SKBOF_INFO, CocoDataset, convert_to_coco_bbox
from skbof.datasets._annotations.paths import PathResolver
from skbof.datasets._annotations.records import Corners, Label
from skbof.datasets._annotations.suffix_index import SuffixIndex
from skbof.datasets._annotations.text import JsonObject, get_json_id, iterate_entries
from skbof.datasets._annotations.validation import read_image_shape


def _encode_box(xyxy: Corners) -> JsonObject:
    x, y, width, height = bbox = convert_to_coco_bbox(xyxy)
    is_exact = (x + width, y + height) == (xyxy[2], xyxy[3])
    return {"bbox": bbox} if is_exact else {"bbox": bbox, "skbof_xyxy": xyxy}


def _encode_file_name(image_path: Path, directory: Path) -> str:
    path = image_path.parent.resolve() / image_path.name
    with contextlib.suppress(ValueError):  # `relpath` fails across Windows drives.
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()


def _encode_annotations(boxes: Boxes, category_ids: dict[Label, int]) -> Iterator[JsonObject]:
    for index, xyxy in enumerate(boxes.xyxy.tolist()):
        entry = {
            "category_id": category_ids[boxes.labels[index].item()],
            **_encode_box(xyxy),
            "area": (xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1]),
            # This is the only flag that makes pycocotools ignore a box.
            "iscrowd": int(boxes.ignore[index] or boxes.crowd[index]),
        }
        if boxes.crowd[index]:
            entry["skbof_crowd"] = 1
        if boxes.scores is not None:
            entry["score"] = float(boxes.scores[index])
        yield entry


def write_coco_dataset(
    file: IO[bytes],
    directory: Path,
    labels: Collection[Label],
    annotated_images: Iterable[tuple[Path, Shape, Boxes]],
) -> None:
    """Stream a COCO data set, with file names relative to ``directory``. No boxes are retained.

    Its ids count from 1, since 0 is "no match" in pycocotools.
    """
    sorted_labels = sorted(labels, key=lambda label: (isinstance(label, str), label))
    category_ids = {label: category_id for category_id, label in enumerate(sorted_labels, 1)}
    categories = [
        {"id": category_id, "name": str(label)}
        | ({} if isinstance(label, str) else {"skbof_label": label})
        for label, category_id in category_ids.items()
    ]
    header = json.dumps({"info": SKBOF_INFO, "licenses": [], "categories": categories})
    file.write(f'{header.removesuffix("}")}, "annotations": ['.encode())
    directory = directory.resolve()
    images = []
    annotation_id = 0
    for image_id, (image_path, (height, width), boxes) in enumerate(annotated_images, 1):
        file_name = _encode_file_name(image_path, directory)
        images.append({"id": image_id, "file_name": file_name, "height": height, "width": width})
        for entry in _encode_annotations(boxes, category_ids):
            separator = ", " if annotation_id else ""
            annotation_id += 1
            annotation = {"id": annotation_id, "image_id": image_id} | entry
            file.write(f"{separator}{json.dumps(annotation, allow_nan=False)}".encode())
    file.write(f'], "images": {json.dumps(images)}}}\n'.encode())


def _match_image_ids(reference: CocoDataset, image_paths: Sequence[Path]) -> list[object]:
    """Return the reference's id of each image."""
    records = list(reference.records.values())
    resolver = PathResolver(reference.path.parent)
    # Images that do not resolve relative to `reference` are matched against `image_paths`.
    given_paths = SuffixIndex(Path(), dict.fromkeys(map(str, image_paths)))
    ids_by_path = defaultdict(list)
    for image_id, path in zip(reference.records, resolver.find_images(records), strict=True):
        if path := path or resolver.find_image(reference.records[image_id], given_paths):
            ids_by_path[os.path.realpath(path)].append(image_id)
    image_ids = []
    for index, image_path in enumerate(image_paths):
        matches = ids_by_path[os.path.realpath(image_path)]
        if len(matches) != 1:
            raise ValueError(
                f"Image {index} ({image_path}) must match one image of reference={reference.path}, "
                f"but matches {len(matches)}. Pass the paths that load_annotations returns for it."
            )
        read_image_shape(str(image_path), reference.records[matches[0]])
        image_ids.append(reference.images[matches[0]][1]["id"])
    return image_ids


def _match_category_ids(reference: CocoDataset, labels: Collection[Label]) -> dict[Label, object]:
    """Return the reference's category id of each label."""
    annotations = reference.content.get("annotations") or []
    used_ids = {
        get_json_id(entry, "category_id", location)
        for location, entry in iterate_entries(reference.path, "annotations", annotations)
    } & set(reference.labels)
    ids_by_name = defaultdict(list)
    for category_id, label in reference.labels.items():
        ids_by_name[unicodedata.normalize("NFC", str(label))].append(category_id)
    category_ids = {}
    for label in labels:
        matches = ids_by_name.get(unicodedata.normalize("NFC", str(label)), [])
        if not matches and label == DEFAULT_LABEL and len(used_ids) == 1:
            matches = list(used_ids)
        # Roboflow adds an unused parent category, which may have the name of a class.
        matches = [match for match in matches if match in used_ids] or matches
        if len(matches) != 1:
            raise ValueError(
                f"The label {label!r} must name one category of reference={reference.path}, but "
                f"names {len(matches)}. Its categories are {list(ids_by_name)!r:.300}."
            )
        category_ids[label] = reference.categories[matches[0]][1]["id"]
    return category_ids


def encode_results(
    reference: CocoDataset, image_paths: Sequence[Path], boxes: Sequence[Boxes]
) -> list[JsonObject]:
    """Return a COCO results list with the image and category ids of ``reference``."""
    labels = dict.fromkeys(label for image_boxes in boxes for label in image_boxes.labels.tolist())
    category_ids = _match_category_ids(reference, labels)
    return [
        {"image_id": image_id, "category_id": category_ids[label], **_encode_box(xyxy)}
        | {"score": score}
        for image_id, image_boxes in zip(
            _match_image_ids(reference, image_paths), boxes, strict=True
        )
        if image_boxes.scores is not None
        for xyxy, label, score in zip(
            image_boxes.xyxy.tolist(),
            image_boxes.labels.tolist(),
            image_boxes.scores.tolist(),
            strict=True,
        )
    ]
