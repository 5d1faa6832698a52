import numpy as np
import pytest

from skbof.search._inverted_index.encoding import encode_features
from skbof.search._inverted_index.vocabulary import fit_vocabulary


@pytest.fixture(scope="session")
def features(make_random_features):
    rng = np.random.default_rng(0)
    return [make_random_features(rng, n_keypoints) for n_keypoints in (70, 1, 0, 33, 150)]


@pytest.fixture(scope="session")
def vocabulary(features):
    """A vocabulary of 20 words."""
    descriptors = np.concatenate([image.descriptors for image in features])
    return fit_vocabulary(descriptors, 20, np.random.RandomState(0), 1, False)


@pytest.fixture(scope="session")
def encoded_images(features, vocabulary):
    return encode_features(features, vocabulary, 1)
