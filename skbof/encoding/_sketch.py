"""Sketches: descriptors reduced to a few bytes, for decisions that need no exact distance."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from skbof._core.types import Float32Array, Float64Array, NumericArray, UInt8Array
from skbof.encoding._projection import Projection, fit_pca

# On dense SIFT, 8 components give a higher k-means inertia and a lower recall, and 32 no better.
SKETCH_SIZE = 16
MAX_PCA_SAMPLES = 2048
ZERO_POINT = 128


class SketchProjection(TypedDict):
    """Principal components, scaled so that the training sample fills the range of a byte."""

    mean: Float64Array
    components: Float32Array
    scale: float


def fit_sketch_projection(X: NumericArray) -> tuple[SketchProjection, float]:
    """Fit the projection, and return it with its explained variance ratio.

    The descriptors must be shuffled, and their values safe in float32.
    """
    X = X[:MAX_PCA_SAMPLES]
    mean = X.mean(axis=0, dtype=np.float64)
    components = fit_pca(X, mean, SKETCH_SIZE)
    projected = Projection(mean, components, 0).make_projector(X.dtype)(X, None)
    scale = (ZERO_POINT - 1) / (float(np.abs(projected).max()) or 1)
    total_variance = X.var(axis=0, dtype=np.float64).sum()
    variance_ratio = float(projected.var(axis=0, dtype=np.float64).sum() / (total_variance or 1))
    return SketchProjection(mean=mean, components=components, scale=scale), variance_ratio


def make_sketcher(
    projection: SketchProjection, dtype: np.dtype
) -> Callable[[NumericArray], UInt8Array]:
    """Return the function that maps descriptors of ``dtype`` to their sketches."""
    project = Projection(projection["mean"], projection["components"], 0).make_projector(dtype)

    def compute_sketches(X: NumericArray) -> UInt8Array:
        values = project(X, None)
        with np.errstate(all="ignore"):  # An extreme outlier may get any sketch.
            values *= np.float32(projection["scale"])
            values += np.float32(ZERO_POINT + 0.5)
            return values.clip(0, 255, out=values).astype(np.uint8)

    return compute_sketches
