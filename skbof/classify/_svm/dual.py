"""Dual coordinate descent for the SVM (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

The coefficients are ``w = sum(alpha[i] * y[i] * x[i])`` with ``alpha >= 0``. An update optimizes
one ``alpha[i]`` exactly, at the cost of one dot product and one scaled addition.

Image features are mostly positive, so all samples have a large component along their mean
direction, the ``axis``, and consecutive updates cancel along it. So an update applies only the
fraction ``damping`` of its axial component. The remainder accumulates in ``axis_offset``, which
decays by that fraction after each epoch. This is the proximal point method on one coordinate: it
has the same optimum, and needs far fewer epochs. Nesterov momentum between epochs reduces their
number further.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from skbof._core.jit import inline, kernel
from skbof._core.types import Float64Array, IntArray
from skbof.classify._svm.rows import (
    Rows,
    accumulate_rows,
    add_scaled_row,
    compute_projections_and_norms,
    dot_row,
    multiply_rows,
)

AXIS_SUBSAMPLE_SIZE = 256
# After damping, the curvature along the axis is this fraction of that orthogonal to it.
AXIAL_CURVATURE_RATIO = 0.1
# An iteration ends after this many epochs, or when the duality gap has fallen by this factor.
MAX_EPOCHS_PER_ITERATION = 100
GAP_REDUCTION_PER_ITERATION = 0.02
# Adaptive restart: the momentum is reset when an epoch multiplies the gap by this factor.
RESTART_GAP_RATIO = 2
# The solver has stalled if this many iterations have not halved the gap.
N_ITER_NO_CHANGE = 5


class BinaryProblem(NamedTuple):
    """One one-vs-rest problem. Both fields are (n_samples,)."""

    signs: Float64Array  # 1 for the positive class, and -1 for the rest.
    costs: Float64Array  # C times the sample weight and the class weight.


@dataclass
class SampleStatistics:
    """The unit mean direction of the samples, their projections on it, and their squared norms.

    All problems share them. For a Gram matrix, ``axis`` has a coefficient for each sample instead
    of each feature.
    """

    gram_scale: float  # The quantization step of the Gram matrix, or 0 for feature rows.
    axis: Float64Array
    projections: Float64Array
    squared_norms: Float64Array

    @classmethod
    def from_rows(cls, rows: Rows, n_samples: int, n_features: int) -> Self:
        """Compute the statistics of feature rows. The axis is the mean of a subsample."""
        subsample = np.arange(0, n_samples, max(n_samples // AXIS_SUBSAMPLE_SIZE, 1))
        axis = np.zeros(n_features + 1)
        accumulate_rows(rows, subsample, np.ones(n_samples), axis)
        with np.errstate(invalid="ignore", over="ignore"):  # The caller rejects non-finite norms.
            axis /= np.linalg.norm(axis) or 1
        projections = np.empty(n_samples)
        squared_norms = np.empty(n_samples)
        compute_projections_and_norms(rows, axis, projections, squared_norms)
        return cls(0.0, axis, projections, squared_norms)

    @classmethod
    def from_gram(cls, gram: IntArray, gram_scale: float, bias: float) -> Self:
        """Compute the statistics from a padded Gram matrix. The axis is the mean of all samples."""
        n_samples = len(gram)
        mean_products = gram_scale * gram.sum(axis=1) / n_samples + bias**2
        squared_norms = gram_scale * gram.diagonal() + bias**2
        # The mean of centered samples is rounding error. The lower bound avoids amplifying it.
        mean_norm = np.sqrt(max(mean_products.mean(), squared_norms.mean() / n_samples))
        axis = np.full(n_samples, 1 / n_samples / mean_norm)
        return cls(gram_scale, axis, mean_products / mean_norm, squared_norms)

    @property
    def squared_distances(self) -> Float64Array:
        """Each sample's squared distance from the axis."""
        return np.maximum(self.squared_norms - self.projections**2, 0)


class ConvergenceCheck(NamedTuple):
    """The result of `SolverState.check_convergence`."""

    duality_gap: float  # An upper bound on the objective's distance from its minimum.
    objective: float
    active_set: IntArray


