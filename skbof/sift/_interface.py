"""Access to a `SIFTExtractor` beyond its public methods, for keypoint matching and retrieval.

`skbof.search` calls these functions, and no private member of the extractor.
"""

import copy
from collections.abc import Callable

import numpy as np

from skbof._core.types import Images, IntArray
from skbof._extractor import ImageChunk, ImageFeatures
from skbof._images.estimator import read_images
from skbof.sift.extractor import SIFTExtractor, estimate_scale_space_costs


def check_extractor_parameters(extractor: SIFTExtractor) -> None:
    """Raise if a descriptor parameter or a resizing parameter of ``extractor`` is invalid."""
    compute_working_shapes(extractor, np.ones((1, 2), np.intp))


def get_descriptor_length(extractor: SIFTExtractor) -> int:
    """Return the number of values in each descriptor of ``extractor``."""
    return extractor._descriptor_length


def compute_working_shapes(extractor: SIFTExtractor, image_shapes: IntArray) -> IntArray:
    """Return the shapes (n, 2) to which ``extractor`` resizes images of ``image_shapes``."""
    return extractor._compute_working_shapes(image_shapes)


def map_keypoint_features[Result](
    function: Callable[[ImageChunk, list[ImageFeatures]], list[Result]],
    extractor: SIFTExtractor,
    images: Images,
    n_jobs: int | None,
) -> list[Result]:
    """Detect and describe keypoints, and concatenate the lists ``function(chunk, features)``.

    ``features`` holds the keypoints (k, 4) and descriptors (k, d) of each image of ``chunk``.
    ``function`` runs on the worker thread, so it can use the pixels without a second decoding.
    There is no progress bar, and no warning for an image without keypoints.
    """

    def process_chunk(chunk: ImageChunk) -> list[Result]:
        return function(chunk, extractor._detect_and_describe(chunk))

    extractor = copy.copy(extractor)
    extractor.n_jobs = n_jobs
    extractor.verbose = False
    batch = read_images(extractor, images, reset=False)
    working_shapes = compute_working_shapes(extractor, batch.shapes)
    costs = estimate_scale_space_costs(working_shapes)
    return extractor._map_chunks(process_chunk, batch, working_shapes, costs)
