"""Benchmarks of vector quantization, codebook learning, encoding and classification."""

import functools

import cv2
import faiss
import numpy as np
import vlfeat
from harness import Benchmark, measure_seconds
from scipy.sparse import csr_matrix
from scipy.spatial.distance import pdist, squareform
from skimage import feature
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

from cases.common import (
    DENSE_SIFT_PARAMETERS,
    compare_by_cosine,
    compare_with_tolerance,
    extract_shuffled_descriptors,
    load_scene15,
)
from skbof import BoFEncoder, DescriptorSets, FisherEncoder, MultinomialLogNB, SIFTExtractor
from skbof.metrics import intersection_kernel

MIN_RECALL = 0.88

faiss.omp_set_num_threads(1)


def make_nearest_word_benchmark(name, X, codebook):
    encoder = BoFEncoder(len(codebook), codebook=codebook, n_jobs=1).fit(None)
    X_float = X.astype(np.float32)
    half_squared_norms = (codebook**2).sum(axis=1) / 2
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(codebook)
    chunks = np.array_split(X_float, max(len(X) * len(codebook) // 2**18, 1))
    baselines = {
        "faiss": lambda: index.search(X_float, 1)[1][:, 0],
        "scikit-learn": lambda: pairwise_distances_argmin(X_float, codebook),
        "NumPy": lambda: np.concatenate(
            [(half_squared_norms - chunk @ codebook.T).argmin(1) for chunk in chunks]
        ),
    }
    descriptor_sets = DescriptorSets.from_arrays([X])
    return Benchmark(
        name, lambda: encoder.words(descriptor_sets)[0], baselines, compare_with_tolerance
    )


def make_approximate_benchmark(X, X_test, n_words):
    """Compare with faiss's fastest IVF index that reaches `MIN_RECALL` on the same codebook."""
    encoder = BoFEncoder(n_words, algorithm="approximate", random_state=0, n_jobs=1).fit([X])
    codebook = encoder.codebook_
    descriptor_sets = DescriptorSets.from_arrays([X_test])
    X_float = X_test.astype(np.float32)
    exact_distances = faiss.knn(X_float, codebook, 1)[0][:, 0]

    def compute_recall(words):
        return np.mean(np.square(X_float - codebook[words]).sum(axis=1) <= exact_distances + 0.5)

    def search_index(index):
        return index.search(X_float, 1)[1][:, 0]

    indexes = []
    for n_lists in 64, 128, 256:
        index = faiss.index_factory(X.shape[1], f"IVF{n_lists},Flat")
        index.cp.min_points_per_centroid = 1
        index.train(codebook)
        index.add(codebook)
        while compute_recall(search_index(index)) < MIN_RECALL:
            index.nprobe += 1
        indexes.append(index)
    fastest_index = min(indexes, key=lambda index: measure_seconds(search_index, index))

    def compare_recall(skbof_words, baseline_words):
        recall = compute_recall(skbof_words)
        return recall >= MIN_RECALL, f"recall {recall:.3f} and {compute_recall(baseline_words):.3f}"

    return Benchmark(
        f"approximate nearest word, {n_words} words",
        lambda: encoder.words(descriptor_sets)[0],
        {"faiss IVF": functools.partial(search_index, fastest_index)},
        compare_recall,
    )


def generate_nearest_word_benchmarks(data_directory):
    X = extract_shuffled_descriptors(data_directory)
    for n_words, n_descriptors in (64, 200_000), (1024, 50_000), (16_384, 5_000):
        name = f"nearest word, {n_words} words"
        yield make_nearest_word_benchmark(name, X[:n_descriptors], X[-n_words:].astype(np.float32))
    X_sqrt = np.sqrt(X[:50_000], dtype=np.float32)
    yield make_nearest_word_benchmark("nearest word, 1024 words, float32", X_sqrt, X_sqrt[-1024:])
    codebook = BoFEncoder(1024, random_state=0).fit([X[50_000:]]).codebook_
    yield make_nearest_word_benchmark("nearest word, 1024 k-means words", X[:50_000], codebook)
    noise = np.random.default_rng(0).integers(0, 256, (20_000, 128), np.uint8)
    codebook = noise[-1024:].astype(np.float32)
    yield make_nearest_word_benchmark("nearest word, 1024 words, uniform noise", noise, codebook)
    yield make_approximate_benchmark(X[50_000:], X[:50_000], 4096)


def make_codebook_benchmark(name, X, n_words):
    X_float = X.astype(np.float32)
    descriptor_sets = DescriptorSets.from_arrays([X])
    # Subsample to 256 descriptors per word, as faiss does.
    encoder = BoFEncoder(n_words, max_descriptors=256 * n_words, random_state=0, n_jobs=1)

    def run_skbof():
        return encoder.fit(descriptor_sets).codebook_

    def run_faiss():
        kmeans = faiss.Kmeans(X.shape[1], n_words, niter=20, min_points_per_centroid=1)
        kmeans.train(X_float)
        return kmeans.centroids

    def compute_inertia(codebook):
        squared_distances, _ = faiss.knn(X_float, codebook, 1)
        return squared_distances.sum(dtype=float)

    def compare_inertia(skbof_codebook, baseline_codebook):
        ratio = compute_inertia(skbof_codebook) / compute_inertia(baseline_codebook)
        return ratio < 1.005, f"inertia {ratio - 1:+.2%}"

    return Benchmark(name, run_skbof, {"faiss": run_faiss}, compare_inertia)


def generate_codebook_benchmarks(data_directory):
    X = extract_shuffled_descriptors(data_directory)[:100_000]
    for n_words in 64, 1024, 16_384:
        yield make_codebook_benchmark(f"codebook, 100,000 × {n_words}", X, n_words)
    X_sqrt = np.sqrt(X, dtype=np.float32)
    yield make_codebook_benchmark("codebook, 100,000 × 256, float32", X_sqrt, 256)


def generate_grid_search_benchmarks(data_directory):
    paths, y = load_scene15(data_directory)
    codebook_sizes = [128, 512, 1024]
    cv = StratifiedKFold(3)

    def run_skbof():
        descriptor_sets = SIFTExtractor(**DENSE_SIFT_PARAMETERS).transform(paths)
        pipeline = make_pipeline(BoFEncoder(random_state=0, n_jobs=1), MultinomialLogNB())
        search = GridSearchCV(pipeline, {"bofencoder__n_words": codebook_sizes}, cv=cv, refit=False)
        return search.fit(descriptor_sets, y).best_score_

    def run_baseline():
        images = (cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths)
        descriptor_arrays = vlfeat.extract_dense_sift(images, 32, 8)
        descriptors = np.vstack(descriptor_arrays)
        descriptor_counts = [len(array) for array in descriptor_arrays]
        image_indices = np.repeat(np.arange(len(paths)), descriptor_counts)
        score_sums = np.zeros(len(codebook_sizes))
        for train_indices, test_indices in cv.split(paths, y):
            train_rows = np.flatnonzero(np.isin(image_indices, train_indices))
            sample = descriptors[np.random.default_rng(0).permutation(train_rows)[:100_000]]
            for size_index, n_words in enumerate(codebook_sizes):
                words = MiniBatchKMeans(n_words, random_state=0).fit(sample).predict(descriptors)
                counts = np.bincount(
                    image_indices * n_words + words, minlength=len(paths) * n_words
                )
                counts = counts.reshape(-1, n_words)
                classifier = MultinomialNB().fit(counts[train_indices], y[train_indices])
                score_sums[size_index] += classifier.score(counts[test_indices], y[test_indices])
        return score_sums.max() / cv.n_splits

    def compare_accuracy(skbof_accuracy, baseline_accuracy):
        summary = f"accuracy {skbof_accuracy:.1%} and {baseline_accuracy:.1%}"
        return skbof_accuracy > baseline_accuracy - 0.02, summary

    baselines = {"VLFeat, scikit-learn": run_baseline}
    yield Benchmark("grid search from 1,500 files", run_skbof, baselines, compare_accuracy)


def convert_to_gaussian_mixture(encoder):
    """Return a scikit-learn GaussianMixture with the parameters of a fitted FisherEncoder."""
    gmm = GaussianMixture(len(encoder.weights_), covariance_type="diag")
    gmm.weights_ = encoder.weights_
    gmm.means_ = encoder.means_
    gmm.covariances_ = encoder.variances_
    gmm.precisions_cholesky_ = encoder.variances_**-0.5
    return gmm


def generate_fisher_benchmarks(data_directory):
    X = extract_shuffled_descriptors(data_directory)[:30_000].astype(np.float32)
    X = PCA(64).fit_transform(X / 512)
    encoder = FisherEncoder(64, pca_components=None, random_state=0, n_jobs=1)
    baseline_gmm = GaussianMixture(64, covariance_type="diag", random_state=0)

    def compare_log_likelihood(fitted_encoder, fitted_gmm):
        difference = convert_to_gaussian_mixture(fitted_encoder).score(X) - fitted_gmm.score(X)
        return difference > -0.1, f"log-likelihood {difference:+.2f}"

    baselines = {"scikit-learn": lambda: baseline_gmm.fit(X)}
    yield Benchmark(
        "mixture, 30,000 × 64", lambda: encoder.fit([X]), baselines, compare_log_likelihood
    )

    descriptor_arrays = np.split(X, 15)
    gmm = convert_to_gaussian_mixture(encoder.fit([X]))

    def run_skbof():
        return encoder.transform(descriptor_arrays)

    def run_vlfeat():
        return [
            vlfeat.compute_fisher_vector(descriptors, gmm.weights_, gmm.means_, gmm.covariances_)
            for descriptors in descriptor_arrays
        ]

    def run_scikit_image():
        # Its vector starts with 64 weight gradients, and has negated variance gradients.
        vectors = [
            feature.fisher_vector(descriptors, gmm, improved=True)[64:]
            for descriptors in descriptor_arrays
        ]
        return np.array(vectors) * np.repeat(np.float32([1, -1]), 64 * 64)

    baselines = {"VLFeat": run_vlfeat, "scikit-image": run_scikit_image}
    yield Benchmark("Fisher vectors, 64 Gaussians", run_skbof, baselines, compare_by_cosine)


def fit_predict_classes(classifier_class, X, y):
    return classifier_class().fit(X, y).predict_log_proba(X).argmax(1)


def generate_classifier_benchmarks(data_directory):
    paths, y = load_scene15(data_directory)
    descriptor_sets = SIFTExtractor(**DENSE_SIFT_PARAMETERS).transform(paths)
    X = BoFEncoder(1024, pyramid=(1, 2), random_state=0).fit_transform(descriptor_sets)
    for matrix_format, counts in ("dense", X), ("sparse", csr_matrix(X)):
        yield Benchmark(
            f"naive Bayes, 1,500 × 5,120 {matrix_format}",
            functools.partial(fit_predict_classes, MultinomialLogNB, counts, y),
            {"scikit-learn": functools.partial(fit_predict_classes, MultinomialNB, counts, y)},
            compare_with_tolerance,
        )
    X = X[:500]
    row_sums = X.sum(axis=1, dtype=float)
    baselines = {
        "NumPy": lambda: [np.minimum(row, X).sum(axis=1) for row in X],
        "SciPy": lambda: (row_sums + row_sums[:, None] - squareform(pdist(X, "cityblock"))) / 2,
    }
    yield Benchmark(
        "intersection kernel, 500 × 5,120",
        lambda: intersection_kernel(X, n_jobs=1),
        baselines,
        compare_with_tolerance,
    )
