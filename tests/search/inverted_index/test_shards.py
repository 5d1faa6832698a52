import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof.search._inverted_index import shards as shards_module
from skbof.search._inverted_index.shards import (
    append_shards,
    build_shards,
    compute_similarities,
    get_shard_size,
    select_top_k,
)


def compute_reference_asmk(first, second):
    _, first_rows, second_rows = np.intersect1d(first.words, second.words, return_indices=True)
    if not len(first_rows):
        return 0
    differing_bits = first.signatures[first_rows] ^ second.signatures[second_rows]
    distances = np.bitwise_count(differing_bits).sum(axis=1)
    selectivities = np.maximum(1 - 2 * distances / 128, 1 / 16) ** 3
    return selectivities.sum() / np.sqrt(len(first.words) * len(second.words))


@pytest.mark.kernels
def test_compute_similarities_matches_reference_asmk(encoded_images):
    shards = build_shards(encoded_images[:2], 20) + build_shards(encoded_images[2:], 20)
    descriptors = [image.descriptor for image in encoded_images]
    for query in descriptors:
        expected = [compute_reference_asmk(query, descriptor) for descriptor in descriptors]
        assert_allclose(compute_similarities(shards, query), expected)


def test_select_top_k_breaks_ties_by_index():
    scores = np.array([0.2, 0, 0.5, 0.2, 0.2, 0])
    assert select_top_k(scores, 3).tolist() == [2, 0, 3]
    assert select_top_k(scores, 5).tolist() == [2, 0, 3, 4]
    assert select_top_k(scores, 9).tolist() == [2, 0, 3, 4]


def test_append_shards_bounds_shard_count_and_rebuild_cost(encoded_images, monkeypatch):
    build_sizes = []
    build_shard = shards_module._build_shard

    def record_build(images, n_words):
        build_sizes.append(len(images))
        return build_shard(images, n_words)

    monkeypatch.setattr(shards_module, "SHARD_SIZE", 64)
    monkeypatch.setattr(shards_module, "_build_shard", record_build)
    shards = []
    for i in range(300):
        shards = append_shards(shards, build_shards([encoded_images[i % 5]], 20))
    assert max(map(get_shard_size, shards)) <= 64
    assert len(shards) <= 12
    assert sum(build_sizes) < 12 * 300
    query = encoded_images[0].descriptor
    expected = compute_similarities(build_shards(encoded_images, 20), query)
    assert_array_equal(compute_similarities(shards, query), np.tile(expected, 60))
