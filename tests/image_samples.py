"""Builders of image files, for the tests of the decoders."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

# The transform from the displayed image to the stored pixels, for each EXIF orientation.
INVERSE_ORIENTATIONS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: lambda image: np.rot90(image, -1),
}


def make_png(width, height, bit_depth, color_type, data, interlaced=0, before=(), after=()):
    def make_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, height, bit_depth, color_type, 0, 0, interlaced)
    bodies = b"IHDR" + header, *before, b"IDAT" + zlib.compress(data), *after, b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(make_chunk, bodies))


def make_grayscale_png(gray, **chunks):
    return make_png(*gray.shape[::-1], 8, 0, np.pad(gray, ((0, 0), (1, 0))).tobytes(), **chunks)


def encode_image(pixels, format_name, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format_name, **options)
    return file.getvalue()


def make_exif_block(orientation, byte_order=">"):
    signature = b"MM\0*" if byte_order == ">" else b"II*\0"
    entries = 0x0100, 4, 1, 9, 0x0112, 3, 1, orientation
    return signature + struct.pack(byte_order + "IH HHII HHIHxx I", 8, 2, *entries, 0)
