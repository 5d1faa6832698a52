"""Discovery of the classes and the splits of a data set, from the names of its directories."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from skbof._core.types import FilePath
from skbof.datasets._directories import SPLIT_NAME_PATTERN, are_split_names, list_images
from skbof.datasets._listing import make_absolute_path


class ImageEntry(NamedTuple):
    """An image file. ``label`` and ``split`` are None if no directory names them."""

    path: str
    label: str | None
    split: str | None


def discover_layout(directory: FilePath) -> list[ImageEntry]:
    """List the images of a flat directory, of class directories, or of either under splits.

    A directory that is the only entry with images, as an extracted archive often is, is neither a
    class nor a level of the layout. Images in unsupported formats are included.
    """
    root = make_absolute_path(directory)
    paths = list_images(root, include_unsupported=True)
    parents_by_path = {path: Path(path).parts[len(root.parts) : -1] for path in paths}
    depth = 0
    while True:
        names = {_get_name(parents, depth) for parents in parents_by_path.values()}
        if splits := _find_splits(names):
            break
        if len(names) != 1 or None in names:
            return [
                ImageEntry(path, _get_name(parents, depth), None)
                for path, parents in parents_by_path.items()
            ]
        depth += 1
    entries = []
    skipped_paths = []
    for path, parents in parents_by_path.items():
        if split := splits.get(_get_name(parents, depth)):
            entries.append(ImageEntry(path, _get_name(parents, depth + 1), split))
        else:
            skipped_paths.append(path)
    if skipped_paths:
        warnings.warn(
            f"Skipped {len(skipped_paths)} images that are in none of the splits "
            f"{sorted(splits.values())}, such as {skipped_paths[0]}.",
            stacklevel=2,
        )
    return entries


def _get_name(parents: tuple[str, ...], depth: int) -> str | None:
    return parents[depth] if depth < len(parents) else None


def _find_splits(names: Collection[str | None]) -> dict[str | None, str]:
    """Map the directory names that are splits to the same without a prefix, such as "seg_".

    Beside other entries there must be two splits, because a single "train" is then a class.
    """
    matches = {
        name: match
        for name in names
        if name and (match := SPLIT_NAME_PATTERN.fullmatch(name.lower()))
    }
    if not are_split_names(matches) or len(matches) == 1 < len(names):
        return {}
    return {name: name[match.end("prefix") :] for name, match in matches.items()}
