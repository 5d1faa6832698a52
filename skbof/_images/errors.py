"""Errors and warnings that identify images by their index in the caller's input."""

import contextlib
import contextvars
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import TypeGuard

from skbof._core.samples import Samples
from skbof._core.types import FilePath, IntArray

MAX_LISTED_IMAGES = 3  # In one warning.
# Inside `remap_image_indices`, `warn_empty_images` appends to this list and does not warn.
_deferred_empty_indices: contextvars.ContextVar[list[int] | None] = contextvars.ContextVar(
    "deferred_empty_indices", default=None
)


def is_path(item: object) -> TypeGuard[FilePath]:
    """Return whether an item of a batch is a file path."""
    return isinstance(item, (str, os.PathLike))


def get_source_path(item: object) -> FilePath | None:
    """Return ``item`` if it is a path, or the path of a PIL image or file object, or None."""
    if is_path(item):
        return item
    name = getattr(item, "name" if hasattr(item, "read") else "filename", None)
    return name if name and is_path(name) else None


def format_image_name(index: int | None, item: object) -> str:
    """Return a name such as "Image 3", followed by the path if ``item`` has one."""
    name = "Image" if index is None else f"Image {index}"
    path = get_source_path(item)
    return name if path is None else f"{name} ({os.fspath(path)})"


class ImageError(ValueError):
    """An invalid image. The message is the image's name, followed by ``message``."""

    def __init__(self, message: str, index: int | None = None, path: object = None) -> None:
        self.message = message
        self.index = index
        self.path = get_source_path(path)
        # Assigned directly, because `OSError.__init__` would parse them as errno and strerror.
        self.args = (message, index, self.path)

    def __str__(self) -> str:
        return f"{format_image_name(self.index, self.path)} {self.message}"

    def with_index(self, index: int | None, item: object = None) -> ImageError:
        """Return a copy with another index, and with the path of ``item`` if it had no path."""
        return type(self)(self.message, index, self.path or item)


class MissingImageError(ImageError, FileNotFoundError):
    """An image file that does not exist."""


@contextlib.contextmanager
def annotate_image_errors(index: int | None, item: object) -> Iterator[None]:
    """Add the index and the path of one image to an `ImageError` raised in the block."""
    try:
        yield
    except ImageError as error:
        raise error.with_index(index, item) from error.__cause__


def warn_empty_images(indices: Sequence[int], items: Samples) -> None:
    """Issue one warning for all the images of a batch that have no descriptors."""
    if (deferred_indices := _deferred_empty_indices.get()) is not None:
        deferred_indices.extend(indices)
    elif len(indices):
        names = [
            format_image_name(index, items[index] if isinstance(items, list) else None)
            for index in indices[:MAX_LISTED_IMAGES]
        ]
        if len(indices) > MAX_LISTED_IMAGES:
            names.append("...")
        warnings.warn(
            f"{len(indices)} of {len(items)} images gave no descriptors, and will be encoded as "
            f"rows of zeros: {', '.join(names)}. They are smaller than a patch, or have no "
            "keypoints. Set min_size, or lower patch_sizes or the thresholds.",
            stacklevel=3,
        )


@contextlib.contextmanager
def remap_image_indices(indices: Sequence[int] | IntArray) -> Iterator[list[int]]:
    """Map each image index ``i`` that the block reports to ``indices[i]``.

    An `ImageError` is re-raised with the mapped index. `warn_empty_images` is deferred: on exit,
    the yielded list contains the sorted, mapped indices of the images without descriptors.
    """
    empty_image_indices: list[int] = []
    token = _deferred_empty_indices.set(empty_image_indices)
    try:
        yield empty_image_indices
    except ImageError as error:
        if error.index is None:
            raise
        raise error.with_index(int(indices[error.index])) from error.__cause__
    finally:
        _deferred_empty_indices.reset(token)
    empty_image_indices[:] = sorted({int(indices[i]) for i in empty_image_indices})
