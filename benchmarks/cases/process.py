"""Benchmarks of multithreading, process startup and JIT compilation."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
from harness import Benchmark
from skimage import data
from sklearn.base import clone

from cases.common import DENSE_SIFT_PARAMETERS, compare_exactly, load_scene15, make_random_crops
from skbof import BoFEncoder, FisherEncoder, HOGTransformer, SIFTExtractor, make_image_classifier


def extract_descriptors(extractor, X):
    return extractor.transform(X).descriptors


def compute_features(transformer, X):
    return transformer.fit_transform(X)


def generate_threading_benchmarks(data_directory):
    """Compare n_jobs=2 with n_jobs=1."""
    images = make_random_crops(256, 256, total_pixels=2**25)
    paths, _ = load_scene15(data_directory)
    descriptor_sets = SIFTExtractor(**DENSE_SIFT_PARAMETERS).transform(images)
    dense_sift = SIFTExtractor(max_size=None)
    keypoint_sift = SIFTExtractor(sampling="keypoints", max_size=None)
    for name, function, estimator, X in [
        ("HOG", compute_features, HOGTransformer(), images),
        ("dense SIFT", extract_descriptors, dense_sift, images),
        ("dense SIFT, JPEG files", extract_descriptors, dense_sift, paths),
        ("keypoint SIFT", extract_descriptors, keypoint_sift, images[:99]),
        ("bag of features", compute_features, BoFEncoder(random_state=0), descriptor_sets),
        ("Fisher vectors", compute_features, FisherEncoder(random_state=0), descriptor_sets),
    ]:
        run_parallel = functools.partial(function, clone(estimator).set_params(n_jobs=2), X)
        run_serial = functools.partial(function, clone(estimator).set_params(n_jobs=1), X)
        baselines = {"one thread": run_serial}
        yield Benchmark(f"two threads: {name}", run_parallel, baselines, compare_exactly)


def run_python(code, **environment_variables):
    """Run ``code`` in a subprocess, and return its stdout."""
    command = [sys.executable, "-c", code]
    env = os.environ | environment_variables
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout


def generate_startup_benchmarks(data_directory):
    """Time a new process that transforms one image, with a warm JIT cache."""
    code = "import numpy, skbof; skbof.HOGTransformer().fit_transform([numpy.eye(64, dtype='u1')])"
    yield Benchmark(
        "new process, one image",
        lambda: run_python(code),
        {"import sklearn.pipeline": lambda: run_python("import sklearn.pipeline")},
        lambda skbof_stdout, baseline_stdout: (skbof_stdout == baseline_stdout, "–"),
    )


def generate_compilation_benchmarks(data_directory):
    """Time a new process that loads a fitted preset and classifies a colour photograph."""
    X, y = load_scene15(data_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "model.pickle")
        image_path = Path(temporary_directory, "photo.jpg")
        model = make_image_classifier(random_state=0).fit(X[::20], y[::20])
        model_path.write_bytes(pickle.dumps(model))
        cv2.imwrite(str(image_path), data.coffee()[..., ::-1])
        load_expression = f"pickle.load(open({str(model_path)!r}, 'rb'))"
        code = f"import pickle; print({load_expression}.predict([{str(image_path)!r}]))"

        def run_with_cold_cache():
            return run_python(code, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=temporary_directory))

        name = "first prediction of a preset, empty cache"
        baselines = {"with a warm cache": lambda: run_python(code)}
        yield Benchmark(name, run_with_cold_cache, baselines, compare_exactly)
