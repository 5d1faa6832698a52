"""The classes and splits of a YOLO data set: from YAML, Darknet's files or the directory layout."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from skbof.datasets._annotations.file_names import is_image_name
from skbof.datasets._annotations.paths import PathResolver
from skbof.datasets._annotations.records import parse_number
from skbof.datasets._annotations.subsets import (
    DEFAULT_SUBSET,
    find_split_directory,
    parse_split_name,
    select_subsets,
)
from skbof.datasets._annotations.text import read_lines, read_text
from skbof.datasets._annotations.yolo_labels import is_label_file
from skbof.datasets._listing import get_suffix

_NULL_VALUES: list[object] = ["", "~", "null", "Null", "NULL", "None", []]
_RESERVED_KEYS = "path", "names", "nc", "classes", "download", "kpt_shape", "backup"
_MAX_CLASS_COUNT = 1_000_000


class YoloConfig(NamedTuple):
    """The requested splits, each a list of directories, image lists and images."""

    path: Path
    root: Path
    splits: dict[str, list[Path]]
    class_names: dict[float, str] | None
    keypoint_value_count: int | None = None


def is_class_file(path: Path) -> bool:
    """Return whether ``path`` has the file name of a class list."""
    return (
        path.name.lower() in ("classes.txt", "_darknet.labels") or path.suffix.lower() == ".names"
    )


def _read_class_file(path: Path) -> dict[float, str]:
    names = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in names:
        raise ValueError(
            f"{path}, line {names.index('') + 1} is blank, so the class indices are ambiguous. "
            "Remove the line, or add a class name."
        )
    return dict(enumerate(names))


def _read_yaml(path: Path) -> dict[str, object]:
    import yaml

    class TextLoader(yaml.SafeLoader):
        """Loads every scalar as a string, so that class names such as `no` are not converted."""

        yaml_implicit_resolvers: ClassVar[dict[str, object]] = {
            "<": [("tag:yaml.org,2002:merge", re.compile("<<$"))]
        }

    try:
        content = yaml.load(read_text(path), TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    return content if isinstance(content, dict) else {}


def _read_darknet_data(path: Path) -> dict[str, object]:
    pairs = (line.partition("=") for _, line in read_lines(path))
    return {key.strip(): value.strip() for key, _, value in pairs}


def _resolve_config_entry(
    config_path: Path, bases: Sequence[Path], name: str, resolver: PathResolver
) -> Path:
    if path := resolver.find_directory(bases, name):
        return path
    raise FileNotFoundError(
        f"{config_path} names {name}, which does not exist. Correct it, or choose another subset."
    )


def _parse_class_names(
    path: Path, settings: dict[str, object], resolver: PathResolver
) -> dict[float, str] | None:
    names = settings.get("names")
    if names is None and "nc" in settings:
        class_count = parse_number(settings["nc"], "nc", str(path))
        names = list(map(str, range(min(int(class_count), _MAX_CLASS_COUNT))))
    if names is None:
        return None
    if isinstance(names, str) and get_suffix(names):
        return _read_class_file(_resolve_config_entry(path, [path.parent], names, resolver))
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ValueError(f"{path}: names must list the classes, or map each index to its class.")
    return {
        parse_number(key, "each key of names", str(path)): name.strip()
        for key, name in names.items()
    }


def _parse_keypoint_value_count(path: Path, shape: object) -> int | None:
    if shape is None:
        return None
    if not isinstance(shape, list) or len(shape) != 2:
        raise ValueError(
            f"{path}: kpt_shape must be [keypoints, dimensions], but is {shape!r:.50}."
        )
    return int(math.prod(parse_number(value, "kpt_shape", str(path)) for value in shape))


def _get_entries(path: Path, settings: dict[str, object], split: str) -> list[str]:
    value = settings[split]
    entries = value if isinstance(value, list) else [value]
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError(f"{path}: {split} must be a directory, a file or a list of these.")
    return list(map(str, entries))


def read_yolo_config(path: Path, subsets: Sequence[str] | None) -> YoloConfig:
    """Read a YAML file or Darknet's ``obj.data``."""
    content = _read_darknet_data(path) if get_suffix(path.name) == ".data" else _read_yaml(path)
    settings = {
        str(key).strip().lower(): value
        for key, value in content.items()
        if value not in _NULL_VALUES
    }
    requested = {subset.lower() for subset in subsets or ()}.difference(_RESERVED_KEYS)
    entries = {
        key: _get_entries(path, settings, key)
        for key in settings
        if parse_split_name(key) or key in requested
    }
    if not entries:
        raise ValueError(f"{path} names no split. Add one, such as train: images/train.")
    if subsets is None and len(set(map(tuple, entries.values()))) == 1:
        subsets = list(entries)[:1]  # All splits are the same images.
    resolver = PathResolver(path.parent)
    bases = [path.parent]
    # The "path" setting is often an absolute path on another host.
    if isinstance(configured_root := settings.get("path"), str):
        bases.insert(0, resolver.resolve_literal_path(path.parent, configured_root))
    splits = {
        split: [_resolve_config_entry(path, bases, entry, resolver) for entry in entries[split]]
        for split in select_subsets(entries, subsets, path)
    }
    return YoloConfig(
        path,
        bases[0] if os.path.isdir(bases[0]) else path.parent,
        splits,
        _parse_class_names(path, settings, resolver),
        _parse_keypoint_value_count(path, settings.get("kpt_shape")),
    )


def infer_yolo_config(
    root: Path, files: Sequence[Path], subsets: Sequence[str] | None
) -> YoloConfig:
    """Derive the classes and splits of a directory that has no configuration file."""
    class_names = None
    class_files = list(filter(is_class_file, files))
    for class_file in class_files:
        class_names = class_names or _read_class_file(class_file)
        if class_names != _read_class_file(class_file):
            raise ValueError(f"{class_files[0]} and {class_file} list different classes. Keep one.")
    text_files = [file for file in files if get_suffix(file.name) == ".txt"]
    splits = defaultdict(list)
    for file in text_files:
        if file.parent == root and parse_split_name(file.stem) and not is_label_file(file):
            splits[file.stem].append(file)
    if not splits:
        label_directories = {file.parent for file in text_files if is_label_file(file)}
        # Other images, such as plots, must not become background images.
        for file in files:
            if is_image_name(file.name) and (
                "images" in map(str.lower, file.parts[len(root.parts) : -1])
                or file.parent in label_directories
            ):
                splits[find_split_directory(file, root) or DEFAULT_SUBSET].append(file)
    selected = {split: splits[split] for split in select_subsets(splits, subsets, root)}
    return YoloConfig(root, root, selected, class_names)
