"""TIFF decoding for each dtype, layout, compression and color space."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skbof.datasets import read_image

DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"]
LAYOUTS = [{}, {"tile": (32, 48)}, {"bigtiff": True, "byteorder": ">", "rowsperstrip": 7}]


def encode_tiff(pixels, planar=False, photometric="rgb", **options):
    file = io.BytesIO()
    if pixels.ndim == 3:
        options["planarconfig"] = "separate" if planar else "contig"
        pixels = np.moveaxis(pixels, 2, 0) if planar else pixels
    tifffile.imwrite(file, pixels, photometric=photometric, **options)
    return file.getvalue()


def scale_to_dtype(photo, dtype):
    """Return ``photo`` rescaled to the positive range of ``dtype``, and that range's maximum."""
    max_value = 1 if dtype[0] == "f" else np.iinfo(dtype).max
    return (photo / 255 * max_value).astype(dtype), max_value


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_read_image_supports_all_dtypes_and_layouts(photo, dtype, layout):
    pixels = (photo.astype(int) - (0 if dtype[0] == "u" else 128)).astype(dtype)
    for planar in False, True:
        assert_array_equal(read_image(encode_tiff(pixels, planar, **layout)), pixels, strict=True)
    gray = pixels[..., 0]
    assert_array_equal(read_image(encode_tiff(gray, photometric="minisblack", **layout)), gray)


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits", "lzma", "zstd", "jpeg2000"])
def test_read_image_decodes_lossless_compression(photo, compression):
    pixels = photo * np.uint16(201)
    predictor = compression in ("lzw", "zlib")
    assert_array_equal(
        read_image(encode_tiff(pixels, compression=compression, predictor=predictor)), pixels
    )


@pytest.mark.parametrize("layout", LAYOUTS[:2], ids=str)
@pytest.mark.parametrize("compression", ["jpeg", "webp"])
def test_read_image_orients_lossy_tiff_and_rejects_truncation(photo, compression, layout):
    orientation_tags = [(0x0112, "H", 1, 6, True)]
    content = encode_tiff(
        np.rot90(photo), compression=compression, extratags=orientation_tags, **layout
    )
    assert abs(read_image(content) - photo.astype(float)).mean() < 5
    with pytest.raises(ValueError, match="truncated"):
        read_image(content[:-40])


@pytest.mark.parametrize(
    ("mode", "compression", "max_mean_error"),
    [
        *[("1", name, 0) for name in ("group3", "group4", "tiff_ccitt", "packbits")],
        *[(mode, "jpeg", 5) for mode in ("L", "RGB", "YCbCr", "CMYK")],
        ("YCbCr", "tiff_lzw", 2),
        ("LAB", None, 1),
    ],
)
def test_read_image_decodes_libtiff_output(photo, mode, compression, max_mean_error):
    file = io.BytesIO()
    image = Image.fromarray(photo).convert(mode)
    image.save(file, "TIFF", compression=compression)
    expected = np.asarray(image.convert("RGB"), float)
    assert abs(np.atleast_3d(read_image(file)) - expected).mean() <= max_mean_error


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
def test_read_image_inverts_white_is_zero(photo, dtype):
    gray, max_value = scale_to_dtype(photo[..., 0], dtype)
    pixels = read_image(encode_tiff(max_value - gray, photometric="miniswhite")).astype(float)
    assert_allclose(pixels - pixels.min(), gray - gray.min(), atol=1e-6)


def test_read_image_rescales_1_bit_samples(photo):
    foreground = photo[..., 0] > 128
    assert_array_equal(
        read_image(encode_tiff(foreground, photometric="miniswhite")), 255 * ~foreground
    )
    assert_array_equal(
        read_image(encode_tiff(foreground, photometric="minisblack")), 255 * foreground
    )


