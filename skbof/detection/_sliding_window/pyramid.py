"""The feature pyramid. A level is the feature map in which objects of one shape fill the window."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from skbof._core.types import Float32Array, Float64Array, IntArray, NumericArray, Shape
from skbof._images.resize import resize, resize_and_pad
from skbof.detection._box_ops import compute_box_centers
from skbof.detection._sliding_window.feature_map import FeatureShape
from skbof.detection._sliding_window.window import Window, pad_image

MAX_LEVEL_PIXELS = 2**26


class ScaleRange(NamedTuple):
    """The object shapes to scan with a window.

    For each aspect ratio (width / height), the heights are a geometric series with the ratio
    ``scale_step``, from its entry in ``min_heights`` up to ``max_height`` or the image size.
    """

    window: Window
    aspect_ratios: Float64Array
    min_heights: Float64Array
    scale_step: float
    max_height: float = math.inf

    def compute_max_valid_heights(self, image_shape: Shape) -> Float64Array:
        """Return, for each aspect ratio, the height of the largest box that fits in an image."""
        return np.minimum(image_shape[0], image_shape[1] / self.aspect_ratios)

    def compute_min_valid_heights(self, image_shape: Shape) -> Float64Array:
        """Return, for each aspect ratio, the height whose level has `MAX_LEVEL_PIXELS`."""
        max_area_scale = MAX_LEVEL_PIXELS / math.prod(image_shape)
        return np.sqrt(math.prod(self.window.shape) / (max_area_scale * self.aspect_ratios))

    def compute_object_shapes(self, image_shape: Shape) -> Float64Array:
        """Return the (height, width) of the objects at each level of an image's pyramid."""
        max_heights = np.minimum(self.max_height, self.compute_max_valid_heights(image_shape))
        log_ranges = np.log(max_heights / self.min_heights)
        level_counts = np.floor(log_ranges / math.log(self.scale_step) + 1e-9) + 1
        level_mask = np.arange(level_counts.max()) < level_counts[:, None]
        aspect_indices, scale_indices = np.nonzero(level_mask)
        heights = self.min_heights[aspect_indices] * self.scale_step**scale_indices
        return np.column_stack([heights, heights * self.aspect_ratios[aspect_indices]])

    @property
    def max_scale(self) -> float:
        """The largest factor by which a level scales an image, along either axis."""
        height, width = self.window.shape
        return float((np.maximum(height, width / self.aspect_ratios) / self.min_heights).max())

    def compute_decode_shapes(self, image_shapes: IntArray) -> IntArray:
        """Return the smallest shapes (n, 2) to decode images at, with no loss at any level."""
        return np.ceil(image_shapes * min(self.max_scale, 1)).astype(np.int64)


class PyramidLevel(NamedTuple):
    """A feature map (rows, columns, channels), and the image coordinates of its windows.

    ``origin`` is the centre of window (0, 0), and ``stride`` the distance between adjacent windows;
    both are (x, y). ``object_shape`` is the (height, width) of the object in each window.
    """

    features: Float32Array
    origin: tuple[float, float]
    stride: tuple[float, float]
    object_shape: Float64Array

    def extract_windows(
        self, boxes: Float64Array, feature_shape: FeatureShape
    ) -> list[Float32Array]:
        """Return a flattened copy of the window that is nearest to each box."""
        height, width, _ = feature_shape
        indices = np.rint((compute_box_centers(boxes) - self.origin) / self.stride)[:, ::-1]
        max_indices = np.subtract(self.features.shape, feature_shape)[:2]
        return [
            self.features[row : row + height, column : column + width].flatten()
            for row, column in indices.clip(0, max_indices).astype(int).tolist()
        ]


class _AxisLayout(NamedTuple):
    """Along one axis of a level: its padding in pixels, and its origin and stride in the image."""

    pad_before: int
    pad_after: int
    origin: float
    stride: float


class Pyramid:
    """The octaves of a validated image (H, W, channels), and the levels of a `ScaleRange`.

    Boxes refer to ``image_shape``, the full resolution; ``image`` may be decoded at a lower one.
    Levels are computed lazily, in ``group_count`` independent groups.
    """

    def __init__(self, image: NumericArray, image_shape: Shape, scale_range: ScaleRange) -> None:
        self.image_shape = image_shape
        self.window = scale_range.window
        self.object_shapes = scale_range.compute_object_shapes(image_shape)
        self.group_count = len(self.object_shapes)
        self.decoded_octave = round(math.log2(image_shape[0] / len(image)))
        self._octave_images = dict.fromkeys(range(self.decoded_octave + 1), image)

    def get_octave_image(self, octave: int) -> NumericArray:
        """Return the image downscaled by ``2**octave``, or the decoded image if that is smaller."""
        if octave not in self._octave_images:
            shape = self._scale_image_shape(0.5**octave, 0.5**octave)
            self._octave_images[octave] = resize(self.get_octave_image(octave - 1)[None], shape)[0]
        return self._octave_images[octave]

    def _scale_image_shape(self, scale_y: float, scale_x: float) -> Shape:
        height = max(round(self.image_shape[0] * scale_y), 1)
        width = max(round(self.image_shape[1] * scale_x), 1)
        return height, width

    def _compute_axis_layout(self, axis: int, length: int) -> _AxisLayout:
        """Return the layout of a level that has ``length`` pixels along ``axis``."""
        cell_size = self.window.feature_map.cell_shape[axis]
        window_length = self.window.outer_shape[axis]
        pixel_size = self.image_shape[axis] / length
        # The image is padded to a whole number of cells, equally on both sides.
        cell_count = -(-length // cell_size) + 2 * self.window.padding[axis]
        padding = max(cell_count * cell_size, window_length) - length
        pad_before = padding // 2
        origin = (window_length / 2 - pad_before) * pixel_size
        return _AxisLayout(pad_before, padding - pad_before, origin, cell_size * pixel_size)

    def compute_levels(self, group_index: int) -> Iterator[PyramidLevel]:
        """Yield the levels of one group."""
        object_shape = self.object_shapes[group_index]
        scales = (self.window.shape / object_shape).tolist()
        # The source is the nearest larger octave, so the cost is proportional to the level's area.
        octave = max(math.floor(-math.log2(max(scales))), 0)
        image = self.get_octave_image(octave)
        shape = self._scale_image_shape(*scales)
        y = self._compute_axis_layout(0, shape[0])
        x = self._compute_axis_layout(1, shape[1])
        if shape == image.shape[:2]:
            before = y.pad_before, x.pad_before
            after = y.pad_after, x.pad_after
            stack = pad_image(image, before, after, cv2.BORDER_REPLICATE)[None]
        else:
            row_padding = y.pad_before, y.pad_after
            column_padding = x.pad_before, x.pad_after
            stack = resize_and_pad(image[None], shape, row_padding, column_padding)
        features = self.window.feature_map.compute_features(stack)[0]
        yield PyramidLevel(features, (x.origin, y.origin), (x.stride, y.stride), object_shape)

    def __iter__(self) -> Iterator[PyramidLevel]:
        for group_index in range(self.group_count):
            yield from self.compute_levels(group_index)
