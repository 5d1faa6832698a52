"""Visualization of detected keypoints and dense sampling grids."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import hsv_to_rgb
from matplotlib.patches import Rectangle
from sklearn.base import BaseEstimator

from skbof._core.composites import check_leading_steps
from skbof._core.types import ImageLike
from skbof._images.batch import make_single_image_batch
from skbof.encoding import BoFEncoder
from skbof.plot._canvas import ORANGE, draw_image, read_background
from skbof.sift import SIFTExtractor

# The golden angle as a fraction of 360°, which separates the hues of consecutive word indices.
HUE_STEP = (3 - 5**0.5) / 2
# The diameter of the largest marker of a dense grid, as a fraction of the grid step.
MAX_MARKER_DIAMETER = 0.6


def plot_keypoints(model: BaseEstimator, image: ImageLike, *, ax: Axes | None = None) -> Axes:
    """Draw the keypoints of an image: the location, size and orientation of each descriptor.

    A detected keypoint is a circle whose radius is its size, with a line along its angle, the
    dominant gradient direction (from dark to bright). The patches of a dense grid overlap, so each
    is drawn as a marker proportional to its size, and one patch of each size is outlined.

    Parameters
    ----------
    model : estimator
        A SIFTExtractor, or a pipeline that starts with one. If the next step is a fitted
        BoFEncoder, each visual word has its own colour, which is the same in every image.
    image : array, PIL image or path
        The image to extract descriptors from.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import SIFTExtractor
    >>> from skbof.plot import plot_keypoints
    >>> ax = plot_keypoints(SIFTExtractor(sampling="keypoints", max_keypoints=200), data.camera())
    """
    extractor, *later_steps = check_leading_steps(model, SIFTExtractor)
    descriptor_sets = extractor.transform(make_single_image_batch(image))
    keypoints = descriptor_sets.keypoints
    colors: str | np.ndarray = ORANGE
    if later_steps and isinstance(later_steps[0], BoFEncoder):
        (word_indices,) = later_steps[0].words(descriptor_sets)
        colors = _compute_word_colors(word_indices)
    ax = draw_image(read_background([image], 0, 0.7), ax)
    if extractor.sampling == "dense":
        marker_scale = MAX_MARKER_DIAMETER * extractor.step / max(extractor.patch_sizes)
        _draw_dense_grid(ax, keypoints, marker_scale, colors)
    else:
        # Each polyline starts at the centre, so that its first segment shows the orientation.
        centers = keypoints[:, None, :2]
        polylines = np.concatenate([centers, _compute_circle_vertices(keypoints, 1)], axis=1)
        ax.add_collection(LineCollection(list(polylines), colors=colors, linewidths=1))
    return ax


def _compute_word_colors(word_indices: np.ndarray) -> np.ndarray:
    """Return an RGB colour for each of ``word_indices``."""
    hues = word_indices * HUE_STEP % 1
    saturations = 0.85 - 0.2 * (word_indices % 3)
    return hsv_to_rgb(np.column_stack([hues, saturations, np.ones(len(word_indices))]))


def _compute_circle_vertices(keypoints: np.ndarray, radius_per_size: float) -> np.ndarray:
    """Return vertices (k, n, 2) of a circle around each keypoint, closed at its orientation."""
    x, y, size, degrees = keypoints.T[:, :, None]
    radius = size * radius_per_size
    angles = np.radians(degrees + np.arange(0, 361, 10))
    return np.stack([x + radius * np.cos(angles), y + radius * np.sin(angles)], axis=2)


def _draw_dense_grid(
    ax: Axes, keypoints: np.ndarray, marker_scale: float, colors: str | np.ndarray
) -> None:
    """Draw markers of ``marker_scale`` times the patch size, and outline one patch of each size."""
    markers = _compute_circle_vertices(keypoints, marker_scale / 2)
    _, _, patch_sizes, _ = keypoints.T
    for size in np.unique(patch_sizes)[::-1]:
        size_mask = patch_sizes == size
        face_colors = colors if isinstance(colors, str) else colors[size_mask]
        ax.add_collection(
            PolyCollection(list(markers[size_mask]), facecolors=face_colors, linewidths=0)
        )
        centers = keypoints[size_mask, :2]
        distances_to_centroid = np.abs(centers - centers.mean(axis=0)).sum(axis=1)
        top_left = centers[distances_to_centroid.argmin()] - size / 2
        ax.add_patch(Rectangle(top_left, size, size, fill=False, color="white", zorder=2))