@pytest.mark.parametrize("photometric", ["minisblack", "palette"])
def test_read_image_rescales_4_bit_samples(photometric):
    levels = np.arange(16, dtype=np.uint8)[None]
    colormap = np.random.default_rng(0).integers(65536, size=(3, 256), dtype=np.uint16)
    options = {"colormap": colormap} if photometric == "palette" else {}
    packed = levels[:, ::2] << 4 | levels[:, 1::2]
    file = io.BytesIO(encode_tiff(packed, photometric=photometric, metadata=None, **options))
    with tifffile.TiffFile(file) as tiff_file:
        tags = tiff_file.pages.first.tags
        tags["ImageWidth"].overwrite(16)
        tags["BitsPerSample"].overwrite(4)
        if options:
            tags["ColorMap"].overwrite(tuple(colormap[:, :16].ravel().tolist()))
    assert_array_equal(read_image(file), colormap.T[levels] >> 8 if options else levels * 17)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_read_image_applies_palette(photo, dtype):
    colormap = np.random.default_rng(0).integers(256, size=(3, np.iinfo(dtype).max + 1), dtype="u2")
    indices, _ = scale_to_dtype(photo[..., 0], dtype)
    for scale in 1, 257:
        content = encode_tiff(indices, photometric="palette", colormap=colormap * scale)
        assert_array_equal(read_image(content), colormap.T[indices])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_read_image_converts_cmyk_to_rgb(photo, dtype):
    cmyk, max_value = scale_to_dtype(np.dstack([photo, photo[::-1, :, 0]]), dtype)
    expected = (max_value - cmyk[..., :3]) * (1 - cmyk[..., 3:] / max_value)
    assert_allclose(read_image(encode_tiff(cmyk, True, "separated")), expected, atol=0.51)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
class TestExtraBands:
    def test_read_image_keeps_unspecified_bands(self, photo, dtype, planar):
        bands, _ = scale_to_dtype(np.dstack([photo, photo[::-1]]), dtype)
        for photometric, n_colors in ("rgb", 3), ("minisblack", 1):
            for n_extra_bands in 1, 3:
                content = encode_tiff(
                    bands[..., : n_colors + n_extra_bands],
                    planar,
                    photometric,
                    extrasamples=[0] * n_extra_bands,
                )
                assert_array_equal(read_image(content), bands[..., : n_colors + n_extra_bands])

    @pytest.mark.parametrize("band_types", [[1], [2]])
    def test_read_image_composites_alpha(self, photo, dtype, planar, band_types):
        opacity = (photo[..., :1] / 64 - 1).clip(0, 1)
        alpha, max_value = scale_to_dtype(255 * opacity, dtype)
        colors, _ = scale_to_dtype(photo * (opacity if band_types == [1] else 1), dtype)
        pixels = read_image(
            encode_tiff(np.dstack([colors, alpha]), planar, extrasamples=band_types)
        )
        assert_allclose(pixels / max_value, photo / 255 * opacity + 1 - opacity, atol=0.01)

    def test_read_image_keeps_infrared_tagged_as_alpha(self, photo, dtype, planar):
        bands, _ = scale_to_dtype(np.dstack([photo, photo[..., 0].clip(1, 254)]), dtype)
        assert_array_equal(read_image(encode_tiff(bands, planar)), bands)

    def test_read_image_keeps_alpha_among_several_extra_bands(self, photo, dtype, planar):
        bands, _ = scale_to_dtype(np.dstack([photo, 255 * (photo > 128)]), dtype)
        assert_array_equal(read_image(encode_tiff(bands, planar, extrasamples=[0, 2, 0])), bands)


def test_pil_image_alpha_is_never_ambiguous(photo):
    alpha = photo[..., 0].clip(1, 254)
    image = Image.open(io.BytesIO(encode_tiff(np.dstack([0 * photo, alpha]))))
    assert_array_equal(read_image(image)[..., 0], 255 - alpha)


def test_read_image_composites_untagged_opencv_alpha(photo):
    foreground = photo[..., :1] > 128
    _, content = cv2.imencode(".tif", np.dstack([0 * photo, foreground * np.uint8(255)]))
    assert_array_equal(read_image(content.tobytes())[..., :1], 255 * ~foreground)


@pytest.mark.parametrize("n_bands", [2, 6])
def test_read_image_decodes_bands_stored_as_columns(photo, tmp_path, n_bands):
    bands = np.dstack([photo, photo[::-1]])[..., :n_bands]
    tifffile.imwrite(tmp_path / "a.tif", bands)
    assert_array_equal(read_image(tmp_path / "a.tif"), bands)


