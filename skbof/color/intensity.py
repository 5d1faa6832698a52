"""The transformer of per-channel intensity statistics.

The constants are part of the saved format. They were chosen by cross-validation on EuroSAT's 13
bands, and on the training images of docs/accuracy.md.
"""

import numpy as np

from skbof._core.jit import kernel
from skbof._core.types import Float32Array, Float64Array, ImageStack, NumericArray
from skbof._images.batch import ImageBatch
from skbof._images.intensity import ImageStatistics, WhiteLevelRule, estimate_white_level
from skbof._images.outliers import clip_outlier_pixels
from skbof._images.resize import resize
from skbof.color._global_descriptor import GlobalDescriptor

# Intensity is the signal here, so it may vary more than the factor of 4 between 10, 12, 14 and 16
# bits. Only the levels that dtype conversions produce are told apart.
WHITE_LEVEL_RULE = WhiteLevelRule((1.0, 255.0, 65535.0), min_relative_peak=1 / 127)
PEAK_HEADROOM = 1.9  # The training peaks stay this far below the rule's limit for their level.
IMAGE_SIDE = 64
N_OCTAVES = 4
QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
QUANTILE_INDICES = (QUANTILES * IMAGE_SIDE**2 / 4).astype(np.intp)  # Into the second octave.
LINEAR_RANGE = 0.05  # The logarithm is linear below this fraction of a channel's mean magnitude.
MIN_GRADIENT = 0.005  # Added to the mean gradient of the logarithm.
MIN_DEVIATION = (
    0.01  # Added to the standard deviation of a statistic, so that rounding is no signal.
)
THRESHOLDS = np.array([-1, 0, 1], np.float32)  # In standard deviations.


