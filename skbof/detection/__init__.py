"""Object detection: a HOG sliding-window detector, and a multi-stage detector of many classes."""

from skbof.detection.detector import HOGDetector
from skbof.detection.objects import ObjectDetector

__all__ = ["HOGDetector", "ObjectDetector"]
