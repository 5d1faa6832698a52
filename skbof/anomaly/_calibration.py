"""The threshold: near-duplicate groups, outliers among the training images, and the quantile."""

import math

import numpy as np
from sklearn.metrics import euclidean_distances

from skbof._core.types import BoolArray, Float32Array, Float64Array, IntArray

# Distances between fingerprints, relative to the lower quartile of those to the other images.
SIMILAR_DISTANCE_RATIO = 0.5  # Nearer images share a fold, as two views of one part should.
DUPLICATE_DISTANCE_RATIO = 0.15  # Nearer images also count once.
DISTANCE_TOLERANCE = 1e-3  # Exceeds the rounding error of a distance between fingerprints.
OUTLIER_DEVIATIONS = 3.5  # Iglewicz and Hoaglin's limit on a robust z-score.
MAX_OUTLIER_FRACTION = 0.1
QUARTILE_DEVIATIONS = 0.6745  # The upper quartile of the standard normal distribution.


def group_images(
    fingerprints: Float32Array, distance_ratio: float
) -> tuple[IntArray, Float64Array]:
    """Return for each image the index of the first one within its radius, and the radii.

    Distinct parts of one product may look almost equal, so the radius is relative to the data.
    """
    distances = euclidean_distances(fingerprints.astype(np.float64))
    radii = distance_ratio * np.quantile(distances, 0.25, axis=1, method="higher")
    radii += DISTANCE_TOLERANCE
    groups = np.full(len(fingerprints), -1)
    for index, radius in enumerate(radii):
        if groups[index] < 0:
            groups[(groups < 0) & (distances[index] < np.minimum(radius, radii))] = index
    return groups, radii


def find_outliers(scores: Float64Array) -> BoolArray:
    """Return which of the positive ``scores`` are too high to be those of normal images.

    Equal scores are those of duplicates, and count once.
    """
    logarithms, indices = np.unique(np.log(scores), return_inverse=True)
    median, quartile = np.quantile(logarithms, [0.5, 0.75])
    fence = median + OUTLIER_DEVIATIONS * (quartile - median) / QUARTILE_DEVIATIONS
    kept_count = math.ceil((1 - MAX_OUTLIER_FRACTION) * len(logarithms))
    return logarithms[indices] > max(fence, logarithms[kept_count - 1])


def count_required_images(false_positive_rate: float) -> int:
    """Return the number of scores that a new one exceeds with at most that probability."""
    return math.ceil(1 / false_positive_rate - 1e-9) - 1


def compute_threshold(scores: Float64Array, false_positive_rate: float) -> float:
    """Return the value that a new score exceeds with probability ``false_positive_rate``.

    A new score exceeds the k-th largest of n with probability k / (n + 1), as in conformal
    prediction. With too few scores for the rate, the result is the largest.
    """
    return float(np.quantile(scores, 1 - false_positive_rate, method="weibull"))
