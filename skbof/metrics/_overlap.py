"""Kernels for bounding box overlap, and a spatial index that avoids comparing all pairs.

The index is a packed R-tree (Kamel and Faloutsos, 1993). Its leaves are the boxes, sorted by size
and location. The root is node 1, and node ``i`` has the children ``2 i`` and ``2 i + 1``. Each node
is a row ``(x0, y0, x1, y1, min area, max area)`` that bounds all the boxes in its subtree.
"""

import math
from typing import NamedTuple

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.types import BoolArray, Float64Array, IntArray

_CELL_BITS = 27  # Two cell indices and a size class are packed into one int64.
_ROUNDING_MARGIN = 1 + 1e-9  # Keeps rounding errors from pruning a box at the threshold.
# The columns of a node that follow its bounding box.
_MIN_AREA = 4
_MAX_AREA = 5


class RTree(NamedTuple):
    """A packed R-tree. Kernels take its fields as separate arguments."""

    nodes: Float64Array  # (2 × n_leaves, 6)
    box_indices: IntArray  # The index of the box at each leaf.


@inline
def _compute_area(boxes: Float64Array, i: int) -> float:
    return (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])


@inline
def _compute_intersection(first: Float64Array, i: int, second: Float64Array, j: int) -> float:
    width = min(first[i, 2], second[j, 2]) - max(first[i, 0], second[j, 0])
    height = min(first[i, 3], second[j, 3]) - max(first[i, 1], second[j, 1])
    return max(width, 0.0) * max(height, 0.0)


@inline
def _compute_overlap(
    first: Float64Array, i: int, second: Float64Array, j: int, use_min_area: bool
) -> float:
    """Return the IoU, or with ``use_min_area`` the intersection over the smaller area."""
    intersection = _compute_intersection(first, i, second, j)
    if intersection == 0:
        return 0.0
    first_area, second_area = _compute_area(first, i), _compute_area(second, j)
    if use_min_area:
        return intersection / min(first_area, second_area)
    return intersection / (first_area + second_area - intersection)


@kernel
def fill_iou(first: Float64Array, second: Float64Array, out: Float64Array) -> None:
    """Write the pairwise IoU of ``first`` (n, 4) and ``second`` (m, 4) to ``out`` (n, m)."""
    for i in range(len(first)):
        for j in range(len(second)):
            out[i, j] = _compute_overlap(first, i, second, j, False)


@kernel
def _fill_sort_keys(boxes: Float64Array, keys: IntArray) -> None:
    """Write ``keys`` (k,) that sort ``boxes`` (k, 4) by size, then along a Z-order curve."""
    for i in range(len(boxes)):
        longer_side = max(boxes[i, 2] - boxes[i, 0], boxes[i, 3] - boxes[i, 1], 2.0**-30)
        size_class = math.floor(math.log2(longer_side))
        cell_size = 2.0 ** (size_class - 2.0)
        column, row = int(boxes[i, 0] / cell_size), int(boxes[i, 1] / cell_size)
        key = size_class
        for bit in range(_CELL_BITS - 1, -1, -1):
            key = 4 * key + 2 * (row >> bit & 1) + (column >> bit & 1)
        keys[i] = key


@kernel
def _fill_nodes(boxes: Float64Array, box_indices: IntArray, nodes: Float64Array) -> None:
    """Build zero-initialized ``nodes`` bottom-up, from the leaves ``boxes[box_indices]``."""
    n_leaves = len(nodes) // 2
    for leaf in range(len(box_indices)):
        node = n_leaves + leaf
        for column in range(4):
            nodes[node, column] = boxes[box_indices[leaf], column]
        nodes[node, _MIN_AREA] = nodes[node, _MAX_AREA] = _compute_area(nodes, node)
    for node in range(n_leaves - 1, 0, -1):
        for low, high in (0, 2), (1, 3), (_MIN_AREA, _MAX_AREA):
            nodes[node, low] = min(nodes[2 * node, low], nodes[2 * node + 1, low])
            nodes[node, high] = max(nodes[2 * node, high], nodes[2 * node + 1, high])


def build_rtree(boxes: Float64Array) -> RTree:
    """Return the R-tree of validated ``boxes`` (k, 4)."""
    boxes = as_readonly_contiguous(boxes)
    keys = np.empty(len(boxes), np.int64)
    _fill_sort_keys(boxes, keys)
    box_indices = np.argsort(keys)
    nodes = np.zeros((2 << len(boxes).bit_length(), 6))  # Padding leaves have zero area.
    _fill_nodes(boxes, box_indices, nodes)
    return RTree(nodes, box_indices)


