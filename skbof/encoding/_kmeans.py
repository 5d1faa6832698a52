"""k-means clustering for codebooks, built on the nearest-word search.

It needs fewer passes over the data than Lloyd's algorithm, for three reasons: the warm-up passes
use a subsample, the centroids are updated after each mini-batch, and samples are assigned to
centroids that are extrapolated along their last update.

For a large codebook the passes are cheaper too. The initialization runs on sketches of the samples,
and a pass compares each sample only with the neighbors of its present centroid. Exact passes follow
if a subsample shows that the neighbors have missed much.
"""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState
from sklearn.exceptions import ConvergenceWarning

from skbof._core.jit import as_readonly_contiguous
from skbof._core.parallel import make_slices, map_threads, reuse_thread_pool
from skbof._core.progress import Progress
from skbof._core.types import IntArray, NumericArray
from skbof.encoding._centroids import init_kmeans_plusplus
from skbof.encoding._distance import compute_squared_distances
from skbof.encoding._kmeans_state import BATCHES_PER_PASS, KMeansState
from skbof.encoding._nearest import find_nearest_words
from skbof.encoding._neighbor_assignment import find_centroid_neighbors
from skbof.encoding._projection import is_float32_safe
from skbof.encoding._sketch import (
    SKETCH_SIZE,
    SketchProjection,
    fit_sketch_projection,
    make_sketcher,
)

MIN_WARM_UP_SAMPLES_PER_CLUSTER = 16
# In mini-batch updates, so half a pass. Extrapolating by a full pass would oscillate.
EXTRAPOLATION_FACTOR = 2.0
MAX_ROUNDING_LOSS = 1e-3  # Relative increase of the inertia allowed for integer centroids.
QUANTIZATION_VARIANCE = 1 / 12  # Of uniform rounding noise, per dimension.
# The neighbor passes. Tuned for speed at the inertia of exact passes, on dense and keypoint SIFT,
# color patches and Gaussian noise, with 200 to 4,000 clusters.
N_NEIGHBORS = 48
MIN_NEIGHBOR_CLUSTERS = 192
MAX_RESIDUAL_VARIANCE = 0.75  # What sketches discard, relative to that for isotropic data.
MAX_SKETCH_NOISE = 0.05  # Their rounding noise, relative to the distance to a centroid.
MIN_BATCH_SAMPLES_PER_CLUSTER = 48  # With fewer in a mini-batch, many lanes of a panel are idle.
MIN_NEIGHBOR_EXTRAPOLATION = 1.3
MAX_NEIGHBOR_LOSS = 3  # The inertia that the neighbors may miss, in multiples of the tolerance.
SKETCH_BATCH_SIZE = 8192


class KMeansSettings(NamedTuple):
    """The settings that trade inertia for time."""

    tolerance: float  # Convergence threshold on the relative decrease of the inertia in one pass.
    n_local_trials: int  # Candidates drawn per initial centroid.
    # Per cluster, to seed by sketches. With 6, that adds 2% to the inertia of dense SIFT.
    min_sketch_samples: int


DEFAULT_SETTINGS = KMeansSettings(tolerance=2e-3, n_local_trials=3, min_sketch_samples=12)


class KMeansResult(NamedTuple):
    """The centroids, the last label of each sample, and the number of passes over all samples."""

    centroids: NumericArray
    labels: IntArray
    n_iter: int


def _make_warm_up_schedule(n_samples: int, n_clusters: int) -> list[int]:
    """Return the subsample size of each warm-up pass. The size doubles every two passes."""
    sizes: list[int] = []
    size = n_samples // 2
    while size >= MIN_WARM_UP_SAMPLES_PER_CLUSTER * n_clusters:
        sizes = [size, size, *sizes]
        size //= 2
    return sizes


def _iterate_until_convergence(
    state: KMeansState,
    run_pass: Callable[[float], None],
    extrapolation_factor: float,
    tolerance: float,
    max_iter: int,
    advance_progress: Callable[[int], object],
) -> int:
    """Call ``run_pass(extrapolation_factor)`` up to ``max_iter`` times, and return how often."""
    previous_inertia = np.inf
    for n_iter in range(1, max_iter + 1):
        run_pass(extrapolation_factor)
        n_relocated = state.relocate_empty_clusters(len(state.X))
        advance_progress(1)
        inertia = state.compute_inertia()
        is_within_tolerance = previous_inertia - inertia <= tolerance * abs(inertia)
        if inertia > previous_inertia and extrapolation_factor:
            extrapolation_factor = 0.0  # The extrapolation overshot, so continue without it.
        elif is_within_tolerance and not n_relocated:
            n_swaps = state.swap_centroids()
            if not n_swaps:
                return n_iter
        previous_inertia = inertia
    return max_iter


def _make_state(
    X: NumericArray, seed_indices: IntArray, mean_squared_distance: float, n_jobs: int | None
) -> KMeansState:
    """Start from the centroids ``X[seed_indices]``, at this distance from the samples."""
    rounding_variance = X.shape[1] * QUANTIZATION_VARIANCE
    is_rounding_free = rounding_variance < MAX_ROUNDING_LOSS * mean_squared_distance
    return KMeansState(X, X[seed_indices], bool(X.dtype == np.uint8 and is_rounding_free), n_jobs)


