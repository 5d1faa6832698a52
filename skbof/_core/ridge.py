"""The linear algebra of ridge regression."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, get_lapack_funcs

from skbof._core.types import NumericArray


def invert_regularized_gram(gram: NumericArray, constant: float = 0) -> NumericArray:
    """Return ``G = (gram + constant + I)⁻¹`` by Cholesky factorization, in the dtype of ``gram``.

    ``gram`` must be symmetric positive semidefinite. ``constant`` is added to every entry: it is
    the square of a constant feature, whose weight is the intercept.

    For targets ``Y``, the dual coefficients are ``A = G Y``, and the leave-one-out prediction of
    sample ``i`` is ``Y[i] - A[i] / G[i, i]``.
    """
    regularized = gram + constant
    regularized[np.diag_indices(len(regularized))] += 1
    potrf, potri = get_lapack_funcs(("potrf", "potri"), (regularized,))
    # The transpose is Fortran-contiguous, so LAPACK overwrites it without a copy.
    cholesky_factor, _ = potrf(regularized.T, overwrite_a=True)
    upper_triangle, _ = potri(cholesky_factor, overwrite_c=True)
    return upper_triangle + np.triu(upper_triangle, 1).T


def solve_ridge(gram: NumericArray, products: NumericArray, penalty: float) -> NumericArray:
    """Return ``(gram + penalty × I)⁻¹ products``, for a positive L2 ``penalty``.

    With ``gram = XᵀX`` and ``products = XᵀY``, the result is the primal coefficients. With
    ``gram = XXᵀ`` and ``products = Y``, it is the dual coefficients.
    """
    if len(gram) == 0:  # LAPACK rejects an empty matrix.
        return products
    regularized = gram.copy()
    # With many samples, rounding errors could otherwise outweigh the penalty.
    rounding_error = 16 * np.finfo(gram.dtype).eps * gram.diagonal()
    regularized[np.diag_indices(len(gram))] += penalty + rounding_error
    factor = cho_factor(regularized.T, overwrite_a=True, check_finite=False)
    return cho_solve(factor, products, check_finite=False)
