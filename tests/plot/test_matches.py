import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from skimage import data

from skbof import ImageIndex, Matches, match_images
from skbof.plot import plot_matches, plot_search_results


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("indexed")
    paths = [directory / r"$\nothing_$.png", directory / f"{'long' * 9}.png"]
    for path, image in zip(paths, [data.camera()[::2, ::2], data.coins()], strict=True):
        Image.fromarray(image).save(path)
    return paths


@pytest.fixture(scope="module")
def index(image_paths):
    return ImageIndex(random_state=0).fit(image_paths)


def test_plot_matches_maps_lines_and_outline_to_scaled_second_image():
    image = data.camera()
    crop = image[100:228, 200:400]
    matches = match_images(crop, image, model="similarity", random_state=0)
    ax = plot_matches(crop, image, matches, max_lines=7)
    left, right, bottom, top = ax.images[1].get_extent()
    assert (right - left, bottom - top) == pytest.approx((128, 128))
    lines, markers = ax.collections
    starts, ends = np.swapaxes(lines.get_segments(), 0, 1)
    assert len(starts) == 7
    assert len(markers.get_offsets()) == 2 * len(matches)
    assert_allclose((ends - (left, top)) * 4 - 0.5, starts + np.array([200, 100]), atol=3)
    corners = (ax.patches[0].get_xy()[:4] - (left, top)) * 4
    assert_allclose(corners, [[200, 100], [400, 100], [400, 228], [200, 228]], atol=0.5)
    assert ax.get_title() == f"{len(matches)} matches"


def test_plot_matches_omits_outline_without_matches(photo):
    _, ax = plt.subplots()
    blank_image = np.zeros((9, 9))
    assert plot_matches(photo, blank_image, match_images(photo, blank_image), ax=ax) is ax
    assert ax.get_title() == "no match"
    assert not ax.patches


def test_plot_matches_omits_outline_if_vanishing_line_crosses_image(photo):
    homography = np.array([[1, 0, 0], [0, 1, 0], [-0.1, 0, 1]])
    matches = Matches(np.ones((1, 2)), np.ones((1, 2)), homography)
    assert not plot_matches(photo, photo, matches).patches


def test_plot_matches_rejects_invalid_matches_type(photo):
    with pytest.raises(TypeError, match="match_images"):
        plot_matches(photo, photo, np.eye(3))


def test_plot_search_results_draws_captions_and_borders_of_verified_results(index):
    queries = [data.coins()[40:], np.zeros((20, 400))]
    results = index.search(queries, k=3)
    ax = plot_search_results(queries, results, index)
    ax.figure.canvas.draw()  # Parsing the file name as mathtext would raise.
    assert [text.get_text() for text in ax.texts] == [
        "image 0\nquery",
        f"…g{'long' * 4}.png\n{results.scores[0, 0]:.2f}, verified",
        f"$\\nothing_$.png\n{results.scores[0, 1]:.2f}",
        "image 1\nquery",
    ]
    (border,) = ax.patches
    assert border.get_x() == ax.images[1].get_extent()[0]
    assert max(max(image.get_array().shape) for image in ax.images) <= 256


def test_plot_search_results_selects_rows_when_queries_is_none(index):
    ax = plot_search_results(None, index.search(), [data.camera(), data.coins()], rows=[1])
    assert [text.get_text().split("\n")[0] for text in ax.texts] == ["image 1", "image 0"]


def test_plot_search_results_rejects_invalid_arguments_without_leaking_figure(index, image_paths):
    results = index.search(image_paths)
    for queries, collection, rows, message in [
        (image_paths[:1], index, None, "does not match .* got 1 queries and 2 images"),
        (image_paths, image_paths[:1], None, "does not match .* got 2 queries and 1 images"),
        (image_paths, [image_paths[0], None], None, "no path for image 1"),
        (image_paths, index, [2], "rows"),
        (image_paths, index, [0] * 40, "from 1 to 400"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot_search_results(queries, results, collection, rows=rows)
    assert not plt.get_fignums()
