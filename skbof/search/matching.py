"""Keypoint matching and transform estimation between two images."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import check_random_state

from skbof._core.checks import check_option
from skbof._core.parallel import make_slices, map_threads
from skbof._core.types import Float64Array, ImageLike, RandomStateLike
from skbof.encoding import find_two_nearest
from skbof.search._features import (
    Features,
    check_extractor,
    extract_features,
    make_keypoint_extractor,
)
from skbof.search._verification.overlays import SharedContent
from skbof.search._verification.spatial import (
    MIN_INLIER_FRACTION,
    MIN_OCCUPIED_CELLS,
    TentativeMatches,
    count_occupied_cells,
    remove_overlay,
)
from skbof.search._verification.transforms import (
    MIN_MATCHES,
    MODELS,
    compute_consensus_mask,
    compute_inlier_mask,
    count_unique_locations,
    estimate_scale,
    estimate_transform,
)
from skbof.sift import SIFTExtractor, compute_working_shapes

MAX_SIZE = 1024
MAX_KEYPOINTS = 3000
CONTRAST_THRESHOLD = 0.02
MAX_DISTANCE_RATIO = 0.85  # Of the nearest to the second nearest (Lowe 2004, section 7.1).
QUERY_BATCH_SIZE = 2048
REPROJECTION_THRESHOLD = 3  # In pixels of the lower-resolution image, at its working size.
# The initial consensus set may cover only part of an oblique view. Each refinement iteration refits
# to the matches within `REFINEMENT_THRESHOLD_FACTOR` reprojection thresholds of the previous fit.
MAX_REFINEMENT_ITERATIONS = 3
REFINEMENT_THRESHOLD_FACTOR = 5
MIN_INLIERS = 12  # Any four matches fit a homography, and a few more are inliers by chance.
# A descriptor's distance to its second nearest in the other image, divided by its norm, has a
# median of about 0.5 for UKBench and Oxford photographs, and mostly below 0.3 for synthetic pages.
MAX_REPEATED_DISTANCE = 0.4


@dataclass(frozen=True, eq=False)
class Matches:
    """Point correspondences and the transform between two images, as returned by `match_images`.

    ``len`` is the number of correspondences, so an empty result is falsy.

    Attributes
    ----------
    first, second : ndarray of shape (k, 2)
        The ``(x, y)`` of the corresponding points in each image. All are inliers of ``matrix``.
    matrix : ndarray of shape (3, 3) or None
        Maps homogeneous coordinates ``(x, y, 1)`` from the first image to the second. None if the
        images do not match; ``first`` and ``second`` are then empty.
    """

    first: Float64Array
    second: Float64Array
    matrix: Float64Array | None

    def __len__(self) -> int:
        return len(self.first)


def match_images(
    first: ImageLike,
    second: ImageLike,
    *,
    extractor: SIFTExtractor | None = None,
    model: str = "homography",
    random_state: RandomStateLike = None,
    n_jobs: int | None = None,
) -> Matches:
    """Match the keypoints of two images, and estimate the geometric transform between them.

    A caption, logo, watermark or frame that is in both images is ignored, as is a printed word.
    To match a logo, crop one image to it.

    Parameters
    ----------
    first, second : array, PIL image or path
        The images. Error messages refer to them as images 0 and 1.
    extractor : SIFTExtractor, default=None
        Must have ``sampling="keypoints"``. The default also has ``root=True, max_size=1024,
        max_keypoints=3000, contrast_threshold=0.02``.
    model : {"similarity", "affine", "homography"}, default="homography"
        A similarity is a translation, rotation and uniform scaling. An affine transform adds
        anisotropic scaling and shear. A homography adds perspective: it relates any two views of a
        planar object, or from the same camera position.
    random_state : int, RandomState instance or None, default=None
        Seeds RANSAC.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to the process.

    Returns
    -------
    matches : Matches
        The points ``first`` and ``second`` and the ``matrix``, in pixels of the images as given.
        For unrelated or blank images, the matrix is None.

    See Also
    --------
    ImageIndex : Retrieve matching images from a collection.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import match_images
    >>> image = data.camera()
    >>> matches = match_images(image[100:300, 200:400], image, model="similarity")
    >>> matches.matrix[:2, 2].round().tolist()
    [200.0, 100.0]
    >>> print(match_images(image, data.coins()).matrix)
    None
    """
    check_option("model", model, MODELS)
    rng = check_random_state(random_state)
    if extractor is None:
        extractor = make_keypoint_extractor(MAX_SIZE, MAX_KEYPOINTS, CONTRAST_THRESHOLD)
    source, target = extract_features([first, second], check_extractor(extractor), n_jobs)
    no_match = Matches(np.empty((0, 2)), np.empty((0, 2)), None)
    if min(len(source.keypoints), len(target.keypoints)) < MIN_INLIERS:
        return no_match
    matches = _match_with_ratio_test(source, target, n_jobs)
    pixel_sizes = _compute_pixel_sizes(extractor, source, target)
    keypoints = source.keypoints.astype(float), target.keypoints.astype(float)
    content = SharedContent.OVERLAY
    while content is SharedContent.OVERLAY:
        matrix, inliers = _estimate_refined_transform(matches, pixel_sizes, model, rng)
        n_inliers = count_unique_locations(inliers.first)
        if matrix is None or n_inliers < MIN_INLIERS:
            return no_match
        content, matches = remove_overlay(matches, inliers, matrix, keypoints)
    # A small object with a low inlier fraction may be a printed word. Two pages of text also have
    # scattered spurious inliers, so more occupied cells are required of them.
    if content is SharedContent.OBJECT and n_inliers < MIN_INLIER_FRACTION * len(matches.first):
        is_repetitive = _has_repeated_features(source, target)
        min_cells = 2 * MIN_OCCUPIED_CELLS if is_repetitive else MIN_OCCUPIED_CELLS
        if count_occupied_cells(inliers) < min_cells:
            return no_match
    # A location with two orientations has two keypoints, but is a single correspondence.
    points = np.unique(np.hstack([inliers.first[:, :2], inliers.second[:, :2]]), axis=0)
    return Matches(points[:, :2], points[:, 2:], matrix)


def _estimate_refined_transform(
    matches: TentativeMatches, pixel_sizes: list[float], model: str, rng: np.random.RandomState
) -> tuple[Float64Array | None, TentativeMatches]:
    """Fit ``model`` to the largest consensus set and refine it. Return the matrix and inliers."""
    source, target, _, _ = matches
    source_pixel_size, target_pixel_size = pixel_sizes
    consensus_threshold = REFINEMENT_THRESHOLD_FACTOR * REPROJECTION_THRESHOLD * source_pixel_size
    mask = compute_consensus_mask(source, target, consensus_threshold)
    if mask.sum() < MIN_MATCHES:
        return None, matches.apply_mask(mask)
    scale = estimate_scale(source[mask], target[mask])
    threshold = REPROJECTION_THRESHOLD * max(source_pixel_size * scale, target_pixel_size)
    for _ in range(MAX_REFINEMENT_ITERATIONS):
        indices = rng.permutation(np.flatnonzero(mask))  # OpenCV's RANSAC has a fixed seed.
        matrix = estimate_transform(source[indices], target[indices], model, threshold)
        previous_mask = mask
        mask = compute_inlier_mask(source, target, matrix, REFINEMENT_THRESHOLD_FACTOR * threshold)
        if np.array_equal(mask, previous_mask):
            break
    return matrix, matches.apply_mask(compute_inlier_mask(source, target, matrix, threshold))


def _match_with_ratio_test(
    source: Features, target: Features, n_jobs: int | None
) -> TentativeMatches:
    """Return the one-to-one matches that pass Lowe's ratio test, by ascending distance ratio."""
    batches = map_threads(
        lambda rows: find_two_nearest(source.descriptors[rows], target.descriptors),
        make_slices(len(source.descriptors), QUERY_BATCH_SIZE),
        n_jobs,
    )
    nearest, distances, second_distances = map(np.concatenate, zip(*batches, strict=True))
    indices = np.flatnonzero(distances < MAX_DISTANCE_RATIO**2 * second_distances)
    squared_ratios = distances[indices] / second_distances[indices]
    indices = indices[np.argsort(squared_ratios, kind="stable")]
    _, first_occurrences = np.unique(nearest[indices], return_index=True)
    indices = indices[np.sort(first_occurrences)]
    return TentativeMatches(
        source.keypoints[indices].astype(float),
        target.keypoints[nearest[indices]].astype(float),
        source.shape,
        target.shape,
    )


def _has_repeated_features(source: Features, target: Features) -> bool:
    """Return whether most descriptors of ``source`` recur in ``target``, as those of text do."""
    sample = source.descriptors[:: len(source.descriptors) // 128 + 1]
    _, _, second_distances = find_two_nearest(sample, target.descriptors)
    squared_norms = np.square(sample, dtype=float).sum(axis=1)
    return bool(np.mean(second_distances < MAX_REPEATED_DISTANCE**2 * squared_norms) > 0.5)


def _compute_pixel_sizes(extractor: SIFTExtractor, *images: Features) -> list[float]:
    """Return the ratio of each image's original size to its working size in ``extractor``."""
    shapes = np.array([image.shape for image in images])
    return (shapes / compute_working_shapes(extractor, shapes)).max(axis=1).tolist()
