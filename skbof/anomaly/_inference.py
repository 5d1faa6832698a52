"""The outputs for one image, and their computation for a batch through joblib."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from skbof._core.parallel import map_threads, single_threaded_blas
from skbof._core.progress import Progress
from skbof._core.samples import Samples
from skbof._core.types import Float32Array, Float64Array, Images, Shape
from skbof._images.batch import ImageBatch
from skbof._images.distribute import map_batches
from skbof._images.errors import remap_image_indices
from skbof.anomaly._model import (
    Model,
    NormalizedImage,
    compute_fingerprint,
    compute_score_map,
    normalize_image,
)
from skbof.anomaly._preprocessing import compute_working_shape, load_working_image, scale_shape
from skbof.anomaly._regions import find_anomalous_regions, make_anomaly_map
from skbof.boxes import Boxes

IMAGE_BATCH_SIZE = 16
MAX_CROP_RATIO = 4  # An image with a longer side, relative to training, is not tried as a crop.


def _load_image(batch: ImageBatch, shape: Shape, model: Model) -> NormalizedImage:
    normalization = model["normalization"]
    return normalize_image(load_working_image(batch, shape, normalization["mask"]), normalization)


def _compute_score_map(batch: ImageBatch, model: Model) -> Float32Array:
    """Return the coarse score map of the only image of ``batch``.

    A surface of another size than in training may be a crop or a rescaled copy. It is scored as
    both, and the more normal result counts.
    """
    sizing = model["normalization"]["sizing"]
    shape = batch.shapes[0].tolist()
    shapes = [compute_working_shape(shape, sizing)]
    crop_shape = scale_shape(shape, sizing["scale"])
    may_be_crop = crop_shape != shapes[0] and crop_shape[0] <= MAX_CROP_RATIO * shapes[0][0]
    if may_be_crop and model["normalization"]["is_surface"]:
        shapes.append(crop_shape)
    return min(
        (compute_score_map(_load_image(batch, shape, model), model) for shape in shapes), key=np.max
    )


def compute_score(batch: ImageBatch, model: Model) -> float:
    """Return the anomaly score of the only image of ``batch``."""
    return float(_compute_score_map(batch, model).max())


def compute_anomaly_map(batch: ImageBatch, model: Model, threshold: float) -> Float32Array:
    """Return the anomaly map of the only image of ``batch``, at its size."""
    score_map = _compute_score_map(batch, model)
    height, width = batch.shapes[0].tolist()
    return make_anomaly_map(score_map, threshold, (height, width), model["normalization"]["mask"])


def compute_boxes(batch: ImageBatch, model: Model, threshold: float) -> Boxes:
    """Return the anomalous regions of the only image of ``batch``."""
    return find_anomalous_regions(compute_anomaly_map(batch, model, threshold))


def score_unless_duplicate(
    batch: ImageBatch, model: Model, fingerprints: Float32Array, radii: Float64Array
) -> tuple[float, int | None]:
    """Return an image's score and None, or NaN and the index of a near-duplicate's fingerprint."""
    sizing = model["normalization"]["sizing"]
    image = _load_image(batch, compute_working_shape(batch.shapes[0].tolist(), sizing), model)
    differences = fingerprints - compute_fingerprint(image, sizing["shape"])
    ratios = np.sqrt(np.vecdot(differences, differences)) / radii
    if ratios.min() < 1:
        return math.nan, int(ratios.argmin())
    return float(compute_score_map(image, model).max()), None


def _process_batch(
    items: Samples,
    function: Callable[..., Any],
    model: Model,
    n_channels: int | None,
    n_jobs: int | None,
) -> list[Any]:
    def process_image(index: int) -> Any:
        with remap_image_indices([index]):
            return function(ImageBatch(items[index : index + 1], n_channels), model)

    with single_threaded_blas:
        return map_threads(process_image, range(len(items)), n_jobs)


def map_images(
    function: Callable[..., Any],
    X: Images,
    model: Model,
    n_channels: int | None,
    n_jobs: int | None,
    progress: Progress,
) -> list[Any]:
    """Return ``function(batch of one image, model)`` for each image of ``X``."""
    items = ImageBatch(X, n_channels).items
    process_batch = functools.partial(
        _process_batch, function=function, model=model, n_channels=n_channels, n_jobs=n_jobs
    )
    return [
        *itertools.chain(*map_batches(process_batch, items, IMAGE_BATCH_SIZE, n_jobs, progress))
    ]
