"""The feature map interface that pyramids, windows, scoring and negative mining depend on."""

import math
from typing import NamedTuple, Protocol

from skbof._core.types import Float32Array, ImageStack, Shape
from skbof.hog import HOG

type FeatureShape = tuple[int, int, int]  # (rows, columns, channels) of a window in a feature map.


class FeatureMap(Protocol):
    """Computes a feature vector at each position of a grid of cells."""

    @property
    def cell_shape(self) -> Shape:
        """Height and width of a cell, in pixels."""

    @property
    def block_shape(self) -> Shape:
        """Rows and columns of the cells that one feature vector describes."""

    @property
    def channel_count(self) -> int:
        """Length of a feature vector."""

    def compute_features(self, images: ImageStack) -> Float32Array:
        """Return the maps (n, rows, columns, channels), with a position for each complete block."""


class HOGFeatureMap(NamedTuple):
    """The feature map that has a normalised HOG block at each position."""

    hog: HOG

    @property
    def cell_shape(self) -> Shape:
        return self.hog.cell_shape

    @property
    def block_shape(self) -> Shape:
        return self.hog.block_shape

    @property
    def channel_count(self) -> int:
        return math.prod(self.hog.block_shape) * self.hog.orientations

    def compute_features(self, images: ImageStack) -> Float32Array:
        blocks = self.hog.compute_features(images)
        return blocks.reshape(*blocks.shape[:3], -1)
