"""Attribution heatmaps of one score, or of the score difference between two classes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from sklearn.base import BaseEstimator, is_regressor

from skbof._core.composites import flatten_steps
from skbof._core.types import ImageLike, Shape
from skbof._images.batch import ImageBatch
from skbof.classify import Evidence, compute_evidence
from skbof.plot._canvas import (
    BLUE,
    ORANGE,
    PLAIN_TEXT_OPTIONS,
    compute_color_limit,
    compute_downscaled_shape,
    draw_image,
    escape_surrogates,
    read_background,
)
from skbof.plot._classes import get_class_index

# Diverging, and transparent at zero, so that the image is visible where there is no attribution.
COLORMAP = ListedColormap(
    [(BLUE if value < 0 else ORANGE, abs(value)) for value in np.linspace(-0.7, 0.7, 255)]
)
# Matplotlib allocates about 80 bytes for each input pixel, whatever the output resolution.
MAX_HEATMAP_SIDE = 1024
# Heatmap values below this fraction of the maximum density are rounding errors of the prefix sums.
RELATIVE_ZERO_TOLERANCE = 1e-9


def plot_evidence(
    model: BaseEstimator,
    image: ImageLike,
    *,
    label: object = None,
    against: object = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw an attribution heatmap: orange where the image supports one class, blue for another.

    A prediction depends only on score differences, so the heatmap compares two classes.
    Each patch's contribution to the difference, from `compute_evidence`, is distributed uniformly
    over an axis-aligned square of the patch size. The title gives the total difference, including
    the prior. The colour scale is normalized for each image.

    For a regressor, or one label of a multilabel classifier, orange raises the prediction and blue
    lowers it.

    Parameters
    ----------
    model : estimator
        A fitted ImageClassifier or ImageRegressor, or a pipeline that `compute_evidence` supports.
    image : array, PIL image or path
        The image whose prediction is explained.
    label : class label, default=None
        The orange class. None selects the highest-scoring class other than ``against``. For a
        regressor, the index of the target; None selects the first.
    against : class label, default=None
        The blue class. None selects the highest-scoring class other than ``label``. To explain a
        misclassification, pass the ground-truth class. For a regressor it must be None.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot. ``ax.images[-1]`` holds the attribution of each pixel. An
        image with a side above 1,024 pixels is downscaled to that size. This preserves the sum of
        the heatmap, and data coordinates remain pixels of the original image.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbof import BoFEncoder, MultinomialLogNB, SIFTExtractor
    >>> from skbof.datasets import load_textures
    >>> from skbof.plot import plot_evidence
    >>> X, y = load_textures(return_X_y=True)
    >>> model = make_pipeline(SIFTExtractor(), BoFEncoder(30, random_state=0), MultinomialLogNB())
    >>> ax = plot_evidence(model.fit(X, y), np.hstack([X[0], X[128]]), label=0, against=2)
    """
    evidence = compute_evidence(model, image)
    contributions, title = _select_contributions(flatten_steps(model)[-1], evidence, label, against)
    ((height, width),) = ImageBatch([image], None).shapes.tolist()
    image_shape = height, width
    heatmap_shape = compute_downscaled_shape(image_shape, MAX_HEATMAP_SIDE)
    heatmap = _rasterize_patches(contributions, evidence.patches, image_shape, heatmap_shape)
    color_limit = compute_color_limit(heatmap)

    background = read_background([image], 0.1, 0.9, heatmap_shape)
    ax = draw_image(background, ax, image_shape)
    ax.imshow(
        heatmap,
        COLORMAP,
        vmin=-color_limit,
        vmax=color_limit,
        origin="upper",
        aspect="equal",
        extent=ax.images[-1].get_extent(),
    )
    ax.set_title(escape_surrogates(title), fontsize="medium", **PLAIN_TEXT_OPTIONS)
    return ax


def _select_contributions(
    estimator: BaseEstimator, evidence: Evidence, label: object, against: object
) -> tuple[np.ndarray, str]:
    """Return the contribution of each patch to the plotted quantity, and the title."""
    classes, prior, contributions, *_ = evidence
    scores = evidence.scores
    if is_regressor(estimator):
        if against is not None:
            raise ValueError(f"against must be None for a regressor, got {against=}.")
        index = get_class_index("label", 0 if label is None else label, classes)
        return contributions[:, index], (
            f"raises (orange) or lowers (blue) the prediction\n"
            f"{scores[index]:,.4g}, from a baseline of {prior[index]:,.4g}"
        )
    index, against_index = _select_class_pair(classes, scores, label, against)
    if against is None and getattr(estimator, "multilabel_", False):
        return contributions[:, index], (
            f"for (orange) and against (blue) label {classes[index]}\n"
            f"log-odds: {scores[index]:+,.2f}"
        )
    return contributions[:, index] - contributions[:, against_index], (
        f"{classes[index]} (orange) against {classes[against_index]} (blue)\n"
        f"difference in score: {scores[index] - scores[against_index]:+,.2f}"
    )


def _select_class_pair(
    classes: np.ndarray, scores: np.ndarray, label: object, against: object
) -> tuple[int, int]:
    """Return the class indices of ``label`` and ``against``. None selects the top unused class."""
    label_index = None if label is None else get_class_index("label", label, classes)
    against_index = None if against is None else get_class_index("against", against, classes)
    if len(classes) < 2:
        raise ValueError(f"model must have at least two classes, got {classes.tolist()}.")
    if label_index is not None and label_index == against_index:
        raise ValueError(f"label and against must be different classes, got {label=}, {against=}.")
    ranking = np.argsort(-scores, kind="stable")
    unused_indices = iter([index for index in ranking if index not in (label_index, against_index)])
    return (
        next(unused_indices) if label_index is None else label_index,
        next(unused_indices) if against_index is None else against_index,
    )


def _rasterize_patches(
    values: np.ndarray, patches: np.ndarray, image_shape: Shape, heatmap_shape: Shape
) -> np.ndarray:
    """Return a heatmap with each of ``values`` distributed over its patch, preserving the sum.

    ``patches`` has rows (x, y, side, angle), in pixels of an image of ``image_shape``.
    """
    x, y, sides, _ = patches.T
    scale = np.divide(heatmap_shape, image_shape)
    centers = (np.column_stack([y, x]) + 0.5) * scale
    half_sides = sides[:, None] / 2 * scale
    starts = np.rint(centers - half_sides).clip(0, np.subtract(heatmap_shape, 1)).astype(int)
    stops = np.rint(centers + half_sides).clip(starts + 1, heatmap_shape).astype(int)
    densities = values / (stops - starts).prod(axis=1)

    # A 2D difference array: prefix sums along both axes expand four corners into a rectangle.
    deltas = np.zeros(np.add(heatmap_shape, 1))
    top, left = starts.T
    bottom, right = stops.T
    np.add.at(deltas, (top, left), densities)
    np.add.at(deltas, (top, right), -densities)
    np.add.at(deltas, (bottom, left), -densities)
    np.add.at(deltas, (bottom, right), densities)
    heatmap = deltas.cumsum(axis=0, out=deltas).cumsum(axis=1, out=deltas)[:-1, :-1]
    tolerance = RELATIVE_ZERO_TOLERANCE * abs(densities).max(initial=0)
    return np.where(abs(heatmap) > tolerance, heatmap, 0)
