"""Loading of the training set and the held-out set of ``skbof train``."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from skbof._core.types import BoolArray, IntArray
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof.cli._console import Console, format_error
from skbof.cli._paths import check_input_directory
from skbof.datasets import (
    SubsetError,
    check_images,
    discover_layout,
    load_annotations,
    select_items,
)
from skbof.search import duplicate_groups

HELD_OUT_FRACTION = 0.2
HELD_OUT_SUBSETS = "val", "test"  # In order of preference.


class Dataset(NamedTuple):
    """Object arrays of image paths, and of the class name, None or `Boxes` of each."""

    paths: np.ndarray
    targets: np.ndarray

    def select_samples(self, mask: BoolArray) -> Dataset:
        """Return the images where ``mask`` is true."""
        return Dataset(self.paths[mask], self.targets[mask])

    def match_targets(self, predicate: Callable[..., object]) -> BoolArray:
        """Return the mask of the images whose target satisfies ``predicate``."""
        return np.array([bool(predicate(target)) for target in self.targets], bool)


type SubsetLoader = Callable[[str | None], Dataset]


def make_directory_loader(directory: Path) -> SubsetLoader:
    """Return a function that loads a split of a directory of images, labelled by subdirectory."""
    check_input_directory(directory)
    entries = discover_layout(directory)
    if not entries:
        raise ValueError(f"{directory} contains no images.")

    def load_subset(subset: str | None) -> Dataset:
        pairs = ((entry.split, (entry.path, entry.label)) for entry in entries)
        rows = select_items(pairs, None if subset is None else [subset], directory)
        return Dataset(*np.array(rows, object).T)

    return load_subset


def make_annotation_loader(path: Path) -> SubsetLoader:
    """Return a function that loads a split of a data set with bounding boxes."""

    def load_subset(subset: str | None) -> Dataset:
        paths, boxes = load_annotations(path, subset=subset)
        return Dataset(paths, np.fromiter(boxes, object))

    return load_subset


def load_training_subset(load_subset: SubsetLoader, subset: str | None) -> Dataset:
    """Load ``subset``. None selects the only split, or else "train"."""
    try:
        return load_subset(subset)
    except SubsetError as error:
        if subset is not None:
            raise
        try:
            return load_subset("train")
        except SubsetError:
            raise error from None


def load_held_out_subset(
    load_subset: SubsetLoader,
    training: Dataset,
    select_scorable: Callable[[Dataset], Dataset],
    console: Console,
) -> tuple[str, Dataset] | None:
    """Return the name and the scorable images of the first split that has any outside training."""
    training_paths = set(training.paths)
    for name in HELD_OUT_SUBSETS:
        try:
            dataset = load_subset(name)
        except SubsetError:
            continue
        except (ValueError, OSError) as error:
            console.print_warning(f"Not scoring on the {name} split: {format_error(error)}")
            continue
        dataset = dataset.select_samples(
            np.array([path not in training_paths for path in dataset.paths])
        )
        dataset = remove_unreadable_images(select_scorable(dataset), console)
        if len(dataset.paths):
            return name, dataset
    return None


def remove_unreadable_images(dataset: Dataset, console: Console) -> Dataset:
    """Report the images that cannot be decoded, and return the others."""
    is_readable = np.ones(len(dataset.paths), bool)
    for index, message in check_images(dataset.paths, verbose=console.shows_progress).items():
        console.report_skipped_image(message)
        is_readable[index] = False
    return dataset.select_samples(is_readable)


def sample_held_out_mask(paths: np.ndarray, console: Console) -> BoolArray:
    """Select a random fifth of the images, with all copies of an image on the same side."""
    groups: IntArray = np.arange(len(paths))
    if ImageBatch(paths, "auto").n_channels == COLOR:  # duplicate_groups takes no other images.
        groups = duplicate_groups(paths, random_state=0, verbose=console.shows_progress)
    group_count = groups.max() + 1
    if group_count < 2:
        raise ValueError("There is only one distinct image.")
    ranks = np.random.default_rng(0).permutation(group_count)
    return ranks[groups] < math.ceil(HELD_OUT_FRACTION * group_count)