@kernel
def _scan_octaves(planes: Float32Array, gradients: Float32Array, halved: Float32Array) -> None:
    """Write the mean gradient of each octave of ``planes`` (n, side, side) to ``gradients``.

    ``gradients`` is (n, octaves). ``halved`` (n, side² / 4) receives the pixels of the second
    octave. ``planes`` is overwritten.
    """
    for index in range(len(planes)):
        plane = planes[index]
        for octave in range(gradients.shape[1]):
            side = len(plane) >> octave
            total = 0.0
            for y in range(side):
                for x in range(side - 1):
                    total += abs(plane[y, x + 1] - plane[y, x]) + abs(plane[x + 1, y] - plane[x, y])
            gradients[index, octave] = total / (side * (side - 1))
            for y in range(side // 2):
                for x in range(side // 2):
                    upper = plane[2 * y, 2 * x] + plane[2 * y, 2 * x + 1]
                    lower = plane[2 * y + 1, 2 * x] + plane[2 * y + 1, 2 * x + 1]
                    plane[y, x] = (upper + lower) / 4
                    if octave == 0:
                        halved[index, y * (side // 2) + x] = plane[y, x]


def _compute_statistics(logarithms: Float32Array) -> Float32Array:
    """Return the statistics of ``logarithms`` (n, channels, side, side), which is overwritten."""
    n_images, n_channels, side, _ = logarithms.shape
    gradients = np.empty((n_images * n_channels, N_OCTAVES), np.float32)
    halved = np.empty((n_images * n_channels, side**2 // 4), np.float32)
    _scan_octaves(logarithms.reshape(-1, side, side), gradients, halved)
    values = halved.reshape(n_images, n_channels, -1)
    log_ratios = values - values.mean(axis=1, keepdims=True)
    quantiles = np.sort(np.concatenate([values, log_ratios], axis=1))[..., QUANTILE_INDICES]
    log_gradients = np.log(gradients + MIN_GRADIENT)
    return np.hstack([quantiles.reshape(n_images, -1), log_gradients.reshape(n_images, -1)])


class IntensityTransformer(GlobalDescriptor):
    """Describe the intensity and the contrast of each channel, which other features normalise away.

    It separates day from night, strong from weak fluorescence, and the spectra of multispectral
    images. The statistics of a channel are seven quantiles of its logarithm, seven of its log-ratio
    to the pixel's other channels, and its mean gradient at four scales. Each is standardised, and
    encoded by three soft thresholds, so that a linear model can select an interval of it.

    Values are relative to a white level, so a copy with another dtype gives the same features, up
    to rounding. Hot and dead pixels are clipped. The features are invariant to flips and to
    rotations by multiples of 90°.

    Parameters
    ----------
    image_shape : tuple of int, default=None
        Shape of one image, when ``X`` is a table with a flattened image in each row. One entry
        may be -1.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to the process.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_channels_ : int
        Number of channels of the images passed to `fit`, which later images must have too. It is
        3 for greyscale and RGB images, which are interchangeable.
    white_level_ : float
        The value of full intensity in the training images, such as 1, 255 or 65535.
    channel_scales_ : ndarray of shape (n_channels,)
        The mean magnitude of each channel, as a fraction of the white level.
    mean_ : ndarray of shape (n_statistics,)
        The mean of each statistic.
    scale_ : ndarray of shape (n_statistics,)
        The regularised standard deviation of each statistic.
    n_features_in_ : int
        Number of columns of ``X``. Defined only when `fit` was given a table.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage import data
    >>> from skbof import IntensityTransformer
    >>> day, night = data.coffee(), data.coffee() // 4
    >>> transformer = IntensityTransformer().fit([day, night])
    >>> features = transformer.transform([day, night, night / 255])
    >>> np.allclose(features[1], features[0], atol=0.1), np.allclose(*features[1:], atol=0.01)
    (False, True)
    """

    _feature_name = "Intensity"
    _working_shape = (IMAGE_SIDE, IMAGE_SIDE)

    def _count_features(self) -> int:
        return len(self.mean_) * len(THRESHOLDS)

    def _fit(self, images: ImageBatch) -> None:
        # Three passes over the images keep the memory independent of their number.
        peaks = self._map_stacks(lambda _, stack: _clip_and_find_peaks(stack)[1], images)
        self.white_level_ = estimate_white_level(PEAK_HEADROOM * peaks.max(), WHITE_LEVEL_RULE)

        def compute_magnitudes(indices: slice, stack: ImageStack) -> NumericArray:
            return np.abs(self._make_thumbnails(images, indices, stack)).mean(axis=(2, 3))

        magnitudes = self._map_stacks(compute_magnitudes, images).mean(axis=0)
        self.channel_scales_ = np.where(magnitudes > 0, magnitudes, 1)
        statistics = self._read_statistics(images)
        self.mean_ = statistics.mean(axis=0)
        self.scale_ = statistics.std(axis=0) + MIN_DEVIATION

    def _compute_features(self, images: ImageBatch) -> Float32Array:
        standardized = (self._read_statistics(images) - self.mean_) / self.scale_
        return np.tanh(standardized[..., None] - THRESHOLDS).reshape(len(images), -1)

    def _make_thumbnails(
        self, images: ImageBatch, indices: slice, stack: ImageStack
    ) -> Float32Array:
        """Return ``stack`` as planes (n, ``n_channels_``, side, side) with a white level of 1."""
        is_uint8 = images.was_uint8(indices, stack)
        stack, peaks = _clip_and_find_peaks(stack)
        white_levels = [
            ImageStatistics(*statistics).select_white_level(self.white_level_, WHITE_LEVEL_RULE)
            for statistics in zip(peaks.tolist(), is_uint8.tolist(), strict=True)
        ]
        planes = np.moveaxis(resize(stack, self._working_shape), 3, 1)
        thumbnails = np.empty((len(stack), self.n_channels_, *self._working_shape), np.float32)
        thumbnails[:] = planes  # This broadcasts grayscale to RGB.
        thumbnails /= np.array(white_levels, np.float32)[:, None, None, None]
        return thumbnails

    def _read_statistics(self, images: ImageBatch) -> Float32Array:
        def describe_stack(indices: slice, stack: ImageStack) -> Float32Array:
            thumbnails = self._make_thumbnails(images, indices, stack)
            relative = np.abs(thumbnails) / (LINEAR_RANGE * self.channel_scales_[:, None, None])
            return _compute_statistics(np.copysign(np.log(1 + relative), thumbnails))

        return self._map_stacks(describe_stack, images)


def _clip_and_find_peaks(stack: ImageStack) -> tuple[ImageStack, Float64Array]:
    """Return ``stack`` with its outliers clipped, and the peak inlier magnitude of each image."""
    stack, lows, highs = clip_outlier_pixels(stack)
    return stack, np.maximum(-lows, highs)
