"""The parts of ``skbof predict`` that differ between the estimators."""

import codecs
import csv
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skbof._core.checks import check_fraction
from skbof._core.text import escape_csv_cell
from skbof._images.io.sources import open_image
from skbof.datasets import write_coco_dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Prediction(NamedTuple):
    """The result for one image: the cells of its CSV row, or its `Boxes`."""

    path: str
    value: Any


class Predictor(ABC):
    """The output of a fitted estimator. By default it is CSV, with ``columns`` after the path."""

    format_name = "CSV"
    suffix = ".csv"
    columns: Sequence[str] = ()

    def __init__(self, model: BaseEstimator) -> None:
        self.model = model

    def predict_images(self, paths: list[str]) -> list[Prediction]:
        """Return the result for each of ``paths``, or raise `ImageError` for an invalid one."""
        return list(map(Prediction, paths, self.compute_values(paths), strict=True))

    @abstractmethod
    def compute_values(self, paths: list[str]) -> Iterable[object]:
        """Return the ``value`` of each image's `Prediction`."""

    @abstractmethod
    def draw_prediction(self, prediction: Prediction, ax: Axes) -> None:
        """Draw an image with its boxes or its heatmap."""

    def write_predictions(
        self, file: IO[bytes], directory: Path, predictions: Iterable[Prediction]
    ) -> None:
        """Stream ``predictions`` to ``file``, which is in ``directory``."""
        writer = csv.writer(codecs.getwriter("utf-8")(file), lineterminator="\n")
        writer.writerow(["path", *self.columns])
        writer.writerows([escape_csv_cell(path), *cells] for path, cells in predictions)


class ClassifierPredictor(Predictor):
    """The most probable class, and the attribution heatmap."""

    columns = "label", "probability"

    def compute_values(self, paths: list[str]) -> Iterable[object]:
        classes = self.model.classes_.tolist()
        labels = [escape_csv_cell(label) if isinstance(label, str) else label for label in classes]
        return [
            (labels[row.argmax()], f"{row.max():.4f}") for row in self.model.predict_proba(paths)
        ]

    def draw_prediction(self, prediction: Prediction, ax: Axes) -> None:
        from skbof.plot import plot_evidence

        plot_evidence(self.model, prediction.path, ax=ax)


class AnomalyPredictor(Predictor):
    """The decision, the score relative to the threshold, and the anomaly map."""

    columns = "label", "anomaly_score"

    def compute_values(self, paths: list[str]) -> Iterable[object]:
        scores = self.model.score_samples(paths) / self.model.offset_
        return [("anomalous" if score > 1 else "normal", f"{score:.4f}") for score in scores]

    def draw_prediction(self, prediction: Prediction, ax: Axes) -> None:
        from skbof.plot import plot_anomaly_map

        (anomaly_map,) = self.model.compute_anomaly_maps([prediction.path])
        plot_anomaly_map(prediction.path, anomaly_map, ax=ax)


class DetectorPredictor(Predictor):
    """Bounding boxes, as a COCO data set."""

    format_name = "COCO JSON"
    suffix = ".json"

    def compute_values(self, paths: list[str]) -> Iterable[object]:
        return self.model.predict(paths)

    def draw_prediction(self, prediction: Prediction, ax: Axes) -> None:
        from skbof.plot import plot_detections

        plot_detections(prediction.path, prediction.value, ax=ax)

    def write_predictions(
        self, file: IO[bytes], directory: Path, predictions: Iterable[Prediction]
    ) -> None:
        images = ((Path(path), open_image(path).shape, boxes) for path, boxes in predictions)
        write_coco_dataset(file, directory, self.model.classes_.tolist(), images)


# Keyed by name, so that start-up imports only the estimator of the model.
_PREDICTOR_TYPES: dict[str, type[Predictor]] = {
    "ImageClassifier": ClassifierPredictor,
    "ObjectDetector": DetectorPredictor,
    "AnomalyDetector": AnomalyPredictor,
}


def make_predictor(model: BaseEstimator, model_path: Path, threshold: float | None) -> Predictor:
    """Return the predictor of ``model``, with the ``--threshold`` of a detector applied."""
    model_name = type(model).__name__
    if model_name not in _PREDICTOR_TYPES:
        raise ValueError(
            f"{model_path} must be a classifier, a detector or an anomaly detector, but is of type "
            f"{model_name}. Use it in Python, with skbof.load_model."
        )
    check_is_fitted(model, msg="The model was saved before it was fitted.")
    if getattr(model, "multilabel_", False):
        raise ValueError(
            f"{model_path} is a multilabel classifier, but the CSV has one label per image. Use it "
            "in Python, with skbof.load_model."
        )
    model.set_params(verbose=False)
    if threshold is not None:
        if model_name != "ObjectDetector":
            raise ValueError(f"--threshold applies to an ObjectDetector, not to an {model_name}.")
        model.set_params(threshold=check_fraction("--threshold", threshold))
    return _PREDICTOR_TYPES[model_name](model)
