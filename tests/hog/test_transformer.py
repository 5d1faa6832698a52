import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data
from skimage.feature import hog as skimage_hog

from skbof import HOGTransformer

pytestmark = pytest.mark.kernels

EXAMPLE_IMAGE = [[1, 2, 4, 7], [4, 7, 1, 2], [4, 4, 7, 7], [2, 2, 1, 1]]
EXAMPLE_PARAMETERS = {"pixels_per_cell": (2, 2), "cells_per_block": (2, 2), "gradient": "numpy"}


def compute_hog(image, **parameters):
    return HOGTransformer(**parameters).fit_transform([image])[0]


def assert_matches_skimage(image, **parameters):
    channel_axis = -1 if image.ndim == 3 else None
    expected = skimage_hog(image.astype(float), channel_axis=channel_axis, **parameters)
    assert_allclose(compute_hog(image, **parameters), expected, atol=1e-5, rtol=0)


def test_hog_cell_histograms_match_worked_example():
    expected = [
        [0, 0.83852547, 0, 2.09560776, 0, 0, 0, 0.45069391, 0],
        [0.25, 0, 0, 0, 0, 0, 2.43401909, 0.72886896, 0],
        [0, 0, 0, 0.51538819, 0.75, 0, 0.72886896, 0, 0],
        [0.375, 0, 0, 0, 3.13019943, 0, 0, 0, 0],
    ]
    assert_allclose(
        compute_hog(EXAMPLE_IMAGE, block_norm=None, **EXAMPLE_PARAMETERS),
        np.ravel(expected),
        atol=1e-6,
    )


def test_hog_l2_hys_matches_worked_example():
    expected = [
        [0, 0.34897085, 0, 0.40016769, 0, 0, 0, 0.1875662, 0],
        [0.10404301, 0, 0, 0, 0, 0, 0.40016769, 0.30333487, 0],
        [0, 0, 0, 0.21449015, 0.31212902, 0, 0.30333487, 0, 0],
        [0.15606451, 0, 0, 0, 0.40016769, 0, 0, 0, 0],
    ]
    assert_allclose(compute_hog(EXAMPLE_IMAGE, **EXAMPLE_PARAMETERS), np.ravel(expected), atol=1e-6)


def test_hog_cell_histograms_reproduce_skimage_0_13_l2_hys():
    expected = [
        [0, 0.03627755, 0, 0.04159976, 0, 0, 0, 0.0194986, 0],
        [0.01081588, 0, 0, 0, 0, 0, 0.04159976, 0.03153343, 0],
        [0, 0, 0, 0.0222975, 0.03244763, 0, 0.03153343, 0, 0],
        [0.01622381, 0, 0, 0, 0.04159976, 0, 0, 0, 0],
    ]
    block = compute_hog(EXAMPLE_IMAGE, block_norm=None, **EXAMPLE_PARAMETERS)
    norm = np.linalg.norm(block)
    assert_allclose(np.minimum(block / norm, 0.2) / norm, np.ravel(expected), atol=1e-7)


@pytest.mark.parametrize("seed", range(60))
def test_hog_matches_skimage_for_random_parameters(seed):
    rng = np.random.default_rng(seed)
    cell_shape = rng.integers(1, 12, 2)
    block_shape = rng.integers(1, 5, 2)
    shape = cell_shape * block_shape + rng.integers(1, 40, 2)
    image = oracles.make_random_pixels(rng, shape)
    assert_matches_skimage(
        oracles.randomize_memory_layout(image, rng),
        orientations=int(rng.choice([1, 2, 3, 4, 6, 8, 9, 12, 18, 20, 36])),
        pixels_per_cell=tuple(cell_shape.tolist()),
        cells_per_block=tuple(block_shape.tolist()),
        block_norm=str(rng.choice(["L1", "L1-sqrt", "L2", "L2-Hys"])),
    )


