"""Training: fit the views to a sample of the images, and score each by cross-validation."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from skbof._core.checks import MAX_INTEGER
from skbof._core.parallel import map_threads
from skbof._core.progress import Progress
from skbof._core.samples import take_samples
from skbof._core.types import BoolArray, Float32Array, Float64Array, IntArray
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof._images.errors import remap_image_indices
from skbof.anomaly._alignment import MAX_TEMPLATE_IMAGES, fit_aligner, make_thumbnails
from skbof.anomaly._calibration import (
    DUPLICATE_DISTANCE_RATIO,
    SIMILAR_DISTANCE_RATIO,
    find_outliers,
    group_images,
)
from skbof.anomaly._config import CELL_SIZE, FUSION_EXPONENT_RANGE, FUSION_SPREAD, make_view_specs
from skbof.anomaly._gaussians import Moments, accumulate_moments, allocate_moments
from skbof.anomaly._model import (
    Fusion,
    Model,
    Normalization,
    NormalizedImage,
    compute_fingerprint,
    compute_score_map,
    iterate_cells,
    iterate_distance_maps,
    normalize_image,
)
from skbof.anomaly._preprocessing import (
    Sizing,
    WorkingImage,
    compute_planes,
    compute_working_shape,
    fit_photometry,
    load_working_image,
    sample_pixels,
)
from skbof.anomaly._views import Quantizer, View, ViewSpec, assign_clusters, fit_quantizer, fit_view

MAX_TRAINING_IMAGES = 256  # Any further images serve only to set the threshold.
MAX_CACHED_VALUES = 2**26  # Larger training sets are decoded again in each pass.
FOLD_COUNT = 5
KMEANS_SAMPLE_COUNT = 40_000
MAX_CELLS_PER_IMAGE = 2**15  # In each view's moments.
MAX_FUSION_IMAGES = 64
MIN_PEAK = 1  # Of a distance map: one standard deviation of a view's noise.
BLANK_CONTRAST_RATIO = 0.5  # Relative to the first decile of the training images.
MAX_SURFACE_VARIANCE = 0.4  # The mean image of a surface explains less of the variance than this.


class TrainingResult(NamedTuple):
    """A model, and arrays with one entry for each image of the sample."""

    model: Model
    scores: Float64Array  # Out-of-fold.
    groups: IntArray  # The index of the first near-duplicate.
    fingerprints: Float32Array
    radii: Float64Array  # The distance within which a fingerprint is a near-duplicate's.


class _Clustering(NamedTuple):
    """A view before its Gaussians are estimated."""

    spec: ViewSpec
    quantizer: Quantizer
    centers: Float32Array


class _TrainingSet:
    """The sampled images, which are kept at the working resolution if they fit in the cache."""

    def __init__(
        self,
        batch: ImageBatch,
        indices: IntArray,
        sizing: Sizing,
        mask: BoolArray | None,
        n_jobs: int | None,
        verbose: bool,
    ) -> None:
        self.batch = batch
        self.indices = indices
        self.sizing = sizing
        self.mask = mask
        self.n_jobs = n_jobs
        self.verbose = verbose
        self._shapes = [
            compute_working_shape(shape, sizing) for shape in batch.shapes[indices].tolist()
        ]
        value_counts = np.prod(self._shapes, axis=1) * (batch.n_channels or COLOR)
        self._is_cached = value_counts.cumsum() <= MAX_CACHED_VALUES
        self._cache: dict[int, WorkingImage] = {}

    def __len__(self) -> int:
        return len(self.indices)

    def load_image(self, index: int) -> WorkingImage:
        """Return the image at ``index`` in the sample."""
        if (image := self._cache.get(index)) is None:
            indices = self.indices[index : index + 1]
            with remap_image_indices(indices):
                batch = ImageBatch(take_samples(self.batch.items, indices), self.batch.n_channels)
                image = load_working_image(batch, self._shapes[index], self.mask)
            if self._is_cached[index]:
                self._cache[index] = image
        return image

    def map_tasks[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], description: str
    ) -> list[Result]:
        """Apply ``function`` on threads, with a progress bar."""
        return map_threads(function, tasks, self.n_jobs, Progress(description, self.verbose))


def _fit_normalization(images: _TrainingSet) -> tuple[Normalization, list[ViewSpec]]:
    """Fit the photometry and the template, and select the views that suit them."""
    samples = images.map_tasks(
        lambda index: sample_pixels(images.load_image(index)), range(len(images)), "Reading"
    )
    photometry = fit_photometry(samples, images.batch.n_channels)
    shape = images.sizing["shape"]

    def compute_thumbnails(index: int) -> list[Float32Array]:
        return make_thumbnails(compute_planes(images.load_image(index), photometry), shape)

    template_indices = range(min(len(images), MAX_TEMPLATE_IMAGES))
    thumbnails = map_threads(compute_thumbnails, template_indices, images.n_jobs)
    aligner, explained_variance = fit_aligner(thumbnails, shape)
    is_surface = explained_variance < MAX_SURFACE_VARIANCE
    specs = make_view_specs(
        shape, explained_variance, has_template=aligner is not None, is_surface=is_surface
    )
    normalization = Normalization(
        sizing=images.sizing,
        mask=images.mask,
        photometry=photometry,
        aligner=aligner,
        is_surface=is_surface,
    )
    return normalization, specs


class _Trainer:
    """The passes over the images that follow `_fit_normalization`."""

    def __init__(self, images: _TrainingSet, random_state: RandomState) -> None:
        self.images = images
        self.seed = random_state.randint(MAX_INTEGER)
        self.shape = images.sizing["shape"]
        self.normalization, self.specs = _fit_normalization(images)
        self._poses: dict[int, Float64Array | None] = {}

    def load_image(self, index: int) -> NormalizedImage:
        """Return a normalized image. Its pose is estimated only once."""
        image = self.images.load_image(index)
        if index in self._poses:
            planes = compute_planes(image, self.normalization["photometry"])
            return NormalizedImage(planes, image.mask, self._poses[index])
        normalized = normalize_image(image, self.normalization)
        self._poses[index] = normalized.pose
        return normalized

    def sample_image(self, index: int) -> tuple[Float32Array, float, list[Float32Array]]:
        """Return the fingerprint, the contrast, and each view's random rows (descriptor, y, x)."""
        image = self.load_image(index)
        rng = np.random.default_rng([self.seed, index])
        sample_count = math.ceil(KMEANS_SAMPLE_COUNT / len(self.images))
        samples = []
        for cells in iterate_cells(image, self.specs, self.shape):
            cell_count = len(cells.indices)
            subset = cells.select_cells(
                rng.choice(cell_count, min(sample_count, cell_count), False)
            )
            descriptors = subset.descriptors.gather_descriptors()
            samples.append(np.hstack([descriptors, subset.compute_positions()]))
        return compute_fingerprint(image, self.shape), image.measure_contrast(), samples

    def cluster_view(self, view_index: int, samples: Sequence[list[Float32Array]]) -> _Clustering:
        """Fit a view's quantizer to the results of `sample_image`."""
        random_state = RandomState([self.seed, view_index])
        rows = np.vstack([image_samples[view_index] for image_samples in samples])
        rows = rows[random_state.permutation(len(rows))]
        spec = self.specs[view_index]
        X = np.ascontiguousarray(rows[:, :-2])
        return _Clustering(spec, *fit_quantizer(X, rows[:, -2:], spec, random_state))

    def compute_moments(self, indices: IntArray, clusterings: list[_Clustering]) -> list[Moments]:
        """Return each view's moments over the images at ``indices``."""
        view_moments = [allocate_moments(clustering.centers) for clustering in clusterings]
        for index in indices:
            rng = np.random.default_rng([self.seed, index])
            view_cells = iterate_cells(self.load_image(index), self.specs, self.shape)
            for cells, clustering, moments in zip(
                view_cells, clusterings, view_moments, strict=True
            ):
                subset = cells
                if len(cells.indices) > MAX_CELLS_PER_IMAGE:
                    subset = cells.select_cells(
                        np.sort(rng.choice(len(cells.indices), MAX_CELLS_PER_IMAGE, False))
                    )
                labels = assign_clusters(subset, clustering.quantizer)
                accumulate_moments(subset.descriptors, labels, clustering.centers, moments)
        return view_moments


