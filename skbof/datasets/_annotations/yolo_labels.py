"""Matching of YOLO label files to images."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from skbof.datasets._annotations.file_names import fold_case, is_image_name, list_directory
from skbof.datasets._annotations.paths import PathResolver
from skbof.datasets._annotations.text import read_text
from skbof.datasets._listing import get_suffix

# A class and four numbers distinguish a label file from classes.txt, an image list or a note.
_LABEL_ROW = re.compile(r"^[ \t]*[\d.]+([ \t]+[-+.\deE]+){4}", re.MULTILINE)


def is_label_file(path: Path) -> bool:
    """Return whether a file has a row of a YOLO label file."""
    return (
        get_suffix(path.name) == ".txt"
        and os.path.isfile(path)
        and bool(_LABEL_ROW.search(read_text(path)))
    )


def _group_by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[fold_case(os.path.splitext(name)[0])].append(name)
    return groups


class LabelIndex:
    """Finds each image's label file, and the label files that belong to no image."""

    def __init__(self, resolver: PathResolver) -> None:
        self._resolver = resolver
        self._listings: dict[Path, tuple[dict[str, list[str]], dict[str, list[str]]]] = {}
        self._label_directories: dict[Path, list[Path]] = {}

    def get_label_directories(self, directory: Path) -> list[Path]:
        """Return ``directory`` with "labels" for its last "images", and then ``directory``."""
        if directory not in self._label_directories:
            self._label_directories[directory] = [directory]
            for ancestor in directory, *directory.parents:
                if ancestor.name.lower() == "images":
                    name = str("labels" / directory.relative_to(ancestor))
                    label_directory = self._resolver.resolve_literal_path(ancestor.parent, name)
                    self._label_directories[directory].insert(0, label_directory)
                    break
        return self._label_directories[directory]

    def _list_names(self, directory: Path) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Return a directory's images and its text files, each by case-folded stem."""
        if directory not in self._listings:
            names = [entry.name for entry in list_directory(directory) if not entry.is_dir()]
            self._listings[directory] = (
                _group_by_stem(filter(is_image_name, names)),
                _group_by_stem(name for name in names if get_suffix(name) == ".txt"),
            )
        return self._listings[directory]

    def find_label_file(self, image: Path) -> Path | None:
        """Return ``1.txt`` or ``1.jpg.txt`` for ``1.jpg``. The exact letter case has priority."""
        image_names = self._list_names(image.parent)[0].get(fold_case(image.stem), [])
        other_names = {key for name in image_names for key in (name, os.path.splitext(name)[0])}
        for directory in self.get_label_directories(image.parent):
            text_names = self._list_names(directory)[1]
            for key in image.name, image.stem:
                names = text_names.get(fold_case(key), [])
                matches = [name for name in names if name[:-4] == key] or [
                    name for name in names if name[:-4] not in other_names
                ]
                if len(matches) > 1:
                    raise ValueError(
                        f"The labels of {image} may be {directory / matches[0]} or {matches[1]}. "
                        "Remove one."
                    )
                if matches:
                    return directory / matches[0]
        return None

    def find_orphans(self, text_files: Iterable[Path], images: Collection[Path]) -> list[Path]:
        """Return the label files that match no image, in these images' directories or splits."""
        # An image list may share its directories with other splits, whose labels are not orphans.
        matched = {
            (label_directory, key)
            for directory in {image.parent for image in images}
            for label_directory in self.get_label_directories(directory)
            for stem, names in self._list_names(directory)[0].items()
            for key in (stem, *map(fold_case, names))
        }
        return sorted(
            file
            for file in text_files
            if (file.parent, fold_case(file.stem)) not in matched and is_label_file(file)
        )
