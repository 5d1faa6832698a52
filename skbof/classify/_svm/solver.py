"""Solver selection and the one-vs-rest loop of the SVM."""

import functools
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import assert_all_finite

from skbof._core.jit import as_readonly_contiguous
from skbof._core.parallel import make_slices, map_threads, single_threaded_blas
from skbof._core.quantized_gram import MAX_GRAM_ENTRY, compute_quantized_gram, estimate_gram_bytes
from skbof._core.simd import LANES
from skbof._core.tiles import BYTES_PER_LANE
from skbof._core.types import Float64Array, NumericArray
from skbof.classify._interruptible import run_interruptible
from skbof.classify._svm.dual import (
    BinaryProblem,
    SampleStatistics,
    SolverState,
    run_coordinate_descent,
)
from skbof.classify._svm.newton import run_newton
from skbof.classify._svm.rows import Rows, as_rows

# A Gram matrix saves time up to this many samples per problem. Computing it is far slower on
# processors without 8-bit dot product instructions.
MAX_GRAM_SAMPLES_PER_PROBLEM = 1000 if BYTES_PER_LANE == 4 else 250
# Iterative refinement: coordinate descent on the quantized Gram matrix starts from exact scores up
# to MAX_GRAM_PASSES times, with the tolerance GRAM_TOL_FACTOR * tol.
MAX_GRAM_PASSES = 3
GRAM_TOL_FACTOR = 0.3
FEATURES_PER_TASK = 1024
# Where classes overlap, coordinate descent slows as the mean of cost × squared distance from the
# axis grows. Above this value, Newton's method runs first.
MAX_DUAL_CONDITION = 1000
MAX_SQUARED_NORM = 1e30


