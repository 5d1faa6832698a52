"""``skbof predict``."""

import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from skbof._core.files import open_atomic
from skbof._core.parallel import make_slices, map_threads, resolve_thread_count
from skbof._core.progress import Progress
from skbof._images.errors import ImageError
from skbof._persistence import load_model
from skbof.cli._console import Console, ExitCode, format_count
from skbof.cli._drawing import DrawingWriter
from skbof.cli._paths import check_output_file
from skbof.cli._predictors import Prediction, Predictor, make_predictor
from skbof.datasets import IMAGE_SUFFIXES, list_images

# Several of an estimator's own batches, so that few threads are idle at the end of each.
IMAGES_PER_THREAD = 64


def run_subcommand(arguments: Namespace, console: Console) -> ExitCode:
    """Apply a model to images in batches, and write the results as they are computed."""
    if arguments.model.is_dir() or arguments.model.suffix.lower() in IMAGE_SUFFIXES:
        raise ValueError(f"{arguments.model} is not a model. The order is: predict MODEL PATH.")
    predictor = make_predictor(load_model(arguments.model), arguments.model, arguments.threshold)
    sources = _read_sources(arguments.paths)
    paths = [path for source in sources for path in _expand_source(source)]
    if not paths:
        location = "standard input" if "-" in arguments.paths else ", ".join(arguments.paths)
        raise ValueError(f"Found no images in {location}.")
    if not any(map(os.path.exists, paths)):
        raise ValueError(f"{paths[0]} does not exist.")
    output_path = arguments.output
    if output_path:
        check_output_file("--output", output_path, [arguments.model, *paths])
        if {output_path.suffix.lower(), predictor.suffix} == {".csv", ".json"}:
            raise ValueError(
                f"This model's output is {predictor.format_name}, but --output is {output_path}. "
                f"Pass a name that ends in {predictor.suffix}."
            )
    drawing_writer = DrawingWriter(arguments.draw, sources, paths) if arguments.draw else None

    # A progress bar would be interleaved with results on the same terminal.
    shows_progress = console.shows_progress and bool(output_path or not sys.stdout.isatty())
    with (
        open_atomic(output_path)
        if output_path
        else contextlib.nullcontext(sys.stdout.buffer) as file,
        Progress("Predicting", shows_progress).open_bar(len(paths)) as advance_progress,
    ):

        def generate_predictions() -> Iterator[Prediction]:
            for batch in make_slices(len(paths), IMAGES_PER_THREAD * resolve_thread_count(None)):
                predictions = _predict_batch(predictor, paths[batch], console)
                advance_progress(len(paths[batch]) - len(predictions))
                for prediction in predictions:
                    if drawing_writer:
                        drawing_writer.write_drawing(predictor, prediction)
                    yield prediction
                    advance_progress(1)
                file.flush()
            if console.skipped_count == len(paths):  # This keeps an existing output file.
                raise ValueError("None of the images could be processed.")

        directory = output_path.parent if output_path else Path()
        predictor.write_predictions(file, directory, generate_predictions())
        file.flush()

    summary = f"Processed {format_count(len(paths) - console.skipped_count, 'image')}"
    if console.skipped_count:
        summary += f", and skipped {console.skipped_count:,}"
    console.print_status(f"{summary}.")
    for written_path in filter(None, [output_path, arguments.draw]):
        console.print_status(f"Wrote {written_path}.")
    return console.get_exit_code()


def _read_sources(path_arguments: Sequence[str]) -> list[str]:
    """Replace the argument "-" with the non-empty lines of standard input."""
    sources: list[str] = []
    for argument in path_arguments:
        if argument == "-":
            sources += map(os.fsdecode, filter(None, sys.stdin.buffer.read().splitlines()))
        else:
            sources.append(argument)
    return sources


def _expand_source(source: str) -> list[str]:
    """Return a file's path, or the paths of a directory's images, each prefixed by ``source``."""
    if not os.path.isdir(source):
        return [source]
    directory = Path(source).absolute()
    paths = list_images(directory, include_unsupported=True)
    return [str(Path(source, Path(path).relative_to(directory))) for path in paths]


def _predict_batch(predictor: Predictor, paths: list[str], console: Console) -> list[Prediction]:
    """Return the predictions of the valid images, and report the others."""
    with contextlib.suppress(ImageError):
        return predictor.predict_images(paths)

    def predict_image(path: str) -> Prediction | ImageError:
        try:
            return predictor.predict_images([path])[0]
        except ImageError as error:
            return error.with_index(None, path)

    predictions = []
    for result in map_threads(predict_image, paths, None):
        if isinstance(result, ImageError):
            console.report_skipped_image(str(result))
        else:
            predictions.append(result)
    return predictions
