"""Detection of the format of a file or a directory, and dispatch to its reader."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from skbof.datasets._annotations.coco import CocoDataset, read_coco_json
from skbof.datasets._annotations.csv_table import find_header, read_csv
from skbof.datasets._annotations.cvat import read_cvat
from skbof.datasets._annotations.dlib import read_dlib
from skbof.datasets._annotations.file_names import split_words
from skbof.datasets._annotations.labelme import read_labelme
from skbof.datasets._annotations.records import ImageRecord
from skbof.datasets._annotations.subsets import (
    find_split_directory,
    find_split_name,
    select_files,
    select_items,
)
from skbof.datasets._annotations.text import read_json, read_text, read_xml
from skbof.datasets._annotations.voc import read_voc, read_voc_file
from skbof.datasets._annotations.yolo import read_yolo
from skbof.datasets._annotations.yolo_config import (
    infer_yolo_config,
    is_class_file,
    read_yolo_config,
)
from skbof.datasets._annotations.yolo_labels import is_label_file
from skbof.datasets._listing import walk_files

FORMAT_HINT = (
    "Pass the directory of a data set, or its file for COCO or LabelMe (.json), YOLO (.yaml, "
    ".data), PASCAL VOC, CVAT or dlib (.xml), or CSV."
)
_YOLO_CONFIG_SUFFIXES = ".yaml", ".yml", ".data"
_CSV_SUFFIXES = ".csv", ".tsv"
_XML_ROOT = re.compile(r"<!--.*?-->|<(?:[\w.-]+:)?([\w.-]+)", re.S)
_YOLO_SPLIT_KEY = re.compile(r"""\b(train|val|valid|validation|test)["']?\s*[:=]""", re.I)
_YOLO_CLASS_KEY = re.compile(r"""\b(names|nc|classes)["']?\s*[:=]""", re.I)
_JSON_KEY = re.compile(r'"(images|shapes)"\s*:\s*\[', re.I)


def _find_xml_root_tag(path: Path) -> str:
    """Return the root tag by a regex search. Without a match, `read_xml` raises the error."""
    tags = (match[1] for match in _XML_ROOT.finditer(read_text(path)) if match[1])
    return (next(tags, None) or read_xml(path).tag).lower()


def _detect_format(path: Path) -> str | None:
    """Return "labelme", "yolo" or "dataset" for an annotation file, or None for any other file."""
    suffix = path.suffix.lower()
    if suffix == ".json" and (match := _JSON_KEY.search(read_text(path))):
        return "labelme" if match[1].lower() == "shapes" else "dataset"
    if suffix in _YOLO_CONFIG_SUFFIXES:
        text = read_text(path)
        return "yolo" if _YOLO_SPLIT_KEY.search(text) and _YOLO_CLASS_KEY.search(text) else None
    if suffix == ".xml" and _find_xml_root_tag(path) in ("dataset", "annotations"):
        return "dataset"
    return "dataset" if suffix in _CSV_SUFFIXES and find_header(path, read_text(path)) else None


def _read_file(path: Path) -> Iterable[ImageRecord]:
    suffix = path.suffix.lower()
    if suffix == ".json":
        content = read_coco_json(path)
        if isinstance(content, dict) and "shapes" in content and "images" not in content:
            return [read_labelme(path, content)]
        return CocoDataset(path, content).read_annotations()
    if suffix in _CSV_SUFFIXES:
        return read_csv(path)
    if suffix == ".xml":
        match (root := read_xml(path)).tag:
            case "annotation":
                return [read_voc_file(path)]
            case "annotations":
                return read_cvat(path, root)
            case "dataset":
                return read_dlib(path, root)
    raise ValueError(f"{path} is not in a known format. {FORMAT_HINT}")


def _read_labelme_file(path: Path) -> ImageRecord:
    if not isinstance(content := read_json(path), dict):
        raise ValueError(f'{path} is not a LabelMe file, which is an object with "shapes".')
    return read_labelme(path, content)


def _make_ambiguity_error(root: Path, paths: Sequence[Path]) -> ValueError:
    names = ", ".join(str(path) for path in paths[:10])
    return ValueError(f"{root} has several sources of annotations: {names}. Pass one of them.")


def _read_dataset_files(
    root: Path, paths: Sequence[Path], subsets: Sequence[str] | None
) -> list[ImageRecord]:
    """Read the only file of a directory, or the file of each requested split."""
    names = [
        find_split_directory(path, root) or find_split_name(split_words(path.stem))
        for path in paths
    ]
    if len(paths) == 1:
        records = _read_file(paths[0])
        pairs = ((record.subset or names[0], record) for record in records)
        return select_items(pairs, subsets, paths[0])
    if None in names or len(set(names)) < len(names):
        raise _make_ambiguity_error(root, paths)
    selected_paths = select_items(zip(names, paths, strict=True), subsets, root)
    return [record for path in selected_paths for record in _read_file(path)]


def _read_directory(root: Path, subsets: Sequence[str] | None) -> list[ImageRecord]:
    files = [Path(entry.path) for entry, _ in walk_files(root)]
    xml_paths = [file for file in files if file.suffix.lower() == ".xml"]
    if voc_paths := [path for path in xml_paths if _find_xml_root_tag(path) == "annotation"]:
        return read_voc(root, voc_paths, files, subsets)
    formats = {file: file_format for file in files if (file_format := _detect_format(file))}
    if "yolo" not in formats.values() and (label_file := next(filter(is_label_file, files), None)):
        formats[label_file.parent] = "yolo labels"
    paths = list(formats)
    match sorted(set(formats.values())):
        case []:
            return []
        case ["dataset"]:
            return _read_dataset_files(root, paths, subsets)
        case ["labelme"]:
            return list(map(_read_labelme_file, select_files(paths, subsets, root)))
        case ["yolo"] if len(paths) == 1:
            return read_yolo(read_yolo_config(paths[0], subsets))
        case ["yolo labels"]:
            return read_yolo(infer_yolo_config(root, files, subsets))
    raise _make_ambiguity_error(root, paths)


def read_records(path: Path, subsets: Sequence[str] | None) -> tuple[list[ImageRecord], Path]:
    """Return the records of the requested subsets, and the root directory of the data set."""
    if path.is_dir():
        return _read_directory(path, subsets), path
    root = path.parent
    if path.suffix.lower() in _YOLO_CONFIG_SUFFIXES:
        return read_yolo(read_yolo_config(path, subsets)), root
    if is_class_file(path):
        root = root.parent if root.name.lower() == "labels" else root
        files = [Path(entry.path) for entry, _ in walk_files(root)]
        files = [file for file in files if file == path or not is_class_file(file)]
        return read_yolo(infer_yolo_config(root, files, subsets)), root
    pairs = ((record.subset, record) for record in _read_file(path))
    return select_items(pairs, subsets, path), root
