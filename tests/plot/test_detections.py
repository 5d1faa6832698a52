import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skbof import Boxes
from skbof.plot import plot_detections, plot_precision_recall


def test_plot_detections_aligns_boxes_with_pixel_edges(photo):
    height, width, _ = photo.shape
    detections = [[-9, 5, 20, 300, 1.234], [10, 20, 40, 30, -0.5]]
    ax = plot_detections(photo, detections, truth=[[0, 0, width, height]])
    gt_rectangle, _, second_rectangle = ax.patches
    assert_allclose(gt_rectangle.get_bbox().intervalx, ax.get_xlim())
    assert_allclose(gt_rectangle.get_bbox().intervaly[::-1], ax.get_ylim())
    assert_allclose(second_rectangle.get_bbox().extents, [9.5, 19.5, 39.5, 29.5])
    assert [text.get_text() for text in ax.texts] == ["1.23", "-0.50"]
    legend_labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend_labels == ["ground truth", "detection"]


def test_plot_detections_draws_labels_as_plain_text(photo):
    detections = Boxes([[10, 20, 40, 30], [5, 5, 9, 9]], ["$a_^$", "dog"], [0.9, 0.25])
    gt_boxes = Boxes([[10, 20, 40, 31], [0, 0, 50, 50]], ["cat", "crowd"], ignore=[False, True])
    ax = plot_detections(photo, detections, truth=gt_boxes)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == ["$a_^$ 0.90", "dog 0.25", "cat"]
    assert [patch.get_linestyle() for patch in ax.patches[:2]] == ["--", ":"]
    assert len(ax.get_legend().get_texts()) == 3


def get_visible_extents(ax):
    ax.figure.canvas.draw()
    return [text.get_window_extent() for text in ax.texts if text.get_visible()]


def contains_extent(outer, inner):
    return (inner.min >= outer.min).all() and (inner.max <= outer.max).all()


def test_plot_detections_labels_cover_no_small_box_and_no_other_label():
    origins = np.random.default_rng(0).integers(0, 594, (60, 2))
    detections = Boxes(np.hstack([origins, origins + 6]), "missing hole", np.linspace(1, 0, 60))
    ax = plot_detections(np.zeros((600, 600)), detections)
    extents = get_visible_extents(ax)
    assert 30 < len(extents) < 60
    assert ax.texts[0].get_visible()
    assert all(contains_extent(ax.bbox, extent) for extent in extents)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(extents, 2))
    box_extents = [patch.get_window_extent() for patch in ax.patches]
    assert not any(extent.count_overlaps(box_extents) for extent in extents)


def test_plot_detections_shows_omitted_label_after_zoom():
    xyxy = [[x, y, x + 10, y + 10] for x in (480, 495, 510) for y in (480, 495, 510)]
    ax = plot_detections(np.zeros((1000, 1000)), Boxes(xyxy, "cell"))
    assert len(get_visible_extents(ax)) < 9
    ax.set(xlim=(470, 530), ylim=(530, 470))
    assert len(get_visible_extents(ax)) == 9
    ax.set(xlim=(0, 60))
    assert not get_visible_extents(ax)


def test_plot_detections_labels_box_that_fills_image():
    ax = plot_detections(np.zeros((50, 50)), Boxes([[0, 0, 50, 50]], "cat"))
    (extent,) = get_visible_extents(ax)
    assert contains_extent(ax.bbox, extent)
    ax.figure.savefig(io.BytesIO(), format="svg", bbox_inches="tight")
    assert ax.texts[0].get_visible()


def test_plot_detections_without_labels_draws_only_boxes(photo):
    boxes = Boxes([[10, 20, 40, 30]], "cat", [0.9])
    ax = plot_detections(photo, boxes, truth=boxes, show_labels=False)
    assert len(ax.patches) == 2
    assert len(ax.texts) == 0


@pytest.mark.parametrize("layout", ["default", "none", "constrained"])
def test_plot_precision_recall_keeps_legend_of_80_classes_inside_figure(layout):
    boxes = Boxes([[0, 0, 9, 9]] * 80, [f"traffic light {index}" for index in range(80)], 1)
    ax = None if layout == "default" else plt.subplots(layout=layout)[1]
    ax = plot_precision_recall([boxes], [boxes], ax=ax)
    ax.figure.canvas.draw()
    extent = ax.get_legend().get_window_extent()
    assert len(ax.get_legend().get_texts()) == 80
    assert contains_extent(ax.figure.bbox, extent)
    assert not extent.overlaps(ax.bbox)
    assert ax.bbox.width > 150


@pytest.mark.parametrize("boxes", [[], np.empty((0, 5)), [[1, 2, 3, 4]]])
def test_plot_detections_omits_text_without_scores(photo, boxes):
    ax = plot_detections(photo, boxes)
    assert len(ax.patches) == len(boxes)
    assert len(ax.texts) == 0
    assert ax.get_legend() is None


@pytest.mark.parametrize(
    "boxes",
    [
        [1, 2, 3, 4],
        [[[1, 2, 3, 4]]],
        [[1, 2, 3]],
        [[[1, 2, 3, 4]], []],
        [[5, 5, 1, 9]],
        [[0, 0, np.nan, 1]],
    ],
)
def test_plot_detections_rejects_invalid_boxes(photo, boxes):
    with pytest.raises(ValueError, match="detections"):
        plot_detections(photo, boxes)
    with pytest.raises(ValueError, match="truth"):
        plot_detections(photo, [], truth=boxes)


@pytest.mark.parametrize("box_counts", [[1], [2, 2], [2, 0, 3]])
def test_plot_detections_rejects_batch_of_boxes(photo, box_counts):
    array_batch = [np.ones((count, 5)) for count in box_counts]
    boxes_batch = [Boxes(np.ones((count, 4))) for count in box_counts]
    for batch in array_batch, boxes_batch:
        with pytest.raises(ValueError, match=r"detections: expected the boxes of one image"):
            plot_detections(photo, batch)
        with pytest.raises(ValueError, match=r"truth: expected the boxes of one image"):
            plot_detections(photo, [], truth=batch)


def test_plot_precision_recall_draws_curve_per_class():
    gt_boxes = Boxes([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], ["_a", "_a", "$b_^$"])
    detections = Boxes(gt_boxes.xyxy[[0, 2, 1]], "_a", [0.9, 0.8, 0.7])
    ax = plot_precision_recall([gt_boxes], [detections])
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$b_^$  0.00", "_a  0.83"]
    assert ax.lines[0].get_xydata().size == 0
    assert_allclose(ax.lines[1].get_xydata(), [[0, 1], [0.5, 1], [0.5, 0.5], [1, 2 / 3]])


def test_plot_precision_recall_requires_ground_truth():
    with pytest.raises(ValueError, match="at least one ground-truth box"):
        plot_precision_recall([[]], [np.empty((0, 5))])


def test_labels_that_are_not_utf8_are_drawn_escaped(photo):
    boxes = Boxes([[10, 20, 40, 30]], "caf\udce9", [0.9])
    boxes_axes = plot_detections(photo, boxes)
    curve_axes = plot_precision_recall([boxes], [boxes])
    for text in boxes_axes.texts[0], curve_axes.get_legend().get_texts()[0]:
        assert text.get_text().startswith("caf\\udce9")
        text.figure.canvas.draw()
