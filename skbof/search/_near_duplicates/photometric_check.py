"""The residual between two aligned images, and whether resampling and compression explain it.

Intensities are levels from 0 to 255. The constants were tuned on edited copies of photographs, and
on drawn forms and circuit boards with and without a small change.
"""

from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.types import BoolArray, Float32Array, Float64Array, NumericArray
from skbof._images.resize import resize
from skbof.search._near_duplicates.color_mapping import fit_robust_regression, sample_indices
from skbof.search._near_duplicates.thumbnails import UNIFORM_TOLERANCE
from skbof.search._near_duplicates.warping import dilate_mask

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# A binomial low-pass filter, and its first and second derivatives.
LOW_PASS = np.array([1, 4, 6, 4, 1]) / 16
DERIVATIVES = LOW_PASS, np.convolve(LOW_PASS, [-0.5, 0, 0.5]), np.convolve(LOW_PASS, [1, -2, 1])
WINDOW_SIDE = 5
# JPEG stores chroma at a lower resolution than luma, and with coarser quantisation.
CHROMA_STRIDE = 4
CHROMA_TOLERANCE_FACTOR = 1.4

# The noise model. The tolerance of a pixel is `NOISE_FACTOR` times the `NOISE_QUANTILE` of the
# residuals at a similar local contrast. Each bound is (offset in levels, fraction of that
# contrast). The minimum covers rounding and interpolation error, and the maximum covers aliasing
# and JPEG quality 15.
NOISE_QUANTILE = 0.8
NOISE_FACTOR = 4.5
MIN_TOLERANCE = 5, 0.03
MAX_TOLERANCE = 14, 0.3
MAPPING_ERROR = 0.15  # The error of a colour mapping, as a fraction of the change that it makes.
# A window agrees if the residual has less than this fraction of the variance of the images' mean.
# That is a correlation of 0.7.
MAX_VARIANCE_RATIO = 0.7
CLOSING_RADIUS = 0.1  # As a fraction of the side of the overlap.
SMALL_SAMPLE_COUNT = 16**2  # The size of the residual of two 32×32 images.
MAX_CONTRAST_GAIN = 5  # Recolouring reduces local contrast by no more than this factor.


class Residual(NamedTuple):
    """The low-pass filtered difference in luma of two images, at half of their resolution."""

    values: Float32Array
    mean: Float32Array  # Of the two images.
    contrast: Float32Array  # The local range of that mean, before filtering.
    valid: BoolArray
    motion: (
        Float64Array  # (2, 3): the affine displacement from the target's pixels to the source's.
    )


def compute_luma(planes: Float32Array) -> Float32Array:
    """Return the luma (h, w) of RGB planes (3, h, w)."""
    return (LUMA_WEIGHTS @ planes.reshape(3, -1)).reshape(planes.shape[1:])


def compute_residual(source: Float32Array, target: Float32Array, valid: BoolArray) -> Residual:
    """Subtract RGB planes (3, h, w), and regress out subpixel motion and a difference in blur.

    To first order, those add the first and second derivatives of the image to the difference.
    """
    source_luma = compute_luma(source)
    difference = (compute_luma(target) - source_luma) * valid
    mean: NumericArray = source_luma + difference / 2
    values = _downsample_image(difference)
    valid = np.ascontiguousarray(valid[::2, ::2])
    derivatives = _downsample_image(mean, 1, 0), _downsample_image(mean, 0, 1)
    laplacian = np.add(_downsample_image(mean, 2, 0), _downsample_image(mean, 0, 2))
    contrast = np.ascontiguousarray(_compute_local_range(mean, WINDOW_SIDE + 2)[::2, ::2])
    # Only pixels with contrast carry information, and on a page of text they are few.
    indices = sample_indices(valid & (contrast >= contrast[valid].mean() - 1))
    scale = np.float32(1 / max(values.shape))
    y, x = np.array(np.divmod(indices, values.shape[1]), np.float32) * scale
    dx, dy = (derivative.take(indices) for derivative in derivatives)
    features = np.column_stack([dx * x, dx * y, dx, dy * x, dy * y, dy, laplacian.take(indices)])
    weights = fit_robust_regression(features, values.take(indices)[:, None], 10 * np.eye(7))[:, 0]
    motion = weights[:6].reshape(2, 3) * np.array([scale, scale, 1], np.float32)
    columns = np.arange(values.shape[1], dtype=np.float32)
    rows = np.arange(values.shape[0], dtype=np.float32)[:, None]
    for (x_slope, y_slope, offset), derivative in zip(motion, derivatives, strict=True):
        values -= (x_slope * columns + (y_slope * rows + offset)) * derivative
    values -= weights[6] * laplacian
    return Residual(
        values * valid, _downsample_image(mean), contrast, valid, motion * [0.5, 0.5, 1]
    )


