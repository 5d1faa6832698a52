"""Ridge regression on a feature store, with cross-validated scores for the training samples.

The L2 penalty is 1, so the scale of the features sets the regularization strength. The intercept is
fitted through a constant feature of value ``bias``, whose coefficient is the last row of ``coef``.
Cross-validation holds out whole groups, which near-duplicates are merged into.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skbof._core.labels import rank_within_groups
from skbof._core.parallel import make_slices
from skbof._core.progress import Progress
from skbof._core.ridge import invert_regularized_gram
from skbof._core.types import Float32Array, Float64Array, IntArray, NumericArray
from skbof._multiview.feature_store import READ_BATCH_SIZE, QuantizedBatch, QuantizedFeatureStore
from skbof._multiview.groups import find_duplicate_pairs, merge_groups, search_store_for_duplicates

RELATIVE_SQUARED_BIAS = 2.0  # bias ** 2, over the mean squared norm of a feature vector.
MAX_DIRECT_SAMPLES = 8000  # Larger problems are solved by conjugate gradients (CG).
SKETCH_SIZE = 2048  # Samples from which the CG preconditioner is built.
# CG stops at about this relative error of the fitted values, for the final fit and for a fold.
CG_TOLERANCE = 0.01
FOLD_CG_TOLERANCE = 0.05
MAX_CG_ITERATIONS = 30

type Preconditioner = Callable[[Float32Array], Float32Array]


class RidgeProblem(NamedTuple):
    """What the regression needs to know about each sample, besides its features."""

    targets: Float64Array  # (n_samples, n_targets), centered
    weights: Float64Array  # (n_samples,), positive, with a mean of 1
    groups: IntArray  # (n_samples,). Samples with equal values are held out together.
    strata: IntArray  # (n_samples,). The class indices, or zeros if there are no classes.

    def take_rows(self, rows: IntArray) -> RidgeProblem:
        """Return the problem of the samples ``rows``."""
        return RidgeProblem._make(values[rows] for values in self)

    def pad_rows(self, n_rows: int) -> RidgeProblem:
        """Extend the problem to ``n_rows`` by samples with zero targets, each in a new group."""
        padding = (0, n_rows - len(self.targets))
        return RidgeProblem(
            np.pad(self.targets, [padding, (0, 0)]),
            np.pad(self.weights, padding, constant_values=1),
            np.append(self.groups, self.groups.max() + 1 + np.arange(padding[1])),
            np.pad(self.strata, padding, constant_values=self.strata.max() + 1),
        )


class RidgeSolution(NamedTuple):
    """The result of `CrossValidatedRidge.fit_coefficients`."""

    coef: Float32Array  # (n_features, n_targets)
    intercept: Float64Array  # (n_targets,)
    cv_scores: Float64Array  # (n_samples, n_targets)
    groups: IntArray  # (n_samples,). The problem's groups, with near-duplicates merged.


class DualSolution(NamedTuple):
    """The dual problem's solution, with each sample scaled by the square root of its weight."""

    inverse: Float32Array  # Of the regularized Gram matrix.
    block_inverse: sparse.csr_array  # The inverse of each group's diagonal block of ``inverse``.
    dual_coef: Float32Array  # (n_samples, n_targets)
    cv_residuals: Float32Array  # (n_samples, n_targets), with the sample's group held out
    root_weights: Float32Array  # (n_samples, 1)


def _invert_diagonal_blocks(matrix: Float32Array, groups: IntArray) -> sparse.csr_array:
    """Return the inverse of ``matrix`` without its entries between different ``groups``."""
    order = groups.argsort(kind="stable").astype(np.int32)
    group_sizes = np.bincount(groups)[groups[order]]
    entries = []
    for size in np.unique(group_sizes):
        members = order[group_sizes == size].reshape(-1, size)
        rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
        entries.append(
            (np.linalg.inv(matrix[rows, columns]).ravel(), rows.ravel(), columns.ravel())
        )
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (rows, columns)), matrix.shape)


