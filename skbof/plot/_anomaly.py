"""The heat map of an anomaly detector."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike

from skbof._core.types import ImageLike
from skbof._images.batch import ImageBatch, make_single_image_batch
from skbof.plot._canvas import compute_downscaled_shape, draw_image, read_background

MAX_DISPLAY_SIDE = 1024
# The colour scale is the same for every image, so that a normal image never looks defective.
COLOR_RANGE = 0.5, 2
MAX_OPACITY = 0.4
OUTLINE_COLOR = "#d7191c"


def plot_anomaly_map(image: ImageLike, anomaly_map: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw an anomaly map as a heat map over its image, and outline the regions above 1.

    The heat map is transparent up to 0.5, yellow at the threshold of 1, and red from 2.

    Parameters
    ----------
    image : array, PIL image or path
        The detector's input image. It is drawn in grayscale.
    anomaly_map : array-like of shape (height, width)
        One image's entry in the result of ``AnomalyDetector.compute_anomaly_maps``.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot. For a colour bar, pass ``ax.images[-1]`` to ``colorbar``.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage import data
    >>> from skbof.plot import plot_anomaly_map
    >>> anomaly_map = np.zeros((512, 512))
    >>> anomaly_map[100:160, 200:300] = 1.5
    >>> ax = plot_anomaly_map(data.brick(), anomaly_map)
    """
    batch = make_single_image_batch(image)
    height, width = ImageBatch(batch, None).shapes[0].tolist()
    values = np.asarray(anomaly_map, np.float32)
    if values.shape != (height, width):
        raise ValueError(
            f"anomaly_map must have the image's shape {(height, width)}, got {values.shape}. "
            "Pass one map, as in detector.compute_anomaly_maps([image])[0]."
        )
    if not np.isfinite(values).all():
        raise ValueError("anomaly_map contains NaN or infinity. Replace those values with 0.")
    shape = compute_downscaled_shape((height, width), MAX_DISPLAY_SIDE)
    ax = draw_image(read_background(batch, 0, 1, shape), ax, (height, width))
    # Max pooling, because averaging could take a small defect below the threshold.
    for axis, length in enumerate(shape):
        starts = np.arange(length) * values.shape[axis] // length
        values = np.maximum.reduceat(values, starts, axis)
    extent = ax.images[-1].get_extent()
    low, high = COLOR_RANGE
    ax.imshow(values, _make_colormap(), vmin=low, vmax=high, origin="upper", extent=extent)
    if values.max() > 1:
        # A border of zeros closes the outline of a region at the edge of the image.
        y, x = (
            (np.arange(-1, length + 1) + 0.5) * side / length - 0.5
            for length, side in zip(shape, (height, width), strict=True)
        )
        ax.contour(x, y, np.pad(values, 1), [1], colors=OUTLINE_COLOR, linewidths=1.5)
    return ax


def _make_colormap() -> ListedColormap:
    """Return the colours of `COLOR_RANGE`."""
    levels = np.linspace(*COLOR_RANGE, 256)
    colors = mpl.colormaps["autumn_r"](np.interp(levels, [1, COLOR_RANGE[1]], [0, 1]))
    colors[:, 3] = MAX_OPACITY * np.interp(levels, [COLOR_RANGE[0], 1], [0, 1]) ** 3
    return ListedColormap(colors)
