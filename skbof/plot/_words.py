"""Codebook visualization: a montage of the patches nearest to each visual word."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from skbof._core.checks import as_tuple, check_int
from skbof._core.composites import check_leading_steps
from skbof._core.parallel import make_slices
from skbof._core.samples import Samples
from skbof._core.types import Images
from skbof._images.batch import ImageBatch
from skbof._images.errors import remap_image_indices
from skbof.encoding import BoFEncoder
from skbof.plot._canvas import convert_to_grayscale, draw_image, normalize_min_max, read_rgb
from skbof.plot._patches import extract_patch
from skbof.sift import SIFTExtractor

# In pixels of the montage.
TILE_SIDE = 48
TILE_SPACING = 4
DEFAULT_WORD_COUNT = 8
IMAGE_BATCH_SIZE = 32
# A candidate patch. ``distance`` is from its descriptor to its word, and ``geometry`` is
# (x, y, side, angle).
PATCH_DTYPE = np.dtype(
    [("word_index", int), ("distance", float), ("image_index", int), ("geometry", float, 4)]
)


def plot_words(
    model: BaseEstimator,
    images: Images,
    words: ArrayLike | None = None,
    *,
    n_patches: int = 8,
    ax: Axes | None = None,
) -> Axes:
    """Draw visual words, each as a row of the image patches whose descriptors are nearest to it.

    A row is sorted by distance, and contains only patches that are assigned to its word, so a rare
    word may have fewer than ``n_patches``. Patches are normalized as for SIFT: at full contrast,
    grayscale unless the extractor has a ``color``, and rotated so that the orientation of a
    detected keypoint points to the right.

    Parameters
    ----------
    model : estimator
        A fitted pipeline that starts with a SIFTExtractor and a BoFEncoder.
    images : list or array
        The images to search for patches: arrays, PIL images or paths. They are read in batches.
    words : sequence of int, default=None
        Indices into the codebook. None selects the first eight.
    n_patches : int, default=8
        Number of patches in a row.
    ax : matplotlib.axes.Axes, default=None
        The target axes. None creates a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that contain the plot.

    Examples
    --------
    >>> from skimage import data
    >>> from sklearn.pipeline import make_pipeline
    >>> from skbof import BoFEncoder, SIFTExtractor
    >>> from skbof.plot import plot_words
    >>> images = [data.camera(), data.coins()]
    >>> model = make_pipeline(SIFTExtractor(), BoFEncoder(30, random_state=0)).fit(images)
    >>> ax = plot_words(model, images, [3, 14, 15])
    """
    extractor, encoder, *_ = check_leading_steps(model, SIFTExtractor, BoFEncoder)
    selected_words = _check_words(words, len(encoder._get_codebook()))
    check_int("n_patches", n_patches)
    samples = ImageBatch(images).items
    patches = _find_nearest_patches(extractor, encoder, samples, selected_words, n_patches)

    stride = TILE_SIDE + TILE_SPACING
    n_rows = len(selected_words)
    tiles = np.ones((n_rows, stride, n_patches, stride, 3), np.float32)
    ranks = _compute_ranks_within_words(patches)
    for image_index in np.unique(patches["image_index"]):
        pixels = read_rgb([samples[image_index]])
        if not extractor.color:
            pixels = convert_to_grayscale(pixels, 0, 1)
        image_mask = patches["image_index"] == image_index
        for patch, rank in zip(patches[image_mask], ranks[image_mask], strict=True):
            tile = normalize_min_max(extract_patch(pixels, patch["geometry"], TILE_SIDE))
            tiles[selected_words == patch["word_index"], :TILE_SIDE, rank, :TILE_SIDE] = tile
    montage = tiles.reshape(n_rows * stride, -1, 3)[:-TILE_SPACING, :-TILE_SPACING]
    ax = draw_image(montage, ax)
    row_centers = np.arange(n_rows) * stride + (TILE_SIDE - 1) / 2
    ax.set_yticks(row_centers, [f"word {word_index}" for word_index in selected_words])
    ax.tick_params(length=0)
    return ax


def _check_words(words: object, n_words: int) -> np.ndarray:
    if words is None:
        return np.arange(min(DEFAULT_WORD_COUNT, n_words))
    if not (word_indices := as_tuple(words)):
        raise ValueError(f"words must be a non-empty sequence of codebook indices, got {words!r}.")
    return np.array([check_int("Each of words", index, 0, n_words - 1) for index in word_indices])


def _find_nearest_patches(
    extractor: SIFTExtractor,
    encoder: BoFEncoder,
    images: Samples,
    selected_words: np.ndarray,
    n_patches: int,
) -> np.ndarray:
    """Return up to ``n_patches`` PATCH_DTYPE records for each word, sorted by word and distance."""
    codebook = encoder._get_codebook()
    patches = np.empty(0, PATCH_DTYPE)
    for batch in make_slices(len(images), IMAGE_BATCH_SIZE):
        image_indices = np.arange(batch.start, batch.stop)
        with remap_image_indices(image_indices):
            descriptor_sets = extractor.transform(images[batch])
        word_indices = np.concatenate(encoder.words(descriptor_sets))
        is_selected = np.isin(word_indices, selected_words)
        residuals = descriptor_sets.descriptors[is_selected] - codebook[word_indices[is_selected]]
        descriptor_counts = np.diff(descriptor_sets.offsets)

        candidates = np.empty(len(residuals), PATCH_DTYPE)
        candidates["word_index"] = word_indices[is_selected]
        candidates["distance"] = np.linalg.norm(residuals, axis=1)
        candidates["image_index"] = image_indices.repeat(descriptor_counts)[is_selected]
        candidates["geometry"] = extractor._get_patch_geometry(descriptor_sets)[is_selected]
        patches = np.concatenate([patches, candidates])
        order = np.lexsort([patches["distance"], patches["word_index"]])
        patches = patches.take(order)
        patches = patches[_compute_ranks_within_words(patches) < n_patches]
    return patches


def _compute_ranks_within_words(patches: np.ndarray) -> np.ndarray:
    """Return each record's 0-based rank within its word. ``patches`` must be sorted by word."""
    word_indices = patches["word_index"]
    return np.arange(len(patches)) - np.searchsorted(word_indices, word_indices)
