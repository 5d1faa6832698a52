"""Outlier scores: from global image statistics, and from a classifier's held-out predictions.

The distance between embeddings alone does not reveal foreign images, because they resemble each
other as the images of a class do. What reveals them is that no label fits them or their neighbours.
The constants were fitted to five data sets with 2% of images from another set.
"""

import cv2
import numpy as np
from scipy import stats
from sklearn.neighbors import NearestNeighbors

from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof._images.resize import resize

TEXTURE_SIZE = 256  # The longer side at which the pyramid starts.
PYRAMID_LEVEL_COUNT = 4
COLOR_GRID_SHAPE = 32, 32
COLOR_QUANTILES = 0.02, 0.5, 0.98
COLOR_UNIT = 40  # In levels. It gives colours the scale of the logarithmic statistics.
OPPONENT_AXES = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [-0.5, -0.5, 1]], np.float32)

INLIER_FRACTION = 0.9
CONCENTRATION_STEP_COUNT = 4
MIN_DEVIATION = 0.05  # A smaller difference in a statistic is not visible.
# Of the z-score from `compute_appearance_scores`: alone, and where the labels are evidence too.
UNLABELED_THRESHOLD = 3.5
LABELED_THRESHOLD = 4.5

NEIGHBOR_COUNT = 5
MAX_REFERENCE_COUNT = 10_000  # Neighbours are searched among these, which keeps the time linear.
# The logistic regression of "foreign" on the columns of `compute_labeled_scores`.
WEIGHTS = np.array([-5.6, -1.8, -4.5, 0.74])
INTERCEPT = 4.2
# With a weak classifier, many valid images fit no label. So the threshold is at least this many
# times as far above the median as the 90th percentile is.
MIN_TAIL_RATIO = 1.3


def describe_appearance(image: Float32Array, intensity: Float32Array) -> Float32Array:
    """Return colour and texture statistics of an image (H, W, channels) with levels up to 255.

    ``intensity`` (H, W) is the mean of its channels.
    """
    height, width, channel_count = image.shape
    grid = resize(image[None], COLOR_GRID_SHAPE).reshape(-1, channel_count)
    colors = np.sort(OPPONENT_AXES @ grid[:, [0, channel_count // 2, -1]].T)
    ranks = (np.array(COLOR_QUANTILES) * colors.shape[1]).astype(np.intp)
    scale = min(TEXTURE_SIZE / max(height, width), 1)
    shape = max(round(height * scale), 2), max(round(width * scale), 2)
    level = resize(intensity[None, ..., None], shape)[0, ..., 0]
    energies = []
    for _ in range(PYRAMID_LEVEL_COUNT):
        coarser = cv2.pyrDown(level)
        band = cv2.absdiff(level, cv2.pyrUp(coarser, dstsize=level.shape[::-1]))
        mean, deviation = (value.item() for value in cv2.meanStdDev(band))
        vertical, horizontal = (
            float(np.abs(np.diff(level, axis=axis)).sum()) / level.size + 0.1 for axis in (0, 1)
        )
        energies += [mean + 0.1, deviation + 0.1, vertical / horizontal]
        level = coarser
    spreads = colors.std(axis=1) + 1
    return np.concatenate(
        [colors[:, ranks].ravel() / COLOR_UNIT, np.log(spreads), np.log(energies)], dtype=np.float32
    )


def compute_appearance_scores(appearances: Float32Array) -> Float64Array:
    """Return the robust z-score of the log Mahalanobis distance of each row.

    The mean and covariance are those of the nearest `INLIER_FRACTION` of the rows, found by the
    concentration steps of Rousseeuw and Van Driessen (1999). scikit-learn's ``MinCovDet`` does not
    accept the singular covariance of grey images.
    """
    X = appearances.astype(np.float64)
    is_inlier = np.ones(len(X), bool)
    for _ in range(CONCENTRATION_STEP_COUNT):
        covariance = np.cov(X[is_inlier].T) + MIN_DEVIATION**2 * np.eye(X.shape[1])
        centered = X - X[is_inlier].mean(axis=0)
        distances = np.einsum("ij,ji->i", centered, np.linalg.solve(covariance, centered.T))
        # Leave each inlier out of the covariance, so that it is comparable with the other rows.
        distances[is_inlier] /= 1 - distances[is_inlier] / is_inlier.sum()
        is_inlier = distances <= np.quantile(distances, INLIER_FRACTION)
    log_distances = np.log(distances + 1)
    spread = stats.median_abs_deviation(log_distances, scale="normal")
    return np.asarray((log_distances - np.median(log_distances)) / max(spread, 0.1))


def compute_labeled_scores(
    log_probabilities: Float64Array,
    labels: IntArray,
    embeddings: Float32Array,
    appearance_scores: Float64Array,
    random_state: np.random.RandomState,
) -> Float64Array:
    """Return a score for each training image of a classifier, which is positive for an outlier."""
    appearance_excess = appearance_scores - LABELED_THRESHOLD
    logits = log_probabilities - log_probabilities.mean(axis=1, keepdims=True)
    label_logits = logits[np.arange(len(labels)), labels]
    typical_logit = np.median(label_logits)
    if typical_logit <= 0:  # The labels are not predictable.
        return appearance_scores - UNLABELED_THRESHOLD
    class_logits = np.array([np.median(label_logits[labels == k]) for k in range(logits.shape[1])])
    label_fits = label_logits / ((class_logits.clip(0)[labels] + typical_logit) / 2)
    neighbors = _find_neighbors(embeddings, random_state)
    features = np.column_stack(
        [
            label_fits,
            logits.max(axis=1) / typical_logit,
            label_fits[neighbors].mean(axis=1),
            appearance_scores.clip(0),
        ]
    )
    scores = features @ WEIGHTS + INTERCEPT
    median, upper = np.quantile(scores, [0.5, 0.9])
    scores -= max(median + MIN_TAIL_RATIO * (upper - median), 0)
    return np.maximum(scores, appearance_excess)


def _find_neighbors(embeddings: Float32Array, random_state: np.random.RandomState) -> IntArray:
    """Return the indices (n, `NEIGHBOR_COUNT`) of the nearest other rows."""
    reference = random_state.permutation(len(embeddings))[:MAX_REFERENCE_COUNT]
    search = NearestNeighbors(n_neighbors=NEIGHBOR_COUNT + 1, algorithm="brute")
    neighbors = reference[search.fit(embeddings[reference]).kneighbors(embeddings)[1]]
    is_self = neighbors[:, :1] == np.arange(len(embeddings))[:, None]
    return np.where(is_self, neighbors[:, 1:], neighbors[:, :-1])
