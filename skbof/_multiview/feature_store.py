"""The training features, quantized to int8 and stored in memory or in a temporary file.

Each view of each image has its own scale. The quantization error is a few percent of a typical
value, and averages out over the thousands of terms of a dot product.
"""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skbof._core.jit import as_readonly_contiguous
from skbof._core.parallel import make_slices, map_threads, single_threaded_blas
from skbof._core.quantized_gram import compute_quantized_gram
from skbof._core.types import Float32Array, Float64Array, IntArray, NumericArray

MAX_MEMORY_BYTES = 2**30  # A larger store uses a temporary file.
READ_BATCH_SIZE = 256  # Rows per read, in a pass over a store.
GRAM_CHUNK_COLUMNS = 8192  # Dequantized at a time, for a Gram matrix.
PRODUCT_CHUNK_VALUES = 2**17  # Dequantized at a time, for a matrix product. They fit in cache.
MIN_PRODUCT_CHUNK_COLUMNS = 64
TASKS_PER_PRODUCT = 16  # Fixed, so that the summation order does not depend on n_jobs.
# From this many features in a view, the error of `compute_quantized_gram` is negligible.
MIN_QUANTIZED_GRAM_FEATURES = 2048
# A sum of this many products of two codes is below 2**24, and so is exact in float32.
EXACT_CHUNK_COLUMNS = 1024


class _Chunk(NamedTuple):
    """A range of columns within one view."""

    view_index: int
    columns: slice


