"""The state of k-means, and the steps that update it."""

import numpy as np

from skbof._core.jit import kernel
from skbof._core.parallel import make_slices
from skbof._core.simd import LANES, convert, load, store
from skbof._core.types import Float64Array, IntArray, NumericArray
from skbof.encoding._centroids import (
    find_centroid_swaps,
    find_farthest_samples,
)
from skbof.encoding._distance import compute_squared_distances
from skbof.encoding._nearest import find_nearest_words
from skbof.encoding._neighbor_assignment import assign_to_neighbors

UNASSIGNED = -1
BATCHES_PER_PASS = 4
LOSS_SAMPLES = 2048


@kernel
def _update_cluster_sums(
    X: NumericArray,
    new_labels: IntArray,
    labels: IntArray,
    sums: Float64Array,
    counts: Float64Array,
) -> None:
    """Set ``labels`` (n,) of ``X`` (n, d) to ``new_labels``; update ``sums`` and ``counts``.

    ``sums`` is (k, d) and ``counts`` is (k,).
    """
    tail_start = X.shape[1] - X.shape[1] % LANES
    for i in range(len(X)):
        if new_labels[i] != labels[i]:
            for cluster, sign in (labels[i], -1.0), (new_labels[i], 1.0):
                if cluster != UNASSIGNED:
                    counts[cluster] += sign
                    for j in range(0, tail_start, LANES):
                        values = convert(load(X, (i, j)), np.float64)
                        store(sums, (cluster, j), load(sums, (cluster, j)) + values * sign)
                    for j in range(tail_start, X.shape[1]):
                        sums[cluster, j] += sign * X[i, j]
            labels[i] = new_labels[i]


@kernel
def _compute_centroids(
    sums: Float64Array,
    counts: Float64Array,
    extrapolation_factor: float,
    round_to_uint8: bool,
    centroids: Float64Array,
    extrapolated: NumericArray,
) -> None:
    """Update ``centroids`` (k, d) in place, and extrapolate the update into ``extrapolated``."""
    for cluster in range(len(centroids)):
        count = counts[cluster]
        for j in range(centroids.shape[1]):
            mean = sums[cluster, j] / count if count else centroids[cluster, j]
            value = mean + extrapolation_factor * (mean - centroids[cluster, j])
            centroids[cluster, j] = mean
            extrapolated[cluster, j] = (
                min(max(value + 0.5, 0.0), 255.0) if round_to_uint8 else value
            )