def compute_similarity(
    residual: Residual, source: Float32Array, mapped: Float32Array
) -> tuple[float, bool]:
    """Return the fraction of windows that agree, of those that are not equal and uniform.

    Also return whether the colour mapping from RGB planes ``source`` to ``mapped`` has erased an
    edge, by giving an object the colour of its background. That difference has a zero residual.
    """
    variance = _compute_local_variance(residual.mean)
    source_luma, mapped_luma = (
        _downsample_image(compute_luma(planes)) for planes in (source, mapped)
    )
    erased_variance = _compute_local_variance(source_luma)
    erased_variance -= MAX_CONTRAST_GAIN**2 * _compute_local_variance(mapped_luma)
    erased_variance *= residual.valid
    excess_error = _average_windows(residual.values**2) - MAX_VARIANCE_RATIO * variance
    # A lower variance is noise. In an image of low contrast, smaller differences matter.
    noise_floor = (
        min(UNIFORM_TOLERANCE / 2, float(residual.mean[residual.valid].std()) / 5 + 1.5) ** 2
    )
    differs = residual.valid & (np.maximum(excess_error, erased_variance) > noise_floor)
    agrees = residual.valid & ~differs & (variance > noise_floor / 2)
    # Uniform pixels between differences, as in two photographs in one frame, count as different.
    radius = int(CLOSING_RADIUS * np.sqrt(differs.size))
    differs = ~dilate_mask(~dilate_mask(differs, radius), radius) & residual.valid & ~agrees
    agreeing_count = int(agrees.sum())
    # The lower bound keeps a few agreeing pixels of a uniform image from giving a high score.
    similarity = agreeing_count / max(agreeing_count + int(differs.sum()), WINDOW_SIDE**2)
    # A mapping that changes most pixels may clip highlights or shadows by about as much.
    clipping_tolerance = np.median(np.abs(mapped_luma - source_luma)[residual.valid])
    is_erased = erased_variance.max() > (UNIFORM_TOLERANCE + clipping_tolerance) ** 2
    return float(similarity), bool(is_erased)


def compute_relative_error(residual: Residual) -> float:
    """Return the RMS residual, divided by its number of samples in units of `SMALL_SAMPLE_COUNT`.

    Distinct tiny images can agree by chance, and their differences would pass for noise. So the
    fewer samples a pair has, the closer it must be.
    """
    sample_count = np.count_nonzero(residual.valid)
    rms = np.linalg.norm(residual.values) / np.sqrt(sample_count)
    return float(rms / max(sample_count / SMALL_SAMPLE_COUNT, 1))


def has_luma_outlier(
    residual: Residual, source: Float32Array, mapped: Float32Array, factor: float = 1
) -> bool:
    """Return whether a residual exceeds ``factor`` times its tolerance.

    ``source`` and ``mapped`` are the RGB planes before and after the colour mapping.
    """
    rgb = source[:, ::2, ::2], mapped[:, ::2, ::2]
    return _has_outlier(np.abs(residual.values), residual.contrast, residual.valid, rgb, factor)


def has_chroma_outlier(
    source: Float32Array, mapped: Float32Array, target: Float32Array, valid: BoolArray
) -> bool:
    """Return whether the chroma of RGB planes ``mapped`` and ``target`` differs locally."""
    height, width = (max(length // CHROMA_STRIDE, 1) for length in valid.shape)
    difference, reference = (
        resize(planes[..., None], (height, width))[..., 0]
        for planes in ((target - mapped) * valid, mapped)
    )
    errors = np.abs(difference - compute_luma(difference)).max(axis=0)
    ranges = [_compute_local_range(plane, WINDOW_SIDE) for plane in reference + difference / 2]
    centers = np.s_[..., CHROMA_STRIDE // 2 :: CHROMA_STRIDE, CHROMA_STRIDE // 2 :: CHROMA_STRIDE]
    valid = valid[centers][:height, :width]
    rgb = source[centers], mapped[centers]
    return _has_outlier(errors, np.max(ranges, axis=0), valid, rgb, CHROMA_TOLERANCE_FACTOR)


def _has_outlier(
    errors: Float32Array,
    contrast: Float32Array,
    valid: BoolArray,
    rgb: tuple[Float32Array, Float32Array],
    factor: float,
) -> bool:
    """Estimate the noise in each octave of ``contrast``, and test ``errors`` against it.

    ``rgb`` is the source's planes before and after the colour mapping, at the same resolution.
    """
    min_tolerance = MIN_TOLERANCE[0] + MIN_TOLERANCE[1] * contrast
    rows, columns = np.divmod(np.flatnonzero(errors > factor * min_tolerance), errors.shape[1])
    if not len(rows):
        return False
    indices = np.flatnonzero(valid)[:: valid.size // 2**14 + 1]
    sampled_errors = errors.take(indices)
    sampled_octaves = np.frexp(contrast.take(indices) + 1)[1]
    noise = np.zeros(10)
    for octave in np.flatnonzero(np.bincount(sampled_octaves)):
        octave_errors = sampled_errors[sampled_octaves == octave]
        rank = int(NOISE_QUANTILE * len(octave_errors))
        noise[octave] = np.partition(octave_errors, rank)[rank]
    contrast = contrast[rows, columns]
    noise_levels = np.maximum.accumulate(noise)[np.frexp(contrast + 1)[1]]
    tolerance = np.minimum(
        min_tolerance[rows, columns] + NOISE_FACTOR * noise_levels,
        MAX_TOLERANCE[0] + MAX_TOLERANCE[1] * contrast,
    )
    before, after = (planes[:, rows, columns] for planes in rgb)
    tolerance += MAPPING_ERROR * np.abs(after - before).max(axis=0)
    return bool((errors[rows, columns] > factor * tolerance).any())


def _downsample_image(image: Float32Array, x_order: int = 0, y_order: int = 0) -> Float32Array:
    """Low-pass filter an image or a derivative of it, and keep every second row and column."""
    filtered = cv2.sepFilter2D(image, -1, DERIVATIVES[x_order], DERIVATIVES[y_order])
    return np.ascontiguousarray(filtered[::2, ::2])


def _compute_local_range(image: Float32Array, side: int) -> Float32Array:
    return np.asarray(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8)))


def _compute_local_variance(image: Float32Array) -> Float32Array:
    return np.abs(_average_windows(image**2) - _average_windows(image) ** 2)


def _average_windows(image: Float32Array) -> Float32Array:
    return np.asarray(cv2.blur(image, (WINDOW_SIDE, WINDOW_SIDE)))
