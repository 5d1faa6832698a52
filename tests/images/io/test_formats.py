"""Decoding of each file format: orientation, bit depth, color mode and transparency."""

import io
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from image_samples import (
    INVERSE_ORIENTATIONS,
    encode_image,
    make_exif_block,
    make_grayscale_png,
    make_png,
)
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, PngImagePlugin

from skbof import HOGTransformer, SIFTExtractor
from skbof.datasets import load_image_folder, read_image

XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


def assert_decodes_to(path, expected, max_mean_error=0, check_pil=True):
    """Check the pixels, and that the path, its array and its PIL image give the same features."""
    pixels = read_image(path)
    assert pixels.shape[:2] == expected.shape[:2]
    errors = np.atleast_3d(pixels) - np.atleast_3d(expected).astype(float)
    assert abs(errors).mean() <= max_mean_error
    with Image.open(path) as image:
        X = [pixels, path, str(path)] + [image, image] * check_pil
        hog = HOGTransformer().fit_transform(X)
        sets = SIFTExtractor().transform(X)
    assert hog.any()
    assert_array_equal(hog[1:3], hog[:2])
    assert_array_equal(sets[1], sets[0])
    # Two builds of a lossy decoder may round differently.
    assert abs(hog - hog[0]).mean() <= (0.01 if max_mean_error else 1e-7)
    assert (sets.image_shapes == expected.shape[:2]).all()


@pytest.mark.parametrize("orientation", INVERSE_ORIENTATIONS)
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_read_image_applies_exif_orientation(photo, tmp_path, orientation, suffix):
    exif = Image.Exif()
    path = tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    stored = INVERSE_ORIENTATIONS[orientation](photo)
    Image.fromarray(stored).save(path, exif=exif, lossless=True, speed=10)
    assert_decodes_to(path, photo, max_mean_error=6 * (suffix in ("jpg", "avif")))


@pytest.mark.parametrize("chunk_location", ["before", "after"])
@pytest.mark.parametrize(
    "chunk",
    [
        b"eXIf" + make_exif_block(6),
        b"eXIf" + make_exif_block(6, "<"),
        b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + XMP,
        b"iTXtXML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(b"<tiff:Orientation>6<"),
        b"tEXtXML:com.adobe.xmp\0" + XMP,
        b"zTXtRaw profile type exif\0\0"
        + zlib.compress(b"\nexif\n44\n" + (b"Exif\0\0" + make_exif_block(6)).hex("\n", 9).encode()),
    ],
    ids=lambda chunk: chunk[:4].decode(),
)
def test_read_image_finds_orientation_in_any_png_chunk(photo, tmp_path, chunk, chunk_location):
    content = make_grayscale_png(np.rot90(photo[..., 0]), **{chunk_location: [chunk]})
    (tmp_path / "a.png").write_bytes(content)
    assert_decodes_to(tmp_path / "a.png", photo[..., 0])


@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif"])
@pytest.mark.parametrize("has_exif_orientation", [False, True])
def test_exif_orientation_overrides_xmp(photo, tmp_path, suffix, has_exif_orientation):
    path = tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif.update({0x0112: 1} if has_exif_orientation else {0x0131: "editor"})
    options = {"tiffinfo": {**exif, 700: XMP}} if suffix == "tif" else {"exif": exif, "xmp": XMP}
    stored = photo if has_exif_orientation else np.rot90(photo)
    Image.fromarray(stored).save(path, lossless=True, **options)
    with Image.open(path) as image:  # Pillow orients TIFF; old versions ignore XMP.
        check_pil = suffix != "tif" or 0x0112 in image.getexif()
    assert_decodes_to(path, photo, max_mean_error=6 * (suffix == "jpg"), check_pil=check_pil)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_read_image_orients_grayscale_tiff(photo, tmp_path, dtype):
    gray = photo[..., 0].astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(gray), extratags=[(0x0112, "H", 1, 6, True)])
    assert_decodes_to(tmp_path / "a.tif", gray)


