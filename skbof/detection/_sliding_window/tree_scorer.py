"""The score of a decision tree ensemble for every window of a feature map."""

from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import HAS_AVX512, LANES, borrow, full, load, pack_mask, store, where
from skbof._core.types import Float32Array, IntArray, NumericArray, SimdVector
from skbof.classify import BoostedTreesClassifier
from skbof.detection._sliding_window.feature_map import FeatureShape

# The kernel evaluates every node of a tree, for all lanes. That is faster up to this depth.
MAX_COMPILED_DEPTH = 12
WINDOW_LANES = 2 * LANES if HAS_AVX512 else LANES  # Windows in a vector of two registers.

# A `TreeEnsemble` for kernels, with offsets into the result of `flatten_planes` in place of feature
# indices. Numba dispatches faster on a plain tuple.
type TreeArrays = tuple[IntArray, Float32Array, NumericArray]


class TreeEnsemble(NamedTuple):
    """Complete binary trees of equal depth. The score is the sum of the leaf values reached.

    ``feature_indices`` and ``thresholds`` are (trees, nodes), and ``leaf_values`` is
    (trees, nodes + 1). The next node after ``i`` is ``2 i + 2`` if its feature exceeds its
    threshold, else ``2 i + 1``. The leaves are numbered after the internal nodes.
    """

    feature_indices: IntArray
    thresholds: Float32Array
    leaf_values: NumericArray

    def select_trees(self, trees: slice) -> TreeEnsemble:
        """Return the ensemble of a range of trees."""
        return TreeEnsemble._make(array[trees] for array in self)


@inline
def _evaluate_split(
    planes: Float32Array, start: int, trees: TreeArrays, tree: int, node: int
) -> SimdVector:
    """Return the mask of the consecutive windows that go to the right child of ``node``."""
    offsets, thresholds, _ = trees
    values = load(planes, start + offsets[tree, np.uint64(node)], WINDOW_LANES)
    return values > thresholds[tree, np.uint64(node)]


@inline
def _evaluate_leaf_parent(
    planes: Float32Array, start: int, trees: TreeArrays, tree: int, node: int
) -> SimdVector:
    """Return the leaf values that consecutive windows reach from the parent of two leaves."""
    offsets, _, leaf_values = trees
    left_leaf = 2 * node + 1 - offsets.shape[1]
    right = full(leaf_values[tree, np.uint64(left_leaf + 1)], WINDOW_LANES)
    right_mask = _evaluate_split(planes, start, trees, tree, node)
    return where(right_mask, right, leaf_values[tree, np.uint64(left_leaf)])


@inline
def _evaluate_leaf_grandparent(
    planes: Float32Array, start: int, trees: TreeArrays, tree: int, node: int
) -> SimdVector:
    """Return the leaf values that consecutive windows reach from a subtree of depth 2."""
    left = _evaluate_leaf_parent(planes, start, trees, tree, 2 * node + 1)
    right = _evaluate_leaf_parent(planes, start, trees, tree, 2 * node + 2)
    return where(_evaluate_split(planes, start, trees, tree, node), right, left)


