"""Resolution of the paths in annotation files, by one rule for every format.

A path resolves to its literal location, or else to the unique file of the data set that has the
longest suffix in common with it.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from skbof._images.errors import MissingImageError
from skbof.datasets._annotations.file_names import (
    fold_case,
    index_by_name,
    is_image_name,
    list_directory,
    list_files,
    split_path,
    split_words,
)
from skbof.datasets._annotations.records import ImageRecord
from skbof.datasets._annotations.subsets import find_split_name, parse_split_name
from skbof.datasets._annotations.suffix_index import SuffixIndex, filter_with_fallback
from skbof.datasets._listing import get_suffix

_ANNOTATION_DIRECTORY = re.compile(r"ann(s|ot\w*)?|labels?|xmls?|jsons?")


class PathResolver:
    """Resolves paths within the data set at ``root``, ignoring case and separator style."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._index = SuffixIndex(root, list_files(root))
        self._listings: dict[str, dict[str, list[str]]] = {}

    def _list_matches(self, directory: str, name: str) -> list[str]:
        if directory not in self._listings:
            entries = list_directory(directory)
            self._listings[directory] = index_by_name(entry.path for entry in entries)
        return self._listings[directory].get(fold_case(name), [])

    def resolve_literal_path(self, directory: Path, name: str) -> Path:
        """Return the literal location of ``name`` relative to ``directory``. It may not exist."""
        if ".." not in name and os.path.exists(directory / name):
            return directory / name
        for part in Path(name.strip().replace("\\", "/")).parts:
            if part == "..":
                directory = Path(os.path.realpath(directory)).parent
            elif os.path.exists(directory / part):
                directory /= part
            else:
                paths = map(Path, self._list_matches(str(directory), part))
                matches = [path for path in paths if fold_case(path.name) == fold_case(part)]
                if len(matches) > 1:
                    raise ValueError(f"{name} may be {matches[0]} or {matches[1]}. Rename one.")
                directory = matches[0] if matches else directory / part
        return directory

    def find_directory(self, bases: Sequence[Path], name: str) -> Path | None:
        """Return the directory or file of a split: at its literal location, or else by suffix."""
        for base in bases:
            if os.path.exists(path := self.resolve_literal_path(base, name)):
                return path
        parts = split_path(fold_case(name))
        for start in range(len(parts)):
            # test/images is never train/images, nor the images directory of all splits.
            if start and parse_split_name(parts[start - 1]) and not find_split_name(parts[start:]):
                break
            suffix = parts[start:]
            for base in bases:
                if ".." not in suffix and os.path.exists(
                    path := self.resolve_literal_path(base, "/".join(suffix))
                ):
                    return path
            matches = [
                path
                for path, path_parts in self._directories.items()
                if path_parts[-len(suffix) :] == suffix
                and not find_split_name(path_parts[: -len(suffix)])
            ]
            if len(matches) > 1:
                raise ValueError(f"{name} may be {matches[0]} or {matches[1]}. Use the full path.")
            if matches:
                return matches[0]
        return None

    @cached_property
    def _directories(self) -> dict[Path, list[str]]:
        """The image directories and their ancestors, with their case-folded components."""
        files = filter(is_image_name, list_files(self.root))
        leaves = [Path(leaf).relative_to(self.root) for leaf in set(map(os.path.dirname, files))]
        paths = sorted({path for leaf in leaves for path in (leaf, *leaf.parents)})
        return {self.root / path: split_path(fold_case(path.as_posix())) for path in paths}

    def _find_literal_candidates(self, name: str, record: ImageRecord) -> Collection[str]:
        directory = os.path.dirname(record.annotation_path)
        if "/" in name or "\\" in name or name != name.strip():
            directory, name = os.path.split(self.resolve_literal_path(Path(directory), name))
        if os.path.isfile(path := os.path.join(directory, name)):
            return [path]
        return list(filter(os.path.isfile, self._list_matches(directory, name)))

    def find_image(self, record: ImageRecord, index: SuffixIndex | None = None) -> str | None:
        """Return the path of a record's image, or None. Raise ``ValueError`` if it is ambiguous."""
        for name in record.image_names:
            candidates = self._find_literal_candidates(name, record)
            if candidates := candidates or (index or self._index).find_candidates(name, record):
                return _select_candidate(candidates, name, record)
        return None

    def find_images(self, records: Sequence[ImageRecord]) -> list[str | None]:
        """Return each record's image path. If none is under ``root``, search its parent."""
        paths = [self.find_image(record) for record in records]
        if any(paths) or not any(record.annotation_path.parent == self.root for record in records):
            return paths
        directory = self.root.resolve()
        index = SuffixIndex(directory.parent, _list_sibling_files(directory, records))
        return [self.find_image(record, index) for record in records]

    def resolve_images(self, records: Sequence[ImageRecord]) -> list[str]:
        """Return each record's image path. Raise ``MissingImageError`` if one does not exist."""
        paths = self.find_images(records)
        if None in paths:
            record = records[paths.index(None)]
            raise MissingImageError(
                f"is not an existing file, at that path or elsewhere in {self.root}. It is named "
                f"in {record.location}. Add the image, or remove its annotations.",
                path=record.image_names[0],
            )
        return list(filter(None, paths))


def _select_candidate(candidates: Collection[str], name: str, record: ImageRecord) -> str:
    """Return the candidate with the exact letter case and the stated extension."""
    if len(candidates) > 1:
        suffix = split_path(name)[-1]
        file_names = {fold_case(part) for n in record.image_names for part in split_path(n)[-1:]}
        candidates = filter_with_fallback(
            candidates, lambda file: suffix in (Path(file).name, Path(file).stem)
        )
        candidates = filter_with_fallback(
            candidates, lambda file: fold_case(Path(file).name) in file_names
        )
        candidates = {os.path.realpath(file): file for file in sorted(candidates)}.values()
    first, *others = sorted(candidates)
    if others:
        raise ValueError(
            f"{record.location}: the image {name} is ambiguous: it may be {first} or {others[0]}. "
            "Specify its directory, or move the annotation file to the image directory."
        )
    return first


def _list_sibling_files(directory: Path, records: Sequence[ImageRecord]) -> Iterator[str]:
    """Yield the files of the parent directory, and of the siblings that belong to the data set.

    The parent may contain unrelated data, so a sibling is searched only if its name matches the
    annotations. A directory with a file per image may also pair with a sibling of any name, if that
    has no annotation files, and an image of the same name for each.
    """
    annotation_path = records[0].annotation_path
    related_names = {part for record in records for part in split_path(record.image_names[0])[:-1]}
    related_names.update(split_words(annotation_path.stem))
    related_names = set(map(fold_case, related_names))
    annotation_stems = {fold_case(record.annotation_path.stem) for record in records}
    for sibling in list_directory(directory.parent):
        name = fold_case(sibling.name)
        if not sibling.is_dir():
            yield sibling.path
        elif (
            _ANNOTATION_DIRECTORY.fullmatch(fold_case(directory.name))
            or name in related_names
            or name in ("images", "data")
        ):
            yield from list_files(sibling.path)
        else:
            files = [entry.path for entry in list_directory(sibling.path) if entry.is_file()]
            has_annotations = get_suffix(annotation_path.name) in map(get_suffix, files)
            file_stems = {fold_case(Path(file).stem) for file in files}
            if annotation_stems <= file_stems and not has_annotations:
                yield from files
