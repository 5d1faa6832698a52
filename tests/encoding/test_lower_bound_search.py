import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal

from skbof import BoFEncoder, SIFTExtractor
from skbof._core.jit import as_readonly_contiguous
from skbof._core.simd.products import HAS_AVX2
from skbof.encoding._distance import cast_codebook
from skbof.encoding._search.embedding import fit_pruning_subspace
from skbof.encoding._search.lower_bound import (
    WORDS_PER_BLOCK,
    make_lower_bound_finder,
)

pytestmark = [pytest.mark.kernels, pytest.mark.skipif(not HAS_AVX2, reason="requires AVX2")]


def make_low_rank(rng, n_rows, n_dims, noise=0.1):
    basis = rng.normal(size=(12, n_dims)) / 12**0.5
    return rng.normal(size=(n_rows, 12)) @ basis + noise * rng.normal(size=(n_rows, n_dims))


def check_search(X, codebook, subspace=None, **options):
    """Compare the search with the oracle, and return the fraction of ``X`` that it resolves."""
    subspace = subspace or fit_pruning_subspace(codebook)
    codebook = cast_codebook(codebook, X.dtype)
    actual = make_lower_bound_finder(codebook, X.dtype, subspace, **options)(
        as_readonly_contiguous(X)
    )
    assert_array_equal(actual, oracles.find_nearest_words(X, codebook)[: len(actual)])
    return len(actual) / len(X)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("n_words", [401, WORDS_PER_BLOCK, WORDS_PER_BLOCK + 1])
def test_search_resolves_sift_without_fallback(textures, dtype, n_words):
    X = SIFTExtractor().transform(textures[0]).descriptors
    X = np.random.default_rng(0).permutation(X).astype(dtype)
    codebook = BoFEncoder(n_words, max_iter=1, random_state=0).fit([X]).codebook_
    assert check_search(X[:301], codebook, max_reranked_fraction=0.2) == 1


@pytest.mark.parametrize("seed", range(8))
def test_search_is_exact_for_ties_and_near_ties(seed):
    rng = np.random.default_rng(seed)
    n_dims = rng.choice([49, 96, 131, 384])
    words = make_low_rank(rng, 150, n_dims, noise=rng.choice([0, 1e-4, 0.2]))
    margin = rng.choice([1e-11, 1e-8, 1e-5, 1e-2])
    others = words + rng.choice([0.02, 0.5]) * rng.permutation(words)
    near_midpoints = (words + others) / 2 + margin * (words - others)
    X = np.vstack([near_midpoints, words[:33]])
    assert check_search(X, np.vstack([words, others, words]), max_reranked_fraction=1) == 1


@pytest.mark.parametrize("factor", [0, 1e-30, 0.1, 1.5, 3, 50, 1e6])
def test_search_is_exact_when_codes_clip_or_scores_wrap(factor):
    data = make_low_rank(np.random.default_rng(0), 500, 100)
    assert check_search(data[:70] * factor, data[70:], max_reranked_fraction=1) == 1


def test_search_is_exact_when_float32_overflows():
    data = make_low_rank(np.random.default_rng(0), 500, 100)
    X = np.vstack([data[:40], data[:3] * 1e100])
    codebook = as_readonly_contiguous(data[40:])
    find_words = make_lower_bound_finder(codebook, X.dtype, fit_pruning_subspace(codebook), 1)
    assert_array_equal(
        find_words(as_readonly_contiguous(X)), oracles.find_nearest_words(X, codebook)
    )


@pytest.mark.parametrize("factor", [0.01, 1, 100])
def test_search_is_exact_with_subspace_of_another_codebook(factor):
    rng = np.random.default_rng(0)
    subspace = fit_pruning_subspace(make_low_rank(rng, 400, 100))
    data = factor * make_low_rank(rng, 500, 100)
    assert check_search(data[:70], data[70:], subspace, max_reranked_fraction=1) == 1


def test_search_resolves_large_offset_without_fallback():
    data = make_low_rank(np.random.default_rng(0), 800, 100) + 1e9
    assert check_search(data[:400], data[400:], max_reranked_fraction=0.02) == 1


def test_encoder_falls_back_where_bound_prunes_nothing():
    rng = np.random.default_rng(0)
    codebook = make_low_rank(rng, 1024, 100)
    X = np.vstack([codebook[:100], rng.normal(size=(2000, 100)) * 20])
    assert 0 < check_search(X, codebook) < 1
    encoder = BoFEncoder(1024, codebook=codebook).fit(None)
    assert_array_equal(encoder.words([X])[0], oracles.find_nearest_words(X, codebook))


@pytest.mark.parametrize("scale", [0, 1e-30, 1e30])
def test_subspace_is_none_outside_float32_range(scale):
    assert fit_pruning_subspace(scale * make_low_rank(np.random.default_rng(0), 400, 100)) is None


def test_subspace_is_none_for_isotropic_codebook():
    assert fit_pruning_subspace(np.random.default_rng(0).normal(size=(400, 128))) is None
