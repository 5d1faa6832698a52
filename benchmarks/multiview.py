"""Benchmark regression, embeddings and unknown classes against ResNet-18, on one thread."""

import argparse
import csv
import functools
import pickle
import time
from pathlib import Path

import cv2
import numpy as np
from harness import get_cpu_description, measure_peak_memory
from image_sets import compute_ranks_within_classes, load_fashion_mnist, load_train_test_split
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler
from threadpoolctl import threadpool_limits

from skbof import ImageClassifier, ImageEmbedder, ImageRegressor
from skbof.datasets import read_image

DATASET_NAMES = "flowers9", "dtd10", "caltech25", "scene15", "eurosat"
# Of these sets, about 500 training images and 400 test images are used.
SUBSAMPLED_DATASET_NAMES = "scene15", "eurosat", "cifar10"
MODEL_NAMES = "fast", "accurate", "resnet"
PENALTIES = np.logspace(-2, 5, 15)
OPTIONS = {"random_state": 0, "n_jobs": 1}


@functools.cache
def extract_resnet_features(path):
    import resnet

    return resnet.extract_features([path], 1)[0]


def make_resnet_pipeline(*steps):
    extractor = FunctionTransformer(lambda paths: np.array([*map(extract_resnet_features, paths)]))
    return make_pipeline(extractor, *steps)


