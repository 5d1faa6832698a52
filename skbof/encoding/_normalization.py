"""L2 normalization of VLAD and Fisher vectors."""

import numpy as np

from skbof._core.jit import inline, kernel
from skbof._core.simd import LANES, convert, fma, full, load, reduce_add
from skbof._core.types import Float32Array


@inline
def _compute_squared_norm(blocks: Float32Array, block: int) -> float:
    """Return ``|blocks[block]|²``, accumulated in float64."""
    tail_start = blocks.shape[1] - blocks.shape[1] % LANES
    sums = full(0.0)
    for j in range(0, tail_start, LANES):
        values = convert(load(blocks, (block, j)), np.float64)
        sums = fma(values, values, sums)
    squared_norm = reduce_add(sums)
    for j in range(tail_start, blocks.shape[1]):
        squared_norm += np.float64(blocks[block, j]) ** 2
    return squared_norm


@kernel
def normalize_blocks(blocks: Float32Array) -> bool:
    """L2-normalize each nonzero row of ``blocks`` (n_blocks, block_size), then the whole array.

    Works in place. Returns False, and changes nothing, if a value is not finite.
    """
    squared_norms = np.empty(len(blocks))
    n_nonzero = 0
    for block in range(len(blocks)):
        squared_norms[block] = _compute_squared_norm(blocks, block)
        if not squared_norms[block] < np.inf:
            return False
        n_nonzero += squared_norms[block] > 0
    for block in range(len(blocks)):
        squared_norm = squared_norms[block]
        scale = np.float32(1 / np.sqrt(squared_norm * n_nonzero) if squared_norm else 0)
        for j in range(blocks.shape[1]):
            blocks[block, j] *= scale
    return True
