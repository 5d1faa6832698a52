"""Text labels of bounding boxes, positioned so that they hide neither boxes nor other labels."""

from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from skbof._core.types import Float64Array
from skbof.plot._canvas import PLAIN_TEXT_OPTIONS, escape_surrogates

BACKGROUND_ZORDER = 0.5  # Above the image (0), and below the boxes' outlines (1) and the text (3).
PADDING_POINTS = 1.5
MAX_HIDDEN_FRACTION = 0.15  # Of the area of any box, by all labels together.


class BoxLabel(NamedTuple):
    """A label's text and background colour, and its box in data coordinates."""

    text: str
    color: str
    xyxy: Float64Array


def _compute_intersections(first: Float64Array, second: Float64Array) -> Float64Array:
    """Return the intersection area of each pair of rectangles, as (first, second)."""
    lower = np.maximum(first[:, None, :2], second[:, :2])
    upper = np.minimum(first[:, None, 2:], second[:, 2:])
    return (upper - lower).clip(0).prod(axis=2)


def _list_positions(box: Float64Array, size: Float64Array, bounds: Float64Array) -> Float64Array:
    """Return the rectangles of ``size`` that touch ``box`` and are in ``bounds``, preferred first.

    Rectangles are (left, bottom, right, top) in display coordinates.
    """
    left, bottom, right, top = box
    width, height = size
    # Above, below, right of, left of and inside the box.
    corners = [(x, y) for y in (top, bottom - height) for x in (left, right - width)]
    corners += [(x, y) for x in (right, left - width, left) for y in (top - height, bottom)]
    rectangles = np.hstack([corners, corners + size])
    is_inside = (rectangles[:, :2] >= bounds[:2]) & (rectangles[:, 2:] <= bounds[2:])
    return rectangles[is_inside.all(axis=1)]


class _LabelLayout(Artist):
    """Positions or hides the texts and draws their backgrounds.

    This happens on each draw, because the zoom and the figure size change what a label covers.
    """

    def __init__(
        self, ax: Axes, texts: list[Text], labels: list[BoxLabel], all_boxes: Float64Array
    ) -> None:
        super().__init__()
        self.set(zorder=BACKGROUND_ZORDER, in_layout=False)
        self._ax = ax
        self._texts = texts
        self._labels = labels
        self._all_boxes = all_boxes

    def _convert_to_display(self, boxes: Float64Array) -> Float64Array:
        """Return ``boxes`` in display coordinates, clipped to the axes."""
        corners = self._ax.transData.transform(boxes.reshape(-1, 2)).reshape(-1, 2, 2)
        return np.sort(corners, axis=1).clip(*self._ax.bbox.get_points()).reshape(-1, 4)

    def draw(self, renderer: RendererBase) -> None:
        padding = np.asarray(renderer.points_to_pixels(PADDING_POINTS))
        boxes = self._convert_to_display(self._all_boxes)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).clip(1e-9)
        hidden_fractions = np.zeros(len(boxes))
        occupied = np.empty((0, 4))
        for text, label in zip(self._texts, self._labels, strict=True):
            (box,) = self._convert_to_display(label.xyxy)
            text.set_visible(True)  # An invisible text has no extent.
            size = text.get_window_extent(renderer).size + 2 * padding
            positions = _list_positions(box, size, self._ax.bbox.get_points().ravel())
            fractions = _compute_intersections(positions, boxes) / areas
            is_valid = (hidden_fractions + fractions <= MAX_HIDDEN_FRACTION).all(axis=1)
            is_valid &= ~_compute_intersections(positions, occupied).any(axis=1)
            if not is_valid.any() or not (box[2:] > box[:2]).all():
                text.set_visible(False)
                continue
            # Rounding lets the order of preference decide between about equally good positions.
            index = np.where(is_valid, fractions.sum(axis=1).round(1), np.inf).argmin()
            hidden_fractions += fractions[index]
            occupied = np.vstack([occupied, positions[index]])
            left, bottom, _, _ = positions[index]
            Rectangle((left, bottom), *size, facecolor=label.color, linewidth=0).draw(renderer)
            x, y = self._ax.transData.inverted().transform((left + padding, bottom + padding))
            text.set_position((x, y))


def draw_box_labels(ax: Axes, labels: list[BoxLabel], all_boxes: Float64Array) -> None:
    """Draw ``labels``, of which earlier ones have priority, without hiding any of ``all_boxes``."""
    texts = [
        ax.text(
            label.xyxy[0],
            label.xyxy[1],
            escape_surrogates(label.text),
            verticalalignment="bottom",
            color="black",
            fontsize="small",
            in_layout=False,
            **PLAIN_TEXT_OPTIONS,
        )
        for label in labels
    ]
    ax.add_artist(_LabelLayout(ax, texts, labels, all_boxes))