@dataclass
class SolverState:
    """A `BinaryProblem` and its current iterate."""

    signs: Float64Array
    costs: Float64Array
    alphas: Float64Array  # (n_samples,): the dual variables.
    coef: Float64Array  # (n_features + 1,)
    scores: Float64Array  # (n_samples,): X @ coef.
    axis_offset: float = 0.0  # coef = X.T @ (signs * alphas) - axis_offset * axis.
    converged: bool = False

    @classmethod
    def from_problem(cls, problem: BinaryProblem, coef: Float64Array) -> Self:
        """Return the zero iterate. ``coef`` must be zeros, and is later updated in place."""
        signs, costs = problem
        return cls(signs, costs, np.zeros(len(signs)), coef, np.zeros(len(signs)))

    def check_convergence(self, tol: float) -> ConvergenceCheck:
        """Set ``converged`` to whether the relative duality gap is at most ``tol``."""
        active_set = np.empty(len(self.signs), np.intp)
        gap, objective, n_active = _compute_duality_gap(
            self.signs, self.costs, self.alphas, self.scores, active_set
        )
        gap += self.axis_offset**2 / 2
        self.converged = gap <= tol * objective
        return ConvergenceCheck(gap, objective, active_set[:n_active])


@inline
def _compute_sample_gap(slack: float, alpha: float, cost: float) -> float:
    """Return one sample's term of the duality gap, in a form without catastrophic cancellation."""
    residual = alpha - 2 * cost * max(slack, 0.0)
    return residual * residual / (4 * cost) - alpha * min(slack, 0.0)


@kernel
def _compute_duality_gap(
    signs: Float64Array,
    costs: Float64Array,
    alphas: Float64Array,
    scores: Float64Array,
    active_set: IntArray,
) -> tuple[float, float, int]:
    """Return the duality gap, the primal objective, and the number of active samples.

    A sample is active if it is a support vector or violates the margin. Their indices are written
    to ``active_set``. All arrays are (n_samples,).
    """
    gap, objective, n_active = 0.0, 0.0, 0
    for i in range(len(signs)):
        slack = 1 - signs[i] * scores[i]
        if costs[i] > 0 and (alphas[i] > 0 or slack > 0):
            gap += _compute_sample_gap(slack, alphas[i], costs[i])
            objective += costs[i] * max(slack, 0.0) ** 2 + alphas[i] * (1 - slack) / 2
            active_set[n_active] = i
            n_active += 1
    return gap, objective, n_active


