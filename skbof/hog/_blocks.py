"""Block normalisation of HOG cells."""

import functools
from typing import NamedTuple

import numpy as np

from skbof._core.jit import allocate_aligned_buffers, as_readonly_contiguous, inline, kernel
from skbof._core.simd import (
    LANES,
    borrow,
    fma,
    full,
    load,
    load_clipped,
    prefetch,
    reduce_add,
    sqrt,
    store,
    store_clipped,
)
from skbof._core.types import Float32Array, IntArray

BLOCK_NORMS = (None, "L1", "L1-sqrt", "L2", "L2-Hys")
NONE, L1, L1_SQRT, L2, L2_HYS = range(len(BLOCK_NORMS))
EPSILON = 1e-5  # As in scikit-image.
# A block row is processed in segments of this length. Typical rows, of 18 or 27 entries, need one.
SEGMENT_LENGTH = 2 * LANES
CLIP_THRESHOLD = 0.2  # Of L2-Hys. Lowe (2004), section 6.1.


class _BlockSegments(NamedTuple):
    """The partition of a block into SIMD vectors."""

    source_offsets: IntArray  # (segments,): in the cell array, from the block's first entry.
    target_offsets: IntArray  # (segments,): in the flattened block.
    masks: Float32Array  # (segments, SEGMENT_LENGTH): 1 in valid lanes, 0 in padding lanes.


@functools.lru_cache(maxsize=256)
def _make_block_segments(n_rows: int, row_length: int, row_stride: int) -> _BlockSegments:
    rows, starts = np.mgrid[:n_rows, :row_length:SEGMENT_LENGTH].reshape(2, -1)
    masks = starts[:, None] + np.arange(SEGMENT_LENGTH) < row_length
    return _BlockSegments(
        source_offsets=as_readonly_contiguous(rows * row_stride + starts, np.int64),
        target_offsets=as_readonly_contiguous(rows * row_length + starts, np.int64),
        masks=as_readonly_contiguous(masks, np.float32),
    )


@inline
def _gather_block(
    cells: Float32Array,
    block_offset: int,
    source_offsets: IntArray,
    masks: Float32Array,
    squared: bool,
    batch: Float32Array,
    k: int,
) -> float:
    """Copy a block to ``batch[k]``, and return its sum, or its sum of squares if ``squared``."""
    sums = full(np.float32(0), SEGMENT_LENGTH)
    for segment in range(len(source_offsets)):
        offset = block_offset + source_offsets[segment]
        values = load_clipped(cells, (0, 0, 0, offset), SEGMENT_LENGTH)
        values *= load(masks, (segment, 0), SEGMENT_LENGTH)
        store(batch, (k, segment, 0), values)
        sums = fma(values, values, sums) if squared else sums + values
    return reduce_add(sums)


@inline
def _clip_block(batch: Float32Array, k: int, scale: float) -> float:
    """Scale and clip ``batch[k]`` in place, and return its sum of squares."""
    sums = full(np.float32(0), SEGMENT_LENGTH)
    for segment in range(batch.shape[1]):
        values = min(load(batch, (k, segment, 0), SEGMENT_LENGTH) * scale, CLIP_THRESHOLD)
        store(batch, (k, segment, 0), values)
        sums = fma(values, values, sums)
    return reduce_add(sums)


@inline
def _convert_sums_to_scales(buffer: Float32Array, norm: int) -> None:
    """Replace the block sums in ``buffer`` by the reciprocals of the block norms."""
    sums = load(buffer, 0)
    if norm == NONE:
        store(buffer, 0, full(np.float32(1)))
    else:
        store(buffer, 0, 1 / (sqrt(sums + EPSILON * EPSILON) if norm >= L2 else sums + EPSILON))


@kernel
def _normalize_blocks(
    cells: Float32Array,
    source_offsets: IntArray,
    target_offsets: IntArray,
    masks: Float32Array,
    norm: int,
    batch: Float32Array,
    scales: Float32Array,
    out: Float32Array,
) -> None:
    """The kernel of `normalize_blocks`. ``norm`` is an index into `BLOCK_NORMS`.

    ``batch`` (LANES, segments, SEGMENT_LENGTH) and ``scales`` (LANES,) are scratch buffers.
    """
    n_rows, n_columns, n_bins = cells.shape[1:]
    cells, batch, scales, out = borrow((cells, batch, scales, out))
    block_length = out.shape[3] * out.shape[4] * n_bins
    n_blocks = out.size // block_length
    image = i = j = 0
    # A batch has LANES blocks, so that one SIMD square root and one division serve all of them.
    for batch_start in range(0, n_blocks, LANES):
        count = min(LANES, n_blocks - batch_start)
        for k in range(count):
            offset = ((image * n_rows + i) * n_columns + j) * n_bins
            scales[k] = _gather_block(cells, offset, source_offsets, masks, norm >= L2, batch, k)
            # Fetch the cache lines of the output while the norms are computed.
            for target in range(0, block_length, LANES):
                prefetch(out, (0, 0, 0, 0, 0, (batch_start + k) * block_length + target))
            j += 1
            if j == out.shape[2]:
                image, i, j = (image, i + 1, 0) if i + 1 < out.shape[1] else (image + 1, 0, 0)
        _convert_sums_to_scales(scales, norm)
        if norm == L2_HYS:
            for k in range(count):
                scales[k] = _clip_block(batch, k, scales[k])
            _convert_sums_to_scales(scales, norm)
        # Padding lanes spill into the next segment of `out`, which is overwritten later.
        for k in range(count):
            for segment in range(batch.shape[1]):
                values = load(batch, (k, segment, 0), SEGMENT_LENGTH) * scales[k]
                target = (batch_start + k) * block_length + target_offsets[segment]
                store_clipped(
                    out, (0, 0, 0, 0, 0, target), sqrt(values) if norm == L1_SQRT else values
                )


def normalize_blocks(cells: Float32Array, norm: str | None, out: Float32Array) -> None:
    """Write the normalised blocks of ``cells`` (n, rows, columns, bins) to ``out``.

    ``out`` is (n, block rows, block columns, cell rows, cell columns, bins).
    """
    _, _, n_columns, n_bins = cells.shape
    block_height, block_width = out.shape[3:5]
    segments = _make_block_segments(block_height, block_width * n_bins, n_columns * n_bins)
    batch, scales = allocate_aligned_buffers(
        ((LANES, len(segments.masks), SEGMENT_LENGTH), "f4"), ((LANES,), "f4")
    )
    _normalize_blocks(cells, *segments, BLOCK_NORMS.index(norm), batch, scales, out)
