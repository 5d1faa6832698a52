"""Classification of inliers: a shared scene, or an overlay (caption, logo, watermark or frame).

A transform defines the overlap of two images. The inliers of a shared scene are distributed over
that overlap. Those of an overlay cover little of it, especially of its centre.
"""

import enum
from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.types import BoolArray, Float64Array, Shape
from skbof.search._verification.transforms import GRID_SIZE, assign_grid_cells

# These were tuned on synthetic overlays over the raccoon photographs, against the true pairs of
# UKBench, Stanford's DVD covers and Gardens Point.
MIN_SCENE_COVERAGE = 0.3
MIN_SCENE_EXTENT = 3 / 8
MAX_BORDER_FRACTION = 2 / 3
MAX_OVERLAY_RESIDUAL = 0.3  # In keypoint sizes.

_BORDER_DISTANCES = np.minimum(np.arange(GRID_SIZE), np.arange(GRID_SIZE)[::-1])
_CELL_WEIGHTS = np.outer(_BORDER_DISTANCES, _BORDER_DISTANCES).ravel()


class SharedContent(enum.Enum):
    """The type of content that the inliers of two images cover."""

    SCENE = enum.auto()  # Much of the overlap.
    OBJECT = enum.auto()  # A part of it, from two viewpoints.
    OVERLAY = enum.auto()  # Mostly its border, or a region related by an axis-aligned transform.


class Overlap(NamedTuple):
    """Statistics of the overlap of one image with the other, on a grid of cells over it.

    The overlap is the bounding box of the inliers and of the keypoints that are visible in the
    other image. A cell's weight is the product of its row's and its column's distance from the
    border.
    """

    coverage: float  # Of the cells with such a keypoint, the weighted fraction with an inlier.
    # The longer side of the inliers' bounding box or, if larger, coverage × that of the overlap.
    # It is relative to the longer side of the bounding box of all keypoints.
    extent: float
    border_fraction: float  # Of the inliers, the fraction in cells of weight 0.


class MatchedImage(NamedTuple):
    """One image of a pair: all its keypoints (k, 4), those that are inliers (m, 4), its shape."""

    keypoints: Float64Array
    inliers: Float64Array
    shape: Shape


@inline
def _is_visible(
    keypoint: Float64Array, matrix: Float64Array, shape: Shape, min_size: float
) -> bool:
    """Return whether ``matrix`` maps ``keypoint`` into ``shape``, with size >= ``min_size``."""
    x, y, m = keypoint[0], keypoint[1], matrix
    w = m[2, 0] * x + m[2, 1] * y + m[2, 2]
    u = (m[0, 0] * x + m[0, 1] * y + m[0, 2]) / w
    v = (m[1, 0] * x + m[1, 1] * y + m[1, 2]) / w
    a, b = m[0, 0] - u * m[2, 0], m[0, 1] - u * m[2, 1]
    c, d = m[1, 0] - v * m[2, 0], m[1, 1] - v * m[2, 1]
    is_resolved = keypoint[2] ** 2 * (a * d - b * c) >= (min_size * w) ** 2
    return is_resolved & (u >= 0) & (u < shape[1]) & (v >= 0) & (v < shape[0])


@inline
def _extend_box(
    box: tuple[float, ...], keypoint: Float64Array
) -> tuple[float, float, float, float]:
    x, y = keypoint[0], keypoint[1]
    return min(box[0], x), min(box[1], y), max(box[2], x), max(box[3], y)


@inline
def _compute_longer_side(box: tuple[float, ...]) -> float:
    return max(box[2] - box[0], box[3] - box[1]) + 1


@inline
def _find_cell(box: tuple[float, ...], keypoint: Float64Array) -> int:
    """Return the index of the keypoint's cell, in a grid over ``box``."""
    column = int((keypoint[0] - box[0]) * GRID_SIZE / (box[2] - box[0] + 1))
    row = int((keypoint[1] - box[1]) * GRID_SIZE / (box[3] - box[1] + 1))
    return row * GRID_SIZE + column


