"""Run each script in examples/ in a subprocess, and check its output."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

EXAMPLE_PATHS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
CLASSIFICATION_EXAMPLE_PATHS = [
    path for path in EXAMPLE_PATHS if "load_image_folder(" in path.read_text("utf-8")
]

# Regular expressions that each example's stdout must match, for its built-in dataset.
EXPECTED_PATTERNS = {
    "bag_of_features": [
        r"(\d+) descriptors, \1 words counted",
        r"Nearest neighbour: (9\d|100)\.",
        r"Binarized naive Bayes: ([89]\d|100)\.",
        r"Multinomial naive Bayes: (9\d|100)\.",
    ],
    "codebook_size": [r" 4 words: [2-7]\d\.", r"1024 words: (9\d|100)\."],
    "detector": [r"Found 2[5-7] objects of 26", r"for cat: (0\.9|1\.0)", r"for face: (0\.9|1\.0)"],
    "hog_classifiers": [r"SVM: (9\d|100)\.", r"AdaBoost: (9\d|100)\.", r"uses \d\d of 1764"],
    "hog_steps": [
        r"0.0000 0.8385 0.0000 2.0956 0.0000 0.0000 0.0000 0.4507 0.0000",
        r"0.1561 0.0000 0.0000 0.0000 0.4002 0.0000 0.0000 0.0000 0.0000",
        r"HOGTransformer agrees: True",
    ],
    "large_collection": [r"on 100 of 288", r"on 288 of 288", r"Test accuracy: (9\d|100)\."],
    "quickstart": [r"Test accuracy: (9\d|100)\.", r"texture +0\.\d"],
    "duplicate_folds": [
        r"256 images are 12[5-8] distinct",
        r"plain folds: +9\d\.",
        r"grouped folds: [78]\d\.",  # From 75% to 84%, by the assignment of groups to folds.
    ],
    "similar_images": [r"12 of 13 images have a verified match"],
}


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """Three separable classes, in files of mixed sizes and modes, with invalid mathtext names."""
    root = tmp_path_factory.mktemp("classes")
    source_images = {
        r"$\brick_$": data.brick(),
        "grass": data.grass(),
        "stars": data.hubble_deep_field(),
    }
    for class_name, source_image in source_images.items():
        (root / class_name).mkdir()
        for row, column in np.ndindex(4, 4):
            crop = source_image[128 * row :, 128 * column :][: 128 - 4 * column, :128]
            extension = "png" if row % 2 else "jpg"
            Image.fromarray(crop).save(root / class_name / f"${row}_{column}_$.{extension}")
    return root


@pytest.fixture
def run_example(run_python, tmp_path):
    """A function that runs an example, and checks that it saves exactly the figures it reports."""

    def run_script(path, *arguments):
        output = run_python("-W", "error::UserWarning", path, *arguments)
        assert output
        figure_paths = list(tmp_path.glob("*.png"))
        reported_names = set(re.findall(r"\w+\.png", output))
        assert {figure_path.name for figure_path in figure_paths} == reported_names
        for figure_path in figure_paths:
            with Image.open(figure_path) as image:
                assert np.std(image.convert("L")) > 10
        return output

    return run_script


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_prints_expected_output(run_example, path):
    output = run_example(path)
    for pattern in EXPECTED_PATTERNS.get(path.stem, []):
        assert re.search(pattern, output), output


@pytest.mark.parametrize("path", CLASSIFICATION_EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_example_classifies_dataset_directory(run_example, path, dataset_directory):
    output = run_example(path, dataset_directory)
    accuracies = [float(number) for number in re.findall(r"([\d.]+)%", output)]
    assert max(accuracies) > 80, output
