"""TIFF decoding. tifffile returns raw samples, which are converted by the tags of their page."""

from typing import IO, TYPE_CHECKING

import numpy as np

from skbof._core.checks import check_output_size
from skbof._images.errors import ImageError
from skbof._images.io.header import ORIENTATION_TAG, AlphaFormat, Header, resolve_orientation
from skbof._images.io.pillow import read_pillow_header

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

# Values of the PhotometricInterpretation tag.
_WHITE_IS_ZERO = 0
_BLACK_IS_ZERO = 1
_RGB = 2
_PALETTE = 3
_CMYK = 5
_YCBCR = 6
_RAW_PHOTOMETRICS = {32803, 34892}  # Color filter array, and linear raw.
# The number of color bands of each interpretation that this module converts.
_N_COLOR_BANDS = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3}
# Values of the Compression tag.
_UNCOMPRESSED = 1
_JPEG = 7
_CCITT_AND_OLD_JPEG = {2, 3, 4, 6}
# Values of the ExtraSamples tag.
_PREMULTIPLIED_ALPHA = 1
_STRAIGHT_ALPHA = 2

_CONTIGUOUS = 1  # The value of the PlanarConfiguration tag for interleaved bands.
_MAX_BAND_COUNT = 16  # The largest page width that `_has_bands_as_columns` treats as a band count.
# In tifffile's axis codes: rows, columns, channels stored as pages, and the samples of one page.
_IMAGE_AXES = "YXCS"
_AXIS_NAMES = {"Z": "Z (depth)", "T": "T (time)"}


def _open_tiff(file: IO[bytes]) -> TiffFile:
    import tifffile

    # Override the name, because tifffile selects vendor-specific variants by file extension.
    return tifffile.TiffFile(file, name="image", _multifile=False)


def _get_photometric(page: TiffPage) -> int:
    """Return the photometric interpretation. Some scientific software omits the tag."""
    default = _RGB if page.samplesperpixel > 2 else _BLACK_IS_ZERO
    return page.tags.valueof("PhotometricInterpretation", default)


def _is_camera_raw(page: TiffPage) -> bool:
    ifds = [page, *(page.pages or ())]
    return "DNGVersion" in page.tags or any(
        ifd.keyframe.photometric in _RAW_PHOTOMETRICS for ifd in ifds
    )


def _is_thumbnail(page: TiffPage) -> bool:
    return page.is_reduced and bool(page.subifds or page.parent.pages.is_multipage)


def _is_truncated(page: TiffPage) -> bool:
    """Return whether compressed data extends past the end of the file. Some codecs ignore that."""
    end_offsets = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    file_size = page.parent.filehandle.size
    return page.compression != _UNCOMPRESSED and max(end_offsets, default=0) > file_size


def _has_bands_as_columns(page: TiffPage) -> bool:
    """Return whether an array (H, W, bands) was written as H pages, which is tifffile's default."""
    is_narrow = page.imagewidth <= _MAX_BAND_COUNT < page.imagelength and page.samplesperpixel == 1
    return is_narrow and page.is_shaped and page.parent.pages.is_multipage


def _requires_pillow(page: TiffPage) -> bool:
    """Return whether ``page`` uses CCITT or old-style JPEG, or colors tifffile does not convert.

    Those color spaces include Lab, and YCbCr other than in interleaved JPEG.
    """
    if page.compression in _CCITT_AND_OLD_JPEG:
        return True
    if _get_photometric(page) == _YCBCR:
        return page.compression != _JPEG or page.planarconfig != _CONTIGUOUS
    return _get_photometric(page) not in _N_COLOR_BANDS


def _find_channel_series(tiff: TiffFile) -> TiffPageSeries | None:
    """Return the pages that store the channels of the image, or None if the first page has all."""
    page = tiff.pages.first
    has_named_axes = tiff.is_imagej or tiff.is_ome
    if not (has_named_axes or (page.is_shaped and tiff.pages.is_multipage)):
        return None
    series = tiff.series[0]
    has_bands_as_columns = not has_named_axes and _has_bands_as_columns(page)
    if has_bands_as_columns and series.ndim == 3:
        return series
    for axis, size in zip(series.axes, series.shape, strict=True):
        if axis not in _IMAGE_AXES and size > 1:
            if not (has_named_axes or has_bands_as_columns):
                return None
            raise ImageError(
                f"is a stack of {size} planes along the axis {_AXIS_NAMES.get(axis, axis)}. Pass "
                "one plane or a projection of tifffile.imread(path), whose axes are "
                f"{series.axes}, with any channels last."
            )
    if (tiff.imagej_metadata or {}).get("images", 1) > series.size // page.size:
        raise ValueError("it is truncated")
    if "C" not in series.axes:
        return None
    if any(channel_page is None for channel_page in series):
        raise ImageError(
            "has channels that are missing, or stored in other files. Pass an array of all "
            "channels, such as np.moveaxis(tifffile.imread(path), 0, -1)."
        )
    return series


def _get_series_layout(series: TiffPageSeries) -> tuple[int, int]:
    """Return the indices of the row axis and the column axis of ``series``."""
    return (series.axes.index("Y"), series.axes.index("X")) if "C" in series.axes else (0, 1)


def _decode_channel_series(file: IO[bytes]) -> np.ndarray:
    with _open_tiff(file) as tiff:
        series = tiff.series[0]
        samples = np.moveaxis(series.asarray(maxworkers=1), _get_series_layout(series), (0, 1))
    return samples.reshape(*samples.shape[:2], -1)


