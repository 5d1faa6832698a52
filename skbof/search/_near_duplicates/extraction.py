"""The decoding pass, which gives each image's keypoints, thumbnail and optional statistics."""

from collections.abc import Callable

import numpy as np

from skbof._core.samples import Samples
from skbof._extractor import ImageChunk, ImageFeatures
from skbof._images.errors import ImageError
from skbof.search._features import Features
from skbof.search._near_duplicates.thumbnails import make_thumbnails
from skbof.sift import SIFTExtractor, get_descriptor_length, map_keypoint_features


def extract_with_thumbnails(
    images: Samples,
    extractor: SIFTExtractor,
    n_jobs: int | None,
    inspect: Callable[[ImageChunk], object] = lambda chunk: None,
) -> list[Features]:
    """Return the features of each image, with ``(thumbnail, inspect(chunk))`` as their metadata."""

    def attach_metadata(chunk: ImageChunk, features: list[ImageFeatures]) -> list[Features]:
        inspection = inspect(chunk)
        thumbnails = make_thumbnails(chunk)
        return [
            Features(descriptors, keypoints, chunk.original_shape, (thumbnail, inspection))
            for (keypoints, descriptors), thumbnail in zip(features, thumbnails, strict=True)
        ]

    return map_keypoint_features(attach_metadata, extractor, images, n_jobs)


def extract_with_errors(
    images: Samples,
    extractor: SIFTExtractor,
    n_jobs: int | None,
    inspect: Callable[[ImageChunk], object],
) -> list[Features]:
    """Apply `extract_with_thumbnails` to one image at a time.

    An invalid image has no keypoints, and its metadata is ``(None, error)``.
    """
    if isinstance(images, list):  # In an object array, no item is mistaken for a flattened image.
        images = np.fromiter(images, object, len(images))
    features = []
    for i in range(len(images)):
        try:
            features += extract_with_thumbnails(images[i : i + 1], extractor, n_jobs, inspect)
        except ImageError as error:
            descriptors = np.empty((0, get_descriptor_length(extractor)), np.uint8)
            # A new error, because the traceback of this one would keep the pixels in memory.
            metadata = None, ImageError(error.message)
            features.append(Features(descriptors, np.empty((0, 4), np.float32), (1, 1), metadata))
    return features
