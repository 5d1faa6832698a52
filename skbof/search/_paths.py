"""Resolution of an index's image paths after a change of working directory or file location."""

import os

import numpy as np
from numpy.typing import NDArray

type PathArray = NDArray[np.object_]  # Of strings, and None for an image without a path.


def get_working_directory() -> str:
    """Return the working directory, or "" if it has been deleted: absolute paths need none."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def resolve_paths(
    paths: PathArray,
    working_directory: str,
    saved_directory: str = "",
    loaded_directory: str = "",
) -> PathArray:
    """Return paths that name the same images from the current working directory.

    ``paths`` were valid in ``working_directory``. An index file was written to ``saved_directory``
    and is read from ``loaded_directory``. A directory is "" if it is unknown or does not apply.
    A path that is still valid is returned unchanged, and any other as an absolute path.
    """
    current_directory = get_working_directory()
    has_moved = saved_directory != loaded_directory
    if not has_moved and working_directory in ("", current_directory):
        return paths

    def resolve_path(path: str) -> str:
        original = os.path.join(working_directory, path)
        # Existing candidates are preferred in this order. The unchanged path comes last, because
        # the current directory may hold another image of the same name.
        candidates = [original, path]
        if has_moved:
            moved = _rebase_path(original, saved_directory, loaded_directory)
            # In a copied tree, a relative path resolves to the copy, an absolute one to the source.
            is_relative_to_known_directory = working_directory and not os.path.isabs(path)
            candidates.insert(0 if is_relative_to_known_directory else 1, moved)
        resolved = next(filter(os.path.exists, candidates), original)
        return path if resolved == os.path.join(current_directory, path) else resolved

    resolved_paths = [
        resolve_path(path) if path and (has_moved or not os.path.isabs(path)) else path
        for path in paths
    ]
    return np.array(resolved_paths, object)


def _rebase_path(path: str, source: str, destination: str) -> str:
    """Return ``path``, made relative to ``source`` and joined to ``destination``."""
    if not source:
        return os.path.join(destination, path)
    try:
        return os.path.normpath(os.path.join(destination, os.path.relpath(path, source)))
    except ValueError:  # Windows has no relative path between drives.
        return path
