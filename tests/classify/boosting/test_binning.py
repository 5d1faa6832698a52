import numpy as np
import pytest
from numpy.testing import assert_array_equal

from skbof.classify._boosting.binning import bin_features, compute_bin_thresholds


@pytest.mark.kernels
def test_bin_features_gives_equal_frequency_bins():
    X = np.random.default_rng(0).normal(size=(640, 131)).astype(np.float32)
    bin_thresholds = compute_bin_thresholds(X, np.arange(640), 1)
    X_binned = bin_features(X, bin_thresholds, 1)[:131, :640]
    assert_array_equal(X_binned, [bin_thresholds[:, j].searchsorted(X[:, j]) for j in range(131)])
    assert_array_equal([np.bincount(column) for column in X_binned], 10)


@pytest.mark.kernels
def test_bin_features_float64_matches_searchsorted():
    X = 1.7e9 + np.random.default_rng(0).random((640, 19))
    X[:, 0] = 1.7e9 + np.minimum(np.arange(640), 63)
    bin_thresholds = compute_bin_thresholds(X, np.arange(640), 1)
    X_binned = bin_features(X, bin_thresholds, 1)[:19, :640]
    assert_array_equal(X_binned, [bin_thresholds[:, j].searchsorted(X[:, j]) for j in range(19)])
    assert_array_equal(X_binned[0], X[:, 0] - 1.7e9)
    assert_array_equal([np.bincount(column) for column in X_binned[1:]], 10)
