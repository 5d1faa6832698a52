"""Bounding box overlap, object detection metrics, and the histogram intersection kernel."""

from skbof.metrics._boxes import BoxesByImage as BoxesByImage
from skbof.metrics._boxes import Label as Label
from skbof.metrics._boxes import (
    average_precision,
    box_iou,
    compute_precision_recall,
    non_max_suppression,
)
from skbof.metrics._boxes import find_overlapping_pairs as find_overlapping_pairs
from skbof.metrics._boxes import match_detections as match_detections
from skbof.metrics._intersection import intersection_kernel

__all__ = [
    "average_precision",
    "box_iou",
    "compute_precision_recall",
    "intersection_kernel",
    "non_max_suppression",
]
