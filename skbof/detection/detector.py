"""The Dalal-Triggs detector: a sliding window on HOG features, for one class of rigid object."""

import itertools
import math
import warnings
from dataclasses import asdict, replace
from numbers import Real
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import check_random_state

from skbof._core.checks import MAX_INTEGER, check_int, check_real, is_auto
from skbof._core.estimators import check_fitted
from skbof._core.linear import is_linear
from skbof._core.progress import Progress
from skbof._core.types import (
    Float32Array,
    Float64Array,
    Images,
    ImageStack,
    NumericArray,
    RandomStateLike,
    Shape,
)
from skbof._images.batch import ImageBatch
from skbof._images.estimator import check_resize
from skbof.boxes import Boxes
from skbof.detection._base import BaseDetector, PerImageList
from skbof.detection._box_ops import (
    ScoredBoxes,
    compute_box_centers,
    compute_box_heights,
    make_boxes,
)
from skbof.detection._config import HOGDetectorConfig, State, WindowConfig
from skbof.detection._hog_training import (
    adjust_intercept,
    check_window,
    compute_small_height,
    has_unlabeled_flipped_objects,
    is_crop_dataset,
    make_default_svm,
    select_cell_size,
    select_window_shape,
)
from skbof.detection._nms import apply_nms_with_box_voting
from skbof.detection._sliding_window.feature_map import HOGFeatureMap
from skbof.detection._sliding_window.negative_mining import NegativeSampler
from skbof.detection._sliding_window.pyramid import MAX_LEVEL_PIXELS, Pyramid, ScaleRange
from skbof.detection._sliding_window.scan import scan_pyramid
from skbof.detection._sliding_window.scorers import make_scorer
from skbof.detection._sliding_window.training import fit_with_hard_negatives
from skbof.detection._sliding_window.window import Window
from skbof.detection._validation import check_gt_boxes, check_mirror, select_positive_xyxy
from skbof.hog import HOGTransformer
from skbof.metrics import BoxesByImage, average_precision

# The ratio of the smallest positive's height to that of the small boxes, and of `min_height_` to
# the smallest positive's height.
MIN_HEIGHT_FACTOR = 0.8
MIN_SCALE_STEP = 1.01
MAX_MINING_ROUNDS = 100
# Above this many pixels in a pyramid, threads work on its levels and not on separate images, which
# keeps the latency of Ctrl-C low.
LARGE_PYRAMID_PIXELS = 2**25


def _check_threshold(value: object) -> float:
    if not isinstance(value, Real) or math.isnan(value):
        raise ValueError(f"threshold must be a number, got {value!r}.")
    return float(value)


def _check_single_class_boxes(images: ImageBatch, y: BoxesByImage) -> list[Boxes]:
    """Return the validated boxes of each image without their labels, which must all be equal."""
    gt_boxes = check_gt_boxes(images, y)
    classes = {label for boxes in gt_boxes for label in boxes.labels[~boxes.ignore].tolist()}
    if len(classes) > 1:
        raise ValueError(
            f"HOGDetector detects one class, but y has {len(classes)}: "
            f"{', '.join(sorted(map(repr, classes))[:5])}. Use ObjectDetector, or select one with "
            "[boxes[boxes.labels == name] for boxes in y]."
        )
    return [Boxes(boxes.xyxy, ignore=boxes.ignore) for boxes in gt_boxes]


def _append_scores(detections: ScoredBoxes) -> Float64Array:
    """Return the rows (x0, y0, x1, y1, score) of the public format."""
    return np.column_stack([detections.boxes, detections.scores])


