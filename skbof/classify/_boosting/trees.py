"""Real AdaBoost (Schapire and Singer, 1999) with complete binary trees, on binned features.

Nodes are in heap order: node ``i`` has the children ``2 * i + 1`` and ``2 * i + 2``, and a value
above its threshold goes to the right child. A *slot* is ``2 * node_index + is_positive``, with the
node indexed within its level.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skbof._core.jit import allocate_aligned, inline, kernel
from skbof._core.simd import count_trailing_zeros, fma, full, load, pack_mask, reduce_max, store
from skbof._core.types import (
    BoolArray,
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    UInt8Array,
)
from skbof.classify._boosting.binning import N_BINS

# Shrinkage: a leaf's value is this fraction of its log-odds. Small steps generalize better.
LEARNING_RATE = 0.3
# Added to each class's weight in a leaf, as a fraction of the total. It keeps log-odds finite.
SMOOTHING = 2e-3
# Splits are found on a weighted subsample of this fraction of the samples, clipped to these sizes.
# Leaf values use all samples.
SUBSAMPLE_FRACTION = 1 / 6
MIN_SUBSAMPLE_SIZE = 256
MAX_SUBSAMPLE_SIZE = 8192
# Once the training set is separated, further trees increase its margin far more than that of test
# samples. So the scores are scaled down to this margin, in log-odds.
MAX_MARGIN = 4
# The histograms of this many features are built together, and searched with one in each SIMD lane.
GROUP_SIZE = 8
# Gains within this tolerance are tied, so that summation order never selects the split.
GAIN_TOLERANCE = 1e-10
MIN_CLASS_WEIGHT = 1e-10  # Keeps the prior log-odds of an empty class finite.


class Trees(NamedTuple):
    """An ensemble of complete trees. A leading axis, if present, indexes one-vs-rest problems."""

    features: IntArray  # (..., n_trees, n_nodes)
    thresholds: NumericArray  # (..., n_trees, n_nodes)
    leaves: Float32Array  # (..., n_trees, n_nodes + 1)


# Plain tuples, on which Numba dispatches faster. `_grow_tree` names their items.
type _TreeArrays = tuple[IntArray, UInt8Array, Float64Array, Float32Array]
type _Workspace = tuple[
    IntArray, IntArray, IntArray, IntArray, Float64Array, UInt8Array, Float64Array, Float64Array
]


@inline
def _subsample_by_weight(
    weights: Float64Array,
    uniforms: Float64Array,
    min_weight: float,
    subsample: IntArray,
    subsample_weights: Float64Array,
) -> int:
    """Select samples with probability ``min(weight / min_weight, 1)``, and return their count.

    Their weights are raised to at least ``min_weight``, which keeps the histograms unbiased.
    """
    count = 0
    for i in range(len(weights)):
        subsample[count], subsample_weights[count] = i, max(weights[i], min_weight)
        count += weights[i] > min_weight * uniforms[i]
    return count


@inline
def _build_histograms(
    X_binned: UInt8Array,
    features: IntArray,
    subsample: IntArray,
    slots: IntArray,
    weights: Float64Array,
    histograms: Float64Array,
) -> None:
    """Add the subsample's ``weights`` to ``histograms[slot, bin, lane]``, a feature per lane."""
    for index in range(len(subsample)):
        i, slot, weight = subsample[index], slots[index], weights[index]
        for lane in range(GROUP_SIZE):
            histograms[slot, X_binned[features[lane], i], lane] += weight


@inline
def _compute_split_gains(histograms: Float64Array, node_index: int, gains: Float64Array) -> float:
    """Write the gain of each split to ``gains``, (N_BINS, GROUP_SIZE), and return the maximum.

    The gain is the decrease in weighted squared error, or Gini impurity: the increase in the sum
    over the leaves of ``(positive - negative) ** 2 / (positive + negative)``. The node's histograms
    are reset to zero.
    """
    zero = full(0.0, GROUP_SIZE)
    negative, positive = zero, zero
    for bin_index in range(N_BINS):
        negative += load(histograms, (2 * node_index, bin_index, 0), GROUP_SIZE)
        positive += load(histograms, (2 * node_index + 1, bin_index, 0), GROUP_SIZE)
    signed_sum, weight = positive - negative, positive + negative + 2 * SMOOTHING
    parent_score = signed_sum * signed_sum / weight
    weight += 2 * SMOOTHING
    left_sum, left_weight, max_gain = zero, zero + 2 * SMOOTHING, zero
    for bin_index in range(N_BINS):
        negative = load(histograms, (2 * node_index, bin_index, 0), GROUP_SIZE)
        positive = load(histograms, (2 * node_index + 1, bin_index, 0), GROUP_SIZE)
        store(histograms, (2 * node_index, bin_index, 0), zero)
        store(histograms, (2 * node_index + 1, bin_index, 0), zero)
        left_sum += positive - negative
        left_weight += positive + negative
        right_sum, right_weight = signed_sum - left_sum, weight - left_weight
        # A common denominator saves one division.
        numerator = fma(left_sum * left_sum, right_weight, right_sum * right_sum * left_weight)
        gain = numerator / (left_weight * right_weight) - parent_score
        store(gains, (bin_index, 0), gain)
        max_gain = max(max_gain, gain)
    return reduce_max(max_gain)