def _get_full_scale(page: TiffPage) -> float:
    """Return the value of full intensity in the result of `_decode_samples`."""
    assert page.dtype is not None
    if page.dtype.kind == "f":
        return 1
    bit_depth = _get_bit_depth(page)
    return 2 ** (bit_depth - 1) - 1 if page.dtype.kind == "i" else 2 ** max(bit_depth, 8) - 1


def _get_bit_depth(page: TiffPage) -> int:
    # tifffile rescales bands of unequal bit depths to the range of the dtype.
    assert page.dtype is not None
    return page.bitspersample if isinstance(page.bitspersample, int) else 8 * page.dtype.itemsize


def _get_alpha_format(page: TiffPage) -> AlphaFormat | None:
    """Return the format of the only extra sample of ``page``, unless it is tagged as data.

    Encoders tag any fourth band as alpha, and OpenCV writes RGBA without the tag.
    """
    (sample_type, *_) = page.extrasamples or [_STRAIGHT_ALPHA]
    if sample_type not in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA):
        return None
    return AlphaFormat(_get_full_scale(page), sample_type == _PREMULTIPLIED_ALPHA)


def _decode_samples(page: TiffPage) -> np.ndarray:
    """Return the samples (H, W, bands) of ``page``."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate, H, W, interleaved)
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
    bit_depth = _get_bit_depth(page)
    if samples.dtype.kind in "bu" and bit_depth < 8:
        # Rescale to 8 bits, as the decoders of all other formats do.
        lookup_table = np.linspace(0, 255, 2**bit_depth).round().astype(np.uint8)
        return lookup_table[samples.view(np.uint8)]
    return samples


def _convert_colors(page: TiffPage, samples: np.ndarray, full_scale: float) -> np.ndarray:
    """Convert inverted grayscale, palette indices or CMYK in ``samples`` to grayscale or RGB."""
    photometric = _get_photometric(page)
    colors = samples[..., : _N_COLOR_BANDS[photometric]]
    if photometric == _WHITE_IS_ZERO:
        return ~colors if colors.dtype.kind == "i" else full_scale - colors
    if photometric == _PALETTE:
        palette = np.asarray(page.colormap).T  # 16-bit, but some programs store 8-bit values.
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        index_scale = int(full_scale) // (2**page.bitspersample - 1)
        return palette[colors[..., 0] // index_scale]
    rgb = full_scale - colors[..., :3]
    brightness = 1 - colors[..., 3] / np.float32(full_scale)
    rounding_offset = 0 if rgb.dtype.kind == "f" else 0.5
    for plane in np.moveaxis(rgb, 2, 0):
        plane[:] = plane * brightness + rounding_offset
    return rgb


def _decode_tiff(file: IO[bytes]) -> np.ndarray:
    with _open_tiff(file) as tiff:
        page = tiff.pages.first
        samples = _decode_samples(page)
        photometric = _get_photometric(page)
        if photometric in (_BLACK_IS_ZERO, _RGB, _YCBCR):
            return samples
        colors = _convert_colors(page, samples, _get_full_scale(page))
    extra_samples = samples[..., _N_COLOR_BANDS[photometric] :]
    return np.dstack([colors, extra_samples]) if extra_samples.size else colors


def read_tiff_header(file: IO[bytes]) -> Header:
    """Read and validate the tags of the first page."""
    with _open_tiff(file) as tiff:
        if not tiff.pages:
            raise ValueError("it is truncated or corrupt")
        page = tiff.pages.first
        if _is_camera_raw(page):
            raise ValueError("it is in a camera raw format, which is not supported")
        if _is_thumbnail(page):
            raise ValueError("its first page is only a thumbnail, as in a camera raw file")
        if _is_truncated(page):
            raise ValueError("it is truncated")
        series = _find_channel_series(tiff)
        if series is None and _requires_pillow(page):
            file.seek(0)
            return read_pillow_header(file, "TIFF")
        if page.dtype is None or page.dtype.kind == "c":
            raise ImageError("has samples that are not real numbers of a known dtype. Convert it.")
        n_colors = _N_COLOR_BANDS[_get_photometric(page)]
        if page.samplesperpixel < n_colors:
            raise ValueError(
                f"its SamplesPerPixel is {page.samplesperpixel}, but its color space has {n_colors}"
            )
        xmp = page.tags.valueof("XMP", b"")
        xmp = xmp.encode() if isinstance(xmp, str) else bytes(xmp)
        orientation = resolve_orientation(page.tags.valueof(ORIENTATION_TAG), xmp)
        # A corrupt size tag may contain any value, or several values.
        stored_shape = page.shaped if series is None else series.shape
        check_output_size(stored_shape, page.dtype.itemsize, "Save only the bands that you need.")
        if series is not None:
            height, width = (series.shape[axis] for axis in _get_series_layout(series))
            n_channels = series.size // (height * width)
            return Header((height, width), orientation, _decode_channel_series, None, n_channels)
        n_extra_samples = page.samplesperpixel - n_colors
        is_grayscale = _get_photometric(page) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
        n_channels = (1 if is_grayscale else 3) + n_extra_samples
        alpha = _get_alpha_format(page) if n_extra_samples == 1 else None
        shape = int(page.imagelength), int(page.imagewidth)
        return Header(shape, orientation, _decode_tiff, None, n_channels, alpha)
