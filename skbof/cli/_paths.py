"""Validation of input and output paths, before any long work."""

import os
from collections.abc import Iterable
from pathlib import Path

from skbof._core.files import raise_if_input_file
from skbof._core.types import FilePath
from skbof.datasets import IMAGE_SUFFIXES


def check_input_directory(directory: Path) -> None:
    """Raise ValueError unless ``directory`` is an existing directory."""
    if not directory.is_dir():
        problem = "is not a directory" if directory.exists() else "does not exist"
        raise ValueError(f"{directory} {problem}. Pass a directory of images.")


def check_output_file(option: str, path: Path, input_paths: Iterable[FilePath]) -> None:
    """Raise ValueError unless ``path`` can be replaced without the loss of an input or an image."""
    raise_if_input_file(path, input_paths)
    # Renaming a file over a device, such as /dev/null, would replace the device.
    if path.exists() and not path.is_file():
        problem = "is a directory" if path.is_dir() else "is not a regular file"
        raise ValueError(f"{option} {path} {problem}. Pass the name of a file to write.")
    target_path = path.resolve()
    # In `--output *.jpg`, the first image would be the output and not an input.
    if target_path.suffix.lower() in IMAGE_SUFFIXES:
        raise ValueError(f"{option} {path} is the name of an image. Pass another file name.")
    if not target_path.parent.is_dir():
        raise ValueError(f"The directory of {option} {path} does not exist. Create it first.")
    if not os.access(target_path.parent, os.W_OK):
        raise ValueError(f"The directory of {option} {path} is not writable.")
