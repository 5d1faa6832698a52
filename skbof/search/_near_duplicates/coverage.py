"""The fields of view of two aligned images: padding, containment and composites."""

import math

import cv2
import numpy as np

from skbof._core.types import BoolArray, Float64Array
from skbof.search._near_duplicates.color_mapping import INLIER_QUANTILE
from skbof.search._near_duplicates.photometric_check import compute_luma
from skbof.search._near_duplicates.thumbnails import (
    THUMBNAIL_PIXEL_COUNT,
    UNIFORM_TOLERANCE,
    Raster,
    Thumbnail,
    limit_shape,
)
from skbof.search._near_duplicates.warping import (
    FRAME,
    AlignedPair,
    dilate_mask,
    invert_transform,
    make_pixel_transform,
    rasterize_polygon,
    transform_points,
)

# Resampling blends the edge of an image or of its padding over this many pixels of a thumbnail.
EDGE_MARGIN = 2
# The minimum ratio of the gradient on a seam to that beside it. Tuned on crops against collages.
MIN_SEAM_RATIO = 2.2


def find_data_polygons(pair: AlignedPair, content_hulls: list[Float64Array]) -> list[Float64Array]:
    """Return for each image of the pair the polygon within which it is to be compared.

    That is its content hull if the uniform border around that is padding: the other image mostly
    differs from the border, and has content there. Otherwise the border is a background, such as
    paper, and the polygon is the frame.
    """
    content_masks = [_rasterize_on_grid(pair, i, hull) for i, hull in enumerate(content_hulls)]
    polygons = [FRAME, FRAME]
    for i in range(2):
        border = _erode_complement(content_masks[i] | pair.missing.any(axis=0), EDGE_MARGIN)
        if border.any():
            differences = np.abs(pair.planes[0] - pair.planes[1]).max(axis=0)
            differs = differences[border] > UNIFORM_TOLERANCE
            covers_content = differs & _erode_complement(~content_masks[1 - i], EDGE_MARGIN)[border]
            if differs.mean() > 0.5 and covers_content.mean() > 1 - INLIER_QUANTILE:
                polygons[i] = content_hulls[i]
    return polygons


def compute_valid_mask(pair: AlignedPair, polygons: list[Float64Array], margin: int) -> BoolArray:
    """Return the pixels that are over ``margin`` pixels from missing data and from padding."""
    invalid = pair.missing.any(axis=0)
    for index, polygon in enumerate(polygons):
        if not np.array_equal(polygon, FRAME):
            invalid |= ~_rasterize_on_grid(pair, index, polygon)
    return _erode_complement(invalid, margin)


def _erode_complement(mask: BoolArray, margin: int) -> BoolArray:
    """Return the pixels that are over ``margin`` from ``mask``, and not at the edge of the grid."""
    interior = ~dilate_mask(mask, margin) if mask.any() else ~mask
    interior[[0, -1]] = False
    interior[:, [0, -1]] = False
    return interior


def _rasterize_on_grid(pair: AlignedPair, index: int, polygon: Float64Array) -> BoolArray:
    vertices = transform_points(polygon, invert_transform(pair.grid_transforms[index]))
    return rasterize_polygon(vertices, pair.missing.shape[1:])


def extends_beyond(
    thumbnail: Thumbnail,
    other: Thumbnail,
    transform: Float64Array,
    polygon: Float64Array,
    pixel_count: int,
) -> bool:
    """Return whether the content of ``thumbnail`` extends a pixel beyond ``polygon`` of ``other``.

    The pixel is that of the lower resolution, with both images limited to ``pixel_count``.
    """
    to_pixels = make_pixel_transform(limit_shape(other.image_shape, pixel_count))
    contour = transform_points(polygon, to_pixels).astype(np.float32)

    def measure_distance(points: Float64Array) -> float:
        vertices = transform_points(points, to_pixels @ transform).tolist()
        return max((-cv2.pointPolygonTest(contour, xy, True) for xy in vertices), default=0)

    def measure_pixel_size(max_pixel_count: int) -> float:
        areas = [
            abs(np.linalg.det(matrix)) / math.prod(limit_shape(image.image_shape, max_pixel_count))
            for image, matrix in ((thumbnail, to_pixels @ transform), (other, to_pixels))
        ]
        return math.sqrt(max(areas))

    # The outline of padding is known only from a thumbnail. The frame is exact, so a small
    # translation of it counts even where the image has a uniform border.
    tolerance = EDGE_MARGIN * measure_pixel_size(THUMBNAIL_PIXEL_COUNT)
    if np.array_equal(polygon, FRAME):
        frame_tolerance = max(measure_distance(FRAME) / 2, measure_pixel_size(pixel_count))
        tolerance = min(tolerance, frame_tolerance)
    return measure_distance(thumbnail.content_hull) > tolerance


def detect_seam_and_detail(thumbnail: Raster, inner_polygon: Float64Array) -> tuple[bool, bool]:
    """Return whether ``inner_polygon`` lies on a seam, and whether its exterior has detail."""
    luma = compute_luma(np.moveaxis(thumbnail.pixels, 2, 0).astype(np.float32))
    vertices = transform_points(inner_polygon, make_pixel_transform(luma.shape))
    inside = rasterize_polygon(vertices, luma.shape)
    # The gradient of the blurred mask is normal to the polygon, in a band on both sides of it.
    step = cv2.blur(inside.astype(np.float32), (9, 9))
    distance = np.abs(step - 0.5)
    normal = np.array(cv2.spatialGradient(np.rint(255 * step).astype(np.uint8)), np.float32)
    gradient = np.array(cv2.spatialGradient(luma.astype(np.uint8)), np.float32) / 8
    normal_gradient = np.abs((normal * gradient).sum(axis=0)) / (np.hypot(*normal) + 1e-6)
    edge_gradients = normal_gradient[distance < 0.1]
    adjacent_gradients = normal_gradient[(distance > 0.25) & (distance < 0.45)]
    if not (edge_gradients.size and adjacent_gradients.size):
        return False, False
    has_seam = np.median(edge_gradients) + 1 > MIN_SEAM_RATIO * (np.median(adjacent_gradients) + 1)
    high_pass = np.abs(luma - cv2.blur(luma, (3, 3)))
    outside = ~dilate_mask(inside, 2 * EDGE_MARGIN)
    return bool(has_seam), bool((high_pass[outside] > UNIFORM_TOLERANCE).any())
