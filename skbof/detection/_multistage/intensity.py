"""The intensity statistics of a detector's training set, and warnings about other images."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from skbof._core.samples import Samples
from skbof._images.errors import format_image_name
from skbof._images.intensity import ImageStatistics, fit_white_level
from skbof.detection._multistage.config import IntensityConfig


class IntensityStatistics(NamedTuple):
    """The pixel statistics of the training set. The field names are the keys of ``exposure_``."""

    white: float
    min_relative_peak: float
    has_grayscale: bool

    @classmethod
    def from_images(
        cls, images: Sequence[ImageStatistics], config: IntensityConfig
    ) -> IntensityStatistics:
        """Aggregate the statistics of the training images."""
        white = fit_white_level(images, config)
        min_relative_peak = min(image.compute_relative_peak(white, config) for image in images)
        has_grayscale = any(image.is_grayscale and not image.is_constant for image in images)
        return cls(white, min_relative_peak, has_grayscale)

    def warn_if_out_of_distribution(
        self, images: Sequence[ImageStatistics], items: Samples, config: IntensityConfig
    ) -> None:
        """Warn of the first image that lacks the colour or the intensity range of training."""
        dark_threshold = self.min_relative_peak / config.dark_warning_factor
        for index, image in enumerate(images):
            if image.is_constant:
                continue
            is_dark = image.compute_relative_peak(self.white, config) < dark_threshold
            if image.is_grayscale and not self.has_grayscale:
                message = (
                    "is greyscale, but all training images were in colour. Add greyscale images "
                    "to the training set."
                )
            elif is_dark and not image.is_uint8:
                message = (
                    f"has a peak intensity of {image.peak:g}, far below that of any training "
                    f"image (white level {self.white:g}). If its bit depth is lower, rescale it "
                    "to that white level."
                )
            else:
                continue
            warnings.warn(f"{format_image_name(index, items[index])} {message}", stacklevel=4)
            return
