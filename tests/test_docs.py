"""Execute the Python code blocks of the README and the manual, including their assertions."""

import re
from pathlib import Path

import drawings
import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image

from skbof.datasets import save_annotations

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGE_PATHS = {
    path.name: path
    for path in [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
}
CODE_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.S | re.M)
# An image that directly follows a code block is the figure that the block draws.
FIGURE_PATTERN = re.compile(r"^```\s+!\[[^]]*\]\((images/.*?)\)", re.S | re.M)
RELATIVE_LINK_PATTERN = re.compile(r"\]\(([^)#:]+)[)#]")


def read_page(page_name):
    return PAGE_PATHS[page_name].read_text("utf-8")


def write_classification_dataset(images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(f"photos/class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/class{label}/{index}.png")


def write_detection_dataset():
    images, gt_boxes = drawings.make_wheel_dataset(0, 8)
    paths = [f"parts/{index}.png" for index in range(len(images))]
    Path("parts").mkdir()
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    save_annotations("parts/boxes.json", paths, gt_boxes)


@pytest.mark.parametrize(
    "page_name", [name for name in PAGE_PATHS if CODE_BLOCK_PATTERN.search(read_page(name))]
)
def test_page_code_blocks_run_and_draw_figures(page_name, textures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_classification_dataset(*textures)
    write_detection_dataset()
    markdown = read_page(page_name)
    namespace = {}
    for code in CODE_BLOCK_PATTERN.findall(markdown):
        exec(compile(code, page_name, "exec"), namespace)
    assert len(plt.get_fignums()) >= len(FIGURE_PATTERN.findall(markdown))
    for figure in map(plt.figure, plt.get_fignums()):
        figure.canvas.draw()
        assert np.std(figure.canvas.buffer_rgba()) > 10
        plt.close(figure)


@pytest.mark.parametrize("page_name", PAGE_PATHS)
def test_page_link_targets_exist(page_name):
    for target in RELATIVE_LINK_PATTERN.findall(read_page(page_name)):
        assert (PAGE_PATHS[page_name].parent / target).exists(), target
