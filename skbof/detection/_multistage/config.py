"""The tuned settings of `ObjectDetector`. `skbof.detection._config` says how they are saved.

The values were tuned on held-out training images of the raccoon, bccd and steel data
sets and on drawn circuit boards and people; see docs/detection.md. Limits on time and memory are
marked as such. The constants that remain in other modules are structural: a module marks those
that are part of the saved format.

A "size" is the square root of an area, and a "ramp" the interval over which a weight rises
linearly from 0 to 1.
"""

# ruff: noqa: RUF009 (the imported configs are frozen, so they are safe as defaults)

from dataclasses import dataclass

from skbof._images.intensity import WhiteLevelRule
from skbof.detection._config import Config, NMSConfig, WindowConfig

type Interval = tuple[float, float]


@dataclass(frozen=True)
class IntensityConfig(Config, WhiteLevelRule):
    """The estimation of an image's white level, and the warning about dark images."""

    dark_warning_factor: float = 8  # Warn of an image this much darker than any training image.


@dataclass(frozen=True)
class ACFConfig(Config):
    """Aggregated channel features (ACF), and the scales at which they are scanned."""

    normalization_radius: int = 5  # Of the neighbourhood for local normalisation, in cells.
    normalization_epsilon: float = 2  # Added to the local gradient magnitude, in levels of 255.
    tile_size: int = 1024  # A memory limit: a larger octave is split into overlapping tiles.
    scale_step: float = 2 ** (1 / 3)
    min_box_side: int = 4  # In pixels, of the boxes that are scanned.
    window: WindowConfig = WindowConfig(margin=2, max_truncation=0.2)


@dataclass(frozen=True)
class CandidateConfig(Config):
    """The conversion of the classification head's outputs to candidate detections."""

    classes_per_box: int = 3
    cascade_score_scale: float = 20  # The cascade's score saturates at about this magnitude.


@dataclass(frozen=True)
class ContextConfig(Config):
    """The features for the context rescoring of large boxes."""

    blur_sigma: float = 0.8  # Of the Gaussian that smooths the occupancy map, in cells.
    # The inner and the outer region of a box are the box scaled by these factors.
    inner_scale: float = 0.7
    outer_scale: float = 1.5
    size_ramp: Interval = (1.0, 2.0)  # Weights the rescoring by the box size, in cells.
    color_samples_per_side: int = 6  # Of a cell.
    color_bin_widths: tuple[int, int, int] = (43, 16, 16)  # Luminance and two opponent colours.


@dataclass(frozen=True)
class InferenceConfig(Config):
    """The settings that predictions depend on. Training uses them too."""

    intensity: IntensityConfig = IntensityConfig()
    acf: ACFConfig = ACFConfig()
    dense_tree_count: int = 48  # The cascade's first trees, which are applied to every window.
    pre_nms_factor: int = 8  # A proposal filter's pre-NMS top-k, over its post-NMS top-k.
    max_box_delta: float = 0.7  # Box regression deltas are clipped to this magnitude.
    candidates: CandidateConfig = CandidateConfig()
    context: ContextConfig = ContextConfig()
    nms: NMSConfig = NMSConfig(
        iou_threshold=0.5,
        containment_threshold=None,
        voting_iou=0.5,
        voting_score_range=2,  # In logits.
    )


@dataclass(frozen=True)
class DatasetConfig(Config):
    """The selection of training images, their folds, and the test for ``mirror="auto"``."""

    max_images: int = 1000  # A time and memory limit.
    fold_count: int = 4
    orientation_roi_size: int = 40
    orientation_max_images: int = 100
    orientation_max_boxes_per_image: int = 10
    orientation_min_class_boxes: int = 4  # Fewer boxes may share an orientation by chance.


