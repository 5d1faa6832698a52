"""Geometric alignment of a candidate pair: an affine transform from matching keypoints."""

import numpy as np

from skbof._core.types import Float64Array
from skbof.search._inverted_index.encoding import QuantizedKeypoints
from skbof.search._near_duplicates.warping import (
    FRAME,
    invert_transform,
    make_pixel_transform,
    transform_points,
)
from skbof.search._verification.spatial import find_consensus_set, match_keypoints
from skbof.search._verification.transforms import (
    compute_inlier_mask,
    count_unique_locations,
    estimate_scale,
    estimate_transform,
)

# Tuned on edited copies of photographs: 400 pixels and 600 keypoints take twice as long, and find
# under 1% more.
MAX_SIZE = 256
MAX_KEYPOINTS = 300
MIN_SIZE = 64  # A smaller image is enlarged, because SIFT skips a margin of fixed width.
# In pixels of the image with the lower resolution, at the size at which keypoints were detected.
REPROJECTION_THRESHOLD = 1.5
MIN_INLIER_COUNT = 6  # Twice the points that determine an affine transform.
MIN_INLIER_RATIO = 0.6  # Of the consensus set. Another view of an object has a lower ratio.
HORIZONTAL_FLIP = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])


def estimate_alignment(
    first: QuantizedKeypoints, second: QuantizedKeypoints
) -> Float64Array | None:
    """Return the transform between the normalised coordinates of two images, or None."""
    source, target = find_consensus_set(match_keypoints(first, second))[:2]
    if len(source) < MIN_INLIER_COUNT:
        return None
    pixel_size = max(
        max(max(first.shape) / MAX_SIZE, 1) * estimate_scale(source, target),
        max(second.shape) / MAX_SIZE,
        1,
    )
    threshold = REPROJECTION_THRESHOLD * pixel_size
    matrix = estimate_transform(source, target, "affine", threshold)
    inliers = compute_inlier_mask(source, target, matrix, threshold)
    if (
        matrix is None
        or inliers.mean() < MIN_INLIER_RATIO
        or count_unique_locations(source[inliers]) < MIN_INLIER_COUNT
    ):
        return None
    matrix = matrix @ make_pixel_transform(first.shape)
    to_pixels = make_pixel_transform(second.shape)
    transform = invert_transform(to_pixels) @ matrix
    # Most pairs have the same frame, up to a flip or a 90° rotation. Their transform has integer
    # entries, and rounding it removes the keypoint localization error.
    rounded = transform.round()
    errors = transform_points(FRAME, matrix - to_pixels @ rounded)
    is_exact = np.abs(errors).max() < pixel_size / 2 and np.linalg.det(rounded)
    return rounded if is_exact else transform
