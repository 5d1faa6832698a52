"""Object detection plots: bounding boxes and precision-recall curves."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

from skbof._core.types import ImageLike
from skbof._images.batch import make_single_image_batch
from skbof.boxes import DEFAULT_LABEL, Boxes, as_boxes, has_score_column
from skbof.metrics import BoxesByImage, compute_precision_recall
from skbof.plot._box_labels import BoxLabel, draw_box_labels
from skbof.plot._canvas import (
    BLUE,
    ORANGE,
    PLAIN_TEXT_OPTIONS,
    draw_image,
    escape_surrogates,
    read_rgb,
)

# The keys are the legend labels.
BOX_STYLES: dict[str, Any] = {
    "ground truth": {"edgecolor": BLUE, "linestyle": "--", "linewidth": 2, "fill": False},
    "ignored": {"edgecolor": BLUE, "linestyle": ":", "linewidth": 1, "fill": False},
    "detection": {"edgecolor": ORANGE, "linewidth": 2, "fill": False},
}
# Matplotlib's colour cycle has ten colours. Each repetition uses the next line style.
COLOR_CYCLE_LENGTH = 10
LINE_STYLES = "-", "--", ":", "-."
# A legend of more classes than colours is beside the axes.
LEGEND_FONT_SIZE = 8
MAX_LEGEND_ROWS = 20
MAX_LEGEND_WIDTH_FRACTION = 0.6  # Of the width of axes that the caller created.


def plot_detections(
    image: ImageLike,
    detections: Boxes | ArrayLike,
    *,
    truth: Boxes | ArrayLike | None = None,
    show_labels: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw bounding boxes: detections in orange, with labels and scores, and ground truth in blue.

    Parameters
    ----------
    image : array, PIL image or path
        The detector's input image.
    detections : Boxes, or array-like of shape (k, 5) or (k, 4)
        One image's entry in the result of ``ObjectDetector.predict`` or ``HOGDetector.detect``.
        An array has a row ``(x0, y0, x1, y1, score)`` for each box. The score is optional.
    truth : Boxes or array-like of shape (m, 4), default=None
        The ground-truth boxes, drawn dashed, or dotted if ignored. Passing them adds a legend.
    show_labels : bool, default=True
        Whether to write the class and the score beside each box. A label is omitted if it would
        hide a box or the label of a higher score. A larger figure, or zooming in, shows more.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof.plot import plot_detections
    >>> detections = [[170, 70, 280, 180, 1.4]]
    >>> ax = plot_detections(data.astronaut(), detections, truth=[[178, 66, 272, 176]])
    """
    detected_boxes = as_boxes(detections, "detections", scored=has_score_column(detections))
    gt_boxes = as_boxes([] if truth is None else truth, "truth")
    evaluated_gt_boxes = gt_boxes[~gt_boxes.ignore]
    ax = draw_image(read_rgb(make_single_image_batch(image)), ax)
    _draw_boxes(ax, evaluated_gt_boxes, "ground truth")
    _draw_boxes(ax, gt_boxes[gt_boxes.ignore], "ignored")
    _draw_boxes(ax, detected_boxes, "detection")
    if show_labels:
        all_boxes = np.vstack([detected_boxes.xyxy, gt_boxes.xyxy]) - 0.5
        draw_box_labels(ax, _make_labels(detected_boxes, evaluated_gt_boxes), all_boxes)
    if truth is not None:
        handles = [
            Rectangle((0, 0), 1, 1, label=style_name, **style)
            for style_name, style in BOX_STYLES.items()
            if style_name != "ignored" or gt_boxes.ignore.any()
        ]
        ax.legend(
            handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False
        )
    return ax


def _draw_boxes(ax: Axes, boxes: Boxes, style_name: str) -> None:
    # Box coordinates are pixel edges and data coordinates are pixel centres, hence the offset.
    for x0, y0, x1, y1 in boxes.xyxy - 0.5:
        ax.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, **BOX_STYLES[style_name]))


def _format_labels(boxes: Boxes) -> list[str]:
    return ["" if label == DEFAULT_LABEL else str(label) for label in boxes.labels.tolist()]


def _make_labels(detections: Boxes, gt_boxes: Boxes) -> list[BoxLabel]:
    """Return the labels by priority: detections by descending score, then the ground truth."""
    texts = _format_labels(detections)
    order = np.arange(len(detections))
    if detections.scores is not None:
        texts = [
            f"{label} {score:.2f}".lstrip()
            for label, score in zip(texts, detections.scores, strict=True)
        ]
        order = np.argsort(-detections.scores, kind="stable")
    labels = [BoxLabel(texts[index], ORANGE, detections.xyxy[index] - 0.5) for index in order]
    for text, xyxy in zip(_format_labels(gt_boxes), gt_boxes.xyxy - 0.5, strict=True):
        labels.append(BoxLabel(text, BLUE, xyxy))
    return [label for label in labels if label.text]


