"""Background images and colours for the plots.

Data coordinates are pixels of the original image, with pixel centres at integers.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from skbof._core.types import ImageLike, ImageStack, Shape
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof._images.outliers import clip_outlier_pixels
from skbof._images.resize import resize

# Disable mathtext and TeX, so that labels and file names with two dollar signs render literally.
PLAIN_TEXT_OPTIONS: dict[str, Any] = {"parse_math": False, "usetex": False}
# The colours of positive and negative values, distinguishable with any common colour blindness.
ORANGE = "#ff8c1a"
BLUE = "#2f9bff"
# Colours saturate at this percentile. With the maximum, outliers would make other values invisible.
SATURATION_PERCENTILE = 98


def escape_surrogates(text: str) -> str:
    """Backslash-escape surrogates (non-UTF-8 bytes of a file name), which matplotlib rejects."""
    return text.encode(errors="backslashreplace").decode()


def normalize_min_max(pixels: np.ndarray) -> np.ndarray:
    """Rescale the range of ``pixels`` to [0, 1], as float32. A constant image maps to 0.5."""
    minimum = float(pixels.min())
    maximum = float(pixels.max())
    if minimum == maximum:
        return np.full(pixels.shape, 0.5, np.float32)
    return ((pixels - minimum) / (maximum - minimum)).astype(np.float32)


def _read_normalized(
    batch: list[ImageLike], shape: Shape | None, n_channels: int | None, stretch: bool = True
) -> np.ndarray:
    def normalize_stack(_: slice, stack: ImageStack) -> np.ndarray:
        shown_shape = shape or stack.shape[1:3]
        if stack.dtype == np.uint8 and not stretch:
            return resize(stack, shown_shape)[0] / np.float32(255)
        return normalize_min_max(resize(clip_outlier_pixels(stack)[0], shown_shape)[0])

    min_shapes = None if shape is None else np.array([shape])
    (pixels,) = ImageBatch(batch, n_channels).map(normalize_stack, 1, target_shapes=min_shapes)
    return pixels


def read_rgb(
    batch: list[ImageLike], shape: Shape | None = None, *, stretch: bool = True
) -> np.ndarray:
    """Return the only image of ``batch`` as RGB (H, W, 3) in [0, 1], resized to any ``shape``.

    Its own range is mapped to [0, 1], except that uint8 is divided by 255 unless ``stretch``. An
    image that is neither grayscale nor RGB raises `ImageError`.
    """
    pixels = _read_normalized(batch, shape, COLOR, stretch)
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3))


def read_background(
    batch: list[ImageLike], min_value: float, max_value: float, shape: Shape | None = None
) -> np.ndarray:
    """Return the only image of ``batch``, of any number of channels, as `convert_to_grayscale`."""
    return convert_to_grayscale(_read_normalized(batch, shape, None), min_value, max_value)


def convert_to_grayscale(pixels: np.ndarray, min_value: float, max_value: float) -> np.ndarray:
    """Average the channels of ``pixels``, and map [0, 1] to [``min_value``, ``max_value``].

    A grayscale background of reduced contrast keeps a coloured overlay legible.
    """
    brightness = pixels.mean(axis=2, keepdims=True)
    return np.broadcast_to(min_value + (max_value - min_value) * brightness, (*pixels.shape[:2], 3))


def compute_color_limit(values: np.ndarray) -> float:
    """Return the magnitude at which the colour scale of ``values`` saturates."""
    magnitudes = np.abs(values[values != 0])
    return float(np.percentile(magnitudes, SATURATION_PERCENTILE)) if magnitudes.size else 1.0


def compute_downscaled_shape(shape: tuple[int, ...], max_side: int) -> Shape:
    """Return (height, width) with the aspect ratio of ``shape``, and no side above ``max_side``."""
    height, width = shape
    scale = min(max_side / max(height, width), 1)
    return max(round(height * scale), 1), max(round(width * scale), 1)


def draw_image(pixels: np.ndarray, ax: Axes | None, original_shape: Shape | None = None) -> Axes:
    """Draw RGB ``pixels`` in [0, 1] on ``ax``, or in a new figure if ``ax`` is None.

    If ``pixels`` was resized, ``original_shape`` sets the data coordinates.
    """
    height, width = original_shape or pixels.shape[:2]
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    extent = -0.5, width - 0.5, height - 0.5, -0.5
    ax.imshow(pixels.clip(0, 1), origin="upper", aspect="equal", extent=extent)
    ax.autoscale(False)
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax
