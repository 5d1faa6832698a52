"""Label errors and outliers, from one cross-validated classifier."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from skbof._core.samples import Samples, take_samples
from skbof._core.types import BoolArray, Float32Array, Float64Array, IntArray
from skbof._images.errors import remap_image_indices
from skbof.audit._issues import Coverage, Issue, format_count
from skbof.audit._outliers import (
    UNLABELED_THRESHOLD,
    compute_appearance_scores,
    compute_labeled_scores,
)
from skbof.classify import ImageClassifier, fit_classifier_and_embed

MIN_CLASS_SIZE = 5  # Distinct images. A smaller class is rarely predicted when one is held out.
MIN_OUTLIER_IMAGE_COUNT = 50  # Twice the length of `describe_appearance`, for a covariance.
# The odds of another class against the label. Tuned on five data sets with 3% of wrong labels.
MIN_LABEL_ERROR_ODDS = 25
# Above this outlier score, another class is not suggested, because the image probably has none.
MAX_LABEL_ERROR_OUTLIER_SCORE = 2
MIN_RELIABLE_ACCURACY = 0.8


class Dataset(NamedTuple):
    """The valid images, with one entry for each in every field but ``class_names``."""

    inputs: Samples
    appearances: Float32Array
    labels: IntArray  # Indices into `class_names`, or -1.
    class_names: list[str]
    groups: IntArray  # Equal for copies.


def find_content_issues(
    dataset: Dataset,
    is_included: BoolArray,
    random_state: np.random.RandomState,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[list[Issue], Coverage]:
    """Return the issues of the images where ``is_included``, and what was checked."""
    issues: list[Issue] = []
    notes = []
    skipped_kinds = set()
    appearance_scores = np.zeros(len(is_included))
    checks_outliers = len(np.unique(dataset.groups[is_included])) >= MIN_OUTLIER_IMAGE_COUNT
    if checks_outliers:
        appearance_scores[is_included] = compute_appearance_scores(dataset.appearances[is_included])
    else:
        skipped_kinds.add("outlier")
        notes.append(f"Outliers were not checked: that needs {MIN_OUTLIER_IMAGE_COUNT} images.")
    outlier_scores = appearance_scores - UNLABELED_THRESHOLD

    indices, class_codes = _select_training_images(dataset, is_included)
    unchecked_count = len(dataset.class_names) - len(class_codes)
    if len(class_codes) < 2:
        skipped_kinds.add("label_error")
        if dataset.class_names:
            notes.append(
                f"Labels were not checked: that needs 2 classes of {MIN_CLASS_SIZE} images."
            )
    else:
        labels = class_codes.searchsorted(dataset.labels[indices])
        classifier = ImageClassifier(random_state=random_state, n_jobs=n_jobs, verbose=verbose)
        with remap_image_indices(indices):  # Also drops the warning about images without features.
            embeddings = fit_classifier_and_embed(
                classifier, take_samples(dataset.inputs, indices), labels, dataset.groups[indices]
            )
        probabilities = classifier.cv_probabilities_.astype(np.float64)
        log_probabilities = np.log(probabilities.clip(np.finfo(np.float32).tiny))
        if checks_outliers:
            outlier_scores[indices] = compute_labeled_scores(
                log_probabilities,
                labels,
                embeddings,
                appearance_scores[indices],
                random_state,
            )
        class_names = [dataset.class_names[code] for code in class_codes]
        for issue in _find_label_errors(probabilities, labels, class_names):
            index = int(indices[issue.image_index])
            if outlier_scores[index] < MAX_LABEL_ERROR_OUTLIER_SCORE:
                issues.append(issue._replace(image_index=index))
        notes += _describe_label_check(probabilities, labels, unchecked_count)

    for index in np.flatnonzero(outlier_scores > 0).tolist():
        detail = "It fits neither its own class nor another."
        if appearance_scores[index] > UNLABELED_THRESHOLD:
            detail = "Its colours or textures are atypical of the data set."
        issues.append(Issue(index, "outlier", float(expit(outlier_scores[index] / 4)), detail))
    return issues, Coverage(skipped_kinds, notes)


def _select_training_images(dataset: Dataset, is_included: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the images of the classes that are large enough, and those classes."""
    is_labeled = is_included & (dataset.labels >= 0)
    distinct = np.unique(np.column_stack([dataset.labels, dataset.groups])[is_labeled], axis=0)
    class_codes = np.flatnonzero(np.bincount(distinct[:, 0]) >= MIN_CLASS_SIZE)
    return np.flatnonzero(is_labeled & np.isin(dataset.labels, class_codes)), class_codes


def _find_label_errors(
    probabilities: Float64Array, labels: IntArray, class_names: list[str]
) -> Iterator[Issue]:
    label_probabilities = probabilities[np.arange(len(labels)), labels]
    best_probabilities = probabilities.max(axis=1)
    is_suspect = best_probabilities > MIN_LABEL_ERROR_ODDS * label_probabilities
    for i in np.flatnonzero(is_suspect).tolist():
        detail = (
            f"Looks like '{class_names[probabilities[i].argmax()]}' ({best_probabilities[i]:.0%}), "
            f"not '{class_names[labels[i]]}' ({label_probabilities[i]:.1%})."
        )
        score = 1 - label_probabilities[i] / best_probabilities[i] * MIN_LABEL_ERROR_ODDS
        yield Issue(i, "label_error", float(score), detail)


def _describe_label_check(
    probabilities: Float64Array, labels: IntArray, unchecked_count: int
) -> Iterator[str]:
    accuracy = np.mean(probabilities.argmax(axis=1) == labels)
    note = f"The classifier that checked the labels agrees with {accuracy:.0%} of them"
    if accuracy < MIN_RELIABLE_ACCURACY:
        note += ", so expect many false alarms among suspect labels and outliers"
    yield f"{note}."
    if unchecked_count:
        yield (
            f"Labels were not checked in {format_count(unchecked_count, 'class')} with under "
            f"{MIN_CLASS_SIZE} usable images."
        )
