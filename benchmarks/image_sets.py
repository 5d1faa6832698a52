"""Image classification datasets and their train-test splits. docs/accuracy.md credits them."""

import gzip
import tempfile
from pathlib import Path

import cv2
import numpy as np

from skbof.datasets import load_image_folder

DATASET_NAMES = "scene15", "caltech25", "flowers9", "dtd10", "eurosat", "cifar10", "fashion"
TRAINING_IMAGES_PER_CLASS = {"caltech25": 30, "flowers9": 40}
# Installed by Debian's dataset-fashion-mnist.
FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()


def read_idx_file(path, header_size):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_size)


def load_fashion_mnist(subset, image_count=None, directory=FASHION_MNIST_DIRECTORY):
    """Return the first ``image_count`` images and labels of ``subset``, "train" or "t10k"."""
    pixels = read_idx_file(directory / f"{subset}-images-idx3-ubyte.gz", header_size=16)
    labels = read_idx_file(directory / f"{subset}-labels-idx1-ubyte.gz", header_size=8)
    return pixels.reshape(-1, 28, 28)[:image_count], labels[:image_count]


def write_temporary_images(prefix, images, labels):
    """Write ``images`` as PNG files, and return their paths and ``labels``."""
    paths = [f"{TEMPORARY_DIRECTORY.name}/{prefix}{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        cv2.imwrite(path, image)
    return np.array(paths, object), labels


def compute_ranks_within_classes(sorted_labels):
    """Return each sample's 0-based index among the samples of its class."""
    return np.arange(len(sorted_labels)) - sorted_labels.searchsorted(sorted_labels)


def load_train_test_split(data_directory, dataset_name):
    """Return the training set and the test set, each as (paths, labels)."""
    if dataset_name == "fashion":
        return [
            write_temporary_images(subset, *load_fashion_mnist(subset, 2000))
            for subset in ("train", "t10k")
        ]
    directory = data_directory / dataset_name
    if dataset_name not in TRAINING_IMAGES_PER_CLASS:
        return [
            load_image_folder(directory / subset, return_X_y=True) for subset in ("train", "test")
        ]
    X, y = load_image_folder(directory, return_X_y=True)
    train_mask = compute_ranks_within_classes(y) < TRAINING_IMAGES_PER_CLASS[dataset_name]
    return (X[train_mask], y[train_mask]), (X[~train_mask], y[~train_mask])
