"""Benchmark the presets' accuracy, calibration and latency against ResNet-18, on one thread."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from harness import get_cpu_description, measure_peak_memory, measure_seconds
from image_sets import (
    DATASET_NAMES,
    compute_ranks_within_classes,
    load_fashion_mnist,
    load_train_test_split,
)
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits

from skbof import make_image_classifier
from skbof.datasets import load_image_folder, read_image

MODEL_NAMES = "fast", "accurate", "resnet"
DEFAULT_PARTS = "metrics", "latency"
PARTS = *DEFAULT_PARTS, "few-shot", "rotation", "lighting", "bands", "scaling"


def make_model(model_name, seed=0):
    if model_name == "resnet":
        import resnet

        return resnet.make_classifier(1)
    return make_image_classifier(model_name, random_state=seed, n_jobs=1)


def evaluate_model(model, train_set, test_set):
    """Fit ``model``, and return its test metrics by name. Each set is (images, labels)."""
    X_train, y_train = train_set
    X_test, y_test = test_set
    fit_seconds = measure_seconds(model.fit, X_train, y_train)
    start = time.perf_counter()
    probabilities = model.predict_proba(X_test)
    predict_seconds = time.perf_counter() - start
    y_pred = model.classes_[probabilities.argmax(axis=1)]
    confidence = probabilities.max(axis=1)
    is_correct = y_pred == y_test
    return {
        "accuracy, %": 100 * balanced_accuracy_score(y_test, y_pred),
        "confidence minus accuracy": 100 * (confidence.mean() - is_correct.mean()),
        "accuracy at confidence > 0.9, %": 100 * is_correct[confidence > 0.9].mean(),
        "predict, ms per image": 1000 * predict_seconds / len(y_test),
        "fit, ms per image": 1000 * fit_seconds / len(y_train),
    }


def print_row(model_name, metric_name, values):
    cells = " | ".join(f"{value:.1f}" for value in [*values, np.mean(values)])
    print(f"| {model_name} | {metric_name} | {cells} |", flush=True)


def benchmark_metrics(model_name, splits, seed):
    (X, y), _ = next(iter(splits.values()))
    make_model(model_name).fit(X[::10], y[::10])  # Warm-up, for JIT compilation.
    results = [evaluate_model(make_model(model_name, seed), *split) for split in splits.values()]
    for metric_name in results[0]:
        print_row(model_name, metric_name, [metrics[metric_name] for metrics in results])


def benchmark_latency(model_names, splits):
    """Interleave the models' predictions, so that background load affects them equally."""
    latencies = []
    for (X_train, y_train), (X_test, _) in splits.values():
        train_indices = np.concatenate(
            [np.flatnonzero(y_train == label)[:3] for label in np.unique(y_train)]
        )
        models = [
            make_model(name).fit(X_train[train_indices], y_train[train_indices])
            for name in model_names
        ]
        images = X_test[:: len(X_test) // 48]
        timings = [[measure_seconds(model.predict, images) for model in models] for _ in range(2)]
        latencies.append(1000 * np.min(timings, axis=0) / len(images))
    for model_name, values in zip(model_names, np.transpose(latencies), strict=True):
        print_row(model_name, "predict interleaved, ms per image", values)


def benchmark_few_shot(model_name, data_directory):
    """Train on 10 images per class, and on an imbalanced set where alternate classes keep 100."""
    (X, y), test_set = load_train_test_split(data_directory, "scene15")
    _, class_indices = np.unique(y, return_inverse=True)
    few_shot_mask = compute_ranks_within_classes(y) < 10
    imbalanced_mask = few_shot_mask | (class_indices % 2 == 0)
    for class_size, mask in ("10", few_shot_mask), ("100 or 10", imbalanced_mask):
        metrics = evaluate_model(make_model(model_name), (X[mask], y[mask]), test_set)
        accuracy = metrics["accuracy, %"]
        print(
            f"{model_name}, scene15 with {class_size} images per class: {accuracy:.1f}%", flush=True
        )


def benchmark_rotation(model_name, data_directory):
    train_set, (test_paths, y_test) = load_train_test_split(data_directory, "eurosat")
    model = make_model(model_name).fit(*train_set)
    images = np.array([read_image(path) for path in test_paths])
    upright_accuracy = model.score(images, y_test)
    rotated_accuracy = model.score(np.rot90(images, axes=(1, 2)), y_test)
    print(
        f"{model_name}, eurosat: {upright_accuracy:.1%} upright, "
        f"{rotated_accuracy:.1%} rotated by 90°",
        flush=True,
    )


def benchmark_lighting(model_name, data_directory):
    """Darken flowers9 by factors that say nothing of the class, and by factors that define it."""
    (train_paths, y_train), (test_paths, y_test) = load_train_test_split(data_directory, "flowers9")
    images = [read_image(path) for path in [*train_paths, *test_paths]]
    train = slice(len(y_train))
    test = slice(len(y_train), None)
    rng = np.random.default_rng(0)
    is_night = rng.random(len(images)) < 0.5
    cases = {
        "random exposure": (rng.uniform(0.2, 1, len(images)), np.append(y_train, y_test)),
        "day or night": (
            np.where(is_night, 0.25, 0.8) * rng.uniform(0.8, 1.2, len(images)),
            is_night,
        ),
    }
    for case_name, (gains, y) in cases.items():
        X = [(image * gain).astype(np.uint8) for image, gain in zip(images, gains, strict=True)]
        accuracy = make_model(model_name).fit(X[train], y[train]).score(X[test], y[test])
        print(f"{model_name}, flowers9 with {case_name}: {accuracy:.1%}", flush=True)


def benchmark_bands(model_name, data_directory):
    """Cross-validate on EuroSAT's 13 bands, and on its red, green and blue ones alone."""
    paths, y = load_image_folder(data_directory / "eurosat_ms", return_X_y=True)
    bands = np.array([read_image(path) for path in paths])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    for band_names, X in ("13 bands", bands), ("RGB", bands[..., [3, 2, 1]]):
        accuracy = cross_val_score(make_model(model_name), X, y, cv=folds).mean()
        print(f"{model_name}, eurosat_ms with {band_names}: {accuracy:.1%}", flush=True)


def benchmark_scaling(model_name, image_count):
    train_set = load_fashion_mnist("train", image_count)
    test_set = load_fashion_mnist("t10k")
    metrics, megabytes = measure_peak_memory(
        lambda: evaluate_model(make_model(model_name), train_set, test_set)
    )
    summary = "; ".join(f"{name}: {value:.1f}" for name, value in metrics.items())
    print(
        f"{model_name}, {image_count:,} of Fashion-MNIST: {summary}; {megabytes:.0f} MB", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory", type=Path, help="contains each dataset except Fashion-MNIST"
    )
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES)
    parser.add_argument("--sets", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=DEFAULT_PARTS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    threadpool_limits(1)
    print(get_cpu_description(), end="\n\n")
    if {"metrics", "latency"} & {*arguments.parts}:
        splits = {
            name: load_train_test_split(arguments.data_directory, name) for name in arguments.sets
        }
        print(f"| model | metric | {' | '.join(splits)} | mean |")
        print("| --- | --- |" + " ---: |" * (len(splits) + 1))
    if "metrics" in arguments.parts:
        for model_name in arguments.models:
            benchmark_metrics(model_name, splits, arguments.seed)
    if "latency" in arguments.parts:
        benchmark_latency(arguments.models, splits)
    preset_names = [name for name in arguments.models if name != "resnet"]
    for model_name in preset_names:
        if "few-shot" in arguments.parts:
            benchmark_few_shot(model_name, arguments.data_directory)
        if "rotation" in arguments.parts:
            benchmark_rotation(model_name, arguments.data_directory)
        if "lighting" in arguments.parts:
            benchmark_lighting(model_name, arguments.data_directory)
        if "bands" in arguments.parts:
            benchmark_bands(model_name, arguments.data_directory)
        if "scaling" in arguments.parts:
            for image_count in 15_000, 60_000:
                benchmark_scaling(model_name, image_count)


if __name__ == "__main__":
    main()