def solve_dual(gram: Float32Array, squared_bias: float, problem: RidgeProblem) -> DualSolution:
    """Solve the regression, and leave out each group in closed form. ``gram`` is overwritten.

    For the regularized inverse ``G`` and the dual coefficients ``A``, a fit without the group ``g``
    has the residuals ``G[g, g]⁻¹ A[g]`` on that group.
    """
    root_weights = np.sqrt(problem.weights).astype(np.float32)[:, None]
    gram += np.float32(squared_bias)
    gram *= root_weights
    gram *= root_weights.T
    inverse = invert_regularized_gram(gram)
    block_inverse = _invert_diagonal_blocks(inverse, problem.groups)
    dual_coef = inverse @ (problem.targets * root_weights).astype(np.float32)
    return DualSolution(inverse, block_inverse, dual_coef, block_inverse @ dual_coef, root_weights)


def assign_folds(groups: IntArray, strata: IntArray, permutation: IntArray) -> IntArray:
    """Return each sample's fold, 0 or 1. The groups of each stratum alternate between the folds."""
    _, first_members, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    group_strata = strata[first_members]
    group_order = permutation.argsort()[first_members].argsort()
    stratum_starts = np.sort(group_strata).searchsorted(group_strata)
    return ((stratum_starts + rank_within_groups(group_strata, group_order)) % 2)[group_indices]


def _dot_columns(left: Float32Array, right: Float32Array) -> Float64Array:
    return np.einsum("ij,ij->j", left, right, dtype=np.float64)


