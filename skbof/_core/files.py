"""Atomic file writes."""

import contextlib
import functools
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from skbof._core.types import FilePath


@contextlib.contextmanager
def open_atomic(path: FilePath) -> Iterator[IO[bytes]]:
    """Yield a temporary file that atomically replaces ``path`` if the block exits without error.

    The temporary file is in the same directory, and gets the permissions of the file it replaces.
    """
    target_path = Path(path).resolve()
    if not target_path.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save {path}: its parent directory does not exist. Create it first."
        )
    temporary_path = target_path.with_name(f".{uuid.uuid4().hex}.tmp")
    target_exists = target_path.exists()
    mode = target_path.stat().st_mode & 0o777 if target_exists else 0o666
    try:
        with open(temporary_path, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target_exists:
            with contextlib.suppress(OSError):  # Some file systems do not support permissions.
                temporary_path.chmod(mode)  # The umask may have cleared some of the bits.
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def raise_if_input_file(output_path: FilePath, input_paths: Iterable[FilePath]) -> None:
    """Raise ValueError if ``output_path`` is one of ``input_paths``, or a link to one."""
    if not os.path.exists(output_path):
        return
    for input_path in input_paths:
        if os.path.exists(input_path) and os.path.samefile(output_path, input_path):
            raise ValueError(
                f"Cannot save {output_path}: it would overwrite the input file {input_path}. "
                "Choose another output path."
            )
