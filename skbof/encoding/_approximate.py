"""Approximate nearest-neighbor search in a codebook, by a coarse quantizer.

The sketches of the training descriptors are clustered into *cells*. A descriptor is compared only
with the words that its cell lists: those whose probability of being the nearest, given the cell,
exceeds a threshold. One threshold for all cells minimizes the mean list length at a given recall.
Unlike the inverted lists of an IVF index, these lists overlap, so a single one is searched.
"""

import math
from typing import TypedDict

import numpy as np
from numpy.random import RandomState

from skbof._core.parallel import single_threaded_blas
from skbof._core.progress import Progress
from skbof._core.simd import round_up
from skbof._core.tiles import TILE_HEIGHT
from skbof._core.types import Float32Array, IntArray, NumericArray, UInt8Array
from skbof.encoding._distance import cast_codebook, compute_squared_distances
from skbof.encoding._kmeans import fit_kmeans
from skbof.encoding._nearest import apply_word_finder, find_nearest_words, make_word_finder
from skbof.encoding._projection import is_float32_safe
from skbof.encoding._search.brute_force import WordFinder
from skbof.encoding._search.candidates import CandidateLists, make_candidate_finder, sort_by_group
from skbof.encoding._sketch import SketchProjection, fit_sketch_projection, make_sketcher

# The lists are as short as these targets allow, on held-out descriptors.
TARGET_RECALL = 0.9
MAX_EXCESS_DISTORTION = 0.03  # Of the summed squared distance to the assigned words.
MAX_LIST_EXTENSIONS = 4  # Each halves the miss rate, while the distortion exceeds its target.
HELD_OUT_FRACTION = 0.1
MIN_HELD_OUT = 256
MAX_HELD_OUT = 2048  # Estimates the recall to within about a point.
# The remaining constants were tuned for speed at that recall, on dense SIFT.
CELLS_PER_ROOT_WORD = 3  # The number of cells is this times the square root of n_words.
SAMPLES_PER_CELL = 64  # For k-means. With fewer training descriptors, the search stays exact.
KMEANS_MAX_ITER = 2
PRIOR_COUNT = 60  # The weight of the prior on a word's cells, in training descriptors.
PRIOR_TEMPERATURE = 0.4  # Relative to the mean squared distance from a word to its nearest cell.
MIN_WORDS = 128
MAX_CANDIDATE_FRACTION = 0.3  # With longer lists, the exact search is as fast.


class CoarseQuantizer(TypedDict):
    """The fitted cells, and the words of each."""

    projection: SketchProjection
    centroids: UInt8Array  # (n_cells, sketch size)
    candidates: CandidateLists


def _estimate_word_probabilities(
    word_sketches: UInt8Array, centroids: UInt8Array, cells: IntArray, words: IntArray
) -> Float32Array:
    """Return P(word | cell), of shape (n_cells, n_words), from the training descriptors.

    A word has too few of those, so their cells are smoothed by a softmax of the distances.
    """
    from sklearn.metrics import euclidean_distances  # Slow to import, and needed only here.

    with single_threaded_blas:
        distances = euclidean_distances(
            centroids.astype(np.float32), word_sketches.astype(np.float32), squared=True
        )
    min_distances = distances.min(axis=0)
    counts = np.subtract(min_distances, distances, out=distances)
    counts /= max(PRIOR_TEMPERATURE * min_distances.mean(), 1)
    np.exp(counts, out=counts)
    counts *= PRIOR_COUNT / counts.sum(axis=0)
    np.add.at(counts, (cells, words), np.float32(1))
    word_counts = np.bincount(words, minlength=len(word_sketches)) + 1
    counts *= word_counts / (word_counts + PRIOR_COUNT)
    counts /= np.maximum(counts.sum(axis=1, keepdims=True), 1)
    return counts


def _list_probable_words(probabilities: Float32Array, threshold: float) -> CandidateLists:
    """Return each cell's words from ``threshold`` up, and further ones that fill the last tile."""
    lists = []
    for row in probabilities:
        length = min(round_up(max(int((row >= threshold).sum()), 1), TILE_HEIGHT), len(row))
        words = np.argpartition(-row, length - 1)[:length]
        lists.append(words[np.argsort(-row[words], kind="stable")])
    offsets = np.cumsum([0, *map(len, lists)])
    return CandidateLists(words=np.concatenate(lists, dtype=np.int32), offsets=offsets)


