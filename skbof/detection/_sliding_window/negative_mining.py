"""Negative training windows: random background, and the hard negatives of a classifier.

The constants affect training only. Mining was tuned on the UIUC car test scenes, and on drawn
figures pasted on photographs.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from skbof._core.parallel import make_slices, map_threads
from skbof._core.progress import Progress
from skbof._core.types import (
    BoolArray,
    Float32Array,
    Float64Array,
    ImageLike,
    IntArray,
    NumericArray,
    Shape,
)
from skbof._images.batch import ImageBatch
from skbof._images.resize import resize
from skbof.boxes import Boxes
from skbof.detection._augmentation import (
    ROTATION_COUNT,
    flip_boxes,
    flip_image,
    rotate_boxes,
    rotate_image,
    rotate_shape,
)
from skbof.detection._box_ops import compute_box_areas, compute_pairwise_ioa, make_image_box
from skbof.detection._sliding_window.local_maxima import find_local_maxima
from skbof.detection._sliding_window.pyramid import Pyramid, ScaleRange
from skbof.detection._sliding_window.scorers import Scorer, make_random_scorer
from skbof.metrics import find_overlapping_pairs

# A background window has a lower IoU than this with every ground-truth box, and a lower
# intersection over its own area (IoA) with every ignored box, such as a crowd.
MAX_BACKGROUND_IOU = 0.3
MAX_IGNORED_IOA = 0.5
# The scale step is coarse for speed. A random offset, in steps, covers the scales in between over
# several rounds. There are few offsets, so that level shapes recur and their filters stay cached.
MINING_SCALE_STEP = 1.3
SCALE_OFFSETS = -3 / 8, -1 / 8, 1 / 8, 3 / 8
MAX_NEGATIVE_CROP_AREA = 2  # An image without boxes is a crop up to this many median box areas.
MIN_POSITIVE_CROP_COVERAGE = 0.9  # An image is a positive crop if a box covers this fraction.
MOSAIC_GRID_SIZE = 8
MIN_RANDOM_WINDOWS_PER_IMAGE = 40  # Amortises the pyramid that random windows also need.


def is_background(windows: Float64Array, gt_boxes: Boxes) -> BoolArray:
    """Return the mask of the ``windows`` (k, 4) that match none of an image's ``gt_boxes``."""
    mask = np.ones(len(windows), bool)
    matched_indices, _, _ = find_overlapping_pairs(windows, gt_boxes.xyxy, MAX_BACKGROUND_IOU)
    mask[matched_indices] = False
    if gt_boxes.ignore.any():
        ioa = compute_pairwise_ioa(windows, gt_boxes.xyxy[gt_boxes.ignore])
        mask &= ioa.max(axis=1) < MAX_IGNORED_IOA
    return mask


def is_outside_ignored_boxes(windows: Float64Array, gt_boxes: Boxes) -> BoolArray:
    """Return the mask of the ``windows`` (k, 4) that match none of the ignored ``gt_boxes``."""
    return is_background(windows, gt_boxes[gt_boxes.ignore])


def load_image(item: ImageLike, scale_range: ScaleRange) -> tuple[NumericArray, Shape]:
    """Return an image at the lowest resolution that ``scale_range`` needs, and its full shape."""
    images = ImageBatch([item])
    decode_shapes = scale_range.compute_decode_shapes(images.shapes)
    (image,) = images.map(lambda _, stack: stack[0], 1, target_shapes=decode_shapes)
    return image, tuple(images.shapes[0].tolist())


def _make_mosaic(tiles: list[NumericArray]) -> NumericArray:
    """Arrange tiles of equal size in a square grid, repeating them to fill it."""
    grid = np.stack(np.broadcast_arrays(*tiles))[np.arange(MOSAIC_GRID_SIZE**2) % len(tiles)]
    return np.vstack([np.hstack([*row]) for row in np.split(grid, MOSAIC_GRID_SIZE)])


def mine_hard_negatives(
    pyramid: Pyramid, gt_boxes: Boxes, scorer: Scorer, max_count: int
) -> list[Float32Array]:
    """Return the features of the ``max_count`` top-scoring background windows of an image."""
    top_scores = np.empty(0)
    negatives: list[Float32Array] = []
    for level in pyramid:
        threshold = top_scores[-1] if len(top_scores) == max_count else -math.inf
        maxima = find_local_maxima(level, scorer.score_windows(level.features), threshold)
        if not len(maxima):
            continue
        maxima = maxima[is_background(maxima.boxes, gt_boxes)]
        maxima = maxima[np.argsort(-maxima.scores, kind="stable")[:max_count]]
        negatives += level.extract_windows(maxima.boxes, pyramid.window.feature_shape)
        top_scores = np.concatenate([top_scores, maxima.scores])
        order = np.argsort(-top_scores, kind="stable")[:max_count]
        top_scores = top_scores[order]
        negatives = [negatives[index] for index in order]
    return negatives


