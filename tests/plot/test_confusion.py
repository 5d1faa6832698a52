import io
from collections import defaultdict

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

from skbof.plot import plot_confusion_examples

# The height of an image is its index plus 5, which identifies it in the plot.
IMAGES = [np.eye(5 + index, 6, dtype=np.uint8) for index in range(24)]


def get_class_names(ax):
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == [label.get_text() for label in ax.get_xticklabels()]
    return names


def get_count_matrix(ax):
    counts = np.zeros((len(ax.get_yticks()),) * 2, int)
    for text in ax.texts:
        counts[round(text.xy[1]), round(text.xy[0])] = int(text.get_text())
    return counts


def get_image_indices_by_cell(ax):
    indices = defaultdict(list)
    for image in ax.images:
        left, right, bottom, top = image.get_extent()
        assert (round(top), round(left)) == (round(bottom), round(right))
        indices[round(top), round(left)].append(len(image.get_array()) - 5)
    return indices


def test_plot_confusion_examples_shows_counts_and_first_images_of_each_cell():
    y_true, y_pred = np.random.default_rng(0).integers(3, size=(2, len(IMAGES)))
    ax = Figure().subplots()
    shuffled_index = np.arange(len(IMAGES))[::-1]
    y_series = pd.Series(y_true, shuffled_index)
    assert plot_confusion_examples(IMAGES, y_series, y_pred, n_examples=2, ax=ax) is ax
    assert get_count_matrix(ax).tolist() == confusion_matrix(y_true, y_pred).tolist()
    assert get_image_indices_by_cell(ax) == {
        (row, column): np.flatnonzero((y_true == row) & (y_pred == column))[:2].tolist()
        for row, column in zip(y_true, y_pred, strict=True)
    }


def test_plot_confusion_examples_orders_labels_and_reads_only_shown_images():
    images = [*IMAGES[:3], "missing.png"]
    ax = plot_confusion_examples(images, [*"abbc"], [*"aabc"], labels=["b", "a"])
    assert get_class_names(ax) == ["b", "a"]
    assert get_count_matrix(ax).tolist() == [[1, 1], [0, 1]]
    assert ax.get_title() == "2 of 3 classes"


def test_plot_confusion_examples_selects_most_confused_classes():
    y_pred = np.arange(24)
    y_pred[[23, 17]] = 20, 12
    ax = plot_confusion_examples(IMAGES, np.arange(24), y_pred, ax=Figure().subplots())
    assert get_class_names(ax) == [*"012345", "12", "17", "20", "23"]
    assert ax.get_title() == "10 most confused of 24 classes"


def test_plot_confusion_examples_draws_labels_literally():
    labels = ["$_^$", "caf\udce9 $^_$"]
    ax = plot_confusion_examples(IMAGES[:2], labels, labels[::-1])
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert get_class_names(ax) == ["$_^$", r"caf\udce9 $^_$"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_true": [0]}, r"y_true .* 2 images, got shape \(1,\)"),
        ({"y_pred": np.eye(2)}, r"y_pred .* got shape \(2, 2\)"),
        ({"y_pred": ["a", "b"]}, "string and number"),
        ({"labels": [5]}, r"Each of labels .* \[0, 1\], got 5"),
        ({"labels": [0, 0]}, "distinct"),
        ({"n_examples": 17}, "n_examples"),
        ({"images": [IMAGES[0], "missing.png"]}, r"Image 1 \(missing.png\)"),
    ],
)
def test_plot_confusion_examples_rejects_invalid_input_without_leaking_figure(options, message):
    arguments = {"images": IMAGES[:2], "y_true": [0, 1], "y_pred": [1, 1]} | options
    with pytest.raises(ValueError, match=message):
        plot_confusion_examples(**arguments)
    assert not plt.get_fignums()
