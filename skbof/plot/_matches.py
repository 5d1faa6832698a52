"""Visualization of keypoint matches and image retrieval results."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Polygon, Rectangle
from sklearn.utils import Bunch

from skbof._core.checks import check_int
from skbof._core.samples import as_samples
from skbof._core.types import Float32Array, Float64Array, ImageLike, Images
from skbof._images.batch import make_single_image_batch
from skbof.plot._canvas import (
    BLUE,
    ORANGE,
    read_rgb,
)
from skbof.plot._tiles import (
    MAX_TILES,
    Tile,
    configure_axes,
    draw_tiles,
    format_default_caption,
    read_thumbnail,
)
from skbof.search import ImageIndex, Matches

IMAGE_SPACING = 0.03  # Between two matched images, as a fraction of the first image's width.


def plot_matches(
    first: ImageLike,
    second: ImageLike,
    matches: Matches,
    *,
    max_lines: int = 50,
    ax: Axes | None = None,
) -> Axes:
    """Draw the keypoint matches (inliers) between two images, as lines from one to the other.

    A blue outline shows the border of the first image, projected into the second.

    Parameters
    ----------
    first, second : array, PIL image or path
        The images that were matched. The second is scaled to the height of the first.
    matches : Matches
        The result of ``match_images(first, second)``.
    max_lines : int, default=50
        The maximum number of lines, subsampled uniformly. Every match has its two markers.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof.plot import plot_matches
    >>> from skbof import match_images
    >>> image = data.camera()
    >>> crop = image[100:300, 200:400]
    >>> ax = plot_matches(crop, image, match_images(crop, image))
    """
    if not isinstance(matches, Matches):
        raise TypeError(
            f"matches must be the result of match_images, got {type(matches).__name__}."
        )
    max_lines = check_int("max_lines", max_lines, 0)
    first_pixels = read_rgb(make_single_image_batch(first))
    second_pixels = read_rgb(make_single_image_batch(second))
    height, width = first_pixels.shape[:2]
    second_scale = height / len(second_pixels)
    second_left = width * (1 + IMAGE_SPACING) - 0.5
    second_right = second_left + second_scale * second_pixels.shape[1]

    def transform_second_points(points: Float64Array) -> Float64Array:
        """Map pixel coordinates of the second image to data coordinates."""
        return (points + 0.5) * second_scale + (second_left, -0.5)

    if ax is None:
        _, ax = plt.subplots(figsize=(10, 5), layout="constrained")
    ax.imshow(first_pixels, origin="upper")
    ax.imshow(second_pixels, origin="upper", extent=(second_left, second_right, height - 0.5, -0.5))
    segments = np.stack([matches.first, transform_second_points(matches.second)], axis=1)
    line_indices = np.linspace(0, len(matches) - 1, min(max_lines, len(matches))).astype(int)
    ax.add_collection(LineCollection(list(segments[line_indices]), colors=ORANGE, linewidths=0.7))
    ax.scatter(segments[..., 0], segments[..., 1], s=6, color=ORANGE, linewidths=0)
    if matches.matrix is not None:
        corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])
        projected = (corners - (0.5, 0.5, 0)) @ matches.matrix.T
        # If the homogeneous coordinates differ in sign, the vanishing line crosses the image.
        if abs(np.sign(projected[:, 2]).sum()) == len(corners):
            vertices = transform_second_points(projected[:, :2] / projected[:, 2:])
            outline = Polygon(vertices, fill=False)
            ax.add_patch(outline).set(edgecolor=BLUE, linewidth=2)
            second_width = second_right - second_left
            outline.set_clip_path(
                Rectangle((second_left, -0.5), second_width, height, transform=ax.transData)
            )
    ax.set_title(f"{len(matches)} matches" if matches else "no match")
    return configure_axes(ax, (-0.5, second_right), (height - 0.5, -0.5))


def plot_search_results(
    queries: Images | None,
    results: Bunch,
    collection: ImageIndex | Images,
    *,
    rows: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw image retrieval results, with one row for each query.

    Results that passed spatial verification have an orange border.

    Parameters
    ----------
    queries : list, array or None
        The queries that were passed to ``ImageIndex.search``.
    results : Bunch
        The result of that call.
    collection : ImageIndex, list or array
        The index, if it was built from paths. Otherwise the indexed images, in the order added.
    rows : list of int, default=None
        Indices of the queries to draw. None draws all. A figure is limited to 400 images.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof.plot import plot_search_results
    >>> from skbof import ImageIndex
    >>> images = [data.camera(), data.coins()]
    >>> queries = [data.coins()[50:250]]
    >>> results = ImageIndex(random_state=0).fit(images).search(queries, k=2)
    >>> ax = plot_search_results(queries, results, images)
    """
    if isinstance(collection, ImageIndex):
        collection = collection._resolve_paths()
    images = as_samples(collection)
    queries = images if queries is None else as_samples(queries)
    n_queries, k = results.indices.shape
    max_image_id = results.indices.max(initial=-1)
    if len(queries) != n_queries or max_image_id >= len(images):
        raise ValueError(
            f"results does not match queries and collection: it has {n_queries} rows and image "
            f"indices up to {max_image_id}, got {len(queries)} queries and {len(images)} images. "
            "Pass all queries and all indexed images, and select queries with rows."
        )
    rows = range(n_queries) if rows is None else rows
    query_indices = [check_int("Each of rows", row, 0, n_queries - 1) for row in rows]
    n_rows = len(query_indices)
    n_columns = k + 1
    if not 0 < n_rows * n_columns <= MAX_TILES:
        raise ValueError(
            f"A figure must have from 1 to {MAX_TILES} images, got {n_rows} rows of {n_columns}. "
            "Select queries, as in rows=range(5), or search with a smaller k."
        )

    tiles = []  # Read all images first, so that a read error leaves no partial figure.
    for row, query_index in enumerate(query_indices):
        pixels, name = _load_thumbnail(queries, query_index)
        tiles.append(Tile(row, 0, pixels, f"{name}\nquery"))
        image_ids = results.indices[query_index]
        for rank, image_id in enumerate(image_ids[image_ids >= 0]):
            pixels, name = _load_thumbnail(images, image_id)
            is_verified = results.verified[query_index, rank]
            suffix = ", verified" if is_verified else ""
            caption = f"{name}\n{results.scores[query_index, rank]:.2f}{suffix}"
            tiles.append(Tile(row, rank + 1, pixels, caption, has_border=is_verified))
    return draw_tiles(tiles, (n_rows, n_columns), ax)


def _load_thumbnail(images: Sequence[ImageLike | None], index: int) -> tuple[Float32Array, str]:
    """Return a thumbnail of ``images[index]``, and its truncated file name or else its index."""
    image = images[index]
    if image is None:
        raise ValueError(
            f"The index has no path for image {index}, which was removed or not added as a "
            "path. Pass the indexed images as collection."
        )
    return read_thumbnail(image, index), format_default_caption(image, index)
