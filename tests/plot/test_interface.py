"""Behaviour that is common to the plot functions."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from plot_helpers import get_montage_tiles, make_extractor, render_rgba
from sklearn.pipeline import make_pipeline

from skbof import HOGTransformer
from skbof.plot import plot_detections, plot_evidence, plot_hog, plot_keypoints, plot_words

PLOT_FUNCTIONS = {
    "hog": lambda model, image, **options: plot_hog(HOGTransformer(), image, **options),
    "keypoints": plot_keypoints,
    "words": lambda model, image, **options: plot_words(model, [image], **options),
    "evidence": plot_evidence,
    "detections": lambda model, image, **options: plot_detections(
        image, [[1, 2, 30, 40, 0.5]], **options
    ),
}


def test_import_requires_matplotlib_only_for_plot_package(run_python):
    code = """
import sys, skbof
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
try:
    import skbof.plot
except ImportError as error:
    print(error)
"""
    assert "skbof[plot]" in run_python("-c", code)


@pytest.mark.parametrize("plot", PLOT_FUNCTIONS.values(), ids=PLOT_FUNCTIONS)
class TestPlotFunctions:
    def test_plot_uses_given_axes_or_creates_figure(self, plot, bof_classifier, photo, monkeypatch):
        monkeypatch.setattr(plt, "show", lambda: pytest.fail("A plot function called show()."))
        ax = Figure().subplots()
        assert plot(bof_classifier, photo, ax=ax) is ax
        assert ax.images
        assert not plt.get_fignums()
        assert plot(bof_classifier, photo).figure is not plot(bof_classifier, photo).figure

    def test_plot_is_independent_of_input_type(self, plot, bof_classifier, photo, tmp_path):
        path = tmp_path / "$a_$.png"
        Image.fromarray(photo).save(path)
        expected = render_rgba(plot(bof_classifier, photo)).astype(int)
        for image in path, str(path), Image.fromarray(photo), photo.astype(np.uint16) * 256:
            assert np.abs(render_rgba(plot(bof_classifier, image)) - expected).max() <= 1

    def test_plot_renders_constant_image(self, plot, bof_classifier):
        render_rgba(plot(bof_classifier, np.zeros((48, 48), bool)))

    def test_plot_rejects_invalid_image_without_leaking_figure(
        self, plot, bof_classifier, tmp_path
    ):
        with pytest.raises(FileNotFoundError, match=r"missing\.png"):
            plot(bof_classifier, tmp_path / "missing.png")
        with pytest.raises(ValueError, match="NaN"):
            plot(bof_classifier, np.full((48, 48), np.nan))
        assert not plt.get_fignums()


@pytest.mark.parametrize("name", ["hog", "keypoints", "evidence", "detections"])
def test_plot_rejects_batch_and_flattened_image(name, bof_classifier, photo):
    for image in [photo], ["photo.png"], photo[None], photo.ravel():
        with pytest.raises(ValueError, match="Expected one image"):
            PLOT_FUNCTIONS[name](bof_classifier, image)


@pytest.mark.parametrize("sampling", ["dense", "keypoints"])
def test_plot_accepts_image_without_descriptors(bof_classifier, sampling):
    model = make_pipeline(make_extractor(sampling=sampling, min_size=None), *bof_classifier[1:])
    for plot in plot_keypoints, plot_evidence:
        with pytest.warns(UserWarning, match="no descriptors"):
            render_rgba(plot(model, np.zeros((4, 4))))
    assert (get_montage_tiles(plot_words(model, [np.zeros((4, 4))])) == 1).all()
