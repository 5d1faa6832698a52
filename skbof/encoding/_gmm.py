"""Gaussian mixture models (GMM) with diagonal covariances: sufficient statistics and EM."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from skbof._core.jit import allocate_aligned, as_readonly_contiguous, inline, kernel
from skbof._core.parallel import make_slices, map_threads, reuse_thread_pool
from skbof._core.progress import Progress
from skbof._core.simd import (
    LANES,
    convert,
    count_trailing_zeros,
    floor,
    fma,
    full,
    load,
    load_clipped,
    pack_mask,
    round_up,
    store,
    view,
)
from skbof._core.tiles import TILE_WIDTH, allocate_panel, multiply_panel, pack_floats
from skbof._core.types import (
    Buffers,
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    SimdVector,
)
from skbof.encoding._nearest import find_nearest_words

MIN_POSTERIOR = 1e-4  # Most posteriors are below this, and are omitted from the statistics.
VARIANCE_FLOOR = 1e-4  # As a fraction of the mean variance of the training data.
TOLERANCE = 1e-4  # Convergence threshold on the gain in mean log-likelihood, per dimension.
SAMPLES_PER_TASK = 4096
MAX_INIT_SAMPLES = 4096  # For the initial variances, which are computed serially.
# Taylor coefficients of 2^t. The error is below 2e-7 for |t| <= 1/2.
EXP2_TAYLOR = tuple((np.log(2) ** np.arange(7) / np.cumprod([1, 1, 2, 3, 4, 5, 6])).tolist())


class PackedGMM(NamedTuple):
    """The parameters of a GMM in the layout of the kernel.

    With ``z = x - center``, ``coefficients @ [z, z², 1]`` is the base-2 logarithm of each
    component's weighted density.
    """

    coefficients: Float32Array  # (k, 2d + 1)
    center: Float32Array  # (d,)
    means: Float32Array  # (k, padded d)


class SufficientStatistics(NamedTuple):
    """Sums over the samples in each cell, weighted by the posteriors ``q``.

    The density of sample ``i`` is ``normalizers[i] × 2^max_scores[i]``.
    """

    counts: Float32Array  # Σ q: (n_cells, k).
    # Σ q (x - mean) and Σ q (x - mean)²: (n_cells, 2, k, padded d). The padding is not zero.
    moments: Float32Array
    max_scores: Float32Array  # (n,)
    normalizers: Float32Array  # (n,)


class DiagonalGMM(NamedTuple):
    """The parameters of a GMM with k components in d dimensions."""

    weights: NumericArray  # (k,)
    means: NumericArray  # (k, d)
    variances: NumericArray  # (k, d)

    def pack_parameters(self) -> PackedGMM:
        """Express the log-density of each component as a linear function of ``[z, z², 1]``."""
        center = (self.weights[:, None] * self.means).sum(axis=0).astype(np.float32)
        means = self.means - center
        precisions = 1 / self.variances
        constant_terms = np.log(2 * np.pi * self.variances) + means**2 * precisions
        bias = np.log(self.weights) - constant_terms.sum(axis=1) / 2
        coefficients = np.column_stack([means * precisions, -precisions / 2, bias]) / np.log(2)
        return PackedGMM(
            as_readonly_contiguous(coefficients, np.float32),
            as_readonly_contiguous(center),
            pad_rows(self.means),
        )

    def compute_posteriors(self, X: Float32Array) -> Float64Array:
        """Return the (n, k) posteriors, which the kernel accumulates but does not store."""
        packed = self.pack_parameters()
        centered = X - packed.center.astype(np.float64)
        scores = np.column_stack([centered, centered**2, np.ones(len(X))]) @ packed.coefficients.T
        posteriors = softmax(scores * np.log(2), axis=1)
        return np.where(posteriors > MIN_POSTERIOR / 2, posteriors, 0)


def pad_rows(array: NumericArray) -> Float32Array:
    """Return ``array`` as float32, with its last axis zero-padded to a multiple of `LANES`."""
    padded = allocate_aligned((*array.shape[:-1], round_up(array.shape[-1])))
    padded[..., : array.shape[-1]] = array
    return padded


@inline
def _approximate_exp2(x: SimdVector) -> SimdVector:
    """Return ``2^max(x, -60)`` in each lane."""
    x = max(x, full(np.float32(-60), TILE_WIDTH))
    exponent = floor(x + 0.5)
    t = x - exponent
    series = fma(t, fma(t, EXP2_TAYLOR[6], EXP2_TAYLOR[5]), EXP2_TAYLOR[4])
    series = fma(t, fma(t, series, EXP2_TAYLOR[3]), EXP2_TAYLOR[2])
    series = fma(t, fma(t, series, EXP2_TAYLOR[1]), EXP2_TAYLOR[0])
    # The exponent field of a float32 starts at bit 23, and has a bias of 127.
    return series * view(convert((exponent + 127) * 2**23, np.int32), np.float32)


@inline
def _exponentiate_scores(scores: Float32Array, n_components: int) -> tuple[SimdVector, SimdVector]:
    """Replace ``scores`` (≥ k, TILE_WIDTH) with unnormalized posteriors, as in a stable softmax.

    Returns the maximum score and the sum of the unnormalized posteriors in each lane.
    """
    max_score = load(scores, (0, 0), TILE_WIDTH)
    for component in range(1, n_components):
        max_score = max(load(scores, (component, 0), TILE_WIDTH), max_score)
    normalizer = full(np.float32(0), TILE_WIDTH)
    for component in range(n_components):
        posterior = _approximate_exp2(load(scores, (component, 0), TILE_WIDTH) - max_score)
        store(scores, (component, 0), posterior)
        normalizer += posterior
    return max_score, normalizer


@kernel
def _accumulate_statistics(
    X: Float32Array,
    cell_indices: IntArray,
    packed_gmm: Buffers,
    buffers: Buffers,
    moments: Float32Array,
    counts: Float32Array,
) -> None:
    """Add each row of ``X`` (n, d) to the `SufficientStatistics` of its cell."""
    coefficients, center, means = packed_gmm
    panel, scores, max_scores, normalizers = buffers
    n_dims = X.shape[1]
    for start in range(0, len(X), TILE_WIDTH):
        pack_floats(X, start, center, panel)
        for j in range(n_dims):
            values = load(panel, (j, 0), TILE_WIDTH)
            store(panel, (n_dims + j, 0), values * values)
        store(panel, (2 * n_dims, 0), full(np.float32(1), TILE_WIDTH))
        multiply_panel(panel, coefficients, scores)
        max_score, normalizer = _exponentiate_scores(scores, len(means))
        store(max_scores, start, max_score)
        store(normalizers, start, normalizer)
        valid_lanes = (1 << (len(X) - start)) - 1 if len(X) - start < TILE_WIDTH else -1
        for component in range(len(means)):
            is_significant = load(scores, (component, 0), TILE_WIDTH) > normalizer * MIN_POSTERIOR
            lane_mask = pack_mask(is_significant) & valid_lanes
            while lane_mask:
                lane = count_trailing_zeros(lane_mask)
                lane_mask &= lane_mask - 1
                i = start + lane
                posterior = scores[component, lane] / normalizers[i]
                cell = cell_indices[i]
                counts[cell, component] += posterior
                for j in range(0, n_dims, LANES):
                    residual = load_clipped(X, (i, j)) - load(means, (component, j))
                    weighted = residual * posterior
                    first_order = cell, 0, component, j
                    second_order = cell, 1, component, j
                    store(moments, first_order, load(moments, first_order) + weighted)
                    store(
                        moments, second_order, fma(weighted, residual, load(moments, second_order))
                    )


def compute_sufficient_statistics(
    X: Float32Array, cell_indices: IntArray, n_cells: int, gmm: PackedGMM
) -> SufficientStatistics:
    """Compute the statistics of ``X`` (n, d) per cell. Row ``i`` is in ``cell_indices[i]``."""
    n_components = len(gmm.means)
    counts = allocate_aligned((n_cells, n_components))
    moments = allocate_aligned((n_cells, 2, *gmm.means.shape))
    max_scores, normalizers = np.empty((2, round_up(len(X), TILE_WIDTH)), np.float32)
    panel = allocate_panel(gmm.coefficients.shape[1])
    scores = allocate_panel(n_components)
    _accumulate_statistics(
        as_readonly_contiguous(X),
        as_readonly_contiguous(cell_indices),
        tuple(gmm),  # Numba dispatches faster on a plain tuple.
        (panel, scores, max_scores, normalizers),
        moments,
        counts,
    )
    return SufficientStatistics(counts, moments, max_scores[: len(X)], normalizers[: len(X)])


class _EStepResult(NamedTuple):
    """The sufficient statistics of the training data, and its mean log-likelihood."""

    counts: NumericArray  # (k, 1)
    first_moments: NumericArray  # (k, d)
    second_moments: NumericArray  # (k, d)
    log_likelihood: float


def _run_e_step(X: Float32Array, gmm: DiagonalGMM, n_jobs: int | None) -> _EStepResult:
    """Run the expectation step. Batches are summed in a fixed order, for any ``n_jobs``."""
    packed_gmm = gmm.pack_parameters()
    cell_indices = np.zeros(SAMPLES_PER_TASK, np.int32)

    def process_batch(rows: slice) -> _EStepResult:
        statistics = compute_sufficient_statistics(X[rows], cell_indices, 1, packed_gmm)
        counts = statistics.counts[0, :, None]
        first_moments, second_moments = statistics.moments[0, :, :, : X.shape[1]]
        log_densities = statistics.max_scores * np.log(2) + np.log(statistics.normalizers)
        return _EStepResult(counts, first_moments, second_moments, log_densities.sum() / len(X))

    batch_results = map_threads(process_batch, make_slices(len(X), SAMPLES_PER_TASK), n_jobs)
    fields = zip(*batch_results, strict=True)
    return _EStepResult._make(np.sum(field, axis=0, dtype=np.float64) for field in fields)


def _run_m_step(gmm: DiagonalGMM, statistics: _EStepResult, min_variance: float) -> DiagonalGMM:
    """Run the maximization step, from moments about the means of ``gmm``."""
    # A component without samples keeps its mean, and gets a negligible weight.
    counts = np.maximum(statistics.counts, MIN_POSTERIOR)
    mean_updates = statistics.first_moments / counts
    variances = np.maximum(statistics.second_moments / counts - mean_updates**2, min_variance)
    means = (gmm.means + mean_updates).astype(np.float32)
    return DiagonalGMM(counts[:, 0] / counts.sum(), means, variances)


@reuse_thread_pool()
def fit_gmm(
    X: Float32Array, centroids: Float32Array, max_iter: int, n_jobs: int | None, verbose: bool
) -> tuple[DiagonalGMM, int]:
    """Fit a GMM to the shuffled rows of ``X`` by EM, initialized with k-means ``centroids``.

    Returns the model and the number of iterations.
    """
    n_components = len(centroids)
    subsample = X[:MAX_INIT_SAMPLES]
    # Constant data has zero variance, so its floor is absolute.
    min_variance = VARIANCE_FLOOR * (subsample.var(axis=0, dtype=np.float64).mean() or 1)
    residuals = subsample - centroids[find_nearest_words(subsample, centroids, n_jobs)]
    pooled_variances = np.square(residuals).mean(axis=0, dtype=np.float64)
    variances = np.tile(np.maximum(pooled_variances, min_variance), (n_components, 1))
    gmm = DiagonalGMM(np.full(n_components, 1 / n_components), centroids, variances)
    previous_log_likelihood = -np.inf
    with Progress("Gaussian mixture", verbose).open_bar(None) as advance_progress:
        for n_iter in range(1, max_iter + 1):
            statistics = _run_e_step(X, gmm, n_jobs)
            gmm = _run_m_step(gmm, statistics, min_variance)
            advance_progress(1)
            if statistics.log_likelihood - previous_log_likelihood < TOLERANCE * X.shape[1]:
                return gmm, n_iter
            previous_log_likelihood = statistics.log_likelihood
    return gmm, int(max_iter)
