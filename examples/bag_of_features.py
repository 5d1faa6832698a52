"""Image classification with a bag of visual words, step by step, by 1-NN and naive Bayes.

Usage: python bag_of_features.py [directory with one subdirectory of images per class]
"""

import sys

import matplotlib.pyplot as plt
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from skbof import BoFEncoder, MultinomialLogNB, SIFTExtractor
from skbof.datasets import load_image_folder, load_textures
from skbof.plot import plot_evidence, plot_keypoints, plot_words

dataset = load_image_folder(sys.argv[1]) if len(sys.argv) > 1 else load_textures()
labels = dataset.target_names[dataset.target]
X_train, X_test, y_train, y_test = train_test_split(
    dataset.data, labels, stratify=labels, random_state=0
)

# 1. Feature extraction: compute a 128-dimensional SIFT descriptor for each patch of a dense grid.
sift = SIFTExtractor(step=6, patch_sizes=(24,), max_size=256)
descriptors = sift.transform(X_train)
print(f"Training images: {descriptors}")

# 2. Codebook learning: cluster the descriptors with k-means. The centroids are the visual words.
encoder = BoFEncoder(200, random_state=0).fit(descriptors)
print(f"Codebook: {encoder.codebook_.shape}")

# 3. Encoding: assign each descriptor to its nearest word, and build a histogram for each image.
train_counts = encoder.transform(descriptors)
test_counts = encoder.transform(sift.transform(X_test))
print(f"First image: {len(descriptors[0])} descriptors, {train_counts[0].sum():.0f} words counted")

# 4. Classification. For L1-normalized histograms, minimizing the Manhattan distance maximizes the
# histogram intersection. Binarized naive Bayes uses only the presence of a word, not its count.
naive_bayes = MultinomialLogNB()
nearest_neighbor = KNeighborsClassifier(1, metric="manhattan", weights="distance")
classifiers = {
    "Nearest neighbour": make_pipeline(Normalizer("l1"), nearest_neighbor),
    "Binarized naive Bayes": MultinomialLogNB(
        smoothing="sample", evidence="presence", fit_prior=False
    ),
    "Multinomial naive Bayes": naive_bayes,
}
for name, classifier in classifiers.items():
    accuracy = classifier.fit(train_counts, y_train).score(test_counts, y_test)
    print(f"{name}: {accuracy:.1%} accuracy")

# 5. Visualize each step for one test image of the first class.
model = make_pipeline(sift, encoder, naive_bayes)
sample_index = y_test.argmin()
figure, axes = plt.subplots(2, 2, figsize=(9.5, 9), layout="constrained")
plot_keypoints(model, X_test[sample_index], ax=axes[0, 0])
axes[0, 0].set_title(f"Patches of a test image ({y_test[sample_index]}), by word", parse_math=False)
most_frequent_words = test_counts[sample_index].argsort()[::-1][:8]
plot_words(model, X_train, most_frequent_words, ax=axes[0, 1])
axes[0, 1].set_title("Most frequent words, as training patches")
axes[1, 0].bar(range(encoder.n_words), test_counts[sample_index], width=1)
axes[1, 0].set(title="Histogram of visual words", xlabel="word", ylabel="count")
axes[1, 0].locator_params(integer=True)
plot_evidence(model, X_test[sample_index], label=y_test[sample_index], ax=axes[1, 1])
figure.savefig("bag_of_features.png")
print("Saved bag_of_features.png")