def load_split(data_directory, name):
    """Return X_train, y_train, X_test and y_test."""
    (X_train, y_train), (X_test, y_test) = load_train_test_split(data_directory, name)
    if name not in SUBSAMPLED_DATASET_NAMES:
        return X_train, y_train, X_test, y_test
    train = slice(None, None, len(y_train) // 500)
    test = slice(None, None, len(y_test) // 375)
    return X_train[train], y_train[train], X_test[test], y_test[test]


def print_row(label, values):
    cells = " | ".join(f"{100 * value:.1f}" for value in [*values, np.mean(values)])
    print(f"| {label} | {cells} |", flush=True)


def benchmark_regression(model_name, data_directory):
    with (data_directory / "elpv/labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    X = np.array([str(data_directory / "elpv" / row["file"]) for row in rows], object)
    y = np.array([float(row["defect_probability"]) for row in rows])
    is_test = np.array([row["split"] == "test" for row in rows])
    if model_name == "resnet":
        model = make_resnet_pipeline(StandardScaler(), RidgeCV(PENALTIES))
    else:
        model = ImageRegressor(model_name, **OPTIONS)
    score = model.fit(X[~is_test], y[~is_test]).score(X[is_test], y[is_test])
    print(f"{model_name}, elpv: R² = {score:.3f}", flush=True)


def benchmark_embedding(model_name, data_directory):
    results = []
    for name in DATASET_NAMES:
        X_train, y_train, X_test, y_test = load_split(data_directory, name)
        if model_name == "resnet":
            embedder = make_resnet_pipeline(PCA(256, random_state=0), Normalizer())
        else:
            embedder = ImageEmbedder(model_name, **OPTIONS)
        train = embedder.fit_transform(X_train)
        test = embedder.transform(X_test)
        clusters = KMeans(len(set(y_train)), n_init=10, random_state=0).fit(train).predict(test)
        results.append(
            {
                "5 nearest neighbours": KNeighborsClassifier()
                .fit(train, y_train)
                .score(test, y_test),
                "linear": RidgeClassifierCV(PENALTIES).fit(train, y_train).score(test, y_test),
                "k-means, adjusted Rand index": adjusted_rand_score(y_test, clusters),
            }
        )
    for metric_name in results[0]:
        print_row(f"{model_name} | {metric_name}", [result[metric_name] for result in results])


def compute_resnet_familiarity(X_train, y_train, X_test):
    """Return the largest ridge score, which is a better baseline than the largest probability."""
    model = make_resnet_pipeline(StandardScaler(), RidgeClassifierCV(PENALTIES))
    return model.fit(X_train, y_train).decision_function(X_test).max(axis=1)


def benchmark_unknown(model_name, data_directory):
    """Leave every third class out of training."""
    areas = []
    false_positive_rates = []
    for name in DATASET_NAMES:
        X_train, y_train, X_test, y_test = load_split(data_directory, name)
        unknown_classes = np.unique(y_train)[2::3]
        train = ~np.isin(y_train, unknown_classes)
        is_known = ~np.isin(y_test, unknown_classes)
        if model_name == "resnet":
            scores = compute_resnet_familiarity(X_train[train], y_train[train], X_test)
        else:
            model = ImageClassifier(model_name, **OPTIONS).fit(X_train[train], y_train[train])
            scores = model.score_samples(X_test)
        areas.append(roc_auc_score(is_known, scores))
        false_positive_rates.append(np.mean(scores[is_known] < 0.05))
    print_row(f"{model_name} | unknown classes, AUROC", areas)
    if model_name != "resnet":
        print_row(f"{model_name} | known images below 0.05", false_positive_rates)


def benchmark_confidence(model_name, data_directory):
    """Count the confident errors of a model of ten images per class of flowers9."""
    X_train, y_train, X_test, y_test = load_split(data_directory, "flowers9")
    train = compute_ranks_within_classes(y_train) < 10
    model = ImageClassifier(model_name, **OPTIONS).fit(X_train[train], y_train[train])
    images = [read_image(path) for path in X_test]
    test_sets = {
        "flowers": (images, y_test),
        "grey flowers": ([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images], y_test),
        "BGR flowers": ([image[..., ::-1] for image in images], y_test),
    }
    for name in "caltech25", "dtd10", "scene15":
        test_sets[name] = load_split(data_directory, name)[2][::2], None
    for name, (X, y) in test_sets.items():
        probabilities = model.predict_proba(X)
        confidence = probabilities.max(axis=1)
        is_correct = model.classes_[probabilities.argmax(axis=1)] == y
        confident_error_rate = np.mean(~is_correct & (confidence > 0.9))
        print(
            f"{model_name}, {name}: accuracy {is_correct.mean():.1%}, confidence "
            f"{confidence.mean():.1%}, wrong above 0.9: {confident_error_rate:.1%}",
            flush=True,
        )


def benchmark_copies(model_name, data_directory):
    """Compare the cross-validated and the test accuracy, with a copy of every training image."""
    augmentations = {
        "no": None,
        "flipped": np.fliplr,
        "shifted": lambda image: np.roll(image, max(len(image) // 32, 2), axis=(0, 1)),
        "recompressed": lambda image: cv2.imdecode(
            cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], cv2.IMREAD_UNCHANGED
        ),
    }
    for name in "cifar10", "dtd10":
        X_train, y_train, X_test, y_test = load_split(data_directory, name)
        train = compute_ranks_within_classes(y_train) < 10
        images = [read_image(path) for path in X_train[train]]
        for description, augment in augmentations.items():
            X = [*images, *map(augment, images)] if augment else images
            y = np.resize(y_train[train], len(X))
            model = ImageClassifier(model_name, **OPTIONS).fit(X, y)
            probabilities = model.predict_proba(X_test[::2])
            accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == y_test[::2])
            print(
                f"{model_name}, {name}, {description} copies: cross-validated "
                f"{np.mean(model.cv_predictions_ == y):.1%}, test {accuracy:.1%}, "
                f"confidence {probabilities.max(axis=1).mean():.1%}",
                flush=True,
            )


def benchmark_scaling(model_name, data_directory):
    images, _ = load_fashion_mnist("train")
    for image_count in 2000, 100_000:
        X = np.resize(images, (image_count, 28, 28))
        embedder = ImageEmbedder(model_name, **OPTIONS)
        start = time.process_time()
        _, megabytes = measure_peak_memory(functools.partial(embedder.fit, X))
        print(
            f"{model_name}, ImageEmbedder.fit on {image_count:,} images: "
            f"{time.process_time() - start:.0f} s, {megabytes:.0f} MB of memory, "
            f"a model of {len(pickle.dumps(embedder)) / 1e6:.1f} MB",
            flush=True,
        )


PARTS = {
    "regression": benchmark_regression,
    "embedding": benchmark_embedding,
    "unknown": benchmark_unknown,
    "confidence": benchmark_confidence,
    "copies": benchmark_copies,
    "scaling": benchmark_scaling,
}
RESNET_PARTS = "regression", "embedding", "unknown"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="contains each dataset")
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=("fast", "resnet"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    print(get_cpu_description(), end="\n\n")
    print(f"| model | metric, % | {' | '.join(DATASET_NAMES)} | mean |")
    for part in arguments.parts:
        for model_name in arguments.models:
            if model_name != "resnet" or part in RESNET_PARTS:
                PARTS[part](model_name, arguments.data_directory)


if __name__ == "__main__":
    main()
