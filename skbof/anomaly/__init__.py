"""Anomaly detection: find and locate defects, learned from normal images alone."""

from skbof.anomaly.detector import AnomalyDetector

__all__ = ["AnomalyDetector"]