@dataclass(frozen=True)
class ScaleRangeConfig(Config):
    """The choice of the window, aspect ratios and minimum heights from the ground truth."""

    window_cells: int = 8  # The side of a square window, without its margin.
    max_window_aspect_ratio: float = 3
    aspect_step: float = 1.5
    # Aspect ratios are shrunk towards the median by up to this many steps before rounding, because
    # box regression corrects small errors.
    aspect_shrinkage: float = 0.25
    # This fraction of a class's boxes may be narrower, wider or smaller than the scale range.
    outlier_quantile: float = 0.04
    min_size_factor: float = 0.95  # The range starts at this multiple of the small boxes' size.
    # The range starts at no more than the images' short side divided by this. Otherwise no window
    # would be background.
    min_windows_per_side: int = 3


@dataclass(frozen=True)
class CascadeConfig(Config):
    """The training of the proposal cascade. The counts are for each half of the images."""

    tree_count: int = 256
    mining_rounds: int = 3
    max_positives: int = 4000
    max_positive_samples: int = 1000  # A time limit, for rotated images.
    max_windows_per_box: int = 6
    # A box gives positives at the levels whose object shape matches it with ``positive_iou``, or
    # else at its best level, if that has ``min_positive_iou``.
    positive_iou: float = 0.65
    min_positive_iou: float = 0.3
    max_negatives_per_round: int = 3000
    max_negatives_per_image: int = 250
    # The number of positives, and of random negatives, that set the rejection thresholds.
    calibration_sample_size: int = 1000
    max_miss_rate: float = 0.06  # Of the positive windows. Each object has several.
    # After tree t, the fraction ``survival_factor / t`` of random windows remains. The factor is
    # ``window_budget`` over an image's number of windows, clipped to ``survival_factor_range``.
    window_budget: int = 200_000
    survival_factor_range: Interval = (2, 32)


@dataclass(frozen=True)
class LogisticConfig(Config):
    """The fit of a hierarchical logistic model."""

    # L2 penalties on the shared weights minus the prior, and on a class's minus the shared ones.
    shared_penalty: float = 0.5
    class_penalty: float = 2
    # Limits of the optimiser: objective evaluations, and each weight's distance from its prior.
    max_evaluations: int = 200
    max_deviation: float = 6


@dataclass(frozen=True)
class ShapePriorConfig(Config):
    """The training of the prior on the proposals' size and aspect ratio."""

    max_samples: int = 100  # A time limit.
    max_rows_per_label: int = 200  # In one image. A time and memory limit.
    positive_iou: float = 0.5
    # There is no prior if the top proposals already match this fraction of the objects. On held-out
    # images they match 0.97 of raccoon, and 0.48 of steel.
    sufficient_recall: float = 0.9
    min_score_weight: float = 0.1  # Keeps the offsets finite if the score is uninformative.
    logistic: LogisticConfig = LogisticConfig(shared_penalty=2)


@dataclass(frozen=True)
class RoIConfig(Config):
    """The choice of the heads' regions of interest (RoIs): their context, size and number."""

    # Objects are large, and get an occupancy map, from this median size relative to the image.
    min_large_relative_size: float = 0.25
    # The context factor is interpolated between these relative sizes. A low-contrast object needs
    # its surroundings, but those of a close-up are mostly outside the image.
    context_relative_sizes: Interval = (0.3, 0.55)
    context_factors: Interval = (1.25, 1.1)
    objectness_roi_size: int = 40  # In pixels, as are the next two.
    # The classification head gets ``large_roi_count`` RoIs of ``max_roi_size``, up to
    # ``small_roi_count`` smaller ones if the objects are small or if that gives each of them at
    # most ``sparse_rois_per_object``, or ``rois_per_object`` for each object if that is more.
    min_roi_size: int = 56
    max_roi_size: int = 96
    large_roi_count: int = 32
    small_roi_count: int = 46
    sparse_rois_per_object: int = 10
    rois_per_object: int = 3
    max_roi_count: int = 1000  # A time and memory limit.
    occupancy_map_cost: int = 7  # The time of an occupancy map, in RoIs of ``max_roi_size``.
    objectness_roi_factor: float = 2.2  # The objectness head gets this multiple of the RoIs.
    # With a shape prior, it gets at least this many RoIs, of this smaller size.
    coarse_objectness_roi_count: int = 150
    coarse_objectness_roi_size: int = 24
    max_refinement_count: int = 8  # Top boxes that are classified again after box regression.
    # The NMS threshold before each head, from crowded images to sparse ones. With many objects the
    # RoIs must cover them all. With few, several RoIs on an object improve box voting.
    objectness_nms_range: Interval = (0.5, 0.7)
    classification_nms_range: Interval = (0.75, 0.85)
    image_quantile: float = 0.9  # The quantile of training images that counts as crowded or large.

    @property
    def max_region_objects(self) -> int:
        """The number of objects in an image above which training samples one region of it."""
        return self.max_roi_count // self.rois_per_object


