"""The two forms of ``X``: a numeric feature matrix (a table), or one object per sample."""

import io
import os
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from skbof._core.types import IntArray

# A list with one object per sample, or an array or a data frame with one row per sample.
type Samples = Any


def is_feature_matrix(X: Any) -> bool:
    """Return whether ``X`` is a 2-D numeric matrix, rather than one object per sample."""
    if isinstance(X, list | tuple):
        first_sample = X[0] if X else None
        if isinstance(first_sample, np.ndarray):
            return first_sample.ndim == 1 and first_sample.size > 0
        if not isinstance(first_sample, list | tuple) or not first_sample:
            return False
        return isinstance(first_sample[0], Number)
    if len(getattr(X, "shape", ())) != 2:
        return False
    if issparse(X) or X.shape[1] != 1:
        return True
    # `ColumnTransformer` passes paths or image arrays as a single column.
    first_value = next(np.asarray(X).flat, 0)
    return isinstance(first_value, Number)


def is_masked(X: object) -> bool:
    """Return whether ``X`` is a masked array, or a list or tuple that contains one."""
    items = X if isinstance(X, list | tuple) else [X]
    return any(isinstance(item, np.ma.MaskedArray) for item in items)


def take_samples(X: Samples, indices: slice | IntArray) -> Samples:
    """Return the samples of ``X`` at ``indices``."""
    if type(X) in (list, tuple) and not isinstance(indices, slice):
        return [X[index] for index in indices]
    return X.iloc[indices] if hasattr(X, "iloc") else X[indices]


def as_samples(X: Any) -> Samples:
    """Convert ``X`` to a list of samples, or to a numeric array with samples along axis 0."""
    if isinstance(X, str | bytes | os.PathLike | io.IOBase | Image.Image):
        raise ValueError(
            "Expected a batch of images, but got one image or path. Pass [image] instead. For a "
            "directory, pass skbof.datasets.list_images(directory), or use load_image_folder if "
            "it has one subdirectory per class."
        )
    if isinstance(X, Iterator):
        raise TypeError(
            f"Expected a list or a dense array, but got {type(X).__name__}, which a pipeline "
            "cannot iterate twice. Pass list(X), or the paths from "
            "skbof.datasets.list_images(directory)."
        )
    if issparse(X) or isinstance(X, Mapping | set | frozenset):
        raise TypeError(f"Expected a list or a dense array, but got {type(X).__name__}.")
    is_matrix = is_feature_matrix(X)
    if isinstance(X, list) and not is_matrix:
        return X
    if is_matrix or hasattr(X, "__array__"):
        X = np.ma.asarray(X) if is_masked(X) else np.asarray(X)
        if is_matrix or X.dtype.kind not in "OSUT":
            return X
        if X.ndim == 2:
            X = X[:, 0]
    if not np.iterable(X):
        raise TypeError(f"Expected a list or a dense array, but got {type(X).__name__}.")
    return list(X)


def validate_feature_matrix(
    estimator: BaseEstimator, X: Any, *, expected: bool, reset: bool
) -> np.ndarray | None:
    """Validate ``X`` with ``validate_data`` if it is a feature matrix and one is ``expected``.

    Otherwise return None and, if ``reset``, delete ``n_features_in_`` and ``feature_names_in_``.
    """
    if expected:
        if not isinstance(X, list | Image.Image) and not hasattr(X, "shape"):
            X = np.asarray(X) if hasattr(X, "__array__") else X
        if is_feature_matrix(X):
            matrix = validate_data(estimator, X, reset=reset, ensure_all_finite=False)
            return np.ma.array(matrix, mask=np.ma.asarray(X).mask) if is_masked(X) else matrix
    if reset:
        for name in "n_features_in_", "feature_names_in_":
            vars(estimator).pop(name, None)
    return None
