"""File names and labels are rendered literally, including surrogates and mathtext syntax."""

import io
import os
import sys

import pytest
from PIL import Image
from skimage import data
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, ImageIndex, MultinomialLogNB, SIFTExtractor
from skbof.plot import plot_evidence, plot_search_results

UNDECODABLE_NAME = "caf\udce9 $_^$"  # As Python decodes a Latin-1 file name.
EXPECTED_TEXT = r"caf\udce9 $_^$"
IMAGES = [data.camera()[::4, ::4], data.coins()[::2, ::2]]


def render_figure(ax):
    for file_format in "png", "svg", "pdf":
        ax.figure.savefig(io.BytesIO(), format=file_format)


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems require Unicode file names.")
def test_plot_search_results_draws_undecodable_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(IMAGES[0]).save(f"{UNDECODABLE_NAME}.png")
    ImageIndex(16, random_state=0).fit(os.listdir()).save("index")
    index = ImageIndex.load("index")
    monkeypatch.chdir(tmp_path.parent)
    ax = plot_search_results(IMAGES[:1], index.search(IMAGES[:1], k=1), index)
    render_figure(ax)
    assert ax.texts[1].get_text().startswith(f"{EXPECTED_TEXT}.png\n")


def test_plot_evidence_draws_undecodable_label():
    model = make_pipeline(SIFTExtractor(), BoFEncoder(4, random_state=0), MultinomialLogNB())
    ax = plot_evidence(
        model.fit(IMAGES, [UNDECODABLE_NAME, "coins"]), IMAGES[0], label=UNDECODABLE_NAME
    )
    render_figure(ax)
    assert ax.get_title().startswith(f"{EXPECTED_TEXT} (orange)")
