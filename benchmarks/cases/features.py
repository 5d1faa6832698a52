"""Benchmarks of feature extraction: HOG, dense SIFT and keypoint SIFT."""

import tempfile
from pathlib import Path

import cv2
import fasthog
import numpy as np
import vlfeat
from harness import Benchmark
from scipy.spatial.distance import cdist
from skimage import data, feature

from cases.common import (
    DENSE_SIFT_PARAMETERS,
    compare_by_cosine,
    compare_with_tolerance,
    compute_cosine_similarities,
    load_scene15,
    make_random_crops,
)
from skbof import HOGTransformer, SIFTExtractor


def make_hog_benchmark(
    name, X, baseline_names=("scikit-image", "OpenCV", "fasthog"), **hog_parameters
):
    """Return a HOG benchmark.

    OpenCV interpolates and Gaussian-weights its votes, and fasthog returns 9 values per block, so
    only scikit-image's output can be equal to skbof's.
    """
    hog = HOGTransformer(n_jobs=1, **hog_parameters).fit(X)
    images = np.reshape(X, (len(X), *hog.image_shape)) if hog.image_shape else X
    cell_shape = hog.pixels_per_cell
    block_shape = hog.cells_per_block
    cell_counts = np.floor_divide(hog.image_shape_, cell_shape)
    height, width = np.multiply(cell_counts, cell_shape).tolist()
    block_pixels = np.multiply(cell_shape, block_shape).tolist()
    opencv_hog = cv2.HOGDescriptor((width, height), block_pixels, cell_shape, cell_shape, 9)
    skimage_options = {
        "pixels_per_cell": cell_shape,
        "cells_per_block": block_shape,
        "channel_axis": -1 if np.ndim(images[0]) == 3 else None,
    }

    def preprocess_image(image):
        if isinstance(image, str):
            image = cv2.imread(image, cv2.IMREAD_ANYCOLOR)
        if hog.resize:
            image = cv2.resize(image, hog.resize, interpolation=cv2.INTER_AREA)
        return image

    def make_baseline(extract_features):
        return lambda: np.array([extract_features(preprocess_image(image)) for image in images])

    def compare_features(skbof_features, baseline_features):
        if baseline_features.ndim == 4:  # fasthog
            return True, "not comparable"
        if baseline_features.ndim == 2:  # scikit-image
            return compare_with_tolerance(skbof_features, baseline_features)
        # OpenCV orders blocks and cells by column.
        n_rows, n_columns, *_ = hog.feature_shape_
        blocks = baseline_features.reshape(-1, n_columns, n_rows, *block_shape, 9)
        reordered = blocks.transpose(0, 2, 1, 4, 3, 5).reshape(skbof_features.shape)
        return compare_by_cosine(skbof_features, reordered, 0.95 if hog.interpolate else 0.7)

    extractors = {
        "scikit-image": lambda image: feature.hog(image, **skimage_options),
        "OpenCV": lambda image: opencv_hog.compute(image[:height, :width])[None],
        "fasthog": lambda image: fasthog.hog(
            image.astype(float), cell_shape, block_shape, signed=False
        ),
    }
    baselines = {library: make_baseline(extractors[library]) for library in baseline_names}
    return Benchmark(name, lambda: hog.transform(X), baselines, compare_features)


def generate_hog_benchmarks(data_directory):
    small_blocks = {"cells_per_block": (2, 2)}
    opencv_only = ["OpenCV"]
    opencv_and_fasthog = ["OpenCV", "fasthog"]
    skimage_and_opencv = ["scikit-image", "OpenCV"]
    for side in 32, 128, 512:
        X = make_random_crops(side, side)
        prefix = f"HOG, {side}×{side}"
        yield make_hog_benchmark(f"{prefix}, 3×3 blocks", X)
        yield make_hog_benchmark(f"{prefix}, 2×2 blocks", X, opencv_and_fasthog, **small_blocks)
    for height, width in (128, 64), (512, 384):
        X = make_random_crops(height, width)
        prefix = f"HOG, {height}×{width}"
        yield make_hog_benchmark(f"{prefix}, 3×3 blocks", X, opencv_and_fasthog)
        yield make_hog_benchmark(f"{prefix}, 2×2 blocks", X, opencv_and_fasthog, **small_blocks)
    X = make_random_crops(128, 64)
    yield make_hog_benchmark(
        "HOG, interpolated, 128×64", X, opencv_only, interpolate=True, **small_blocks
    )
    X = make_random_crops(198, 281, color=True)
    yield make_hog_benchmark("HOG, colour 198×281", X, skimage_and_opencv)
    X = make_random_crops(198, 281)
    yield make_hog_benchmark("HOG, float64 198×281", X / 255, ["scikit-image"])
    yield make_hog_benchmark(
        "HOG, 5×5 cells, 198×281", X, skimage_and_opencv, pixels_per_cell=(5, 5)
    )
    X = make_random_crops(128, 64)[:1]
    yield make_hog_benchmark("HOG, one 128×64 image a call", X, opencv_only, **small_blocks)
    X = make_random_crops(3000, 4000, color=True)
    yield make_hog_benchmark("HOG, 12 megapixels", X, opencv_only, **small_blocks)
    X = make_random_crops(28, 28, total_pixels=70_000 * 28 * 28).reshape(70_000, -1)
    mnist_parameters = {"image_shape": (28, 28), "pixels_per_cell": (7, 7), **small_blocks}
    yield make_hog_benchmark("HOG, 70,000 rows of 28×28", X, opencv_only, **mnist_parameters)
    paths, _ = load_scene15(data_directory)
    X = list(paths[::5])
    yield make_hog_benchmark(
        "HOG, JPEG files to 128×128", X, opencv_only, resize=(128, 128), **small_blocks
    )


