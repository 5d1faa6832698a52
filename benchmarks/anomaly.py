"""AnomalyDetector's accuracy, speed and size, beside PatchCore on ResNet-18. It prints Markdown.

    python benchmarks/anomaly.py DATA [--parts accuracy few speed scale]

DATA/mvtec holds categories of MVTec AD, in its layout. "accuracy" and "speed" need the packages
that resnet.py lists.
"""

import argparse
import pickle
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from harness import (
    get_cpu_description,
    measure_peak_memory,
    measure_seconds,
    print_header,
    print_row,
)
from scipy.ndimage import uniform_filter
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from skbof import AnomalyDetector
from skbof.datasets import list_images

FEW_IMAGE_COUNT = 20
TIMED_IMAGE_COUNT = 20
PIXEL_STEP = 3  # Pixel AUROC is computed on a grid with this spacing.


class PatchCore:
    """PatchCore (Roth et al., 2022): the distance from each patch to a coreset of normal patches.

    The patches are ResNet-18's second and third stages, averaged over 3 × 3 cells. An image's score
    is the largest distance, without the paper's reweighting.
    """

    BANK_SIZE = 15_680  # A tenth of the patches of 200 images.
    CORESET_FRACTION = 0.1
    PROJECTION_SIZE = 32  # The coreset is selected in a random projection.

    def __init__(self):
        import resnet

        self.preprocess_image = resnet.preprocess_image
        self.session = resnet.create_inference_session(1, ("layer2", "layer3"))

    def extract_patches(self, path):
        feature_maps = self.session.run(None, {"x": self.preprocess_image(str(path))[None]})
        fine, coarse = (
            uniform_filter(feature_map[0], (1, 3, 3), mode="constant").transpose(1, 2, 0)
            for feature_map in feature_maps
        )
        upsampled = coarse.repeat(2, axis=0).repeat(2, axis=1)
        return np.concatenate([fine, upsampled], axis=2).reshape(28 * 28, -1)

    def set_bank(self, bank):
        self.bank = bank
        self.half_norms = np.vecdot(bank, bank) / 2
        return self

    def fit(self, paths):
        """Select the coreset by greedy farthest-point sampling."""
        patches = np.vstack([self.extract_patches(path) for path in paths])
        rng = np.random.default_rng(0)
        points = patches @ rng.standard_normal((patches.shape[1], self.PROJECTION_SIZE), np.float32)
        half_norms = np.vecdot(points, points) / 2
        distances = np.full(len(points), np.inf, np.float32)
        indices = [0]
        for _ in range(round(self.CORESET_FRACTION * len(points)) - 1):
            last = indices[-1]
            np.minimum(
                distances, half_norms + half_norms[last] - points @ points[last], out=distances
            )
            indices.append(distances.argmax())
        return self.set_bank(patches[indices])

    def compute_distances(self, path):
        patches = self.extract_patches(path)
        similarities = patches @ self.bank.T
        similarities -= self.half_norms
        squares = np.vecdot(patches, patches) - 2 * similarities.max(axis=1)
        return np.sqrt(squares.clip(0)).reshape(28, 28)


def list_category(directory):
    return list_images(directory / "train" / "good"), list_images(directory / "test")


def read_gt_mask(directory, path, shape):
    path = Path(path)
    if path.parent.name == "good":
        return np.zeros(shape, bool)
    mask_path = directory / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
    return cv2.imread(mask_path, cv2.IMREAD_GRAYSCALE) > 127


def get_defect_labels(paths):
    return np.array([Path(path).parent.name != "good" for path in paths])


def compute_aurocs(directory, paths, scores, maps):
    """Return the image AUROC and the pixel AUROC, in percent."""
    grid = np.s_[::PIXEL_STEP, ::PIXEL_STEP]
    gt_pixels = [
        read_gt_mask(directory, path, anomaly_map.shape)[grid].ravel()
        for path, anomaly_map in zip(paths, maps, strict=True)
    ]
    pixels = np.concatenate([anomaly_map[grid].ravel() for anomaly_map in maps])
    image_auroc = roc_auc_score(get_defect_labels(paths), scores)
    return 100 * image_auroc, 100 * roc_auc_score(np.concatenate(gt_pixels), pixels)


