import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from skbof.detection._multistage.soft_cascade import SoftCascade
from skbof.detection._sliding_window.tree_scorer import TreeEnsemble


@pytest.mark.kernels
def test_soft_cascade_scores_only_local_maxima_of_dense_trees():
    rng = np.random.default_rng(1)
    dense_tree_count = 48
    tree_count = dense_tree_count + 20
    features = rng.random((14, 45, 3), np.float32)
    feature_indices = rng.integers(12, size=(tree_count, 7))
    thresholds = rng.random((tree_count, 7), np.float32)
    leaf_values = rng.normal(size=(tree_count, 8)).astype(np.float32)

    windows = np.lib.stride_tricks.sliding_window_view(features, (2, 2, 3)).reshape(13, 44, 12)
    nodes = np.zeros((13, 44, tree_count), int)
    trees = np.arange(tree_count)
    for _ in range(3):
        values = np.take_along_axis(windows, feature_indices[trees, nodes], axis=2)
        nodes = 2 * nodes + 1 + (values > thresholds[trees, nodes])
    partial_sums = leaf_values[trees, nodes - 7].cumsum(axis=2)
    dense_sums = partial_sums[..., dense_tree_count - 1]
    final_sums = partial_sums[..., -1]
    maxima_mask = dense_sums == ndimage.maximum_filter(dense_sums, 3)
    rejection_thresholds = np.full(tree_count, -np.inf)
    rejection_thresholds[-1] = np.quantile(final_sums[maxima_mask], 0.31)
    expected = np.where(maxima_mask & (final_sums > rejection_thresholds[-1]), final_sums, -np.inf)

    ensemble = TreeEnsemble(feature_indices, thresholds, leaf_values)
    scorer = SoftCascade(ensemble, rejection_thresholds).make_scorer((2, 2, 3), dense_tree_count)
    assert_allclose(scorer.score_windows(features), expected, atol=1e-4)
