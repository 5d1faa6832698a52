"""Canonicalisation of descriptors, for invariance to flips and to rotations by 90°.

Each of these transformations permutes the entries of a descriptor. The canonical permutation is
the one that maximises a linear score: mainly, the gradient along one fixed direction.
"""

import functools

import numpy as np

from skbof._core.jit import as_readonly_contiguous, kernel
from skbof._core.permutation import permute_rows
from skbof._core.simd import convert, load, reduce_add
from skbof._core.types import Float32Array, Float64Array, IntArray, UInt8Array
from skbof._images.dense_grid import N_CELLS
from skbof.sift._descriptor import (
    HORIZONTAL_FLIP,
    N_ORIENTATIONS,
    ROTATION_90,
    SIFT_LENGTH,
    VERTICAL_FLIP,
)

INVARIANT_OPTIONS = None, "mirror", "turns"
N_SQUARE_SYMMETRIES = 8  # Four rotations, each with and without a flip.


def _make_score_weights() -> Float64Array:
    """Return the weight of each entry in the score. Integer weights make every sum exact."""
    rows, columns, bins = np.indices((N_CELLS, N_CELLS, N_ORIENTATIONS)).reshape(3, -1)
    # The reference direction lies between two axes of symmetry. A line has equal gradients in two
    # opposite directions, and a blob in all directions, so the second harmonic and the cell's
    # coordinates break those ties.
    angles = (bins - 0.5) * 2 * np.pi / N_ORIENTATIONS
    return np.rint(64 * np.cos(angles) + 16 * np.cos(2 * angles) + 7 * columns - 3 * rows)


def _extend_permutations(permutations: IntArray, length: int) -> IntArray:
    """Extend ``permutations`` (k, SIFT_LENGTH) of one plane to descriptors of ``length``."""
    n_planes, chroma_length = divmod(length, SIFT_LENGTH)
    segments: list[np.ndarray] = [permutations + plane * SIFT_LENGTH for plane in range(n_planes)]
    if chroma_length:  # Two values per cell.
        cell_permutations = permutations[:, ::N_ORIENTATIONS] // N_ORIENTATIONS
        chroma_indices = 2 * cell_permutations[..., None] + [0, 1]
        segments.append(SIFT_LENGTH + chroma_indices.reshape(len(permutations), -1))
    return np.hstack(segments)


def make_flip_permutations(length: int, *, oriented: bool = False) -> IntArray:
    """Return the permutations (2, length) for the identity and a horizontal flip of the image."""
    flip = VERTICAL_FLIP if oriented else HORIZONTAL_FLIP
    return _extend_permutations(np.array([np.arange(SIFT_LENGTH), flip]), length)


@functools.cache
def _make_symmetry_group(
    invariant: str, oriented: bool, length: int
) -> tuple[IntArray, Float32Array]:
    """Return the permutations (k, length), and the score weights (k, SIFT_LENGTH) of each."""
    permutations = make_flip_permutations(SIFT_LENGTH, oriented=oriented)
    while invariant == "turns" and len(permutations) < N_SQUARE_SYMMETRIES:
        permutations = np.vstack([permutations, permutations[-2:, ROTATION_90]])
    inverse_permutations = np.argsort(permutations)
    weights = as_readonly_contiguous(_make_score_weights()[inverse_permutations], np.float32)
    return _extend_permutations(permutations, length), weights


@kernel
def _select_permutations(descriptors: UInt8Array, weights: Float32Array, out: UInt8Array) -> None:
    """Write the index of each descriptor's highest-scoring row of ``weights`` to ``out`` (n,).

    ``descriptors`` is (n, length), and ``weights`` is (k, SIFT_LENGTH).
    """
    for i in range(len(descriptors)):
        values = convert(load(descriptors, (i, 0), SIFT_LENGTH), np.float32)
        best_index, best_score = 0, np.float32(-np.inf)
        for index in range(len(weights)):
            score = reduce_add(values * load(weights, (index, 0), SIFT_LENGTH))
            best_index = index if score > best_score else best_index
            best_score = max(score, best_score)
        out[i] = best_index


def canonicalize_descriptors(
    descriptors: UInt8Array, invariant: str | None, oriented: bool
) -> None:
    """Apply its canonical permutation to each of the contiguous ``descriptors``, in place."""
    if invariant is None:
        return
    length = descriptors.shape[-1]
    rows = descriptors.reshape(-1, length)
    permutations, weights = _make_symmetry_group(invariant, oriented, length)
    permutation_indices = np.empty(len(rows), np.uint8)
    _select_permutations(rows, weights, permutation_indices)
    permute_rows(rows, permutations, permutation_indices)