def plot_precision_recall(
    boxes: BoxesByImage, detections: BoxesByImage, *, min_iou: float = 0.5, ax: Axes | None = None
) -> Axes:
    """Draw a detector's precision-recall curve for each class.

    Precision is the fraction of the detections that are true positives, and recall the fraction of
    the ground-truth boxes that are detected. A lower score threshold trades precision for recall.
    The legend gives each class's average precision. With over ten classes it is beside the axes.

    Parameters
    ----------
    boxes : sequence of Boxes or of array-like of shape (k, 4)
        The ground-truth boxes of each image.
    detections : sequence of Boxes or of array-like of shape (m, 5)
        The detections in each image, with their scores. For complete curves, detect with the
        lowest score threshold.
    min_iou : float, default=0.5
        The minimum intersection over union of a true positive.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skbof.plot import plot_precision_recall
    >>> boxes = [[[0, 0, 10, 10]], [[20, 0, 30, 10]]]
    >>> detections = [[[1, 0, 11, 10, 0.9], [40, 0, 50, 10, 0.6]], [[20, 1, 30, 11, 0.4]]]
    >>> ax = plot_precision_recall(boxes, detections)
    """
    curves = compute_precision_recall(boxes, detections, min_iou=min_iou)
    if not curves:
        raise ValueError("boxes must contain at least one ground-truth box that is not ignored.")
    is_new_figure = ax is None
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    lines = []
    legend_labels = []
    for index, (label, curve) in enumerate(curves.items()):
        # Each step extends back to the previous recall, and the first to 0. The slice keeps an
        # empty curve empty.
        recall = np.r_[0, curve.recall][: 2 * len(curve.recall)]
        precision = np.r_[curve.precision[:1], curve.precision]
        line_style = LINE_STYLES[index // COLOR_CYCLE_LENGTH % len(LINE_STYLES)]
        lines += ax.step(recall, precision, where="pre", color=f"C{index}", linestyle=line_style)
        legend_labels.append(f"{label}  {curve.compute_average_precision():.2f}")
    ax.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.02), ylim=(0, 1.02))
    title = f"Average precision at IoU {min_iou:g}"
    if len(lines) <= COLOR_CYCLE_LENGTH:
        _draw_legend(ax, lines, legend_labels, title=title, loc="lower left", fontsize="small")
    else:
        _draw_side_legend(ax, lines, legend_labels, title, resize_figure=is_new_figure)
    return ax


def _draw_legend(ax: Axes, lines: list[Line2D], labels: list[str], **options: Any) -> Legend:
    """Draw a legend whose ``labels`` are literal text, even with a leading underscore."""
    legend = ax.legend(lines, [""] * len(lines), **options)
    for text_artist, label in zip(legend.get_texts(), labels, strict=True):
        text_artist.set(text=escape_surrogates(label), **PLAIN_TEXT_OPTIONS)
    return legend


def _draw_side_legend(
    ax: Axes, lines: list[Line2D], labels: list[str], title: str, *, resize_figure: bool
) -> None:
    """Draw a legend right of ``ax``, in width that is added to the figure or taken from ``ax``."""

    def draw_legend(font_size: float) -> Bbox:
        legend = _draw_legend(
            ax,
            lines,
            labels,
            title=title,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=math.ceil(len(lines) / MAX_LEGEND_ROWS),
            columnspacing=1,
            fontsize=font_size,
            title_fontsize=font_size,
        )
        return legend.get_window_extent().padded(font_size)

    extent = draw_legend(LEGEND_FONT_SIZE)
    max_width = math.inf if resize_figure else MAX_LEGEND_WIDTH_FRACTION * ax.bbox.width
    if (scale := min(max_width / extent.width, ax.bbox.height / extent.height)) < 1:
        extent = draw_legend(LEGEND_FONT_SIZE * scale)
    figure = ax.get_figure(root=True)
    assert figure is not None
    if resize_figure:
        figure.set_figwidth(figure.get_figwidth() + extent.width / figure.dpi)
    elif figure.get_layout_engine() is None:
        ax.set_position(ax.get_position().shrunk(1 - extent.width / ax.bbox.width, 1))
