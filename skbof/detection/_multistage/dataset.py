"""The training set of `ObjectDetector`. Images are decoded again in each pass, to bound memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from skbof._core.labels import rank_within_groups
from skbof._core.parallel import map_threads, single_threaded_blas
from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.samples import Samples, take_samples
from skbof._core.types import Float32Array, IntArray, NumericArray, Shape
from skbof._images.batch import ImageBatch
from skbof._images.intensity import normalize_intensity
from skbof.boxes import Boxes
from skbof.detection._augmentation import (
    ROTATION_COUNT,
    flip_boxes,
    flip_image,
    has_consistent_orientation,
    rotate_boxes,
    rotate_image,
    rotate_shape,
)
from skbof.detection._multistage.acf import ACFPyramid
from skbof.detection._multistage.config import ACFConfig, DatasetConfig, IntensityConfig
from skbof.detection._multistage.roi_align import roi_align
from skbof.detection._multistage.roi_features import compute_grid_features
from skbof.detection._sliding_window.negative_mining import NegativeSampler, load_image
from skbof.detection._sliding_window.pyramid import Pyramid, ScaleRange


def select_training_images(
    gt_boxes: list[Boxes], config: DatasetConfig, rng: np.random.Generator
) -> IntArray:
    """Return the indices of the images to train on, in an order whose every prefix is stratified.

    An image's stratum is its rarest class. The strata are interleaved, so rare classes come early,
    in runs of ``config.fold_count`` images, so `assign_folds` spreads each evenly over the folds.
    """
    labels_by_image = [boxes.labels[~boxes.ignore] for boxes in gt_boxes]
    class_counts = np.bincount(np.concatenate(labels_by_image))
    background_stratum = len(class_counts)
    strata = np.array(
        [
            labels[class_counts[labels].argmin()] if len(labels) else background_stratum
            for labels in labels_by_image
        ]
    )
    ranks = rank_within_groups(strata, rng.permutation(len(gt_boxes)))
    return np.lexsort([ranks, strata, ranks // config.fold_count])[: config.max_images]


def assign_folds(gt_boxes: list[Boxes], max_fold_count: int) -> IntArray:
    """Assign folds round-robin. In the order of `select_training_images`, each has an object."""
    positive_image_count = sum(not boxes.ignore.all() for boxes in gt_boxes)
    return np.arange(len(gt_boxes)) % min(max_fold_count, positive_image_count)


class AugmentedSample(NamedTuple):
    """A training image, flipped horizontally or not, and then rotated."""

    image_index: int
    is_flipped: bool
    rotation: int = 0  # In multiples of 90 degrees.


class LoadedSample(NamedTuple):
    """A decoded `AugmentedSample`, and its index in the list of samples."""

    sample_index: int
    pyramid: Pyramid
    gt_boxes: Boxes


@dataclass(frozen=True)
class DetectionDataset:
    """Validated images, their boxes labelled with class indices, and how to build pyramids."""

    items: Samples
    image_shapes: IntArray
    gt_boxes: list[Boxes]
    folds: IntArray
    scale_range: ScaleRange
    white_level: float
    intensity_config: IntensityConfig
    acf_config: ACFConfig
    n_jobs: int | None
    use_flips: bool = False
    use_rotations: bool = False

    def __len__(self) -> int:
        return len(self.gt_boxes)

    def select_images(self, indices: IntArray) -> DetectionDataset:
        """Return the subset of the images at ``indices``."""
        return replace(
            self,
            items=take_samples(self.items, indices),
            image_shapes=self.image_shapes[indices],
            gt_boxes=take_samples(self.gt_boxes, indices),
            folds=self.folds[indices],
        )

    def make_pyramid(
        self, image: NumericArray, image_shape: Shape, scale_range: ScaleRange
    ) -> Pyramid:
        """Return the pyramid of a decoded image."""
        image = normalize_intensity(image, self.white_level, self.intensity_config)
        return ACFPyramid(image, image_shape, scale_range, self.acf_config)

    def make_negative_sampler(self, windows_per_round: int) -> NegativeSampler:
        """Return a sampler of the background windows of these images."""
        return NegativeSampler(
            ImageBatch(self.items),
            self.gt_boxes,
            self.scale_range,
            flip_probability=0.5 if self.use_flips else 0,
            windows_per_round=windows_per_round,
            make_pyramid=self.make_pyramid,
            use_rotations=self.use_rotations,
        )

    def list_samples(self, max_count: int) -> list[AugmentedSample]:
        """Return up to ``max_count`` samples, in epochs with one variant of each image."""
        flip_count = 2 if self.use_flips else 1
        rotation_count = ROTATION_COUNT if self.use_rotations else 1
        # Pseudo-random, because the order of the images is periodic in their folds and classes.
        first_rotations = np.random.default_rng(0).integers(rotation_count, size=len(self)).tolist()
        samples = [
            AugmentedSample(
                index,
                is_flipped=(index + epoch) % flip_count == 1,
                rotation=(first_rotation + epoch // flip_count) % rotation_count,
            )
            for epoch in range(flip_count * rotation_count)
            for index, first_rotation in enumerate(first_rotations)
        ]
        return samples[:max_count]

    def get_image_shape(self, sample: AugmentedSample) -> Shape:
        """Return the full-resolution shape of a sample."""
        return rotate_shape(self.image_shapes[sample.image_index].tolist(), sample.rotation)

    def get_gt_boxes(self, sample: AugmentedSample) -> Boxes:
        """Return the ground truth of a sample, flipped and rotated like its image."""
        gt_boxes = self.gt_boxes[sample.image_index]
        height, width = self.image_shapes[sample.image_index].tolist()
        if sample.is_flipped:
            gt_boxes = flip_boxes(gt_boxes, width)
        return rotate_boxes(gt_boxes, (height, width), sample.rotation)

    def map_samples[Result](
        self,
        function: Callable[[LoadedSample], Result],
        samples: list[AugmentedSample],
        progress: Progress,
    ) -> list[Result]:
        """Load each sample and return the result of ``function`` for it, computed on threads."""

        def process_sample(sample_index: int) -> Result:
            sample = samples[sample_index]
            image, _ = load_image(self.items[sample.image_index], self.scale_range)
            if sample.is_flipped:
                image = flip_image(image)
            image = rotate_image(image, sample.rotation)
            pyramid = self.make_pyramid(image, self.get_image_shape(sample), self.scale_range)
            return function(LoadedSample(sample_index, pyramid, self.get_gt_boxes(sample)))

        with single_threaded_blas:
            return map_threads(process_sample, range(len(samples)), self.n_jobs, progress)


def has_oriented_class(dataset: DetectionDataset, config: DatasetConfig) -> bool:
    """Return whether the objects of any class share one left-right orientation, as arrows may."""

    def extract_flip_pairs(sample: LoadedSample) -> tuple[Float32Array, IntArray]:
        boxes = sample.gt_boxes[~sample.gt_boxes.ignore][: config.orientation_max_boxes_per_image]
        crops = roi_align(sample.pyramid, boxes.xyxy, config.orientation_roi_size)
        features = compute_grid_features(crops)
        flipped_features = compute_grid_features(crops[:, :, ::-1])
        return np.stack([features, flipped_features], axis=1), boxes.labels

    samples = [
        AugmentedSample(index, is_flipped=False)
        for index, boxes in enumerate(dataset.gt_boxes)
        if not boxes.ignore.all()
    ]
    samples = samples[: config.orientation_max_images]
    results = dataset.map_samples(extract_flip_pairs, samples, NO_PROGRESS)
    flip_pairs, labels = map(np.concatenate, zip(*results, strict=True))
    tested_labels = np.flatnonzero(np.bincount(labels) >= config.orientation_min_class_boxes)
    return any(has_consistent_orientation(flip_pairs[labels == label]) for label in tested_labels)


class SampleSet(NamedTuple):
    """The samples that the stages after the cascade are trained on, and those stages' seed."""

    dataset: DetectionDataset
    samples: list[AugmentedSample]
    seed: int

    @property
    def folds(self) -> IntArray:
        """The fold of each sample."""
        return self.dataset.folds[[sample.image_index for sample in self.samples]]

    def take_first(self, count: int) -> SampleSet:
        """Return the set of the first ``count`` samples."""
        return self._replace(samples=self.samples[:count])

    def map_samples[Result](
        self, function: Callable[[LoadedSample], Result], progress: Progress
    ) -> list[Result]:
        """Apply `DetectionDataset.map_samples` to these samples."""
        return self.dataset.map_samples(function, self.samples, progress)
