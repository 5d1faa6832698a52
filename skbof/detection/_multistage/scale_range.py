"""The choice of the proposal window, aspect ratios and minimum heights from the ground truth."""

import math

import numpy as np

from skbof._core.types import IntArray, Shape
from skbof.boxes import Boxes
from skbof.detection._box_ops import compute_box_shapes
from skbof.detection._multistage.acf import CELL_SIZE, make_acf_window
from skbof.detection._multistage.config import ACFConfig, ScaleRangeConfig
from skbof.detection._sliding_window.pyramid import ScaleRange
from skbof.detection._validation import select_positives


def _select_window_shape(aspect_ratio: float, config: ScaleRangeConfig) -> Shape:
    """Return a shape of whole cells, with about the area of the square window."""
    max_ratio = config.max_window_aspect_ratio
    aspect_root = math.sqrt(np.clip(aspect_ratio, 1 / max_ratio, max_ratio))
    height = CELL_SIZE * round(config.window_cells / aspect_root)
    width = CELL_SIZE * round(config.window_cells * aspect_root)
    return height, width


def fit_scale_range(
    gt_boxes: list[Boxes],
    image_shapes: IntArray,
    config: ScaleRangeConfig,
    acf_config: ACFConfig,
    use_rotations: bool = False,
) -> ScaleRange:
    """Return a scale range that covers the boxes of every class, except for outliers."""
    positives = select_positives(gt_boxes)
    class_indices = np.concatenate([boxes.labels for boxes in positives])
    heights, widths = compute_box_shapes(np.vstack([boxes.xyxy for boxes in positives])).T
    if use_rotations:
        class_indices = np.tile(class_indices, 2)
        heights, widths = np.hstack([[heights, widths], [widths, heights]])
    sizes = np.sqrt(heights * widths)
    log_aspects = np.log(widths / heights)
    median_log_aspect = np.median(log_aspects)
    aspect_offsets = (log_aspects - median_log_aspect) / math.log(config.aspect_step)
    shrinkage = aspect_offsets.clip(-config.aspect_shrinkage, config.aspect_shrinkage)
    aspect_bins = np.rint(aspect_offsets - shrinkage)

    inlier_quantiles = [config.outlier_quantile, 1 - config.outlier_quantile]
    max_start_size = np.median(image_shapes.min(axis=1)) / config.min_windows_per_side
    min_size_by_bin: dict[float, float] = {}
    for class_index in np.unique(class_indices):
        class_mask = class_indices == class_index
        class_bins = aspect_bins[class_mask]
        class_bins = class_bins.clip(*np.quantile(class_bins, inlier_quantiles, method="nearest"))
        for aspect_bin in np.unique(class_bins).tolist():
            bin_sizes = sizes[class_mask][class_bins == aspect_bin]
            size = config.min_size_factor * np.quantile(bin_sizes, config.outlier_quantile)
            min_size_by_bin[aspect_bin] = min(min_size_by_bin.get(aspect_bin, max_start_size), size)

    aspect_ratios = np.exp(median_log_aspect) * config.aspect_step ** np.array([*min_size_by_bin])
    min_heights = np.array([*min_size_by_bin.values()]) / np.sqrt(aspect_ratios)
    min_heights = np.maximum(min_heights, acf_config.min_box_side / np.minimum(aspect_ratios, 1))
    window = make_acf_window(_select_window_shape(math.exp(median_log_aspect), config), acf_config)
    return ScaleRange(window, aspect_ratios, min_heights, acf_config.scale_step)