class KMeansState:
    """The label of each sample, and the sum, count and centroid of each cluster."""

    def __init__(
        self,
        X: NumericArray,
        initial_centroids: NumericArray,
        round_to_uint8: bool,
        n_jobs: int | None,
    ) -> None:
        self.X = X
        self.round_to_uint8 = round_to_uint8
        self.n_jobs = n_jobs
        self.labels = np.full(len(X), UNASSIGNED, np.int32)
        self.sums = np.zeros(initial_centroids.shape)
        self.counts = np.zeros(len(initial_centroids))
        self.centroids = initial_centroids.astype(np.float64)
        search_dtype = np.uint8 if round_to_uint8 else np.float64
        self.extrapolated_centroids: NumericArray = initial_centroids.astype(search_dtype)
        self.has_empty_clusters = False
        self.reference_point = self._round_points(self.centroids.mean(axis=0, keepdims=True))
        distances = compute_squared_distances(
            X, self.reference_point, np.zeros_like(self.labels), n_jobs
        )
        self.total_sum_of_squares = distances.sum()

    def run_pass(self, n_samples: int, extrapolation_factor: float) -> None:
        """Assign ``X[:n_samples]`` in mini-batches, and update the centroids after each."""
        batch_size = -(-n_samples // BATCHES_PER_PASS)
        if self.labels[0] == UNASSIGNED:
            # Initial centroids have no accumulated sums, and no previous update to extrapolate.
            batch_size = n_samples
            extrapolation_factor = 0.0
        for rows in make_slices(n_samples, batch_size):
            labels = find_nearest_words(self.X[rows], self.extrapolated_centroids, self.n_jobs)
            self._set_labels(rows, labels)
            self._update_centroids(extrapolation_factor)

    def run_neighbor_pass(
        self, neighbors: IntArray, n_batches: int, extrapolation_factor: float
    ) -> None:
        """Like `run_pass` on all samples, each compared only with its centroid's ``neighbors``."""
        for rows in make_slices(len(self.X), -(-len(self.X) // n_batches)):
            labels = assign_to_neighbors(
                self.X[rows], self.labels[rows], self.extrapolated_centroids, neighbors, self.n_jobs
            )
            self._set_labels(rows, labels)
            self._update_centroids(extrapolation_factor)

    def initialize_labels(self, labels: IntArray) -> None:
        """Assign all samples, and move each centroid to the mean of its cluster."""
        self._set_labels(slice(None), labels)
        self._update_centroids(0.0)

    def estimate_assignment_loss(self) -> float:
        """Return the fraction of the inertia that exact assignment would save, on a subsample."""
        X = self.X[:LOSS_SAMPLES]
        exact_labels = find_nearest_words(X, self.extrapolated_centroids, self.n_jobs)
        distances = compute_squared_distances(X, self.centroids, self.labels[: len(X)])
        exact_distances = compute_squared_distances(X, self.centroids, exact_labels)
        return np.maximum(distances - exact_distances, 0).sum() / (distances.sum() or 1)

    def relocate_empty_clusters(self, n_samples: int) -> int:
        """Move empty clusters to the rows of ``X[:n_samples]`` farthest from their centroids.

        Returns the number of relocated clusters.
        """
        empty_clusters = np.flatnonzero(self.counts == 0)
        n_relocated = 0
        if len(empty_clusters):
            centroids = self.get_centroids()
            sample_indices = find_farthest_samples(
                self.X[:n_samples], self.labels[:n_samples], centroids, len(empty_clusters)
            )
            n_relocated = len(sample_indices)
            relocated = empty_clusters[:n_relocated]
            self.centroids[relocated] = self.X[sample_indices]
            self.extrapolated_centroids[relocated] = self.centroids[relocated]
            # A neighbor pass could miss the moved centroid, so assign its sample to it now.
            labels = self.labels.copy()
            labels[sample_indices] = relocated
            self._set_labels(slice(None), labels)
        self.has_empty_clusters = n_relocated < len(empty_clusters)
        return n_relocated

    def swap_centroids(self) -> int:
        """Apply the merge-and-split swaps that reduce the inertia, and return their number."""
        centroids = self.get_centroids()
        swaps = find_centroid_swaps(self.X, self.labels, centroids, self.counts, self.n_jobs)
        if swaps:
            label_map = np.arange(len(self.centroids), dtype=np.int32)
            for swap in swaps:
                label_map[swap.cluster] = swap.merge_target
                self.centroids[swap.cluster] = self.X[swap.sample_index]
            self._set_labels(slice(None), label_map[self.labels])
            self._update_centroids(0.0)
        return len(swaps)

    def compute_inertia(self) -> float:
        """Return the total minus the between-cluster sum of squares.

        The identity holds about any reference point.
        """
        centroid_distances = np.square(self.centroids - self.reference_point).sum(axis=1)
        return self.total_sum_of_squares - (self.counts * centroid_distances).sum()

    def get_centroids(self) -> Float64Array:
        """Return the centroids, as integers if ``round_to_uint8``. Those give faster distances."""
        return self._round_points(self.centroids)

    def _round_points(self, points: Float64Array) -> Float64Array:
        return points.round() if self.round_to_uint8 else points

    def _set_labels(self, rows: slice, labels: IntArray) -> None:
        _update_cluster_sums(self.X[rows], labels, self.labels[rows], self.sums, self.counts)

    def _update_centroids(self, extrapolation_factor: float) -> None:
        _compute_centroids(
            self.sums,
            self.counts,
            extrapolation_factor,
            self.round_to_uint8,
            self.centroids,
            self.extrapolated_centroids,
        )
