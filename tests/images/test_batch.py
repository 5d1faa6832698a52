"""Validation and conversion of array input, tested through the HOG and SIFT extractors."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, HOGTransformer, SIFTExtractor
from skbof.datasets import read_image


@pytest.fixture(params=["hog", "dense", "keypoints"])
def extract_features(request):
    """Return a function that maps a batch to one feature array per image."""
    extractor_type = request.param

    def extract_features(X, **parameters):
        if extractor_type == "hog":
            return list(HOGTransformer(**parameters).fit_transform(X))
        return list(SIFTExtractor(sampling=extractor_type, **parameters).fit_transform(X))

    return extract_features


def assert_features_equal(actual, expected):
    for actual_features, expected_features in zip(actual, expected, strict=True):
        assert expected_features.any()
        assert_array_equal(actual_features, expected_features)


def test_batch_rejects_single_image(extract_features, photo):
    gray = photo[..., 0]
    for X in gray, gray.tolist(), photo, photo[..., :1], Image.fromarray(photo), "photo.png":
        with pytest.raises(ValueError, match=r"\[image\]"):
            extract_features(X)
    with pytest.raises(ValueError, match="image_shape"):
        extract_features(pd.DataFrame(gray))


def test_batch_accepts_all_container_types(extract_features, photo):
    images = [photo, photo[::-1], photo[:, ::-1]]
    object_array = np.empty(3, object)
    object_array[:] = images
    expected = [extract_features([image])[0] for image in images]
    mixed_types = [images[0].tolist(), Image.fromarray(images[1]), images[2]]
    series = pd.Series(object_array, index=[7, 0, 3])
    for X in images, tuple(images), np.stack(images), object_array, series, mixed_types:
        assert_features_equal(extract_features(X), expected)
    assert_features_equal(extract_features(images, image_shape=photo.shape), expected)
    rows = np.reshape(images, (3, -1))
    for X in rows, list(rows), pd.DataFrame(rows):
        assert_features_equal(extract_features(X, image_shape=(-1, photo.shape[1], 3)), expected)


def test_batch_accepts_mixed_channel_counts(extract_features, photo):
    gray = photo[..., 0]
    opaque = np.full(photo.shape[:2], 255, np.uint8)
    X = [gray, photo, gray[..., None], np.dstack([photo, opaque]), np.dstack([gray, opaque])]
    gray_features = extract_features([gray])[0]
    color_features = extract_features([photo])[0]
    assert_features_equal(
        extract_features(X),
        [gray_features, color_features, gray_features, color_features, gray_features],
    )


@pytest.mark.parametrize("dtype", ["i2", "u2", ">u2", "i8", "f2", "f4", "f8", ">f8", "g"])
def test_features_are_independent_of_dtype(extract_features, photo, dtype):
    gray = photo[..., 0]
    offset = 100 * (np.dtype(dtype).kind == "i")
    actual = extract_features([gray.astype(dtype) - offset])[0]
    expected = extract_features([gray])[0]
    assert_allclose(actual, expected, atol=1 if actual.dtype == np.uint8 else 1e-6)


def test_bool_image_equals_uint8_image(extract_features, photo):
    binary_image = photo[..., 0] > 128
    assert_features_equal(
        extract_features([binary_image]), extract_features([binary_image.astype(np.uint8)])
    )


def test_batch_accepts_any_memory_layout_without_modifying_input(extract_features, photo, tmp_path):
    X = np.stack([photo, photo[::-1]]) / 255
    original = X.copy()
    expected = extract_features(X)
    np.save(tmp_path / "X.npy", X)
    memmap = np.load(tmp_path / "X.npy", mmap_mode="r")
    for variant in np.asfortranarray(X), X[:, ::-1].copy()[:, ::-1], memmap, list(memmap):
        assert_features_equal(extract_features(variant), expected)
    assert_array_equal(X, original)


@pytest.mark.parametrize(("dtype", "opaque"), [("u1", 255), ("u2", 65535), ("f4", 1)])
def test_batch_composites_alpha(extract_features, photo, dtype, opaque):
    foreground = photo[..., 0] > 128
    rgba = np.zeros((*foreground.shape, 4), dtype)
    rgba[foreground, 3] = opaque
    assert_features_equal(
        extract_features([rgba]), extract_features([(~foreground * opaque).astype(dtype)])
    )
    constant_alpha = np.dstack([photo, np.zeros_like(foreground)]).astype(dtype)
    assert_features_equal(
        extract_features([constant_alpha]), extract_features([photo.astype(dtype)])
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN"), (-np.inf, "infinity"), (1e30, "Rescale"), (1e-30, "Rescale")],
)
def test_invalid_pixel_error_reports_image_index(extract_features, value, message):
    X = np.zeros((700, 32, 32))
    X[[613, 690], 31, 31] = value
    for batch in X, list(X), X.astype("f4"):
        with pytest.raises(ValueError, match=f"Image 613 .*{message}"):
            extract_features(batch, n_jobs=3)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (None, "is None"),
        (np.nan, "missing value"),
        (np.zeros((3, 40, 40)), "channels first.*moveaxis"),
        (np.zeros((13, 40, 50)), "channels first.*moveaxis"),
        (np.zeros((40, 40, 7)), "has 7 channels"),
        (np.zeros((0, 40)), "no pixels"),
        (np.zeros(40), "shape"),
        (np.zeros((40, 40), complex), "real numbers"),
        ([[1, 2], [3]], "not an array"),
        ({}, "dtype object"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_item_error_reports_image_index(extract_features, photo, item, message):
    with pytest.raises(ValueError, match=f"Image 2 .*{message}"):
        extract_features([photo, photo, item, photo])


def test_batch_rejects_invalid_container_or_shape(extract_features, photo):
    with pytest.raises(TypeError, match="Expected a list"):
        extract_features(iter([photo]))
    for X, message in [
        ([], "empty"),
        (np.zeros((0, 40, 40)), "empty"),
        (np.zeros((5, 3, 40, 40)), "channels first"),
        (np.zeros(9), "Reshape"),
    ]:
        with pytest.raises(ValueError, match=message):
            extract_features(X)
    for image_shape in (7, 7), (-1, -1), (-1, 7), (0, 5), 100:
        with pytest.raises(ValueError, match="image_shape"):
            extract_features(np.zeros((2, 100)), image_shape=image_shape)


def test_estimator_rejects_output_over_size_limit():
    X = np.broadcast_to(np.uint8(0), (50_000, 1000, 1000))
    for estimator in HOGTransformer(), SIFTExtractor(max_size=None):
        with pytest.raises(ValueError, match="the limit is 32 GiB"):
            estimator.fit_transform(X)


@pytest.mark.parametrize("shape", [(16, 193), (5, 5)])
def test_hog_rejects_image_smaller_than_block(shape):
    with pytest.raises(ValueError, match="Image 0 is {}×{} .* at least 24×24".format(*shape)):
        HOGTransformer().fit([np.zeros(shape)])


def test_hog_requires_equal_shapes_without_resize(photo):
    with pytest.raises(ValueError, match=r"Image 1 is 50×107.*resize"):
        HOGTransformer().fit([photo, photo[:50]])
    with pytest.raises(ValueError, match=r"Image 0 is 94×107.*resize"):
        HOGTransformer().fit([photo]).transform([photo[1:]])
    assert len(HOGTransformer(resize=(32, 40)).fit_transform([photo, photo[:1, :1]])) == 2


def test_hog_transform_sqrt_rejects_negative_pixels(photo):
    with pytest.raises(ValueError, match="Image 1 has negative pixels"):
        HOGTransformer(transform_sqrt=True).fit_transform([photo * 1.0, photo - 1.0])


@pytest.mark.parametrize(
    ("sampling", "shape"), [("dense", (5, 5)), ("keypoints", (1, 1)), ("keypoints", (64, 64))]
)
def test_images_without_descriptors_give_zero_rows_and_one_warning(photo, sampling, shape):
    pipeline = make_pipeline(SIFTExtractor(sampling=sampling), BoFEncoder(5, random_state=0))
    with pytest.warns(UserWarning, match="2 of 4 images .* Image 1, Image 3") as records:
        rows = pipeline.fit_transform([photo, np.ones(shape), photo[::-1], np.ones(shape)])
    assert len(records) == 1
    assert not rows[1::2].any()
    assert_array_equal(rows[::2], pipeline.transform([photo, photo[::-1]]))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_pixel_error_suggests_masked_invalid(value, photo, tmp_path):
    image = photo[..., 0].astype(np.float32)
    image[5:9, 7:11] = value
    tifffile.imwrite(tmp_path / "image.tif", image)
    for item in image, tmp_path / "image.tif":
        with pytest.raises(ValueError, match=r"Image 0.*np\.ma\.masked_invalid"):
            HOGTransformer().fit_transform([item])
    masked = np.ma.masked_invalid(read_image(tmp_path / "image.tif"))
    assert np.isfinite(HOGTransformer().fit_transform([masked])).all()