def make_dense_sift_benchmark(description, X, patch_size=32, step=8, max_size=None):
    overrides = {"patch_sizes": (patch_size,), "step": step, "max_size": max_size}
    sift = SIFTExtractor(**DENSE_SIFT_PARAMETERS | overrides)

    def preprocess_image(image):
        if isinstance(image, str):
            image = cv2.imread(image, cv2.IMREAD_GRAYSCALE)
        if image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        scale = max_size / max(image.shape) if max_size else 1
        if scale < 1:
            image = cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA)
        return image

    def run_vlfeat():
        return vlfeat.extract_dense_sift(map(preprocess_image, X), patch_size, step)

    def compare_descriptors(descriptor_sets, vlfeat_descriptors):
        # VLFeat's orientation bins have the opposite direction of rotation.
        histograms = np.vstack(vlfeat_descriptors).reshape(-1, 16, 8)
        reordered = histograms[..., -np.arange(8)].reshape(-1, 128)
        return compare_by_cosine(descriptor_sets.descriptors, reordered)

    name = f"dense SIFT, {description}"
    return Benchmark(name, lambda: sift.transform(X), {"VLFeat": run_vlfeat}, compare_descriptors)


def generate_dense_sift_benchmarks(data_directory):
    X = make_random_crops(256, 256)
    scene_paths, _ = load_scene15(data_directory)
    paths = list(scene_paths[::15])
    for patch_size, step in (32, 8), (16, 4), (32, 5):
        yield make_dense_sift_benchmark(f"patch {patch_size}, step {step}", X, patch_size, step)
    yield make_dense_sift_benchmark("28×28, patch 12, step 4", make_random_crops(28, 28), 12, 4)
    yield make_dense_sift_benchmark("one image a call", X[:1])
    shuffled_paths = np.random.default_rng(0).permutation(paths)
    mixed_size_images = [cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in shuffled_paths]
    for patch_size, step in (32, 8), (16, 4), (24, 3):
        description = f"mixed sizes, patch {patch_size}, step {step}"
        yield make_dense_sift_benchmark(description, mixed_size_images, patch_size, step)
    yield make_dense_sift_benchmark("JPEG files", paths)
    X = make_random_crops(3000, 4000, color=True)
    yield make_dense_sift_benchmark("12 megapixels to 1,024 pixels", X, max_size=1024)


def compare_keypoints(descriptor_sets, opencv_results):
    """Check the fraction of OpenCV's keypoints in the first image that skbof finds within 1 px."""
    opencv_keypoints, _ = opencv_results[0]
    opencv_xy = cv2.KeyPoint.convert(opencv_keypoints) - 0.25
    distances = cdist(opencv_xy, descriptor_sets[:1].keypoints[:, :2])
    recall = (distances.min(axis=1) < 1).mean()
    return recall > 0.8, f"finds {recall:.0%} of its keypoints"


def generate_keypoint_benchmarks(data_directory):
    sift = SIFTExtractor(sampling="keypoints", max_size=None, n_jobs=1)
    opencv_sift = cv2.SIFT.create()
    for side in 64, 512:
        crops = make_random_crops(side, side, total_pixels=2**19)
        crops = [cv2.normalize(crop, None, 0, 255, cv2.NORM_MINMAX) for crop in crops]
        X = [crop for crop in crops if len(opencv_sift.detect(crop)) > 5]
        yield Benchmark(
            f"keypoint SIFT, {side}×{side}",
            lambda X=X: sift.transform(X),
            {"OpenCV": lambda X=X: [opencv_sift.detectAndCompute(image, None) for image in X]},
            compare_keypoints,
        )


def write_large_jpeg(path):
    """Write a 10-megapixel JPEG: an upscaled photograph, with noise as from a camera sensor."""
    image = cv2.resize(data.coffee()[..., ::-1], (3888, 2592), interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).normal(0, 3, (*image.shape[:2], 1))
    cv2.imwrite(path, (image + noise).clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 90])


def make_large_jpeg_benchmark(feature_name, path, extract_features, resized_shape):
    """Return a benchmark whose baseline only decodes and resizes the file.

    skbof's output is compared with its own features of the image decoded at full resolution.
    """
    expected = extract_features(cv2.imread(path, cv2.IMREAD_COLOR_RGB))

    def compare_with_full_decode(features, _):
        similarity = compute_cosine_similarities(features.ravel(), expected.ravel()).item()
        return similarity >= 0.98, f"cosine {similarity:.3f} with the full decode"

    def run_opencv():
        return cv2.resize(cv2.imread(path), resized_shape[::-1], interpolation=cv2.INTER_AREA)

    name = f"{feature_name}, JPEG of 10 megapixels and {Path(path).stat().st_size / 1e6:.1f} MB"
    baselines = {"OpenCV, to read and resize": run_opencv}
    return Benchmark(name, lambda: extract_features(path), baselines, compare_with_full_decode)


def generate_large_jpeg_benchmarks(data_directory):
    hog = HOGTransformer(resize=(128, 128), n_jobs=1)
    sift = SIFTExtractor(max_size=256, n_jobs=1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = f"{temporary_directory}/camera.jpg"
        write_large_jpeg(path)
        yield make_large_jpeg_benchmark(
            "HOG", path, lambda image: hog.fit_transform([image]), (128, 128)
        )
        yield make_large_jpeg_benchmark(
            "dense SIFT", path, lambda image: sift.transform([image])[0], (171, 256)
        )
