"""Generate the figures in docs/images, from scikit-image's sample images.

Usage: python docs/generate_figures.py
"""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image
from skimage import data
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, HOGTransformer, SIFTExtractor
from skbof.plot import plot_hog, plot_keypoints, plot_words

DOCS_DIRECTORY = Path(__file__).resolve().parent
# Captures a code block, and the path of the figure that directly follows it, if any.
CODE_BLOCK_PATTERN = re.compile(r"```python\n(.*?)```\s*(?:!\[[^]]*\]\((.*?)\))?", re.DOTALL)


def save_page_figures(page_path: Path) -> None:
    """Execute a page's code blocks and save their figures, so that figures match the code."""
    blocks = CODE_BLOCK_PATTERN.findall(page_path.read_text(encoding="utf-8"))
    if not any(figure_path for _, figure_path in blocks):
        return
    namespace: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for code, figure_path in blocks:
            exec(code, namespace)
            if figure_path:
                plt.savefig(DOCS_DIRECTORY / figure_path, dpi=100, pil_kwargs={"quality": 88})


def save_overview_figure(path: Path) -> None:
    """Save the three-panel figure of index.md."""
    portrait = data.astronaut()[:288, 80:368]
    images = [data.astronaut(), data.camera(), data.coffee(), data.coins()]
    keypoint_sift = SIFTExtractor(sampling="keypoints", max_keypoints=150)
    keypoint_pipeline = make_pipeline(keypoint_sift, BoFEncoder(20, random_state=0)).fit(images)
    dense_sift = SIFTExtractor(step=12, patch_sizes=(32,))
    dense_pipeline = make_pipeline(dense_sift, BoFEncoder(40, random_state=0)).fit(images)

    figure, axes = plt.subplots(1, 3, figsize=(10.4, 3.5), layout="constrained")
    plot_hog(HOGTransformer(pixels_per_cell=(12, 12)), portrait, show_image=False, ax=axes[0])
    plot_keypoints(keypoint_pipeline, portrait, ax=axes[1])
    plot_words(dense_pipeline, images, [1, 2, 5, 6, 9, 14], n_patches=6, ax=axes[2])
    titles = "Oriented gradients", "SIFT keypoints, coloured by word", "Visual words"
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
    figure.savefig(path, dpi=100)
    quantize_png(path)


def quantize_png(path: Path) -> None:
    """Halve a PNG's file size with a fixed palette, which preserves gray ramps and rare colours."""
    gray_levels = np.linspace(0, 255, 40).repeat(3)
    color_cube = np.indices((6, 6, 6)).T.ravel() * 51
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.concatenate([gray_levels, color_cube]).astype(np.uint8).tobytes())
    with Image.open(path) as image:
        rgb_image = image.convert("RGB")
    rgb_image.quantize(palette=palette, dither=Image.Dither.NONE).save(path, optimize=True)


if __name__ == "__main__":
    for page_path in DOCS_DIRECTORY.glob("*.md"):
        save_page_figures(page_path)
    save_overview_figure(DOCS_DIRECTORY / "images" / "overview.png")
