"""Benchmark the accuracy and time of single-feature pipelines on three datasets, from files."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
from harness import get_cpu_description, measure_peak_memory
from image_sets import load_train_test_split
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from skbof import (
    BoFEncoder,
    FisherEncoder,
    HOGTransformer,
    MultinomialLogNB,
    SIFTExtractor,
    VLADEncoder,
)
from skbof.metrics import intersection_kernel

DATASET_NAMES = "scene15", "caltech25", "flowers9"


def make_pipelines(seed):
    """Return the unfitted pipelines by name."""

    def make_bof_pipeline(classifier, sampling="dense", **parameters):
        sift = SIFTExtractor(sampling=sampling, patch_sizes=(32,), step=8)
        return make_pipeline(sift, BoFEncoder(512, random_state=seed, **parameters), classifier)

    def make_residual_pipeline(encoder_class, color=None):
        sift = SIFTExtractor(root=True, color=color)
        return make_pipeline(sift, encoder_class(random_state=seed), RidgeClassifierCV())

    binarized_nb = MultinomialLogNB(smoothing="sample", evidence="presence", fit_prior=False)
    svm = SVC(kernel=intersection_kernel)
    hog = HOGTransformer(resize=(128, 128), pixels_per_cell=(16, 16), interpolate=True)
    return {
        "no arguments, naive Bayes": make_pipeline(
            SIFTExtractor(), BoFEncoder(random_state=seed), MultinomialLogNB()
        ),
        "the same, with chroma": make_pipeline(
            SIFTExtractor(color="chroma"), BoFEncoder(random_state=seed), MultinomialLogNB()
        ),
        "512 words, simple naive Bayes": make_bof_pipeline(binarized_nb),
        "512 words, nearest neighbour": make_bof_pipeline(
            KNeighborsClassifier(1, metric="manhattan"), norm="l1"
        ),
        "512 words, naive Bayes": make_bof_pipeline(MultinomialLogNB()),
        "512 words, intersection SVM": make_bof_pipeline(svm),
        "the same, pyramid (1, 2, 4)": make_bof_pipeline(svm, pyramid=(1, 2, 4)),
        "512 words at keypoints, intersection SVM": make_bof_pipeline(svm, "keypoints"),
        "default words, intersection SVM": make_pipeline(
            SIFTExtractor(), BoFEncoder(random_state=seed), svm
        ),
        "HOG, ridge": make_pipeline(hog, RidgeClassifierCV(np.logspace(-1, 3, 5))),
        "VLAD, ridge": make_residual_pipeline(VLADEncoder),
        "Fisher, ridge": make_residual_pipeline(FisherEncoder),
        "Fisher with opponent, ridge": make_residual_pipeline(FisherEncoder, "opponent"),
        "Fisher with chroma, ridge": make_residual_pipeline(FisherEncoder, "chroma"),
    }


def evaluate_pipeline(pipeline, train_set, test_set):
    """Return balanced accuracy in percent, time in seconds and peak memory in MB.

    If ``test_set`` is None, cross-validate on ``train_set``.
    """
    X_test, y_test = test_set or train_set

    def predict_labels():
        if test_set is None:
            cv = StratifiedKFold(3, shuffle=True, random_state=0)
            return cross_val_predict(pipeline, *train_set, cv=cv)
        return pipeline.fit(*train_set).predict(X_test)

    start = time.perf_counter()
    y_pred, megabytes = measure_peak_memory(predict_labels)
    seconds = time.perf_counter() - start
    return 100 * balanced_accuracy_score(y_test, y_pred), seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory", type=Path, help="contains scene15, caltech25 and flowers9"
    )
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds to average over")
    parser.add_argument("--only", default="", help="run the pipelines whose name contains this")
    parser.add_argument("--cv", action="store_true", help="cross-validate on the training set")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* gave no descriptors")
    splits = [load_train_test_split(arguments.data_directory, name) for name in DATASET_NAMES]
    print(get_cpu_description(), end="\n\n")
    print("| method | scene15 | s | caltech25 | s | flowers9 | s | peak MB |")
    print("| --- |" + " ---: |" * 7)
    pipeline_names = [name for name in make_pipelines(0) if arguments.only in name]
    for name in pipeline_names:
        cells = []
        peak_megabytes = 0
        for train_set, test_set in splits:
            X_train, y_train = train_set
            # Warm-up, for JIT compilation.
            make_pipelines(0)[name].fit(X_train[::10], y_train[::10])
            test_set = None if arguments.cv else test_set
            results = [
                evaluate_pipeline(make_pipelines(seed)[name], train_set, test_set)
                for seed in range(arguments.seeds)
            ]
            accuracy, seconds, megabytes = np.mean(results, axis=0)
            cells += f"{accuracy:.1f}", f"{seconds:.1f}"
            peak_megabytes = max(peak_megabytes, megabytes)
        print(f"| {name} | {' | '.join(cells)} | {peak_megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
