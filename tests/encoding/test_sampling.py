import numpy as np
import pytest

from skbof.encoding._sampling import sample_descriptor_indices


@pytest.mark.parametrize("seed", range(20))
def test_sample_descriptor_indices_balances_images(seed):
    random_state = np.random.RandomState(seed)
    counts = random_state.choice([0, 1, 5, 40, 3000], 30)
    offsets = np.cumsum([0, *counts])
    max_samples = random_state.choice([7, 100, 2000, 10**6])
    indices = sample_descriptor_indices(offsets, max_samples, random_state)
    assert len(set(indices)) == len(indices) == min(max_samples, counts.sum())
    image_indices = offsets.searchsorted(indices, "right") - 1
    sample_counts = np.bincount(image_indices, minlength=30)
    assert ((sample_counts == counts) | (sample_counts >= sample_counts.max() - 1)).all()