class CrossValidatedRidge:
    """The weighted regression of the targets of ``problem`` on the features ``X`` in ``store``."""

    def __init__(
        self, store: QuantizedFeatureStore, problem: RidgeProblem, n_jobs: int | None
    ) -> None:
        self._store = store
        self._problem = problem
        self._n_jobs = n_jobs
        mean_squared_norm = float(np.square(store.view_scales).sum())
        self._bias = (RELATIVE_SQUARED_BIAS * mean_squared_norm) ** 0.5

    def fit_coefficients(self, permutation: IntArray, progress: Progress) -> RidgeSolution:
        """Fit the regression, and cross-validate it.

        The direct solver gives leave-one-group-out scores. The iterative solver gives 2-fold
        scores, and takes its folds and sketches from the random ``permutation`` of the samples.
        """
        if len(self._store) <= MAX_DIRECT_SAMPLES and self._store.in_memory:
            coef, cv_scores, groups = self._solve_directly()
        else:
            with progress.open_bar(None) as advance_progress:
                coef, cv_scores, groups = self._solve_iteratively(permutation, advance_progress)
        return RidgeSolution(coef[:-1], coef[-1].astype(np.float64) * self._bias, cv_scores, groups)

    def _allocate_coef(self) -> Float32Array:
        return np.zeros((self._store.n_features + 1, self._problem.targets.shape[1]), np.float32)

    def _compute_scores(self, batch: QuantizedBatch, coef: Float32Array) -> Float64Array:
        return batch.compute_product(coef, self._n_jobs) + self._bias * coef[-1]

    def _add_transposed_product(
        self, batch: QuantizedBatch, matrix: NumericArray, out: Float32Array
    ) -> None:
        """Add ``Xᵀ matrix`` to ``out``, including the row of the constant feature."""
        batch.add_transposed_product(matrix, out, self._n_jobs)
        out[-1] += self._bias * matrix.sum(axis=0, dtype=np.float64)

    def _solve_directly(self) -> tuple[Float32Array, Float64Array, IntArray]:
        """Return the coefficients, the held-out scores and the groups, from the dual problem."""
        problem = self._problem
        batch = self._store.read_rows(slice(None))
        gram = np.zeros((len(self._store),) * 2, np.float32)
        pairs = []
        for view_index, columns in enumerate(batch.view_slices):
            view_gram = batch.approximate_gram(view_index, self._n_jobs)
            pairs.append(find_duplicate_pairs(view_gram, columns))
            gram += view_gram
        del view_gram
        groups = merge_groups(problem.groups, np.concatenate(pairs), problem.strata)
        dual = solve_dual(gram, self._bias**2, problem._replace(groups=groups))
        coef = self._allocate_coef()
        self._add_transposed_product(batch, dual.dual_coef * dual.root_weights, coef)
        return coef, problem.targets - dual.cv_residuals / dual.root_weights, groups

    def _solve_iteratively(
        self, permutation: IntArray, advance_progress: Callable[[int], object]
    ) -> tuple[Float32Array, Float64Array, IntArray]:
        """Return the coefficients, 2-fold scores and groups. The folds' mean is the warm start."""
        problem = self._problem
        pairs = search_store_for_duplicates(self._store, problem.targets, permutation, self._n_jobs)
        groups = merge_groups(problem.groups, pairs, problem.strata)
        folds = assign_folds(groups, problem.strata, permutation)
        cv_scores = np.empty_like(problem.targets)
        mean_coef = self._allocate_coef()
        for fold in 0, 1:
            train_rows = np.flatnonzero(folds != fold)
            test_rows = np.flatnonzero(folds == fold)
            # Test rows in the sketch would keep their scores near zero until CG has converged.
            sketch_rows = permutation[folds[permutation] != fold][:SKETCH_SIZE]
            preconditioner = self._make_preconditioner(np.sort(sketch_rows))
            fold_coef = self._solve_conjugate_gradient(
                train_rows,
                self._allocate_coef(),
                preconditioner,
                FOLD_CG_TOLERANCE,
                advance_progress,
            )
            for batch_slice in make_slices(len(test_rows), READ_BATCH_SIZE):
                rows = test_rows[batch_slice]
                cv_scores[rows] = self._compute_scores(self._store.read_rows(rows), fold_coef)
            mean_coef += fold_coef / 2
        coef = self._solve_conjugate_gradient(
            np.arange(len(folds)), mean_coef, preconditioner, CG_TOLERANCE, advance_progress
        )
        return coef, cv_scores, groups

    def _make_preconditioner(self, rows: IntArray) -> Preconditioner:
        """Return the operator ``(SᵀS + I)⁻¹`` for the weighted ``S = X[rows]``, by Woodbury."""
        sketch = self._store.read_rows(rows)
        sketch.scales[:] *= np.sqrt(self._problem.weights[rows, None])
        view_indices = range(len(sketch.view_slices))
        inverse = invert_regularized_gram(sketch.compute_gram(view_indices).astype(np.float64))

        def apply_preconditioner(residuals: Float32Array) -> Float32Array:
            out = residuals * np.float32(1 + 1e-4)  # Stays positive definite despite rounding.
            correction = -inverse @ sketch.compute_product(residuals, self._n_jobs)
            sketch.add_transposed_product(correction, out, self._n_jobs)
            out[-1] /= self._bias**2 * len(rows)
            return out

        return apply_preconditioner

    def _solve_conjugate_gradient(
        self,
        rows: IntArray,
        coef: Float32Array,
        apply_preconditioner: Preconditioner,
        tolerance: float,
        advance_progress: Callable[[int], object],
    ) -> Float32Array:
        """Update ``coef`` in place by preconditioned CG. Each iteration reads ``rows`` once."""

        def compute_gradient(coef: Float32Array, targets: Float64Array) -> Float32Array:
            """Return ``XᵀW(X coef - targets) + coef``, for the diagonal weight matrix ``W``."""
            gradient = coef.copy()
            for batch_slice in make_slices(len(rows), READ_BATCH_SIZE):
                batch = self._store.read_rows(rows[batch_slice])
                errors = self._compute_scores(batch, coef) - targets[batch_slice]
                self._add_transposed_product(batch, errors * weights[batch_slice], gradient)
            advance_progress(1)
            return gradient

        targets = self._problem.targets[rows]
        weights = self._problem.weights[rows, None]
        residuals = -compute_gradient(coef, targets)
        direction = self._allocate_coef()
        previous_squared_residuals = np.array(np.inf)
        for _ in range(MAX_CG_ITERATIONS):
            preconditioned = apply_preconditioner(residuals)
            squared_residuals = _dot_columns(residuals, preconditioned)
            beta = (squared_residuals / previous_squared_residuals).astype(np.float32)
            previous_squared_residuals = np.where(squared_residuals, squared_residuals, np.inf)
            direction = preconditioned + direction * beta
            hessian_product = compute_gradient(direction, np.zeros_like(targets))
            curvatures = np.maximum(_dot_columns(direction, hessian_product), 1e-300)
            step_sizes = (squared_residuals / curvatures).astype(np.float32)
            coef += step_sizes * direction
            residuals -= step_sizes * hessian_product
            if step_sizes @ squared_residuals < tolerance**2 * (weights * targets**2).sum():
                break
        return coef
