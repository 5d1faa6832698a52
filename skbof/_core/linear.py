"""Access to the coefficients of a fitted linear classifier."""

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from skbof._core.types import Float64Array, MatrixLike


def to_dense(matrix: MatrixLike) -> Float64Array:
    """Convert a dense or sparse matrix to a float64 array."""
    dense = matrix.toarray() if issparse(matrix) else matrix  # type: ignore[union-attr]
    return np.asarray(dense, np.float64)


def is_linear(classifier: BaseEstimator) -> bool:
    """Return whether a fitted classifier's ``decision_function`` is linear in the features."""
    return all(hasattr(classifier, name) for name in ("coef_", "intercept_", "decision_function"))


def get_linear_coefficients(classifier: BaseEstimator) -> tuple[Float64Array, Float64Array]:
    """Return the coefficients (n_classes, n_features) and the intercepts (n_classes,).

    A binary linear model has one decision function, for the second class. The coefficients and
    the intercept of the first class are then zero.
    """
    name = type(classifier).__name__
    n_classes = len(classifier.classes_)
    if hasattr(classifier, "feature_log_prob_") and not hasattr(classifier, "binarize"):
        return classifier.feature_log_prob_, classifier.class_log_prior_
    if not is_linear(classifier):
        raise TypeError(
            f"This {name} has no weight for each feature (coef_). "
            "Use a linear model, such as LinearSVM."
        )
    if hasattr(classifier, "decision_function_shape") and n_classes > 2:
        raise TypeError(
            f"{name} has coefficients for pairs of classes (one-vs-one), not for each of its "
            f"{n_classes} classes. Use LinearSVM."
        )
    coefficients = np.atleast_2d(to_dense(classifier.coef_))
    intercepts = np.broadcast_to(classifier.intercept_, len(coefficients))
    padding = n_classes - len(coefficients)
    return np.pad(coefficients, [(padding, 0), (0, 0)]), np.pad(intercepts, (padding, 0))
