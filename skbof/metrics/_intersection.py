"""The histogram intersection kernel."""

import numpy as np
from scipy.sparse import csc_array
from sklearn.utils import check_array

from skbof._core.checks import check_output_size
from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.parallel import make_slices, map_threads
from skbof._core.simd import convert, load, round_up, store
from skbof._core.tiles import (
    TILE_HEIGHT,
    TILE_WIDTH,
    allocate_panel,
    make_microkernel,
    pack_floats,
    store_tile,
)
from skbof._core.types import Float64Array, MatrixLike, NumericArray, SimdVector

# A block of features fits in cache, and is short enough to sum accurately in the input's dtype.
FEATURES_PER_BLOCK = 512
ROWS_PER_TASK = 256


@inline
def _accumulate_minimum(samples: SimdVector, weights: SimdVector, sums: SimdVector) -> SimdVector:
    return sums + min(samples, weights)


_compute_intersection_tile = make_microkernel(_accumulate_minimum)


@kernel
def _accumulate_intersections(
    X: NumericArray,
    Y: NumericArray,
    origin: NumericArray,
    panel: NumericArray,
    tile: NumericArray,
    out: Float64Array,
) -> None:
    """Add the intersections of ``X`` (n_x, d) and ``Y`` (n_y, d) to ``out`` (n_x, padded n_y).

    ``origin`` is d zeros. ``panel`` and ``tile`` come from `allocate_panel`. All share one dtype.
    """
    for left in range(0, len(Y), TILE_WIDTH):
        pack_floats(Y, left, origin, panel)
        for top in range(0, len(X), TILE_HEIGHT):
            store_tile(tile, 0, _compute_intersection_tile(panel, X, top, origin[0]))
            for row in range(min(TILE_HEIGHT, len(X) - top)):
                sums = convert(load(tile, (row, 0), TILE_WIDTH), np.float64)
                store(out, (top + row, left), load(out, (top + row, left), TILE_WIDTH) + sums)


def intersection_kernel(
    X: MatrixLike, Y: MatrixLike | None = None, *, n_jobs: int | None = None
) -> Float64Array:
    """Compute the histogram intersection kernel, ``sum(minimum(x, y))``, of all pairs of rows.

    Use it as ``SVC(kernel=intersection_kernel)``.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_x, n_features)
        Non-negative histograms.
    Y : array-like or sparse matrix of shape (n_y, n_features), default=None
        Non-negative histograms. None uses ``X``.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to this process.

    Returns
    -------
    kernel : ndarray of shape (n_x, n_y), float64
        The Gram matrix.

    Examples
    --------
    >>> from skbof.metrics import intersection_kernel
    >>> intersection_kernel([[3, 0, 1], [1, 2, 1]])
    array([[4., 2.],
           [2., 4.]])
    """
    is_symmetric = Y is None or Y is X
    x_histograms = _check_histograms(X, "X")
    y_histograms = x_histograms if is_symmetric else _check_histograms(Y, "Y")
    n_x, n_features = x_histograms.shape
    n_y, n_y_features = y_histograms.shape
    if n_features != n_y_features:
        raise ValueError(f"X has {n_features} features, but Y has {n_y_features}.")
    check_output_size((n_x, n_y), 8, "Use a linear model for this number of samples.")
    dtype = np.result_type(x_histograms.dtype, y_histograms.dtype)
    padded_gram = np.zeros((n_x, round_up(n_y, TILE_WIDTH)))
    for features in make_slices(n_features, FEATURES_PER_BLOCK):
        x_block = _convert_to_dense(x_histograms[:, features], dtype)
        y_block = x_block if is_symmetric else _convert_to_dense(y_histograms[:, features], dtype)
        _accumulate_feature_block(x_block, y_block, padded_gram, n_jobs)
    gram = np.ascontiguousarray(padded_gram[:, :n_y])
    if is_symmetric:
        for rows in make_slices(len(gram), ROWS_PER_TASK):
            gram[: rows.start, rows] = gram[rows, : rows.start].T
    return gram


def _accumulate_feature_block(
    X: NumericArray, Y: NumericArray, gram: Float64Array, n_jobs: int | None
) -> None:
    """Add one block of features to ``gram``: only to its block lower triangle if ``Y is X``."""

    def accumulate_rows(rows: slice) -> None:
        origin = np.zeros(X.shape[1], X.dtype)
        panel = allocate_panel(X.shape[1], X.dtype)
        tile = allocate_panel(0, X.dtype)
        y_rows = Y[: rows.stop] if Y is X else Y
        _accumulate_intersections(X[rows], y_rows, origin, panel, tile, gram[rows])

    map_threads(accumulate_rows, make_slices(len(X), ROWS_PER_TASK), n_jobs)


def _check_histograms(X: MatrixLike, name: str) -> NumericArray | csc_array:
    dtypes = [np.float64, np.float32]
    return check_array(X, "csc", dtype=dtypes, ensure_non_negative=True, input_name=name)


def _convert_to_dense(X: NumericArray | csc_array, dtype: np.dtype) -> NumericArray:
    return as_readonly_contiguous(X if isinstance(X, np.ndarray) else X.toarray(), dtype)