@inline
def _skip_subtree(node: int) -> int:
    """Return the node that follows the subtree of ``node`` in preorder, or 0 if there is none."""
    while node & 1:
        node >>= 1
    return node + 1 if node else 0


@inline
def _find_next_leaf(
    nodes: Float64Array,
    node: int,
    boxes: Float64Array,
    i: int,
    threshold: float,
    use_min_area: bool,
) -> int:
    """Return the first leaf from ``node`` on that may overlap ``boxes[i]`` by ``threshold``, or 0.

    A subtree is pruned if the upper bound of its overlap is zero or below ``threshold``.
    """
    area = _compute_area(boxes, i)
    while node:
        max_intersection = min(_compute_intersection(boxes, i, nodes, node), nodes[node, _MAX_AREA])
        min_area = nodes[node, _MIN_AREA]
        min_denominator = min(area, min_area) if use_min_area else max(area, min_area)
        if (
            max_intersection == 0
            or max_intersection * _ROUNDING_MARGIN < threshold * min_denominator
        ):
            node = _skip_subtree(node)
        elif 2 * node < len(nodes):
            node *= 2
        else:
            break
    return node


@kernel
def suppress_overlapping_boxes(
    nodes: Float64Array,
    box_indices: IntArray,
    boxes: Float64Array,
    start: int,
    stop: int,
    threshold: float,
    use_min_area: bool,
    keep_mask: BoolArray,
) -> None:
    """Run greedy non-maximum suppression for ``boxes[start:stop]``, updating ``keep_mask`` (k,).

    The tree indexes ``boxes`` (k, 4), which are sorted by descending score. Each kept box
    suppresses the later boxes that it overlaps by more than ``threshold``.
    """
    for i in range(start, stop):
        node = _find_next_leaf(nodes, 1 if keep_mask[i] else 0, boxes, i, threshold, use_min_area)
        while node:
            j = box_indices[node - len(nodes) // 2]
            if j > i and _compute_overlap(boxes, i, nodes, node, use_min_area) > threshold:
                keep_mask[j] = False
            node = _find_next_leaf(nodes, _skip_subtree(node), boxes, i, threshold, use_min_area)


@kernel
def fill_best_matches(
    nodes: Float64Array,
    box_indices: IntArray,
    tree_classes: IntArray,
    boxes: Float64Array,
    classes: IntArray,
    min_overlap: float,
    use_ioa: bool,
    matches: IntArray,
) -> None:
    """Write the index of the tree's box that each of ``boxes`` (k, 4) overlaps most to ``matches``.

    Only boxes of the same class match. The overlap is the IoU, or with ``use_ioa`` the intersection
    over the area of the query box. It must be positive and at least ``min_overlap``, or the index
    is -1. Ties go to the lowest index.
    """
    for i in range(len(boxes)):
        best_overlap = min_overlap
        best_index = -1
        node = _find_next_leaf(nodes, 1, boxes, i, best_overlap, use_ioa)
        while node:
            j = box_indices[node - len(nodes) // 2]
            if use_ioa:
                overlap = _compute_intersection(boxes, i, nodes, node) / _compute_area(boxes, i)
            else:
                overlap = _compute_overlap(boxes, i, nodes, node, False)
            wins_tie = overlap == best_overlap and not 0 <= best_index < j
            if tree_classes[j] == classes[i] and (overlap > best_overlap or wins_tie):
                best_overlap = overlap
                best_index = j
            node = _find_next_leaf(nodes, _skip_subtree(node), boxes, i, best_overlap, use_ioa)
        matches[i] = best_index


@kernel
def fill_overlapping_pairs(
    nodes: Float64Array,
    box_indices: IntArray,
    boxes: Float64Array,
    start: int,
    min_iou: float,
    out: Float64Array,
) -> tuple[int, int]:
    """Write ``(i, j, iou)`` to ``out`` (m, 3) for each tree box ``j`` with ``iou >= min_iou``.

    ``i`` iterates over ``boxes`` (k, 4) from ``start``, while ``out`` has capacity for the worst
    case. Return the next ``i`` and the number of rows written.
    """
    i, row_count = start, 0
    while i < len(boxes) and row_count + len(box_indices) <= len(out):
        node = _find_next_leaf(nodes, 1, boxes, i, min_iou, False)
        while node:
            iou = _compute_overlap(boxes, i, nodes, node, False)
            if iou >= min_iou:
                j = box_indices[node - len(nodes) // 2]
                out[row_count, 0], out[row_count, 1], out[row_count, 2] = i, j, iou
                row_count += 1
            node = _find_next_leaf(nodes, _skip_subtree(node), boxes, i, min_iou, False)
        i += 1
    return i, row_count