@pytest.mark.parametrize(
    "chunk_prefix", [b"zTXtnote\0\0", b"iTXtXML:com.adobe.xmp\0\1\0\0\0", b"iCCPp\0\0"]
)
def test_read_image_accepts_large_png_metadata(photo, chunk_prefix, caplog):
    limit = PngImagePlugin.MAX_TEXT_CHUNK
    chunks = [chunk_prefix + zlib.compress(bytes(20 * limit), 1), b"tEXtplain\0" + b"a" * 9 * limit]
    assert_array_equal(read_image(make_grayscale_png(photo[..., 0], before=chunks)), photo[..., 0])
    assert limit == PngImagePlugin.MAX_TEXT_CHUNK
    assert not caplog.records


def test_jpeg_parser_skips_thumbnail_padding_and_extraneous_bytes(photo):
    content = encode_image(photo, "JPEG", progressive=True)
    exif = b"Exif\0\0" + make_exif_block(3) + encode_image(photo[:8, :8], "JPEG")
    segment = b"\xff\xff\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + b"\0\0"
    expected = read_image(content)[::-1, ::-1]
    assert_array_equal(read_image(content[:2] + segment + content[2:]), expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm", "jp2"])
@pytest.mark.parametrize("upper_bound", [4096, 65536])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_read_image_preserves_16_bit_depth(tmp_path, suffix, upper_bound, channels):
    pixels = np.random.default_rng(0).integers(0, upper_bound, (40, 50, *channels), np.uint16)
    if suffix == "jp2":
        imagecodecs.imwrite(tmp_path / "a.jp2", pixels, imagecodec="jpeg2k")
    else:
        cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1] if channels else pixels)
    assert_decodes_to(tmp_path / f"a.{suffix}", pixels, check_pil=not channels)


@pytest.mark.parametrize(
    ("mode", "suffix", "max_mean_error"),
    [
        *[("P", suffix, 0) for suffix in ("png", "gif", "bmp", "tif", "tga", "pcx")],
        *[("1", suffix, 0) for suffix in ("png", "bmp", "tif", "pbm")],
        *[("RGB", suffix, 0) for suffix in ("bmp", "webp", "ppm", "tga", "pcx", "jp2")],
        ("L", "gif", 0),
        ("CMYK", "tif", 0),
        ("CMYK", "jpg", 2),
    ],
)
def test_read_image_converts_pil_modes(photo, tmp_path, mode, suffix, max_mean_error):
    image = Image.fromarray(photo).convert(mode)
    image.save(
        tmp_path / f"a.{suffix}", lossless=True, **{"quality": 100} if max_mean_error else {}
    )
    assert_decodes_to(tmp_path / f"a.{suffix}", np.asarray(image.convert("RGB")), max_mean_error)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_read_image_ignores_corrupt_exif(photo, tmp_path, suffix):
    Image.fromarray(photo).save(tmp_path / f"a.{suffix}", dpi=(72, 72), exif=b"Exif\0\0garbage!!")
    assert_decodes_to(tmp_path / f"a.{suffix}", photo, max_mean_error=6 * (suffix == "jpg"))


def test_read_image_decodes_interlaced_png_without_logging(photo, tmp_path, caplog):
    gray = photo[..., 0]
    adam7_passes = (
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
    )
    rows = [row for y, x, dy, dx in (*adam7_passes, (1, 0, 2, 1)) for row in gray[y::dy, x::dx]]
    data = b"".join(b"\0" + row.tobytes() for row in rows)
    (tmp_path / "a.png").write_bytes(make_png(*gray.shape[::-1], 8, 0, data, interlaced=1))
    assert_decodes_to(tmp_path / "a.png", gray)
    assert not caplog.records


