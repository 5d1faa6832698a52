"""The table of file formats: the signature of each, and the library call that decodes it.

No single library decodes every format correctly. JPEG and PNG headers are parsed here, because
Pillow's parsers cost as much as decoding a small file, reject large metadata, and do not read the
PNG chunks that follow the image data.
"""

import functools
import logging
import os
import re
import struct
import threading
import zlib
from collections.abc import Callable
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import Image

from skbof._core.parallel import make_slices
from skbof._images.alpha import remove_decoded_alpha
from skbof._images.io.header import (
    EXIF_PREFIX,
    AlphaFormat,
    Decoder,
    Header,
    decode_raw_exif_profile,
    parse_exif_orientation,
    resolve_orientation,
)
from skbof._images.io.pillow import read_pillow_header
from skbof._images.io.tiff import read_tiff_header

type HeaderReader = Callable[[IO[bytes]], Header]

# OpenCV's flags for each reduction factor. They combine with IMREAD_COLOR_RGB.
_REDUCTION_FLAGS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
# OpenCV converts one row, or this many pixels, without starting its own thread pool. Changing its
# global thread count instead would crash another thread that is using the pool.
_MAX_SERIAL_PIXELS = 2**16
# JPEG markers, from table B.1 of ITU-T T.81.
_APP1 = 0xE1
_START_OF_SCAN = 0xDA
_LOSSLESS_FRAME_MARKERS = {0xC3, 0xC7, 0xCB, 0xCF}
_FRAME_MARKERS = {0xC0, 0xC1, 0xC2, 0xC5, 0xC6, 0xC9, 0xCA, 0xCD, 0xCE, *_LOSSLESS_FRAME_MARKERS}
_STANDALONE_MARKERS = {0x00, 0x01, *range(0xD0, 0xDA)}  # These have no length field.
_MAX_METADATA_BYTES = 2**24  # Read from one PNG chunk that may contain an orientation.
_QOI_END_MARKER = bytes(7) + b"\1"

# libpng logs a warning for every interlaced file and nonstandard color profile. The filter
# suppresses those only during `_decode_png`, and only on its thread.
_png_state = threading.local()
logging.getLogger("imagecodecs").addFilter(lambda _: not getattr(_png_state, "is_decoding", False))


def _call_imdecode(file: IO[bytes], flags: int) -> np.ndarray:
    # Unlike imread, imdecode works with any file name and rejects a truncated JPEG.
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None:
        raise ValueError("it is truncated or corrupt, or an unsupported variant of its format")
    return pixels if pixels.ndim == 3 else pixels[..., None]


