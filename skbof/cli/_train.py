"""``skbof train``."""

import zipfile
from argparse import Namespace
from pathlib import Path

from skbof._core.text import escape_unprintable
from skbof._persistence import save_model
from skbof.cli._console import Console, ExitCode, format_count
from skbof.cli._paths import check_output_file
from skbof.cli._trainers import AnomalyTrainer, ClassifierTrainer, DetectorTrainer, Trainer
from skbof.cli._training_data import (
    load_held_out_subset,
    load_training_subset,
    remove_unreadable_images,
)


def run_subcommand(arguments: Namespace, console: Console) -> ExitCode:
    """Train a model, save it, and print its held-out score."""
    trainer = _make_trainer(arguments, console)
    _check_model_path(arguments.output, arguments.data)
    load_subset = trainer.make_loader(arguments.data)
    subset = load_training_subset(load_subset, arguments.subset)
    check_output_file("--output", arguments.output, subset.paths)
    training = remove_unreadable_images(subset, console)
    if not len(training.paths):
        raise ValueError(f"{arguments.data} has no readable training images.")
    training = trainer.check_training_set(training, arguments.data)
    held_out = load_held_out_subset(
        load_subset, subset, lambda dataset: trainer.select_scorable(dataset, training), console
    )

    console.print_status(f"Training on {trainer.describe_training_set(training)}.")
    model = trainer.fit_model(training)
    save_model(model.set_params(verbose=False), arguments.output)
    console.print_status(f"Wrote {arguments.output}.")
    if held_out:
        name, dataset = held_out
        console.print_status(f"Scoring on the {name} split.")
        score = trainer.format_score(model.set_params(verbose=console.shows_progress), dataset)
        result = f"{score} ({format_count(len(dataset.paths), 'image')} of the {name} split)"
    else:
        result = trainer.estimate_score(model, training)
    print(escape_unprintable(f"Held-out {result}"))
    return console.get_exit_code()


def _make_trainer(arguments: Namespace, console: Console) -> Trainer:
    if arguments.task == "classifier":
        return ClassifierTrainer(console, arguments.preset or "fast")
    if arguments.preset:
        raise ValueError(f"--preset applies to the classifier task, not to {arguments.task}.")
    return DetectorTrainer(console) if arguments.task == "detector" else AnomalyTrainer(console)


def _check_model_path(model_path: Path, data_path: Path) -> None:
    """Reject any file of the data set, since its annotations may span many files."""
    check_output_file("--output", model_path, [data_path])
    data_directory = data_path.resolve() if data_path.is_dir() else data_path.resolve().parent
    is_in_dataset = model_path.is_file() and model_path.resolve().is_relative_to(data_directory)
    if is_in_dataset and model_path.stat().st_size and not zipfile.is_zipfile(model_path):
        raise ValueError(
            f"--output {model_path} is an existing file of the data set, and not a model. Pass "
            "another file name."
        )
