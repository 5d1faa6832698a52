"""Thumbnails, and their layout as a grid of captioned tiles."""

import os
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from skbof._core.types import Float32Array, ImageLike, Shape
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof._images.errors import is_path, remap_image_indices
from skbof.plot._canvas import (
    ORANGE,
    PLAIN_TEXT_OPTIONS,
    compute_downscaled_shape,
    escape_surrogates,
    read_background,
    read_rgb,
)

MAX_THUMBNAIL_SIDE = 256  # In pixels.
TILE_WIDTH_INCHES = 1.8
# Fractions of the tile width.
TILE_IMAGE_SIDE = 0.92
CAPTION_LINE_HEIGHT = 0.1
MAX_LINE_LENGTH = 22
MAX_TILES = 400


class Tile(NamedTuple):
    """One captioned thumbnail in a grid."""

    row: int
    column: int
    pixels: Float32Array
    caption: str
    has_border: bool = False


def read_thumbnail(image: ImageLike, index: int) -> Float32Array:
    """Return ``image`` as downscaled RGB in [0, 1]. An error reports it as image ``index``.

    An image that is neither grayscale nor RGB is rendered as the mean of its channels.
    """
    with remap_image_indices([index]):
        batch = ImageBatch([image], "auto")
        shape = compute_downscaled_shape(batch.shapes[0].tolist(), MAX_THUMBNAIL_SIDE)
        if batch.n_channels != COLOR:
            return read_background([image], 0, 1, shape)
        return read_rgb([image], shape, stretch=False).clip(0, 1)


def wrap_text(text: str) -> str:
    """Wrap each line of ``text`` to the width of a tile."""
    lines = escape_surrogates(text).splitlines()
    return "\n".join(textwrap.fill(line, MAX_LINE_LENGTH) for line in lines)


def format_default_caption(image: ImageLike, index: int) -> str:
    """Return the file name of ``image``, truncated to one line, or else its index."""
    name = os.path.basename(os.fsdecode(image)) if is_path(image) else f"image {index}"
    name = escape_surrogates(name)
    return name if len(name) <= MAX_LINE_LENGTH else f"…{name[1 - MAX_LINE_LENGTH :]}"


def draw_tiles(tiles: Sequence[Tile], grid_shape: Shape, ax: Axes | None) -> Axes:
    """Draw ``tiles`` on ``ax``, or in a new figure. A tile is one data unit wide."""
    n_rows, n_columns = grid_shape
    captions = [wrap_text(tile.caption) for tile in tiles]
    max_line_count = max(len(caption.splitlines()) for caption in captions)
    row_height = 1 + CAPTION_LINE_HEIGHT * (max_line_count + 1 if max_line_count else 0)
    if ax is None:
        figure_size = TILE_WIDTH_INCHES * n_columns, TILE_WIDTH_INCHES * n_rows * row_height
        _, ax = plt.subplots(figsize=figure_size, layout="constrained")
    for tile, caption in zip(tiles, captions, strict=True):
        center = tile.column + 0.5
        bottom = tile.row * row_height + 1
        height, width = fit_into_square(tile.pixels, TILE_IMAGE_SIDE)
        left = center - width / 2
        ax.imshow(tile.pixels, origin="upper", extent=(left, left + width, bottom, bottom - height))
        if tile.has_border:
            border = Rectangle((left, bottom - height), width, height, fill=False)
            ax.add_patch(border).set(edgecolor=ORANGE, linewidth=3)
        caption_xy = center, bottom + CAPTION_LINE_HEIGHT / 2
        ax.text(*caption_xy, caption, ha="center", va="top", fontsize="small", **PLAIN_TEXT_OPTIONS)
    return configure_axes(ax, (0, n_columns), (n_rows * row_height, 0))


def fit_into_square(pixels: np.ndarray, side: float) -> np.ndarray:
    """Return the (height, width) with the aspect ratio of ``pixels`` and a longer ``side``."""
    return side * np.array(pixels.shape[:2]) / max(pixels.shape[:2])


def configure_axes(ax: Axes, x_limits: tuple[float, float], y_limits: tuple[float, float]) -> Axes:
    """Set the limits and an equal aspect ratio, and remove the ticks and the frame."""
    ax.set(xlim=x_limits, ylim=y_limits, xticks=[], yticks=[], frame_on=False, aspect="equal")
    return ax
