"""Lookup of the file whose path has the longest suffix in common with a stated path."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from pathlib import Path

from skbof.datasets._annotations.file_names import (
    fold_case,
    index_by_name,
    is_image_name,
    split_path,
    split_words,
)
from skbof.datasets._annotations.records import ImageRecord
from skbof.datasets._annotations.subsets import find_split_name, parse_split_name

_IMAGE_DIRECTORY = re.compile(r"image|img|^data$")
_MASK_DIRECTORY = re.compile(r"segmentation(class|object)\w*|masks?|trimaps")


def filter_with_fallback(
    candidates: Collection[str], predicate: Callable[[str], object]
) -> Collection[str]:
    """Return the candidates that satisfy ``predicate``, or all of them if none does."""
    return list(filter(predicate, candidates)) or candidates


class SuffixIndex:
    """Files below ``root``, indexed by the suffixes of their paths. ``files`` is read lazily."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._prefix = os.path.join(root, "")
        self._files = files
        self._groups: dict[str, dict[str | tuple[str, ...], set[str]]] = {}

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        return index_by_name(self._files)

    @cached_property
    def _image_directories(self) -> dict[str, set[str]]:
        """The directories that contain images, by case-folded name."""
        files = (file for group in self._files_by_name.values() for file in group)
        directories = defaultdict(set)
        for directory in {os.path.dirname(file) for file in files if is_image_name(file)}:
            directories[fold_case(os.path.basename(directory))].add(directory)
        return directories

    def _get_directory_names(self, file: str) -> list[str]:
        return split_path(fold_case(file.removeprefix(self._prefix)))[:-1]

    def _get_groups(self, name: str) -> dict[str | tuple[str, ...], set[str]]:
        """Return the files of one name by each suffix of their directory, and by each component."""
        if name not in self._groups:
            groups = self._groups.setdefault(name, {})
            for file in self._files_by_name.get(name, ()):
                parts = self._get_directory_names(file)
                for part in parts:
                    groups.setdefault(part, set()).add(file)
                for start in range(len(parts) + 1):
                    groups.setdefault(tuple(parts[start:]), set()).add(file)
        return self._groups[name]

    def find_candidates(self, name: str, record: ImageRecord) -> Collection[str]:
        """Return the files that have the longest suffix in common with ``name``."""
        *parts, file_name = split_path(fold_case(name)) or [""]
        if record.is_sidecar and name == record.annotation_path.stem:
            parts = self._get_directory_names(str(record.annotation_path))
        groups = self._get_groups(file_name)
        for start in range(len(parts) + 1):
            if matches := groups.get(tuple(parts[start:])):
                candidates = [
                    file
                    for file in self._filter_by_context(matches, groups, record)
                    if not self._is_name_collision(file, parts[start - 1] if start else "", record)
                ]
                if candidates:
                    return self._prefer_image_directories(candidates, record)
        return []

    def _filter_by_context(
        self, matches: set[str], groups: dict[str | tuple[str, ...], set[str]], record: ImageRecord
    ) -> set[str]:
        """Keep the matches whose directory names also occur in ``record.annotation_path``.

        So ``instances_val.json`` selects ``val/1.jpg``, and ``day/xml/1.xml`` ``day/img/1.jpg``.
        """
        if len(matches) == 1:
            return matches
        stem = fold_case(record.annotation_path.stem)
        words = [word for word in split_words(stem) if not _IMAGE_DIRECTORY.search(word)]
        names = {stem, *words, *self._get_directory_names(str(record.annotation_path))}
        file_sets = [groups[name] for name in names if name in groups]
        # Smallest first, so that the time does not depend on the number of files of one name.
        common = set.intersection(*sorted([matches, *file_sets], key=len))
        return common or matches & set().union(*file_sets) or matches

    def _is_name_collision(self, file: str, unmatched_directory: str, record: ImageRecord) -> bool:
        """Return whether ``file`` is a name collision, and not the image of ``record``."""
        directory_names = self._get_directory_names(file)
        if record.is_sidecar and (
            (directory_names and _MASK_DIRECTORY.fullmatch(directory_names[-1]))
            or os.path.exists(os.path.splitext(file)[0] + record.annotation_path.suffix)
        ):
            return True
        if not unmatched_directory or unmatched_directory in directory_names:
            return False
        expected_split = parse_split_name(unmatched_directory)
        actual_split = parse_split_name(find_split_name(directory_names) or "")
        if expected_split and actual_split:
            return expected_split not in actual_split and actual_split not in expected_split
        # The data set has the stated directory, so the image is missing from it.
        directories = self._image_directories.get(unmatched_directory, set())
        return not directories <= {str(record.annotation_path.parent)}

    def _prefer_image_directories(self, files: list[str], record: ImageRecord) -> Collection[str]:
        """Prefer ``images/`` to ``previews/``, but not to ``test_images/``."""
        if len(files) == 1:
            return files
        words = set(split_words(fold_case(record.annotation_path.stem)))

        def is_in_image_directory(file: str) -> bool:
            return any(
                _IMAGE_DIRECTORY.search(name) or words.intersection(split_words(name))
                for name in self._get_directory_names(file)
            )

        return filter_with_fallback(files, is_in_image_directory)