@inline
def _shuffle_prefix(items: IntArray, count: int, state: np.uint64) -> np.uint64:
    """Shuffle ``items[:count]`` by Knuth's linear congruential generator, and return its state."""
    for i in range(count - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        j = (state >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)
        items[i], items[j] = items[j], items[i]
    return state


@kernel
def _run_epochs(
    rows: Rows,
    gram_scale: float,
    sample_arrays: tuple[Float64Array, Float64Array, Float64Array, Float64Array, Float64Array],
    active_set: IntArray,
    row_sum: Float64Array,
    damping: float,
    axis_offset: float,
    tolerances: tuple[float, float],
    seed: int,
) -> float:
    """Run shuffled epochs over ``active_set`` until the gap is small. Return ``axis_offset``.

    Each of ``sample_arrays`` is (n_samples,). ``row_sum`` is ``rows.T @ (signs * alphas)``. For the
    rows of a Gram matrix it holds the scores themselves, so an update needs no dot product.
    """
    signs, costs, alphas, projections, curvatures = sample_arrays
    relative_tol, absolute_tol = tolerances
    bias = rows[3]
    n_active, rng_state, shrink_threshold = len(active_set), np.uint64(seed), 1.0
    previous_alphas, previous_sum, previous_offset = alphas.copy(), row_sum.copy(), axis_offset
    epochs_since_restart, previous_gap = 0, np.inf
    for _ in range(MAX_EPOCHS_PER_ITERATION):
        momentum = max(epochs_since_restart - 1, 0) / (epochs_since_restart + 2)
        for i in active_set[:n_active]:
            extrapolated = alphas[i] + momentum * (alphas[i] - previous_alphas[i])
            alphas[i], previous_alphas[i] = extrapolated, alphas[i]
        for j in range(len(row_sum)):
            extrapolated = row_sum[j] + momentum * (row_sum[j] - previous_sum[j])
            row_sum[j], previous_sum[j] = extrapolated, row_sum[j]
        extrapolated = axis_offset + momentum * (axis_offset - previous_offset)
        axis_offset, previous_offset = extrapolated, axis_offset
        rng_state = _shuffle_prefix(active_set, n_active, rng_state)
        axis_offset *= 1 - damping
        gap, objective, squared_step_sum, n_updates, n_retained = 0.0, 0.0, 0.0, 1, 0
        for index in range(n_active):
            i = active_set[index]
            if gram_scale:
                score = gram_scale * row_sum[i] + bias * row_sum[-1]
            else:
                score = dot_row(rows, i, row_sum)
            slack = 1 - signs[i] * (score - axis_offset * projections[i])
            if alphas[i] != 0 or slack > 0:  # Momentum can make alpha negative; the step clips it.
                gap += _compute_sample_gap(slack, abs(alphas[i]), costs[i])
                gradient = slack - alphas[i] / (2 * costs[i])
                step = max(gradient / curvatures[i], -alphas[i])
                alphas[i] += step
                add_scaled_row(rows, i, step * signs[i], row_sum)
                axis_offset += (1 - damping) * step * signs[i] * projections[i]
                objective += alphas[i] / 2  # At the optimum, the objective is sum(alphas) / 2.
                squared_step_sum += (step * curvatures[i]) ** 2
                n_updates += 1
            # Shrinking: a sample that exceeds the margin by more than the RMS step leaves the
            # active set until the next iteration.
            active_set[n_retained] = i
            n_retained += alphas[i] > 0 or previous_alphas[i] > 0 or slack > -shrink_threshold
        n_active, shrink_threshold = n_retained, np.sqrt(squared_step_sum / n_updates)
        if gap <= max(relative_tol * objective, absolute_tol):
            break
        is_stable = gap < RESTART_GAP_RATIO * previous_gap
        epochs_since_restart = epochs_since_restart + 1 if is_stable else 0
        previous_gap = gap
    return axis_offset


def _has_stalled(gaps: list[float]) -> bool:
    if len(gaps) <= N_ITER_NO_CHANGE:
        return False
    return not min(gaps[-N_ITER_NO_CHANGE:]) < min(gaps[:-N_ITER_NO_CHANGE]) / 2


def run_coordinate_descent(
    rows: Rows, statistics: SampleStatistics, state: SolverState, tol: float, seed: int
) -> Iterator[None]:
    """Update ``state`` in place until it converges or stalls, yielding after each iteration.

    An iteration runs epochs over the active set, and then recomputes the scores of all samples. If
    ``rows`` is a Gram matrix, ``state.coef`` is not updated.
    """
    _, indptr, _, bias = rows
    n_samples = len(state.scores)
    gram_scale = statistics.gram_scale
    projections = statistics.projections
    if gram_scale:
        padded_width = int(indptr[1])
        row_sum = np.zeros(padded_width + 1)
        row_sum[:n_samples] = (state.scores + state.axis_offset * projections) / gram_scale
    else:
        row_sum = np.zeros_like(state.coef)
        state.axis_offset = 0.0
        accumulate_rows(rows, np.flatnonzero(state.alphas), state.signs * state.alphas, row_sum)

    with np.errstate(divide="ignore"):  # Samples with a cost of 0 are never active.
        curvatures = statistics.squared_distances + 0.5 / state.costs
    orthogonal_curvature = statistics.squared_distances.mean() + 0.5 / state.costs.max()
    max_axial_curvature = AXIAL_CURVATURE_RATIO * orthogonal_curvature
    axial_curvature = projections @ projections / n_samples
    damping = float(max_axial_curvature / np.maximum(axial_curvature, max_axial_curvature))
    curvatures += damping * projections**2
    sample_arrays = state.signs, state.costs, state.alphas, projections, curvatures

    gap, objective, active_set = state.check_convergence(tol)
    gaps: list[float] = []
    while not state.converged and not _has_stalled(gaps):
        # sum(alphas) is about twice the optimal objective, which the current one can far exceed.
        target_gap = GAP_REDUCTION_PER_ITERATION * min(gap, state.alphas.sum() or objective)
        state.axis_offset = _run_epochs(
            rows,
            gram_scale,
            sample_arrays,
            active_set,
            row_sum,
            damping,
            state.axis_offset,
            (tol, target_gap),
            seed + len(gaps),
        )
        if gram_scale:
            undamped_scores = gram_scale * row_sum[:n_samples] + bias * row_sum[-1]
            state.scores[:] = undamped_scores - state.axis_offset * projections
        else:
            state.coef[:] = row_sum - state.axis_offset * statistics.axis
            multiply_rows(rows, state.coef, state.scores)
        gap, objective, active_set = state.check_convergence(tol)
        gaps.append(gap)
        yield
