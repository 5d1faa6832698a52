"""Loading at the working resolution, and conversion to luma and chroma planes."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, TypedDict

import numpy as np

from skbof._core.types import BoolArray, Float32Array, ImageStack, IntArray, Shape
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof._images.errors import ImageError
from skbof._images.intensity import UINT8_WHITE, ImageStatistics, WhiteLevelRule, fit_white_level
from skbof._images.masks import fill_masked
from skbof._images.resize import resize

MIN_SIDE = 8  # Of a working image.
ASPECT_TOLERANCE = 0.03
# Part of the saved format: a plane is `SQRT_SCALE * sqrt(pixel + SQRT_OFFSET)`. The square root
# equalizes photon noise between dark and bright regions, and the scale keeps a range of about 255.
SQRT_OFFSET = 16
SQRT_SCALE = 23
GAIN_MARGIN = 1.25  # The factor by which exposure is corrected beyond the range of training.
MAX_CHROMA_PLANES = 3
MIN_CONTRAST = 16  # Planes with a lower standard deviation are amplified to this one.
MAX_AMPLIFICATION = 256
SAMPLES_PER_IMAGE = 1024


class Sizing(TypedDict):
    """The rule that gives an image's working shape."""

    shape: Shape  # The working shape of the median training image.
    scale: float  # Its working size divided by its original size.
    has_fixed_aspect: bool


def has_equal_aspect(shape: Shape, other_shape: Shape) -> bool:
    """Return whether one shape is the other at some scale."""
    return abs(math.log(shape[0] * other_shape[1] / (shape[1] * other_shape[0]))) < ASPECT_TOLERANCE


def scale_shape(shape: Shape, scale: float) -> Shape:
    """Return ``shape`` times ``scale``, with sides of at least `MIN_SIDE`."""
    return max(round(shape[0] * scale), MIN_SIDE), max(round(shape[1] * scale), MIN_SIDE)


