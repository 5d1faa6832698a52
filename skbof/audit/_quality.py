"""Statistics of one image, and the images that are blank, dark, bright, blurry or of an odd size.

An image is flagged only if it is also atypical of its class, because a class of night scenes is not
too dark. The limits were tuned on samples of 15 public data sets, with and without degradation.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.types import BoolArray, Float32Array, IntArray, Shape
from skbof._extractor import ImageChunk
from skbof._images.channels import COLOR
from skbof._images.resize import resize
from skbof.audit._issues import Issue
from skbof.audit._outliers import describe_appearance

MAX_SIZE = 512  # The longer side at which the statistics are computed.
MIN_CLASS_SIZE = 10  # A smaller class is compared with the whole data set.
TAIL_QUANTILE = 0.01  # The fraction of the pixels beyond the shadow level, and the highlight level.
REBLUR_SIGMA = 1.5
# An axis with less than this fraction of the other's gradient, as along stripes, has no edges.
MIN_GRADIENT_RATIO = 0.1

# Each limit is (levels of a uint8 image, fraction of the typical value). Both must be passed.
BLANK_LIMIT = 16, 0.25
DARK_LIMIT = 80, 0.4
BRIGHT_LIMIT = 85, 0.4  # Of the distance from the shadow level to white.
UNIFORM_CONTRAST = 2  # A uint8 image within this range is blank, even if that is typical.
TYPICAL_CONTRAST_QUANTILE = 0.1  # Low, because valid images of a sky or a sea are nearly uniform.
CLIPPED_LEVEL = 250
# The limit on the blur in excess of the typical, in pixels, at two values of the longer side.
BLUR_LIMIT_SIZES = 32, 256
BLUR_LIMITS = 0.75, 1.05
MIN_BLUR_RATIO = 1.5
MAX_SIDE_RATIO = 4  # To the median, in either direction, as for the next.
MAX_ASPECT_RATIO = 3
MIN_STANDARD_SHAPE_FRACTION = 0.95  # If so many images have one shape, any other shape is odd.


class ImageStatistics(NamedTuple):
    """The properties of one image. Levels are in the units of its dtype."""

    shape: Shape
    channel_count: int
    dtype: np.dtype
    shadow_level: float
    highlight_level: float
    contrast: float  # The largest range of a channel, after noise reduction.
    blur_sigma: float  # In pixels, at no more than `MAX_SIZE`.
    appearance: Float32Array


def compute_statistics(chunk: ImageChunk) -> ImageStatistics:
    """Return the statistics of the only image of ``chunk``."""
    _, height, width, channel_count = chunk.stack.shape
    scale = min(MAX_SIZE / max(height, width), 1)
    height = max(round(height * scale), 1)
    width = max(round(width * scale), 1)
    stack = resize(chunk.stack, (height, width))
    reduced = resize(stack, ((height + 1) // 2, (width + 1) // 2))
    planes = np.ascontiguousarray(reduced.reshape(-1, channel_count).T, np.float64)
    contrast = float(np.ptp(planes, axis=1).max())
    tail_count = int(TAIL_QUANTILE * planes.shape[1])
    pixels = stack[0]
    if chunk.stack.dtype != np.uint8:
        pixels = (pixels - pixels.min()) * (255 / (float(np.ptp(pixels)) or 1))
    pixels = pixels.astype(np.float32, copy=False)
    intensity = pixels @ np.full(channel_count, 1 / channel_count, np.float32)
    return ImageStatistics(
        chunk.original_shape,
        channel_count,
        chunk.stack.dtype,
        shadow_level=float(np.partition(planes.mean(axis=0), tail_count)[tail_count]),
        highlight_level=float(np.partition(planes.max(axis=0), ~tail_count)[~tail_count]),
        contrast=contrast,
        blur_sigma=estimate_blur_sigma(intensity),
        appearance=describe_appearance(pixels, intensity),
    )


def estimate_blur_sigma(image: Float32Array) -> float:
    """Return the Gaussian blur of the strongest edges, along the axis in which it is larger.

    Blurring again reduces the gradient of a sharp edge more than that of a soft one (Zhuo and Sim,
    2011). For a step edge with blur s, the sum of the gradient's fourth power is proportional to
    1 / s³. That power ignores a background that is out of focus.
    """
    reblurred = cv2.GaussianBlur(image, (0, 0), REBLUR_SIGMA)
    before, after = (
        np.array([_sum_fourth_powers(np.diff(pixels, axis=axis)) for axis in (0, 1)])
        for pixels in (image, reblurred)
    )
    has_edges = after > MIN_GRADIENT_RATIO**4 * after.max()
    if not has_edges.any():
        return 0.0
    variance_ratio = (before[has_edges] / after[has_edges]).min() ** (2 / 3)
    return float(REBLUR_SIGMA / np.sqrt(max(variance_ratio - 1, 0.01)))


def _sum_fourth_powers(values: Float32Array) -> float:
    squares = np.square(values).ravel()
    return float(np.einsum("i,i", squares, squares))


def find_quality_issues(statistics: list[ImageStatistics], labels: IntArray) -> Iterator[Issue]:
    """Yield at most one issue for each image: blank, dark, bright or blurry."""
    by_format = defaultdict(list)  # Levels of different pixel formats are not comparable.
    by_class = defaultdict(list)
    formats = zip([image.dtype for image in statistics], _count_channels(statistics), strict=True)
    rows = list(zip(statistics, formats, labels.tolist(), strict=True))
    for image, pixel_format, label in rows:
        if not _is_uniform(image):
            by_format[pixel_format].append(image)
            by_class[pixel_format, label].append(image)
    format_references = {key: _summarize_images(images) for key, images in by_format.items()}
    class_references = {
        key: _summarize_images(images)
        for key, images in by_class.items()
        if len(images) >= MIN_CLASS_SIZE
    }
    for index, (image, pixel_format, label) in enumerate(rows):
        if _is_uniform(image):
            yield Issue(
                index, "blank", 1, f"Uniform, at level {_format_level(image.highlight_level)}."
            )
            continue
        reference = class_references.get((pixel_format, label), format_references[pixel_format])
        if finding := _assess_quality(image, reference):
            yield Issue(index, *finding)


def _is_uniform(image: ImageStatistics) -> bool:
    return image.contrast <= (UNIFORM_CONTRAST if image.dtype == np.uint8 else 0)


def _summarize_images(images: list[ImageStatistics]) -> ImageStatistics:
    """Return the typical statistics. Between two images, the better is typical."""
    shadows, highlights, contrasts, sigmas = np.array(
        [(i.shadow_level, i.highlight_level, i.contrast, i.blur_sigma) for i in images]
    ).T
    return images[0]._replace(
        shadow_level=float(np.quantile(shadows, 0.5, method="lower")),
        highlight_level=float(np.quantile(highlights, 0.5, method="higher")),
        contrast=float(np.quantile(contrasts, TYPICAL_CONTRAST_QUANTILE, method="higher")),
        blur_sigma=float(np.quantile(sigmas, 0.5, method="lower")),
    )


def _assess_quality(
    image: ImageStatistics, typical: ImageStatistics
) -> tuple[str, float, str] | None:
    """Return the kind, score and detail of the image's first defect, if it has one."""
    is_uint8 = image.dtype == np.uint8  # The white level of another dtype is unknown.

    def is_below(value: float, typical_value: float, limit: tuple[float, float]) -> bool:
        return 0 <= value < min(limit[0] if is_uint8 else np.inf, limit[1] * typical_value)

    level = image.highlight_level
    if typical.shadow_level >= 0 and is_below(level, typical.highlight_level, DARK_LIMIT):
        detail = (
            f"Highlights reach level {_format_level(level)}; "
            f"{_format_level(typical.highlight_level)} is typical."
        )
        return "dark", 1 - level / typical.highlight_level, detail
    if is_below(image.contrast, typical.contrast, BLANK_LIMIT):
        detail = f"Nearly uniform: its levels span only {_format_level(image.contrast)}."
        return "blank", 1 - image.contrast / typical.contrast, detail
    depth = 255 - image.shadow_level
    typical_depth = 255 - typical.shadow_level
    if is_uint8 and level >= CLIPPED_LEVEL and is_below(depth, typical_depth, BRIGHT_LIMIT):
        detail = (
            f"Shadows are at level {image.shadow_level:.0f}; {typical.shadow_level:.0f} is typical."
        )
        return "bright", 1 - depth / typical_depth, detail
    blur_limit = np.interp(max(image.shape), BLUR_LIMIT_SIZES, BLUR_LIMITS)
    sigma = image.blur_sigma
    if sigma > max(np.hypot(typical.blur_sigma, blur_limit), MIN_BLUR_RATIO * typical.blur_sigma):
        detail = f"Edges are blurred by {sigma:.1f} px; {typical.blur_sigma:.1f} px is typical."
        return "blurry", 1 - typical.blur_sigma / sigma, detail
    return None


