import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from skbof import BoFEncoder, SIFTExtractor
from skbof.encoding import _kmeans
from skbof.encoding._kmeans_state import KMeansState


def fit_codebook(X, n_words, random_state=0, **parameters):
    return BoFEncoder(n_words, random_state=random_state, **parameters).fit([X]).codebook_


def compute_inertia(X, codebook):
    return cdist(X, codebook, "sqeuclidean").min(axis=1).sum()


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_kmeans_inertia_matches_scikit_learn(textures, dtype):
    X = SIFTExtractor().transform(textures[0]).descriptors.astype(dtype)
    codebook = fit_codebook(X, 50)
    assert (codebook == codebook.round()).all() == (dtype == "u1")
    assert compute_inertia(X, codebook) < 1.01 * KMeans(50, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("seed", range(5))
def test_kmeans_recovers_well_separated_clusters(seed):
    X, y = make_blobs(3000, 16, centers=20, cluster_std=0.3, random_state=seed)
    codebook = fit_codebook(X, 20, random_state=seed)
    expected = [X[y == label].mean(axis=0) for label in range(20)]
    assert_allclose(codebook[oracles.find_nearest_words(expected, codebook)], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_recovers_many_clusters_including_singletons(seed):
    cluster_sizes = [40] * 190 + [1] * 10
    X, y = make_blobs(cluster_sizes, 32, cluster_std=0.1, random_state=seed)
    codebook = fit_codebook(X, 200, random_state=seed)
    expected = [X[y == label].mean(axis=0) for label in range(200)]
    assert compute_inertia(X, codebook) < 1.001 * compute_inertia(X, expected)


def test_kmeans_does_not_round_centroids_of_binary_data():
    X = np.random.default_rng(0).integers(0, 2, (2000, 32), np.uint8)
    codebook = fit_codebook(X, 10)
    assert compute_inertia(X, codebook) < 1.01 * KMeans(10, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_kmeans_relocates_empty_clusters(dtype):
    X = np.zeros((50_000, 4), dtype)
    X[:11] = np.arange(1, 12)[:, None] * 20
    assert compute_inertia(X, fit_codebook(X, 12)) < 1e-6


def test_kmeans_result_is_independent_of_n_jobs():
    X = np.random.default_rng(0).normal(size=(40_000, 128)).astype(np.float32)
    serial_codebook = fit_codebook(X, 300, max_iter=2, n_jobs=1)
    parallel_codebook = fit_codebook(X, 300, max_iter=2, n_jobs=3)
    assert_array_equal(parallel_codebook, serial_codebook)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_neighbor_passes_reach_inertia_of_exact_passes(textures, dtype, monkeypatch):
    X = SIFTExtractor().transform(textures[0]).descriptors.astype(dtype)
    codebook = fit_codebook(X, 250)
    monkeypatch.setattr(_kmeans, "MIN_NEIGHBOR_CLUSTERS", 251)
    exact_codebook = fit_codebook(X, 250)
    assert not np.array_equal(codebook, exact_codebook)
    assert compute_inertia(X, codebook) < 1.005 * compute_inertia(X, exact_codebook)


def test_neighbor_passes_are_independent_of_n_jobs(textures):
    X = SIFTExtractor(step=4).transform(textures[0]).descriptors
    serial_codebook = fit_codebook(X, 300, max_iter=2, n_jobs=1)
    assert_array_equal(fit_codebook(X, 300, max_iter=2, n_jobs=3), serial_codebook)


def test_kmeans_resolves_clusters_that_sketches_cannot():
    X, y = make_blobs(4000, 32, centers=200, cluster_std=0.1, random_state=0)
    X[y < 100] += 1e5
    expected = [X[y == label].mean(axis=0) for label in range(200)]
    assert compute_inertia(X, fit_codebook(X, 200)) < 1.001 * compute_inertia(X, expected)


def test_relocated_cluster_takes_its_sample():
    X = np.float32([[0], [1], [2], [9]])
    state = KMeansState(X, X[[1, 1]], False, 1)
    state.initialize_labels(np.zeros(4, np.int32))
    assert state.relocate_empty_clusters(len(X)) == 1
    assert (state.labels.tolist(), state.sums.tolist()) == ([0, 0, 0, 1], [[3], [9]])
