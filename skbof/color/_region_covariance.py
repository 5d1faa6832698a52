"""The region covariance descriptor of a multi-scale filter bank, in the log-Euclidean metric.

The constants are part of the saved format. They were chosen by leave-one-out scores on the training
images of docs/accuracy.md.
"""

import functools

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import borrow, fma, full, load, store, where
from skbof._core.types import Float32Array, Shape, SimdVector
from skbof._images.resize import resize

IMAGE_SIDE = 128
N_OCTAVES = 4
OCTAVES_PER_MATRIX = 3  # One matrix covers the finest octaves, and one the coarsest.
MAX_CELLS = IMAGE_SIDE >> (OCTAVES_PER_MATRIX - 1)  # Per side, for the finest matrix.
N_PLANES = 3  # Luma and two opponent colors.
N_FILTERS = 16
POSITION_WEIGHT = 0.5
CONSTANT_FEATURE = 0.3  # With it, a matrix of second moments also contains the means.
EIGENVALUE_OFFSET = 2e-4  # Keeps the logarithm from amplifying noise.
# The features of a pixel: the responses, the planes, y, |x| and a constant.
N_PIXEL_FEATURES = OCTAVES_PER_MATRIX * N_FILTERS + N_PLANES + 3
_UPPER_TRIANGLE = np.triu_indices(N_PIXEL_FEATURES)
DESCRIPTOR_LENGTH = (N_OCTAVES - OCTAVES_PER_MATRIX + 1) * len(_UPPER_TRIANGLE[0])


def _make_filter_bank() -> Float32Array:
    """Return the filters (N_FILTERS, N_PLANES, 3, 3), whose second half negates the first."""
    first_derivative = np.outer([0, 1, 0], [-1, 0, 1])
    diagonal_derivative = 0.75 * np.diag([-1, 0, 1])
    second_derivative = np.outer([0, 1, 0], [1, -2, 1])
    filters = np.zeros((N_FILTERS // 2, N_PLANES, 3, 3), np.float32)
    filters[:6, 0] = [
        first_derivative,
        first_derivative.T,
        diagonal_derivative,
        np.fliplr(diagonal_derivative),
        second_derivative,
        second_derivative.T,
    ]
    filters[[6, 7], [1, 2]] = 1.5 * (second_derivative + second_derivative.T)
    return np.concatenate([filters, -filters])


FILTERS = _make_filter_bank()
# (2, N_PLANES, 3, 3, N_FILTERS). The right half of an image has the flipped filters, which makes
# the descriptor invariant to a horizontal flip.
_FILTER_TAPS = as_readonly_contiguous(np.moveaxis(np.stack([FILTERS, FILTERS[..., ::-1]]), 1, 4))


@inline
def _filter_pixel(
    planes: Float32Array, image: int, y: int, x: int, taps: Float32Array
) -> SimdVector:
    """Return the responses at one pixel, with the border replicated.

    Each filter sums to zero, so it is applied to differences from the center, which are exactly
    zero in a constant region.
    """
    side = planes.shape[2]
    half = 1 if 2 * x >= side else 0
    total = full(np.float32(0), N_FILTERS)
    for plane in range(N_PLANES):
        center = planes[image, plane, y, x]
        response = full(np.float32(0), N_FILTERS)
        for i in range(3):
            row = min(max(y + i - 1, 0), side - 1)
            for j in range(3):
                # Only the filters of luma have nonzero corners.
                if (plane == 0 or i == 1 or j == 1) and not i == j == 1:
                    difference = (
                        planes[image, plane, row, min(max(x + j - 1, 0), side - 1)] - center
                    )
                    weights = load(taps, (half, plane, i, j, 0), N_FILTERS)
                    response = fma(weights, difference, response)
        total = total + response
    return total


@kernel
def _pool_responses(planes: Float32Array, taps: Float32Array, out: Float32Array) -> None:
    """Write the mean rectified responses of each cell to ``out`` (n, cells, cells, N_FILTERS)."""
    planes, taps, out = borrow((planes, taps, out))
    cell_side = planes.shape[2] // out.shape[1]
    pixel_weight = np.float32(1 / cell_side**2)
    for image in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = full(np.float32(0), N_FILTERS)
                for y in range(i * cell_side, (i + 1) * cell_side):
                    for x in range(j * cell_side, (j + 1) * cell_side):
                        response = _filter_pixel(planes, image, y, x, taps)
                        total = total + where(response > 0, response, 0)
                store(out, (image, i, j, 0), total * pixel_weight)


def compute_pooled_responses(planes: Float32Array, n_cells: int) -> Float32Array:
    """Filter ``planes`` (n, N_PLANES, side, side), giving (n, n_cells, n_cells, N_FILTERS)."""
    responses = np.empty((len(planes), n_cells, n_cells, N_FILTERS), np.float32)
    _pool_responses(as_readonly_contiguous(planes), _FILTER_TAPS, responses)
    return responses


@functools.cache
def _make_position_features(side: int) -> Float32Array:
    """Return the position features (side, side, 3) of the pixels."""
    y, x = (np.indices((side, side), np.float32) + 0.5) / side - 0.5
    constant = np.full_like(x, CONSTANT_FEATURE)
    return np.dstack([POSITION_WEIGHT * y, POSITION_WEIGHT * abs(x), constant])


def _compute_log_covariances(responses: list[Float32Array], planes: Float32Array) -> Float32Array:
    """Return the upper triangle of each image's log-matrix, at the resolution of ``planes``."""
    n_images, _, side, _ = planes.shape
    features = np.empty((n_images, side, side, N_PIXEL_FEATURES), np.float32)
    for octave, octave_responses in enumerate(responses):
        # Rounding in `resize` can give slightly negative values.
        pooled = np.sqrt(np.abs(resize(octave_responses, (side, side))))
        features[..., octave * N_FILTERS : (octave + 1) * N_FILTERS] = pooled
    features[..., -N_PLANES - 3 : -3] = np.moveaxis(planes, 1, 3)
    features[..., -3:] = _make_position_features(side)
    rows = features.reshape(n_images, -1, N_PIXEL_FEATURES)
    eigenvalues, eigenvectors = np.linalg.eigh(rows.mT @ rows / side**2)
    log_eigenvalues = np.log1p(eigenvalues.clip(0) / EIGENVALUE_OFFSET)
    log_matrices = (eigenvectors * log_eigenvalues[:, None]) @ eigenvectors.mT
    return log_matrices[:, *_UPPER_TRIANGLE]


def describe_region_covariance(planes: Float32Array) -> Float32Array:
    """Return the descriptors (n, DESCRIPTOR_LENGTH) of ``planes`` (n, N_PLANES, side, side)."""
    responses = [compute_pooled_responses(planes, MAX_CELLS)]
    descriptors = []
    for octave in range(1, N_OCTAVES):
        shape: Shape = (IMAGE_SIDE >> octave, IMAGE_SIDE >> octave)
        planes = resize(planes.reshape(-1, *planes.shape[2:], 1), shape)
        planes = planes.reshape(-1, N_PLANES, *shape)
        responses.append(compute_pooled_responses(planes, min(shape[0], MAX_CELLS)))
        if len(responses) >= OCTAVES_PER_MATRIX:
            descriptors.append(_compute_log_covariances(responses[-OCTAVES_PER_MATRIX:], planes))
    return np.hstack(descriptors)
