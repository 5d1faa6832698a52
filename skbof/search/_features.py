"""Per-image keypoint and descriptor extraction, for matching and retrieval."""

import copy
from typing import Any, NamedTuple

import numpy as np

from skbof._core.samples import Samples
from skbof._core.types import Float32Array, Shape, UInt8Array
from skbof._images.channels import COLOR
from skbof._images.errors import remap_image_indices
from skbof.sift import SIFTExtractor, make_flip_permutations

# 1/8 of the standard threshold, so that `max_keypoints` is the effective limit, also for
# low-contrast images.
LOW_CONTRAST_THRESHOLD = 0.005


class Features(NamedTuple):
    """The descriptors (k, d), keypoints (k, 4) and shape of one image."""

    descriptors: UInt8Array
    keypoints: Float32Array
    shape: Shape
    metadata: Any = None  # Other results of the same decoding pass.


def make_keypoint_extractor(
    max_size: int, max_keypoints: int, contrast_threshold: float = LOW_CONTRAST_THRESHOLD
) -> SIFTExtractor:
    """Return a RootSIFT extractor for the ``max_keypoints`` strongest keypoints."""
    extractor = SIFTExtractor(
        sampling="keypoints",
        root=True,
        max_keypoints=max_keypoints,
        contrast_threshold=contrast_threshold,
        max_size=max_size,
    )
    return check_extractor(extractor)


def check_extractor(extractor: object) -> SIFTExtractor:
    """Validate ``extractor``, and return a copy that accepts only grayscale and RGB images.

    Dense sampling would produce false matches.
    """
    if not isinstance(extractor, SIFTExtractor) or extractor.sampling != "keypoints":
        raise ValueError(
            f"extractor must be a SIFTExtractor(sampling='keypoints'), got {extractor!r}."
        )
    extractor = copy.copy(extractor)
    extractor.n_channels_ = COLOR
    return extractor


def extract_features(
    images: Samples, extractor: SIFTExtractor, n_jobs: int | None
) -> list[Features]:
    """Return the features of each image. An image without keypoints is valid, and never matches."""
    extractor = copy.copy(extractor)
    extractor.n_jobs = n_jobs
    extractor.verbose = False
    with remap_image_indices(range(len(images))):
        descriptor_sets = extractor.transform(images)
    assert descriptor_sets.image_shapes is not None
    return [
        Features(descriptor_sets[i], descriptor_sets.keypoints_of(i), (height, width))
        for i, (height, width) in enumerate(descriptor_sets.image_shapes.tolist())
    ]


def flip_features(features: Features) -> Features:
    """Return the features of the horizontally flipped image, without extracting them again."""
    descriptors, keypoints, shape, _ = features
    _, permutation = make_flip_permutations(descriptors.shape[1], oriented=True)
    x, y, size, angle = keypoints.T
    flipped_keypoints = np.column_stack([shape[1] - 1 - x, y, size, (180 - angle) % 360])
    return Features(descriptors.take(permutation, axis=1), flipped_keypoints, shape)
