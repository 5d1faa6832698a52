"""Image classification on HOG features: a linear SVM, and AdaBoost, which selects few features.

Usage: python hog_classifiers.py [directory with one subdirectory of images per class]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skbof import BoostedTreesClassifier, HOGTransformer, LinearSVM
from skbof.datasets import load_image_folder, read_image
from skbof.plot import plot_hog

if len(sys.argv) > 1:
    dataset = load_image_folder(sys.argv[1])
    images = dataset.data
    labels = dataset.target_names[dataset.target]
else:
    images = data.lfw_subset()
    labels = np.repeat(["face", "background"], 100)
X_train, X_test, y_train, y_test = train_test_split(images, labels, stratify=labels, random_state=0)

hog = HOGTransformer(resize=(64, 64), cells_per_block=(2, 2))
svm = make_pipeline(hog, LinearSVM(C=0.1, random_state=0)).fit(X_train, y_train)
print(f"SVM: {svm.score(X_test, y_test):.1%} accuracy")

# Each boosting round adds a decision stump: one threshold on one feature.
stumps = BoostedTreesClassifier(40, max_depth=1, random_state=0)
adaboost = make_pipeline(hog, stumps).fit(X_train, y_train)
print(f"AdaBoost: {adaboost.score(X_test, y_test):.1%} accuracy")
importances = adaboost[-1].feature_importances_
print(f"AdaBoost uses {np.count_nonzero(importances)} of {len(importances)} features")

image = read_image(images[0]) if len(sys.argv) > 1 else images[0]
label = labels[0]
figure, axes = plt.subplots(1, 4, figsize=(14, 3.9), layout="constrained")
axes[0].imshow(image, cmap="gray")
axes[0].set_title(f"Input image: {label}", parse_math=False)
axes[0].set_axis_off()
plot_hog(hog, image, show_image=False, ax=axes[1]).set_title("HOG features")
plot_hog(svm, label=label, ax=axes[2]).set_title("SVM weights (orange > 0 > blue)")
plot_hog(adaboost, ax=axes[3]).set_title("AdaBoost feature importances")
figure.savefig("hog_classifiers.png")
print("Saved hog_classifiers.png")
