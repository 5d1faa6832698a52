"""Masked pixels do not contribute to the features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from skbof import HOGTransformer, SIFTExtractor

CAMERA = data.camera()[50:306:2, 120:400:2]


def make_masked_image(image, fill_value):
    mask = np.zeros(image.shape, bool)
    mask[:, 90:] = mask[20:30, 10:25] = True
    return np.ma.array(np.where(mask, fill_value, image).astype(image.dtype), mask=mask)


@pytest.mark.parametrize("resize", [None, (77, 64), (150, 200)])
@pytest.mark.parametrize("sampling", ["dense", "keypoints"])
def test_features_are_independent_of_masked_values(photo, sampling, resize):
    sift = SIFTExtractor(sampling=sampling, color="opponent", resize=resize, max_keypoints=20)
    hog = HOGTransformer(resize=resize)
    X = [make_masked_image(photo / 3, value) for value in (0, -9999, np.nan)]
    sets = sift.transform(X)
    hog_features = hog.fit_transform(X)
    assert len(sets[0]) >= 20
    for i in 1, 2:
        assert_array_equal(sets[i], sets[0])
        assert_array_equal(hog_features[i], hog_features[0])
    x, y = np.rint(sets.keypoints[:, :2].T).astype(int)
    assert not X[0].mask[y, x].any()
    stack = np.ma.stack(X)
    for batch, shape in (stack, None), (stack.reshape(3, -1), photo.shape):
        batch_sets = sift.set_params(image_shape=shape).transform(batch)
        assert_array_equal(batch_sets.descriptors, sets.descriptors)
        assert_array_equal(hog.set_params(image_shape=shape).fit_transform(batch), hog_features)


@pytest.mark.parametrize("resize", [None, (77, 64), (150, 200)])
@pytest.mark.parametrize("value", [np.uint8(200), np.int16(-70), np.float32(0.37)])
def test_mask_boundary_has_no_gradient(value, resize):
    image = make_masked_image(np.full((100, 120), value), 0)
    assert not HOGTransformer(resize=resize).fit_transform([image]).any()
    assert not SIFTExtractor(resize=resize).transform([image])[0].any()


@pytest.mark.kernels
@pytest.mark.parametrize("interpolate", [False, True])
def test_hog_excludes_masked_pixels_from_histograms(interpolate):
    hog = HOGTransformer(cells_per_block=(1, 1), block_norm=None, interpolate=interpolate)
    features = hog.fit_transform([CAMERA, make_masked_image(CAMERA, 9)])
    unmasked, partly_masked = features.reshape(2, 16, 17, 9)
    assert not partly_masked[:, 12:].any()
    assert_allclose(partly_masked[5:, :10], unmasked[5:, :10], atol=1e-4)
    assert (partly_masked <= unmasked + 1e-4).all()


def test_sift_on_masked_image_approximates_crop():
    sift = SIFTExtractor(sampling="keypoints")
    masked_sets = sift.transform([make_masked_image(CAMERA, 0)[35:]])
    cropped_sets = sift.transform([CAMERA[35:, :90]])
    assert len(masked_sets[0]) == pytest.approx(len(cropped_sets[0]), rel=0.2)
    with pytest.warns(UserWarning, match="gave no descriptors"):
        assert len(SIFTExtractor().transform([np.ma.masked_all((50, 50))])[0]) == 0
