"""Spatial pyramids: the assignment of descriptors to pooling cells."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from skbof._core.checks import as_tuple, check_int, check_shape
from skbof._core.jit import as_readonly_contiguous
from skbof._core.types import Float64Array, IntArray, Shape
from skbof.descriptors import DescriptorSets


def check_has_keypoints(sets: DescriptorSets) -> None:
    """Raise ValueError if ``sets`` has descriptors, but no keypoints or no image shapes."""
    if len(sets.descriptors) and (sets.keypoints is None or sets.image_shapes is None):
        raise ValueError(
            "pyramid and position_weight require keypoints and image_shapes. Pass the output of "
            "SIFTExtractor, or DescriptorSets.from_arrays(descriptors, keypoints, image_shapes)."
        )


def compute_normalized_xy(
    sets: DescriptorSets, rows: slice | IntArray = slice(None)
) -> Float64Array:
    """Return keypoint coordinates (n, 2), from 0 at the top left to 1 at the bottom right."""
    check_has_keypoints(sets)
    if sets.keypoints is None or sets.image_shapes is None:
        return np.empty((0, 2))
    descriptor_counts = np.diff(sets.offsets)
    heights, widths = sets.image_shapes.T
    x = (sets.keypoints[rows, 0] + 0.5) / widths.repeat(descriptor_counts)[rows]
    y = (sets.keypoints[rows, 1] + 0.5) / heights.repeat(descriptor_counts)[rows]
    return np.stack([x, y]).T


def _check_grid(grid: object) -> Shape:
    """Return the (n_rows, n_columns) of one pyramid level, given as a pair or as one integer."""
    if as_tuple(grid):
        return check_shape("pyramid[level]", grid)
    size = check_int("pyramid[level]", grid)
    return size, size


class SpatialPyramid:
    """The grids of a ``pyramid`` parameter. Cells are indexed by level, row and column.

    The cell boundaries of all levels partition the image into *subcells*. A subcell lies in exactly
    one cell per level, so sums can be accumulated per subcell and then pooled into the cells.
    """

    def __init__(self, pyramid: object) -> None:
        levels = (1,) if pyramid is None else as_tuple(pyramid)
        if not levels:
            raise ValueError(
                "pyramid must be None or a tuple of grids, such as (1, 2, 4) or (1, (3, 1)), "
                f"got {pyramid!r}."
            )
        self.grids = [_check_grid(grid) for grid in levels]
        self.cells_per_level = [n_rows * n_columns for n_rows, n_columns in self.grids]
        self.n_cells = sum(self.cells_per_level)

    @functools.cached_property
    def _subcell_edges(self) -> list[Float64Array]:
        """The normalized subcell boundaries along y and along x, including 0 and 1."""
        return [
            np.unique(np.concatenate([np.arange(size + 1) / size for size in grid_sizes]))
            for grid_sizes in zip(*self.grids, strict=True)
        ]

    @functools.cached_property
    def subcell_to_cells(self) -> IntArray:
        """The cell index of each subcell at each level: int32 (n_subcells, n_levels)."""
        center_y, center_x = ((edges[1:] + edges[:-1]) / 2 for edges in self._subcell_edges)
        level_offsets = np.cumsum([0, *self.cells_per_level[:-1]])
        cell_indices = []
        for offset, (n_rows, n_columns) in zip(level_offsets, self.grids, strict=True):
            rows = (center_y * n_rows).astype(int)
            columns = (center_x * n_columns).astype(int)
            cell_indices.append(offset + np.add.outer(rows * n_columns, columns).ravel())
        return as_readonly_contiguous(np.transpose(cell_indices), np.int32)

    def assign_subcells(self, sets: DescriptorSets, xy: Float64Array | None = None) -> IntArray:
        """Return the subcell index of each descriptor: int32 (n,).

        ``xy`` is the result of `compute_normalized_xy`, if the caller already has it.
        """
        subcell_indices = np.zeros(len(sets.descriptors), np.int32)
        if self.n_cells > 1:
            xy = compute_normalized_xy(sets) if xy is None else xy
            for edges, coordinates in zip(self._subcell_edges, xy.T[::-1], strict=True):
                subcell_indices *= len(edges) - 1
                for edge in edges[1:-1]:
                    subcell_indices += coordinates >= edge
        return subcell_indices

    def assign_cells(self, sets: DescriptorSets) -> IntArray:
        """Return the cell index of each descriptor at each level: int32 (n, n_levels)."""
        if self.n_cells == 1:
            return np.zeros((len(sets.descriptors), 1), np.int32)
        return self.subcell_to_cells.take(self.assign_subcells(sets), axis=0)

    def compute_level_weights(self) -> Float64Array:
        """Return the weight of each level in the pyramid match kernel.

        The finest level has weight 1/2, the next 1/4 and so on, and the coarsest has the remainder:
        equation 3 of Lazebnik, Schmid and Ponce (2006).
        """
        ranks = np.argsort(np.argsort(self.cells_per_level, kind="stable"))
        return 0.5 ** (len(ranks) - np.maximum(ranks, 1))

    def iter_cell_names(self) -> Iterator[str]:
        """Yield the feature name prefix of each cell, which is empty if there is only one cell."""
        for level, (n_rows, n_columns) in enumerate(self.grids):
            for row, column in itertools.product(range(n_rows), range(n_columns)):
                yield f"level{level}_cell{row}_{column}_" if self.n_cells > 1 else ""
