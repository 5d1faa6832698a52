"""Benchmark the fit time of LinearSVM and BoostedTreesClassifier, on one thread."""

import argparse
import functools
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import get_cpu_description, measure_seconds, print_header, print_row
from image_sets import FASHION_MNIST_DIRECTORY, load_fashion_mnist
from lightgbm import LGBMClassifier
from scipy.sparse import csr_matrix, issparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from skbof import (
    BoFEncoder,
    BoostedTreesClassifier,
    FisherEncoder,
    HOGTransformer,
    LinearSVM,
    SIFTExtractor,
)
from skbof.datasets import load_image_folder, read_image

FINE_HOG_PARAMETERS = {"pixels_per_cell": (4, 4), "cells_per_block": (2, 2)}
MAX_GRAM_SAMPLES = 10_000
MAX_REPEAT_SECONDS = 1.5
MAX_OBJECTIVE_RATIO = 1.01
MAX_ACCURACY_LOSS = 0.01


class SVMProblem(NamedTuple):
    """With a ``class_stride``, LinearSVC fits a subset of classes, and its time is extrapolated."""

    name: str
    X: np.ndarray | csr_matrix
    y: np.ndarray
    parameters: dict
    class_stride: int | None = None


def measure_min_seconds(function):
    """Return the minimum time of three calls, or that of the first if it is slow."""
    first_seconds = measure_seconds(function)
    if first_seconds >= MAX_REPEAT_SECONDS:
        return first_seconds
    return min(first_seconds, *(measure_seconds(function) for _ in range(2)))


def make_car_features(data_directory):
    """Return HOG features and labels for 2,000 positive and 3,000 negative windows of UIUC Cars.

    Each window is a training image with a random translation and horizontal flip.
    """
    rng = np.random.default_rng(0)
    windows = []
    for prefix, window_count in ("pos", 2000), ("neg", 3000):
        paths = sorted(data_directory.glob(f"uiuc_cars/TrainImages/{prefix}*"))
        images = [read_image(path) for path in paths]
        for index, (top, left) in enumerate(rng.integers((4, 8), size=(window_count, 2))):
            window = images[index % len(images)][top : top + 37, left : left + 93]
            windows.append(window[:, :: rng.choice([-1, 1])])
    hog = HOGTransformer(resize=(80, 208), cells_per_block=(2, 2))
    return hog.fit_transform(windows), np.arange(5000) < 2000


def generate_wide_problems(data_directory, _):
    paths, y = load_image_folder(data_directory / "caltech25", return_X_y=True)
    train_mask = np.arange(len(y)) % 45 < 30
    X = HOGTransformer(resize=(128, 128)).fit_transform(np.array(paths)[train_mask])
    yield SVMProblem("Caltech, HOG", X, y[train_mask], {})
    yield SVMProblem("the same, `C=0.01`", X, y[train_mask], {"C": 0.01})
    X, y = make_car_features(data_directory)
    yield SVMProblem("UIUC cars, HOG, `C=0.01`", X, y, {"C": 0.01, "intercept_scaling": 10})


def generate_scene_problems(data_directory, _):
    paths, y = load_image_folder(data_directory / "scene15/train", return_X_y=True)
    descriptor_sets = SIFTExtractor(max_size=256).transform(paths)
    encoder = FisherEncoder(32, pca_components=64, pyramid=(1, 2), random_state=0)
    yield SVMProblem("15 Scenes, Fisher vectors", encoder.fit_transform(descriptor_sets), y, {})
    counts = BoFEncoder(400, random_state=0).fit_transform(descriptor_sets)
    yield SVMProblem("15 Scenes, raw counts", counts, y, {})
    counts = BoFEncoder(1000, pyramid=(1, 2, 4), random_state=0).fit_transform(descriptor_sets)
    tf_idf = TfidfTransformer().fit_transform(csr_matrix(counts))
    yield SVMProblem("15 Scenes, sparse tf-idf", tf_idf, y, {})