@inline
def _evaluate_tree(
    planes: Float32Array, start: int, trees: TreeArrays, tree: int, node_values: NumericArray
) -> SimdVector:
    """Return the leaf values of one tree for consecutive windows, by bottom-up selection.

    Depth 3, the default, is unrolled to stay in registers. Other depths use ``node_values``.
    """
    offsets, _, _ = trees
    node_count = offsets.shape[1]
    if node_count == 7:
        left = _evaluate_leaf_grandparent(planes, start, trees, tree, 1)
        right = _evaluate_leaf_grandparent(planes, start, trees, tree, 2)
        return where(_evaluate_split(planes, start, trees, tree, 0), right, left)
    for node in range(node_count // 2, node_count):
        store(node_values, (node, 0), _evaluate_leaf_parent(planes, start, trees, tree, node))
    for node in range(node_count // 2 - 1, -1, -1):
        left = load(node_values, (2 * node + 1, 0), WINDOW_LANES)
        right = load(node_values, (2 * node + 2, 0), WINDOW_LANES)
        right_mask = _evaluate_split(planes, start, trees, tree, node)
        store(node_values, (node, 0), where(right_mask, right, left))
    return load(node_values, (0, 0), WINDOW_LANES)


@kernel
def _sum_leaf_values(
    planes: Float32Array,
    trees: TreeArrays,
    rejection_thresholds: Float32Array,
    node_values: NumericArray,
    scores: NumericArray,
) -> None:
    """Fill ``scores`` (windows,), of length `WINDOW_LANES` or more, with one window in each lane.

    ``planes`` is the result of `flatten_planes`, ``rejection_thresholds`` is (trees,), and
    ``node_values`` is a buffer (nodes, `WINDOW_LANES`).
    """
    trees = borrow(trees)
    planes, node_values = borrow((planes, node_values))
    for first in range(0, len(scores), WINDOW_LANES):
        start = min(first, len(scores) - WINDOW_LANES)
        sums = full(scores.dtype.type(0), WINDOW_LANES)
        for tree in range(len(rejection_thresholds)):
            sums += _evaluate_tree(planes, start, trees, tree, node_values)
            active_mask = sums > rejection_thresholds[tree]
            sums = where(active_mask, sums, -np.inf)
            if not pack_mask(active_mask):
                break
        store(scores, start, sums)


def flatten_planes(features: Float32Array) -> Float32Array:
    """Flatten a feature map in channel-first order, so that adjacent windows have adjacent data."""
    return as_readonly_contiguous(features.transpose(2, 0, 1)).reshape(-1)


class TreeScorer:
    """Applies a tree ensemble to every window of a feature map.

    A window scores ``-inf`` unless its partial sum after each tree exceeds that tree's entry in
    ``rejection_thresholds``.
    """

    def __init__(
        self,
        ensemble: TreeEnsemble,
        feature_shape: FeatureShape,
        rejection_thresholds: Float32Array | None = None,
    ) -> None:
        self._feature_shape = feature_shape
        self._feature_coordinates = np.indices(feature_shape).reshape(3, -1).T.astype(float)
        self._feature_indices = as_readonly_contiguous(ensemble.feature_indices, np.intp)
        self._thresholds = as_readonly_contiguous(ensemble.thresholds, np.float32)
        self._leaf_values = as_readonly_contiguous(ensemble.leaf_values)
        if rejection_thresholds is None:
            rejection_thresholds = np.full(len(ensemble.leaf_values), -np.inf, np.float32)
        self.rejection_thresholds = as_readonly_contiguous(rejection_thresholds, np.float32)

    def make_tree_arrays(self, features: Float32Array) -> TreeArrays:
        """Return the ensemble, with the offsets that apply to the feature map ``features``."""
        height, width, _ = features.shape
        offsets = (self._feature_coordinates @ (width, 1.0, height * width)).astype(np.intp)
        return offsets.take(self._feature_indices), self._thresholds, self._leaf_values

    def score_windows(self, features: Float32Array) -> NumericArray:
        """Return the score of the window that starts at each position of a feature map."""
        height, width, _ = features.shape
        row_count = height - self._feature_shape[0] + 1
        column_count = width - self._feature_shape[1] + 1
        # Windows are indexed in row-major order. Those that wrap around a row are discarded.
        planes = flatten_planes(features)
        window_count = (row_count - 1) * width + column_count
        if window_count < WINDOW_LANES:
            padding = np.zeros(WINDOW_LANES, np.float32)
            planes = as_readonly_contiguous(np.concatenate([planes, padding]))
            window_count = WINDOW_LANES
        dtype = self._leaf_values.dtype
        node_values = np.empty((self._feature_indices.shape[1], WINDOW_LANES), dtype)
        scores = np.empty(window_count + width, dtype)
        trees = self.make_tree_arrays(features)
        _sum_leaf_values(
            planes, trees, self.rejection_thresholds, node_values, scores[:window_count]
        )
        return scores[: row_count * width].reshape(row_count, width)[:, :column_count]


def _expand_tree(classifier: BaseEstimator, depth: int) -> tuple[IntArray, NumericArray, IntArray]:
    """Return the features, thresholds and leaf classes of a scikit-learn tree, made complete."""
    tree = classifier.tree_
    node_ids = np.zeros(2 ** (depth + 1) - 1, np.intp)
    internal_count = len(node_ids) // 2
    for index in range(internal_count):
        node_id = node_ids[index]
        children = tree.children_left[node_id], tree.children_right[node_id]
        # A leaf above the last level becomes a split with that leaf as both children.
        node_ids[2 * index + 1 : 2 * index + 3] = children if children[0] >= 0 else node_id
    internal_ids, leaf_ids = np.split(node_ids, [internal_count])
    leaf_classes = tree.value[leaf_ids, 0].argmax(axis=1)
    return np.maximum(tree.feature[internal_ids], 0), tree.threshold[internal_ids], leaf_classes


def get_boosted_ensemble(classifier: BoostedTreesClassifier) -> TreeEnsemble:
    """Return the trees of a fitted binary classifier."""
    return TreeEnsemble(classifier.features_[0], classifier.thresholds_[0], classifier.leaves_[0])


def extract_tree_ensemble(classifier: BaseEstimator) -> TreeEnsemble | None:
    """Return the ensemble that equals a binary ``decision_function``, or None if unsupported."""
    if type(classifier) is BoostedTreesClassifier:
        return get_boosted_ensemble(classifier)
    # Slow to import, and needed only here.
    from sklearn.ensemble import AdaBoostClassifier
    from sklearn.tree import DecisionTreeClassifier

    trees = classifier.estimators_ if type(classifier) is AdaBoostClassifier else []
    if not trees or not isinstance(trees[0], DecisionTreeClassifier):
        return None
    depth = max(1, *(tree.get_depth() for tree in trees))
    if depth > MAX_COMPILED_DEPTH:
        return None
    columns = zip(*(_expand_tree(tree, depth) for tree in trees), strict=True)
    feature_indices, exact_thresholds, leaf_classes = map(np.array, columns)
    # A float32 exceeds a threshold exactly when it exceeds that threshold rounded down.
    rounded = exact_thresholds.astype(np.float32)
    thresholds = np.where(rounded > exact_thresholds, np.nextafter(rounded, -np.inf), rounded)
    # A binary decision_function adds each weight to one class and subtracts it from the other.
    weights = 2 * classifier.estimator_weights_ / classifier.estimator_weights_.sum()
    leaf_values = np.where(leaf_classes, 1, -1) * weights[: len(trees), None]
    return TreeEnsemble(feature_indices, thresholds, leaf_values)
