"""Centroid selection for k-means: initialization, empty-cluster relocation and swaps."""

from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from skbof._core.parallel import make_slices
from skbof._core.types import Float64Array, IntArray, NumericArray
from skbof.encoding._distance import compute_squared_distances
from skbof.encoding._nearest import find_nearest_words

MAX_INIT_ROUNDS = 32
INIT_SAMPLES_PER_CLUSTER = 6
MIN_INIT_SAMPLES = 1024
# Squared distances up to this fraction of the largest squared centroid norm count as zero.
ZERO_DISTANCE_TOLERANCE = 1e-20


class CentroidSwap(NamedTuple):
    """Merge ``cluster`` into ``merge_target``, and move its centroid to ``X[sample_index]``."""

    cluster: int
    merge_target: int
    sample_index: int


def init_kmeans_plusplus(
    X: NumericArray,
    n_clusters: int,
    n_local_trials: int,
    random_state: RandomState,
    n_jobs: int | None,
) -> tuple[IntArray, float]:
    """Select initial centroids by greedy k-means++, with a batch of centroids per round.

    Each centroid is the best of ``n_local_trials`` candidates. Only the first rows of the shuffled
    ``X`` are used. Returns the row indices of the centroids, and the mean squared distance from
    those rows to the nearest one.
    """
    X = X[: max(INIT_SAMPLES_PER_CLUSTER * n_clusters, MIN_INIT_SAMPLES)]

    def assign_to_samples(sample_indices: IntArray) -> tuple[IntArray, Float64Array]:
        """Return the labels and squared distances for the centroids ``X[sample_indices]``."""
        centroids = X[sample_indices]
        labels = find_nearest_words(X, centroids, n_jobs)
        return labels, compute_squared_distances(X, centroids, labels, n_jobs)

    centroid_indices = np.zeros(n_clusters, np.intp)  # The first centroid is X[0].
    _, min_distances = assign_to_samples(centroid_indices[:1])
    max_batch_size = -(-n_clusters // MAX_INIT_ROUNDS)
    for batch in make_slices(n_clusters - 1, max_batch_size):
        batch_size = batch.stop - batch.start
        cumulative_distances = min_distances.cumsum()
        thresholds = random_state.random(batch_size * n_local_trials) * cumulative_distances[-1]
        candidates = cumulative_distances.searchsorted(thresholds)
        labels, distances = assign_to_samples(candidates)
        if n_local_trials > 1:
            gains = np.bincount(labels, np.maximum(min_distances - distances, 0), len(candidates))
            candidates = candidates[np.argsort(-gains, kind="stable")[:batch_size]]
            _, distances = assign_to_samples(candidates)
        centroid_indices[1:][batch] = candidates
        min_distances = np.minimum(min_distances, distances)
    return centroid_indices, min_distances.mean()


def find_farthest_samples(
    X: NumericArray, labels: IntArray, centroids: Float64Array, max_count: int
) -> IntArray:
    """Return the indices of up to ``max_count`` distinct samples, farthest from its centroid first.

    Samples that coincide with their centroid are excluded.
    """
    distances = compute_squared_distances(X, centroids, labels)
    # Duplicate samples have equal distances, so unique distances select distinct samples.
    unique_distances, sample_indices = np.unique(distances, return_index=True)
    threshold = ZERO_DISTANCE_TOLERANCE * np.square(centroids).sum(axis=1).max()
    ascending_indices = sample_indices[unique_distances > threshold]
    return ascending_indices[::-1][:max_count]


def _find_merge_targets(
    centroids: Float64Array, counts: Float64Array
) -> tuple[IntArray, Float64Array]:
    """Return a nearby merge target for each cluster, and the increase in inertia (Ward's cost)."""
    n_clusters = len(centroids)
    merge_targets = np.arange(n_clusters)
    merge_costs = np.full(n_clusters, np.inf)
    # Any two indices differ in some bit, so one bipartition per bit separates every pair.
    for bit in range((n_clusters - 1).bit_length()):
        bit_values = np.arange(n_clusters) >> bit & 1
        sources = np.flatnonzero(bit_values)
        candidates = np.flatnonzero(1 - bit_values)
        targets = candidates[find_nearest_words(centroids[sources], centroids[candidates], 1)]
        merged_counts = np.maximum(counts[sources] + counts[targets], 1)
        weights = counts[sources] * counts[targets] / merged_counts
        costs = weights * np.square(centroids[sources] - centroids[targets]).sum(axis=1)
        is_lower = costs < merge_costs[sources]
        merge_targets[sources[is_lower]] = targets[is_lower]
        merge_costs[sources[is_lower]] = costs[is_lower]
    return merge_targets, merge_costs


def _find_farthest_members(labels: IntArray, distances: Float64Array, n_clusters: int) -> IntArray:
    """Return the index of the sample with the largest distance in each cluster, or 0 if empty."""
    max_distances = np.zeros(n_clusters)
    np.maximum.at(max_distances, labels, distances)
    sample_indices = np.flatnonzero(distances == max_distances[labels])
    farthest_indices = np.zeros(n_clusters, np.intp)
    farthest_indices[labels[sample_indices]] = sample_indices
    return farthest_indices


def find_centroid_swaps(
    X: NumericArray,
    labels: IntArray,
    centroids: Float64Array,
    counts: Float64Array,
    n_jobs: int | None,
) -> list[CentroidSwap]:
    """Return merge-and-split swaps that reduce the inertia and involve disjoint clusters.

    Lloyd iterations cannot leave a local minimum in which one mode of the data has two centroids
    and another has none. A swap merges two clusters, and splits a third at its farthest sample. It
    is accepted if the gain of the split exceeds the cost of the merge.
    """
    n_clusters = len(centroids)
    distances = compute_squared_distances(X, centroids, labels, n_jobs)
    farthest_indices = _find_farthest_members(labels, distances, n_clusters)
    split_distances = compute_squared_distances(X, X[farthest_indices], labels, n_jobs)
    split_gains = np.bincount(labels, np.maximum(distances - split_distances, 0), n_clusters)
    # A gain below the mean inertia per cluster does not justify another pass.
    min_gain = distances.sum() / n_clusters
    gain_order = np.argsort(split_gains)
    split_candidates = gain_order[split_gains[gain_order] > min_gain].tolist()  # The best is last.
    if not split_candidates:
        return []
    merge_targets, merge_costs = _find_merge_targets(centroids, counts)
    reserved_clusters = set(split_candidates)
    swaps = []
    for cluster in np.argsort(merge_costs, kind="stable"):
        if not split_candidates:
            break
        merge_pair = {cluster, merge_targets[cluster]}
        reduces_inertia = merge_costs[cluster] < split_gains[split_candidates[-1]]
        if reduces_inertia and merge_pair.isdisjoint(reserved_clusters):
            reserved_clusters |= merge_pair
            sample_index = farthest_indices[split_candidates.pop()]
            swaps.append(CentroidSwap(cluster, merge_targets[cluster], sample_index))
    return swaps
