"""Box-constrained minimization with L-BFGS-B."""

from collections.abc import Callable

import numpy as np

from skbof._core.types import Float64Array

# SciPy's `ftol`: the relative decrease of the objective below which the iteration stops.
RELATIVE_TOLERANCE = 1e-4


def minimize_lbfgs(
    objective: Callable[[Float64Array], tuple[float, Float64Array]],
    x0: Float64Array,
    *,
    max_evaluations: int,
    max_deviation: float,
) -> Float64Array:
    """Minimize ``objective``, which returns its value and gradient, starting from ``x0``.

    Each coordinate is bounded by ``|x[i] - x0[i]| <= max_deviation``. SciPy tests
    ``max_evaluations`` only between iterations, so the last line search can exceed it. The last
    iterate is returned whether or not it has converged.
    """
    from scipy import optimize  # Deferred, because the import is slow.

    bounds = np.add.outer(x0, [-max_deviation, max_deviation])
    options = {"maxfun": max_evaluations, "ftol": RELATIVE_TOLERANCE}
    result = optimize.minimize(
        objective, x0, method="L-BFGS-B", jac=True, bounds=bounds, options=options
    )
    return result.x
