"""The general object detector, for many classes of any shape."""

import functools
import itertools
from dataclasses import asdict, replace
from typing import Self

import numpy as np
from sklearn.utils import check_random_state

from skbof._core.checks import MAX_INTEGER, check_bool, check_fraction, check_real, is_auto
from skbof._core.estimators import check_fitted
from skbof._core.parallel import single_threaded_blas
from skbof._core.progress import Progress
from skbof._core.samples import Samples, take_samples
from skbof._core.types import Images, ImageStack, NumericArray, RandomStateLike, Shape
from skbof._images.batch import ImageBatch
from skbof._images.distribute import map_batches
from skbof._images.errors import remap_image_indices
from skbof._images.intensity import ImageStatistics, normalize_intensity
from skbof.boxes import Boxes
from skbof.detection._base import BaseDetector, PerImageList
from skbof.detection._config import State
from skbof.detection._multistage.acf import ACFPyramid, make_acf_window
from skbof.detection._multistage.config import ACFConfig, InferenceConfig, MultiStageConfig
from skbof.detection._multistage.dataset import (
    DetectionDataset,
    assign_folds,
    has_oriented_class,
    select_training_images,
)
from skbof.detection._multistage.intensity import IntensityStatistics
from skbof.detection._multistage.migration import (
    make_format_2_config,
    migrate_format_2_exposure,
    migrate_format_2_stages,
)
from skbof.detection._multistage.model import MultiStageModel
from skbof.detection._multistage.scale_range import fit_scale_range
from skbof.detection._multistage.training import fit_model
from skbof.detection._sliding_window.pyramid import ScaleRange
from skbof.detection._validation import check_gt_boxes, check_mirror, encode_labels
from skbof.metrics import BoxesByImage, average_precision

IMAGE_BATCH_SIZE = 4
# Freeing a block of this size raises glibc's mmap and trim thresholds, so the heap keeps a frame's
# temporary arrays for the next frame. That saves a tenth of the time. The block is never written,
# so it uses no physical memory.
MALLOC_WARMUP_BYTES = 30 * 2**20

type _ImageResult = tuple[Boxes, ImageStatistics]


def _compute_image_statistics(_: slice, stack: ImageStack) -> list[ImageStatistics]:
    return [*map(ImageStatistics.from_image, stack)]


