"""The white level of pixels of any dtype and bit depth: the value of full intensity.

It comes from the training set, not from each image's own range, so a dark image stays dark.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from skbof._core.types import NumericArray
from skbof._images.outliers import clip_outlier_pixels

UINT8_WHITE = 255.0  # Part of the saved formats: features are computed at this white level.


@dataclass(frozen=True)
class WhiteLevelRule:
    """The estimation of an image's white level from its peak intensity."""

    # Not tuned: the white levels of floats in [0, 1], and of 8, 10, 12, 14 and 16 bits.
    white_levels: tuple[float, ...] = (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0)
    # A white level is plausible if the peak intensity divided by it is between these.
    min_relative_peak: float = 1 / 16
    max_relative_peak: float = 2


def estimate_white_level(peak: float, rule: WhiteLevelRule) -> float:
    """Return the lowest standard white level that is plausible for ``peak``, or else ``peak``."""
    for white_level in rule.white_levels:
        if rule.min_relative_peak < peak / white_level < rule.max_relative_peak:
            return white_level
    return peak or UINT8_WHITE


class ImageStatistics(NamedTuple):
    """The pixel statistics of one image. ``peak`` is the largest magnitude, excluding outliers."""

    peak: float
    is_uint8: bool
    is_constant: bool = False
    is_grayscale: bool = False

    @classmethod
    def from_image(cls, image: NumericArray) -> ImageStatistics:
        """Compute the statistics of an image (H, W, channels)."""
        is_uint8 = image.dtype == np.uint8
        pixels = image if is_uint8 else clip_outlier_pixels(image[None])[0]
        minimum = float(pixels.min())
        maximum = float(pixels.max())
        subsample = image[::16, ::16]
        is_grayscale = bool((subsample == subsample[..., :1]).all())
        return cls(max(maximum, -minimum), is_uint8, minimum == maximum, is_grayscale)

    def select_white_level(self, training_white: float, rule: WhiteLevelRule) -> float:
        """Return ``training_white``, or the image's white level if its bit depth differs."""
        image_white = estimate_white_level(self.peak, rule)
        exceeds_training_range = self.peak > rule.max_relative_peak * training_white
        excludes_unit_range = training_white > rule.max_relative_peak / rule.min_relative_peak
        if exceeds_training_range or (image_white == 1 and excludes_unit_range):
            return image_white
        return min(training_white, UINT8_WHITE) if self.is_uint8 else training_white

    def compute_relative_peak(self, training_white: float, rule: WhiteLevelRule) -> float:
        """Return ``peak`` as a fraction of the selected white level."""
        return self.peak / self.select_white_level(training_white, rule)


def fit_white_level(images: Sequence[ImageStatistics], rule: WhiteLevelRule) -> float:
    """Return the white level of a training set: that of its median peak."""
    median_peak = float(np.quantile([image.peak for image in images], 0.5, method="higher"))
    return estimate_white_level(median_peak, rule)


def normalize_intensity(
    image: NumericArray,
    training_white: float,
    rule: WhiteLevelRule,
    statistics: ImageStatistics | None = None,
) -> NumericArray:
    """Scale an image (H, W, channels) to `UINT8_WHITE`. ``statistics`` is computed if None."""
    if image.dtype == np.uint8 and training_white == UINT8_WHITE and image[::8, ::8].max() > 1:
        return image
    statistics = statistics or ImageStatistics.from_image(image)
    scale = UINT8_WHITE / statistics.select_white_level(training_white, rule)
    return np.multiply(image, scale, dtype=np.float32)