class HOGDetector(BaseDetector):
    """Multi-scale sliding-window detector on HOG features, for one class of upright object.

    A sample is an image, and its target is an array of bounding boxes ``(x0, y0, x1, y1)``, or a
    :class:`Boxes` of one class. Crops work too: a positive crop has a box that covers it, and a
    negative crop has none.

    Parameters
    ----------
    estimator : classifier, default=None
        Classifies windows as object or background. None is a :class:`LinearSVM`. Linear models
        and boosted trees are evaluated by compiled code; any other gets batches of windows.
    hog : HOGTransformer, default=None
        Extracts the features of a window. None uses blocks of 2×2 cells, interpolated votes, and
        cells a sixteenth of the window's height but at least 4 pixels.
    window_shape : "auto" or (int, int), default="auto"
        Height and width that an object is scaled to, without the margin of one cell that is
        added. "auto" has the median aspect ratio of the boxes and the size of the small ones, with
        a longer side of 32 to 100 pixels. Thin objects are stretched to a shorter side of 16.
    scale_step : float, default=1.05
        Ratio between consecutive scales of the pyramid, at least 1.01.
    min_height : "auto" or float, default="auto"
        Height in pixels of the smallest object to detect. "auto" is `min_height_`.
    max_height : float, default=None
        Height in pixels of the largest object to detect. None is the largest that fits the image.
    mining_rounds : int, default=3
        Number of rounds of hard negative mining, each followed by a refit.
    threshold : float, default=0.0
        The score that a detection must exceed. A score is the classifier's
        ``decision_function`` or, if it has none, its probability minus 0.5.
    mirror : "auto" or bool, default="auto"
        Whether to augment the training set with horizontal flips. "auto" does, unless the
        training images contain flipped objects without a box.
    random_state : int, RandomState or None, default=None
        Seeds the sampling of negatives, and the classifier unless it has its own seed.
    n_jobs : int, default=None
        Number of threads. None uses the cores that this process may use.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    estimator_ : classifier
        The fitted classifier. Class 1 is the object.
    hog_ : HOGTransformer
        Fitted to the window with its margin. Weights reshape to its ``feature_shape_``.
    window_shape_ : (int, int)
        Height and width of the object in the window.
    aspect_ : float
        The aspect ratio, width / height, of the detected boxes.
    mirror_ : bool
        Whether training used horizontal flips.
    min_height_ : float
        0.8 times the height of the smallest positive. A box is excluded from training if its height
        is below both the window's and 0.8 times the tenth percentile of the boxes. For crops, whose
        size is unrelated to test images, it is at most 0.8 times the window's height.
    config_ : dict
        The internal settings at the time of `fit`, which `detect` uses. Its keys are private.

    References
    ----------
    N. Dalal and B. Triggs, "Histograms of oriented gradients for human detection", CVPR 2005.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import HOGDetector
    >>> from skbof.metrics import box_iou
    >>> image = data.astronaut()[:300, :400]
    >>> face_box = [175, 70, 275, 180]
    >>> detector = HOGDetector(random_state=0).fit([image], [[face_box]])
    >>> (detections,) = detector.predict([image])
    >>> box_iou(detections, [face_box]) > 0.8
    array([[ True]])
    """

    config_: State
    min_height_: float

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        hog: HOGTransformer | None = None,
        window_shape: str | Shape = "auto",
        scale_step: float = 1.05,
        min_height: str | float = "auto",
        max_height: float | None = None,
        mining_rounds: int = 3,
        threshold: float = 0.0,
        mirror: str | bool = "auto",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.hog = hog
        self.window_shape = window_shape
        self.scale_step = scale_step
        self.min_height = min_height
        self.max_height = max_height
        self.mining_rounds = mining_rounds
        self.threshold = threshold
        self.mirror = mirror
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: BoxesByImage) -> Self:
        """Train the detector. Regions without a ground-truth box are negatives.

        Parameters
        ----------
        X : list or array
            The images: arrays, PIL images or file paths.
        y : sequence of Boxes or of array-like of shape (k, 4)
            The ground-truth boxes of each image, as ``(x0, y0, x1, y1)``. ``k`` may be 0.

        Returns
        -------
        self : HOGDetector
            The fitted detector.
        """
        mining_rounds = check_int("mining_rounds", self.mining_rounds, 0, MAX_MINING_ROUNDS)
        use_flips = check_mirror(self.mirror)
        _check_threshold(self.threshold)
        classifier = self._check_estimator()
        images = ImageBatch(X)
        gt_boxes = _check_single_class_boxes(images, y)
        config = HOGDetectorConfig()
        positive_boxes = self._fit_window(images, select_positive_xyxy(gt_boxes), config.window)
        scale_range = self._make_scale_range(images, config.window)
        scale_range = scale_range._replace(min_heights=np.array([self.min_height_]))
        flip_pairs = self._extract_flip_pairs(images, positive_boxes, scale_range)
        random_state = check_random_state(self.random_state)
        seeds = random_state.randint(MAX_INTEGER, size=mining_rounds + 1).tolist()
        if use_flips is None:
            progress = Progress("Horizontal flips", self.verbose)
            use_flips = not has_unlabeled_flipped_objects(
                images, gt_boxes, scale_range, flip_pairs, seeds[0], self.n_jobs, progress
            )
        positives = flip_pairs.reshape(2 * len(flip_pairs), -1) if use_flips else flip_pairs[:, 0]
        # If the positives are flipped, the negatives must be too.
        sampler = NegativeSampler(images, gt_boxes, scale_range, 0.5 if use_flips else 0)
        self.estimator_, negatives = fit_with_hard_negatives(
            classifier, positives, sampler, seeds, self.n_jobs, Progress("Negatives", self.verbose)
        )
        if self.estimator is None:
            adjust_intercept(self.estimator_, positives, negatives, len(flip_pairs))
        self.mirror_ = use_flips
        self.config_ = asdict(config)
        return self

    def detect(self, X: Images, threshold: float | None = None) -> list[Float64Array]:
        """Detect objects, and return their boxes and scores.

        Parameters
        ----------
        X : list or array
            The images: arrays, PIL images or file paths.
        threshold : float, default=None
            Overrides the detector's `threshold` for this call. ``-np.inf`` keeps every detection.

        Returns
        -------
        detections : list of ndarray of shape (k, 5)
            For each image, rows ``(x0, y0, x1, y1, score)``, by descending score. The box of a
            truncated object extends beyond the image border.
        """
        threshold = _check_threshold(self.threshold if threshold is None else threshold)
        return PerImageList(map(_append_scores, self._detect_objects(ImageBatch(X), threshold)))

    def predict(self, X: Images) -> list[Float64Array]:
        """Detect the objects whose score exceeds `threshold`.

        Parameters
        ----------
        X : list or array
            The images: arrays, PIL images or file paths.

        Returns
        -------
        boxes : list of ndarray of shape (k, 4)
            For each image, rows ``(x0, y0, x1, y1)``, by descending score.
        """
        threshold = _check_threshold(self.threshold)
        detections_by_image = self._detect_objects(ImageBatch(X), threshold)
        return PerImageList(detections.boxes for detections in detections_by_image)

    def score(self, X: Images, y: BoxesByImage) -> float:
        """Return the average precision at an IoU of 0.5, over all thresholds.

        Parameters
        ----------
        X : list or array
            The images: arrays, PIL images or file paths.
        y : sequence of Boxes or of array-like of shape (k, 4)
            The ground-truth boxes of each image.

        Returns
        -------
        score : float
            See :func:`skbof.metrics.average_precision`.
        """
        images = ImageBatch(X)
        gt_boxes = _check_single_class_boxes(images, y)
        detections = self._detect_objects(images, -math.inf)
        heights = compute_box_heights(np.vstack([boxes.xyxy[~boxes.ignore] for boxes in gt_boxes]))
        min_height, _ = self._check_height_range()
        small_count = np.sum(heights < MIN_HEIGHT_FACTOR * min_height)
        if 2 * small_count > len(heights):
            warnings.warn(
                f"The minimum height is {min_height:.0f} pixels, but {small_count} of "
                f"{len(heights)} boxes in y are smaller. Set min_height={heights.min():.0f}.",
                stacklevel=2,
            )
        return average_precision(gt_boxes, [*map(_append_scores, detections)])

    def _upgrade_state(self, version: int) -> None:
        is_fitted = hasattr(self, "window_shape_")
        if version == 1:
            self.mirror = True
            if is_fitted:
                self.mirror_ = True
                self.aspect_ = self.window_shape_[1] / self.window_shape_[0]
        if version == 2 and is_fitted:
            # The values of 0.2.0 are literals, so that tuning never changes a migrated detector.
            self.config_ = {
                "window": {"margin": 1, "max_truncation": 0.2},
                "nms": {
                    "iou_threshold": 0.3,
                    "containment_threshold": 0.8,
                    "voting_iou": 0.5,
                    "voting_score_range": 0.5,
                },
            }

    def _get_inner_steps(self) -> list[BaseEstimator]:
        """Return the estimators that a window passes through; see `skbof._core.composites`."""
        return [self.hog_, self.estimator_] if hasattr(self, "estimator_") else []

    def _check_estimator(self) -> BaseEstimator:
        """Return the window classifier to fit."""
        if self.estimator is None:
            return make_default_svm()
        if not (isinstance(self.estimator, BaseEstimator) and is_classifier(self.estimator)):
            raise ValueError(f"estimator must be a classifier or None, got {self.estimator!r}.")
        return self.estimator

    def _fit_window(
        self, images: ImageBatch, boxes_by_image: list[Float64Array], config: WindowConfig
    ) -> list[Float64Array]:
        """Fit the window and the minimum height, and return each image's positive boxes."""
        all_boxes = np.concatenate(boxes_by_image)
        if is_auto(self.window_shape):
            (height, width), aspect_ratio = select_window_shape(all_boxes)
        else:
            height, width = check_resize("window_shape", self.window_shape)
            aspect_ratio = width / height
        hog = self._make_hog(height)
        window = Window(HOGFeatureMap(hog._make_descriptor()), (height, width), config)
        check_window(window)
        self.hog_ = hog.fit([np.zeros(window.outer_shape, np.uint8)])
        self.window_shape_ = window.shape
        self.aspect_ = aspect_ratio
        # A small outlier below the window's resolution is neither a positive nor background.
        native_height = min(height, width / aspect_ratio)
        height_threshold = min(native_height, MIN_HEIGHT_FACTOR * compute_small_height(all_boxes))
        positives = [
            boxes[compute_box_heights(boxes) >= height_threshold] for boxes in boxes_by_image
        ]
        smallest_height = float(compute_box_heights(np.concatenate(positives)).min())
        if is_crop_dataset(images.shapes, boxes_by_image):
            smallest_height = min(smallest_height, native_height)
        self.min_height_ = MIN_HEIGHT_FACTOR * smallest_height
        if aspect_ratio != width / height:  # A thin box is stretched to fill the window.
            return positives
        return [
            make_boxes(
                compute_box_centers(boxes), compute_box_heights(boxes)[:, None] * [1, aspect_ratio]
            )
            for boxes in positives
        ]

    def _make_hog(self, window_height: int) -> HOGTransformer:
        if self.hog is None:
            cell_size = select_cell_size(window_height)
            return HOGTransformer(
                pixels_per_cell=(cell_size, cell_size), cells_per_block=(2, 2), interpolate=True
            )
        if not isinstance(self.hog, HOGTransformer) or self.hog.resize is not None:
            raise ValueError(
                f"hog must be None or a HOGTransformer with resize=None, got {self.hog!r}. "
                "window_shape sets the size of the window."
            )
        return clone(self.hog)

    def _extract_flip_pairs(
        self, images: ImageBatch, boxes_by_image: list[Float64Array], scale_range: ScaleRange
    ) -> Float32Array:
        """Return the features (boxes, 2, n) of each box and its flip, and validate every image."""
        hog = self.hog_._make_descriptor()

        def extract_stack(indices: slice, stack: ImageStack) -> list[Float32Array]:
            hog.check_pixels(stack)
            decode_scales = np.tile((stack.shape[1:3] / images.shapes[indices.start])[::-1], 2)
            return [
                scale_range.window.extract_flip_pair(image, decode_scales * box)
                for image, boxes in zip(stack, boxes_by_image[indices], strict=True)
                for box in boxes
            ]

        progress = Progress("Positives", self.verbose)
        decode_shapes = scale_range.compute_decode_shapes(images.shapes)
        pairs_by_stack = images.map(
            extract_stack, self.n_jobs, progress, target_shapes=decode_shapes
        )
        return np.stack([*itertools.chain(*pairs_by_stack)])

    def _check_height_range(self) -> tuple[float, float]:
        """Return ``min_height`` and ``max_height`` as numbers."""
        max_height = math.inf
        if self.max_height is not None:
            max_height = check_real("max_height", self.max_height, 1)
        min_height = min(self.min_height_, max_height)
        if not is_auto(self.min_height):
            min_height = check_real("min_height", self.min_height, 1)
        if min_height > max_height:
            raise ValueError(f"min_height={min_height:g} exceeds max_height={max_height:g}.")
        return min_height, max_height

    def _make_scale_range(self, images: ImageBatch, config: WindowConfig) -> ScaleRange:
        """Return the parameters' scale range. Raise an error if a level would be too large."""
        scale_step = check_real("scale_step", self.scale_step, MIN_SCALE_STEP)
        min_height, max_height = self._check_height_range()
        window = Window(HOGFeatureMap(self.hog_._make_descriptor()), self.window_shape_, config)
        scale_range = ScaleRange(
            window, np.array([self.aspect_]), np.array([min_height]), scale_step, max_height
        )
        largest_index = int(images.shapes.prod(axis=1).argmax())
        valid_height = scale_range.compute_min_valid_heights(images.shapes[largest_index]).item()
        if min_height < valid_height:
            raise images.make_error(
                largest_index,
                f"would be upscaled to over {MAX_LEVEL_PIXELS:,} pixels for a minimum height of "
                f"{min_height:g}. Set min_height to at least {math.ceil(valid_height)}, or split "
                "the image into tiles.",
            )
        return scale_range

    def _detect_objects(self, images: ImageBatch, threshold: float) -> list[ScoredBoxes]:
        check_fitted(self, "estimator_")
        config = HOGDetectorConfig.from_state(self.config_)
        nms_config = config.nms
        if not is_linear(self.estimator_):  # Its scores have no margin to scale the votes by.
            nms_config = replace(nms_config, voting_score_range=0)
        scale_range = self._make_scale_range(images, config.window)
        hog = self.hog_._make_descriptor()
        scorer = make_scorer(self.estimator_, scale_range.window.feature_shape)
        n_jobs = self.n_jobs if scorer.is_compiled else 1

        def detect_image(image: NumericArray, image_shape: Shape) -> ScoredBoxes:
            pyramid = Pyramid(image, image_shape, scale_range)
            min_voter_score = threshold - nms_config.voting_score_range
            candidates = scan_pyramid(pyramid, scorer, min_voter_score, n_jobs)
            return apply_nms_with_box_voting(candidates, threshold, nms_config)

        def detect_stack(indices: slice, stack: ImageStack) -> list[ScoredBoxes]:
            hog.check_pixels(stack)
            image_shape = tuple(images.shapes[indices.start].tolist())
            return [detect_image(image, image_shape) for image in stack]

        # The areas of the levels are a geometric series.
        first_level_pixels = images.shapes.prod(axis=1) * scale_range.max_scale**2
        pyramid_pixels = first_level_pixels / (1 - scale_range.scale_step**-2)
        detections_by_stack = images.map(
            detect_stack,
            1 if pyramid_pixels.max() > LARGE_PYRAMID_PIXELS else n_jobs,
            Progress("Detecting", self.verbose),
            cost_per_image=pyramid_pixels,
            target_shapes=scale_range.compute_decode_shapes(images.shapes),
        )
        return [*itertools.chain(*detections_by_stack)]
