"""Validation curve of accuracy against codebook size, with descriptors extracted only once.

Usage: python codebook_size.py [directory with one subdirectory of images per class]
"""

import sys

import matplotlib.pyplot as plt
from sklearn.model_selection import StratifiedKFold, validation_curve
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, MultinomialLogNB, SIFTExtractor
from skbof.datasets import load_image_folder, load_textures

dataset = load_image_folder(sys.argv[1]) if len(sys.argv) > 1 else load_textures()

# SIFT is stateless, so it can run before cross-validation. The codebook is fitted, so it must be
# part of the cross-validated pipeline to prevent leakage from the validation folds.
descriptors = SIFTExtractor(max_size=256).transform(dataset.data)
codebook_sizes = [4, 16, 64, 256, 1024]
train_scores, validation_scores = validation_curve(
    make_pipeline(BoFEncoder(algorithm="approximate", random_state=0), MultinomialLogNB()),
    descriptors,
    dataset.target,
    param_name="bofencoder__n_words",
    param_range=codebook_sizes,
    cv=StratifiedKFold(3, shuffle=True, random_state=0),
)
for n_words, scores in zip(codebook_sizes, validation_scores, strict=True):
    print(f"{n_words:4} words: {scores.mean():.1%} accuracy")

figure, ax = plt.subplots(layout="constrained")
for name, scores in ("training", train_scores), ("validation", validation_scores):
    ax.plot(codebook_sizes, scores.mean(axis=1), "o-", label=name)
    ax.fill_between(codebook_sizes, scores.min(axis=1), scores.max(axis=1), alpha=0.2)
ax.set(xscale="log", xlabel="codebook size (n_words)", ylabel="accuracy")
ax.set_title("Naive Bayes: mean and range of three folds")
ax.set_xticks(codebook_sizes, codebook_sizes)
ax.minorticks_off()
ax.legend()
figure.savefig("codebook_size.png")
print("Saved codebook_size.png")
