"""The model of `ObjectDetector`: ACF region proposals, two R-CNN heads, NMS and calibration."""