class QuantizedBatch(NamedTuple):
    """The quantized features ``X`` of a batch of images."""

    codes: NDArray[np.int8]  # (n_samples, n_features)
    scales: Float32Array  # (n_samples, n_views)
    view_slices: list[slice]  # The columns of each view.

    def _make_chunks(self, max_width: int, view_indices: Iterable[int]) -> list[_Chunk]:
        chunks = []
        for view_index in view_indices:
            columns = self.view_slices[view_index]
            for start in range(columns.start, columns.stop, max_width):
                stop = min(start + max_width, columns.stop)
                chunks.append(_Chunk(view_index, slice(start, stop)))
        return chunks

    def compute_gram(self, view_indices: Iterable[int]) -> Float32Array:
        """Return the sum of the Gram matrices of these views, (n_samples, n_samples)."""
        gram = np.zeros((len(self.codes),) * 2, np.float32)
        for view_index, columns in self._make_chunks(GRAM_CHUNK_COLUMNS, view_indices):
            values = self.codes[:, columns] * self.scales[:, [view_index]]
            gram += values @ values.T
        return gram

    def approximate_gram(self, view_index: int, n_jobs: int | None) -> Float32Array:
        """Return one view's Gram matrix, in faster 8-bit arithmetic if it has enough features."""
        codes = self.codes[:, self.view_slices[view_index]]
        if codes.shape[1] < MIN_QUANTIZED_GRAM_FEATURES:
            return self.compute_gram([view_index])
        gram, gram_scale = compute_quantized_gram(as_readonly_contiguous(codes), n_jobs)
        scales = self.scales[:, view_index]
        entry_scales: Float32Array = np.outer(scales * np.float32(gram_scale), scales)
        return np.multiply(gram[:, : len(codes)], entry_scales, out=entry_scales)

    def compute_dot_products(self, other: QuantizedBatch) -> Float64Array:
        """Return ``X @ other.T``. BLAS sums only integers, so no row depends on the others."""
        products = np.zeros((len(self.codes), len(other.codes)))
        chunks = self._make_chunks(EXACT_CHUNK_COLUMNS, range(len(self.view_slices)))
        for view_index, columns in chunks:
            codes = self.codes[:, columns].astype(np.float32)
            code_products = codes @ other.codes[:, columns].astype(np.float32).T
            scales = self.scales[:, [view_index]].astype(np.float64) * other.scales[:, view_index]
            products += code_products * scales
        return products

    def _make_product_tasks(self) -> list[list[_Chunk]]:
        max_width = max(PRODUCT_CHUNK_VALUES // len(self.codes), MIN_PRODUCT_CHUNK_COLUMNS)
        chunks = self._make_chunks(max_width, range(len(self.view_slices)))
        chunks_per_task = -(-len(chunks) // TASKS_PER_PRODUCT)
        return [chunks[task] for task in make_slices(len(chunks), chunks_per_task)]

    def compute_product(self, matrix: Float32Array, n_jobs: int | None) -> Float64Array:
        """Return ``X @ matrix``, for a ``matrix`` of shape (n_features, k)."""

        def multiply_chunks(chunks: list[_Chunk]) -> Float32Array:
            products = (
                self.codes[:, columns].astype(np.float32)
                @ matrix[columns]
                * self.scales[:, [view_index]]
                for view_index, columns in chunks
            )
            return np.asarray(sum(products))

        partial_sums = map_threads(multiply_chunks, self._make_product_tasks(), n_jobs)
        return np.sum(partial_sums, axis=0, dtype=np.float64)

    def add_transposed_product(
        self, matrix: NumericArray, out: Float32Array, n_jobs: int | None
    ) -> None:
        """Add ``X.T @ matrix`` to ``out``, for a ``matrix`` of shape (n_samples, k)."""
        scaled_by_view = (self.scales.T[..., None] * matrix).astype(np.float32)

        def multiply_chunks(chunks: list[_Chunk]) -> None:
            for view_index, columns in chunks:
                codes = self.codes[:, columns]
                out[columns] += codes.astype(np.float32).T @ scaled_by_view[view_index]

        map_threads(multiply_chunks, self._make_product_tasks(), n_jobs)


def make_view_slices(view_widths: Iterable[int]) -> list[slice]:
    """Return the columns of each view in the concatenated features."""
    boundaries = itertools.accumulate(view_widths, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(boundaries)]


def compute_view_norms(features: NumericArray, view_slices: list[slice]) -> Float64Array:
    """Return the L2 norm of each view of each row of ``features``, (n_samples, n_views)."""
    rows = (row.astype(np.float32, copy=False) for row in features)
    norms = [[np.linalg.norm(row[columns]) for columns in view_slices] for row in rows]
    return np.array(norms, np.float64)


def quantize_features(features: Float32Array, view_slices: list[slice]) -> QuantizedBatch:
    """Quantize ``features``, (n_samples, n_features), to int8. The input is overwritten."""
    scales = np.empty((len(features), len(view_slices)), np.float32)
    for view_index, columns in enumerate(view_slices):
        values = features[:, columns]
        max_magnitudes = np.maximum(values.max(axis=1), -values.min(axis=1))
        scales[:, view_index] = np.maximum(max_magnitudes / 127, np.finfo(np.float32).tiny)
        values /= scales[:, [view_index]]
    return QuantizedBatch(np.rint(features, out=features).astype(np.int8), scales, view_slices)


class QuantizedFeatureStore:
    """A feature matrix of ``n_rows`` rows. `read_rows` multiplies the views by ``view_scales``."""

    def __init__(
        self, n_rows: int, view_slices: list[slice], file: io.BufferedIOBase | None
    ) -> None:
        self.view_slices = view_slices
        self.n_features = view_slices[-1].stop
        self.view_scales = np.ones(len(view_slices), np.float32)
        self._file = file
        self._codes = np.empty((0 if file else n_rows, self.n_features), np.int8)
        self._scales = np.empty((n_rows, len(view_slices)), np.float32)

    def __len__(self) -> int:
        return len(self._scales)

    @property
    def in_memory(self) -> bool:
        """Whether the codes are in memory, so that all rows can be read as one batch."""
        return self._file is None

    def iterate_batches(self) -> Iterator[QuantizedBatch]:
        """Yield all rows in order, in batches of bounded size."""
        return map(self.read_rows, make_slices(len(self), READ_BATCH_SIZE))

    def compute_view_norms(self) -> Float64Array:
        """Return the L2 norm of each view of each row, (n_rows, n_views)."""
        with single_threaded_blas:
            batches = self.iterate_batches()
            return np.vstack(
                [compute_view_norms(codes, slices) * scales for codes, scales, slices in batches]
            )

    def write_rows(self, rows: IntArray, batch: QuantizedBatch) -> None:
        """Set the features of ``rows`` to ``batch``."""
        self._scales[rows] = batch.scales
        if self._file is None:
            self._codes[rows] = batch.codes
            return
        for row, codes in zip(rows.tolist(), batch.codes, strict=True):
            self._file.seek(row * self.n_features)
            self._file.write(codes.data)

    def read_rows(self, rows: IntArray | slice) -> QuantizedBatch:
        """Return the features of ``rows``."""
        scales = self._scales[rows] * self.view_scales
        if self._file is None:
            return QuantizedBatch(self._codes[rows], scales, self.view_slices)
        # A memory map would add the whole file to the resident set size of the process.
        codes = np.empty((len(scales), self.n_features), np.int8)
        for row, out in zip(np.arange(len(self))[rows].tolist(), codes, strict=True):
            self._file.seek(row * self.n_features)
            self._file.readinto(out)
        return QuantizedBatch(codes, scales, self.view_slices)


@contextlib.contextmanager
def open_feature_store(n_rows: int, view_slices: list[slice]) -> Iterator[QuantizedFeatureStore]:
    """Yield an uninitialized store of ``n_rows`` rows.

    Its temporary file, if any, is anonymous, so it is deleted even if the process is killed.
    """
    needs_file = n_rows * view_slices[-1].stop > MAX_MEMORY_BYTES
    with tempfile.TemporaryFile() if needs_file else contextlib.nullcontext() as file:
        yield QuantizedFeatureStore(n_rows, view_slices, file)