@kernel
def _measure_overlap(
    keypoints: Float64Array,
    inliers: Float64Array,
    matrix: Float64Array,
    other_keypoints: Float64Array,
    other_shape: Shape,
    visible: BoolArray,
) -> tuple[float, float, float]:
    """Return the fields of an `Overlap`. ``visible`` (k,) is scratch space."""
    min_size = np.inf
    for keypoint in other_keypoints:
        min_size = min(min_size, keypoint[2])
    keypoint_box = inlier_box = np.inf, np.inf, -np.inf, -np.inf
    for keypoint in inliers:
        inlier_box = _extend_box(inlier_box, keypoint)
    overlap_box = inlier_box
    for i, keypoint in enumerate(keypoints):
        keypoint_box = _extend_box(keypoint_box, keypoint)
        visible[i] = _is_visible(keypoint, matrix, other_shape, min_size)
        if visible[i]:
            overlap_box = _extend_box(overlap_box, keypoint)

    inlier_cells = n_border = 0  # The cells are bits of a mask.
    for keypoint in inliers:
        cell = _find_cell(overlap_box, keypoint)
        inlier_cells |= 1 << cell
        n_border += _CELL_WEIGHTS[cell] == 0
    keypoint_cells = inlier_cells
    for i, keypoint in enumerate(keypoints):
        if visible[i]:
            keypoint_cells |= 1 << _find_cell(overlap_box, keypoint)

    covered_weight = total_weight = 0
    for cell, weight in enumerate(_CELL_WEIGHTS):
        covered_weight += weight * (inlier_cells >> cell & 1)
        total_weight += weight * (keypoint_cells >> cell & 1)
    coverage = covered_weight / total_weight if total_weight else 1.0
    side = max(_compute_longer_side(inlier_box), coverage * _compute_longer_side(overlap_box))
    return coverage, side / _compute_longer_side(keypoint_box), n_border / len(inliers)


def measure_overlap(image: MatchedImage, other: MatchedImage, matrix: Float64Array) -> Overlap:
    """Measure the part of ``image`` that ``matrix`` maps into ``other``."""
    visible = np.empty(len(image.keypoints), bool)
    measures = _measure_overlap(
        as_readonly_contiguous(image.keypoints, float),
        as_readonly_contiguous(image.inliers, float),
        as_readonly_contiguous(matrix, float),
        as_readonly_contiguous(other.keypoints, float),
        other.shape,
        visible,
    )
    return Overlap(*measures)


def classify_inliers(
    first: MatchedImage, second: MatchedImage, matrix: Float64Array
) -> SharedContent:
    """Classify the inliers of ``matrix``, which maps ``first`` to ``second``."""
    forward = measure_overlap(first, second, matrix)
    backward = measure_overlap(second, first, cv2.invert(matrix)[1].astype(float))
    coverage = min(forward.coverage, backward.coverage)
    # A logo in two different corners covers much of its overlap, but is small in both images.
    if coverage >= MIN_SCENE_COVERAGE and max(forward.extent, backward.extent) >= MIN_SCENE_EXTENT:
        return SharedContent.SCENE
    border_fraction = (forward.border_fraction + backward.border_fraction) / 2
    is_on_border = coverage == 0 or border_fraction > MAX_BORDER_FRACTION
    if is_on_border or _is_axis_aligned(first.inliers, second.inliers):
        return SharedContent.OVERLAY
    return SharedContent.OBJECT


def _is_axis_aligned(source: Float64Array, target: Float64Array) -> bool:
    """Return whether scaling and translating each axis maps most keypoints exactly.

    That holds for an overlay rendered on two images, and rarely for two photographs of an object.
    """
    source_xy, target_xy = (rows[:, :2] - rows[:, :2].mean(axis=0) for rows in (source, target))
    scales = np.sqrt(target_xy.var(axis=0) / np.maximum(source_xy.var(axis=0), 1e-12))
    residuals = np.linalg.norm(target_xy - scales * source_xy, axis=1)
    return bool(np.mean(residuals < MAX_OVERLAY_RESIDUAL * target[:, 2]) > 0.5)


def is_in_inlier_cell(keypoints: Float64Array, image: MatchedImage) -> BoolArray:
    """Return the mask of the ``keypoints`` that share a grid cell with an inlier of ``image``."""
    has_inlier = np.zeros(GRID_SIZE**2, bool)
    has_inlier[assign_grid_cells(image.inliers, image.shape)[0]] = True
    return has_inlier[assign_grid_cells(keypoints, image.shape)[0]]
