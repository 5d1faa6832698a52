"""A grid of captioned images."""

import math
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from skbof._core.checks import check_int
from skbof._core.samples import as_samples
from skbof._core.types import Images
from skbof._images.batch import ImageBatch
from skbof.plot._tiles import MAX_TILES, Tile, draw_tiles, format_default_caption, read_thumbnail

MIN_DEFAULT_COLUMN_COUNT = 6


def plot_image_grid(
    images: Images,
    captions: Iterable[object] | None = None,
    *,
    n_columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw images as a grid of thumbnails, row by row, each above its caption.

    Parameters
    ----------
    images : list or array
        Up to 400 images of any sizes: arrays, PIL images or paths. One that is neither grayscale
        nor RGB is shown as the mean of its channels.
    captions : sequence of shape (n_images,), default=None
        The text or label of each image. Long lines are wrapped. None shows the file name, or the
        index of an image without one.
    n_columns : int, default=None
        Number of images in a row. None uses 6, or more to keep a large grid square.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof.plot import plot_image_grid
    >>> ax = plot_image_grid([data.camera(), data.coffee()], ["camera", "coffee"])
    """
    samples = as_samples(images)
    n_images = len(samples)
    if n_images > MAX_TILES:
        raise ValueError(
            f"A figure is limited to {MAX_TILES} images, got {n_images}. Pass a subset, such as "
            "images[:36]."
        )
    ImageBatch(samples, None)  # Rejects an empty batch, and a single image in place of a batch.
    if captions is None:
        captions = map(format_default_caption, samples, range(n_images), strict=True)
    elif isinstance(captions, str) or not np.iterable(captions):
        raise ValueError(f"captions must be a sequence with one entry per image, got {captions!r}.")
    texts = [str(caption) for caption in captions]
    if len(texts) != n_images:
        raise ValueError(f"Got {n_images} images, but {len(texts)} captions.")
    if n_columns is None:
        n_columns = max(MIN_DEFAULT_COLUMN_COUNT, math.ceil(math.sqrt(n_images)))
    n_columns = min(check_int("n_columns", n_columns), n_images)
    tiles = [
        Tile(*divmod(index, n_columns), read_thumbnail(samples[index], index), text)
        for index, text in enumerate(texts)
    ]
    return draw_tiles(tiles, (math.ceil(n_images / n_columns), n_columns), ax)