def generate_square_problems(_, fashion_directory):
    images, y = load_fashion_mnist("train", 5000, fashion_directory)
    X = HOGTransformer(resize=(52, 52), **FINE_HOG_PARAMETERS).fit_transform(images)
    yield SVMProblem("Fashion-MNIST, HOG", X, y % 2, {})
    yield SVMProblem("the same", X, y, {})
    brightness_ranks = images.sum(axis=(1, 2)).argsort().argsort()
    subclasses = 10 * y + brightness_ranks * 10 // len(y)
    yield SVMProblem("the same, each class split by brightness", X, subclasses, {}, class_stride=25)


def generate_tall_problems(_, fashion_directory):
    images, y = load_fashion_mnist("train", 50_000, fashion_directory)
    X = HOGTransformer(**FINE_HOG_PARAMETERS).fit_transform(images)
    yield SVMProblem("Fashion-MNIST, HOG", X, y, {}, class_stride=4)
    yield SVMProblem("the same, `C=0.01`", X, y, {"C": 0.01}, class_stride=4)
    pixels = images[:10_000].reshape(-1, 784).astype(np.float32)
    yield SVMProblem("Fashion-MNIST, raw pixels", pixels, y[:10_000] % 2, {})


def compute_objectives(model, X, y):
    """Return the primal objective (L2 penalty and squared hinge loss) of each binary problem."""
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    losses = np.maximum(1 - signs * model.decision_function(X).reshape(signs.shape), 0) ** 2
    penalties = (model.coef_**2).sum(axis=1) + (model.intercept_ / model.intercept_scaling) ** 2
    return penalties / 2 + model.C * losses.sum(axis=0)


def fit_precomputed_svc(X, y, C):
    gram = X @ X.T
    SVC(C=C, kernel="precomputed").fit(gram.toarray() if issparse(gram) else gram, y)


def benchmark_svm(problem):
    """Print a table row, and return whether the objective is within MAX_OBJECTIVE_RATIO."""
    name, X, y, parameters, class_stride = problem
    svm = LinearSVM(random_state=0, n_jobs=1, **parameters)
    baseline = LinearSVC(random_state=0, **parameters)
    svm.fit(X, y)  # Warm-up, for JIT compilation.
    skbof_seconds = measure_min_seconds(lambda: svm.fit(X, y))
    objectives = compute_objectives(svm, X, y)

    baseline_seconds = 0
    baseline_objective = 0
    targets = [y == label for label in svm.classes_[::class_stride]] if class_stride else [y]
    for target in targets:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            baseline_seconds += measure_min_seconds(functools.partial(baseline.fit, X, target))
        baseline_objective += compute_objectives(baseline, X, target).sum()
    baseline_seconds *= len(objectives) / len(objectives[::class_stride])
    objective_ratio = objectives[::class_stride].sum() / baseline_objective

    gram_speedup = ""
    if X.shape[0] <= MAX_GRAM_SAMPLES and not name.endswith("pixels"):
        gram_seconds = measure_min_seconds(lambda: fit_precomputed_svc(X, y, svm.C))
        gram_speedup = f"{gram_seconds / skbof_seconds:.1f}×"
    print_row(
        name,
        "{:,} × {:,}".format(*X.shape),
        len(svm.classes_),
        f"{skbof_seconds:.2g} s",
        f"{baseline_seconds / skbof_seconds:.1f}×" + (" †" if class_stride else ""),
        gram_speedup,
        f"{objective_ratio:.4f}",
    )
    return objective_ratio <= MAX_OBJECTIVE_RATIO