def fit_sizing(shapes: IntArray, max_size: int) -> Sizing:
    """Find the scale at which the median of ``shapes`` (n, 2) has at most ``max_size²`` pixels."""
    height, width = shapes[np.argsort(shapes.prod(axis=1))[len(shapes) // 2]].tolist()
    scale = min(max_size / math.sqrt(height * width), 1.0)
    has_aspect = [has_equal_aspect(shape, (height, width)) for shape in shapes.tolist()]
    return Sizing(
        shape=scale_shape((height, width), scale),
        scale=scale,
        has_fixed_aspect=bool(np.mean(has_aspect) > 0.9),
    )


def compute_working_shape(shape: Shape, sizing: Sizing) -> Shape:
    """Return the working shape of an image, which has the same aspect ratio.

    Images of one aspect ratio are taken to show one field of view at any resolution. Others, such
    as planks of several lengths, are taken to have one resolution.
    """
    has_aspect = has_equal_aspect(scale_shape(shape, 1024), sizing["shape"])
    if sizing["has_fixed_aspect"] and has_aspect:
        return sizing["shape"][0], sizing["shape"][1]
    return scale_shape(shape, sizing["scale"])


class WorkingImage(NamedTuple):
    """An image at the working resolution. ``mask`` (H, W) is True where to inspect, or None."""

    pixels: Float32Array  # (H, W, channels), in the units of the original.
    mask: BoolArray | None
    statistics: ImageStatistics


def scale_mask(mask: BoolArray, shape: Shape) -> BoolArray:
    """Resize ``mask`` by nearest-neighbor interpolation."""
    rows, columns = (
        ((np.arange(length) + 0.5) * mask_length / length).astype(np.intp)
        for length, mask_length in zip(shape, mask.shape, strict=True)
    )
    return mask[rows][:, columns]


def load_working_image(batch: ImageBatch, shape: Shape, mask: BoolArray | None) -> WorkingImage:
    """Load the only image of ``batch``, and inpaint the pixels that ``mask`` excludes."""

    def resize_stack(indices: slice, stack: ImageStack) -> WorkingImage:
        pixels = resize(stack, shape).astype(np.float32, copy=False)
        is_excluded = batch.get_mask(indices)
        if mask is not None:
            is_outside = ~scale_mask(mask, stack.shape[1:3])[None]
            is_excluded = is_outside if is_excluded is None else is_excluded | is_outside
        inspected = None
        if is_excluded is not None:
            # A working pixel that depends on any excluded pixel is excluded too.
            is_excluded = resize(is_excluded[..., None].view(np.uint8), shape) > 0
            if is_excluded.all():
                raise ImageError(
                    f"has no pixel to inspect at the working shape {shape}. Enlarge the region "
                    "where mask is True, or increase max_size."
                )
            pixels = fill_masked(np.ma.array(pixels, mask=is_excluded.repeat(pixels.shape[3], 3)))
            inspected = ~is_excluded[0, :, :, 0]
        if stack.dtype == np.uint8:
            statistics = ImageStatistics(float(pixels.max()), is_uint8=True)
        else:
            statistics = ImageStatistics.from_image(pixels[0])
        return WorkingImage(pixels[0], inspected, statistics)

    (image,) = batch.map(resize_stack, 1, target_shapes=np.array([shape]))
    return image


class Photometry(TypedDict):
    """The conversion of pixels to planes."""

    white_level_rule: dict[str, Any]
    white: float
    mean: float  # The mean intensity that the exposure of each image is corrected to.
    max_gain: float
    # (planes, channels). The first row gives luma. Rows after the chroma planes are summarized.
    basis: Float32Array
    center: Float32Array  # (channels,)


def sample_pixels(image: WorkingImage) -> WorkingImage:
    """Return an image of one column of the inspected pixels, which suffices to fit `Photometry`."""
    n_channels = image.pixels.shape[2]
    pixels = (
        image.pixels.reshape(-1, n_channels) if image.mask is None else image.pixels[image.mask]
    )
    indices = np.random.default_rng(0).integers(len(pixels), size=SAMPLES_PER_IMAGE)
    return WorkingImage(pixels[indices, None], None, image.statistics)


def _measure_exposure(
    image: WorkingImage, white: float, rule: WhiteLevelRule
) -> tuple[float, float]:
    """Return the factor that scales ``image`` to `UINT8_WHITE`, and then its mean magnitude."""
    scale = UINT8_WHITE / image.statistics.select_white_level(white, rule)
    pixels = image.pixels if image.mask is None else image.pixels[image.mask]
    return scale, max(scale * float(np.abs(pixels).mean()), 1e-6)


def _compress_pixels(image: WorkingImage, photometry: Photometry) -> Float32Array:
    """Correct the exposure and take the square root. Returns (pixels, channels)."""
    rule = WhiteLevelRule(**photometry["white_level_rule"])
    scale, mean = _measure_exposure(image, photometry["white"], rule)
    gain = min(max(photometry["mean"] / mean, 1 / photometry["max_gain"]), photometry["max_gain"])
    pixels = image.pixels.reshape(-1, image.pixels.shape[2])
    n_channels = len(photometry["center"])
    if n_channels == 1 < pixels.shape[1]:
        pixels = pixels.mean(axis=1, keepdims=True)
    values = np.abs(pixels)
    values *= gain * scale
    values += SQRT_OFFSET
    np.sqrt(values, out=values)
    values -= math.sqrt(SQRT_OFFSET)
    return np.broadcast_to(np.copysign(values, pixels, out=values), (len(pixels), n_channels))


def fit_photometry(samples: Sequence[WorkingImage], n_channels: int | None) -> Photometry:
    """Fit the conversion to the results of `sample_pixels`. ``n_channels`` is the batch's."""
    rule = WhiteLevelRule()
    white = fit_white_level([sample.statistics for sample in samples], rule)
    means = np.array([_measure_exposure(sample, white, rule)[1] for sample in samples])
    low, median, high = np.quantile(means, [0.05, 0.5, 0.95], method="nearest").tolist()
    channel_count = max(sample.pixels.shape[2] for sample in samples)
    photometry = Photometry(
        white_level_rule=asdict(rule),
        white=white,
        mean=median,
        max_gain=GAIN_MARGIN * max(high / median, median / low),
        basis=np.eye(channel_count, dtype=np.float32),
        center=np.zeros(channel_count, np.float32),
    )
    values = np.vstack([_compress_pixels(sample, photometry) for sample in samples], dtype=float)
    values *= SQRT_SCALE
    # Bands other than red, green and blue may have unrelated units.
    contrasts = values.std(axis=0) if n_channels != COLOR else values.std(axis=0).max(keepdims=True)
    amplifications = np.maximum(
        MIN_CONTRAST / np.maximum(contrasts, MIN_CONTRAST / MAX_AMPLIFICATION), 1
    )
    luma_axis = np.full((1, channel_count), 1 / channel_count)
    chroma_axes = np.linalg.svd(luma_axis)[2][1:]
    chroma = ((values - values.mean(axis=0)) * amplifications) @ chroma_axes.T
    chroma_axes = np.linalg.eigh(chroma.T @ chroma)[1].T[::-1] @ chroma_axes
    basis = np.vstack([luma_axis, chroma_axes]) * amplifications * SQRT_SCALE
    photometry["basis"] = basis.astype(np.float32)
    photometry["center"] = (values.mean(axis=0) / SQRT_SCALE).astype(np.float32)
    return photometry


def compute_planes(image: WorkingImage, photometry: Photometry) -> Float32Array:
    """Return the planes (n, H, W): luma, and the principal components of chroma.

    Components after `MAX_CHROMA_PLANES` are replaced by their norm, so that no band is ignored.
    """
    basis = photometry["basis"]
    planes = basis @ _compress_pixels(image, photometry).T
    planes -= (basis @ photometry["center"])[:, None]
    kept_count = 1 + MAX_CHROMA_PLANES
    if len(planes) > kept_count:
        planes = np.vstack([planes[:kept_count], np.linalg.norm(planes[kept_count:], axis=0)])
    return planes.reshape(-1, *image.pixels.shape[:2])
