"""A coarse occupancy map: the fraction of each grid cell of an image that objects cover.

A head gets one positive for each object. The map is trained on every cell of every image, with
shared weights, so it needs fewer images of deformable objects.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.types import Float32Array, Float64Array, Shape
from skbof.detection._box_ops import make_image_box
from skbof.detection._multistage.config import OccupancyConfig
from skbof.detection._multistage.dataset import LoadedSample, SampleSet
from skbof.detection._multistage.ridge_cv import RegressionData, fit_ridge_cv
from skbof.detection._multistage.roi_align import roi_align
from skbof.detection._multistage.roi_features import (
    INTERCEPT_SCALING,
    SIFT_EXTRACTOR,
    fit_fisher_encoder,
)
from skbof.detection._sliding_window.pyramid import Pyramid
from skbof.encoding import FisherEncoder

# The feature layout, which is part of the saved format: the side of the resized image in pixels,
# and in cells.
THUMBNAIL_SIZE = 240
GRID_SIZE = 10
CELL_COUNT = GRID_SIZE**2


def convert_to_grid_coordinates(boxes: Float64Array, image_shape: Shape) -> Float64Array:
    """Convert boxes from pixels to cells."""
    return boxes * GRID_SIZE / np.tile(image_shape[::-1], 2)


def compute_cell_coverage(grid_boxes: Float64Array) -> Float64Array:
    """Return the fraction of each cell that each box covers, as (boxes, cells)."""
    x0, y0, x1, y1 = (grid_boxes.T[..., None] - np.arange(GRID_SIZE)).clip(0, 1)
    return ((y1 - y0)[:, :, None] * (x1 - x0)[:, None]).reshape(len(grid_boxes), CELL_COUNT)


def make_thumbnail(pyramid: Pyramid) -> Float32Array:
    """Return the whole image, resized to (`THUMBNAIL_SIZE`, `THUMBNAIL_SIZE`, channels)."""
    return roi_align(pyramid, make_image_box(pyramid.image_shape), THUMBNAIL_SIZE)[0]


def _compute_cell_features(thumbnail: Float32Array, encoder: FisherEncoder) -> Float32Array:
    """Return a row for each cell: its Fisher vector, of unit norm, and the intercept feature."""
    vectors = encoder.transform(SIFT_EXTRACTOR.transform([thumbnail])).reshape(CELL_COUNT, -1)
    intercept_column = np.full((CELL_COUNT, 1), INTERCEPT_SCALING, np.float32)
    return np.hstack([vectors * GRID_SIZE, intercept_column])


def _blur_cells(cell_values: Float32Array, sigma: float) -> Float32Array:
    grid = cell_values.reshape(GRID_SIZE, GRID_SIZE, -1)
    return gaussian_filter(grid, (sigma, sigma, 0), mode="nearest").reshape(cell_values.shape)


def predict_occupancy_map(
    thumbnail: Float32Array, encoder: FisherEncoder, weights: Float32Array, blur_sigma: float
) -> Float32Array:
    """Return the predicted occupancy of each cell, from 0 to 1."""
    return _blur_cells(_compute_cell_features(thumbnail, encoder) @ weights, blur_sigma).clip(0, 1)


class CrossFittedOccupancy(NamedTuple):
    """The encoder of the cells, and the weights (folds, features), each fitted without its fold."""

    encoder: FisherEncoder
    weights_by_fold: Float32Array


def fit_occupancy_map(
    sample_set: SampleSet, blur_sigma: float, config: OccupancyConfig, progress: Progress
) -> CrossFittedOccupancy:
    """Fit the encoder, and a ridge regression from cell features to occupancy."""
    n_jobs = sample_set.dataset.n_jobs
    codebook_set = sample_set.take_first(config.codebook_sample_count)
    thumbnails = codebook_set.map_samples(
        lambda sample: make_thumbnail(sample.pyramid), NO_PROGRESS
    )
    encoder = fit_fisher_encoder(thumbnails, config.encoder, sample_set.seed, n_jobs, (GRID_SIZE,))

    def make_training_data(sample: LoadedSample) -> RegressionData:
        ignore_mask = sample.gt_boxes.ignore
        grid_boxes = convert_to_grid_coordinates(sample.gt_boxes.xyxy, sample.pyramid.image_shape)
        coverage = compute_cell_coverage(grid_boxes)
        occupancy = coverage[~ignore_mask].sum(axis=0).clip(0, 1).astype(np.float32)
        row_mask = ~coverage[ignore_mask].any(axis=0) | (occupancy == 1)
        features = _compute_cell_features(make_thumbnail(sample.pyramid), encoder)
        return RegressionData(_blur_cells(features, blur_sigma), occupancy[:, None], row_mask)

    training_set = sample_set.take_first(config.max_samples)
    training_data = training_set.map_samples(make_training_data, progress)
    weights = fit_ridge_cv(training_data, training_set.folds, config.penalties, n_jobs)
    return CrossFittedOccupancy(encoder, weights[..., 0])
