"""Visualization of features and predictions. Requires matplotlib: ``pip install "skbof[plot]"``.

Each ``plot_`` function takes an optional ``ax`` and returns the axes that contain the plot. It
neither shows nor saves the figure.
"""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'skbof.plot requires matplotlib. Install it with: pip install "skbof[plot]"',
        name=error.name,
    ) from error

from skbof.classify import Evidence, compute_evidence
from skbof.plot._anomaly import plot_anomaly_map
from skbof.plot._confusion import plot_confusion_examples
from skbof.plot._detections import plot_detections, plot_precision_recall
from skbof.plot._evidence import plot_evidence
from skbof.plot._grid import plot_image_grid
from skbof.plot._hog import plot_hog
from skbof.plot._keypoints import plot_keypoints
from skbof.plot._matches import plot_matches, plot_search_results
from skbof.plot._words import plot_words

__all__ = [
    "Evidence",
    "compute_evidence",
    "plot_anomaly_map",
    "plot_confusion_examples",
    "plot_detections",
    "plot_evidence",
    "plot_hog",
    "plot_image_grid",
    "plot_keypoints",
    "plot_matches",
    "plot_precision_recall",
    "plot_search_results",
    "plot_words",
]
