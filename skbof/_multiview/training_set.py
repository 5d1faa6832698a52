"""The selection of the samples that a fit uses, with their weights and groups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbof._core.labels import check_weights, raise_if_missing_labels
from skbof._core.samples import Samples
from skbof._core.types import Float64Array, IntArray, NumericArray
from skbof._multiview.ridge import RidgeProblem

MIN_RELATIVE_WEIGHT = 1e-12  # Keeps the products of weights within the range of float32.
UNUSED = -1


class TrainingSet(NamedTuple):
    """The rows of a supervised fit. A sample with zero weight has no row."""

    indices: IntArray  # (n_rows,). The sample of each row.
    weights: Float64Array  # (n_rows,), with a mean of 1
    groups: IntArray  # (n_rows,)
    sample_rows: IntArray  # (n_samples,). The row of each sample, or UNUSED.

    def make_problem(self, targets: NumericArray, labels: IntArray | None = None) -> RidgeProblem:
        """Return the regression of the rows' ``targets``, stratified by their class ``labels``."""
        centered = targets - np.average(targets, axis=0, weights=self.weights)
        strata = np.zeros(len(targets), np.int64) if labels is None else labels
        return RidgeProblem(centered, self.weights, self.groups, strata)


def _encode_groups(groups: ArrayLike, weights: Float64Array) -> IntArray:
    """Validate ``groups``, and return the index of each among the distinct values."""
    raise_if_missing_labels(groups, "groups")
    values = np.asarray(groups)
    if values.shape != weights.shape:
        raise ValueError(f"groups must have shape {weights.shape}, got {values.shape}.")
    _, indices = np.unique(values, return_inverse=True)
    if len(np.unique(indices[weights > 0])) < 2:
        raise ValueError(
            "groups must have at least two distinct values with positive sample_weight, so that "
            "one group can be held out."
        )
    return indices


def _encode_rows(matrix: NumericArray) -> IntArray:
    """Return the index of each row of ``matrix`` among its distinct rows, sorted as bytes."""
    contiguous = np.ascontiguousarray(matrix)
    return np.unique(contiguous.view(f"V{contiguous[0].nbytes}")[:, 0], return_inverse=True)[1]


def select_training_set(
    samples: Samples, y: NumericArray, sample_weight: ArrayLike | None, groups: ArrayLike | None
) -> TrainingSet:
    """Validate ``sample_weight`` and ``groups``, and assign the samples to rows.

    The repeated rows of a table are merged and sorted, so that an integer weight gives exactly the
    same model as repetition. Repeated images are merged later, as near-duplicates.
    """
    weights = check_weights("sample_weight", sample_weight, len(y))
    group_indices = None if groups is None else _encode_groups(groups, weights)
    used = np.flatnonzero(weights)
    keys: IntArray = used
    table = np.asarray(samples) if hasattr(samples, "columns") else samples
    if type(table) is np.ndarray and table.ndim == 2 and table.dtype.kind in "biuf":
        key_columns = [_encode_rows(table), _encode_rows(y.reshape(len(y), -1))]
        key_columns += [] if group_indices is None else [group_indices]
        keys = np.column_stack(key_columns)[used]
    _, first_occurrences, rows = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    indices = used[first_occurrences]
    row_weights = np.bincount(rows, weights[used])
    row_weights = np.maximum(row_weights / row_weights.mean(), MIN_RELATIVE_WEIGHT)
    sample_rows = np.full(len(y), UNUSED)
    sample_rows[used] = rows
    row_groups = np.arange(len(indices)) if group_indices is None else group_indices[indices]
    return TrainingSet(indices, row_weights, row_groups, sample_rows)