def evaluate_detector(directory, image_count=None):
    """Return the two AUROCs, and the predictions for the good and the defective images."""
    train_paths, test_paths = list_category(directory)
    detector = AnomalyDetector(random_state=0).fit(train_paths[:image_count])
    maps = detector.compute_anomaly_maps(test_paths)
    scores = np.array([anomaly_map.max() for anomaly_map in maps])
    is_defective = get_defect_labels(test_paths)
    aurocs = compute_aurocs(directory, test_paths, scores, maps)
    return aurocs, scores[~is_defective] > 1, scores[is_defective] > 1


def evaluate_patchcore(directory):
    train_paths, test_paths = list_category(directory)
    model = PatchCore().fit(train_paths)
    distances = [model.compute_distances(path) for path in test_paths]
    size = cv2.imread(test_paths[0]).shape[1::-1]
    sigma = 4 * size[0] / 224
    maps = [cv2.GaussianBlur(cv2.resize(grid, size), (0, 0), sigma) for grid in distances]
    return compute_aurocs(directory, test_paths, np.max(distances, axis=(1, 2)), maps)


def print_accuracy(directories, image_count=None):
    """Print the AUROCs and the fractions flagged. With all training images, add PatchCore's."""
    headings = ["image AUROC", "pixel AUROC"]
    if image_count is None:
        headings += ["PatchCore, image", "PatchCore, pixel"]
    print_header(f"{image_count or 'all'} images", *headings, "good flagged", "defective flagged")

    def print_results(name, aurocs, *predictions):
        counts = [f"{is_flagged.sum()} of {len(is_flagged)}" for is_flagged in predictions]
        print_row(name, *(f"{auroc:.1f}" for auroc in aurocs), *counts)

    results = []
    for directory in directories:
        aurocs, *predictions = evaluate_detector(directory, image_count)
        if image_count is None:
            aurocs += evaluate_patchcore(directory)
        results.append((aurocs, *predictions))
        print_results(directory.name, *results[-1])
    aurocs, *predictions = zip(*results, strict=True)
    print_results("all", np.mean(aurocs, axis=0), *map(np.concatenate, predictions))


def print_speed(directories):
    """Print the median time from one file to its score, on one thread."""
    print_header("one image", "skbof", "PatchCore", "ratio", "model")
    patchcore = PatchCore()
    for directory in directories:
        train_paths, test_paths = list_category(directory)
        detector = AnomalyDetector(random_state=0).fit(train_paths).set_params(n_jobs=1)
        patches = np.vstack([patchcore.extract_patches(path) for path in train_paths[:20]])
        patchcore.set_bank(patches[: PatchCore.BANK_SIZE])
        paths = test_paths[:: len(test_paths) // TIMED_IMAGE_COUNT]
        with threadpool_limits(1):
            seconds = np.median([measure_seconds(detector.predict, [path]) for path in paths])
            baseline = np.median([measure_seconds(patchcore.compute_distances, p) for p in paths])
        times = [f"{1000 * value:.0f} ms" for value in (seconds, baseline)]
        megabytes = len(pickle.dumps(detector)) / 1e6
        print_row(directory.name, *times, f"{seconds / baseline:.2f}", f"{megabytes:.1f} MB")


def print_scaling(directory, image_counts):
    """Print the cost of ``fit``. Images beyond those of the category are repeats."""
    print_header(f"fit on {directory.name}", "time", "peak memory", "model")
    train_paths, _ = list_category(directory)
    detector = AnomalyDetector(random_state=0).fit(train_paths[:FEW_IMAGE_COUNT])  # JIT warm-up.
    for image_count in image_counts:
        paths = np.resize(train_paths, image_count).tolist()
        seconds, megabytes = measure_peak_memory(partial(measure_seconds, detector.fit, paths))
        size = len(pickle.dumps(detector)) / 1e6
        print_row(f"{image_count:,}", f"{seconds:.1f} s", f"{megabytes:.0f} MB", f"{size:.1f} MB")


def main():
    parts = "accuracy", "few", "speed", "scale"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--image-counts", nargs="+", type=int, default=[200, 10_000])
    arguments = parser.parse_args()
    directories = sorted(path for path in (arguments.data / "mvtec").iterdir() if path.is_dir())
    warnings.filterwarnings("ignore", "false_positive_rate")
    cv2.setNumThreads(1)
    print(get_cpu_description())
    if "accuracy" in arguments.parts:
        print_accuracy(directories)
    if "few" in arguments.parts:
        print_accuracy(directories, FEW_IMAGE_COUNT)
    if "speed" in arguments.parts:
        print_speed(directories)
    if "scale" in arguments.parts:
        print_scaling(directories[0], arguments.image_counts)


if __name__ == "__main__":
    main()
