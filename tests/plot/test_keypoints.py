import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plot_helpers import make_bof_pipeline, make_extractor, make_gradient_image

from skbof import SIFTExtractor
from skbof.plot import plot_keypoints


@pytest.mark.parametrize("degrees", [0, 60, 135, 250])
def test_plot_keypoints_draws_orientation_along_gradient(degrees):
    y, x = np.indices((96, 128))
    blob = np.exp(-((x - 70) ** 2 + (y - 40) ** 2) / 72)
    image = blob + 0.03 * make_gradient_image(degrees, (96, 128))
    sift = SIFTExtractor(sampling="keypoints", max_keypoints=1, contrast_threshold=0.01)
    ((center, *circle),) = plot_keypoints(sift, image).collections[0].get_segments()
    assert_allclose(center, [70, 40], atol=0.5)
    size = sift.transform([image]).keypoints[0, 2]
    assert_allclose(np.linalg.norm(circle - center, axis=1), size, rtol=1e-4)
    expected_direction = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    assert_allclose((circle[0] - center) / size, expected_direction, atol=0.15)


def test_plot_keypoints_draws_marker_per_patch_and_outline_per_size(photo):
    sift = make_extractor(patch_sizes=(24, 12), max_size=64)
    ax = plot_keypoints(sift, photo)
    keypoints = sift.transform([photo]).keypoints
    extents = [path.get_extents() for markers in ax.collections for path in markers.get_paths()]
    centers = [extent.get_points().mean(axis=0) for extent in extents]
    assert_allclose(centers, keypoints[:, :2], atol=1e-3)
    assert extents[0].width == pytest.approx(2 * extents[-1].width, rel=1e-3)
    assert_allclose([patch.get_width() for patch in ax.patches], keypoints[[0, -1], 2])


@pytest.mark.parametrize("sampling", ["dense", "keypoints"])
def test_plot_keypoints_assigns_unique_color_per_word(photo, sampling):
    model = make_bof_pipeline().set_params(siftextractor__sampling=sampling).fit([photo])
    (markers,) = plot_keypoints(model, photo).collections
    colors = markers.get_facecolor() if sampling == "dense" else markers.get_edgecolor()
    (words,) = model[1].words(model[0].transform([photo]))
    assert_array_equal((colors == colors[:, None]).all(axis=2), words == words[:, None])
