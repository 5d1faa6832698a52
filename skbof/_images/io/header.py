"""The header of an image file, and its EXIF or XMP orientation."""

import re
import struct
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np

from skbof._core.types import Shape
from skbof._images.channels import COLOR

type Decoder = Callable[[IO[bytes]], np.ndarray]

ORIENTATION_TAG = 0x0112
EXIF_PREFIX = b"Exif\0\0"
_EXIF_ENTRY_BYTES = 12
_EXIF_32_BIT_TYPES = (4, 9)  # LONG and SLONG.
_XMP_ORIENTATION_PATTERN = re.compile(rb"""tiff:Orientation(?:\s*=\s*["']|>)\s*([1-8])""")


class _OrientationTransform(NamedTuple):
    """An optional transpose, followed by a flip of each axis whose step is -1."""

    transpose: bool
    row_step: int
    column_step: int


_ORIENTATION_TRANSFORMS = {
    1: _OrientationTransform(False, 1, 1),
    2: _OrientationTransform(False, 1, -1),
    3: _OrientationTransform(False, -1, -1),
    4: _OrientationTransform(False, -1, 1),
    5: _OrientationTransform(True, 1, 1),
    6: _OrientationTransform(True, 1, -1),
    7: _OrientationTransform(True, -1, -1),
    8: _OrientationTransform(True, -1, 1),
}


class AlphaFormat(NamedTuple):
    """The encoding of an alpha channel. ``opaque`` defaults to the dtype's value."""

    opaque: float | None = None
    premultiplied: bool = False


class Header(NamedTuple):
    """The stored shape, EXIF orientation and decoder of a file.

    ``decode`` returns (H, W, ``n_channels``) pixels, without applying the orientation. A format
    with reduced-resolution decoding has ``decode_reduced``, which divides the sides by 2, 4 or 8.
    If the last channel may be alpha or a band of data, ``alpha`` describes it. Any other alpha
    channel is composited by the decoder.
    """

    shape: Shape
    orientation: int
    decode: Decoder
    decode_reduced: Callable[[IO[bytes], int], np.ndarray] | None = None
    n_channels: int = COLOR
    alpha: AlphaFormat | None = None


def compute_oriented_shape(shape: Shape, orientation: int) -> Shape:
    """Return the shape of an image after `apply_orientation`."""
    return shape[::-1] if _ORIENTATION_TRANSFORMS[orientation].transpose else shape


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of the stored ``pixels`` with the EXIF ``orientation`` applied."""
    transform = _ORIENTATION_TRANSFORMS[orientation]
    if transform.transpose:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: transform.row_step, :: transform.column_step]


def parse_exif_orientation(exif: bytes) -> int | None:
    """Return the orientation tag of the first IFD of an EXIF block, or None.

    A corrupt block gives None, because image viewers ignore it too.
    """
    exif = exif.removeprefix(EXIF_PREFIX)
    byte_order = "<" if exif.startswith(b"II") else ">"
    try:
        (ifd_offset,) = struct.unpack_from(byte_order + "I", exif, 4)
        (n_entries,) = struct.unpack_from(byte_order + "H", exif, ifd_offset)
        for index in range(n_entries):
            entry_offset = ifd_offset + 2 + index * _EXIF_ENTRY_BYTES
            tag, field_type = struct.unpack_from(byte_order + "HH", exif, entry_offset)
            if tag == ORIENTATION_TAG:
                # The standard specifies 16 bits, but some programs write 32.
                value_format = "I" if field_type in _EXIF_32_BIT_TYPES else "H"
                return struct.unpack_from(byte_order + value_format, exif, entry_offset + 8)[0]
    except struct.error:
        pass
    return None


def resolve_orientation(exif_orientation: int | None, xmp: bytes) -> int:
    """Return ``exif_orientation``, or if it is None the orientation in ``xmp``. Default to 1."""
    orientation = exif_orientation
    if orientation is None and (match := _XMP_ORIENTATION_PATTERN.search(xmp)):
        orientation = int(match[1])
    return int(orientation) if orientation in _ORIENTATION_TRANSFORMS else 1


def decode_raw_exif_profile(profile: bytes) -> bytes:
    """Return the EXIF block in an ImageMagick PNG text chunk: three header lines, then hex."""
    try:
        return bytes.fromhex(profile.split(b"\n", 3)[-1].decode())
    except ValueError:
        return b""
