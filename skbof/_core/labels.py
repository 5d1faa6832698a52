"""Validation and encoding of labels, sample weights and class weights."""

from collections.abc import Hashable, Mapping
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.multiclass import check_classification_targets

from skbof._core.checks import check_real
from skbof._core.jit import as_readonly_contiguous
from skbof._core.samples import Samples
from skbof._core.types import Float64Array, IntArray

type ClassWeight = Mapping[Hashable, float] | str | None


class BaseClassifierMixin(AutoRequestMixin, ClassifierMixin):
    """A classifier that requests ``sample_weight`` by default, as scikit-learn's own do."""

    def score(self, X: Samples, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : array-like
            Samples, as for `predict`.
        y : array-like of shape (n_samples,)
            Their true labels, none of them missing.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.

        Returns
        -------
        accuracy : float
            The weighted fraction of correct predictions.
        """
        raise_if_missing_labels(y)
        return super().score(X, y, sample_weight)


def is_missing_label(label: object) -> bool:
    """Return whether ``label`` is None, NaN, NaT, ``pd.NA`` or masked."""
    if label is None or label is np.ma.masked:
        return True
    is_unequal = label != label  # True for NaN and NaT. For pd.NA it is pd.NA.
    return bool(is_unequal) if isinstance(is_unequal, bool | np.bool_) else is_unequal is label


def raise_if_missing_labels(y: ArrayLike | None, name: str = "y") -> None:
    """Raise ValueError if ``y`` contains None, NaN, NaT, ``pd.NA`` or a masked entry.

    Call it before converting ``y`` to an array, which turns a NaN among strings into ``"nan"``.
    """
    labels = np.asanyarray(y) if hasattr(y, "__array__") else np.array(y, object)
    if labels.ndim == 0:  # Not a sequence of labels, which validate_data reports.
        return
    values = np.asarray(labels)
    if values.dtype.kind in "OT":
        is_missing = np.fromiter(map(is_missing_label, values.flat), bool).reshape(values.shape)
    else:
        is_missing = values != values
    indices = np.argwhere(is_missing | np.ma.getmask(labels))
    if len(indices):
        raise ValueError(
            f"{name} has a missing label (NaN, None or NA) at index {indices[0, 0]}: "
            f"{labels[*indices[0]]!s}. Label or remove every sample without a label "
            f"({len(indices)} of {len(labels)})."
        )


def encode_labels(y: np.ndarray, classes: np.ndarray | None = None) -> tuple[np.ndarray, IntArray]:
    """Return the sorted classes, and the index of each label among them."""
    check_classification_targets(y)
    present_classes, indices = np.unique(y, return_inverse=True)
    if classes is None:
        return present_classes, indices
    if unknown_labels := set(present_classes.tolist()) - set(classes.tolist()):
        raise ValueError(f"y has the labels {sorted(unknown_labels)}, which are not in classes.")
    return classes, classes.searchsorted(present_classes)[indices]


def check_weights(name: str, weights: ArrayLike | None, length: int) -> Float64Array:
    """Return read-only weights of shape (length,). A scalar is broadcast, and None is 1."""
    if weights is None or isinstance(weights, Real):
        weights = np.full(length, 1.0 if weights is None else weights)
    checked = check_array(weights, ensure_2d=False, dtype=np.float64, input_name=name)
    if checked.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), got {checked.shape}.")
    if checked.min() < 0 or not checked.any():
        raise ValueError(f"{name} must be non-negative, with at least one non-zero weight.")
    return as_readonly_contiguous(checked)


def compute_class_weights(
    class_weight: ClassWeight, classes: np.ndarray, labels: IntArray, weights: Float64Array
) -> Float64Array:
    """Return the weight of each class. At least two classes must have a positive total weight.

    ``labels`` are the class indices from `encode_labels`, and ``weights`` the sample weights.
    """
    class_totals = np.bincount(labels, weights, len(classes))
    if class_weight is None:
        class_weights = np.ones(len(classes))
    elif isinstance(class_weight, Mapping):
        names = classes.tolist()
        unknown_keys = set(class_weight) - set(names)
        # A fold may lack a class, so an unknown key is an error only if a class has no key.
        if unknown_keys and set(names) - set(class_weight):
            raise ValueError(
                f"class_weight has the unknown keys {unknown_keys}. The classes are {names}."
            )
        class_weights = np.array(
            [check_real(f"class_weight[{name!r}]", class_weight.get(name, 1)) for name in names]
        )
    elif isinstance(class_weight, str) and class_weight == "balanced":
        is_present = class_totals > 0
        class_weights = class_totals[is_present].mean() / np.where(is_present, class_totals, np.inf)
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, got {class_weight!r}.")
    weighted_classes = classes[class_totals * class_weights > 0]
    if len(weighted_classes) < 2:
        raise ValueError(
            "y must contain at least two classes with positive sample_weight and class_weight, "
            f"got at most one class: {weighted_classes.tolist()}."
        )
    return class_weights


def get_positive_classes(n_classes: int) -> range:
    """Return the positive class of each one-vs-rest problem. Two classes need only class 1."""
    return range(1 if n_classes == 2 else 0, n_classes)


def decode_labels(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the predicted labels for the ``scores`` of a ``decision_function``."""
    return classes[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)]


def rank_within_groups(groups: IntArray, permutation: IntArray) -> IntArray:
    """Return each sample's zero-based rank within its group, in the order of ``permutation``."""
    sorted_indices = permutation[np.argsort(groups[permutation], kind="stable")]
    sorted_groups = groups[sorted_indices]
    group_starts = sorted_groups.searchsorted(sorted_groups)
    ranks = np.empty_like(permutation)
    ranks[sorted_indices] = np.arange(len(permutation)) - group_starts
    return ranks
