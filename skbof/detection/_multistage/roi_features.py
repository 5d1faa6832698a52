"""The features of a region of interest (RoI), which are the input of the heads.

Saved detectors hold weights for these features. So every constant here, including the scale factors
in the functions, is part of the saved format.
"""

from dataclasses import asdict
from typing import NamedTuple

import numpy as np

from skbof._core.gradients import compute_gradient_histograms, make_soft_binning
from skbof._core.types import Float32Array, Float64Array, NumericArray, Shape
from skbof.detection._box_ops import compute_box_shapes, make_image_box, scale_boxes
from skbof.detection._multistage.acf import compute_cell_colors, make_cell_taps
from skbof.detection._multistage.config import EncoderConfig
from skbof.detection._multistage.roi_align import roi_align
from skbof.detection._sliding_window.pyramid import Pyramid
from skbof.encoding import FisherEncoder
from skbof.sift import SIFTExtractor

GRID_SIZE = 8
ORIENTATION_COUNT = 12
ORIENTATION_BINNING = make_soft_binning(ORIENTATION_COUNT, ORIENTATION_COUNT, 0.0)
# The knots of linear splines in the base-2 logarithms of a box's size and aspect ratio.
LOG_SIZE_KNOTS = np.arange(3, 12, 0.5)
LOG_ASPECT_KNOTS = np.arange(-4, 4.5, 0.5)
GEOMETRY_FEATURE_COUNT = len(LOG_SIZE_KNOTS) + len(LOG_ASPECT_KNOTS) + 4  # The last features.
INTERCEPT_SCALING = 3  # The constant feature is large, so its weight is weakly penalised.
SIFT_EXTRACTOR = SIFTExtractor(
    step=4,
    patch_sizes=(16,),
    min_contrast=0.005,
    root=True,
    color="chroma",
    max_size=None,
    n_jobs=1,
)


def compute_grid_features(crops: Float32Array) -> Float32Array:
    """Return the orientation histogram, gradient magnitude and colour of each cell of each crop.

    Magnitude and colour are relative to their means over the crop, which are the last features. The
    factors give the groups of features similar norms. The terms added to denominators keep the
    normalisation from amplifying a nearly constant crop.
    """
    crop_count = len(crops)
    row_taps, column_taps = make_cell_taps(crops.shape[1:3], crops.shape[1] / GRID_SIZE)
    histograms = compute_gradient_histograms(
        crops, row_taps, column_taps, ORIENTATION_BINNING, central=True
    )
    histograms = histograms.reshape(crop_count, GRID_SIZE**2, ORIENTATION_COUNT)
    magnitudes = (histograms @ np.ones(ORIENTATION_COUNT, np.float32))[..., None]
    norms = magnitudes + 0.3 * magnitudes.mean(axis=1, keepdims=True) + 0.5
    log_magnitudes = np.log1p(magnitudes)
    mean_log_magnitude = log_magnitudes.mean(axis=1, keepdims=True)
    colors = compute_cell_colors(crops, row_taps, column_taps).reshape(crop_count, 3, -1)
    mean_color = colors.mean(axis=2, keepdims=True)
    contrast = colors[:, :1].std(axis=2, keepdims=True) + 5
    feature_groups = (
        np.sqrt(histograms / norms) / GRID_SIZE,
        0.5 * (log_magnitudes - mean_log_magnitude) / GRID_SIZE,
        0.4 * (colors - mean_color) / contrast / GRID_SIZE,
        mean_color / 128,
        (mean_log_magnitude - 3) / 4,
    )
    return np.hstack([group.reshape(crop_count, -1) for group in feature_groups])


def _compute_spline_basis(values: Float64Array, knots: Float64Array) -> Float64Array:
    """Return the linear B-spline basis (values, knots), for evenly spaced ``knots``."""
    distances = np.abs(values.clip(knots[0], knots[-1])[:, None] - knots)
    return np.maximum(1 - distances / (knots[1] - knots[0]), 0)


def compute_log_shapes(boxes: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the base-2 logarithms of the boxes' sizes, and those of their aspect ratios."""
    log_heights, log_widths = np.log2(compute_box_shapes(boxes)).T
    return (log_heights + log_widths) / 2, log_widths - log_heights


def compute_shape_features(boxes: Float64Array) -> Float64Array:
    """Return the spline basis of each box's size, followed by that of its aspect ratio."""
    log_sizes, log_aspects = compute_log_shapes(boxes)
    size_features = _compute_spline_basis(log_sizes, LOG_SIZE_KNOTS)
    return np.hstack([size_features, _compute_spline_basis(log_aspects, LOG_ASPECT_KNOTS)])


def _compute_geometry_features(boxes: Float64Array, image_shape: Shape) -> Float64Array:
    """Encode each box's size, its aspect ratio, and each side's distance to the image border."""
    shapes = compute_box_shapes(boxes)
    border_distances = np.abs(boxes - make_image_box(image_shape)) / shapes[:, [1, 0, 1, 0]]
    return 0.3 * np.hstack([compute_shape_features(boxes), np.exp(-8 * border_distances)])


def fit_fisher_encoder(
    crops: list[Float32Array],
    config: EncoderConfig,
    seed: int,
    n_jobs: int | None,
    spatial_pyramid: tuple[int, ...] | None = None,
) -> FisherEncoder:
    """Fit an encoder to the SIFT descriptors of ``crops``. It transforms on one thread."""
    encoder = FisherEncoder(
        **asdict(config), pyramid=spatial_pyramid, random_state=seed, n_jobs=n_jobs
    )
    return encoder.fit(SIFT_EXTRACTOR.transform(crops)).set_params(n_jobs=1)


class RoIExtractor(NamedTuple):
    """Computes the features of boxes. The field names are part of the saved format."""

    context_factor: float  # A box is scaled by this factor before it is cropped.
    roi_size: int  # The side of a crop, in pixels.
    encoder: FisherEncoder | None = None  # Adds a Fisher vector to the features.

    def extract_crops(self, pyramid: Pyramid, boxes: Float64Array) -> Float32Array:
        """Return the boxes with their context, as crops (k, roi_size, roi_size, channels)."""
        return roi_align(pyramid, scale_boxes(boxes, self.context_factor), self.roi_size)

    def extract_features(self, pyramid: Pyramid, boxes: Float64Array) -> Float32Array:
        """Return a row of features for each box. ``boxes`` must not be empty."""
        crops = self.extract_crops(pyramid, boxes)
        intercept_column = np.full((len(boxes), 1), INTERCEPT_SCALING)
        feature_groups: list[NumericArray] = [compute_grid_features(crops), intercept_column]
        if self.encoder is not None:
            feature_groups.append(self.encoder.transform(SIFT_EXTRACTOR.transform(crops)))
        feature_groups.append(_compute_geometry_features(boxes, pyramid.image_shape))
        return np.concatenate(feature_groups, axis=1, dtype=np.float32)
