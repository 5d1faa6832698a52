import pytest
from drawings import make_shape_dataset

from skbof import ObjectDetector


@pytest.fixture(scope="session")
def shape_detector():
    """A detector of drawn shapes, which tests must not modify."""
    return ObjectDetector(random_state=0, n_jobs=1).fit(*make_shape_dataset(0, 16))
