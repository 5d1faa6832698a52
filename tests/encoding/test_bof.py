import tracemalloc

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, DescriptorSets, SIFTExtractor
from skbof.datasets import load_textures
from skbof.metrics import intersection_kernel


@pytest.fixture(scope="module")
def sift_sets(textures):
    return SIFTExtractor().transform(textures[0])


def test_transform_counts_nearest_words(sift_sets):
    encoder = BoFEncoder(30, random_state=0).fit(sift_sets)
    histograms = encoder.transform(sift_sets)
    assert_array_equal(histograms.sum(axis=1), [len(descriptors) for descriptors in sift_sets])
    assignments = encoder.words(sift_sets)
    for descriptors, histogram, word_indices in zip(
        sift_sets, histograms, assignments, strict=True
    ):
        assert_array_equal(word_indices, oracles.find_nearest_words(descriptors, encoder.codebook_))
        assert_array_equal(histogram, np.bincount(word_indices, minlength=30))
    for dtype in "f4", "f8", "i8":
        converted_sets = [descriptors.astype(dtype) for descriptors in sift_sets]
        assert_array_equal(encoder.transform(converted_sets), histograms)


@pytest.mark.parametrize("sparse_output", [False, True])
@pytest.mark.parametrize(
    ("norm", "expected"),
    [
        (None, [3, 0, 4]),
        ("l1", [3 / 7, 0, 4 / 7]),
        ("l2", [0.6, 0, 0.8]),
        ("hellinger", np.sqrt([3 / 7, 0, 4 / 7])),
    ],
)
def test_transform_applies_norm(norm, expected, sparse_output):
    encoder = BoFEncoder(3, codebook=[[0], [5], [9]], norm=norm, sparse_output=sparse_output)
    histograms = encoder.fit_transform([None, [[0], [9], [1], [8], [8], [2], [9]], []])
    assert histograms.dtype == np.float32
    if sparse_output:
        assert histograms.nnz == 2
        histograms = histograms.toarray()
    assert_allclose(histograms, [[0, 0, 0], expected, [0, 0, 0]], rtol=1e-6)


def test_transform_peak_memory_is_linear_in_input_and_codebook_size():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 256, (100_000, 16), np.uint8)
    codebook = rng.integers(0, 256, (50_000, 16), np.uint8)
    encoder = BoFEncoder(50_000, codebook=codebook).fit(None)
    encoder.transform([X[:1]])  # Compile the kernels before tracing.
    tracemalloc.start()
    encoder.transform([X])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 3 * (X.nbytes + encoder.codebook_.nbytes)


@pytest.mark.parametrize("X", [None, [], [None]])
def test_precomputed_codebook_needs_no_training_data(X):
    codebook = np.array([[0.4], [1.4]])
    assert_array_equal(BoFEncoder(2, codebook=codebook).fit(X).codebook_, codebook)


def test_precomputed_codebook_is_not_rounded_for_uint8_descriptors():
    encoder = BoFEncoder(2, codebook=[[0.6], [1.3]])
    assert_array_equal(encoder.words([np.uint8([[1]])])[0], [1])


def test_precomputed_codebook_rejects_shape_mismatch():
    codebook = np.array([[0.4], [1.4]])
    with pytest.raises(ValueError, match=r"n_words=1024.*n_words=2"):
        BoFEncoder(codebook=codebook).fit([])
    with pytest.raises(ValueError, match="size 3, but codebook has 1 columns"):
        BoFEncoder(2, codebook=codebook).fit([np.ones((4, 3))])


def test_l1_norm_with_manhattan_metric_ranks_by_histogram_intersection():
    X, y = load_textures(return_X_y=True)
    pipeline = make_pipeline(
        SIFTExtractor(),
        BoFEncoder(40, norm="l1", random_state=0),
        KNeighborsClassifier(1, metric="manhattan"),
    ).fit(X[::2], y[::2])
    train_histograms = pipeline[:-1].transform(X[::2])
    test_histograms = pipeline[:-1].transform(X[1::2])
    similarities = intersection_kernel(test_histograms, train_histograms)
    _, neighbor_indices = pipeline[-1].kneighbors(test_histograms)
    neighbor_similarities = np.take_along_axis(similarities, neighbor_indices, 1)[:, 0]
    assert_allclose(neighbor_similarities, similarities.max(axis=1), rtol=1e-6)
    assert pipeline.score(X[1::2], y[1::2]) > 0.7


def test_pyramid_feature_names_identify_level_cell_and_word():
    keypoints = [[(-0.5, -0.5, 1, 0), (49.4, 19.6, 1, 0), (49.6, 59.5, 1, 0), (500, -9, 1, 0)]]
    sets = DescriptorSets.from_arrays([[[0], [0], [1], [1]]], keypoints, [(60, 100)])
    encoder = BoFEncoder(2, codebook=[[0], [1]], pyramid=(1, (3, 2))).fit(sets)
    features = zip(encoder.get_feature_names_out(), encoder.transform(sets)[0], strict=True)
    assert {name: value for name, value in features if value} == {
        "bof_level0_cell0_0_word0": 1,
        "bof_level0_cell0_0_word1": 1,
        "bof_level1_cell0_0_word0": 0.5,
        "bof_level1_cell0_1_word1": 0.5,
        "bof_level1_cell1_0_word0": 0.5,
        "bof_level1_cell2_1_word1": 0.5,
    }


def test_pyramid_counts_each_descriptor_in_one_cell_per_level(sift_sets):
    encoder = BoFEncoder(5, codebook=sift_sets.descriptors[:5], pyramid=(1, 2))
    is_right, is_bottom = (sift_sets.keypoints[:, :2] + 0.5 >= 32).T  # The images are 64×64.
    word_indices = np.concatenate(encoder.words(sift_sets))
    level1_cells = 1 + 2 * is_bottom + is_right
    counts = np.bincount([*word_indices, *(5 * level1_cells + word_indices)], minlength=25)
    assert_array_equal(encoder.transform(sift_sets).sum(axis=0), counts / 2)


@pytest.mark.parametrize("pyramid", [(1, 2, 4), (4, 1, 2)])
def test_pyramid_histogram_intersection_equals_pyramid_match_kernel(sift_sets, pyramid):
    codebook = sift_sets.descriptors[::500]

    def compute_kernel(levels):
        encoder = BoFEncoder(len(codebook), codebook=codebook, pyramid=levels)
        return intersection_kernel(encoder.transform(sift_sets))

    coarse = compute_kernel((1,))
    medium = compute_kernel((2,))
    fine = compute_kernel((4,))
    assert_allclose(compute_kernel(pyramid), fine + (medium - fine) / 2 + (coarse - medium) / 4)