@inline
def _find_best_split(gains: Float64Array, max_gain: float) -> tuple[int, int]:
    """Return the lane and the bin of the first gain within `GAIN_TOLERANCE` of ``max_gain``."""
    lane, split_bin = GROUP_SIZE, 0
    for bin_index in range(N_BINS):
        tie_mask = pack_mask(load(gains, (bin_index, 0), GROUP_SIZE) >= max_gain - GAIN_TOLERANCE)
        if tie_mask and count_trailing_zeros(tie_mask) < lane:
            lane, split_bin = count_trailing_zeros(tie_mask), bin_index
    return lane, split_bin


@inline
def _sample_features(permutation: IntArray, uniforms: Float64Array, candidates: IntArray) -> None:
    """Draw ``len(uniforms)`` candidates by a partial Fisher-Yates shuffle. Pad with the last."""
    for i in range(len(uniforms)):
        j = i + int(uniforms[i] * (len(permutation) - i)) if len(uniforms) < len(permutation) else i
        permutation[i], permutation[j] = permutation[j], permutation[i]
    for i in range(len(candidates)):
        candidates[i] = permutation[min(i, len(uniforms) - 1)]


@inline
def _apply_splits(
    X_binned: UInt8Array,
    features: IntArray,
    split_bins: UInt8Array,
    level: int,
    node_indices: UInt8Array,
) -> None:
    """Replace each sample's node index within ``level`` by that of its child in the next level."""
    first_node = 2**level - 1
    for node_index in range(first_node, -1, -1):  # Descending, so that no sample is updated twice.
        node = first_node + node_index
        column, split_bin, parent = X_binned[features[node]], split_bins[node], np.uint8(node_index)
        for i in range(len(node_indices)):
            child = np.uint8(2 * parent + (column[i] > split_bin))
            node_indices[i] = child if node_indices[i] == parent else node_indices[i]


@inline
def _update_leaves_and_weights(
    leaf_indices: UInt8Array, is_positive: BoolArray, weights: Float64Array, leaves: Float32Array
) -> float:
    """Set the leaf values from the sample weights, then apply AdaBoost's weight update.

    Return the normalizer of the new weights: the factor by which the exponential loss changed.
    """
    sums = np.zeros((4, 2 * len(leaves)))  # Independent accumulators hide the addition latency.
    for i in range(len(weights)):
        sums[i & 3, np.uint64(2 * leaf_indices[i] + is_positive[i])] += weights[i]
    factors, normalizer = sums[0], 0.0
    for leaf in range(len(leaves)):
        negative, positive = 0.0, 0.0
        for accumulator in range(4):
            negative += sums[accumulator, 2 * leaf]
            positive += sums[accumulator, 2 * leaf + 1]
        leaves[leaf] = LEARNING_RATE * np.log((positive + SMOOTHING) / (negative + SMOOTHING))
        factor = np.exp(leaves[leaf] / 2)
        factors[2 * leaf], factors[2 * leaf + 1] = factor, 1 / factor
        normalizer += negative * factor + positive / factor
    for slot in range(len(factors)):
        factors[slot] /= normalizer
    for i in range(len(weights)):
        weights[i] *= factors[np.uint64(2 * leaf_indices[i] + is_positive[i])]
    return normalizer


@kernel
def _grow_tree(
    X_binned: UInt8Array,
    is_positive: BoolArray,
    weights: Float64Array,
    min_weight: float,
    uniforms: tuple[Float64Array, Float64Array],
    tree: _TreeArrays,
    workspace: _Workspace,
) -> float:
    """Grow one tree level-wise, and return the result of `_update_leaves_and_weights`.

    ``X_binned`` is (n_features, n_samples), and ``weights`` sum to 1. ``uniforms`` are random
    numbers in [0, 1) for the samples, (n_samples,), and the features, (depth, n_candidates).
    ``split_bins`` gets the last bin of each node's left child.
    """
    sample_uniforms, feature_uniforms = uniforms
    features, split_bins, node_gains, leaves = tree
    permutation, candidates, subsample, slots = workspace[:4]
    subsample_weights, node_indices, histograms, split_gains = workspace[4:]
    count = _subsample_by_weight(weights, sample_uniforms, min_weight, subsample, subsample_weights)
    subsample = subsample[:count]
    for i in range(len(node_indices)):
        node_indices[i] = 0
    for level in range(len(feature_uniforms)):
        first_node = 2**level - 1
        for index, i in enumerate(subsample):
            slots[index] = 2 * node_indices[i] + is_positive[i]
        _sample_features(permutation, feature_uniforms[level], candidates)
        for start in range(0, len(candidates), GROUP_SIZE):
            group = candidates[start : start + GROUP_SIZE]
            _build_histograms(X_binned, group, subsample, slots, subsample_weights, histograms)
            for node in range(first_node, 2 * first_node + 1):
                max_gain = _compute_split_gains(histograms, node - first_node, split_gains)
                if max_gain > node_gains[node] + GAIN_TOLERANCE:
                    lane, split_bins[node] = _find_best_split(split_gains, max_gain)
                    features[node], node_gains[node] = candidates[start + lane], max_gain
        _apply_splits(X_binned, features, split_bins, level, node_indices)
    return _update_leaves_and_weights(node_indices, is_positive, weights, leaves)


