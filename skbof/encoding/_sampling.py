"""Stratified subsampling of the training descriptors."""

import numpy as np
from numpy.random import RandomState

from skbof._core.types import IntArray


def _allocate_quotas(counts: IntArray, n_samples: int, random_state: RandomState) -> IntArray:
    """Divide ``n_samples`` among images with ``counts`` descriptors, by max-min fair allocation."""
    # Find the largest cap for which `minimum(counts, cap).sum() <= n_samples`.
    sorted_counts = np.sort(counts)
    preceding_totals = np.cumsum(sorted_counts) - sorted_counts
    remaining_image_counts = np.arange(len(counts), 0, -1)
    cap = ((n_samples - preceding_totals) // remaining_image_counts).max()
    quotas = np.minimum(counts, cap)
    capped_images = random_state.permutation(np.flatnonzero(counts > cap))
    quotas[capped_images[: n_samples - quotas.sum()]] += 1
    return quotas


def sample_descriptor_indices(
    offsets: IntArray, max_samples: int, random_state: RandomState
) -> IntArray:
    """Return up to ``max_samples`` distinct descriptor indices, shuffled and stratified by image.

    Image ``i`` has the descriptors ``offsets[i]:offsets[i + 1]``. The sample counts of the images
    differ by at most one, except for images whose descriptors are all sampled.
    """
    if offsets[-1] <= max_samples:
        return random_state.permutation(offsets[-1])
    counts = np.diff(offsets)
    quotas = _allocate_quotas(counts, max_samples, random_state)
    # Split each image's descriptors into `quota` contiguous strata, and draw one from each.
    image_indices = np.repeat(np.arange(len(counts)), quotas)
    quota_offsets = np.cumsum(quotas) - quotas
    stratum_indices = np.arange(max_samples) - quota_offsets[image_indices]
    starts = stratum_indices * counts[image_indices] // quotas[image_indices]
    stops = (stratum_indices + 1) * counts[image_indices] // quotas[image_indices]
    indices = offsets[image_indices] + random_state.randint(starts, stops, dtype=np.int64)
    return random_state.permutation(indices)
