"""Verification of an aligned pair: a similarity test on thumbnails, then a fine-scale copy test."""

import math
import os
from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.samples import Samples
from skbof._core.types import Float64Array
from skbof._images.errors import is_path
from skbof.search._near_duplicates.color_mapping import (
    apply_color_mapping,
    find_block_corners,
    fit_color_mapping,
)
from skbof.search._near_duplicates.coverage import (
    EDGE_MARGIN,
    compute_valid_mask,
    detect_seam_and_detail,
    extends_beyond,
    find_data_polygons,
)
from skbof.search._near_duplicates.photometric_check import (
    Residual,
    compute_relative_error,
    compute_residual,
    compute_similarity,
    has_chroma_outlier,
    has_luma_outlier,
)
from skbof.search._near_duplicates.thumbnails import (
    THUMBNAIL_PIXEL_COUNT,
    Raster,
    Thumbnail,
    decode_thumbnail,
    read_rasters,
)
from skbof.search._near_duplicates.warping import (
    FRAME,
    AlignedPair,
    align_rasters,
    invert_transform,
    transform_points,
)

COARSE_PIXEL_COUNT = 128**2
FINE_PIXEL_COUNT = 2**20  # Resolves 8-point digits on an A4 page.
MIN_OVERLAP = 1 / 3  # Of one of the images. A narrower strip may hold only a caption.
MIN_SIMILARITY = 0.6  # Tuned on captioned copies, against unrelated photographs with one overlay.
# Of `compute_relative_error`. Tuned on edited copies of 28 to 64 pixels, against distinct products
# of Fashion-MNIST.
MAX_SIMILAR_ERROR = 5
MAX_COPY_ERROR = 3
# Thumbnails add their own errors, so they reject a copy only at this multiple of the tolerance.
COARSE_TOLERANCE_FACTOR = 3.5
# The tolerance factor for a patch, whose noise estimate uses few pixels.
PATCH_TOLERANCE_FACTOR = 2
PATCH_SIDE = 160
# The tolerance factor for a transform without keypoint inliers: thumbnails must be nearly equal.
UNSUPPORTED_TOLERANCE_FACTOR = 0.5
MAX_ALIGNMENT_STEPS = 3
# Derivatives model a misalignment of up to this many pixels: in a smooth image, in an aliased one.
MAX_SMOOTH_MOTION = 0.5
MAX_ALIASED_MOTION = 0.05
# A file that is this much smaller has lost detail. Saving again can enlarge one by up to as much.
MIN_FILE_SIZE_RATIO = 1.5
# The criteria that select the image to keep, in order of precedence.
KEEP_CRITERIA = "field_of_view", "color", "resolution", "padding", "file_size"


class CopyHypothesis(NamedTuple):
    """The alignment of a candidate copy pair, estimated from thumbnails: input to `verify_copy`."""

    thumbnails: tuple[Thumbnail, Thumbnail]
    transform: Float64Array
    polygons: list[Float64Array]  # Of each image: the region that is not padding.
    margin: float  # The uncertainty of those polygons, as a fraction of the overlap's height.
    source_index: int  # The image whose colours determine those of the other.
    is_recolored: bool


class CopyResult(NamedTuple):
    """A verified copy pair."""

    keep_index: int  # 0 or 1: the image whose field of view contains the other's.
    peak_residual: float
    criterion: str | None  # The first of `KEEP_CRITERIA` in which that image is better.