def benchmark_trees(name, X, y, X_test, y_test):
    """Print a table row, and return whether accuracy is within MAX_ACCURACY_LOSS of LightGBM's."""
    common_parameters = {"max_depth": 3, "random_state": 0}
    skbof_model = BoostedTreesClassifier(
        400, max_features=1 / 16, calibrate=False, n_jobs=1, **common_parameters
    )
    lightgbm_model = LGBMClassifier(
        n_estimators=400,
        num_leaves=8,
        max_bin=63,
        colsample_bytree=1 / 16,
        force_col_wise=True,
        n_jobs=1,
        verbose=-1,
        **common_parameters,
    )
    sklearn_model = HistGradientBoostingClassifier(
        max_iter=400, max_bins=63, max_features=1 / 16, early_stopping=False, **common_parameters
    )

    def evaluate_model(model):
        seconds = measure_min_seconds(functools.partial(model.fit, X, y))
        return seconds, np.mean(model.predict(X_test) == y_test)

    skbof_model.fit(X[:300], y[:300])  # Warm-up, for JIT compilation.
    skbof_seconds, skbof_accuracy = evaluate_model(skbof_model)
    lightgbm_seconds, lightgbm_accuracy = evaluate_model(lightgbm_model)
    n_classes = len(set(y))
    sklearn_cell = ""
    if n_classes == 2:
        sklearn_seconds, sklearn_accuracy = evaluate_model(sklearn_model)
        sklearn_cell = f"{sklearn_seconds / skbof_seconds:.1f}×, {sklearn_accuracy:.1%}"
    print_row(
        name,
        "{:,} × {:,}".format(*X.shape),
        n_classes,
        f"{skbof_seconds:.2g} s, {skbof_accuracy:.1%}",
        f"{lightgbm_seconds / skbof_seconds:.1f}×, {lightgbm_accuracy:.1%}",
        sklearn_cell,
    )
    return skbof_accuracy >= lightgbm_accuracy - MAX_ACCURACY_LOSS


def generate_tree_problems(data_directory, fashion_directory):
    """Yield the arguments of benchmark_trees."""
    images, y = load_fashion_mnist("train", 34_000, fashion_directory)
    X = HOGTransformer(**FINE_HOG_PARAMETERS).fit_transform(images)
    is_shirt = np.isin(y, [0, 6])
    yield "Fashion-MNIST, shirts", X[:24_000], is_shirt[:24_000], X[24_000:], is_shirt[24_000:]
    yield "Fashion-MNIST", X[:5000], y[:5000], X[24_000:], y[24_000:]
    hog = HOGTransformer(resize=(64, 64), cells_per_block=(2, 2))
    train_paths, y_train = load_image_folder(data_directory / "scene15/train", return_X_y=True)
    test_paths, y_test = load_image_folder(data_directory / "scene15/test", return_X_y=True)
    yield "15 Scenes", hog.fit_transform(train_paths), y_train, hog.transform(test_paths), y_test


SVM_PROBLEM_GENERATORS = {
    "wide": generate_wide_problems,
    "scenes": generate_scene_problems,
    "square": generate_square_problems,
    "tall": generate_tall_problems,
}


def main():
    steps = [*SVM_PROBLEM_GENERATORS, "trees"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory", type=Path, help="contains caltech25, scene15 and uiuc_cars"
    )
    parser.add_argument("--fashion", type=Path, default=FASHION_MNIST_DIRECTORY)
    parser.add_argument("--steps", nargs="+", choices=steps, default=steps)
    arguments = parser.parse_args()
    directories = arguments.data_directory, arguments.fashion
    check_results = []
    print(get_cpu_description())
    if svm_steps := [step for step in arguments.steps if step in SVM_PROBLEM_GENERATORS]:
        print_header(
            "data", "shape", "classes", "`LinearSVM`", "`LinearSVC`", "Gram + `SVC`", "objective"
        )
        for step in svm_steps:
            check_results += map(benchmark_svm, SVM_PROBLEM_GENERATORS[step](*directories))
    if "trees" in arguments.steps:
        print_header("HOG of", "shape", "classes", "skbof", "LightGBM", "scikit-learn")
        for problem in generate_tree_problems(*directories):
            check_results.append(benchmark_trees(*problem))
    if not all(check_results):
        sys.exit(
            f"An objective exceeds {MAX_OBJECTIVE_RATIO} times LinearSVC's, or an accuracy is more "
            f"than {MAX_ACCURACY_LOSS} below LightGBM's."
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
