"""Prior preferences among views, for robustness to changes that the training images do not show."""

from sklearn.base import BaseEstimator

from skbof._core.composites import flatten_steps
from skbof._images.channels import COLOR
from skbof.color import IntensityTransformer
from skbof.sift import SIFTExtractor

# The intensity of a photograph mostly reflects its lighting, whereas bands are measurements. Chosen
# on training images of flowers9, dtd10 and scene15, with informative and with random exposures.
COLOR_INTENSITY_WEIGHT = 0.4


def get_prior_weight(view: BaseEstimator) -> float:
    """Return the total variance that the features of a fitted ``view`` are scaled to."""
    is_color_intensity = isinstance(view, IntensityTransformer) and view.n_channels_ == COLOR
    return COLOR_INTENSITY_WEIGHT if is_color_intensity else 1.0


def is_invariant_view(view: BaseEstimator) -> bool:
    """Return whether ``view`` is invariant to lighting and to rotations by multiples of 90°."""
    steps = flatten_steps(view)
    has_layout = getattr(steps[-1], "pyramid", None) or getattr(steps[-1], "position_weight", 0)
    return isinstance(steps[0], SIFTExtractor) and steps[0].invariant == "turns" and not has_layout
