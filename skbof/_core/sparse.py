"""Conversion of CSR matrices to kernel arguments."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from skbof._core.jit import as_readonly_contiguous, select_kernel_dtype
from skbof._core.types import NumericArray

# (data, indptr, indices), as SciPy names them. The index arrays are unsigned, so that Numba omits
# its wraparound check for negative indices.
type CSRArrays = tuple[NumericArray, NDArray[np.uint64], NDArray[np.uint32]]


def get_csr_arrays(X: csr_array) -> CSRArrays:
    """Return ``(data, indptr, indices)``. ``data`` and ``indices`` are views if dtypes allow."""
    data = as_readonly_contiguous(X.data, select_kernel_dtype(X.dtype))
    indptr = as_readonly_contiguous(X.indptr, np.uint64)
    indices = as_readonly_contiguous(X.indices, np.int32).view(np.uint32)
    return data, indptr, indices
