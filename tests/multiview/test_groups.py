import numpy as np
from numpy.testing import assert_array_equal

from skbof._multiview import groups
from skbof._multiview.feature_store import make_view_slices, open_feature_store, quantize_features
from skbof._multiview.groups import find_duplicate_pairs, merge_groups


def find_pairs(X):
    pairs = find_duplicate_pairs(np.float32(X @ X.T), slice(0, X.shape[1]))
    return sorted(np.sort(pairs).tolist())


def test_find_duplicate_pairs_links_copies_at_several_distances():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 400))
    X[[5, 280]] = X[3] + rng.normal(size=(2, 400)) * [[0.1], [1]]
    X[299] = X[0]
    assert find_pairs(X) == [[0, 299], [3, 5], [3, 280], [5, 280]]


def test_find_duplicate_pairs_ignores_dense_class_and_narrow_view():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 400))
    X[:50] += 5 * rng.normal(size=400)
    assert find_pairs(X) == []
    assert find_pairs(X[:, :3]) == []


def test_merge_groups_is_transitive_up_to_half_of_stratum():
    chain = np.c_[0:7, 1:8]
    assert_array_equal(merge_groups(np.arange(8), chain, np.zeros(8, int)), [0] * 4 + [4] * 4)
    merged = merge_groups(np.array([0, 0, 1, 2, 3, 4]), np.array([[1, 2]]), np.zeros(6, int))
    assert_array_equal(merged, [0, 0, 0, 2, 3, 4])


def test_search_store_finds_copies_in_distant_rows(monkeypatch):
    monkeypatch.setattr(groups, "BLOCK_SIZE", 50)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 300)) + rng.normal(0, 0.4, (100, 1))
    X = np.float32(np.vstack([X, X + rng.normal(0, 0.3, X.shape)]))
    view_slices = make_view_slices([300])
    with open_feature_store(200, view_slices) as store:
        store.write_rows(np.arange(200), quantize_features(X, view_slices))
        targets = np.c_[0:200] % 2
        pairs = groups.search_store_for_duplicates(store, targets, rng.permutation(200), 1)
    assert np.count_nonzero(np.ptp(pairs, axis=1) == 100) == len(pairs) > 90


def test_find_duplicate_pairs_ignores_gaps_along_one_dimensional_family():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 200)
    X = np.repeat(np.c_[np.cos(angles), np.sin(angles)], 200, axis=1)
    assert find_pairs(X) == []
