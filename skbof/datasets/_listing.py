"""Discovery of the image files in a directory tree. At most a file's header is read."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from skbof._core.types import FilePath
from skbof._images.errors import ImageError
from skbof._images.io.formats import identify_format
from skbof._images.io.sources import CHECK_IMAGES_HINT, open_image

# Files with these suffixes are listed without being opened.
_COMMON_IMAGE_SUFFIXES = {
    ".bmp",
    ".gif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
# Files with these suffixes have their header checked. Silently skipping an unsupported image would
# bias the data set.
_OTHER_IMAGE_SUFFIXES = {
    *(".apng", ".avif", ".j2k", ".jfif", ".jp2", ".jpe", ".pbm", ".pcx", ".pnm", ".qoi", ".tga"),
    *(".dds", ".exr", ".hdr", ".heic", ".heif", ".hif", ".jxl", ".jxr", ".pam", ".pfm", ".psb"),
    *(".psd", ".sgi", ".svg", ".xcf"),
    # Microscopy, medical imaging and astronomy.
    *(".czi", ".dcm", ".dicom", ".dm3", ".dm4", ".fits", ".ims", ".lif", ".lsm", ".mrc", ".mrxs"),
    *(".nd2", ".ndpi", ".nii", ".nrrd", ".oib", ".oir", ".svs", ".vsi", ".zvi"),
    # Camera raw.
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".gpr", ".iiq", ".mrw", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
}
IMAGE_SUFFIXES = _COMMON_IMAGE_SUFFIXES | _OTHER_IMAGE_SUFFIXES
# Sidecar files: documentation, annotations, edit settings, thumbnails and georeferencing.
_SIDECAR_SUFFIXES = {
    *(".csv", ".json", ".jsonl", ".log", ".md", ".rst", ".toml", ".tsv", ".txt", ".xml", ".yaml"),
    *(".yml", ".aae", ".db", ".dop", ".ico", ".ini", ".pp3", ".thm", ".xmp"),
    *(".aux", ".jgw", ".msk", ".ovr", ".pgw", ".prj", ".tfw", ".wld"),
    *(".html", ".skops"),  # The outputs of the command line.
}
_SUFFIXLESS_SIDECAR_NAMES = {"license", "licence", "readme"}
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "desktop.ini", "thumbs.db"}
_BACKUP_PATTERN = re.compile(
    r"(~|\.(bak|backup|bk|bkp|crdownload|old|orig|original|part|temp|tmp)\d*"
    r"|\.\w+[-_ ](bak|backup|copy|old|orig|original))$"
)
# A prefix that is itself a file name, such as "1.jpg" in "1.jpg.1".
_FILE_NAME_PREFIX_PATTERN = re.compile(r".+\.[A-Za-z]\w{1,3}(?=[-_. ])")


def make_absolute_path(path: FilePath) -> Path:
    """Expand ``~``, and make ``path`` independent of the working directory."""
    return Path(path).expanduser().absolute()


def get_suffix(name: str) -> str:
    """Return the suffix of a file name, in lowercase."""
    return os.path.splitext(name)[1].lower()


def list_visible_entries(directory: FilePath) -> list[os.DirEntry[str]]:
    """Return the entries of ``directory`` sorted by name, except hidden and system entries."""
    with os.scandir(directory) as entries:
        visible_entries = [
            entry
            for entry in entries
            if not entry.name.startswith(".") and entry.name.lower() not in _SYSTEM_NAMES
        ]
    return sorted(visible_entries, key=lambda entry: entry.name)


def _is_sidecar(name: str) -> bool:
    return get_suffix(name) in _SIDECAR_SUFFIXES or name.lower() in _SUFFIXLESS_SIDECAR_NAMES


def _is_backup(name: str, sibling_names: Collection[str]) -> bool:
    """Return whether ``name`` has a backup suffix, or extends the name of a sibling image."""
    match = _FILE_NAME_PREFIX_PATTERN.match(name)
    if match and match[0] in sibling_names and get_suffix(match[0]) in IMAGE_SUFFIXES:
        return True
    return bool(_BACKUP_PATTERN.search(name.lower()))


def _has_image_signature(entry: os.DirEntry[str]) -> bool:
    if not (entry.is_file() and os.access(entry, os.R_OK)):
        return False
    with open(entry, "rb") as file:
        return identify_format(file) is not None


def _check_header(path: str) -> None:
    """Raise `ImageError` if the header is unreadable, with a hint to use `include_unsupported`."""
    try:
        open_image(path)
    except ImageError as error:
        hint = (
            "To find every unreadable file, call "
            "check_images(list_images(directory, include_unsupported=True))."
        )
        message = f"{error.message.removesuffix(CHECK_IMAGES_HINT).rstrip()} {hint}"
        raise type(error)(message, None, path) from error.__cause__


class DirectoryListing:
    """The files in a directory tree, classified as images or not.

    An image in an unsupported format raises `ImageError`, unless ``include_unsupported`` is true.

    Attributes
    ----------
    image_paths : list of str
        The paths of the images, in depth-first order.
    unrecognized_paths : list of str
        The paths of the files that are not images, sidecar files or backups.
    file_count : int
        The number of files of any type.
    """

    def __init__(
        self,
        directory: FilePath,
        ancestors: Collection[str] = (),
        *,
        include_unsupported: bool = False,
    ) -> None:
        self._include_unsupported = include_unsupported
        self.image_paths: list[str] = []
        self.unrecognized_paths: list[str] = []
        self.file_count = 0
        for entry, sibling_names in walk_files(directory, ancestors):
            self.file_count += 1
            self._add_file(entry, sibling_names)

    def _add_file(self, entry: os.DirEntry[str], sibling_names: Collection[str]) -> None:
        suffix = get_suffix(entry.name)
        if suffix in _COMMON_IMAGE_SUFFIXES:
            self.image_paths.append(entry.path)
            return
        has_image_suffix = suffix in _OTHER_IMAGE_SUFFIXES
        if not has_image_suffix and (
            _is_sidecar(entry.name) or _is_backup(entry.name, sibling_names)
        ):
            return
        if has_image_suffix or _has_image_signature(entry):
            if not self._include_unsupported:
                _check_header(entry.path)
            self.image_paths.append(entry.path)
        else:
            self.unrecognized_paths.append(entry.path)


def walk_files(
    directory: FilePath, ancestors: Collection[str] = ()
) -> Iterator[tuple[os.DirEntry[str], Collection[str]]]:
    """Yield each file of a directory tree, with the names of the entries in its directory.

    Symbolic links are followed, except cyclic ones and those to the real paths in ``ancestors``.
    """
    if (real_path := os.path.realpath(directory)) not in ancestors:
        entries = list_visible_entries(directory)
        names = {entry.name for entry in entries}
        for entry in entries:
            if entry.is_dir():
                yield from walk_files(entry.path, {*ancestors, real_path})
            else:
                yield entry, names


def warn_unrecognized_files(paths: list[str]) -> None:
    """Issue one warning that counts the skipped ``paths`` by suffix."""
    if paths:
        counts = Counter(get_suffix(path) or "without a suffix" for path in paths)
        summary = ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(20))
        warnings.warn(
            f"Skipped {len(paths)} files that are not in a known image format ({summary}), such as "
            f"{paths[0]}. If any are images, convert them to PNG or TIFF.",
            stacklevel=3,
        )
