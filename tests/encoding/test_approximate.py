import pickle

import numpy as np
import oracles
import pytest
import skops.io
from numpy.testing import assert_array_equal

from skbof import BoFEncoder, DescriptorSets, SIFTExtractor
from skbof.datasets import load_textures
from skbof.encoding._search.candidates import make_candidate_finder, sort_by_group


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("seed", range(5))
def test_candidate_search_matches_oracle(dtype, seed):
    rng = np.random.default_rng(seed)
    n_dims = rng.choice([1, 17, 64, 131])
    n_rows = [1, 70, 200, 300, 1000][seed]
    X = rng.integers(0, 100, (n_rows, n_dims)).astype(dtype)
    codebook = rng.integers(0, 100, (40, n_dims)).astype(dtype)
    if dtype == "f8":  # Offsets of whole groups are beyond the precision of float32.
        X += 1e9
        codebook += 1e9
    candidates = [rng.integers(0, 40, length) for length in rng.integers(1, 20, 9)]
    lists = {"words": np.concatenate(candidates), "offsets": np.cumsum([0, *map(len, candidates)])}
    groups = rng.integers(0, 8, n_rows, np.int32)
    order = sort_by_group(groups, 9)
    actual = make_candidate_finder(codebook, X.dtype, lists)(X, order, groups[order])
    for word, i in zip(actual, order, strict=True):
        words = candidates[groups[i]]
        assert word == words[oracles.find_nearest_words(X[i : i + 1], codebook[words])[0]]


@pytest.fixture(scope="module", params=["u1", "f4"])
def sets(request):
    sets = SIFTExtractor().transform(load_textures().data[::2])
    return DescriptorSets(sets.descriptors.astype(request.param), sets.offsets)


@pytest.fixture(scope="module")
def encoder(sets):
    return BoFEncoder(256, algorithm="approximate", random_state=0, n_jobs=1).fit(sets[::2])


def compute_recall(encoder, sets):
    expected = BoFEncoder(encoder.n_words, codebook=encoder._get_codebook()).words(sets)
    return np.mean(np.concatenate(encoder.words(sets)) == np.concatenate(expected))


def test_recall_on_unseen_images_is_near_target(encoder, sets):
    assert 0.85 < compute_recall(encoder, sets[1::2]) < 0.97


def test_precomputed_codebook_is_approximated_given_training_data(encoder, sets):
    precomputed = BoFEncoder(
        256, codebook=encoder.codebook_, algorithm="approximate", random_state=0
    )
    assert compute_recall(precomputed, sets[1::2]) == 1
    assert compute_recall(precomputed.fit(None), sets[1::2]) == 1
    assert 0.85 < compute_recall(precomputed.fit(sets[::2]), sets[1::2]) < 0.97


def test_result_is_independent_of_batch_and_n_jobs(encoder, sets):
    expected = encoder.transform(sets)
    threaded = BoFEncoder(**encoder.get_params() | {"n_jobs": 3}).fit(sets[::2])
    assert_array_equal(threaded.transform(sets), expected)
    assert_array_equal(encoder.transform(sets[::-1])[::-1], expected)
    assert_array_equal(encoder.transform(sets[5:6]), expected[5:6])
    assert not encoder.transform([None]).any()


def test_saved_encoder_gives_same_result(encoder, sets):
    trusted = ["skbof.encoding.bof.BoFEncoder"]
    for loaded in (
        pickle.loads(pickle.dumps(encoder)),
        skops.io.loads(skops.io.dumps(encoder), trusted=trusted),
    ):
        assert_array_equal(loaded.transform(sets[:9]), encoder.transform(sets[:9]))


@pytest.mark.parametrize(
    ("n_words", "shape", "scale"),
    [(8, (4000, 16), 1), (200, (300, 16), 1), (200, (4000, 128), 1), (200, (4000, 16), 1e30)],
    ids=["few words", "few descriptors", "isotropic", "beyond float32"],
)
def test_search_stays_exact_where_approximation_does_not_pay(n_words, shape, scale):
    X = np.random.default_rng(0).normal(size=shape) * scale
    encoder = BoFEncoder(n_words, algorithm="approximate", random_state=0).fit([X])
    assert_array_equal(
        encoder.words([X[:300]])[0], oracles.find_nearest_words(X[:300], encoder.codebook_)
    )


def test_unknown_algorithm_is_rejected():
    with pytest.raises(ValueError, match="algorithm must be one of 'exact', 'approximate'"):
        BoFEncoder(1, algorithm="fast").fit([[[0.0]]])
