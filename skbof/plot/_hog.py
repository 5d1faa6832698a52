"""HOG visualization: a glyph in each cell, with one line segment for each orientation bin."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from sklearn.base import BaseEstimator, clone

from skbof._core.checks import check_bool
from skbof._core.composites import check_leading_steps, split_classifier
from skbof._core.linear import get_linear_coefficients
from skbof._core.types import ImageLike
from skbof._images.batch import make_single_image_batch
from skbof.hog import HOGTransformer
from skbof.plot._canvas import (
    BLUE,
    ORANGE,
    compute_color_limit,
    draw_image,
    read_background,
)
from skbof.plot._classes import get_class_index

# Fractions of the shorter side of a cell, so that glyphs are independent of the figure size.
SEGMENT_LENGTH = 0.96
SEGMENT_WIDTH = 0.1


def plot_hog(
    model: BaseEstimator,
    image: ImageLike | None = None,
    *,
    label: object = None,
    show_image: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the HOG features of an image or, without an image, a classifier's weights on them.

    Each orientation bin is a line segment parallel to its edges, so perpendicular to their
    gradient, and is brighter for a larger value. With ``signed=True`` the segment starts at the
    centre of its cell, and has the brighter side of the edge on its left.

    A cell belongs to several blocks. Its features are averaged over them, and its weights summed.

    Parameters
    ----------
    model : estimator
        A HOGTransformer, a pipeline that starts with one, or a fitted HOGDetector.
    image : array, PIL image or path, default=None
        The image to extract features from. The HOGTransformer need not be fitted. With None, the
        plot shows a linear classifier's weights, positive in orange and negative in blue, or the
        ``feature_importances_`` of a classifier such as AdaBoost.
    label : class label, default=None
        The class whose weights are drawn. For a binary classifier, the default is ``classes_[1]``.
    show_image : bool, default=True
        Whether to overlay the features on the image. Otherwise the background is black.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import HOGTransformer
    >>> from skbof.plot import plot_hog
    >>> ax = plot_hog(HOGTransformer(pixels_per_cell=(16, 16)), data.camera())
    """
    hog, *later_steps = check_leading_steps(model, HOGTransformer)
    check_bool("show_image", show_image)
    if image is None:
        if not later_steps:
            raise ValueError("image is required unless model ends with a fitted classifier.")
        _, classifier = split_classifier(later_steps)
        weights = _get_feature_weights(classifier, label)
        cell_values = _sum_over_blocks(weights.reshape(hog.feature_shape_))
        background = np.zeros((*hog.image_shape_, 3))
        positive_color = ORANGE
    else:
        if label is not None:
            raise ValueError(
                "label selects classifier weights, so it must be None if image is given, "
                f"got {label=}."
            )
        hog = clone(hog)
        features = np.asarray(hog.fit_transform(make_single_image_batch(image)))
        blocks = features.reshape(hog.feature_shape_)
        cell_values = _sum_over_blocks(blocks) / _sum_over_blocks(np.ones_like(blocks))
        cell_values **= 2  # Otherwise overlapping weak bins would hide the dominant orientation.
        background = read_background([image], 0, 0.5 if show_image else 0)
        positive_color = "white"

    scale = np.divide(background.shape[:2], hog.image_shape_)
    vertices = _compute_segment_vertices(cell_values.shape, hog.pixels_per_cell, hog.signed)
    vertices = vertices * scale[::-1] - 0.5
    # Skip zeros, and draw the largest magnitudes last, on top.
    values = cell_values.ravel()
    draw_order = np.argsort(np.abs(values))[np.count_nonzero(values == 0) :]
    is_negative = values[draw_order] < 0
    colors = to_rgba_array([positive_color, BLUE])[is_negative.astype(int)]
    colors[:, 3] = np.minimum(np.abs(values[draw_order]) / compute_color_limit(values), 1)
    ax = draw_image(background, ax)
    ax.add_collection(PolyCollection(list(vertices[draw_order]), facecolors=colors, linewidths=0))
    return ax


def _get_feature_weights(classifier: BaseEstimator, label: object) -> np.ndarray:
    """Return the feature importances of ``classifier``, or its coefficients for class ``label``."""
    if hasattr(classifier, "feature_importances_"):
        if label is not None:
            raise ValueError(
                f"feature_importances_ are not class-specific, so label must be None, got {label=}."
            )
        return classifier.feature_importances_
    weights, _ = get_linear_coefficients(classifier)
    if len(weights) > 2:
        return weights[get_class_index("label", label, classifier.classes_)]
    class_index = 1 if label is None else get_class_index("label", label, classifier.classes_)
    return weights[class_index] - weights[1 - class_index]


def _sum_over_blocks(blocks: np.ndarray) -> np.ndarray:
    """Sum each cell's values over its blocks. Returns (cell rows, cell columns, orientations)."""
    n_rows, n_columns, block_height, block_width, n_bins = blocks.shape
    cells = np.zeros((n_rows + block_height - 1, n_columns + block_width - 1, n_bins))
    for row, column in np.ndindex(block_height, block_width):
        cells[row : row + n_rows, column : column + n_columns] += blocks[:, :, row, column]
    return cells


def _compute_segment_vertices(
    histogram_shape: tuple[int, ...], pixels_per_cell: tuple[int, int], signed: bool
) -> np.ndarray:
    """Return a thin rectangle for each bin of each cell, as (N, 4, 2) vertices (x, y) in pixels."""
    _, _, n_bins = histogram_shape
    cell_height, cell_width = pixels_per_cell
    row, column, bin_index = np.indices(histogram_shape).reshape(3, -1, 1)
    angle = (bin_index + 0.5) / n_bins * (2 * np.pi if signed else np.pi)
    # Vertex offsets from the cell centre: tangent to the edge, and normal to it (the gradient).
    start = 0 if signed else -1
    tangent = np.array([start, 1, 1, start]) * SEGMENT_LENGTH * min(pixels_per_cell) / 2
    normal = np.array([-1, -1, 1, 1]) * SEGMENT_WIDTH * min(pixels_per_cell) / 2
    x = (column + 0.5) * cell_width + normal * np.cos(angle) - tangent * np.sin(angle)
    y = (row + 0.5) * cell_height + normal * np.sin(angle) + tangent * np.cos(angle)
    return np.stack([x, y], axis=2)
