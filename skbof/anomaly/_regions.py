"""From a coarse score map to an anomaly map and bounding boxes, in the pixels of the image."""

import numpy as np
from scipy import ndimage

from skbof._core.types import BoolArray, Float32Array, Shape
from skbof._images.resize import resize
from skbof.anomaly._preprocessing import scale_mask
from skbof.boxes import Boxes

BOX_LABEL = "anomaly"
_ABOVE_ONE = np.nextafter(np.float32(1), np.float32(2))


def make_anomaly_map(
    score_map: Float32Array, threshold: float, shape: Shape, mask: BoolArray | None
) -> Float32Array:
    """Return ``score_map / threshold`` resized to ``shape``, and 0 where ``mask`` is False.

    Interpolation lowers the maximum, so it is restored: the map then agrees with the prediction.
    """
    anomaly_map = resize(score_map[None, :, :, None].copy(), shape)[0, :, :, 0]
    if mask is not None:
        anomaly_map *= scale_mask(mask, shape)
    ratio = float(score_map.max()) / threshold
    peak = max(np.float32(ratio), _ABOVE_ONE) if ratio > 1 else np.float32(ratio)
    anomaly_map /= max(anomaly_map.max(), np.finfo(np.float32).tiny)
    anomaly_map *= peak
    return anomaly_map


def find_anomalous_regions(anomaly_map: Float32Array) -> Boxes:
    """Return a box round each connected region above 1, scored by its maximum, highest first."""
    labels, _ = ndimage.label(anomaly_map > 1, np.ones((3, 3)))
    regions = ndimage.find_objects(labels)
    xyxy = [(x.start, y.start, x.stop, y.stop) for y, x in regions]
    scores = np.array(
        [
            anomaly_map[region][labels[region] == label].max()
            for label, region in enumerate(regions, 1)
        ]
    )
    return Boxes(xyxy, BOX_LABEL, scores)[np.argsort(-scores, kind="stable")]
