"""The local maxima of a pyramid level's window scores, as boxes."""

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import LANES, count_trailing_zeros, load_clipped, pack_mask
from skbof._core.types import Float64Array, NumericArray
from skbof.detection._box_ops import ScoredBoxes
from skbof.detection._sliding_window.pyramid import PyramidLevel


@inline
def _is_local_maximum(scores: NumericArray, i: int, j: int) -> bool:
    """Compare a score with its 8 neighbours. Ties go to the first in row-major order."""
    for y in range(max(i - 1, 0), min(i + 2, scores.shape[0])):
        for x in range(max(j - 1, 0), min(j + 2, scores.shape[1])):
            is_earlier = y < i or (y == i and x < j)
            if scores[y, x] > scores[i, j] or (is_earlier and scores[y, x] == scores[i, j]):
                return False
    return True


@inline
def compute_maxima_bitmask(scores: NumericArray, i: int, start: int, threshold: float) -> int:
    """Return the bitmask of local maxima above ``threshold`` in ``scores[i, start:][:LANES]``."""
    values, last_lane = load_clipped(scores, (i, start)), scores.shape[1] - 1 - start
    bitmask = pack_mask(values > threshold) & ((2 << min(last_lane, LANES)) - 1)
    if bitmask:  # Vector comparisons exclude most lanes, which saves a branch for each.
        above = load_clipped(scores, (max(i - 1, 0), start))
        below = load_clipped(scores, (min(i + 1, len(scores) - 1), start))
        right = load_clipped(scores, (i, min(start + 1, start + last_lane)))
        right_is_greater = pack_mask(right > values) & ((1 << min(last_lane, LANES)) - 1)
        left_is_greater = pack_mask(values > right) << 1
        bitmask &= ~(pack_mask(max(above, below) > values) | right_is_greater | left_is_greater)
    unchecked = bitmask
    while unchecked:
        lane = count_trailing_zeros(unchecked)
        unchecked &= unchecked - 1
        if not _is_local_maximum(scores, i, start + lane):
            bitmask ^= 1 << lane
    return bitmask


@kernel
def _collect_maxima(
    scores: NumericArray,
    threshold: float,
    geometry: tuple[float, ...],
    boxes: Float64Array,
    box_scores: Float64Array,
) -> int:
    """Write the box and the score of each local maximum of ``scores``, and return their count."""
    origin_x, origin_y, stride_x, stride_y, height, width = geometry
    count = 0
    for i in range(scores.shape[0]):
        for start in range(0, scores.shape[1], LANES):
            bitmask = compute_maxima_bitmask(scores, i, start, threshold)
            while bitmask:
                j = start + count_trailing_zeros(bitmask)
                bitmask &= bitmask - 1
                center_x, center_y = origin_x + j * stride_x, origin_y + i * stride_y
                boxes[count, 0], boxes[count, 1] = center_x - width / 2, center_y - height / 2
                boxes[count, 2], boxes[count, 3] = center_x + width / 2, center_y + height / 2
                box_scores[count] = scores[i, j]
                count += 1
    return count


def find_local_maxima(level: PyramidLevel, scores: NumericArray, threshold: float) -> ScoredBoxes:
    """Return the windows whose entry in ``scores`` is a local maximum above ``threshold``."""
    row_count, column_count = scores.shape
    capacity = (row_count + 1) // 2 * ((column_count + 1) // 2)  # Maxima are never adjacent.
    boxes = np.empty((capacity, 4))
    box_scores = np.empty(capacity)
    geometry = *level.origin, *level.stride, *level.object_shape.tolist()
    count = _collect_maxima(
        as_readonly_contiguous(scores), float(threshold), geometry, boxes, box_scores
    )
    return ScoredBoxes(boxes[:count].copy(), box_scores[:count].copy())