class ObjectDetector(BaseDetector):
    """Multi-class object detector, trained on images with bounding boxes.

    Boosted trees on aggregated channel features generate region proposals. Two linear heads, on
    gradients, colours and a Fisher vector, then refine and classify each box. A score is the
    probability of a true positive, calibrated on out-of-fold predictions.

    Parameters
    ----------
    threshold : float, default=0.35
        The minimum score of a box that `predict` returns. 0 returns every detection. It can be set
        after `fit`.
    mirror : "auto" or bool, default="auto"
        Whether to augment the training set with horizontal flips. "auto" does, unless the objects
        of any class all have the same left-right orientation.
    rotate : bool, default=False
        Whether to augment the training set with rotations by 90, 180 and 270 degrees, for objects
        that have no upright orientation, as under a microscope or from the air.
    min_height : "auto" or float, default="auto"
        Height in pixels of the smallest object to detect, at least 4. "auto" is `min_heights_`. It
        can be set after `fit`.
    random_state : int, RandomState or None, default=None
        Seeds the sampling of images and windows, the trees and the codebooks.
    n_jobs : int, default=None
        Number of threads, or of joblib's workers in `predict`. None uses the cores that this
        process may use.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels of the training boxes, sorted.
    mirror_ : bool
        Whether training used horizontal flips.
    aspects_ : ndarray of shape (n_aspects,)
        The aspect ratios, width / height, of the proposals before box regression.
    min_heights_ : ndarray of shape (n_aspects,)
        For each aspect ratio, a height just below that of its small training boxes.
    window_shape_ : (int, int)
        Height and width of an object in the proposal window.
    exposure_ : dict
        ``"white"`` is the white level of the training images. The other keys are private.
    stages_ : dict
        The trees, codebooks and weights of the stages. Its keys are private.
    config_ : dict
        The internal settings at the time of `fit`, which `predict` uses. Its keys are private.

    Notes
    -----
    Training uses at most 1,000 images, which bounds its time and memory. The sample is stratified,
    so that rare classes remain.

    References
    ----------
    P. Dollár, R. Appel, S. Belongie and P. Perona, "Fast feature pyramids for object detection",
    IEEE TPAMI 2014.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import Boxes, ObjectDetector
    >>> image = data.astronaut()[::2, ::2]
    >>> boxes = Boxes([[88, 35, 138, 90], [65, 172, 105, 212]], ["face", "badge"])
    >>> detector = ObjectDetector(random_state=0).fit([image], [boxes])
    >>> (detections,) = detector.predict([image[10:, 20:]])
    >>> sorted(detections.labels.tolist())
    ['badge', 'face']
    """

    config_: State
    exposure_: State
    stages_: State

    def __init__(
        self,
        *,
        threshold: float = 0.35,
        mirror: str | bool = "auto",
        rotate: bool = False,
        min_height: str | float = "auto",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.threshold = threshold
        self.mirror = mirror
        self.rotate = rotate
        self.min_height = min_height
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
            The ground-truth boxes of each image. ``k`` may be 0. Plain arrays have the class
            "object".

        Returns
        -------
        self : ObjectDetector
            The fitted detector.
        """
        check_fraction("threshold", self.threshold)
        use_flips = check_mirror(self.mirror)
        check_bool("rotate", self.rotate)
        images = ImageBatch(X)
        self.classes_, gt_boxes = encode_labels(check_gt_boxes(images, y), images.shapes)
        config = MultiStageConfig()
        training = config.training
        rng = np.random.default_rng(check_random_state(self.random_state).randint(MAX_INTEGER))
        image_indices = select_training_images(gt_boxes, training.dataset, rng)
        with remap_image_indices(image_indices):
            images = ImageBatch(take_samples(images.items, image_indices))
            dataset = self._fit_dataset(images, take_samples(gt_boxes, image_indices), config)
        if use_flips is None:
            use_flips = not has_oriented_class(dataset, training.dataset)
        dataset = replace(dataset, use_flips=use_flips)
        model = fit_model(dataset, len(self.classes_), config, rng, self.verbose)
        self.mirror_ = use_flips
        self.stages_ = model.to_state()
        self.config_ = asdict(config)
        return self

    def predict(self, X: Images) -> list[Boxes]:
        """Detect the objects whose score is at least `threshold`.

        Parameters
        ----------
        X : list or array
            The images: arrays, PIL images or file paths.

        Returns
        -------
        detections : list of Boxes
            For each image, its boxes with their labels and scores, by descending score.
        """
        check_fitted(self, "stages_")
        return self._detect_objects(ImageBatch(X), check_fraction("threshold", self.threshold))

    def score(self, X: Images, y: BoxesByImage) -> float:
        """Return the mean average precision (mAP) at an IoU of 0.5.

        Parameters
        ----------
        X : list or array
            The images: arrays, PIL images or file paths.
        y : sequence of Boxes or of array-like of shape (k, 4)
            The ground-truth boxes of each image.

        Returns
        -------
        score : float
            From 0 to 1, independent of `threshold`. See :func:`skbof.metrics.average_precision`.
        """
        check_fitted(self, "stages_")
        images = ImageBatch(X)
        default_label = self.classes_[0] if len(self.classes_) == 1 else None
        gt_boxes = check_gt_boxes(images, y, default_label)
        return average_precision(gt_boxes, self._detect_objects(images, 0))

    def _upgrade_state(self, version: int) -> None:
        if version != 2:
            return
        self.rotate = False
        if hasattr(self, "stages_"):
            self.stages_ = migrate_format_2_stages(self.stages_)
            self.exposure_ = migrate_format_2_exposure(self.exposure_)
            self.config_ = make_format_2_config()

    def _fit_dataset(
        self, images: ImageBatch, gt_boxes: list[Boxes], config: MultiStageConfig
    ) -> DetectionDataset:
        """Fit the scale range and the white level, which validates every image's pixels."""
        acf_config = config.inference.acf
        intensity_config = config.inference.intensity
        fitted_range = fit_scale_range(
            gt_boxes, images.shapes, config.training.scale_range, acf_config, self.rotate
        )
        self.window_shape_ = fitted_range.window.shape
        self.aspects_ = fitted_range.aspect_ratios
        self.min_heights_ = fitted_range.min_heights
        scale_range = self._make_scale_range(acf_config)
        statistics = images.map(
            _compute_image_statistics,
            self.n_jobs,
            Progress("Reading", self.verbose),
            target_shapes=scale_range.compute_decode_shapes(images.shapes),
        )
        intensity = IntensityStatistics.from_images(
            [*itertools.chain(*statistics)], intensity_config
        )
        self.exposure_ = intensity._asdict()
        return DetectionDataset(
            items=images.items,
            image_shapes=images.shapes,
            gt_boxes=gt_boxes,
            folds=assign_folds(gt_boxes, config.training.dataset.fold_count),
            scale_range=scale_range,
            white_level=intensity.white,
            intensity_config=intensity_config,
            acf_config=acf_config,
            n_jobs=self.n_jobs,
            use_rotations=self.rotate,
        )

    def _make_scale_range(self, config: ACFConfig) -> ScaleRange:
        """Return the fitted scale range, or that of an explicit ``min_height``."""
        min_heights = self.min_heights_
        if not is_auto(self.min_height):
            min_height = check_real("min_height", self.min_height, config.min_box_side)
            min_heights = np.maximum(min_height, config.min_box_side / self.aspects_)
        window = make_acf_window(self.window_shape_, config)
        return ScaleRange(window, self.aspects_, min_heights, config.scale_step)

    def _detect_objects(self, images: ImageBatch, threshold: float) -> list[Boxes]:
        config = InferenceConfig.from_state(self.config_["inference"])
        detect_batch = functools.partial(self._detect_batch, threshold=threshold, config=config)
        progress = Progress("Detecting", self.verbose)
        batches = map_batches(detect_batch, images.items, IMAGE_BATCH_SIZE, self.n_jobs, progress)
        results = [*itertools.chain(*batches)]
        IntensityStatistics(**self.exposure_).warn_if_out_of_distribution(
            [statistics for _, statistics in results], images.items, config.intensity
        )
        return PerImageList(detections for detections, _ in results)

    def _detect_batch(
        self, items: Samples, threshold: float, config: InferenceConfig
    ) -> list[_ImageResult]:
        images = ImageBatch(items)
        scale_range = self._make_scale_range(config.acf)
        model = MultiStageModel.from_state(self.stages_)

        def detect_image(image: NumericArray, image_shape: Shape) -> _ImageResult:
            statistics = ImageStatistics.from_image(image)
            image = normalize_intensity(
                image, self.exposure_["white"], config.intensity, statistics
            )
            pyramid = ACFPyramid(image, image_shape, scale_range, config.acf)
            detections = model.detect_objects(pyramid, threshold, config, self.n_jobs)
            labels = self.classes_[detections.labels]
            return Boxes(detections.xyxy, labels, detections.scores), statistics

        def detect_stack(indices: slice, stack: ImageStack) -> list[_ImageResult]:
            image_shape = tuple(images.shapes[indices.start].tolist())
            return [detect_image(image, image_shape) for image in stack]

        np.empty(MALLOC_WARMUP_BYTES, np.uint8)
        decode_shapes = scale_range.compute_decode_shapes(images.shapes)
        with single_threaded_blas:
            return [*itertools.chain(*images.map(detect_stack, 1, target_shapes=decode_shapes))]
