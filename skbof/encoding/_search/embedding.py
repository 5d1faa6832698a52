"""The int8 codes whose distances are a lower bound on those of the descriptors.

A vector is *embedded* as its coordinates in the codebook's principal subspace, followed by the norm
of its residual. By the triangle inequality on the residuals, the distance between two embeddings is
a lower bound on the true distance. Embeddings are quantized to int8 *codes*, which lowers the bound
by the norms of the two quantization errors.
"""

from typing import NamedTuple, TypedDict

import numpy as np

from skbof._core.jit import allocate_aligned_buffers, inline, kernel
from skbof._core.parallel import single_threaded_blas
from skbof._core.simd import (
    convert,
    floor,
    fma,
    full,
    load,
    round_up,
    sqrt,
    store,
)
from skbof._core.tiles import (
    TILE_WIDTH,
    allocate_panel,
    multiply_panel,
    pack_floats,
)
from skbof._core.types import Buffers, Float32Array, IntArray, NumericArray, SimdVector
from skbof.encoding._projection import fit_pca, is_float32_safe
from skbof.encoding._search.brute_force import FLOAT32_EPSILON

# Tuned on dense SIFT with 1,000 and 4,000 words, which then need 4 and 13 exact distances.
CODE_SIZE = 48
MIN_EXPLAINED_VARIANCE = 0.85  # Below this fraction in the subspace, the bound prunes too little.
MAX_PCA_WORDS = 2048
N_LANES = max(TILE_WIDTH, 32)  # Descriptors per panel: two registers of int16 scores.
MAX_CODE = 127
ZERO_POINT = 128  # Added to the descriptors' codes, because the instruction needs them unsigned.
MAX_SCORE = 2**16 - 1
# Descriptors are more spread out than words. This margin keeps most scores from wrapping around.
DIAMETER_MARGIN = 1.2
# The maximum L1 norm of two adjacent elements of a word's code, before rounding. With more, their
# product with two bytes could saturate an int16.
MAX_PAIR_NORM = 126
UNDERFLOW_MARGIN = 1e-36
SQUARED_NORM, ERROR_NORM = range(2)  # Rows of a `metadata` array, in units of the code.


class Embedding(NamedTuple):
    """Maps ``x`` to ``scale × (axes @ (x - center), residual norm - residual_offset)``."""

    axes: Float32Array
    center: NumericArray
    residual_offset: np.float32
    scale: np.float32


@inline
def _quantize(values: SimdVector) -> SimdVector:
    """Round to the nearest code. NaN becomes the lowest code."""
    limit = full(np.float32(MAX_CODE), TILE_WIDTH)
    return min(max(floor(values + 0.5), -limit), limit)


