"""Benchmark the grid search over the codebook size beside an earlier release, on one thread.

    python benchmarks/codebook_search.py DATA [--release CHECKOUT]

DATA contains caltech25, of which 30 photographs of each of ten classes are used. CHECKOUT is a
source tree of the release to compare with. The workloads and the versions take turns after each
fold, so that a drift in the processor's speed affects all alike.
"""

import argparse
import collections
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import get_cpu_description, measure_seconds, print_header, print_row
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from skbof import BoFEncoder, MultinomialLogNB, SIFTExtractor
from skbof.datasets import load_image_folder

SIZE_GRID = {"bofencoder__n_words": [50, 200, 1000, 4000]}
# The parameter grid, the encoder's parameters, and whether the pipeline has a cache.
WORKLOADS = {
    "four sizes": (SIZE_GRID, {}, False),
    "four sizes, approximate": (SIZE_GRID, {"algorithm": "approximate"}, False),
    "one alpha": ({"multinomiallognb__alpha": [1]}, {}, False),
    "four alphas, cached": ({"multinomiallognb__alpha": [0.1, 0.3, 1, 3]}, {}, True),
}
N_FOLDS = 5
RELEASE_WORKLOADS = "four sizes", "one alpha", "four alphas, cached"


def extract_descriptors(data_directory):
    paths, y = load_image_folder(data_directory / "caltech25", return_X_y=True)
    indices = np.concatenate([np.flatnonzero(y == label)[:30] for label in np.unique(y)[:10]])
    return SIFTExtractor().transform([paths[index] for index in indices]), y[indices]


def run_fold(name, fold_index, descriptors, y):
    """Return the time of the search on one fold in seconds, and each candidate's accuracy."""
    param_grid, parameters, is_cached = WORKLOADS[name]
    encoder = BoFEncoder(random_state=0, n_jobs=1, **parameters)
    folds = list(StratifiedKFold(N_FOLDS, shuffle=True, random_state=0).split(descriptors, y))
    with tempfile.TemporaryDirectory() as cache_directory, threadpool_limits(1):
        if fold_index == 0:  # Compiles the kernels.
            for n_words in 50, 1000:
                pipeline = make_pipeline(BoFEncoder(n_words, **parameters), MultinomialLogNB())
                pipeline.fit(descriptors[::15], y[::15]).predict(descriptors[:1])
        memory = cache_directory if is_cached else None
        pipeline = make_pipeline(encoder, MultinomialLogNB(), memory=memory)
        cv = [folds[fold_index]]
        search = GridSearchCV(pipeline, param_grid, cv=cv, refit=False, error_score="raise")
        seconds = measure_seconds(search.fit, descriptors, y)
    return [seconds, *search.cv_results_["mean_test_score"].tolist()]


def start_worker(data_directory, source_tree):
    """Start a process that answers each line of `run_fold`'s first two arguments, in JSON."""
    command = [sys.executable, __file__, data_directory, "--child"]
    env = os.environ | {"PYTHONPATH": str(source_tree)}
    pipe = subprocess.PIPE
    worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True)
    worker.stdout.readline()  # Waits until it has extracted the descriptors.
    return worker


def serve_requests(data_directory):
    descriptors, y = extract_descriptors(data_directory)
    print(descriptors, flush=True)
    for line in sys.stdin:
        print(json.dumps(run_fold(*json.loads(line), descriptors, y)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--release", help="the source tree of an earlier release")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        serve_requests(arguments.data_directory)
        return
    workers = {"current": start_worker(arguments.data_directory, Path(__file__).parents[1])}
    if arguments.release:
        workers["release"] = start_worker(arguments.data_directory, arguments.release)
    results = collections.defaultdict(list)
    for fold_index, name, version in itertools.product(range(N_FOLDS), WORKLOADS, workers):
        if version == "current" or name in RELEASE_WORKLOADS:
            print(json.dumps([name, fold_index]), file=workers[version].stdin, flush=True)
            results[name, version].append(json.loads(workers[version].stdout.readline()))
    for worker in workers.values():
        worker.communicate()
    print(get_cpu_description())
    print_header("search", "version", "time", "accuracy of each candidate")
    for (name, version), fold_results in results.items():
        mean_seconds, *accuracies = np.mean(fold_results, axis=0)
        formatted = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
        print_row(name, version, f"{N_FOLDS * mean_seconds:.1f} s", formatted)


if __name__ == "__main__":
    main()
