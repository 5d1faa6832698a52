from typing import NamedTuple

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from numpy.testing import assert_allclose
from plot_helpers import CLASS_NAMES, make_gradient_image
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from skbof import HOGDetector, HOGTransformer
from skbof.plot import plot_hog
from skbof.plot._canvas import BLUE, ORANGE


class Segments(NamedTuple):
    """The line segments of a HOG plot, in ascending order of magnitude."""

    starts: np.ndarray
    ends: np.ndarray
    rgba: np.ndarray

    @property
    def midpoints(self):
        return (self.starts + self.ends) / 2

    @property
    def dominant_degrees(self):
        dx, dy = self.ends[-1] - self.starts[-1]
        return np.degrees(np.arctan2(dy, dx))


def get_segments(ax):
    (collection,) = ax.collections
    vertices = np.array([path.vertices[:4] for path in collection.get_paths()])
    starts = vertices[:, [0, 3]].mean(axis=1)
    ends = vertices[:, 1:3].mean(axis=1)
    return Segments(starts, ends, collection.get_facecolor())


def fit_hog_pipeline(classifier, textures, n_classes):
    X, y = textures
    hog = HOGTransformer(pixels_per_cell=(16, 16), cells_per_block=(2, 2))
    return make_pipeline(hog, classifier).fit(X[y < n_classes], CLASS_NAMES[y[y < n_classes]])


@pytest.mark.parametrize("interpolate", [False, True])
@pytest.mark.parametrize("degrees", [10, 50, 90, 130, 210, 330])
@pytest.mark.parametrize("signed", [False, True])
def test_plot_hog_draws_segments_perpendicular_to_gradient(degrees, signed, interpolate):
    hog = HOGTransformer(orientations=18 if signed else 9, signed=signed, interpolate=interpolate)
    segments = get_segments(plot_hog(hog, make_gradient_image(degrees)))
    # A segment 90° clockwise from the gradient has the brighter side on its left.
    period = 360 if signed else 180
    assert (segments.dominant_degrees - degrees) % period == pytest.approx(90)


def test_plot_hog_maps_resized_cells_to_original_coordinates():
    hog = HOGTransformer(orientations=90, resize=(48, 48), pixels_per_cell=(8, 12))
    segments = get_segments(plot_hog(hog, make_gradient_image(30, (96, 240))))
    assert segments.dominant_degrees % 180 == pytest.approx(120, abs=3)
    x, y = np.round(segments.midpoints.T, 6)
    assert_allclose(np.unique(x), np.arange(4) * 60 + 29.5)
    assert_allclose(np.unique(y), np.arange(6) * 16 + 7.5)


def test_plot_hog_hides_image_and_does_not_refit_transformer(photo):
    hog = HOGTransformer().fit([photo[:32, :32]])
    assert not plot_hog(hog, photo, show_image=False).images[0].get_array().any()
    assert hog.image_shape_ == (32, 32)


@pytest.mark.parametrize(
    ("n_classes", "label", "expected_colors"),
    [(2, None, (BLUE, ORANGE)), (2, "brick", (ORANGE, BLUE)), (3, "grass", (BLUE, ORANGE))],
)
def test_plot_hog_sums_weights_over_blocks(textures, n_classes, label, expected_colors):
    model = fit_hog_pipeline(LinearSVC(), textures, n_classes)
    weights = np.zeros(model[0].feature_shape_)
    # The first two weights both belong to the cell in row 1, column 2.
    weights[0, 2, 1, 0, 4] = 1
    weights[1, 1, 0, 1, 4] = 1
    weights[2, 0, 1, 0, 4] = -1
    model[-1].coef_[-1] = weights.ravel()
    segments = get_segments(plot_hog(model, label=label))
    assert_allclose(segments.midpoints, [[7.5, 55.5], [39.5, 23.5]])
    assert_allclose(segments.rgba[:, :3], [to_rgb(color) for color in expected_colors])
    assert_allclose(segments.rgba[:, 3], [0.5, 1], atol=0.01)


def test_plot_hog_draws_detector_weights(photo):
    detector = HOGDetector(mining_rounds=0, random_state=0).fit([photo], [[[20, 15, 60, 65]]])
    actual = get_segments(plot_hog(detector))
    expected = get_segments(plot_hog(make_pipeline(detector.hog_, detector.estimator_)))
    assert len(actual.starts) > 100
    assert_allclose(actual.starts, expected.starts)


def test_plot_hog_draws_feature_importances(textures):
    model = fit_hog_pipeline(AdaBoostClassifier(n_estimators=1, random_state=0), textures, 2)
    split_feature = model[-1].estimators_[0].tree_.feature[0]
    block_row, block_column, row, column, _ = np.unravel_index(
        split_feature, model[0].feature_shape_
    )
    expected_xy = [(block_column + column) * 16 + 7.5, (block_row + row) * 16 + 7.5]
    assert_allclose(get_segments(plot_hog(model)).midpoints, [expected_xy])
    with pytest.raises(ValueError, match=r"not class-specific.* got label='brick'"):
        plot_hog(model, label="brick")


def test_plot_hog_rejects_invalid_arguments(textures, photo):
    with pytest.raises(ValueError, match="image is required"):
        plot_hog(HOGTransformer())
    with pytest.raises(ValueError, match="must be None if image is given, got label=1"):
        plot_hog(HOGTransformer(), photo, label=1)
    with pytest.raises(ValueError, match=r"label must be one of .*'brick'"):
        plot_hog(fit_hog_pipeline(LinearSVC(), textures, 3))
    with pytest.raises(TypeError, match="starts with a HOGTransformer, but got: ndarray"):
        plot_hog(photo)
    with pytest.raises(NotFittedError):
        plot_hog(make_pipeline(HOGTransformer(), LinearSVC()))
