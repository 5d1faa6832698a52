"""A confusion matrix whose cells show their images."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import unique_labels

from skbof._core.checks import as_tuple, check_int
from skbof._core.samples import as_samples
from skbof._core.types import Float32Array, Images, IntArray
from skbof._images.batch import ImageBatch
from skbof.plot._canvas import BLUE, ORANGE, PLAIN_TEXT_OPTIONS
from skbof.plot._classes import get_class_index
from skbof.plot._tiles import configure_axes, fit_into_square, read_thumbnail, wrap_text

MAX_DEFAULT_CLASS_COUNT = 10
MAX_CLASS_COUNT = 25
MAX_EXAMPLE_COUNT = 16
# Fractions of the distance between two cells, and between two thumbnails in a cell.
CELL_SIDE = 0.94
THUMBNAIL_SIDE = 0.94
THUMBNAIL_INCHES = 0.55
MIN_MATRIX_INCHES = 4.5
AXIS_LABEL_INCHES = 1.3


def plot_confusion_examples(
    images: Images,
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    n_examples: int = 4,
    ax: Axes | None = None,
) -> Axes:
    """Draw a confusion matrix, with the count and example images in each cell.

    Rows are true labels and columns are predicted labels, as in scikit-learn. Correct cells are
    blue, and errors are orange. Only the images that are shown are read.

    Parameters
    ----------
    images : list or array
        The classified images: arrays, PIL images or paths. They are shown as in `plot_image_grid`.
    y_true : array-like of shape (n_images,)
        The ground-truth labels.
    y_pred : array-like of shape (n_images,)
        The predicted labels, such as ``ImageClassifier.cv_predictions_``.
    labels : array-like, default=None
        Up to 25 classes to show, in order. None shows all, sorted, or if there are more than 10,
        the 10 in the cells with the most errors.
    n_examples : int, default=4
        Maximum number of images in a cell, up to 16. They are its first in ``images``.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof.plot import plot_confusion_examples
    >>> images = [data.brick(), data.grass(), data.gravel()]
    >>> y_true = ["brick", "grass", "gravel"]
    >>> ax = plot_confusion_examples(images, y_true, ["brick", "grass", "grass"])
    """
    samples = as_samples(images)
    ImageBatch(samples[:1], None)  # Rejects an empty batch, and a single image in place of a batch.
    y_true = _check_targets("y_true", y_true, len(samples))
    y_pred = _check_targets("y_pred", y_pred, len(samples))
    n_examples = check_int("n_examples", n_examples, 1, MAX_EXAMPLE_COUNT)
    classes = unique_labels(y_true, y_pred)
    true_indices = np.searchsorted(classes, y_true)
    predicted_indices = np.searchsorted(classes, y_pred)
    if labels is None:
        class_indices = _select_most_confused(true_indices, predicted_indices, len(classes))
    else:
        class_indices = _check_labels(labels, classes)

    cells = []  # Read all images first, so that a read error leaves no partial figure.
    for row, column in np.ndindex(len(class_indices), len(class_indices)):
        is_in_row = true_indices == class_indices[row]
        members = np.flatnonzero(is_in_row & (predicted_indices == class_indices[column])).tolist()
        thumbnails = [read_thumbnail(samples[index], index) for index in members[:n_examples]]
        cells.append((row, column, len(members), thumbnails))
    if ax is None:
        thumbnails_per_side = len(class_indices) * math.ceil(math.sqrt(n_examples))
        side = max(thumbnails_per_side * THUMBNAIL_INCHES, MIN_MATRIX_INCHES) + AXIS_LABEL_INCHES
        _, ax = plt.subplots(figsize=(side, side), layout="constrained")
    for cell in cells:
        _draw_cell(ax, *cell)
    _label_axes(ax, [wrap_text(str(label)) for label in classes[class_indices]])
    if len(class_indices) < len(classes):
        selection = "most confused " if labels is None else ""
        ax.set_title(f"{len(class_indices)} {selection}of {len(classes)} classes")
    return ax


def _check_targets(parameter_name: str, y: ArrayLike, n_images: int) -> np.ndarray:
    targets = np.asarray(y)
    if targets.shape != (n_images,):
        raise ValueError(
            f"{parameter_name} must have one label for each of the {n_images} images, got shape "
            f"{targets.shape}."
        )
    return targets


def _check_labels(labels: object, classes: np.ndarray) -> list[int]:
    """Return the index of each of ``labels`` in ``classes``."""
    indices = [get_class_index("Each of labels", label, classes) for label in as_tuple(labels)]
    if not 0 < len(set(indices)) == len(indices) <= MAX_CLASS_COUNT:
        raise ValueError(
            f"labels must be a sequence of 1 to {MAX_CLASS_COUNT} distinct classes, got {labels!r}."
        )
    return indices


def _select_most_confused(
    true_indices: IntArray, predicted_indices: IntArray, n_classes: int
) -> list[int]:
    """Return the sorted indices of the classes in the largest off-diagonal cells."""
    errors = np.c_[true_indices, predicted_indices][true_indices != predicted_indices]
    cells, counts = np.unique(errors, axis=0, return_counts=True)
    ranking = [*cells[np.argsort(-counts, kind="stable")].ravel().tolist(), *range(n_classes)]
    return sorted(list(dict.fromkeys(ranking))[:MAX_DEFAULT_CLASS_COUNT])


def _draw_cell(
    ax: Axes, row: int, column: int, count: int, thumbnails: Sequence[Float32Array]
) -> None:
    """Draw the cell that is centred on (``column``, ``row``), with its count at the top left."""
    left = column - CELL_SIDE / 2
    top = row - CELL_SIDE / 2
    color = BLUE if row == column else ORANGE
    face_color = to_rgba(color, 0.5) if count else to_rgba("gray", 0.1)
    ax.add_patch(Rectangle((left, top), CELL_SIDE, CELL_SIDE, facecolor=face_color, zorder=-1))
    if not count:
        return
    n_columns = math.ceil(math.sqrt(len(thumbnails)))
    stride = CELL_SIDE / n_columns
    for index, pixels in enumerate(thumbnails):
        y, x = (top, left) + (np.array(divmod(index, n_columns)) + 0.5) * stride
        half_height, half_width = fit_into_square(pixels, THUMBNAIL_SIDE * stride / 2)
        extent = x - half_width, x + half_width, y + half_height, y - half_height
        ax.imshow(pixels, origin="upper", extent=extent)
    ax.annotate(
        str(count),
        (left, top),
        xytext=(1.5, -1.5),
        textcoords="offset points",
        verticalalignment="top",
        color="black",
        bbox={"facecolor": color, "linewidth": 0, "pad": 1.5},
    )


def _label_axes(ax: Axes, class_names: Sequence[str]) -> None:
    end = len(class_names) - 0.5
    configure_axes(ax, (-0.5, end), (end, -0.5))
    ticks = range(len(class_names))
    ax.set_xticks(
        ticks, class_names, rotation=30, ha="right", rotation_mode="anchor", **PLAIN_TEXT_OPTIONS
    )
    ax.set_yticks(ticks, class_names, **PLAIN_TEXT_OPTIONS)
    ax.set(xlabel="Predicted label", ylabel="True label")
    ax.tick_params(length=0)