def _fit_views(clusterings: list[_Clustering], fold_moments: Sequence[list[Moments]]) -> list[View]:
    """Estimate each view's Gaussians from the sum of its moments in some folds."""
    views = []
    for (spec, quantizer, centers), *moments in zip(clusterings, *fold_moments, strict=True):
        totals = [np.sum(arrays, axis=0) for arrays in zip(*moments, strict=True)]
        views.append(fit_view(spec, quantizer, centers, Moments(*totals)))
    return views


def _fit_fusion(peaks: Float32Array, contrasts: Float64Array) -> Fusion:
    """Equalize the views by the maxima ``peaks`` (images, views) of their out-of-fold maps."""
    low, median, high = np.quantile(np.maximum(peaks, MIN_PEAK), [0.1, 0.5, 0.9], axis=0)
    exponents = FUSION_SPREAD / np.log(high / low).clip(1e-6)
    return Fusion(
        scales=median.astype(np.float32),
        exponents=exponents.clip(*FUSION_EXPONENT_RANGE).astype(np.float32),
        cell_size=CELL_SIZE,
        min_contrast=BLANK_CONTRAST_RATIO * float(np.quantile(contrasts, 0.1, method="higher")),
    )


def _assign_folds(fingerprints: Float32Array) -> IntArray:
    """Return a fold for each image, with similar images in one fold unless all are similar."""
    groups, _ = group_images(fingerprints, SIMILAR_DISTANCE_RATIO)
    _, group_indices = np.unique(groups, return_inverse=True)
    return (group_indices if group_indices.any() else np.arange(len(groups))) % FOLD_COUNT


