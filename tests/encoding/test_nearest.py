import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from skbof import BoFEncoder, SIFTExtractor
from skbof._core.jit import as_readonly_contiguous
from skbof.encoding import _nearest
from skbof.encoding._distance import cast_codebook
from skbof.encoding._search.brute_force import find_two_nearest
from skbof.encoding._search.quantized import (
    DESCRIPTOR_LIMITS,
    EXACT_DISTANCE_COST,
    WORD_LIMITS,
    make_quantized_finder,
)

pytestmark = pytest.mark.kernels


def assign_words(X, codebook):
    return BoFEncoder(len(codebook), codebook=codebook).words([X])[0]


def make_random_uint8(rng, shape, n_levels):
    """Return an array of ``n_levels`` evenly spaced values. Few levels give many ties."""
    step = 255 // (n_levels - 1)
    return (rng.integers(0, n_levels, shape) * step).astype(np.uint8)


@pytest.mark.parametrize("has_vnni", {_nearest.HAS_VNNI, False})
@pytest.mark.parametrize("seed", range(25))
def test_nearest_word_matches_oracle_for_uint8(seed, has_vnni, monkeypatch):
    monkeypatch.setattr(_nearest, "HAS_VNNI", has_vnni)
    rng = np.random.default_rng(seed)
    n_dims = rng.choice([1, 2, 3, 31, 64, 65, 128, 385])
    n_levels = rng.choice([2, 4, 256])
    n_descriptors, n_words = rng.integers(1, 200, 2)
    X = make_random_uint8(rng, (n_descriptors, n_dims), n_levels)
    codebook = make_random_uint8(rng, (n_words, n_dims), n_levels)
    actual = assign_words(oracles.randomize_memory_layout(X, rng), codebook)
    assert_array_equal(actual, oracles.find_nearest_words(X, codebook))


@pytest.mark.parametrize("seed", range(40))
def test_nearest_word_matches_oracle_for_any_dtype(seed):
    rng = np.random.default_rng(seed)
    n_dims = rng.integers(1, 70)
    n_descriptors, n_words = rng.integers(1, 150, 2)
    X = oracles.make_random_pixels(rng, (n_descriptors, n_dims))
    words = oracles.make_random_pixels(rng, (n_words, n_dims))
    codebook = np.vstack([words, X[:3], words])
    actual = assign_words(oracles.randomize_memory_layout(X, rng), codebook)
    assert_array_equal(actual, oracles.find_nearest_words(X, codebook))


@pytest.mark.parametrize("n_dims", [8192, 40000])
def test_nearest_word_does_not_overflow_in_high_dimensions(n_dims):
    X = np.repeat(np.uint8([[0], [255], [128]]), n_dims, axis=1)
    assert_array_equal(assign_words(X, X), [0, 1, 2])


@pytest.mark.parametrize(("scale", "offset"), [(1e30, 0), (1e-30, 0), (1, 1e9), (1e-9, 1)])
def test_nearest_word_matches_oracle_for_extreme_values(scale, offset):
    X, codebook = np.random.default_rng(0).normal(size=(2, 90, 20)) * scale + offset
    assert_array_equal(assign_words(X, codebook), oracles.find_nearest_words(X, codebook))


def test_nearest_word_resolves_differences_below_float32_precision():
    codebook = np.array([[0.0, 0], [1000, 1], [1000, 1 + 1e-9]])
    assert_array_equal(assign_words([[1000, 2], [1000, 0]], codebook), [2, 1])


@pytest.mark.parametrize(("n_queries", "n_references"), [(0, 3), (5, 1), (70, 2), (130, 101)])
@pytest.mark.parametrize("n_dims", [1, 128])
def test_find_two_nearest_matches_cdist(n_queries, n_references, n_dims):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 256, (n_queries, n_dims), np.uint8)
    Y = rng.integers(0, 256, (n_references, n_dims), np.uint8)
    distances = np.c_[cdist(X, Y, "sqeuclidean"), np.full(n_queries, np.inf)]
    nearest_indices, *two_distances = find_two_nearest(X, Y)
    assert_array_equal(nearest_indices, distances.argmin(axis=1))
    assert_array_equal(two_distances, np.sort(distances)[:, :2].T)


