"""The image files of ``skbof predict --draw``."""

import importlib
import os
from collections.abc import Sequence
from pathlib import Path

from skbof._core.files import open_atomic
from skbof._images.io.sources import open_image
from skbof.cli._predictors import Prediction, Predictor

# A drawing has the resolution of its image, within these limits in pixels.
MIN_SIDE = 800
MAX_SIDE = 2000
DOTS_PER_INCH = 100


class DrawingWriter:
    """A writer of one PNG file per image, into a copy of the directory tree of the inputs.

    Construction validates and creates ``directory``. ``sources`` are the files and directories that
    were given, and ``paths`` their images.
    """

    def __init__(self, directory: Path, sources: Sequence[str], paths: Sequence[str]) -> None:
        importlib.import_module("skbof.plot")  # Its error says how to install matplotlib.
        self._directory = directory
        source_directories = {
            os.path.abspath(source if os.path.isdir(source) else os.path.dirname(source))
            for source in sources
        }
        self._input_root = os.path.commonpath(source_directories)
        if directory.exists() and not directory.is_dir():
            raise ValueError(f"--draw {directory} is a file. Pass a directory.")
        real_directory = directory.resolve()
        real_paths = {Path(os.path.realpath(path)) for path in paths}
        for path in paths:
            is_in_directory = Path(path).parent.resolve().is_relative_to(real_directory)
            if is_in_directory or self._get_output_path(path).resolve() in real_paths:
                raise ValueError(
                    f"--draw {directory} contains input images, such as {path}. Pass a directory "
                    "outside the inputs."
                )
        directory.mkdir(parents=True, exist_ok=True)

    def write_drawing(self, predictor: Predictor, prediction: Prediction) -> None:
        """Draw ``prediction``, and save it atomically."""
        from matplotlib.figure import Figure

        side = min(max(*open_image(prediction.path).shape, MIN_SIDE), MAX_SIDE)
        figure = Figure((side / DOTS_PER_INCH,) * 2, DOTS_PER_INCH)
        predictor.draw_prediction(prediction, figure.add_axes((0, 0, 1, 1)))
        output_path = self._get_output_path(prediction.path)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(output_path) as file:
            figure.savefig(file, format="png", bbox_inches="tight")

    def _get_output_path(self, path: str) -> Path:
        """Append the suffix, so that a.jpg and a.png have different drawings."""
        return self._directory / f"{os.path.relpath(path, self._input_root)}.png"
