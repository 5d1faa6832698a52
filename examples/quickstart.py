"""Image classification: train on a directory, evaluate, and list possibly mislabelled images.

Usage: python quickstart.py [directory with one subdirectory of images per class]
"""

import sys

import numpy as np
from sklearn.model_selection import train_test_split

from skbof import make_image_classifier
from skbof.datasets import load_image_folder, load_textures

dataset = load_image_folder(sys.argv[1]) if sys.argv[1:] else load_textures()
images = dataset.data
labels = dataset.target_names[dataset.target]
print(f"{len(images)} images in {len(set(labels))} classes. The first run compiles the kernels.")

# Hold out 25% of the images. The split is stratified, unless a class has only one image.
_, class_counts = np.unique(labels, return_counts=True)
can_stratify = class_counts.min() > 1
train_indices, test_indices = train_test_split(
    np.arange(len(images)), stratify=labels if can_stratify else None, random_state=0
)
model = make_image_classifier("fast", random_state=0)
model.fit(images[train_indices], labels[train_indices])

probabilities = model.predict_proba(images[test_indices])
is_correct = model.classes_[probabilities.argmax(axis=1)] == labels[test_indices]
is_confident = probabilities.max(axis=1) > 0.9
print(f"\nTest accuracy: {is_correct.mean():.1%}")
print(
    f"Confidence above 0.9: {is_confident.sum()} of {len(test_indices)} predictions, "
    f"of which {is_correct[is_confident].sum()} are correct"
)

print("\nView weights:")
for view, weight in model.view_weights_.items():
    print(f"  {view:<8} {weight:.2f}")

misclassified_rows = np.flatnonzero(model.cv_predictions_ != labels[train_indices])
print(f"\n{len(misclassified_rows)} training images are misclassified in cross-validation.")
for row in misclassified_rows[:5]:
    image_index = train_indices[row]
    name = images[image_index] if sys.argv[1:] else f"image {image_index}"
    print(f"  {name}: labelled {labels[image_index]}, predicted {model.cv_predictions_[row]}")
