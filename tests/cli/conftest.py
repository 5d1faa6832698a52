import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import drawings
import pytest
from PIL import Image
from skimage import data

import skbof
from skbof.cli._main import run_command
from skbof.datasets import save_annotations


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


class TrainedModel(NamedTuple):
    path: Path
    result: CommandResult


def write_images(directory, images):
    directory.mkdir(parents=True)
    paths = [directory / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    return paths


def write_datasets(root, textures):
    """Write a small data set for each task, each with a training split and a held-out split."""
    X, y = textures
    for name, label in ("brick", 0), ("moon", 4):
        write_images(root / "photos/train" / name, X[y == label][:4])
        write_images(root / "photos/test" / name, X[y == label][4:6])
    gravel = data.gravel().reshape(16, 32, 16, 32).swapaxes(1, 2).reshape(-1, 32, 32)
    write_images(root / "surfaces/train/good", gravel[:25])
    write_images(root / "surfaces/test/good", gravel[25:27])
    gravel[27:29, 8:24, 8:24] = 255
    write_images(root / "surfaces/test/spot", gravel[27:29])
    for seed, (split, image_count) in enumerate([("train", 6), ("valid", 3)]):
        images, boxes = drawings.make_wheel_dataset(seed, image_count)
        paths = write_images(root / "wheels" / split, images)
        save_annotations(root / "wheels" / split / "boxes.json", paths, boxes)


@pytest.fixture(scope="session")
def dataset_root(textures, tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets")
    write_datasets(root, textures)
    return root


@pytest.fixture(autouse=True)
def working_directory(dataset_root, tmp_path, monkeypatch):
    """Run each test in its own copy of the data sets."""
    shutil.copytree(dataset_root, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def start_python():
    """A function that starts Python with piped streams, and returns its `Popen`."""

    def start_process(*arguments):
        command = [sys.executable, *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": str(Path(skbof.__file__).parents[1])}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=env, encoding="utf-8", **pipes)

    return start_process


@pytest.fixture(scope="session")
def run_subprocess(start_python):
    """A function that runs the command in a subprocess."""

    def run_process(*arguments, stdin_text=""):
        with start_python("-m", "skbof", *arguments) as process:
            stdout, stderr = process.communicate(stdin_text, timeout=900)
        return CommandResult(process.returncode, stdout, stderr)

    return run_process


@pytest.fixture(scope="session")
def run_skbof():
    """A function that runs the command in this process."""

    def run_in_process(*arguments):
        stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
        with (
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            try:
                exit_code = run_command([*map(str, arguments)])
            except SystemExit as system_exit:
                exit_code = system_exit.code
        return CommandResult(exit_code, stdout.buffer.getvalue().decode(), stderr.getvalue())

    return run_in_process


@pytest.fixture
def assert_user_error(run_skbof, tmp_path):
    """A function that asserts exit code 2, one line that matches a pattern, and no changed file."""

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def assert_error(arguments, pattern):
        initial_files = read_files()
        result = run_skbof(*arguments)
        assert (result.exit_code, result.stdout) == (2, ""), result.stderr
        assert re.fullmatch(f"skbof: error: .*{pattern}.*\n", result.stderr), result.stderr
        assert read_files() == initial_files

    return assert_error


@pytest.fixture(scope="session")
def trained_models(dataset_root, tmp_path_factory, run_skbof, run_subprocess):
    """The model file of each task, and the result of the command that wrote it."""
    directory = tmp_path_factory.mktemp("models")
    models = {}
    for task, dataset_name, run in [
        ("classifier", "photos", run_skbof),
        ("detector", "wheels", run_skbof),
        ("anomaly", "surfaces", run_subprocess),
    ]:
        result = run("train", task, dataset_root / dataset_name, "--output", directory / task)
        assert result.exit_code == 0, result.stderr
        models[task] = TrainedModel(directory / task, result)
    return models