@pytest.mark.parametrize("variant", ["imagej", "ome"])
class TestNamedAxes:
    def encode_pages(self, pages, axes, variant):
        file = io.BytesIO()
        options = {variant: True, "metadata": {"axes": axes}}
        tifffile.imwrite(file, pages, photometric="minisblack", **options)
        return file.getvalue()

    @pytest.mark.parametrize("n_channels", [1, 2, 3, 4, 5])
    def test_read_image_stacks_channel_pages(self, photo, variant, n_channels):
        channels = np.dstack([photo, 255 * (photo > 128)])[..., -n_channels:].astype("u1")
        content = self.encode_pages(np.moveaxis(channels, 2, 0)[None], "ZCYX", variant)
        assert_array_equal(read_image(content), channels.squeeze(), strict=True)

    @pytest.mark.parametrize("axes", ["ZYX", "TYX", "ZCYX", "TCYX"])
    def test_read_image_rejects_depth_or_time_axis(self, variant, axes):
        pages = np.zeros((5, 2, 20, 20)[-len(axes) :], np.uint8)
        with pytest.raises(ValueError, match=f"{len(pages)} planes along the axis {axes[0]}"):
            read_image(self.encode_pages(pages, axes, variant))

    def test_read_image_rejects_truncated_channel_pages(self, photo, variant):
        content = self.encode_pages(np.moveaxis(photo, 2, 0), "CYX", variant)
        if variant == "ome":  # The metadata is at the end of the file, so it lists another page.
            content = content.replace(b'SizeC="3"', b'SizeC="4"')
        else:
            content = content[: len(content) // 2]
        with pytest.raises(ValueError, match=r"truncated|missing"):
            read_image(content)


def test_read_image_returns_first_page_of_stack_or_pyramid(photo, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(photo, 2, 0), photometric="minisblack")
    assert_array_equal(read_image(tmp_path / "a.tif"), photo[..., 0])
    with tifffile.TiffWriter(tmp_path / "b.tif") as writer:
        writer.write(photo, subifds=1)
        writer.write(photo[::2, ::2], subfiletype=1)
    assert_array_equal(read_image(tmp_path / "b.tif"), photo)


@pytest.mark.parametrize(
    "raw_variant", ["dng", "nef", "unmarked thumbnail", "pef", "cr2", "two pages"]
)
def test_read_image_rejects_camera_raw_with_tif_suffix(photo, tmp_path, raw_variant):
    path = tmp_path / "a.tif"
    sensor_data = photo[..., 0].astype("u2")
    with tifffile.TiffWriter(path, byteorder="<") as writer:
        if raw_variant == "dng":
            writer.write(photo, extratags=[(50706, "B", 4, (1, 4, 0, 0), True)])
        elif raw_variant == "two pages":
            writer.write(photo[::8, ::8], subfiletype=1)
        elif raw_variant != "pef":
            writer.write(photo[::8, ::8], subfiletype=int(raw_variant == "nef"), subifds=1)
        writer.write(
            sensor_data, photometric="minisblack" if raw_variant in ("dng", "two pages") else "cfa"
        )
    if raw_variant == "cr2":
        path.write_bytes(b"II*\0\x10\0\0\0CR\x02\0" + bytes(99))
    with pytest.raises(ValueError, match=r"a\.tif.*camera raw"):
        read_image(path)


def test_read_image_rejects_complex_samples(photo):
    with pytest.raises(ValueError, match="not real numbers"):
        read_image(encode_tiff(photo[..., 0].astype("c8"), photometric="minisblack"))


@pytest.mark.parametrize(("tag", "value"), [("ImageWidth", (9, 9)), ("ImageLength", 2**31)])
def test_read_image_rejects_corrupt_size_tags(photo, tag, value):
    file = io.BytesIO(encode_tiff(photo))
    with tifffile.TiffFile(file) as tiff_file:
        tiff_file.pages.first.tags[tag].overwrite(value)
    with pytest.raises(ValueError, match="cannot be read"):
        read_image(file)