@dataclass(frozen=True)
class HeadConfig(Config):
    """The training of the objectness head and the classification head."""

    max_training_boxes: int = 30_000  # A time and memory limit, for the classification head.
    # Jittered ground-truth boxes are added to the proposals: about ``jitter_count`` an image, with
    # these standard deviations of (dx, dy, dh, dw), times a uniform factor for each box.
    jitter_count: int = 16
    jitter_std: tuple[float, float, float, float] = (0.1, 0.1, 0.18, 0.18)
    jitter_factor_range: Interval = (0.1, 1.2)
    score_iou_ramp: Interval = (0.2, 0.85)  # Maps a box's IoU to its target score.
    min_regression_iou: float = 0.42  # Box regression is trained on the boxes above this IoU.
    # The L2 penalties among which cross-validation selects.
    score_penalties: tuple[float, ...] = (1, 5)
    delta_penalties: tuple[float, ...] = (4, 16)
    codebook_crop_count: int = 600


@dataclass(frozen=True)
class EncoderConfig(Config):
    """The parameters of a `FisherEncoder`."""

    pca_components: int
    position_weight: float
    n_words: int = 32
    max_descriptors: int = 30_000
    max_iter: int = 10


@dataclass(frozen=True)
class OccupancyConfig(Config):
    """The training of the occupancy map."""

    max_samples: int = 300
    codebook_sample_count: int = 60
    encoder: EncoderConfig = EncoderConfig(pca_components=32, position_weight=0.0)
    penalties: tuple[float, ...] = (2, 8)  # L2, selected by cross-validation.


@dataclass(frozen=True)
class RescoringConfig(Config):
    """The training of the context rescoring."""

    # The errors of one image's boxes are correlated. This fraction of their mean is subtracted, so
    # that the fit depends more on their ranking.
    centering: float = 0.7
    penalty: float = 1  # L2.


@dataclass(frozen=True)
class CalibrationConfig(Config):
    """The training of the logistic models that rank candidates and calibrate detections."""

    ranking_iou_ramp: Interval = (0.4, 0.7)  # Maps a candidate's IoU to its soft label.
    true_positive_iou: float = 0.5
    # The prior means of the weights, in the order of `Candidates.score_features` and of
    # `Detections.score_features`.
    ranking_prior: tuple[float, ...] = (10.0, 5.0, 1.0, 1.0, -4.0)
    probability_prior: tuple[float, ...] = (1.0, 1.0, -2.0, -3.0, -1.5)
    logistic: LogisticConfig = LogisticConfig()


@dataclass(frozen=True)
class TrainingConfig(Config):
    """The settings that only ``fit`` reads. A saved detector holds them as a record."""

    dataset: DatasetConfig = DatasetConfig()
    scale_range: ScaleRangeConfig = ScaleRangeConfig()
    cascade: CascadeConfig = CascadeConfig()
    shape_prior: ShapePriorConfig = ShapePriorConfig()
    rois: RoIConfig = RoIConfig()
    heads: HeadConfig = HeadConfig()
    roi_encoder: EncoderConfig = EncoderConfig(pca_components=30, position_weight=2)
    occupancy: OccupancyConfig = OccupancyConfig()
    rescoring: RescoringConfig = RescoringConfig()
    calibration: CalibrationConfig = CalibrationConfig()


@dataclass(frozen=True)
class MultiStageConfig(Config):
    """All tuned settings of `ObjectDetector`."""

    inference: InferenceConfig = InferenceConfig()
    training: TrainingConfig = TrainingConfig()
