"""A soft cascade (Bourdev and Brandt, 2005): a tree ensemble that rejects background early.

A window is rejected once its partial sum after a tree does not exceed that tree's rejection
threshold. Only the first trees are applied to every window. The rest are applied to the local
maxima of that partial sum, since one window on each object is enough.
"""

from typing import NamedTuple

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import LANES, borrow, count_trailing_zeros
from skbof._core.types import Float32Array, Float64Array
from skbof.classify import accumulate_leaf_values
from skbof.detection._config import State
from skbof.detection._sliding_window.feature_map import FeatureShape
from skbof.detection._sliding_window.local_maxima import compute_maxima_bitmask
from skbof.detection._sliding_window.scorers import Scorer
from skbof.detection._sliding_window.tree_scorer import (
    TreeArrays,
    TreeEnsemble,
    TreeScorer,
    flatten_planes,
)

# Compile-time constants of the kernel, which are part of the saved format.
TREE_DEPTH = 3  # A constant depth lets the compiler unroll the traversal.
TREE_BATCH_SIZE = 16  # Trees between two rejection tests of one window, so that loads overlap.

REJECTION_MARGIN = 1e-3  # Lets a window pass whose sum equals a threshold, up to rounding.


@inline
def _traverse_tree(planes: Float32Array, start: int, trees: TreeArrays, tree: int) -> float:
    """Return the leaf value that one window reaches in a tree."""
    offsets, thresholds, leaf_values = trees
    node = np.uint64(0)
    for _ in range(TREE_DEPTH):
        goes_right = planes[np.uint64(start + offsets[tree, node])] > thresholds[tree, node]
        node = node + node + np.uint64(1 + goes_right)
    return leaf_values[tree, node - np.uint64(2**TREE_DEPTH - 1)]


@kernel
def _score_local_maxima(
    planes: Float32Array,
    map_width: int,
    trees: TreeArrays,
    rejection_thresholds: Float32Array,
    partial_sums: Float32Array,
    scores: Float32Array,
) -> None:
    """Add ``trees`` to each local maximum of ``partial_sums``, and write it unless it is rejected.

    ``partial_sums`` and ``scores`` are (rows, columns). ``planes`` is from `flatten_planes`.
    """
    trees = borrow(trees)
    planes, partial_sums = borrow((planes, partial_sums))
    for i in range(partial_sums.shape[0]):
        for start in range(0, partial_sums.shape[1], LANES):
            bitmask = compute_maxima_bitmask(partial_sums, i, start, -np.inf)
            while bitmask:
                j = start + count_trailing_zeros(bitmask)
                bitmask &= bitmask - 1
                score = partial_sums[i, j]
                for first in range(0, len(rejection_thresholds), TREE_BATCH_SIZE):
                    last = min(first + TREE_BATCH_SIZE, len(rejection_thresholds)) - 1
                    for tree in range(np.uint64(first), np.uint64(last + 1)):
                        score += _traverse_tree(planes, i * map_width + j, trees, tree)
                    if score <= rejection_thresholds[last]:
                        break
                else:
                    scores[i, j] = score


class SoftCascade(NamedTuple):
    """An ensemble of trees of `TREE_DEPTH`, and the rejection threshold after each tree."""

    ensemble: TreeEnsemble
    rejection_thresholds: Float32Array

    def to_state(self) -> State:
        """Serialize the cascade as a dict of arrays."""
        return self.ensemble._asdict() | {"rejection_thresholds": self.rejection_thresholds}

    @classmethod
    def from_state(cls, state: State) -> SoftCascade:
        """Deserialize the result of `to_state`."""
        ensemble = TreeEnsemble._make(state[name] for name in TreeEnsemble._fields)
        return cls(ensemble, state["rejection_thresholds"])

    def _make_tree_scorer(self, trees: slice, feature_shape: FeatureShape) -> TreeScorer:
        ensemble = self.ensemble.select_trees(trees)
        return TreeScorer(ensemble, feature_shape, self.rejection_thresholds[trees])

    def make_scorer(self, feature_shape: FeatureShape, dense_tree_count: int) -> Scorer:
        """Return the scorer of windows of ``feature_shape``. A rejected window scores ``-inf``."""
        dense_scorer = self._make_tree_scorer(slice(dense_tree_count), feature_shape)
        sparse_scorer = self._make_tree_scorer(slice(dense_tree_count, None), feature_shape)

        def score_windows(features: Float32Array) -> Float32Array:
            partial_sums = as_readonly_contiguous(dense_scorer.score_windows(features))
            scores = np.full_like(partial_sums, -np.inf)
            _score_local_maxima(
                flatten_planes(features),
                features.shape[1],
                sparse_scorer.make_tree_arrays(features),
                sparse_scorer.rejection_thresholds,
                partial_sums,
                scores,
            )
            return scores

        return Scorer(score_windows)


def _compute_sorted_partial_sums(ensemble: TreeEnsemble, X: Float32Array) -> Float64Array:
    """Return the partial sums (trees, samples) after each tree, sorted along the samples."""
    X = as_readonly_contiguous(X)
    tree_outputs = np.zeros((len(ensemble.leaf_values), len(X)))
    for index, outputs in enumerate(tree_outputs):
        tree = ensemble.select_trees(slice(index, index + 1))
        feature_indices, thresholds, leaf_values = map(as_readonly_contiguous, tree)
        accumulate_leaf_values(X, feature_indices, thresholds, leaf_values, outputs)
    return np.sort(tree_outputs.cumsum(axis=0), axis=1)


def calibrate_cascade(
    ensemble: TreeEnsemble,
    positives: Float32Array,
    random_negatives: Float32Array,
    survival_factor: float,
    max_miss_rate: float,
) -> SoftCascade:
    """Set thresholds that pass the fraction ``survival_factor / t`` of negatives after tree ``t``.

    That bounds the time of a scan, for any scale of the scores. A threshold is lowered if it would
    reject more than ``max_miss_rate`` of the positives.
    """
    tree_indices = np.arange(len(ensemble.leaf_values))
    rejection_rates = np.maximum(1 - survival_factor / (tree_indices + 1), 0)
    negative_ranks = (rejection_rates * len(random_negatives)).astype(int)
    negative_sums = _compute_sorted_partial_sums(ensemble, random_negatives)
    speed_thresholds = negative_sums[tree_indices, negative_ranks]
    positive_sums = _compute_sorted_partial_sums(ensemble, positives)
    recall_thresholds = positive_sums[:, int(max_miss_rate * len(positives))]
    thresholds = np.minimum(speed_thresholds, recall_thresholds) - REJECTION_MARGIN
    return SoftCascade(ensemble, thresholds.astype(np.float32))
