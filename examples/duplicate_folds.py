"""Keep near-duplicates in one fold, so that they do not leak into the test folds.

Usage: python duplicate_folds.py [directory with a subdirectory of images for each class]
"""

import sys

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, SIFTExtractor, duplicate_groups
from skbof.datasets import load_image_folder, load_textures


def make_dataset_with_copies():
    """Return texture patches and a darker, noisy copy of each, with their labels."""
    images, labels = (array[::3] for array in load_textures(return_X_y=True))
    copies = 0.7 * images + np.random.default_rng(0).normal(0, 0.3, images.shape)
    return np.concatenate([images, copies]), np.tile(labels, 2)


if len(sys.argv) > 1:
    images, labels = load_image_folder(sys.argv[1], return_X_y=True)
else:
    images, labels = make_dataset_with_copies()

# An image with a caption, or the next frame of a video, leaks as much as a copy does.
groups = duplicate_groups(images, level="similar", random_state=0)
print(f"{len(groups)} images are {groups.max() + 1} distinct groups.")

model = make_pipeline(SIFTExtractor(), BoFEncoder(16, random_state=0), KNeighborsClassifier(1))
# Plain folds test the model on near-duplicates of its training images.
plain_scores = cross_val_score(model, images, labels, cv=KFold(shuffle=True, random_state=0))
grouped_scores = cross_val_score(
    model, images, labels, groups=groups, cv=GroupKFold(shuffle=True, random_state=0)
)
print(f"Accuracy with plain folds:   {plain_scores.mean():.1%}")
print(f"Accuracy with grouped folds: {grouped_scores.mean():.1%}")
