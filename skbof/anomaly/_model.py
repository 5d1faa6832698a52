"""The fitted model, and inference: from an image to its map of anomaly scores."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypedDict

import cv2
import numpy as np

from skbof._core.types import BoolArray, Float32Array, Float64Array, Shape
from skbof._images.warp import warp_affine
from skbof.anomaly._alignment import (
    Aligner,
    estimate_pose,
    make_pose_matrix,
    make_thumbnails,
    warp_thumbnails,
)
from skbof.anomaly._features import FeaturePyramid
from skbof.anomaly._preprocessing import (
    Photometry,
    Sizing,
    WorkingImage,
    compute_planes,
    scale_mask,
)
from skbof.anomaly._views import Cells, View, ViewSpec, compute_distance_map, extract_cells

MIN_SCORE = 1e-3  # Added to every map, so that a threshold is positive even on identical images.


class Normalization(TypedDict):
    """The steps between an image and its descriptors."""

    sizing: Sizing
    mask: BoolArray | None
    photometry: Photometry
    aligner: Aligner | None
    is_surface: bool  # Whether the images have no layout in common.


class Fusion(TypedDict):
    """The combination of the views' distance maps: ``sqrt(mean((map / scale) ** exponent))``."""

    scales: Float32Array  # For each view, the median over normal images of the map's maximum.
    exponents: Float32Array  # Lower for a view whose maximum varies more between normal images.
    cell_size: int  # Of the result, in pixels of the working image.
    min_contrast: float  # An image whose luma has a lower standard deviation is blank.


class Model(TypedDict):
    """All that the scores depend on, as built-in types and arrays."""

    normalization: Normalization
    views: list[View]
    fusion: Fusion


class NormalizedImage(NamedTuple):
    """The planes (n, H, W) of an image, and its pose if there is a template."""

    planes: Float32Array
    mask: BoolArray | None
    pose: Float64Array | None

    def measure_contrast(self) -> float:
        """Return the standard deviation of the inspected luma."""
        return float((self.planes[0] if self.mask is None else self.planes[0][self.mask]).std())


def normalize_image(image: WorkingImage, normalization: Normalization) -> NormalizedImage:
    """Convert ``image`` to planes, and find the template in it."""
    planes = compute_planes(image, normalization["photometry"])
    pose = None
    if aligner := normalization["aligner"]:
        shape = aligner["shape"]
        pose = estimate_pose(make_thumbnails(planes, shape), aligner)
    return NormalizedImage(planes, image.mask, pose)


def compute_fingerprint(image: NormalizedImage, shape: Shape) -> Float32Array:
    """Return a short vector that is nearly equal for near-duplicates, in a frame of ``shape``."""
    thumbnails = make_thumbnails(image.planes[:1], shape)
    if image.pose is not None:
        thumbnails = warp_thumbnails(thumbnails, image.pose, shape)
    return thumbnails[1][::2, ::2].ravel()


def _compute_frame_matrix(image: NormalizedImage, shape: Shape) -> Float64Array:
    """Return the affine matrix from the template's frame, of ``shape``, to ``image``."""
    assert image.pose is not None
    matrix = make_pose_matrix(image.pose, shape)
    matrix[:, 2] += (np.array(image.planes.shape[:0:-1]) - shape[::-1]) // 2
    return matrix


def _align_image(image: NormalizedImage, shape: Shape) -> tuple[Float32Array, BoolArray | None]:
    """Resample the planes and the mask in the template's frame."""
    matrix = _compute_frame_matrix(image, shape)
    size = shape[1], shape[0]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    planes = [
        warp_affine(plane, matrix, size, flags, borderMode=cv2.BORDER_REPLICATE)
        for plane in image.planes
    ]
    if image.mask is None:
        return np.array(planes), None
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    mask = warp_affine(image.mask.view(np.uint8), matrix, size, flags).view(bool)
    return np.array(planes), mask if mask.any() else None


def iterate_cells(
    image: NormalizedImage, specs: Sequence[ViewSpec], shape: Shape
) -> Iterator[Cells]:
    """Yield the cells of each view. ``shape`` is that of the template's frame."""
    sources = {}
    for spec in specs:
        is_aligned = spec["is_aligned"]
        if is_aligned not in sources:
            planes, mask = _align_image(image, shape) if is_aligned else image[:2]
            sources[is_aligned] = FeaturePyramid(planes), mask
        yield extract_cells(*sources[is_aligned], spec)


def _compute_map_shape(shape: tuple[int, ...], cell_size: int) -> Shape:
    return math.ceil(shape[0] / cell_size), math.ceil(shape[1] / cell_size)


def iterate_distance_maps(
    image: NormalizedImage, views: Sequence[View], shape: Shape, cell_size: int
) -> Iterator[Float32Array]:
    """Yield the distance map of each view. ``shape`` is that of the template's frame."""
    view_cells = iterate_cells(image, [view["spec"] for view in views], shape)
    for cells, view in zip(view_cells, views, strict=True):
        yield compute_distance_map(cells, view, _compute_map_shape(cells.image_shape, cell_size))


def _fuse_views(image: NormalizedImage, model: Model, *, is_aligned: bool) -> Float32Array:
    """Combine the distance maps of the aligned or the unaligned views."""
    fusion = model["fusion"]
    indices = np.flatnonzero([view["spec"]["is_aligned"] == is_aligned for view in model["views"]])
    views = [model["views"][index] for index in indices]
    shape = model["normalization"]["sizing"]["shape"]
    maps = iterate_distance_maps(image, views, shape, fusion["cell_size"])
    total = sum(
        (distance_map / fusion["scales"][index]) ** fusion["exponents"][index]
        for index, distance_map in zip(indices, maps, strict=True)
    )
    return np.sqrt(total / len(indices), dtype=np.float32)


def _fuse_aligned_views(image: NormalizedImage, model: Model) -> Float32Array:
    """Return the aligned views' scores in the frame of ``image``, and the others' outside it."""
    cell_size = model["fusion"]["cell_size"]
    matrix = _compute_frame_matrix(image, model["normalization"]["sizing"]["shape"])
    center = np.full(2, (cell_size - 1) / 2)  # Of the first cell.
    matrix[:, 2] = (matrix[:, :2] @ center + matrix[:, 2] - center) / cell_size
    height, width = _compute_map_shape(image.planes.shape[1:], cell_size)
    aligned_map = _fuse_views(image, model, is_aligned=True)
    score_map = warp_affine(aligned_map, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
    is_covered = warp_affine(np.ones_like(aligned_map), matrix, (width, height)) > 0
    if is_covered.all():
        return score_map
    return np.where(is_covered, score_map, _fuse_views(image, model, is_aligned=False))


def compute_score_map(image: NormalizedImage, model: Model) -> Float32Array:
    """Return the anomaly scores of ``image`` on a coarse grid. A normal maximum is about 1."""
    if image.pose is None:
        score_map = _fuse_views(image, model, is_aligned=False)
    else:
        score_map = _fuse_aligned_views(image, model)
    # Every patch of a blank frame may be normal, as where parts lie anywhere on a plain background.
    min_contrast = model["fusion"]["min_contrast"]
    if (contrast := image.measure_contrast()) < min_contrast:
        score_map += (min_contrast / max(contrast, min_contrast / 10)) ** 2 - 1
    if image.mask is not None and (is_inspected := scale_mask(image.mask, score_map.shape)).any():
        score_map *= is_inspected
    return score_map + np.float32(MIN_SCORE)
