"""Benchmark inputs, and functions that compare the outputs of two implementations."""

import functools
from pathlib import Path

import cv2
import numpy as np
from skimage import data

from skbof import SIFTExtractor
from skbof.datasets import load_image_folder

cv2.setNumThreads(1)
# Equivalent to VLFeat: no downscaling, and no contrast threshold.
DENSE_SIFT_PARAMETERS = {
    "patch_sizes": (32,),
    "step": 8,
    "max_size": None,
    "min_contrast": 0,
    "n_jobs": 1,
}


def make_random_crops(height, width, color=False, total_pixels=2**21):
    """Return random crops of a photograph, with about ``total_pixels`` pixels in total."""
    image = np.tile(data.astronaut(), (height // 512 + 1, width // 512 + 1, 1))
    if not color:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    offset_limits = np.subtract(image.shape[:2], (height, width)) + 1
    crop_count = max(total_pixels // (height * width), 1)
    offsets = np.random.default_rng(0).integers(offset_limits, size=(crop_count, 2))
    return np.stack([image[y : y + height, x : x + width] for y, x in offsets])


@functools.cache
def load_scene15(data_directory):
    """Return the paths and labels of the training set of 15 Scenes."""
    return load_image_folder(Path(data_directory) / "scene15" / "train", return_X_y=True)


@functools.cache
def extract_shuffled_descriptors(data_directory):
    paths, _ = load_scene15(data_directory)
    descriptor_sets = SIFTExtractor(**DENSE_SIFT_PARAMETERS).transform(paths[::3])
    return np.random.default_rng(0).permutation(descriptor_sets.descriptors)


def compute_cosine_similarities(first, second):
    """Return the cosine similarity of corresponding rows, omitting pairs with a zero vector."""
    first = np.asarray(first, float)
    second = np.asarray(second, float)
    norms = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(axis=-1)[norms > 0] / norms[norms > 0]


def compare_by_cosine(skbof_output, baseline_output, min_similarity=0.99):
    median_similarity = np.median(compute_cosine_similarities(skbof_output, baseline_output))
    return median_similarity >= min_similarity, f"cosine {median_similarity:.3f}"


def compare_with_tolerance(skbof_output, baseline_output):
    equal_fraction = np.isclose(skbof_output, baseline_output, rtol=1e-5, atol=1e-5).mean()
    return equal_fraction > 0.995, f"{equal_fraction:.1%} equal"


def compare_exactly(skbof_output, baseline_output):
    return np.array_equal(skbof_output, baseline_output), "identical"
