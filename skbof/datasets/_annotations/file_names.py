"""Listing and comparison of file names, independent of the operating system."""

import contextlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from skbof.datasets._listing import IMAGE_SUFFIXES, get_suffix, list_visible_entries


def fold_case(name: str) -> str:
    """Return one key for all names that Windows or macOS treats as the same file."""
    return unicodedata.normalize("NFC", name).lower()


def split_path(name: str) -> list[str]:
    """Return the components of a path that has either kind of separator."""
    return [part for part in name.strip().replace("\\", "/").split("/") if part not in ("", ".")]


def split_words(name: str) -> list[str]:
    """Return the words of a file name, such as "instances" and "val2017"."""
    return re.findall(r"[^\W_]+", name)


def is_image_name(name: str) -> bool:
    """Return whether a file name has the extension of an image format."""
    return get_suffix(name) in IMAGE_SUFFIXES


def list_directory(directory: str | Path) -> list[os.DirEntry[str]]:
    """Return the visible entries of ``directory``, or [] if it is missing or unreadable."""
    with contextlib.suppress(OSError):
        return list_visible_entries(directory)
    return []


def list_files(directory: str | Path, ancestors: Collection[str] = ()) -> Iterator[str]:
    """Yield the files below a directory, without unreadable directories and symlink cycles."""
    if (real_path := os.path.realpath(directory)) not in ancestors:
        for entry in list_directory(directory):
            if entry.is_dir():
                yield from list_files(entry.path, {*ancestors, real_path})
            else:
                yield entry.path


def index_by_name(files: Iterable[str]) -> dict[str, list[str]]:
    """Index files by their case-folded name, and images also by that name without extension."""
    index = defaultdict(list)
    for file in files:
        name = fold_case(os.path.basename(file))
        index[name].append(file)
        stem, extension = os.path.splitext(name)
        if extension in IMAGE_SUFFIXES:
            index[stem].append(file)
    return dict(index)