def _allocate_workspace(
    n_samples: int, n_features: int, n_candidates: int, depth: int
) -> _Workspace:
    return (
        np.arange(n_features, dtype=np.uint32),  # permutation
        np.empty(-(-n_candidates // GROUP_SIZE) * GROUP_SIZE, np.uint32),  # candidates
        np.empty(n_samples, np.uint32),  # subsample
        np.empty(n_samples, np.uint32),  # slots
        np.empty(n_samples),  # subsample_weights
        np.empty(n_samples, np.uint8),  # node_indices
        allocate_aligned((2**depth, N_BINS, GROUP_SIZE), np.float64),  # histograms
        allocate_aligned((N_BINS, GROUP_SIZE), np.float64),  # split_gains
    )


def fit_adaboost(
    X_binned: UInt8Array,
    bin_thresholds: NumericArray,
    is_positive: BoolArray,
    weights: Float64Array,
    n_candidates: int,
    rng: np.random.Generator,
    trees: Trees,
    feature_gains: Float64Array,
) -> Iterator[None]:
    """Fit the ``trees`` of one binary problem in place, yielding after each tree.

    ``is_positive`` and ``weights`` are (n_samples,). The gain of every split is added to
    ``feature_gains``, (n_features,).
    """
    features, thresholds, leaves = trees
    n_samples = len(weights)
    depth = features.shape[1].bit_length()
    split_bins = np.full(features.shape, N_BINS - 1, np.uint8)
    node_gains = np.zeros(features.shape)
    workspace = _allocate_workspace(n_samples, len(feature_gains), n_candidates, depth)

    weights = weights / weights.sum()
    positive_weight = weights[is_positive].sum() + MIN_CLASS_WEIGHT
    negative_weight = weights[~is_positive].sum() + MIN_CLASS_WEIGHT
    prior_log_odds = np.log(positive_weight / negative_weight)
    weights *= np.exp(np.where(is_positive, -prior_log_odds, prior_log_odds) / 2)
    weights /= weights.sum()
    subsample_size = np.clip(SUBSAMPLE_FRACTION * n_samples, MIN_SUBSAMPLE_SIZE, MAX_SUBSAMPLE_SIZE)
    min_weight = 1 / subsample_size if n_samples > MIN_SUBSAMPLE_SIZE else 0.0

    # Generating n_samples random numbers would cost as much as growing the tree, so each tree reads
    # one shared buffer at a random offset.
    (subsample_rng,) = rng.spawn(1)
    sample_uniforms = subsample_rng.random(2 * n_samples)
    margin = 0.0
    for index, offset in enumerate(subsample_rng.integers(n_samples, size=len(leaves))):
        uniforms = sample_uniforms[offset:][:n_samples], rng.random((depth, n_candidates))
        tree = features[index], split_bins[index], node_gains[index], leaves[index]
        normalizer = _grow_tree(
            X_binned, is_positive, weights, min_weight, uniforms, tree, workspace
        )
        margin -= 2 * math.log(normalizer)
        yield
    leaves[0] += prior_log_odds
    leaves /= max(margin / MAX_MARGIN, 1)
    thresholds[:] = bin_thresholds[split_bins, features]
    feature_gains += np.bincount(features.ravel(), node_gains.ravel(), len(feature_gains))


@kernel
def accumulate_leaf_values(
    X: NumericArray,
    features: IntArray,
    thresholds: NumericArray,
    leaves: Float32Array,
    out: Float64Array,
) -> None:
    """Add the leaf values that each row of ``X`` reaches in one ensemble to ``out``, (n_rows,)."""
    n_nodes = features.shape[1]
    nodes = np.empty(len(X), np.uint32)
    for tree in range(len(leaves)):
        for i in range(len(X)):
            nodes[i] = 0
        while nodes[0] < n_nodes:  # Level-wise, so that consecutive loads are independent.
            for i in range(len(X)):
                node = nodes[i]
                is_above = X[i, np.uint32(features[tree, node])] > thresholds[tree, node]
                nodes[i] = 2 * node + 1 + is_above
        for i in range(len(X)):
            out[i] += leaves[tree, nodes[i] - n_nodes]