@pytest.mark.parametrize("shape", [(198, 281), (24, 48), (24, 24)])
@pytest.mark.parametrize("transform_sqrt", [False, True])
def test_hog_matches_skimage_on_photograph(shape, transform_sqrt):
    image = data.camera()[100:, 150:][: shape[0], : shape[1]]
    assert_matches_skimage(image, transform_sqrt=transform_sqrt)


def test_hog_matches_skimage_on_color_image():
    assert_matches_skimage(np.random.default_rng(0).random((50, 67, 3)))


def test_hog_preserves_float64_precision_with_large_offset():
    assert_matches_skimage(1e9 + np.random.default_rng(0).random((40, 40)))


def test_hog_bins_16_bit_gradients_near_bin_edge_exactly():
    gx = np.arange(1.0, 65536)
    for edge_degrees in 20, 40, 60, 80:
        gy = np.round(gx * np.tan(np.radians(edge_degrees)))
        error = np.where(gy < 65536, np.degrees(np.arctan2(gy, gx)) - edge_degrees, 1)
        for i in np.argsort(abs(error))[:5]:
            image = np.array([[0, 0, 0], [0, 0, gx[i]], [0, gy[i], 0]], np.uint16)
            histogram = compute_hog(image, pixels_per_cell=(3, 3), cells_per_block=(1, 1))
            assert histogram.argmax() == edge_degrees // 20 - (error[i] < 0)


def test_hog_assigns_angle_just_below_180_degrees_to_last_bin():
    image = np.array([[0, 0, 0], [1, 0, 0], [0, 1e-18, 0]])
    histogram = compute_hog(image, pixels_per_cell=(3, 3), cells_per_block=(1, 1), block_norm=None)
    assert_allclose(histogram, np.eye(9)[8] / 9)


@pytest.mark.parametrize("seed", range(60))
def test_hog_cell_histograms_match_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    cell_shape = tuple(rng.integers(1, 10, 2).tolist())
    shape = (*(cell_shape + rng.integers(1, 40, 2)), rng.choice([1, 3]))
    images = oracles.make_random_pixels(rng, (3, *shape))
    orientations = int(rng.integers(1, 40))
    gradient = str(rng.choice(["central", "numpy"]))
    signed, interpolate = rng.random(2) < 0.5
    features = HOGTransformer(
        orientations=orientations,
        pixels_per_cell=cell_shape,
        cells_per_block=(1, 1),
        block_norm=None,
        signed=signed,
        interpolate=interpolate,
        gradient=gradient,
    ).fit_transform(oracles.randomize_memory_layout(images, rng))
    for image, actual in zip(images, features, strict=True):
        expected = oracles.compute_hog_cells(
            image, orientations, cell_shape, signed, interpolate, gradient
        )
        assert_allclose(actual, expected.ravel(), atol=3e-5 * expected.max())


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(37, 29), (150, 211)])
def test_hog_is_zero_on_constant_background_after_resize(dtype, shape):
    image = np.full((101, 77), 253, dtype)
    image[0, 0] = 0
    transformer = HOGTransformer(resize=shape, cells_per_block=(1, 1))
    blocks = transformer.fit_transform([image]).reshape(-1, 9)
    assert blocks[0].any()
    assert_array_equal(blocks[1:], 0)


def test_hog_feature_shape_and_names_match_block_layout(photo):
    transformer = HOGTransformer(pixels_per_cell=(8, 10), cells_per_block=(2, 3)).fit([photo])
    assert transformer.feature_shape_ == (10, 8, 2, 3, 9)
    assert transformer.get_feature_names_out()[-1] == "hog_block9_7_cell1_2_bin8"


@pytest.mark.parametrize(
    "parameters", [{"orientations": 4}, {"resize": (40, 50)}, {"resize": None}]
)
def test_hog_fitted_attributes_reflect_set_params(photo, parameters):
    transformer = HOGTransformer(resize=photo.shape[:2]).fit([photo]).set_params(**parameters)
    n_features = transformer.transform([photo]).shape[1]
    assert (
        n_features
        == np.prod(transformer.feature_shape_)
        == len(transformer.get_feature_names_out())
    )
    assert transformer.image_shape_ == (transformer.resize or photo.shape[:2])
