"""Batch processing of images through joblib, on threads or on a Dask cluster."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import InputTags, get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import validate_data

from skbof._core.checks import check_output_size
from skbof._core.composites import get_terminal_step
from skbof._core.parallel import (
    disable_nested_threads,
    make_slices,
    resolve_thread_count,
    single_threaded_blas,
)
from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.samples import Samples, as_samples, take_samples, validate_feature_matrix
from skbof._core.types import Images, IntArray, NumericArray, SparseMatrix
from skbof._images.batch import ImageBatch
from skbof._images.errors import (
    annotate_image_errors,
    is_path,
    remap_image_indices,
    warn_empty_images,
)
from skbof._images.io.sources import check_file_exists

# The number of batches per worker in one dispatch, for a backend that cannot stream its results.
BATCHES_PER_WORKER = 16


def map_batches[Result](
    function: Callable[..., Result],
    items: Samples,
    batch_size: int,
    n_jobs: int | None,
    progress: Progress = NO_PROGRESS,
    **metadata: object,
) -> Iterator[Result]:
    """Yield ``function(batch, **metadata)`` for consecutive batches of ``items``, in order.

    ``function`` must be picklable, for process-based backends. Errors, and the single warning about
    images without descriptors, report indices into ``items``. A ``metadata`` value with one entry
    per item is sliced like ``items``.
    """
    batches = make_slices(len(items), batch_size)
    if not batches:
        return
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    if n_jobs is None:
        _, n_jobs = joblib.parallel.get_active_backend()
    n_workers = resolve_thread_count(n_jobs)
    # With a single batch, the parallelism comes from the threads of `function`.
    allow_nested_threads = len(batches) == 1 and n_workers > 1
    if len(batches) == 1:
        n_workers = 1
    elif not getattr(backend, "uses_threads", False):
        n_workers = -1 if n_jobs is None else n_jobs
    if backend.supports_return_generator:
        return_as = "generator"
        dispatch_size = len(batches)
    else:
        return_as = "list"
        dispatch_size = BATCHES_PER_WORKER * backend.effective_n_jobs(n_workers)
    parallel = Parallel(n_workers, prefer="threads", return_as=return_as)
    empty_image_indices: list[int] = []
    with progress.open_bar(len(items)) as advance:
        for dispatch in make_slices(len(batches), dispatch_size):
            results = parallel(
                delayed(_process_batch)(
                    function,
                    take_samples(items, rows),
                    slice_metadata(metadata, len(items), rows),
                    rows,
                    allow_nested_threads,
                )
                for rows in batches[dispatch]
            )
            for rows, (result, batch_empty_indices) in zip(batches[dispatch], results, strict=True):
                empty_image_indices += batch_empty_indices
                advance(rows.stop - rows.start)
                yield result
    warn_empty_images(empty_image_indices, items)


def get_input_tags(transformer: BaseEstimator) -> InputTags:
    """Return the input tags of a meta-estimator that passes batches to ``transformer``."""
    first_step = get_terminal_step(transformer, 0)
    tags = get_tags(first_step).input_tags if isinstance(first_step, BaseEstimator) else InputTags()
    return dataclasses.replace(tags, sparse=False)


def read_samples(
    estimator: BaseEstimator, transformer: BaseEstimator, X: Images, *, reset: bool
) -> Samples:
    """Validate ``X`` for ``estimator``, and return it as samples to slice for ``transformer``."""
    accepts_2d = get_input_tags(transformer).two_d_array
    if accepts_2d and hasattr(X, "columns"):  # A DataFrame's columns may contain paths.
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    if (
        rows := validate_feature_matrix(estimator, X, expected=accepts_2d, reset=reset)
    ) is not None:
        return rows
    samples = as_samples(X)
    if not len(samples):
        raise ValueError("Expected at least one image, but the batch is empty.")
    first_step = get_terminal_step(transformer, 0)
    if hasattr(first_step, "image_shape"):  # A custom transformer's strings may not be paths.
        check_files(samples)
        if isinstance(samples, np.ndarray):
            # Validate before slicing, so that an error reports the full shape.
            ImageBatch(samples, None)
    return samples


def check_files(items: Samples) -> None:
    """Raise `MissingImageError` for the first missing file, before any batch is processed."""
    for index, item in enumerate(items if isinstance(items, list) else []):
        if is_path(item):
            with annotate_image_errors(index, item):
                check_file_exists(item)


def stack_rows(blocks: Iterable[Any], n_rows: int) -> NumericArray | SparseMatrix:
    """Concatenate blocks of rows. Dense blocks are copied one at a time into the result."""
    dense_result = None
    sparse_blocks = []
    start = 0
    for block in blocks:
        if sparse.issparse(block):
            sparse_blocks.append(block)
            continue
        if dense_result is None:
            shape = (n_rows, *block.shape[1:])
            check_output_size(shape, block.itemsize, "Transform fewer samples per call.")
            dense_result = np.empty(shape, block.dtype)
        dense_result[start : start + len(block)] = block
        start += len(block)
    return sparse.vstack(sparse_blocks, "csr") if sparse_blocks else dense_result


def slice_metadata(
    metadata: dict[str, object], n_samples: int, rows: slice | IntArray
) -> dict[str, object]:
    """Select ``rows`` of each value of length ``n_samples``, as cross-validation does."""

    def is_per_sample(value: object) -> bool:
        if isinstance(value, list | tuple):
            return len(value) == n_samples
        return getattr(value, "shape", ())[:1] == (n_samples,)

    return {
        name: take_samples(value, rows) if is_per_sample(value) else value
        for name, value in metadata.items()
    }


# Not generic, because scikit-learn's `delayed` cannot pickle type parameters.
def _process_batch(
    function: Callable[..., Any],
    batch: Samples,
    metadata: dict[str, object],
    rows: slice,
    allow_nested_threads: bool,
) -> tuple[Any, list[int]]:
    """Return the result for ``batch``, and the indices of its images without descriptors."""
    with contextlib.ExitStack() as contexts:
        if not allow_nested_threads:
            contexts.enter_context(disable_nested_threads())
            contexts.enter_context(single_threaded_blas)
        with remap_image_indices(range(rows.start, rows.stop)) as empty_image_indices:
            result = function(batch, **metadata)
    return result, empty_image_indices
