"""Histograms of oriented gradients."""

from skbof.hog._features import HOG as HOG
from skbof.hog.transformer import HOGTransformer

__all__ = ["HOGTransformer"]