def _initialize_from_sketches(
    X: NumericArray,
    n_clusters: int,
    n_local_trials: int,
    random_state: RandomState,
    n_jobs: int | None,
) -> tuple[KMeansState, SketchProjection] | None:
    """Seed and assign by sketches. Returns None if those are too coarse, or would save no time."""
    if n_clusters < MIN_NEIGHBOR_CLUSTERS or X.shape[1] <= SKETCH_SIZE or not is_float32_safe(X):
        return None
    projection, explained_variance_ratio = fit_sketch_projection(X)
    isotropic_residual = 1 - SKETCH_SIZE / X.shape[1]
    if 1 - explained_variance_ratio > MAX_RESIDUAL_VARIANCE * isotropic_residual:
        return None
    compute_sketches = make_sketcher(projection, X.dtype)
    batches = [X[rows] for rows in make_slices(len(X), SKETCH_BATCH_SIZE)]
    sketches = np.concatenate(map_threads(compute_sketches, batches, n_jobs))
    seed_indices, sketch_distance = init_kmeans_plusplus(
        sketches, n_clusters, n_local_trials, random_state, n_jobs
    )
    if sketch_distance < SKETCH_SIZE * QUANTIZATION_VARIANCE / MAX_SKETCH_NOISE:
        return None
    labels = find_nearest_words(sketches, sketches[seed_indices], n_jobs)
    distances = compute_squared_distances(X, X[seed_indices], labels, n_jobs)
    state = _make_state(X, seed_indices, distances.mean(), n_jobs)
    state.initialize_labels(labels)
    return state, projection


def _run_neighbor_passes(
    state: KMeansState,
    projection: SketchProjection,
    random_state: RandomState,
    tolerance: float,
    max_iter: int,
    advance_progress: Callable[[int], object],
) -> int:
    """Iterate with the neighbors that the centroids have as sketches; return the pass count."""
    compute_sketches = make_sketcher(projection, state.extrapolated_centroids.dtype)
    samples_per_cluster = len(state.X) // len(state.centroids)
    n_batches = min(max(samples_per_cluster // MIN_BATCH_SAMPLES_PER_CLUSTER, 1), BATCHES_PER_PASS)

    def run_pass(extrapolation_factor: float) -> None:
        sketches = compute_sketches(state.extrapolated_centroids)
        neighbors = find_centroid_neighbors(sketches, N_NEIGHBORS, random_state, state.n_jobs)
        state.run_neighbor_pass(neighbors, n_batches, extrapolation_factor)

    factor = max((n_batches + 1) / 2, MIN_NEIGHBOR_EXTRAPOLATION)
    return _iterate_until_convergence(
        state, run_pass, factor, tolerance, max_iter, advance_progress
    )


@reuse_thread_pool()
def fit_kmeans(
    X: NumericArray,
    n_words: int,
    max_iter: int,
    random_state: RandomState,
    n_jobs: int | None,
    verbose: bool,
    settings: KMeansSettings = DEFAULT_SETTINGS,
) -> KMeansResult:
    """Cluster the rows of ``X``, until a pass hardly reduces the inertia.

    ``X`` must be shuffled and have at least ``n_words`` rows. If it is uint8, the centroids are
    rounded to integers so that the integer kernel applies, unless that would increase the inertia
    by more than `MAX_ROUNDING_LOSS`.
    """
    X = as_readonly_contiguous(X)
    tolerance, n_local_trials, min_sketch_samples = settings
    with Progress("k-means", verbose).open_bar(None) as advance_progress:
        if len(X) >= min_sketch_samples * n_words and (
            initialization := _initialize_from_sketches(
                X, n_words, n_local_trials, random_state, n_jobs
            )
        ):
            state, projection = initialization
            n_iter = _run_neighbor_passes(
                state, projection, random_state, tolerance, max_iter, advance_progress
            )
            is_converged = state.estimate_assignment_loss() <= MAX_NEIGHBOR_LOSS * tolerance
        else:
            seeding = init_kmeans_plusplus(X, n_words, n_local_trials, random_state, n_jobs)
            state = _make_state(X, *seeding, n_jobs)
            for n_samples in _make_warm_up_schedule(len(X), n_words):
                state.run_pass(n_samples, EXTRAPOLATION_FACTOR)
                state.relocate_empty_clusters(n_samples)
                advance_progress(1)
            n_iter = 0
            is_converged = False
        if not is_converged:
            run_pass = functools.partial(state.run_pass, len(X))
            n_iter += _iterate_until_convergence(
                state,
                run_pass,
                EXTRAPOLATION_FACTOR,
                tolerance,
                max_iter - n_iter,
                advance_progress,
            )
    if state.has_empty_clusters and (n_distinct := len(np.unique(X, axis=0))) < n_words:
        warnings.warn(
            f"There are only {n_distinct} distinct descriptors for n_words={n_words}, so some "
            "visual words are duplicates. Reduce n_words, or use more varied images.",
            ConvergenceWarning,
            stacklevel=3,
        )
    centroids = state.get_centroids().astype(np.promote_types(X.dtype, np.float32))
    return KMeansResult(centroids, state.labels, n_iter)