def train_model(
    batch: ImageBatch,
    indices: IntArray,
    sizing: Sizing,
    mask: BoolArray | None,
    random_state: RandomState,
    n_jobs: int | None,
    verbose: bool,
) -> TrainingResult:
    """Fit a model to the images of ``batch`` at the shuffled ``indices``, at least two."""
    images = _TrainingSet(batch, indices, sizing, mask, n_jobs, verbose)
    trainer = _Trainer(images, random_state)
    image_indices = range(len(images))
    fingerprints, contrasts, samples = zip(
        *images.map_tasks(trainer.sample_image, image_indices, "Sampling patches"), strict=True
    )
    cluster_view = functools.partial(trainer.cluster_view, samples=samples)
    clusterings = images.map_tasks(cluster_view, range(len(trainer.specs)), "Clustering")
    del samples, cluster_view

    folds = _assign_folds(np.array(fingerprints))
    fold_indices = range(folds.max() + 1)

    def compute_fold_moments(is_included: BoolArray) -> list[Moments]:
        return trainer.compute_moments(np.flatnonzero(is_included), clusterings)

    fold_moments = images.map_tasks(
        compute_fold_moments, [folds == fold for fold in fold_indices], "Fitting Gaussians"
    )
    fold_views = map_threads(
        lambda fold: _fit_views(clusterings, fold_moments[:fold] + fold_moments[fold + 1 :]),
        fold_indices,
        n_jobs,
    )

    def compute_peaks(index: int) -> list[float]:
        image = trainer.load_image(index)
        maps = iterate_distance_maps(image, fold_views[folds[index]], trainer.shape, CELL_SIZE)
        return [float(distance_map.max()) for distance_map in maps]

    peaks = images.map_tasks(compute_peaks, image_indices[:MAX_FUSION_IMAGES], "Weighting views")
    fusion = _fit_fusion(np.array(peaks), np.array(contrasts))

    def score_image(index: int) -> float:
        views = fold_views[folds[index]]
        model = Model(normalization=trainer.normalization, views=views, fusion=fusion)
        return float(compute_score_map(trainer.load_image(index), model).max())

    scores = np.array(images.map_tasks(score_image, image_indices, "Cross-validating"))
    groups, radii = group_images(np.array(fingerprints), DUPLICATE_DISTANCE_RATIO)
    is_outlier = find_outliers(scores[groups])
    # Subtracting the outliers' moments would be faster, but would leave their rounding errors.
    affected_folds = np.unique(folds[is_outlier])
    inlier_masks = [(folds == fold) & ~is_outlier for fold in affected_folds]
    inlier_moments = images.map_tasks(compute_fold_moments, inlier_masks, "Removing outliers")
    for fold, moments in zip(affected_folds, inlier_moments, strict=True):
        fold_moments[fold] = moments
    views = _fit_views(clusterings, fold_moments)
    model = Model(normalization=trainer.normalization, views=views, fusion=fusion)
    return TrainingResult(model, scores, groups, np.array(fingerprints), radii)
