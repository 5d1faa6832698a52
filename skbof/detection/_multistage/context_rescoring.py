"""Context rescoring of large boxes, by the occupancy map and by colour contrast.

A linear model corrects the classification head's scores for boxes that contain only a part of an
object, or too much background. The order of its features is part of the saved format.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skbof._core.ridge import solve_ridge
from skbof._core.types import Float32Array, Float64Array, IntArray
from skbof.boxes import Boxes
from skbof.detection._box_ops import compute_box_sizes, scale_boxes
from skbof.detection._multistage.acf import compute_cell_colors, make_cell_taps
from skbof.detection._multistage.config import ContextConfig, HeadConfig, RescoringConfig
from skbof.detection._multistage.head_training import apply_ramp, assign_targets
from skbof.detection._multistage.occupancy_map import (
    CELL_COUNT,
    GRID_SIZE,
    THUMBNAIL_SIZE,
    compute_cell_coverage,
    convert_to_grid_coordinates,
    make_thumbnail,
    predict_occupancy_map,
)
from skbof.detection._multistage.postprocessing import Candidates
from skbof.detection._sliding_window.pyramid import Pyramid
from skbof.encoding import FisherEncoder


def _compute_color_histograms(thumbnail: Float32Array, config: ContextConfig) -> IntArray:
    """Return each cell's colour histogram, over the bins that are not empty in the image."""
    samples_per_side = GRID_SIZE * config.color_samples_per_side
    taps = make_cell_taps((THUMBNAIL_SIZE, THUMBNAIL_SIZE), THUMBNAIL_SIZE / samples_per_side)
    colors = compute_cell_colors(thumbnail[None], *taps).reshape(3, -1)
    quantized_colors = np.rint(colors / np.array(config.color_bin_widths)[:, None])
    color_codes, bin_indices = np.unique([2**16, 2**8, 1] @ quantized_colors, return_inverse=True)
    sample_coordinates = np.indices((samples_per_side, samples_per_side)).reshape(2, -1)
    rows, columns = sample_coordinates // config.color_samples_per_side
    flat_indices = (rows * GRID_SIZE + columns) * len(color_codes) + bin_indices
    counts = np.bincount(flat_indices, minlength=CELL_COUNT * len(color_codes))
    return counts.reshape(CELL_COUNT, -1)


def _compute_bhattacharyya(first: Float64Array, second: Float64Array) -> Float64Array:
    """Return the Bhattacharyya coefficient of each pair of histograms, or 0 if one is empty."""
    norms = np.sqrt((first.sum(axis=1) * second.sum(axis=1)).clip(1e-9))
    return np.sqrt((first * second).clip(0)).sum(axis=1) / norms


def compute_context_features(
    pyramid: Pyramid,
    candidates: Candidates,
    encoder: FisherEncoder,
    occupancy_weights: Float32Array,
    config: ContextConfig,
) -> Float64Array:
    """Return the features (candidates, 7), which are zero for a box below the map's resolution."""
    thumbnail = make_thumbnail(pyramid)
    occupancy = predict_occupancy_map(thumbnail, encoder, occupancy_weights, config.blur_sigma)
    squared_occupancy = occupancy**2
    histograms = _compute_color_histograms(thumbnail, config)
    grid_boxes = convert_to_grid_coordinates(candidates.boxes, pyramid.image_shape)
    inner_coverage, box_coverage, outer_coverage = (
        compute_cell_coverage(scale_boxes(grid_boxes, scale))
        for scale in (config.inner_scale, 1, config.outer_scale)
    )
    surround_coverage = outer_coverage - box_coverage
    border_coverage = box_coverage - inner_coverage
    sizes = compute_box_sizes(grid_boxes)
    areas = sizes**2
    surround_fraction = surround_coverage.sum(axis=1) / areas  # Lower at the image border.
    surround_similarity = _compute_bhattacharyya(
        box_coverage @ histograms, surround_coverage @ histograms
    )
    border_similarity = _compute_bhattacharyya(
        inner_coverage @ histograms, border_coverage @ histograms
    )
    features = (
        box_coverage @ squared_occupancy / areas,
        surround_coverage @ squared_occupancy / areas,
        surround_fraction,
        surround_fraction * surround_similarity,
        border_similarity,
        candidates.top_class_scores,
        np.ones(len(candidates)),
    )
    return np.column_stack(features) * apply_ramp(sizes, config.size_ramp)[:, None]


def apply_rescoring(
    candidates: Candidates, context_features: Float64Array, weights: Float64Array
) -> Candidates:
    """Add the predicted residuals to the candidates' class scores."""
    return replace(candidates, class_scores=candidates.class_scores + context_features @ weights)


def fit_rescoring_weights(
    candidates_by_image: Sequence[Candidates],
    features_by_image: Sequence[Float64Array],
    gt_boxes_by_image: Sequence[Boxes],
    config: RescoringConfig,
    head_config: HeadConfig,
) -> Float64Array:
    """Fit a ridge regression from context features to the residuals of out-of-fold scores."""
    tables = []
    for candidates, features, gt_boxes in zip(
        candidates_by_image, features_by_image, gt_boxes_by_image, strict=True
    ):
        targets = assign_targets(candidates.boxes, gt_boxes, 1, head_config)
        residuals = targets.scores.ravel() - candidates.top_class_scores
        table = np.column_stack([features, residuals])[targets.score_mask]
        tables.append(table - config.centering * table.sum(axis=0) / max(len(table), 1))
    X, y = np.hsplit(np.vstack(tables), [-1])
    return solve_ridge(X.T @ X, X.T @ y[:, 0], config.penalty)


class ContextRescorer(NamedTuple):
    """The occupancy map and the rescoring weights. The field names are part of the saved format."""

    encoder: FisherEncoder
    occupancy_weights: Float32Array
    weights: Float64Array

    def rescore_candidates(
        self, pyramid: Pyramid, candidates: Candidates, config: ContextConfig
    ) -> Candidates:
        """Return the ``candidates`` of one image, with corrected class scores."""
        features = compute_context_features(
            pyramid, candidates, self.encoder, self.occupancy_weights, config
        )
        return apply_rescoring(candidates, features, self.weights)