def compare_thumbnails(
    first: Thumbnail, second: Thumbnail, transform: Float64Array, has_keypoint_support: bool
) -> tuple[float, CopyHypothesis | None]:
    """Return the similarity, or 0 if too low, and a hypothesis if the pair may be a copy."""
    overlap = (
        _compute_overlap_fraction(transform),
        _compute_overlap_fraction(invert_transform(transform)),
    )
    if max(overlap) < MIN_OVERLAP:
        return 0, None
    pair = align_rasters(
        decode_thumbnail(first), decode_thumbnail(second), transform, COARSE_PIXEL_COUNT
    )
    polygons = find_data_polygons(pair, [first.content_hull, second.content_hull])
    valid = compute_valid_mask(pair, polygons, EDGE_MARGIN)
    corners = find_block_corners(valid)
    if not (len(corners) and valid[::2, ::2].any()):
        return 0, None
    fits = [fit_color_mapping(pair.planes[0], pair.planes[1], corners)]
    if fits[0].coefficients is not None:
        fits.append(fit_color_mapping(pair.planes[1], pair.planes[0], corners))
    source_index = int(fits[-1].error < fits[0].error)
    source = pair.planes[source_index]
    mapped = apply_color_mapping(source, fits[source_index])
    residual = compute_residual(mapped, pair.planes[1 - source_index], valid)
    similarity, is_erased = compute_similarity(residual, source, mapped)
    if similarity < MIN_SIMILARITY or compute_relative_error(residual) > MAX_SIMILAR_ERROR:
        return 0, None
    if not np.array_equal(transform, transform.round()):  # An integer transform is exact.
        transform = _refine_transform(pair, residual, source_index)
    margin = EDGE_MARGIN / len(valid)
    hypothesis = CopyHypothesis(
        (first, second), transform, polygons, margin, source_index, mapped is not source
    )
    factor = COARSE_TOLERANCE_FACTOR if has_keypoint_support else UNSUPPORTED_TOLERANCE_FACTOR
    is_rejected = (
        is_erased
        or first.is_multichannel  # A mean of channels can hide a difference in one.
        or second.is_multichannel
        or has_luma_outlier(residual, source, mapped, factor)
        or all(_find_wider_views(hypothesis, THUMBNAIL_PIXEL_COUNT))
    )
    return similarity, None if is_rejected else hypothesis


def verify_copy(images: Samples, hypothesis: CopyHypothesis) -> CopyResult | None:
    """Decode ``images`` again. Return None if they differ locally or neither contains the other."""
    rasters = read_rasters(images, FINE_PIXEL_COUNT)
    if _has_outlier_at_peak(rasters, hypothesis):
        return None
    file_sizes = [os.path.getsize(image) if is_path(image) else 0 for image in images]
    result = _verify_rasters(rasters, file_sizes, hypothesis, antialias=True)
    if result is None and _compare_resolutions(hypothesis):
        # The smaller image may have been made by point sampling, as with `image[::2, ::2]`.
        return _verify_rasters(rasters, file_sizes, hypothesis, antialias=False)
    return result