def check_quantized_search(X, codebook, exact_distance_cost=EXACT_DISTANCE_COST):
    """Compare the encoder and the quantized search with the oracle.

    Returns the fraction of ``X`` that the quantized search resolves without the fallback.
    """
    expected = oracles.find_nearest_words(X, codebook)
    assert_array_equal(assign_words(X, codebook), expected)
    find_words = make_quantized_finder(
        cast_codebook(codebook, X.dtype), X.dtype, exact_distance_cost
    )
    actual = find_words(as_readonly_contiguous(X))
    assert_array_equal(actual, expected[: len(actual)])
    return len(actual) / len(X)


@pytest.fixture(scope="module")
def sift_descriptors(textures):
    return SIFTExtractor().transform(textures[0]).descriptors


@pytest.mark.skipif(not _nearest.HAS_AVX2, reason="the quantized search requires AVX2")
class TestQuantizedSearch:
    @pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
    @pytest.mark.parametrize("n_words", [257, 1026, 1027, 2100])
    def test_search_resolves_sift_without_fallback(self, sift_descriptors, dtype, n_words):
        X = np.random.default_rng(0).permutation(sift_descriptors).astype(dtype)
        assert check_quantized_search(X[:301], X[-n_words:]) == 1

    @pytest.mark.parametrize("n_dims", [32, 33, 47, 130, 1024])
    @pytest.mark.parametrize("n_levels", [2, 3, 256])
    def test_search_is_exact_for_ties_and_maximal_products(self, n_dims, n_levels):
        rng = np.random.default_rng(n_dims)
        words = make_random_uint8(rng, (600, n_dims), n_levels)
        words[:2] = [[0], [255]]
        X = np.vstack([words[:40], 255 - words[:40], rng.permuted(words[:50], axis=1)])
        codebook = np.vstack([words, words[::-1]])
        assert check_quantized_search(X, codebook, exact_distance_cost=0) == 1

    @pytest.mark.parametrize("margin", [1e-9, 1e-6, 1e-3, 1e-2])
    def test_search_is_exact_for_near_ties(self, margin):
        rng = np.random.default_rng(0)
        words = rng.normal(size=(200, 40)) * rng.lognormal(size=(200, 1))
        first_words = rng.permutation(words)
        second_words = rng.permutation(words)
        near_midpoints = (first_words + second_words) / 2 + margin * (first_words - second_words)
        X = np.vstack([near_midpoints, first_words * 50, first_words / 50])
        codebook = np.vstack([words, words + margin * second_words])
        assert check_quantized_search(X, codebook, exact_distance_cost=0) == 1

    def test_search_is_exact_for_worst_case_quantization_error(self):
        # Every element of a vector has an error of almost half a step, with the same sign.
        rng = np.random.default_rng(0)
        X, words = rng.integers(-1, 2, (2, 200, 32)) + rng.choice([-0.499, 0.499], (2, 200, 1))
        X[:, 0] = DESCRIPTOR_LIMITS.max_abs_value
        words[:, 0] = WORD_LIMITS.max_abs_value
        assert check_quantized_search(X, np.vstack([words, -words]), exact_distance_cost=0) == 1

    def test_search_is_exact_when_quantization_reorders_words(self):
        # Column 0 fixes both scales at 1, so only words[0] has a quantization error.
        X = np.full((1, 32), 3.0)
        words = np.zeros((2, 32))
        words[0] = 0.499
        words[1, :12] = 1
        X[:, 0] = DESCRIPTOR_LIMITS.max_abs_value
        words[:, 0] = WORD_LIMITS.max_abs_value
        assert check_quantized_search(X, np.vstack([words, -words]), exact_distance_cost=0) == 1

    @pytest.mark.parametrize("scale", [1e-30, 1e-16, 1e-13, 1e12, 1e14, 1e19, 1e30, 1e100])
    @pytest.mark.parametrize("scaled_part", ["all", "one descriptor", "one word"])
    def test_search_is_exact_for_extreme_values(self, scale, scaled_part):
        data = np.random.default_rng(0).normal(size=(2, 260, 35))
        X, codebook = data
        views = {"all": data, "one descriptor": X[150], "one word": codebook[7]}
        views[scaled_part] *= scale
        check_quantized_search(X, codebook, exact_distance_cost=0)

    def test_search_resolves_large_offset_without_fallback(self):
        X, codebook = np.random.default_rng(0).normal(size=(2, 500, 32)) + 1e9
        assert check_quantized_search(X, codebook) == 1

    def test_search_falls_back_when_int8_cannot_separate_words(self):
        X, codebook = np.random.default_rng(0).normal(size=(2, 260, 32))
        X[::2] += 1e4
        codebook[::2] += 1e4
        assert check_quantized_search(X, codebook) == 0
