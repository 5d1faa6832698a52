"""Truncated Newton method for the primal SVM objective (Keerthi and DeCoste, 2005).

For a fixed active set, the samples that violate the margin, the objective is quadratic. A step
minimizes that quadratic approximately by preconditioned conjugate gradients (CG), followed by a
line search. Unlike coordinate descent, it is insensitive to a large ``C`` and to unscaled features
where classes overlap.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsyrk

from skbof._core.jit import kernel
from skbof._core.parallel import make_slices
from skbof._core.types import Float64Array, IntArray
from skbof.classify._svm.dual import SolverState
from skbof.classify._svm.rows import Rows, accumulate_rows, add_scaled_row, dot_row, multiply_rows

MAX_CG_ITERATIONS = 200
# CG stops when two ratios are at most this: the last decrease of the quadratic over the mean
# decrease, and the squared residual over its initial value.
CG_TOLERANCE = 0.1
# The weight of the Hessian's diagonal in the preconditioner. The full diagonal is often worse than
# the identity (Hsia, Chiang and Lin, 2018).
DIAGONAL_WEIGHT = 0.01
# Above this many active samples per coefficient, the Hessian changes little between steps. A step's
# predicted decrease is then assumed to be at least MIN_DECREASE_FRACTION of the suboptimality.
MIN_ACTIVE_PER_COEFFICIENT = 2
MIN_DECREASE_FRACTION = 0.01
MAX_LINE_SEARCH_ITERATIONS = 50
# A Cholesky factorization of the Hessian costs about one CG iteration per this many features. It is
# used once CG has cost more, if the Hessian is small, both absolutely and relative to the input.
FEATURES_PER_CG_ITERATION = 16
MAX_CHOLESKY_SIZE = 2048
MIN_INPUT_TO_HESSIAN_RATIO = 3  # In bytes.
VALUES_PER_BLOCK = 2**17
JITTER = 1e-11  # Relative to the diagonal. It keeps the Hessian positive definite after rounding.

type Preconditioner = Callable[[Float64Array], Float64Array]


@kernel
def _add_hessian_product(
    rows: Rows, active_set: IntArray, costs: Float64Array, vector: Float64Array, out: Float64Array
) -> None:
    """Add the loss's Hessian times ``vector`` to ``out``. Both are (n_features + 1,)."""
    for i in active_set:
        add_scaled_row(rows, i, 2 * costs[i] * dot_row(rows, i, vector), out)


@kernel
def _add_hessian_diagonal(
    rows: Rows, active_set: IntArray, costs: Float64Array, out: Float64Array
) -> None:
    """Add the diagonal of the loss's Hessian to ``out``, (n_features + 1,)."""
    data, indptr, indices, bias = rows
    for i in active_set:
        out[-1] += 2 * costs[i] * bias**2
        row, weight = data[indptr[i] : indptr[i + 1]], 2 * costs[i]
        if len(indices):
            for j in range(len(row)):
                out[indices[indptr[i] + np.uint64(j)]] += weight * row[j] * row[j]
        else:
            for j in range(len(row)):
                out[j] += weight * row[j] * row[j]


@kernel
def _find_step_size(
    slacks: Float64Array,
    margin_slopes: Float64Array,
    costs: Float64Array,
    penalty_slope: float,
    penalty_curvature: float,
) -> float:
    """Return the step size that minimizes the objective along a direction (exact line search).

    A unit step decreases ``slacks`` by ``margin_slopes``. All arrays are (n_samples,). The
    derivative is piecewise linear, so Newton's method, safeguarded by bisection, reaches its root.
    """
    step_size, low, high = 1.0, 0.0, np.inf
    for _ in range(MAX_LINE_SEARCH_ITERATIONS):
        slope, curvature = penalty_slope + step_size * penalty_curvature, penalty_curvature
        for i in range(len(costs)):
            slack = slacks[i] - step_size * margin_slopes[i]
            weight = 2 * costs[i] * margin_slopes[i] * (slack > 0)
            slope -= weight * slack
            curvature += weight * margin_slopes[i]
        if abs(slope) <= 1e-3 * step_size * curvature:
            break
        low, high = (low, step_size) if slope > 0 else (step_size, high)
        step_size -= slope / curvature
        if not low < step_size < high:
            step_size = (low + high) / 2
    return step_size


@kernel
def _gather_weighted_rows(
    rows: Rows, row_indices: IntArray, costs: Float64Array, out: Float64Array
) -> None:
    """Write scaled rows to the zeroed ``out``, so that ``out.T @ out`` is their loss's Hessian.

    ``out`` is (len(row_indices), n_features + 1).
    """
    for index, i in enumerate(row_indices):
        add_scaled_row(rows, i, np.sqrt(2 * costs[i]), out[index])


