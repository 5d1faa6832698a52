"""Exact nearest-neighbor search in a codebook. Ties resolve to the lowest word index.

All algorithms return the same result. Each hands the rows on which it is not the fastest to the
next: pruning by a lower bound, then int8 quantization, then brute force.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from skbof._core.jit import as_readonly_contiguous
from skbof._core.parallel import make_slices, map_threads, resolve_thread_count
from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.simd import round_up
from skbof._core.simd.products import HAS_AVX2, HAS_VNNI
from skbof._core.tiles import TILE_WIDTH
from skbof._core.types import IntArray, NumericArray
from skbof.encoding._distance import cast_codebook
from skbof.encoding._projection import is_float32_safe
from skbof.encoding._search.brute_force import WordFinder, make_brute_force_finder
from skbof.encoding._search.embedding import PruningSubspace, fit_pruning_subspace
from skbof.encoding._search.lower_bound import make_lower_bound_finder
from skbof.encoding._search.quantized import MAX_QUANTIZED_DIMS, make_quantized_finder

MIN_PRODUCTS_PER_TASK = 2**26
MAX_PRODUCTS_PER_TASK = 2**29
# Break-even points, from timings on x86. With fewer words the quantized search saves milliseconds
# per fit, and takes a second to compile.
MIN_QUANTIZED_WORDS = 256
MIN_QUANTIZED_DIMS = 32
MIN_QUANTIZED_UINT8_CODEBOOK_SIZE = 2**15
MIN_PRUNED_WORDS = 1024 if HAS_VNNI else 768  # With VNNI, an estimate from instruction counts.
MIN_PRUNED_DIMS = 96
MIN_PRUNED_ROWS = 2048  # Fewer rows do not repay embedding the codebook.
# Exact distances are slower in float64, so the bound must be tighter. From timings on dense SIFT.
MIN_FLOAT_EXPLAINED_VARIANCE = 0.94


def _is_quantized_search_faster(codebook: NumericArray) -> bool:
    """Return whether the quantized search beats brute force, including its compilation time."""
    n_words, n_dims = codebook.shape
    if not HAS_AVX2 or n_words < MIN_QUANTIZED_WORDS:
        return False
    if not MIN_QUANTIZED_DIMS <= n_dims <= MAX_QUANTIZED_DIMS:
        return False
    if codebook.dtype == np.uint8:
        return not HAS_VNNI and codebook.size >= MIN_QUANTIZED_UINT8_CODEBOOK_SIZE
    return True


def prepare_pruning(codebook: NumericArray) -> PruningSubspace | None:
    """Return the ``subspace`` for `make_word_finder`, or None if pruning would not pay.

    It takes a PCA of the codebook, so keep the result for repeated searches.
    """
    n_words, n_dims = codebook.shape
    if n_words < MIN_PRUNED_WORDS or not MIN_PRUNED_DIMS <= n_dims <= MAX_QUANTIZED_DIMS:
        return None
    return fit_pruning_subspace(codebook)


def _is_pruning_faster(codebook: NumericArray, subspace: PruningSubspace) -> bool:
    """Return whether ``subspace`` applies to a uint8 or float64 ``codebook``, and saves time."""
    if not HAS_AVX2 or subspace["axes"].shape[1] != codebook.shape[1]:
        return False
    is_tight = subspace["explained_variance_ratio"] >= MIN_FLOAT_EXPLAINED_VARIANCE
    return (is_tight or codebook.dtype == np.uint8) and is_float32_safe(codebook)


def _add_fallback(find_leading: WordFinder, make_fallback: Callable[[], WordFinder]) -> WordFinder:
    """Complete a search that may return the words of only the leading rows."""
    get_fallback = functools.cache(make_fallback)

    def find_words(X: NumericArray) -> IntArray:
        word_indices = find_leading(as_readonly_contiguous(X))
        if len(word_indices) == len(X):
            return word_indices
        return np.concatenate([word_indices, get_fallback()(X[len(word_indices) :])])

    return find_words


def make_word_finder(
    codebook: NumericArray, dtype: DTypeLike, subspace: PruningSubspace | None = None
) -> WordFinder:
    """Return the fastest exact search of ``codebook`` for descriptors of a kernel ``dtype``."""
    codebook = cast_codebook(codebook, dtype)
    if subspace and _is_pruning_faster(codebook, subspace):
        find_leading = make_lower_bound_finder(codebook, np.dtype(dtype), subspace)
        return _add_fallback(find_leading, lambda: make_word_finder(codebook, dtype))
    if _is_quantized_search_faster(codebook):
        find_leading = make_quantized_finder(codebook, np.dtype(dtype))
        return _add_fallback(find_leading, lambda: make_brute_force_finder(codebook))
    return make_brute_force_finder(codebook)


def make_search_batches(n_rows: int, products_per_row: int, n_jobs: int | None) -> list[slice]:
    """Give every thread the same number of equal batches, unless startup would dominate them."""
    n_products = n_rows * products_per_row
    n_threads = resolve_thread_count(n_jobs)
    balanced_task_count = round_up(n_products // MAX_PRODUCTS_PER_TASK + 1, n_threads)
    max_task_count = n_products // MIN_PRODUCTS_PER_TASK + 1
    batch_size = round_up(n_rows // min(balanced_task_count, max_task_count) + 1, TILE_WIDTH)
    return make_slices(n_rows, batch_size)


def apply_word_finder(
    find_words: WordFinder,
    X: NumericArray,
    products_per_row: int,
    n_jobs: int | None,
    progress: Progress = NO_PROGRESS,
) -> IntArray:
    """Return ``find_words(X)``, computed in batches on threads."""
    batches = make_search_batches(len(X), products_per_row, n_jobs)
    batch_results = map_threads(lambda rows: find_words(X[rows]), batches, n_jobs, progress)
    return np.concatenate(batch_results or [np.empty(0, np.int32)])


def find_nearest_words(
    X: NumericArray,
    codebook: NumericArray,
    n_jobs: int | None,
    progress: Progress = NO_PROGRESS,
    subspace: PruningSubspace | None = None,
) -> IntArray:
    """Return the int32 index of the nearest row of ``codebook`` for each row of ``X``.

    Both must be finite and have the same number of columns, and ``X`` must have a kernel dtype.
    """
    if len(X) < max(MIN_PRUNED_ROWS, len(codebook)):
        subspace = None
    find_words = make_word_finder(codebook, X.dtype, subspace)
    products_per_row = subspace["axes"].shape[0] * len(codebook) if subspace else codebook.size
    return apply_word_finder(find_words, X, products_per_row, n_jobs, progress)