class NegativeSampler:
    """Samples up to ``windows_per_round`` background windows from the training images.

    Full images are scanned one by one. Negative crops are too small to scan, and are tiled into
    mosaics. Each image or mosaic is flipped horizontally with ``flip_probability``. With
    ``use_rotations``, it is also rotated by a random multiple of 90 degrees.
    """

    def __init__(
        self,
        images: ImageBatch,
        gt_boxes: list[Boxes],
        scale_range: ScaleRange,
        flip_probability: float,
        windows_per_round: int = 1000,
        make_pyramid: Callable[[NumericArray, Shape, ScaleRange], Pyramid] = Pyramid,
        use_rotations: bool = False,
    ) -> None:
        self.window = scale_range.window
        self.windows_per_round = windows_per_round
        self._items = images.items
        self._gt_boxes = gt_boxes
        self._scale_range = scale_range._replace(scale_step=MINING_SCALE_STEP)
        self._flip_probability = flip_probability
        self._make_pyramid = make_pyramid
        self._use_rotations = use_rotations
        image_areas = images.shapes.prod(axis=1)
        box_areas = [compute_box_areas(boxes.xyxy) for boxes in gt_boxes]
        max_box_areas = np.array([areas.max(initial=0) for areas in box_areas])
        max_crop_area = MAX_NEGATIVE_CROP_AREA * np.median(np.concatenate(box_areas))
        is_positive_crop = max_box_areas >= MIN_POSITIVE_CROP_COVERAGE * image_areas
        self._is_negative_crop = (max_box_areas == 0) & (image_areas <= max_crop_area)
        self._is_mostly_background = max_box_areas < MAX_BACKGROUND_IOU * image_areas
        self._full_image_indices = np.flatnonzero(~self._is_negative_crop & ~is_positive_crop)

    def sample_windows(
        self, scorer: Scorer | None, seed: int, n_jobs: int | None, progress: Progress
    ) -> list[Float32Array]:
        """Return the features of the hard negatives of ``scorer``, or of random ones for None."""
        groups = self._shuffle_groups(np.random.default_rng(seed))[: self.windows_per_round]
        if scorer is None:
            groups.sort(key=lambda group: not self._is_mostly_background[group[0]])
            del groups[self.windows_per_round // MIN_RANDOM_WINDOWS_PER_IMAGE + 1 :]

        def sample_group(group_index: int) -> list[Float32Array]:
            rng = np.random.default_rng([seed, group_index])
            max_count = self.windows_per_round // len(groups)
            return self._sample_group(groups[group_index], scorer, max_count, rng)

        n_jobs = n_jobs if scorer is None or scorer.is_compiled else 1
        negatives_by_group = map_threads(sample_group, range(len(groups)), n_jobs, progress)
        negatives = [*itertools.chain(*negatives_by_group)]
        if scorer is None and not negatives:
            raise ValueError(
                "X has no background windows, because the boxes in y cover their images. Add "
                "images without objects, each with an empty list of boxes."
            )
        return negatives

    def _shuffle_groups(self, rng: np.random.Generator) -> list[IntArray]:
        """Return groups of image indices in random order: one full image, or a mosaic's crops."""
        crop_indices = rng.permutation(np.flatnonzero(self._is_negative_crop))
        mosaics = make_slices(len(crop_indices), MOSAIC_GRID_SIZE**2)
        groups = [*self._full_image_indices[:, None], *(crop_indices[mosaic] for mosaic in mosaics)]
        return [groups[index] for index in rng.permutation(len(groups))]

    def _sample_group(
        self, group: IntArray, scorer: Scorer | None, max_count: int, rng: np.random.Generator
    ) -> list[Float32Array]:
        gt_boxes = self._gt_boxes[group[0]]
        if not self._is_negative_crop[group[0]]:
            scale_range = self._scale_range
            image, image_shape = load_image(self._items[group[0]], scale_range)
        elif scorer is None:
            return self._extract_crop_features(group)[:max_count]
        else:
            height, width = self.window.shape
            scale_range = ScaleRange(
                self.window, np.array([width / height]), np.array([height]), MINING_SCALE_STEP
            )
            image = _make_mosaic(self._load_crops(group))
            image_shape = image.shape[:2]
        if rng.random() < self._flip_probability:
            image = flip_image(image)
            gt_boxes = flip_boxes(gt_boxes, image_shape[1])
        if self._use_rotations:
            rotation = int(rng.integers(ROTATION_COUNT))
            image = rotate_image(image, rotation)
            gt_boxes = rotate_boxes(gt_boxes, image_shape, rotation)
            image_shape = rotate_shape(image_shape, rotation)
        scale_range = _jitter_scale_range(scale_range, image_shape, rng)
        pyramid = self._make_pyramid(image, image_shape, scale_range)
        scorer = scorer or make_random_scorer(rng, self.window.feature_shape)
        return mine_hard_negatives(pyramid, gt_boxes, scorer, max_count)

    def _load_crops(self, image_indices: IntArray) -> list[NumericArray]:
        """Return negative crops, resized to the window."""
        images = ImageBatch([self._items[index] for index in image_indices])
        stacks = images.map(lambda _, stack: resize(stack, self.window.shape), 1)
        return [*itertools.chain(*stacks)]

    def _extract_crop_features(self, image_indices: IntArray) -> list[Float32Array]:
        """Return the features of whole negative crops, with the padding that positive crops get."""
        (box,) = make_image_box(self.window.shape)
        variant_count = 2 if self._flip_probability else 1
        return [
            features
            for crop in self._load_crops(image_indices)
            for features in self.window.extract_flip_pair(crop, box)[:variant_count]
        ]


def _jitter_scale_range(
    scale_range: ScaleRange, image_shape: Shape, rng: np.random.Generator
) -> ScaleRange:
    """Return the scales to mine an image at, which start at one of the `SCALE_OFFSETS`."""
    # An image that is smaller than the objects still gives negatives, if the window fits in it.
    fitting_heights = scale_range.compute_max_valid_heights(image_shape) / MINING_SCALE_STEP
    fitting_heights = np.maximum(fitting_heights, scale_range.window.shape[0])
    min_heights = np.minimum(scale_range.min_heights, fitting_heights)
    min_heights = min_heights * MINING_SCALE_STEP ** rng.choice(SCALE_OFFSETS)
    min_heights = np.maximum(min_heights, scale_range.compute_min_valid_heights(image_shape))
    return scale_range._replace(min_heights=min_heights, max_height=math.inf)