def _format_level(level: float) -> str:
    return f"{level:.2g}" if abs(level) < 10 else f"{level:.0f}"


def _count_channels(statistics: list[ImageStatistics]) -> IntArray:
    """Return the channel count of each image. That of a grey image is `COLOR`, as in estimators."""
    return np.array([COLOR if i.channel_count == 1 else i.channel_count for i in statistics])


def has_common_channel_count(statistics: list[ImageStatistics]) -> BoolArray:
    """Return which images have the most frequent channel count. One model takes only those."""
    channel_counts = _count_channels(statistics)
    return np.asarray(channel_counts == np.bincount(channel_counts).argmax())


def find_size_issues(statistics: list[ImageStatistics]) -> Iterator[Issue]:
    """Yield the images whose channel count, size or aspect ratio is unlike that of most others."""
    is_common = has_common_channel_count(statistics)
    sides = np.sort([image.shape for image in statistics])  # Portrait equals landscape.
    log_sizes = np.log(sides).mean(axis=1)
    log_aspects = np.log(sides[:, 1] / sides[:, 0])
    typical_size = np.quantile(log_sizes, 0.5, method="higher")
    typical_aspect = np.quantile(log_aspects, 0.5, method="lower")
    size_ratios = np.exp(np.abs(log_sizes - typical_size))
    aspect_ratios = np.exp(np.abs(log_aspects - typical_aspect))
    is_odd = (size_ratios > MAX_SIDE_RATIO) | (aspect_ratios > MAX_ASPECT_RATIO)
    ((common_sides, shape_count),) = Counter(map(tuple, sides.tolist())).most_common(1)
    if shape_count >= MIN_STANDARD_SHAPE_FRACTION * len(sides):
        is_odd |= (sides != common_sides).any(axis=1)
    typical_index = np.argmin(size_ratios * aspect_ratios)
    typical_shape = format_shape(statistics[typical_index].shape)
    for index in np.flatnonzero(is_odd | ~is_common).tolist():
        image = statistics[index]
        if not is_common[index]:
            common_count = statistics[is_common.argmax()].channel_count
            detail = f"Channel count {image.channel_count}; {common_count} is typical."
            yield Issue(index, "odd_size", 1, detail)
        else:
            detail = f"{format_shape(image.shape)} px; {typical_shape} px is typical."
            score = 1 - 1 / max(size_ratios[index], aspect_ratios[index])
            yield Issue(index, "odd_size", score, detail)


def format_shape(shape: Shape) -> str:
    """Return width × height, in the order that file managers use."""
    return f"{shape[1]}×{shape[0]}"
