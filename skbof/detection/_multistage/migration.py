"""Conversion of the fitted state of `ObjectDetector` from format 2, that of skbof 0.2.0.

Every value is a literal, so that tuning the current config never changes a migrated detector.
"""

import math

from skbof.detection._config import State

# Format 2 has keep scores that most objects fall below. These upper bounds are about the median
# keep scores that are fitted on the raccoon, bccd, chess and steel data sets.
MAX_OBJECTNESS_KEEP_SCORE = -1.0
MAX_CLASSIFICATION_KEEP_SCORE = 0.2


def make_format_2_config() -> State:
    """Return the ``config_`` of 0.2.0. Its training settings, which are never read, are omitted."""
    inference = {
        "intensity": {
            "white_levels": (1.0, 255.0, 1023.0, 4095.0, 16383.0, 65535.0),
            "min_relative_peak": 1 / 16,
            "max_relative_peak": 2,
            "dark_warning_factor": 8,
        },
        "acf": {
            "normalization_radius": 5,
            "normalization_epsilon": 2,
            "tile_size": 1024,
            "scale_step": 2 ** (1 / 3),
            "min_box_side": 4,
            "window": {"margin": 2, "max_truncation": 0.2},
        },
        "dense_tree_count": 48,
        "pre_nms_factor": 8,
        "max_box_delta": 0.7,
        "candidates": {"classes_per_box": 3, "cascade_score_scale": 20},
        "context": {
            "blur_sigma": 0.8,
            "inner_scale": 0.7,
            "outer_scale": 1.5,
            "size_ramp": (1.0, 2.0),
            "color_samples_per_side": 6,
            "color_bin_widths": (43, 16, 16),
        },
        "nms": {
            "iou_threshold": 0.5,
            "containment_threshold": None,
            "voting_iou": 0.5,
            "voting_score_range": 2,
        },
    }
    return {"inference": inference, "training": {}}


def migrate_format_2_exposure(exposure: State) -> State:
    """Return ``exposure_`` in format 3."""
    return {
        "white": exposure["white"],
        "min_relative_peak": exposure["darkest"],
        "has_grayscale": exposure["any_grey"],
    }


def _migrate_proposal_filter(values: tuple[int, float, float], max_keep_score: float) -> State:
    post_nms_top_k, nms_threshold, keep_score = values
    return {
        "post_nms_top_k": post_nms_top_k,
        "nms_threshold": nms_threshold,
        "keep_score": min(keep_score, max_keep_score),
        "reference_area": math.inf,  # Format 2 has none.
    }


def migrate_format_2_stages(stages: State) -> State:
    """Return ``stages_`` in format 3."""
    feature_indices, thresholds, leaf_values = stages["trees"]
    objectness_filter, classification_filter = stages["shortlists"]
    context_rescorer = None
    if stages["extent"] is not None:
        encoder, occupancy_weights, weights = stages["extent"]
        context_rescorer = {
            "encoder": encoder,
            "occupancy_weights": occupancy_weights,
            "weights": weights,
        }
    return {
        "cascade": {
            "feature_indices": feature_indices,
            "thresholds": thresholds,
            "leaf_values": leaf_values,
            "rejection_thresholds": stages["floors"],
        },
        "shape_prior": None,
        "objectness_filter": _migrate_proposal_filter(objectness_filter, MAX_OBJECTNESS_KEEP_SCORE),
        "objectness_head": {
            "context_factor": stages["context"],
            "roi_size": 40,
            "encoder": None,
            "weights": stages["checking"],
        },
        "classification_filter": _migrate_proposal_filter(
            classification_filter, MAX_CLASSIFICATION_KEEP_SCORE
        ),
        "classification_head": {
            "context_factor": stages["context"],
            "roi_size": stages["side"],
            "encoder": stages["encoder"],
            "weights": stages["naming"],
        },
        "refinement_count": stages["second_looks"],
        "context_rescorer": context_rescorer,
        "ranking_weights": stages["ranking"],
        "probability_weights": stages["probability"],
    }