@pytest.mark.parametrize("n_channels", [3, 4])
def test_read_image_decodes_qoi_and_rejects_truncation(photo, n_channels):
    content = imagecodecs.qoi_encode(
        np.dstack([photo, np.full_like(photo, 255)])[..., :n_channels].copy()
    )
    assert_array_equal(read_image(content), photo)
    with pytest.raises(ValueError, match="truncated"):
        read_image(content[:-100])


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("RGBA", "png"),
        ("RGBA", "webp"),
        ("RGBA", "tif"),
        ("LA", "png"),
        ("LA", "tif"),
        ("RGBA", "tga"),
        ("LA", "jp2"),
    ],
)
@pytest.mark.parametrize(("foreground", "background"), [(40, 255), (255, 0)])
def test_read_image_composites_transparent_background(
    photo, tmp_path, mode, suffix, foreground, background
):
    colors = np.full_like(photo, foreground)
    alpha = photo[..., 0] * (photo[..., 1] > 128)
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.dstack([colors, alpha])).convert(mode).save(path, lossless=True)
    assert_decodes_to(path, np.rint(background + (foreground - background) * (alpha / 255)))


def test_png_alpha_is_never_ambiguous(photo, tmp_path):
    alpha = photo[..., 0].clip(1, 254)
    Image.fromarray(np.dstack([np.zeros_like(photo), alpha])).save(tmp_path / "a.png")
    assert_decodes_to(tmp_path / "a.png", 255 - alpha)


@pytest.mark.parametrize(
    ("color_type", "bit_depth"),
    [*[(0, bit_depth) for bit_depth in (1, 2, 4, 8, 16)], (2, 8), (2, 16), (3, 1), (3, 4), (3, 8)],
)
def test_read_image_applies_png_transparency_at_every_bit_depth(color_type, bit_depth):
    max_value = 2**bit_depth - 1
    n_channels = 3 if color_type == 2 else 1
    values = (
        np.random.default_rng(0)
        .choice([0, max_value // 3, max_value], (8, 16, 1))
        .repeat(n_channels, axis=2)
    )
    color_key = max_value // 3
    white = max(max_value, 255)
    bits = values[..., None] >> np.arange(bit_depth)[::-1] & 1
    rows = np.pad(np.packbits(bits.reshape(8, -1), axis=1), ((0, 0), (1, 0)))
    chunks = [b"tRNS" + struct.pack(">H", color_key) * n_channels]
    if color_type == 3:
        palette = np.linspace(0, 255, max_value + 1).astype(np.uint8).repeat(3)
        chunks = [b"PLTE" + palette.tobytes(), b"tRNS" + b"\xff" * color_key + b"\0"]
    content = make_png(16, 8, bit_depth, color_type, rows.tobytes(), before=chunks)
    expected = np.where(values == color_key, 1, values / max_value)[..., 0]
    if bit_depth == 1:  # The foreground is white, so the background is black.
        expected = values[..., 0]
    for source in content, Image.open(io.BytesIO(content)):
        pixels = np.atleast_3d(read_image(source))[..., 0]
        assert_allclose(pixels / np.iinfo(pixels.dtype).max, expected)
    assert read_image(content).max() == white


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("P", "gif"), ("L", "png"), ("RGB", "png")]
)
def test_read_image_applies_color_key(photo, tmp_path, mode, suffix):
    foreground = photo[..., 0] > 128
    color_key = (0, 0, 0) if mode == "RGB" else 0
    Image.fromarray(foreground * np.uint8(9)).convert(mode).save(
        tmp_path / f"a.{suffix}", transparency=color_key
    )
    assert_decodes_to(tmp_path / f"a.{suffix}", np.where(foreground, 9, 255))


@pytest.mark.parametrize("name", ["A.JPG", "with space.png", "写真.png", "café.png", "no suffix"])
def test_format_detection_is_independent_of_file_name(photo, tmp_path, name):
    (tmp_path / "class").mkdir()
    Image.fromarray(photo).save(tmp_path / "class" / name, "PNG")
    assert_decodes_to(tmp_path / "class" / name, photo)
    assert list(load_image_folder(tmp_path).data) == [str(tmp_path / "class" / name)]
