"""The parts of ``skbof train`` that differ between the tasks."""

import warnings
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import recall_score, roc_auc_score

from skbof._core.types import BoolArray
from skbof.anomaly import AnomalyDetector
from skbof.classify import ImageClassifier
from skbof.cli._console import Console, format_count
from skbof.cli._training_data import (
    Dataset,
    SubsetLoader,
    make_annotation_loader,
    make_directory_loader,
    sample_held_out_mask,
)
from skbof.detection import ObjectDetector

NORMAL_DIRECTORY_NAMES = "good", "normal", "ok"


class Trainer(ABC):
    """The data format, the estimator and the metric of a task."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def make_loader(self, data_path: Path) -> SubsetLoader:
        """Return the function that loads a split of ``data_path``."""
        return make_directory_loader(data_path)

    @abstractmethod
    def check_training_set(self, training: Dataset, data_path: Path) -> Dataset:
        """Validate the targets, and return the data set that the other methods receive."""

    @abstractmethod
    def select_scorable(self, dataset: Dataset, training: Dataset) -> Dataset:
        """Return the images of a held-out split whose ground truth is known."""

    @abstractmethod
    def describe_training_set(self, training: Dataset) -> str:
        """Return a phrase that counts the images and their targets."""

    @abstractmethod
    def fit_model(self, training: Dataset) -> BaseEstimator:
        """Return a new fitted estimator."""

    @abstractmethod
    def format_score(self, model: BaseEstimator, dataset: Dataset) -> str:
        """Return the names and the values of the metrics of ``model`` on ``dataset``."""

    def select_held_out(self, training: Dataset) -> BoolArray:
        """Return the mask of the images that `estimate_score` holds out."""
        return sample_held_out_mask(training.paths, self.console)

    def estimate_score(self, model: BaseEstimator, training: Dataset) -> str:
        """Return a held-out score without a held-out split, by fitting a second estimator."""
        self.console.print_status("Scoring: training again without a fifth of the images.")
        try:
            is_held_out = self.select_held_out(training)
            with warnings.catch_warnings(action="ignore"):  # The first fit has issued them.
                partial_model = self.fit_model(training.select_samples(~is_held_out))
            score = self.format_score(partial_model, training.select_samples(is_held_out))
        except ValueError as error:
            return f"score: not available. {error}"
        image_count = format_count(int(is_held_out.sum()), "image")
        return f"{score} ({image_count}, held out of a second fit)"


class ClassifierTrainer(Trainer):
    """Image classification. The label of an image is the name of its subdirectory."""

    def __init__(self, console: Console, preset: str) -> None:
        super().__init__(console)
        self.preset = preset

    def check_training_set(self, training: Dataset, data_path: Path) -> Dataset:
        if len(set(training.targets) - {None}) < 2:
            raise ValueError(
                f"{data_path} must have one subdirectory of images per class, and at least two "
                f"classes, as in {data_path / 'cat'} and {data_path / 'dog'}."
            )
        is_labeled = training.match_targets(bool)
        if len(unlabeled_paths := training.paths[~is_labeled]):
            self.console.print_warning(
                f"Ignored {format_count(len(unlabeled_paths), 'image')} outside the class "
                f"directories, such as {unlabeled_paths[0]}."
            )
        return training.select_samples(is_labeled)

    def select_scorable(self, dataset: Dataset, training: Dataset) -> Dataset:
        classes = set(training.targets)
        if unknown_classes := sorted(set(dataset.targets) - classes - {None}):
            self.console.print_warning(
                f"Not scoring on classes without training images: {unknown_classes}."
            )
        return dataset.select_samples(dataset.match_targets(lambda label: label in classes))

    def describe_training_set(self, training: Dataset) -> str:
        class_count = len(set(training.targets))
        return f"{format_count(len(training.paths), 'image')} of {class_count} classes"

    def fit_model(self, training: Dataset) -> BaseEstimator:
        model = ImageClassifier(self.preset, random_state=0, verbose=self.console.shows_progress)
        return model.fit(training.paths, training.targets.astype(str))

    def format_score(self, model: BaseEstimator, dataset: Dataset) -> str:
        return _format_accuracy(dataset.targets, model.predict(dataset.paths))

    def estimate_score(self, model: BaseEstimator, training: Dataset) -> str:
        score = _format_accuracy(training.targets, model.cv_predictions_)
        return f"{score} (cross-validation on {format_count(len(training.paths), 'image')})"


class DetectorTrainer(Trainer):
    """Object detection, on any format of `load_annotations`."""

    def make_loader(self, data_path: Path) -> SubsetLoader:
        return make_annotation_loader(data_path)

    def check_training_set(self, training: Dataset, data_path: Path) -> Dataset:
        if not training.match_targets(len).any():
            raise ValueError(f"The training images of {data_path} have no bounding boxes.")
        return training

    def select_scorable(self, dataset: Dataset, training: Dataset) -> Dataset:
        # The test split of a public data set often lists its images without their boxes.
        return dataset.select_samples(np.full(len(dataset.paths), dataset.match_targets(len).any()))

    def describe_training_set(self, training: Dataset) -> str:
        box_count = sum(map(len, training.targets))
        return f"{format_count(len(training.paths), 'image')} with {format_count(box_count, 'box')}"

    def fit_model(self, training: Dataset) -> BaseEstimator:
        model = ObjectDetector(random_state=0, verbose=self.console.shows_progress)
        return model.fit(training.paths, list(training.targets))

    def format_score(self, model: BaseEstimator, dataset: Dataset) -> str:
        return f"mAP at IoU 0.5: {model.score(dataset.paths, list(dataset.targets)):.3f}"


class AnomalyTrainer(Trainer):
    """Anomaly detection. After validation, the target of an image is whether it is anomalous."""

    def check_training_set(self, training: Dataset, data_path: Path) -> Dataset:
        is_normal = training.match_targets(_is_normal_directory)
        if is_normal.any():
            return Dataset(training.paths, ~is_normal)
        if len(names := sorted(set(training.targets) - {None})) > 1:
            raise ValueError(
                f"{data_path} has several subdirectories, such as {names[0]} and {names[1]}, and "
                "training needs normal images only. Pass their directory, or name it good."
            )
        return Dataset(training.paths, np.zeros(len(training.paths), bool))

    def select_scorable(self, dataset: Dataset, training: Dataset) -> Dataset:
        is_normal = dataset.match_targets(_is_normal_directory)
        is_labeled = dataset.match_targets(bool) & is_normal.any()
        return Dataset(dataset.paths, ~is_normal).select_samples(is_labeled)

    def describe_training_set(self, training: Dataset) -> str:
        description = format_count(int((~training.targets).sum()), "normal image")
        if anomaly_count := int(training.targets.sum()):
            description += f", without the {anomaly_count:,} outside the normal directory"
        return description

    def fit_model(self, training: Dataset) -> BaseEstimator:
        model = AnomalyDetector(random_state=0, verbose=self.console.shows_progress)
        return model.fit(training.paths[~training.targets])

    def select_held_out(self, training: Dataset) -> BoolArray:
        is_normal = ~training.targets
        is_held_out = ~is_normal
        is_held_out[is_normal] = sample_held_out_mask(training.paths[is_normal], self.console)
        return is_held_out

    def format_score(self, model: BaseEstimator, dataset: Dataset) -> str:
        scores = -model.decision_function(dataset.paths)
        is_anomalous = dataset.targets
        false_positives = f"false positive rate: {np.mean(scores[~is_anomalous] > 0):.3f}"
        if not is_anomalous.any():
            return false_positives
        recall = np.mean(scores[is_anomalous] > 0)
        auroc = roc_auc_score(is_anomalous, scores)
        return f"AUROC: {auroc:.3f}, recall: {recall:.3f}, {false_positives}"


def _is_normal_directory(name: str | None) -> bool:
    return name is not None and name.lower() in NORMAL_DIRECTORY_NAMES


def _format_accuracy(targets: np.ndarray, predictions: np.ndarray) -> str:
    y_true = targets.astype(str)
    balanced_accuracy = recall_score(y_true, predictions, labels=np.unique(y_true), average="macro")
    accuracy = np.mean(y_true == predictions)
    return f"accuracy: {accuracy:.3f}, balanced accuracy: {balanced_accuracy:.3f}"