def _decode_with_opencv(file: IO[bytes]) -> np.ndarray:
    pixels = _call_imdecode(file, cv2.IMREAD_UNCHANGED)
    height, width, n_channels = pixels.shape
    if n_channels > 2:
        conversion = cv2.COLOR_BGR2RGB if n_channels == 3 else cv2.COLOR_BGRA2RGBA
        for rows in make_slices(height, max(_MAX_SERIAL_PIXELS // width, 1)):
            cv2.cvtColor(pixels[rows], conversion, dst=pixels[rows])
    return remove_decoded_alpha(pixels)


def _decode_grayscale_jpeg(file: IO[bytes], reduction_factor: int = 1) -> np.ndarray:
    return _call_imdecode(file, cv2.IMREAD_IGNORE_ORIENTATION | _REDUCTION_FLAGS[reduction_factor])


def _decode_color_jpeg(file: IO[bytes], reduction_factor: int = 1) -> np.ndarray:
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    return _call_imdecode(file, flags | _REDUCTION_FLAGS[reduction_factor])


def _decode_png(file: IO[bytes]) -> np.ndarray:
    import imagecodecs

    _png_state.is_decoding = True
    try:
        return remove_decoded_alpha(imagecodecs.png_decode(file.read()))
    finally:
        _png_state.is_decoding = False


def _decode_jpeg_2000(file: IO[bytes]) -> np.ndarray:
    import imagecodecs

    return np.atleast_3d(imagecodecs.jpeg2k_decode(file.read(), planar=False))


def _decode_qoi(file: IO[bytes]) -> np.ndarray:
    import imagecodecs

    content = file.read()
    if not content.endswith(_QOI_END_MARKER):  # The decoder would repeat the last pixel.
        raise ValueError("it is truncated")
    return remove_decoded_alpha(imagecodecs.qoi_decode(content))


def _read_jpeg_header(file: IO[bytes]) -> Header:
    frame_marker = None
    exif_orientation = None
    xmp = b""
    marker = 0
    while byte := file.read(1):
        # A marker follows 0xFF. Like libjpeg, skip padding and extraneous bytes between segments.
        follows_ff = marker == 0xFF
        marker = byte[0]
        if not follows_ff or marker == 0xFF or marker in _STANDALONE_MARKERS:
            continue
        if marker == _START_OF_SCAN:
            break
        segment_length = int.from_bytes(file.read(2))  # Includes these two bytes.
        payload = file.read(max(segment_length - 2, 0))
        if marker in _FRAME_MARKERS and len(payload) >= 6:
            frame_marker = marker
            height, width, n_components = struct.unpack_from(">xHHB", payload)
        elif marker == _APP1 and payload.startswith(EXIF_PREFIX):
            exif_orientation = exif_orientation or parse_exif_orientation(payload)
        elif marker == _APP1:
            xmp = xmp or payload
    if frame_marker is None or not byte:
        raise ValueError("it is truncated or corrupt")
    decode = _decode_grayscale_jpeg if n_components == 1 else _decode_color_jpeg
    decode_reduced = None if frame_marker in _LOSSLESS_FRAME_MARKERS else decode
    orientation = resolve_orientation(exif_orientation, xmp)
    return Header((height, width), orientation, decode, decode_reduced)


def _decode_png_text(chunk_type: bytes, data: bytes) -> bytes:
    """Return the text of a tEXt, zTXt or iTXt chunk, given the ``data`` after its keyword."""
    if chunk_type == b"tEXt":
        return data
    text = data[1:] if chunk_type == b"zTXt" else data[2:].split(b"\0", 2)[-1]
    if chunk_type == b"iTXt" and data.startswith(b"\0"):  # The compression flag is 0.
        return text
    try:
        return zlib.decompressobj().decompress(text, _MAX_METADATA_BYTES)
    except zlib.error:
        return b""


def _read_png_header(file: IO[bytes]) -> Header:
    prefix = file.read(33)  # The signature and the IHDR chunk.
    if len(prefix) < 33 or prefix[12:16] != b"IHDR":
        raise ValueError("it is truncated or corrupt")
    width, height = struct.unpack_from(">II", prefix, 16)
    exif_orientation = None
    xmp = b""
    while len(chunk_header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", chunk_header)
        if not chunk_type.isalpha() or chunk_type == b"IEND":
            break
        payload = b""
        if chunk_type == b"eXIf":
            payload = file.read(min(length, _MAX_METADATA_BYTES))
            exif_orientation = parse_exif_orientation(payload) or exif_orientation
        elif chunk_type in (b"tEXt", b"zTXt", b"iTXt"):
            payload = file.read(min(length, _MAX_METADATA_BYTES))
            keyword, _, data = payload.partition(b"\0")
            if keyword == b"XML:com.adobe.xmp":
                xmp = _decode_png_text(chunk_type, data)
            elif keyword in (b"Raw profile type exif", b"Raw profile type APP1"):
                exif_orientation = exif_orientation or parse_exif_orientation(
                    decode_raw_exif_profile(_decode_png_text(chunk_type, data))
                )
        file.seek(length - len(payload) + 4, os.SEEK_CUR)  # Each chunk ends with a 4-byte CRC.
    return Header((height, width), resolve_orientation(exif_orientation, xmp), _decode_png)


def _read_jpeg_2000_header(file: IO[bytes]) -> Header:
    header = read_pillow_header(file, "JPEG2000", _decode_jpeg_2000)
    file.seek(0)
    with Image.open(file, formats=["JPEG2000"]) as image:
        if image.mode not in ("LA", "RGBA"):
            return header
        # The last channel may not be alpha: aerial images in this format store infrared there.
        return header._replace(n_channels=len(image.mode), alpha=AlphaFormat())


def _make_pillow_reader(format_name: str, decode: Decoder | None = None) -> HeaderReader:
    """Return a header reader that uses Pillow. ``decode`` overrides Pillow's pixel decoder."""
    return functools.partial(read_pillow_header, format_name=format_name, decode=decode)


class _Format(NamedTuple):
    """An image file format."""

    name: str
    signature: bytes  # A regular expression for the start of the file.
    read_header: HeaderReader | None = None  # None if the format is recognized but unsupported.


# The first matching signature applies.
_FORMATS = [
    _Format("JPEG", rb"\xff\xd8\xff", _read_jpeg_header),
    _Format("PNG", rb"\x89PNG\r\n\x1a\n", _read_png_header),
    _Format("camera raw", rb"II\*\0.{4}CR\x02|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|FOVb|.{4}ftypcrx "),
    _Format("TIFF", rb"II[*+]\0|MM\0[*+]", read_tiff_header),
    _Format("WebP", rb"RIFF.{4}WEBP", _make_pillow_reader("WEBP", _decode_with_opencv)),
    _Format("PNM", rb"P[1-6f]\s+[#\d]", _make_pillow_reader("PPM", _decode_with_opencv)),
    _Format("JPEG 2000", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", _read_jpeg_2000_header),
    _Format("AVIF", rb".{4}ftyp(?:.{4}){0,8}?avi[fs]", _make_pillow_reader("AVIF")),
    _Format(
        "BMP",
        rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
        _make_pillow_reader("BMP", _decode_with_opencv),
    ),
    _Format("GIF", rb"GIF8[79]a", _make_pillow_reader("GIF")),
    _Format("PCX", rb"\x0a[\0\2\3\5]\x01[\1\2\4\x08]", _make_pillow_reader("PCX")),
    _Format("QOI", rb"qoif", _make_pillow_reader("QOI", _decode_qoi)),
    _Format("Sun raster", rb"\x59\xa6\x6a\x95", _make_pillow_reader("SUN")),
    _Format("CZI", rb"ZISRAWFILE"),
    _Format("DICOM", rb".{128}DICM"),
    _Format("FITS", rb"SIMPLE  = "),
    _Format("HEIC", rb".{4}ftyp(?:he[iv][cxms]|m[is]f1)"),
    _Format("JPEG XL", rb"\0\0\0\x0cJXL "),
    _Format("OpenEXR", rb"\x76\x2f\x31\x01"),
    _Format("Photoshop", rb"8BPS\0[\1\2]"),
    _Format("Radiance", rb"#\?(?:RADIANCE|RGBE)"),
]
_SIGNATURE_PATTERN = re.compile(
    b"|".join(b"(%s)" % file_format.signature for file_format in _FORMATS), re.DOTALL
)
_MAX_SIGNATURE_BYTES = 132


def identify_format(file: IO[bytes]) -> _Format | None:
    """Return the format whose signature matches the start of ``file``, and rewind the file."""
    match = _SIGNATURE_PATTERN.match(file.read(_MAX_SIGNATURE_BYTES))
    file.seek(0)
    return _FORMATS[match.lastindex - 1] if match and match.lastindex else None


def read_header(file: IO[bytes]) -> Header:
    """Identify the format of ``file``, and read its header."""
    file_format = identify_format(file)
    if file_format is None:
        return read_pillow_header(file, "TGA")  # The only supported format without a signature.
    if file_format.read_header is None:
        raise ValueError(f"it is in the {file_format.name} format, which is not supported")
    return file_format.read_header(file)