def _select_lists(
    probabilities: Float32Array,
    X: NumericArray,
    cells: IntArray,
    codebook: NumericArray,
    n_jobs: int | None,
) -> CandidateLists | None:
    """Return short lists that meet both targets on the held-out ``X``, if any do."""
    order = sort_by_group(cells, len(probabilities))
    X = X[order]
    cells = cells[order]
    exact_words = find_nearest_words(X, codebook, n_jobs)
    exact_distortion = compute_squared_distances(X, codebook, exact_words).sum()
    miss_rates = (1 - TARGET_RECALL) * 0.5 ** np.arange(MAX_LIST_EXTENSIONS + 1)
    for threshold in np.quantile(probabilities[cells, exact_words], miss_rates):
        lists = _list_probable_words(probabilities, threshold)
        if np.diff(lists["offsets"])[cells].mean() > MAX_CANDIDATE_FRACTION * len(codebook):
            break
        words = make_candidate_finder(codebook, X.dtype, lists)(X, np.arange(len(X)), cells)
        distortion = compute_squared_distances(X, codebook, words).sum()
        if distortion <= (1 + MAX_EXCESS_DISTORTION) * exact_distortion:
            return lists
    return None


def split_held_out(X: NumericArray, n_words: int) -> tuple[NumericArray, NumericArray]:
    """Split shuffled descriptors into training and held-out ones.

    Keep the latter out of k-means too: a descriptor attracts its own word, which inflates recall.
    """
    n_spare = max(len(X) - n_words, 0) if n_words >= MIN_WORDS else 0
    n_held_out = min(int(HELD_OUT_FRACTION * n_spare), MAX_HELD_OUT)
    return X[n_held_out:], X[:n_held_out]


def fit_coarse_quantizer(
    X: NumericArray,
    words: IntArray,
    held_out: NumericArray,
    codebook: NumericArray,
    random_state: RandomState,
    n_jobs: int | None,
) -> CoarseQuantizer | None:
    """Fit to shuffled descriptors ``X`` and their ``words``. None means to search exactly."""
    n_cells = round(CELLS_PER_ROOT_WORD * math.sqrt(len(codebook)))
    if len(held_out) < MIN_HELD_OUT or len(X) < SAMPLES_PER_CELL * n_cells:
        return None
    if not all(map(is_float32_safe, (X, held_out, codebook))):
        return None
    projection, _ = fit_sketch_projection(X)
    compute_sketches = make_sketcher(projection, X.dtype)
    sketches = compute_sketches(X)
    sample = sketches[: SAMPLES_PER_CELL * n_cells]
    n_cells = min(n_cells, len(np.unique(sample.view(f"V{sample.shape[1]}"))))
    centroids = fit_kmeans(sample, n_cells, KMEANS_MAX_ITER, random_state, n_jobs, False).centroids
    centroids = centroids.round().astype(np.uint8)
    cells = find_nearest_words(sketches, centroids, n_jobs)
    codebook = cast_codebook(codebook, X.dtype)
    word_sketches = make_sketcher(projection, codebook.dtype)(codebook)
    probabilities = _estimate_word_probabilities(word_sketches, centroids, cells, words)
    held_out_cells = find_nearest_words(compute_sketches(held_out), centroids, n_jobs)
    candidates = _select_lists(probabilities, held_out, held_out_cells, codebook, n_jobs)
    if candidates is None:
        return None
    return CoarseQuantizer(projection=projection, centroids=centroids, candidates=candidates)


def make_approximate_finder(
    codebook: NumericArray, dtype: np.dtype, quantizer: CoarseQuantizer
) -> WordFinder:
    """Return the search that gives each descriptor the nearest of the words that its cell lists."""
    compute_sketches = make_sketcher(quantizer["projection"], dtype)
    find_cells = make_word_finder(quantizer["centroids"], np.uint8)
    find_candidates = make_candidate_finder(codebook, dtype, quantizer["candidates"])
    n_cells = len(quantizer["centroids"])

    def find_words(X: NumericArray) -> IntArray:
        cells = find_cells(compute_sketches(X))
        order = sort_by_group(cells, n_cells)
        word_indices = np.empty(len(X), np.int32)
        word_indices[order] = find_candidates(X, order, cells[order])
        return word_indices

    return find_words


def find_approximate_words(
    X: NumericArray,
    codebook: NumericArray,
    quantizer: CoarseQuantizer,
    n_jobs: int | None,
    progress: Progress,
) -> IntArray:
    """Apply `make_approximate_finder` to ``X``, in batches on threads."""
    find_words = make_approximate_finder(codebook, X.dtype, quantizer)
    # This is about a quarter of the cost of a row. The larger batches fill each cell's panels.
    products_per_row = len(quantizer["centroids"]) * X.shape[1] // 2 + 1
    return apply_word_finder(find_words, X, products_per_row, n_jobs, progress)