class OneVsRestSolver:
    """Minimizes ``w @ w / 2 + costs @ maximum(1 - signs * (X @ w), 0) ** 2`` for several problems.

    ``bias`` is the value of a constant feature appended to ``X``. After `solve`, each problem has a
    row of ``coef``, (n_problems, n_features + 1), and an entry in ``n_iter`` and ``converged``.
    """

    def __init__(
        self,
        X: NumericArray | csr_array,
        bias: float,
        make_problem: Callable[[int], BinaryProblem],
        n_problems: int,
        *,
        tol: float,
        max_iter: int,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        self.X = X
        self.bias = bias
        self.make_problem = make_problem
        self.tol = tol
        self.max_iter = max_iter
        self.seed = seed
        self.n_jobs = n_jobs
        self.coef = np.zeros((n_problems, X.shape[1] + 1))
        self.n_iter = np.zeros(n_problems, np.intp)
        self.converged = np.zeros(n_problems, bool)

    def solve(self) -> None:
        """Solve on the Gram matrix if that is faster, and any unconverged problems on ``X``."""
        with single_threaded_blas:
            warm_starts = self._solve_on_gram() if self._should_use_gram() else []
            if self.converged.all():
                return
            rows = as_rows(self.X, self.bias)
            statistics = SampleStatistics.from_rows(rows, *self.X.shape)
            self._check_sample_norms(statistics.squared_norms.max())

            def solve_problem(index: int) -> Iterator[None]:
                state = warm_starts[index] if warm_starts else self._make_initial_state(index)
                iterations = self._solve_on_rows(rows, statistics, state)
                yield from self._limit_iterations(index, iterations)
                self.converged[index] = state.converged

            run_interruptible(solve_problem, self._get_unconverged_indices(), self.n_jobs)

    def _make_initial_state(self, index: int) -> SolverState:
        return SolverState.from_problem(self.make_problem(index), self.coef[index])

    def _get_unconverged_indices(self) -> list[int]:
        return np.flatnonzero(~self.converged).tolist()

    def _should_use_gram(self) -> bool:
        """Return whether a Gram matrix saves time and needs no more memory than ``X``."""
        n_samples, n_features = self.X.shape
        n_problems = len(self.coef)
        state_bytes = 48 * n_samples * n_problems  # Six float64 per sample and problem.
        gram_bytes, workspace_bytes = estimate_gram_bytes(n_samples, n_features)
        return (
            isinstance(self.X, np.ndarray)
            and n_features >= LANES
            and n_samples <= MAX_GRAM_SAMPLES_PER_PROBLEM * n_problems
            and gram_bytes + max(workspace_bytes, state_bytes) <= self.X.nbytes
        )

    def _check_sample_norms(self, max_squared_norm: float) -> None:
        """Validate ``X`` by its norms, which NaN and infinity propagate to. This saves a pass."""
        if not max_squared_norm < MAX_SQUARED_NORM:
            assert_all_finite(self.X, input_name="X", estimator_name="LinearSVM")
            raise ValueError("X has a sample with an L2 norm above 1e15. Scale the features down.")

    def _limit_iterations(self, index: int, iterations: Iterator[None]) -> Iterator[None]:
        """Count ``iterations`` in ``n_iter[index]``, and stop when that reaches ``max_iter``."""
        for _ in islice(iterations, self.max_iter - self.n_iter[index]):
            self.n_iter[index] += 1
            yield

    def _solve_on_gram(self) -> list[SolverState]:
        gram, gram_scale = compute_quantized_gram(as_readonly_contiguous(self.X), self.n_jobs)
        self._check_sample_norms(gram_scale * MAX_GRAM_ENTRY)
        gram_rows = as_rows(gram, self.bias)
        statistics = SampleStatistics.from_gram(gram, gram_scale, self.bias)
        states = [self._make_initial_state(index) for index in range(len(self.coef))]

        def solve_problem(index: int) -> Iterator[None]:
            iterations = run_coordinate_descent(
                gram_rows, statistics, states[index], GRAM_TOL_FACTOR * self.tol, self.seed
            )
            return self._limit_iterations(index, iterations)

        for _ in range(MAX_GRAM_PASSES):
            pending = self._get_unconverged_indices()
            run_interruptible(solve_problem, pending, self.n_jobs)
            self._recompute_primal([states[index] for index in pending], statistics.axis)
            self.converged[:] = [state.converged for state in states]
            if self.converged.all():
                break
        return states

    def _recompute_primal(self, states: list[SolverState], axis: Float64Array) -> None:
        """Update ``coef``, ``scores`` and ``converged`` from ``alphas`` and the exact ``X``."""
        dual_coef = np.array(
            [state.signs * state.alphas - state.axis_offset * axis for state in states]
        )
        bias_coefs = self.bias * dual_coef.sum(axis=1)
        dual_coef = dual_coef.astype(np.result_type(self.X.dtype, np.float32))

        def process_features(features: slice) -> NumericArray:
            block = self.X[:, features].astype(dual_coef.dtype, copy=False)
            block_coefs = dual_coef @ block
            for state, block_coef in zip(states, block_coefs, strict=True):
                state.coef[features] = block_coef
            return block @ block_coefs.T

        tasks = make_slices(self.X.shape[1], FEATURES_PER_TASK)
        partial_scores = map_threads(process_features, tasks, self.n_jobs)
        all_scores = functools.reduce(np.add, partial_scores).T
        for state, scores, bias_coef in zip(states, all_scores, bias_coefs, strict=True):
            state.coef[-1] = bias_coef
            state.scores[:] = scores + self.bias * bias_coef
            state.check_convergence(self.tol)

    def _solve_on_rows(
        self, rows: Rows, statistics: SampleStatistics, state: SolverState
    ) -> Iterator[None]:
        """Solve one problem, selecting the method by its conditioning. Yield at each iteration."""
        n_samples, n_features = self.X.shape
        if (
            n_samples > n_features
            and state.costs @ statistics.squared_distances > MAX_DUAL_CONDITION * n_samples
        ):
            for _ in run_newton(rows, state, self.tol):
                yield
                # At most n_features samples are linearly separable, and then coordinate descent is
                # faster.
                is_active = (state.signs * state.scores < 1) & (state.costs > 0)
                if not state.converged and is_active.sum() <= n_features:
                    state.coef[:] = 0
                    state.alphas[:] = 0
                    state.scores[:] = 0
                    break
            else:
                return
        yield from run_coordinate_descent(rows, statistics, state, self.tol, self.seed)
        yield from run_newton(rows, state, self.tol)
