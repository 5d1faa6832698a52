import numpy as np
import pytest
from PIL import Image
from skimage import data

from skbof.search._features import Features

PHOTO_NAMES = "astronaut", "camera", "chelsea", "coffee", "coins", "rocket", "immunohistochemistry"


def downscale_image(pixels, max_size=300):
    image = Image.fromarray(pixels)
    image.thumbnail((max_size, max_size))
    return np.asarray(image)


@pytest.fixture(scope="session")
def stereo_pair():
    """Two photographs of one motorcycle, from different viewpoints."""
    return [downscale_image(pixels, 400) for pixels in data.stereo_motorcycle()[:2]]


@pytest.fixture(scope="session")
def photos():
    """Seven unrelated photographs, greyscale and RGB."""
    return [downscale_image(getattr(data, name)()) for name in PHOTO_NAMES]


@pytest.fixture(scope="session")
def queries(photos):
    """A cropped, rotated and downscaled version of each photograph."""
    crops = [Image.fromarray(photo[15:-15, 30:]).rotate(40, Image.BILINEAR) for photo in photos]
    return [downscale_image(np.asarray(crop), 220) for crop in crops]


@pytest.fixture(scope="session")
def photo_paths(photos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    paths = [str(directory / f"{name} é.png") for name in PHOTO_NAMES]
    for path, photo in zip(paths, photos, strict=True):
        Image.fromarray(photo).save(path)
    return paths


@pytest.fixture(scope="session")
def degenerate_images():
    """Three constant images without keypoints, and a 12×12 noise image."""
    noise = np.random.default_rng(0).integers(256, size=(12, 12), dtype=np.uint8)
    return [np.zeros((200, 300)), np.full((90, 90, 3), 255, np.uint8), np.ones((1, 1)), noise]


@pytest.fixture(scope="session")
def make_random_features():
    """A factory of random features, for an image of shape (300, 500)."""

    def make_features(rng, n_keypoints):
        keypoints = rng.uniform([0, 0, 2, 0], [499, 299, 60, 360], (n_keypoints, 4))
        descriptors = rng.integers(256, size=(n_keypoints, 128), dtype=np.uint8)
        return Features(descriptors, keypoints.astype(np.float32), (300, 500))

    return make_features