def _make_cholesky_preconditioner(
    rows: Rows, active_set: IntArray, costs: Float64Array, n_coef: int
) -> Preconditioner:
    """Return the exact inverse Hessian, which remains a good preconditioner for several steps."""
    hessian = np.zeros((n_coef, n_coef), order="F")
    for batch in make_slices(len(active_set), VALUES_PER_BLOCK // n_coef):
        block = np.zeros((batch.stop - batch.start, n_coef))
        _gather_weighted_rows(rows, active_set[batch], costs, block)
        hessian = dsyrk(1.0, block.T, 1.0, hessian, overwrite_c=True)
    np.fill_diagonal(hessian, 1 + hessian.diagonal() * (1 + JITTER))
    factor = cho_factor(hessian, overwrite_a=True, check_finite=False)
    return lambda vector: cho_solve(factor, vector, check_finite=False)


def _make_rank_one_preconditioner(
    rows: Rows, active_set: IntArray, costs: Float64Array, n_coef: int
) -> Preconditioner:
    """Return the inverse of a diagonal-plus-rank-one approximation of the Hessian.

    The diagonal comes from the feature variances, and the rank-one term from the feature means.
    """
    weighted_mean = np.zeros(n_coef)
    accumulate_rows(rows, active_set, costs, weighted_mean)
    weighted_mean *= np.sqrt(2 / (costs[active_set].sum() or 1))
    second_moments = np.zeros(n_coef)
    _add_hessian_diagonal(rows, active_set, costs, second_moments)
    diagonal = 1 + DIAGONAL_WEIGHT * np.maximum(second_moments - weighted_mean**2, 0)
    # The Sherman-Morrison formula.
    correction = weighted_mean / diagonal
    correction /= np.sqrt(1 / DIAGONAL_WEIGHT + weighted_mean @ correction)
    return lambda vector: vector / diagonal - (correction @ vector) * correction


def _solve_newton_system(
    rows: Rows,
    active_set: IntArray,
    costs: Float64Array,
    gradient: Float64Array,
    apply_preconditioner: Preconditioner,
) -> tuple[Float64Array, int]:
    """Solve ``Hessian @ step = -gradient`` by truncated CG. Return ``step`` and the iterations."""
    step = np.zeros_like(gradient)
    residual = -gradient
    direction = apply_preconditioner(residual)
    squared_residual = residual @ direction  # In the preconditioner's norm.
    residual_tolerance = CG_TOLERANCE * squared_residual
    total_decrease = 0.0
    for n_iter in range(1, MAX_CG_ITERATIONS + 1):
        if not squared_residual > 0:
            break
        hessian_product = direction.copy()
        _add_hessian_product(rows, active_set, costs, direction, hessian_product)
        step_size = squared_residual / (direction @ hessian_product)
        step += step_size * direction
        residual -= step_size * hessian_product
        total_decrease += float(step_size * squared_residual)
        preconditioned = apply_preconditioner(residual)
        previous_squared_residual = squared_residual
        squared_residual = residual @ preconditioned
        if (
            n_iter * step_size * previous_squared_residual <= CG_TOLERANCE * total_decrease
            and squared_residual <= residual_tolerance
        ):
            break
        direction = preconditioned + squared_residual / previous_squared_residual * direction
    return step, n_iter


def run_newton(rows: Rows, state: SolverState, tol: float) -> Iterator[None]:
    """Update ``state.coef`` in place until it converges, yielding after each Newton step."""
    data, *_ = rows
    signs = state.signs
    costs = state.costs
    coef = state.coef
    n_coef = len(coef)
    hessian_bytes = 8 * n_coef**2
    can_factorize = (
        n_coef <= MAX_CHOLESKY_SIZE and MIN_INPUT_TO_HESSIAN_RATIO * hessian_bytes <= data.nbytes
    )
    cholesky_preconditioner: Preconditioner | None = None
    score_slopes = np.empty(len(signs))
    n_cg_iter = 0
    while not state.converged:
        slacks = 1 - signs * state.scores
        weighted_slacks = costs * np.maximum(slacks, 0)
        active_set = np.flatnonzero(weighted_slacks > 0)
        objective = coef @ coef / 2 + weighted_slacks @ slacks
        gradient = coef.copy()
        accumulate_rows(rows, active_set, -2 * signs * weighted_slacks, gradient)
        if can_factorize and n_cg_iter > n_coef / FEATURES_PER_CG_ITERATION:
            cholesky_preconditioner = None  # Frees the previous factor before the next is built.
            cholesky_preconditioner = _make_cholesky_preconditioner(rows, active_set, costs, n_coef)
        step, n_cg_iter = _solve_newton_system(
            rows,
            active_set,
            costs,
            gradient,
            cholesky_preconditioner
            or _make_rank_one_preconditioner(rows, active_set, costs, n_coef),
        )
        multiply_rows(rows, step, score_slopes)
        step_size = _find_step_size(
            slacks, signs * score_slopes, costs, float(coef @ step), float(step @ step)
        )
        coef += step_size * step
        state.scores += step_size * score_slopes
        suboptimality = gradient @ gradient / 2  # The duality gap, which is an upper bound.
        if len(active_set) > MIN_ACTIVE_PER_COEFFICIENT * n_coef:
            predicted_decrease = -(gradient @ step) / 2
            suboptimality = min(suboptimality, predicted_decrease / MIN_DECREASE_FRACTION)
        state.converged = bool(suboptimality <= tol * objective)
        yield
