"""Images that are neither grayscale nor RGB, in every estimator and plot that takes images."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import hog
from sklearn.base import clone

import skbof
from skbof import ColorPatchExtractor, HOGTransformer, SIFTExtractor
from skbof._images.outliers import clip_outlier_pixels
from skbof.datasets import check_images, read_image

TRANSFORMERS = [
    HOGTransformer(),
    HOGTransformer(resize=(32, 32), interpolate=True),
    SIFTExtractor(),
    SIFTExtractor(color="chroma", max_size=64),
    SIFTExtractor(sampling="keypoints", color="opponent"),
    ColorPatchExtractor(),
]


@pytest.fixture
def make_bands(photo):
    """Return a function that makes a uint16 image with distinct channels."""

    def make_bands(n_channels):
        planes = [np.roll(photo[..., i % 3], 7 * i, i % 2) for i in range(n_channels)]
        return np.dstack(planes) * np.uint16(16)

    return make_bands


def compute_features(transformer, image):
    return np.ravel(transformer.transform([image])[0])


@pytest.mark.kernels
@pytest.mark.parametrize("n_channels", [2, 4, 13])
def test_hog_matches_scikit_image(make_bands, n_channels):
    image = make_bands(n_channels)
    image = image + np.random.default_rng(0).random(image.shape, "f4")  # The noise breaks ties.
    actual = HOGTransformer().fit_transform(image[None])[0]
    assert np.mean(abs(actual - hog(image, channel_axis=-1)) < 1e-4) > 0.99


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize("n_channels", [2, 4, 5])
def test_features_depend_on_every_channel(make_bands, transformer, n_channels):
    image = make_bands(n_channels)
    transformer = clone(transformer).fit([image])
    assert transformer.n_channels_ == n_channels
    original = compute_features(transformer, image)
    for channel in range(n_channels):
        modified = image.copy()
        modified[..., channel] = image[::-1, :, channel]
        assert not np.array_equal(compute_features(transformer, modified), original)


@pytest.mark.parametrize("transformer", TRANSFORMERS[::2], ids=repr)
def test_transform_rejects_channel_count_other_than_fitted(make_bands, photo, transformer):
    on_color = clone(transformer).fit([photo])
    on_color.transform([photo[..., 0]])
    on_bands = clone(transformer).fit([make_bands(5)])
    for n_channels in 2, 4, 6:
        with pytest.raises(ValueError, match=f"Image 1 has {n_channels} channels, but 1 or 3"):
            on_color.transform([photo, make_bands(n_channels)])
    for n_channels in 1, 3, 4, 6:
        with pytest.raises(ValueError, match=f"Image 1 has {n_channels} channel.* fit has 5"):
            on_bands.transform([make_bands(5), make_bands(n_channels)])
    with pytest.raises(ValueError, match=r"Image 1 has 3 channels.* fit has 5"):
        clone(transformer).fit([make_bands(5), photo])


def test_extractor_of_format_2_rejects_bands(make_bands):
    path = Path(__file__).parents[1] / "stored" / "ColorPatchExtractor.pickle"
    extractor, _ = pickle.loads(path.read_bytes())
    with pytest.raises(ValueError, match="has 5 channels"):
        extractor.transform([make_bands(5)])


@pytest.mark.parametrize("last_channel", ["empty", "saturated"])
def test_fitted_channel_count_overrides_alpha_detection(make_bands, last_channel, tmp_path):
    image = make_bands(4)
    ambiguous = image.copy()
    ambiguous[..., 3] = 0 if last_channel == "empty" else 65535 * (image[..., 3] > 2000)
    tifffile.imwrite(tmp_path / "a.tif", ambiguous, photometric="rgb")
    assert read_image(tmp_path / "a.tif").shape[2] == 3
    transformer = HOGTransformer().fit([tmp_path / "a.tif", ambiguous, image])
    assert transformer.n_channels_ == 4
    from_file, from_array = transformer.transform([tmp_path / "a.tif", ambiguous])
    assert_array_equal(from_file, from_array)
    padded = np.dstack([ambiguous, np.zeros_like(image[..., 0])])
    assert_array_equal(from_array, HOGTransformer().fit_transform([padded])[0])


def test_unfitted_extractor_detects_alpha_per_image(make_bands):
    X = np.stack([make_bands(4)] * 4)
    X[1:3, ..., 3] = 65535
    sets = SIFTExtractor().transform(X)
    for descriptors, image in zip(sets, [X[0], X[1, ..., :3], X[2, ..., :3], X[3]], strict=True):
        assert_array_equal(descriptors, SIFTExtractor().transform([image])[0])
    assert check_images([*X, make_bands(7)]) == {}


def test_extractor_is_invariant_to_gain_of_each_channel(make_bands):
    image = make_bands(2)
    original, scaled = SIFTExtractor(color="chroma").transform(
        [image, image * np.float32([1, 0.01])]
    )
    assert_allclose(scaled, original, atol=1)


def test_clip_outlier_pixels_uses_range_of_each_channel(make_bands):
    image = make_bands(2) * np.float32([16, 1])
    corrupted = image.copy()
    corrupted[5, 5, 1] = 30_000
    (clipped,), _, highs = clip_outlier_pixels(corrupted[None])
    assert clipped[5, 5, 1] < 1.3 * image[..., 1].max()
    assert np.count_nonzero(clipped != image) == 1
    assert highs[0] == image.max()


@pytest.mark.parametrize(
    "function",
    [
        lambda X: skbof.HOGDetector().fit(X, [[[9, 9, 50, 50]]] * 2),
        lambda X: skbof.ObjectDetector().fit(X, [[[9, 9, 50, 50]]] * 2),
        lambda X: skbof.ImageIndex().fit(X),
        lambda X: skbof.match_images(*X),
        skbof.duplicate_groups,
    ],
    ids=["HOGDetector", "ObjectDetector", "ImageIndex", "match_images", "duplicate_groups"],
)
@pytest.mark.parametrize("n_channels", [2, 5])
def test_color_only_function_rejects_bands(make_bands, function, n_channels):
    with pytest.raises(ValueError, match=f"Image 0 has {n_channels} channels, but 1 or 3"):
        function([make_bands(n_channels), make_bands(n_channels)[..., 0]])