@kernel
def _write_codes(
    X: NumericArray,
    embedding: tuple[Float32Array, NumericArray, np.float32, np.float32],
    buffers: Buffers,
    codes: IntArray,
    metadata: Float32Array,
) -> None:
    """Embed and quantize ``X`` (n, d), and write the ``metadata`` (2, padded n) of each code.

    ``codes`` is uint16 (padded n / N_LANES, CODE_SIZE / 2, N_LANES): each entry is two elements.
    """
    axes, center, residual_offset, scale = embedding
    panel, coordinates = buffers
    # Bounds the float32 error of a squared residual norm, relative to the squared norm.
    tolerance = np.float32(X.shape[1] * FLOAT32_EPSILON * np.sqrt(CODE_SIZE))
    zeros = full(np.float32(0), TILE_WIDTH)
    for start in range(0, len(X), TILE_WIDTH):
        pack_floats(X, start, center, panel)
        multiply_panel(panel, axes, coordinates)
        squared_norm = zeros
        for j in range(X.shape[1]):
            values = load(panel, (j, 0), TILE_WIDTH)
            squared_norm = fma(values, values, squared_norm)
        squared_residual = squared_norm
        for j in range(CODE_SIZE - 1):
            values = load(coordinates, (j, 0), TILE_WIDTH)
            squared_residual = fma(-values, values, squared_residual)
        residual = sqrt(max(squared_residual, 0))
        store(coordinates, (CODE_SIZE - 1, 0), residual - residual_offset)
        # An error e in a square changes its root r by at most e / max(r, √e). The coordinates have
        # no larger an error, hence the factor of 2.
        squared_error = fma(squared_norm, tolerance, UNDERFLOW_MARGIN)
        rounding_error = 2 * scale * squared_error / max(residual, sqrt(squared_error))
        code_squares = error_squares = zeros
        for j in range(0, CODE_SIZE, 2):
            even = load(coordinates, (j, 0), TILE_WIDTH) * scale
            odd = load(coordinates, (j + 1, 0), TILE_WIDTH) * scale
            even_code, odd_code = _quantize(even), _quantize(odd)
            even_error, odd_error = even - even_code, odd - odd_code
            code_squares = fma(even_code, even_code, fma(odd_code, odd_code, code_squares))
            error_squares = fma(even_error, even_error, fma(odd_error, odd_error, error_squares))
            pairs = convert(fma(odd_code + ZERO_POINT, 256, even_code + ZERO_POINT), np.int32)
            store(codes, (start // N_LANES, j // 2, start % N_LANES), pairs)
        store(metadata, (SQUARED_NORM, start), code_squares)
        store(metadata, (ERROR_NORM, start), sqrt(error_squares) + rounding_error)


def compute_codes(X: NumericArray, embedding: Embedding) -> tuple[IntArray, Float32Array]:
    """Return the ``codes`` and ``metadata`` of `_write_codes`."""
    n_rows = round_up(len(X), N_LANES)
    codes, metadata = allocate_aligned_buffers(
        ((n_rows // N_LANES, CODE_SIZE // 2, N_LANES), np.uint16), ((2, n_rows), np.float32)
    )
    buffers = allocate_panel(X.shape[1]), allocate_panel(CODE_SIZE)
    _write_codes(X, (*embedding,), buffers, codes, metadata)
    return codes, metadata


class PruningSubspace(TypedDict):
    """The fitted part of the search. Any values give exact results; these give a tight bound."""

    axes: Float32Array  # Orthonormal rows, (CODE_SIZE - 1, d).
    residual_offset: float
    scale: float
    explained_variance_ratio: float


def fit_pruning_subspace(codebook: NumericArray) -> PruningSubspace | None:
    """Return the principal subspace of ``codebook``, or None if it would prune too little."""
    if not is_float32_safe(codebook):
        return None
    sample = codebook[:: -(-len(codebook) // MAX_PCA_WORDS)].astype(np.float64)
    sample -= sample.mean(axis=0)
    if not is_float32_safe(sample):
        return None
    components = fit_pca(sample, np.zeros(sample.shape[1]), CODE_SIZE - 1)
    with single_threaded_blas:
        # A random rotation spreads the variance evenly over the elements of a code.
        mixing = np.random.default_rng(0).standard_normal((CODE_SIZE - 1, CODE_SIZE - 1))
        axes = np.linalg.qr(components.T @ np.linalg.qr(mixing).Q).Q.T
        coordinates = sample @ axes.T
    squared_norms = np.square(coordinates).sum(axis=1)
    total_variance = np.square(sample).sum(axis=1).mean()
    if squared_norms.mean() <= MIN_EXPLAINED_VARIANCE * total_variance:
        return None
    diameter = np.linalg.norm(coordinates - coordinates[squared_norms.argmax()], axis=1).max()
    pair_norm = np.add.reduceat(np.abs(coordinates), range(0, CODE_SIZE, 2), axis=1).max()
    scale = min(np.sqrt(2 * MAX_SCORE) / (DIAMETER_MARGIN * diameter), MAX_PAIR_NORM / pair_norm)
    return PruningSubspace(
        axes=np.ascontiguousarray(axes, np.float32),
        residual_offset=float(np.sqrt(max(total_variance - squared_norms.mean(), 0))),
        scale=float(scale),
        explained_variance_ratio=float(squared_norms.mean() / total_variance),
    )


def embed_codebook(
    codebook: NumericArray, embedding: Embedding
) -> tuple[Embedding, IntArray, float]:
    """Return the embedding, the int32 codes (k, CODE_SIZE) and the largest error norm of the words.

    The scale is reduced as far as the words that were outside the PCA sample require.
    """
    while True:
        pairs, metadata = compute_codes(codebook, embedding)
        pairs = pairs.transpose(0, 2, 1).reshape(-1, CODE_SIZE // 2)[: len(codebook)]
        codes = np.ascontiguousarray(pairs).view(np.uint8).astype(np.int32) - ZERO_POINT
        magnitudes = np.abs(codes)
        pair_norm = (magnitudes[:, ::2] + magnitudes[:, 1::2]).max()
        if pair_norm <= MAX_PAIR_NORM + 1:
            return embedding, codes, float(metadata[ERROR_NORM, : len(codebook)].max())
        embedding = embedding._replace(
            scale=np.float32(embedding.scale * MAX_PAIR_NORM / pair_norm)
        )
