"""The detection window: its geometry, and the features of a window on a given box."""

import cv2
import numpy as np

from skbof._core.types import Float32Array, Float64Array, NumericArray, Shape
from skbof._images.resize import resize
from skbof.detection._config import WindowConfig
from skbof.detection._sliding_window.feature_map import FeatureMap


def _as_shape(values: NumericArray) -> Shape:
    return int(values[0]), int(values[1])


def pad_image(image: NumericArray, before: Shape, after: Shape, border_type: int) -> NumericArray:
    """Pad an image (H, W, channels) with (rows, columns) ``before`` and ``after`` it."""
    padded = cv2.copyMakeBorder(image, before[0], after[0], before[1], after[1], border_type)
    return np.atleast_3d(padded)


class Window:
    """An object of ``shape`` pixels, centred in a grid of cells that includes a margin.

    Attributes
    ----------
    grid_shape : (int, int)
        Rows and columns of cells, including the margin.
    outer_shape : (int, int)
        ``grid_shape`` in pixels.
    feature_shape : (int, int, int)
        Rows, columns and channels of the part of a feature map that the window covers.
    padding : (int, int)
        Rows and columns of cells by which the window may extend beyond an image border.
    """

    def __init__(self, feature_map: FeatureMap, shape: Shape, config: WindowConfig) -> None:
        self.feature_map = feature_map
        self.shape = shape
        object_cells = np.divide(shape, feature_map.cell_shape)
        grid_shape = np.maximum(np.rint(object_cells), 1) + 2 * config.margin
        grid_shape = np.maximum(grid_shape, feature_map.block_shape)
        self.grid_shape = _as_shape(grid_shape)
        self.outer_shape = _as_shape(grid_shape * feature_map.cell_shape)
        block_counts = _as_shape(grid_shape - feature_map.block_shape + 1)
        self.feature_shape = *block_counts, feature_map.channel_count
        self.padding = _as_shape(config.margin + np.rint(config.max_truncation * object_cells))

    def _extract_patch(
        self, image: NumericArray, box: Float64Array, patch_shape: NumericArray
    ) -> NumericArray:
        """Return the patch centred on ``box``, at the scale that gives the box ``self.shape``."""
        scale = self.shape / (box[2:] - box[:2])[::-1]
        origin = (box[:2] + box[2:])[::-1] / 2 - patch_shape / (2 * scale)
        # Only the intersection with the image is resized, so the cost is bounded for any box.
        image_shape = np.array(image.shape[:2])
        start = np.clip(np.rint(origin), 0, image_shape - 1).astype(int)
        stop = np.clip(np.rint(origin + patch_shape / scale), start + 1, image_shape).astype(int)
        patch_start = np.clip(np.rint((start - origin) * scale), 0, patch_shape - 1).astype(int)
        patch_stop = np.rint((stop - origin) * scale)
        patch_stop = np.clip(patch_stop, patch_start + 1, patch_shape).astype(int)
        crop = image[None, start[0] : stop[0], start[1] : stop[1]]
        resized = resize(crop, _as_shape(patch_stop - patch_start))[0]
        # Reflection resembles real context. A replicated border would let the classifier separate
        # crops from mined windows.
        after = _as_shape(patch_shape - patch_stop)
        return pad_image(resized, _as_shape(patch_start), after, cv2.BORDER_REFLECT)

    def extract_flip_pair(self, image: NumericArray, box: Float64Array) -> Float32Array:
        """Return the features (2, n) of the window on ``box`` and of its horizontal flip."""
        # In a scan, the outer cells also get votes from pixels outside the window. One extra cell
        # on each side reproduces that.
        patch_shape = np.add(self.grid_shape, 2) * self.feature_map.cell_shape
        patch = self._extract_patch(image, box, patch_shape)
        features = self.feature_map.compute_features(np.stack([patch, patch[:, ::-1]]))
        return features[:, 1:-1, 1:-1].reshape(2, -1)
