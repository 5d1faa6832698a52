"""Multi-view learning: regression and embeddings of a weighted concatenation of image features."""

from skbof._multiview.base import MultiViewEstimator
from skbof._multiview.calibration import fit_multilabel_scaling, fit_temperature_scaling
from skbof._multiview.familiarity import FamiliarityModel
from skbof._multiview.feature_store import QuantizedBatch
from skbof._multiview.linear_model import MultiViewLinearModel
from skbof._multiview.link import apply_inverse_link, fit_link
from skbof._multiview.losses import make_gaussian_loss, make_softmax_loss
from skbof._multiview.presets import PRESET_NAMES, make_preset_views
from skbof._multiview.projection import (
    MAX_PROJECTION_SAMPLES,
    Projection,
    embed_store,
    fit_projection,
)
from skbof._multiview.ridge import RidgeProblem, RidgeSolution
from skbof._multiview.training_set import TrainingSet, select_training_set
from skbof._multiview.views import prepare_view_inputs

__all__ = [
    "MAX_PROJECTION_SAMPLES",
    "PRESET_NAMES",
    "FamiliarityModel",
    "MultiViewEstimator",
    "MultiViewLinearModel",
    "Projection",
    "QuantizedBatch",
    "RidgeProblem",
    "RidgeSolution",
    "TrainingSet",
    "apply_inverse_link",
    "embed_store",
    "fit_link",
    "fit_multilabel_scaling",
    "fit_projection",
    "fit_temperature_scaling",
    "make_gaussian_loss",
    "make_preset_views",
    "make_softmax_loss",
    "prepare_view_inputs",
    "select_training_set",
]
