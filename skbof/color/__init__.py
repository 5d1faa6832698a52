"""Colour descriptors: of patches, and of whole images."""

from skbof.color._patches import FLIP_PERMUTATIONS as FLIP_PERMUTATIONS
from skbof.color.covariance import CovarianceTransformer
from skbof.color.extractor import ColorPatchExtractor
from skbof.color.intensity import IntensityTransformer

__all__ = ["ColorPatchExtractor", "CovarianceTransformer", "IntensityTransformer"]
