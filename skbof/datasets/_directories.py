"""Loaders for directories of images, with or without one subdirectory per class."""

import os
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skbof._core.checks import check_bool
from skbof._core.types import FilePath
from skbof.datasets._listing import (
    IMAGE_SUFFIXES,
    DirectoryListing,
    get_suffix,
    list_visible_entries,
    make_absolute_path,
    warn_unrecognized_files,
)

SPLIT_NAME_PATTERN = re.compile(
    r"(?P<prefix>.*[-_ ]|)(?P<split>train|test|val|dev|eval|holdout|pred)"
    r"(ing|id|idate|idation|uation|ict|iction)?[-_ ]?(set|data|dataset|images|split|\d+)?"
)


def list_images(path: FilePath, *, include_unsupported: bool = False) -> np.ndarray:
    """List the image files in a directory, recursively.

    Files are selected as in `load_image_folder`, and no pixels are decoded.

    Parameters
    ----------
    path : str or path-like
        The directory.
    include_unsupported : bool, default=False
        Also list images in unsupported formats, such as HEIC, which otherwise raise an error.
        `check_images` then reports each of them.

    Returns
    -------
    paths : ndarray of str
        Sorted absolute paths, which estimators accept as ``X``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from skbof.datasets import list_images
    >>> with tempfile.TemporaryDirectory() as root:
    ...     for name in "b.png", "a.jpg", "a.xml", "a.jpg.bak":
    ...         pathlib.Path(root, name).touch()
    ...     [pathlib.Path(path).name for path in list_images(root)]
    ['a.jpg', 'b.png']
    """
    include_unsupported = check_bool("include_unsupported", include_unsupported)
    listing = DirectoryListing(make_absolute_path(path), include_unsupported=include_unsupported)
    warn_unrecognized_files(listing.unrecognized_paths)
    return np.array(sorted(listing.image_paths), object)


def are_split_names(names: Collection[str]) -> bool:
    """Return whether ``names`` are splits, such as "train" and "val2017", not "freight_train"."""
    matches = [match for name in names if (match := SPLIT_NAME_PATTERN.fullmatch(name.lower()))]
    prefixes = {match["prefix"] for match in matches}
    splits = {match["split"] for match in matches}
    if len(matches) < len(names) or len(prefixes) > 1:
        return False
    return len(splits) > 1 or (len(names) == 1 and prefixes == {""})


def _raise_if_split_names(root: Path, names: list[str]) -> None:
    if are_split_names(names):
        training_name = next((name for name in names if "train" in name.lower()), min(names))
        raise ValueError(
            f"The subdirectories of {root} are named for splits of a data set, not for classes: "
            f"{names}. Pass one of them as path, such as {root / training_name}. If they are "
            f"classes, pass classes={names}."
        )


def _warn_if_nested_classes(class_directory: Path, image_paths: list[str]) -> None:
    """Warn if the images of the only class are in several subdirectories."""
    subdirectories = sorted({Path(path).parent for path in image_paths} - {class_directory})
    if len(subdirectories) > 1:
        warnings.warn(
            f"All images are of one class, {class_directory.name!r}. If its subdirectories, such "
            f"as {subdirectories[0]}, are the classes, pass {os.path.commonpath(subdirectories)} "
            "instead.",
            stacklevel=3,
        )


def _warn_if_unlabeled_images(root: Path, entries: list[os.DirEntry[str]]) -> None:
    """Warn if any of ``entries``, the children of ``root``, is an image file."""
    names = [
        entry.name
        for entry in entries
        if get_suffix(entry.name) in IMAGE_SUFFIXES and entry.is_file()
    ]
    if names:
        warnings.warn(
            f"{len(names)} images in {root} are in no class directory, such as {names[0]}. They "
            "are skipped.",
            stacklevel=3,
        )


def _check_classes(classes: Iterable[str]) -> list[str]:
    is_sequence = np.iterable(classes) and not isinstance(classes, str | bytes | set | frozenset)
    names = [str(name) for name in classes] if is_sequence else []
    if not names or len(set(names)) < len(names):
        raise ValueError(f"classes must be a list of unique directory names, but is {classes!r}.")
    return names


def load_image_folder(
    path: FilePath, *, classes: Iterable[str] | None = None, return_X_y: bool = False
) -> Bunch | tuple[np.ndarray, np.ndarray]:
    """Load an image classification data set from a directory with one subdirectory per class.

    No pixels are decoded, because estimators accept paths. Hidden files, system directories,
    backups and sidecar files such as ``.xml`` are skipped, and one warning counts any other
    non-image files. An image in an unsupported format, such as HEIC, raises an error.

    Parameters
    ----------
    path : str or path-like
        The root directory. Each class directory is searched recursively.
    classes : list of str, default=None
        The subdirectories to load, in order. The default is all of them, sorted, except those that
        contain files but no images. An empty or missing one keeps its index, with a warning.
    return_X_y : bool, default=False
        Return the paths and the class name of each, instead of a Bunch.

    Returns
    -------
    dataset : Bunch
        ``data`` is an array of absolute paths, sorted by class and name. ``target`` contains
        indices into ``target_names``, the names of the subdirectories.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> from skbof.datasets import load_image_folder
    >>> with tempfile.TemporaryDirectory() as root:
    ...     for name in "cat", "dog":
    ...         pathlib.Path(root, name).mkdir()
    ...         Image.new("L", (8, 8)).save(f"{root}/{name}/1.png")
    ...     paths, y = load_image_folder(root, return_X_y=True)
    >>> y.tolist()
    ['cat', 'dog']
    """
    root = make_absolute_path(path)
    entries = list_visible_entries(root)
    directories = {entry.name: entry.path for entry in entries if entry.is_dir()}
    class_names = list(directories) if classes is None else _check_classes(classes)
    ancestors = [os.path.realpath(root)]
    listings = {
        name: DirectoryListing(directories[name], ancestors)
        for name in class_names
        if name in directories
    }
    paths_by_class = {
        name: listing.image_paths for name, listing in listings.items() if listing.image_paths
    }
    if not paths_by_class:
        restriction = "" if classes is None else f" among {class_names}"
        raise ValueError(
            f"{root} has no subdirectories with images{restriction}. Create one subdirectory per "
            "class, or use list_images for unlabeled images."
        )
    if classes is None:
        _raise_if_split_names(root, list(paths_by_class))
        if len(paths_by_class) == 1:
            [(class_name, image_paths)] = paths_by_class.items()
            _warn_if_nested_classes(root / class_name, image_paths)
        class_names = [
            name for name in class_names if name in paths_by_class or not listings[name].file_count
        ]
        _warn_if_unlabeled_images(root, entries)
    if empty_classes := [name for name in class_names if name not in paths_by_class]:
        warnings.warn(
            f"The directories of these classes in {root} are empty or missing: {empty_classes}. "
            "They keep their indices in target_names.",
            stacklevel=2,
        )
    warn_unrecognized_files(
        [file for listing in listings.values() for file in listing.unrecognized_paths]
    )

    data = np.array([file for files in paths_by_class.values() for file in files], object)
    class_sizes = [len(paths_by_class.get(name, ())) for name in class_names]
    target = np.arange(len(class_names)).repeat(class_sizes)
    target_names = np.array(class_names)
    if return_X_y:
        return data, target_names[target]
    return Bunch(data=data, target=target, target_names=target_names)
