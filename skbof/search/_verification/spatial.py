"""Spatial verification: whether the matches of two images show the same object or scene."""

import math
from typing import NamedTuple

import numpy as np

from skbof._core.types import BoolArray, Float64Array, Shape
from skbof.search._inverted_index.encoding import QuantizedKeypoints, dequantize_keypoints
from skbof.search._verification.hamming_matcher import match_binary_codes
from skbof.search._verification.overlays import (
    MatchedImage,
    SharedContent,
    classify_inliers,
    is_in_inlier_cell,
)
from skbof.search._verification.transforms import (
    MAX_HYPOTHESES,
    assign_grid_cells,
    compute_consensus_mask,
    compute_inlier_mask,
    count_unique_locations,
    estimate_scale,
    estimate_transform,
)

# A fraction of the image's longer side. It is loose, because the model is affine and objects are
# not planar.
REPROJECTION_THRESHOLD = 0.015
# Grid cells with an inlier. Random matches occupy up to five, and a shared printed word few more.
MIN_OCCUPIED_CELLS = 8
# A repetitive image, such as a page of text, produces large spurious consensus sets. One of size m
# rarely has more than this factor times sqrt(m) inliers.
SPURIOUS_INLIER_FACTOR = 2.6
# Two pages share words, whose inliers are a small fraction of all tentative matches (compare Brown
# and Lowe 2007). Tuned on synthetic pages of one font, against the true pairs of UKBench.
MIN_INLIER_FRACTION = 0.12
# The median Hamming distance from a keypoint's code to the nearest in the same image is about 16 in
# photographs, and 2 to 8 on those pages.
MAX_REPETITIVE_DISTANCE = 10


class TentativeMatches(NamedTuple):
    """The corresponding keypoints (m, 4) of two images, and the shapes of those images."""

    first: Float64Array
    second: Float64Array
    first_shape: Shape
    second_shape: Shape

    def apply_mask(self, mask: BoolArray) -> TentativeMatches:
        """Return the matches where ``mask`` (m,) is true."""
        first, second, first_shape, second_shape = self
        return TentativeMatches(
            first.compress(mask, 0), second.compress(mask, 0), first_shape, second_shape
        )


def match_keypoints(first: QuantizedKeypoints, second: QuantizedKeypoints) -> TentativeMatches:
    """Return the one-to-one matches of two images' keypoints, by ascending Hamming distance."""
    first_indices, second_indices = match_binary_codes(first.codes, second.codes)
    return TentativeMatches(
        dequantize_keypoints(first, first_indices),
        dequantize_keypoints(second, second_indices),
        first.shape,
        second.shape,
    )


def find_consensus_set(matches: TentativeMatches) -> TentativeMatches:
    """Return the largest subset of ``matches`` that is consistent with a similarity transform."""
    threshold = REPROJECTION_THRESHOLD * max(matches.first_shape)
    return matches.apply_mask(compute_consensus_mask(matches.first, matches.second, threshold))


def count_occupied_cells(matches: TentativeMatches) -> int:
    """Count the grid cells with a match. The larger count is used: one image may be a close-up."""
    _, first_count = assign_grid_cells(matches.first, matches.first_shape)
    _, second_count = assign_grid_cells(matches.second, matches.second_shape)
    return max(first_count, second_count)


def remove_overlay(
    matches: TentativeMatches,
    inliers: TentativeMatches,
    matrix: Float64Array,
    keypoints: tuple[Float64Array, Float64Array],
) -> tuple[SharedContent, TentativeMatches]:
    """Classify ``inliers``, and return ``matches`` without the overlay's if they are an overlay.

    ``keypoints`` has all keypoints of each image. Whole grid cells are removed, because the
    characters of a caption also match each other under other transforms.
    """
    first = MatchedImage(keypoints[0], inliers.first, inliers.first_shape)
    second = MatchedImage(keypoints[1], inliers.second, inliers.second_shape)
    content = classify_inliers(first, second, matrix)
    if content is not SharedContent.OVERLAY:
        return content, matches
    in_overlay = is_in_inlier_cell(matches.first, first) & is_in_inlier_cell(matches.second, second)
    return content, matches.apply_mask(~in_overlay)


def fit_affine(consensus_set: TentativeMatches) -> tuple[Float64Array | None, TentativeMatches]:
    """Return the affine matrix that RANSAC fits to ``consensus_set``, and its inliers."""
    first, second, first_shape, second_shape = consensus_set
    mean_side = math.sqrt(max(first_shape) * estimate_scale(first, second) * max(second_shape))
    threshold = REPROJECTION_THRESHOLD * mean_side
    stride = len(first) // MAX_HYPOTHESES + 1  # More matches would only slow the fit.
    matrix = estimate_transform(first[::stride], second[::stride], "affine", threshold)
    return matrix, consensus_set.apply_mask(compute_inlier_mask(first, second, matrix, threshold))


def verify_matches(
    first: QuantizedKeypoints,
    second: QuantizedKeypoints,
    matches: TentativeMatches,
    consensus_set: TentativeMatches,
) -> tuple[int, bool]:
    """Return the size of the largest non-overlay consensus set, and whether it is verified.

    ``matches`` is from `match_keypoints`, and ``consensus_set`` from `find_consensus_set`.
    """
    while (n_votes := len(consensus_set.first)) >= MIN_OCCUPIED_CELLS:
        # A set in few cells fails verification. It is fitted only if it could mask another set.
        is_small = n_votes < 2 * MIN_OCCUPIED_CELLS
        if is_small and count_occupied_cells(consensus_set) < MIN_OCCUPIED_CELLS:
            break
        matrix, inliers = fit_affine(consensus_set)
        n_inliers = count_unique_locations(inliers.first)
        if matrix is None or n_inliers < SPURIOUS_INLIER_FACTOR * math.sqrt(n_votes):
            break
        keypoints = _dequantize_all_keypoints(first), _dequantize_all_keypoints(second)
        content, matches = remove_overlay(matches, inliers, matrix, keypoints)
        if content is not SharedContent.OVERLAY:
            has_few_inliers = n_inliers < MIN_INLIER_FRACTION * len(matches.first)
            if has_few_inliers and _is_repetitive(first) and _is_repetitive(second):
                break
            return n_votes, count_occupied_cells(inliers) >= MIN_OCCUPIED_CELLS
        consensus_set = find_consensus_set(matches)
    return n_votes, False


def _is_repetitive(keypoints: QuantizedKeypoints) -> bool:
    """Return whether most codes recur within their image, as those of printed characters do."""
    codes = keypoints.codes
    sample = codes[:: len(codes) // 32 + 1]
    distances = np.sort(np.bitwise_count(sample[:, None] ^ codes), axis=1, kind="stable")
    return bool(np.median(distances[:, 1]) <= MAX_REPETITIVE_DISTANCE)


def _dequantize_all_keypoints(keypoints: QuantizedKeypoints) -> Float64Array:
    return dequantize_keypoints(keypoints, np.arange(len(keypoints.codes)))
