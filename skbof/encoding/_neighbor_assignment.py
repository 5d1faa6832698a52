"""The assignment step of k-means, restricted to the neighbors of each sample's centroid."""

import numpy as np
from numpy.random import RandomState

from skbof._core.parallel import map_threads
from skbof._core.types import IntArray, NumericArray
from skbof.encoding._distance import cast_codebook
from skbof.encoding._nearest import make_search_batches
from skbof.encoding._search.brute_force import make_brute_force_finder
from skbof.encoding._search.candidates import CandidateLists, make_candidate_finder, sort_by_group


def find_centroid_neighbors(
    centroids: NumericArray, n_neighbors: int, random_state: RandomState, n_jobs: int | None
) -> IntArray:
    """Return the indices (k, n_neighbors) of approximate nearest neighbors, starting with self.

    The centroids are split at random into ``n_neighbors`` parts, and each takes its nearest in
    every part. That needs no selection of the top distances, which would cost ten times as much.
    A neighbor is missed if a nearer one is in its part, so draw a new split for each pass.
    """
    parts = np.array_split(random_state.permutation(len(centroids)), n_neighbors - 1)

    def find_nearest_in_part(part: IntArray) -> IntArray:
        find_words = make_brute_force_finder(cast_codebook(centroids[part], centroids.dtype))
        return part[find_words(centroids)]

    neighbors = map_threads(find_nearest_in_part, parts, n_jobs)
    return np.column_stack([np.arange(len(centroids)), *neighbors])


def assign_to_neighbors(
    X: NumericArray,
    labels: IntArray,
    centroids: NumericArray,
    neighbors: IntArray,
    n_jobs: int | None,
) -> IntArray:
    """Return the nearest of the centroids ``neighbors[labels[i]]`` for each row of ``X``."""
    offsets = np.arange(len(neighbors) + 1) * neighbors.shape[1]
    lists = CandidateLists(words=neighbors.ravel(), offsets=offsets)
    find_words = make_candidate_finder(centroids, X.dtype, lists)
    order = sort_by_group(labels, len(centroids))
    new_labels = np.empty_like(labels)

    def assign_batch(batch: slice) -> None:
        row_indices = order[batch]
        new_labels[row_indices] = find_words(X, row_indices, labels[row_indices])

    batches = make_search_batches(len(X), neighbors.shape[1] * X.shape[1], n_jobs)
    map_threads(assign_batch, batches, n_jobs)
    return new_labels
