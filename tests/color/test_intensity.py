import numpy as np
import pytest
from numpy.testing import assert_allclose

from skbof import HOGTransformer
from skbof._multiview.views import downscale_images
from skbof.color import IntensityTransformer
from skbof.color.intensity import MIN_GRADIENT, QUANTILES, _compute_statistics

CONVERSIONS = {
    "uint8": lambda image: image,
    "uint16": lambda image: image * np.uint16(257),
    "unit range": lambda image: image / 255,
    "float32": lambda image: image.astype(np.float32),
}


@pytest.fixture
def exposures(photo):
    """One image at four exposures, the darkest with a peak of 15."""
    return [photo // divisor for divisor in (1, 2, 5, 16)]


@pytest.mark.kernels
def test_compute_statistics_matches_numpy():
    planes = np.random.default_rng(0).random((2, 5, 64, 64), np.float32)
    octaves = [
        planes.reshape(2, 5, side, 64 // side, side, -1).mean(axis=(3, 5))
        for side in (64, 32, 16, 8)
    ]
    gradients = [
        sum(abs(np.diff(octave, axis=axis)).mean(axis=(2, 3)) for axis in (2, 3))
        for octave in octaves
    ]
    values = np.concatenate([octaves[1], octaves[1] - octaves[1].mean(axis=1, keepdims=True)], 1)
    quantiles = np.quantile(values, QUANTILES, axis=(2, 3), method="inverted_cdf")
    expected = [quantiles, np.log(np.add(gradients, MIN_GRADIENT))]
    expected = np.hstack([np.moveaxis(part, 0, 2).reshape(2, -1) for part in expected])
    assert_allclose(_compute_statistics(planes), expected, atol=0.002)


@pytest.mark.parametrize("training_dtype", ["uint8", "uint16", "unit range"])
def test_features_are_independent_of_dtype(exposures, training_dtype):
    expected = IntensityTransformer().fit_transform(exposures)
    assert (abs(np.diff(expected, axis=0)).max(axis=1) > 0.3).all()
    transformer = IntensityTransformer().fit([*map(CONVERSIONS[training_dtype], exposures)])
    for name, convert in CONVERSIONS.items():
        if (training_dtype, name) != ("uint16", "float32"):  # Those may be dark 16-bit images.
            assert_allclose(transformer.transform([*map(convert, exposures)]), expected, atol=0.02)


def test_fit_accepts_mixed_bit_depths_after_downscaling(exposures):
    mixed = [exposures[0], exposures[1] * np.uint16(257), exposures[2] / 255, exposures[3]]
    features = [
        IntensityTransformer().fit_transform(
            downscale_images([HOGTransformer(resize=(64, 64))], X, 1)
        )
        for X in (exposures, mixed)
    ]
    assert_allclose(*features, atol=0.02)


def test_uint16_intensities_share_one_white_level(photo):
    X = [photo[..., 0] * np.uint16(gain) for gain in (1, 1, 1, 4, 16, 64)]
    medians = IntensityTransformer().fit_transform(X)[2:, 3 * 3]
    assert (np.diff(medians) > 0).all()


def test_features_ignore_hot_pixel_and_orientation(exposures):
    X = [image * np.uint16(16) for image in exposures]
    transformer = IntensityTransformer().fit(X)
    corrupted = X[2].copy()
    corrupted[40, 50] = 65535
    expected, *actual = transformer.transform([X[2], corrupted, np.rot90(X[2]), X[2][::-1]])
    assert_allclose(actual, [expected] * 3, atol=0.1)


def test_each_channel_has_its_own_features(photo):
    X = np.stack([np.dstack([photo, photo])] * 7)
    for channel in range(6):
        X[channel + 1, ..., channel] //= 2
    transformer = IntensityTransformer()
    features = transformer.fit_transform(X)
    assert len(transformer.get_feature_names_out()) == features.shape[1]
    quantile_features = features[:, : 6 * len(QUANTILES) * 3].reshape(7, 6, -1)
    is_changed = (quantile_features[1:] != quantile_features[0]).any(axis=2)
    assert (is_changed == np.eye(6)).all()