def _has_outlier_at_peak(rasters: list[Raster], hypothesis: CopyHypothesis) -> bool:
    """Test only a patch around the largest difference, if the images are already aligned.

    This early exit rejects most pairs of pages with one template, or of frames from a fixed camera.
    """
    first, second = (raster.pixels for raster in rasters)
    is_aligned = (
        not hypothesis.is_recolored
        and first.shape == second.shape
        and np.array_equal(hypothesis.transform, np.eye(3))
        and all(np.array_equal(polygon, FRAME) for polygon in hypothesis.polygons)
        and all(raster.mask is None for raster in rasters)
    )
    if not is_aligned or first.dtype != second.dtype or min(first.shape[:2]) < 2 * PATCH_SIDE:
        return False
    peak = np.unravel_index(cv2.absdiff(first, second).argmax(), first.shape)[:2]
    last_start = np.subtract(first.shape[:2], PATCH_SIDE)
    top, left = np.clip(np.subtract(peak, PATCH_SIDE // 2), 0, last_start)
    window = np.s_[top : top + PATCH_SIDE, left : left + PATCH_SIDE]
    patches = np.array([first[window], second[window]])
    planes = np.ascontiguousarray(np.moveaxis(patches, 3, 1), np.float32)
    source, target = planes[hypothesis.source_index], planes[1 - hypothesis.source_index]
    valid = np.ones((PATCH_SIDE, PATCH_SIDE), bool)
    residual = compute_residual(source, target, valid)
    return has_luma_outlier(residual, source, source, PATCH_TOLERANCE_FACTOR)


def _verify_rasters(
    rasters: list[Raster], file_sizes: list[int], hypothesis: CopyHypothesis, *, antialias: bool
) -> CopyResult | None:
    """Refine the alignment by Gauss-Newton steps, and test the residual and the fields of view."""
    first, second = rasters
    transform = hypothesis.transform
    for _ in range(MAX_ALIGNMENT_STEPS):
        pair = align_rasters(first, second, transform, FINE_PIXEL_COUNT, antialias=antialias)
        margin = math.ceil(hypothesis.margin * pair.missing.shape[1])
        valid = compute_valid_mask(pair, hypothesis.polygons, margin)
        corners = find_block_corners(valid)
        if not (len(corners) and valid[::2, ::2].any()):
            return None
        source = pair.planes[hypothesis.source_index]
        target = pair.planes[1 - hypothesis.source_index]
        mapped = apply_color_mapping(source, fit_color_mapping(source, target, corners))
        residual = compute_residual(mapped, target, valid)
        transform = _refine_transform(pair, residual, hypothesis.source_index)
        displacements = transform_points(FRAME * valid.shape[::-1], residual.motion)
        is_smooth = antialias and compute_relative_error(residual) <= MAX_COPY_ERROR
        if np.abs(displacements).max() < (MAX_SMOOTH_MOTION if is_smooth else MAX_ALIASED_MOTION):
            break
    if compute_relative_error(residual) > MAX_COPY_ERROR or has_luma_outlier(
        residual, source, mapped
    ):
        return None
    if has_chroma_outlier(source, mapped, target, valid):
        return None
    has_extra_data = [
        other.mask is not None and bool((pair.missing[1 - i] & ~pair.missing[i]).any())
        for i, other in enumerate([second, first])
    ]
    hypothesis = hypothesis._replace(transform=transform)
    advantages = _compare_keep_criteria(hypothesis, has_extra_data, file_sizes)
    if advantages is None:
        return None
    criterion = next((name for name in KEEP_CRITERIA if advantages[name]), None)
    keep_index = int(criterion is not None and advantages[criterion] > 0)
    return CopyResult(keep_index, float(np.abs(residual.values).max()), criterion)


def _refine_transform(pair: AlignedPair, residual: Residual, source_index: int) -> Float64Array:
    """Return the pair's transform after one Gauss-Newton step, by the motion of ``residual``."""
    correction = np.eye(3)
    correction[:2] += residual.motion if source_index else -residual.motion
    return pair.grid_transforms[1] @ correction @ invert_transform(pair.grid_transforms[0])


def _compare_resolutions(hypothesis: CopyHypothesis) -> int:
    """Return the sign of the second image's resolution minus the first's. Within 0.5% is equal."""
    first_pixel_count, second_pixel_count = (
        math.prod(t.image_shape) for t in hypothesis.thumbnails
    )
    density_ratio = (
        abs(np.linalg.det(hypothesis.transform)) * second_pixel_count / first_pixel_count
    )
    return int(np.sign(round(math.sqrt(density_ratio) - 1, 2)))


def _compute_overlap_fraction(transform: Float64Array) -> float:
    """Return the fraction of the second image's area that the first covers."""
    corners = transform_points(FRAME, transform).astype(np.float32)
    return cv2.intersectConvexConvex(corners, FRAME.astype(np.float32))[0]


def _find_wider_views(hypothesis: CopyHypothesis, pixel_count: int) -> list[bool]:
    """Apply `extends_beyond` to each image of the pair."""
    first, second = hypothesis.thumbnails
    inverse = invert_transform(hypothesis.transform)
    return [
        extends_beyond(first, second, hypothesis.transform, hypothesis.polygons[1], pixel_count),
        extends_beyond(second, first, inverse, hypothesis.polygons[0], pixel_count),
    ]


def _compare_keep_criteria(
    hypothesis: CopyHypothesis, has_extra_data: list[bool], file_sizes: list[int]
) -> dict[str, int] | None:
    """Return the advantage of the second image over the first, for each of `KEEP_CRITERIA`.

    Return None if neither image contains the other, or if one is a composite.
    """
    is_wider = _find_wider_views(hypothesis, FINE_PIXEL_COUNT)
    for i, transform in enumerate([invert_transform(hypothesis.transform), hypothesis.transform]):
        if is_wider[i]:
            has_seam, has_detail = detect_seam_and_detail(
                decode_thumbnail(hypothesis.thumbnails[i]),
                transform_points(hypothesis.polygons[1 - i], transform),
            )
            if has_seam and has_detail:  # A collage, a screenshot or a caption in a margin.
                return None
            is_wider[i] = not has_seam  # Without detail, that is blurred padding.
        is_wider[i] |= has_extra_data[i]
    if all(is_wider):
        return None
    first, second = hypothesis.thumbnails
    is_recompressed = 0 < MIN_FILE_SIZE_RATIO * min(file_sizes) < max(file_sizes)
    return {
        "field_of_view": is_wider[1] - is_wider[0],
        "color": second.has_color - first.has_color,
        "resolution": _compare_resolutions(hypothesis),
        # Of two images that are otherwise equal, the smaller has less padding.
        "padding": math.prod(first.image_shape) - math.prod(second.image_shape),
        "file_size": file_sizes[1] - file_sizes[0] if is_recompressed else 0,
    }
