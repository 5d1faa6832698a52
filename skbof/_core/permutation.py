"""Permutation of descriptor components, which implements a flip or a 90° rotation of the patch."""

import numpy as np

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.types import IntArray, UInt8Array


@kernel
def _apply_permutations(
    permutations: IntArray,
    permutation_indices: UInt8Array,
    row_buffer: UInt8Array,
    rows: UInt8Array,
) -> None:
    """Set ``rows[i] = rows[i, permutations[permutation_indices[i]]]``.

    ``rows`` has shape (n, d), ``permutations`` (k, d) and ``row_buffer`` (d,).
    """
    for i in range(len(rows)):
        permutation_index = permutation_indices[i]
        if permutation_index > 0:
            for j in range(len(row_buffer)):
                row_buffer[j] = rows[i, j]
            for j in range(len(row_buffer)):
                rows[i, j] = row_buffer[permutations[permutation_index, j]]


def permute_rows(rows: UInt8Array, permutations: IntArray, permutation_indices: UInt8Array) -> None:
    """Apply ``permutations[permutation_indices[i]]`` to each ``rows[i]``, in place.

    ``permutations[0]`` must be the identity.
    """
    permutations = as_readonly_contiguous(permutations, np.uint16)
    row_buffer = np.empty(rows.shape[1], np.uint8)
    _apply_permutations(permutations, permutation_indices, row_buffer, rows)
