"""Lazy loading of images from paths, bytes, file objects and PIL images."""

import io
import math
import os
import threading
from typing import IO, NamedTuple, TypeGuard

import numpy as np
from PIL import Image

from skbof._core.types import FilePath, Shape
from skbof._images.alpha import is_tagged_alpha_plausible, remove_alpha
from skbof._images.channels import COLOR
from skbof._images.errors import ImageError, MissingImageError, is_path
from skbof._images.io.formats import read_header
from skbof._images.io.header import Header, apply_orientation, compute_oriented_shape
from skbof._images.io.pillow import convert_pil_image, get_pil_orientation, load_pil_image
from skbof._images.validation import check_pixel_count

type FileSource = FilePath | bytes | bytearray | IO[bytes]
type ImageSource = FileSource | Image.Image

# Reduced-resolution decoding has a lower-quality filter than `resize`, so its result is kept at
# least this many times the target size.
MIN_OVERSAMPLING = 2
CHECK_IMAGES_HINT = "skbof.datasets.check_images reports all unreadable images in one call."
# A file object has a single offset, and a batch may contain the same object twice.
_seek_lock = threading.Lock()


class LazyImage(NamedTuple):
    """A lazily decoded file or PIL image. ``shape`` is that after applying ``orientation``."""

    source: ImageSource
    shape: Shape
    orientation: int
    header: Header | None  # None for a PIL image.

    @property
    def n_channels(self) -> int:
        """The channel count, including a last channel that `may_have_alpha`."""
        return COLOR if self.header is None else self.header.n_channels

    @property
    def may_have_alpha(self) -> bool:
        """Whether only the pixels tell if the last channel is alpha or a band of data."""
        return self.header is not None and self.header.alpha is not None

    def read_pixels(
        self, target_shape: Shape | None = None, *, keep_last_channel: bool = False
    ) -> np.ndarray:
        """Return the oriented, composited pixels (H, W, channels).

        If the caller will downscale them to ``target_shape``, the result may be smaller than
        ``shape``. It then covers the same field of view, to within half of an output pixel.
        ``keep_last_channel`` declares that a channel that `may_have_alpha` is a band of data.
        """
        try:
            pixels = self._decode_pixels(target_shape)
            alpha = None if self.header is None or keep_last_channel else self.header.alpha
            if alpha and is_tagged_alpha_plausible(pixels, alpha.opaque):
                pixels = remove_alpha(pixels[None], **alpha._asdict(), overwrite=True)[0]
            return apply_orientation(pixels, self.orientation)
        except ImageError, MemoryError:
            raise
        except Exception as error:  # Decoders raise many exception types for corrupt files.
            raise _convert_decoder_error(error) from error

    def _decode_pixels(self, target_shape: Shape | None) -> np.ndarray:
        if isinstance(self.source, Image.Image):
            return convert_pil_image(self.source)
        assert self.header is not None
        height, width = self.header.shape
        decode_reduced = self.header.decode_reduced
        factor = 1
        if target_shape and decode_reduced:
            factor = _select_reduction_factor(self.shape, target_shape)
        with _open_source(self.source) as file:
            pixels = decode_reduced(file, factor) if decode_reduced else self.header.decode(file)
        expected_shape = (math.ceil(height / factor), math.ceil(width / factor))
        if pixels.shape[:2] != expected_shape:
            raise ValueError(
                f"its decoded shape is {pixels.shape[:2]}, but its header implies {expected_shape}"
            )
        # Drop a last row or column that is mostly padding, because it would distort the scale.
        return pixels[: round(height / factor), : round(width / factor)]


def _select_reduction_factor(shape: Shape, target_shape: Shape) -> int:
    """Return the largest JPEG reduction factor that satisfies `MIN_OVERSAMPLING`."""
    max_factor = min(
        length / max(MIN_OVERSAMPLING * target_length, 1)
        for length, target_length in zip(shape, target_shape, strict=True)
    )
    return next((factor for factor in (8, 4, 2) if factor <= max_factor), 1)


def _convert_decoder_error(error: Exception) -> ImageError:
    reason = str(error).rstrip(".") or "it is corrupt"
    if isinstance(error, Image.DecompressionBombError):
        return ImageError(
            f"is too large: {reason}. Downscale it, or increase PIL.Image.MAX_IMAGE_PIXELS."
        )
    if isinstance(error, Image.UnidentifiedImageError):
        reason = "it is empty, corrupt, not an image, or in an unsupported format"
    return ImageError(
        f"cannot be read: {reason}. Convert it to PNG or JPEG, or exclude it. {CHECK_IMAGES_HINT}"
    )


def _read_file_object(file: IO[bytes]) -> bytes:
    """Return the entire content of a caller's file object, and restore its offset."""
    if getattr(file, "closed", False):
        raise ImageError("is a closed file. Pass its path, or file.read() while it is open.")
    if isinstance(file, io.TextIOBase):
        raise ImageError("is a file opened in text mode. Open it with mode 'rb', or pass its path.")
    is_seekable = file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")
    if not is_seekable:
        raise ImageError("is a non-seekable stream. Pass its bytes: file.read().")
    with _seek_lock:
        offset = file.tell()
        try:
            file.seek(0)
            return file.read()
        finally:
            file.seek(offset)


def _open_source(source: FileSource) -> IO[bytes]:
    """Return a new binary file object for ``source``, at offset 0."""
    if isinstance(source, str | os.PathLike):
        # An explicit buffer size saves a system call.
        return open(source, "rb", buffering=io.DEFAULT_BUFFER_SIZE)
    content = source if isinstance(source, bytes | bytearray) else _read_file_object(source)
    return io.BytesIO(content)


def is_image_source(item: object) -> TypeGuard[ImageSource]:
    """Return whether `open_image` accepts ``item``."""
    if is_path(item) or isinstance(item, bytes | bytearray | Image.Image):
        return True
    return hasattr(item, "read") and not hasattr(item, "__array__")


def check_file_exists(path: FilePath) -> None:
    """Raise `MissingImageError` unless ``path`` is a file."""
    if not os.path.isfile(path):
        hint = "Check the path."
        if os.path.isdir(path):
            hint = "It is a directory: see skbof.datasets.load_image_folder and list_images."
        raise MissingImageError(f"is not an existing file. {hint}")


def open_image(source: ImageSource) -> LazyImage:
    """Read the header of a file, or load a PIL image."""
    if is_path(source):
        check_file_exists(source)
    try:
        if isinstance(source, Image.Image):
            load_pil_image(source)
            header = None
            shape = (source.height, source.width)
            orientation = get_pil_orientation(source)
        else:
            with _open_source(source) as file:
                header = read_header(file)
            shape = header.shape
            orientation = header.orientation
            if 0 in shape:
                raise ValueError(f"its header specifies the empty shape {shape}")
    except ImageError, MemoryError:
        raise
    except Exception as error:
        raise _convert_decoder_error(error) from error
    check_pixel_count(*shape)
    return LazyImage(source, compute_oriented_shape(shape, orientation), orientation, header)
