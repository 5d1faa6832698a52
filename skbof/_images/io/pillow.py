"""Conversion of PIL images, and decoding of files with Pillow."""

import functools
import threading
from typing import IO

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from skbof._images.alpha import remove_decoded_alpha
from skbof._images.errors import ImageError
from skbof._images.io.header import (
    Decoder,
    Header,
    decode_raw_exif_profile,
    parse_exif_orientation,
    resolve_orientation,
)

# Pillow decodes lazily from an open file, and a batch may contain the same PIL image twice.
_load_lock = threading.Lock()


def load_pil_image(image: Image.Image) -> None:
    """Decode a caller's PIL image in place. Its metadata is complete only after loading."""
    with _load_lock:
        file = getattr(image, "fp", None)
        if getattr(image, "tile", None) and (file is None or getattr(file, "closed", False)):
            raise ImageError(
                "is a PIL image whose file was closed before its pixels were read. Call "
                "image.load() inside the `with` block, or pass the path."
            )
        if not isinstance(image, TiffImageFile):
            image.load()
            return
        # With a filename, Pillow memory-maps an uncompressed TIFF, and uses the wrong shape if the
        # orientation transposes it.
        filename = image.filename
        image.filename = ""
        try:
            image.load()
        finally:
            image.filename = filename


def get_pil_orientation(image: Image.Image) -> int:
    """Return the EXIF or XMP orientation of ``image``, or 1 if Pillow applies it itself."""

    def get_metadata(key: str) -> bytes:
        value = image.info.get(key)
        return value.encode(errors="ignore") if isinstance(value, str) else bytes(value or b"")

    if image.format == "TIFF":
        return 1
    exif = get_metadata("exif") or decode_raw_exif_profile(get_metadata("Raw profile type exif"))
    xmp = get_metadata("XML:com.adobe.xmp") or get_metadata("xmp")
    return resolve_orientation(parse_exif_orientation(exif), xmp)


def _add_color_key_alpha(pixels: np.ndarray, color_key: np.ndarray) -> np.ndarray:
    """Append an alpha channel to ``pixels`` (H, W, channels) that is 0 at ``color_key``."""
    # Pillow converts a PNG's pixels to 8 bits, but leaves the color key at the file's bit depth.
    if pixels.dtype == np.uint8 and color_key.max() > 255:
        color_key = color_key >> 8
    elif pixels.dtype == np.uint8 and color_key.ndim == 0:
        for scale in (255, 85, 17):  # From 1, 2 and 4 bits.
            if color_key * scale <= 255 and not (pixels % scale).any():
                color_key = color_key * scale
                break
    alpha = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    alpha[(pixels == color_key).all(axis=2)] = 0
    return np.concatenate([pixels, alpha], axis=2)


def convert_pil_image(image: Image.Image) -> np.ndarray:
    """Return the pixels (H, W, 1 or 3) of a loaded image, after alpha compositing."""
    color_key = image.info.get("transparency") if image.mode in ("1", "L", "I;16", "RGB") else None
    if not image.mode.startswith(("I", "F")):  # Conversion would clip these modes to 8 bits.
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        if image.has_transparency_data and color_key is None:
            mode += "A"
        if image.mode != mode:
            image = image.convert(mode)
    pixels = np.atleast_3d(np.asarray(image))
    if color_key is not None:
        pixels = _add_color_key_alpha(pixels, np.array(color_key))
    return remove_decoded_alpha(pixels)


def _open_with_pillow(file: IO[bytes], format_name: str) -> Image.Image:
    Image.init()
    if format_name not in Image.OPEN:
        raise ValueError(f"this version of Pillow does not support {format_name}")
    return Image.open(file, formats=[format_name])


def _decode_with_pillow(file: IO[bytes], format_name: str) -> np.ndarray:
    with _open_with_pillow(file, format_name) as image:
        image.load()
        return convert_pil_image(image)


def read_pillow_header(file: IO[bytes], format_name: str, decode: Decoder | None = None) -> Header:
    """Read the header of ``file``. ``format_name`` is Pillow's identifier of its format."""
    with _open_with_pillow(file, format_name) as image:
        if decode is None or image.mode == "CMYK":  # Other decoders would treat K as alpha.
            decode = functools.partial(_decode_with_pillow, format_name=format_name)
        return Header((image.height, image.width), get_pil_orientation(image), decode)
