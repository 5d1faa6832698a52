import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

import skbof
from skbof.datasets import load_textures


@pytest.fixture(scope="session")
def photo():
    """A small read-only RGB image, whose sides are not multiples of a cell size or SIMD width."""
    image = data.astronaut()[40:230:2, 150:364:2].copy()
    image.setflags(write=False)
    return image


@pytest.fixture(scope="session")
def textures():
    X, y = load_textures(return_X_y=True)
    return X[::4], y[::4]


@pytest.fixture(scope="session")
def texture_files(textures, tmp_path_factory):
    images, labels = textures
    directory = tmp_path_factory.mktemp("textures")
    paths = [str(directory / f"{index}.png") for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths, labels


@pytest.fixture
def run_python(tmp_path):
    """A function that runs Python in a subprocess, in an empty directory, and returns stdout."""

    def run_subprocess(*arguments, **environment_variables):
        import_root = Path(skbof.__file__).parents[1]
        env = os.environ | {"PYTHONPATH": str(import_root)} | environment_variables
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=600
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_subprocess
