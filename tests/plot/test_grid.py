import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from skbof.plot import plot_image_grid

IMAGES = [np.eye(8, 8 + 4 * index, dtype=np.uint8) * 255 for index in range(5)]


def get_captions(ax):
    return [text.get_text() for text in ax.texts]


def test_plot_image_grid_fills_rows_and_keeps_aspect_ratios():
    ax = Figure().subplots()
    assert plot_image_grid(IMAGES, n_columns=3, ax=ax) is ax
    assert not plt.get_fignums()
    left, right, bottom, top = np.transpose([image.get_extent() for image in ax.images])
    assert np.floor(left).tolist() == [0, 1, 2, 0, 1]
    assert np.unique(bottom, return_inverse=True)[1].tolist() == [0, 0, 0, 1, 1]
    assert (right - left) / (bottom - top) == pytest.approx([1, 1.5, 2, 2.5, 3])
    for artist, image in zip(ax.images, IMAGES, strict=True):
        assert np.allclose(artist.get_array(), image[..., None] / 255)


def test_plot_image_grid_keeps_dark_image_dark_and_averages_other_channel_counts():
    bands = np.zeros((8, 8, 5), np.uint16)
    bands[4:, :, 0] = 1000
    bands[:, 4:, 3:] = 1000
    dark, multichannel = plot_image_grid([IMAGES[0] // 5, bands]).images
    assert dark.get_array().max() == pytest.approx(0.2)
    assert np.allclose(multichannel.get_array(), bands.mean(axis=2, keepdims=True) / 1000)


def test_plot_image_grid_defaults_to_file_name_or_index(tmp_path):
    path = tmp_path / "start-of-a-very-long-name-0001.png"
    Image.new("RGB", (1024, 512)).save(path)
    ax = plot_image_grid([path, IMAGES[0]])
    assert get_captions(ax) == ["…ry-long-name-0001.png", "image 1"]
    assert ax.images[0].get_array().shape == (128, 256, 3)


def test_plot_image_grid_draws_captions_literally_and_ignores_series_index():
    ax = plot_image_grid(
        IMAGES[:3], pd.Series(["caf\udce9 $_^$", 7, "a\n" + "b" * 30], index=[2, 1, 0])
    )
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert get_captions(ax) == [r"caf\udce9 $_^$", "7", f"a\n{'b' * 22}\n{'b' * 8}"]


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "at least one image"),
        (np.zeros((8, 8, 3)), {}, r"Pass \[image\]"),
        (["missing.png"] * 401, {}, "limited to 400 images, got 401"),
        ([IMAGES[0], np.full((8, 8), np.nan)], {}, "Image 1 .*NaN"),
        (IMAGES, {"captions": "abcde"}, "captions must be a sequence"),
        (IMAGES, {"captions": [1, 2]}, "5 images, but 2 captions"),
        (IMAGES, {"n_columns": 0}, "n_columns"),
    ],
)
def test_plot_image_grid_rejects_invalid_input_without_leaking_figure(images, options, message):
    with pytest.raises(ValueError, match=message):
        plot_image_grid(images, **options)
    assert not plt.get_fignums()
