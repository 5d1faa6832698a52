import cv2
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from skbof import SIFTExtractor

pytestmark = pytest.mark.kernels


def extract_sift(image, **parameters):
    return SIFTExtractor(**parameters).transform([image])


@pytest.mark.filterwarnings("ignore:.* gave no descriptors")
@pytest.mark.parametrize("seed", range(40))
def test_dense_sift_matches_reference_implementation(seed):
    rng = np.random.default_rng(seed)
    images = oracles.make_random_pixels(rng, (2, *rng.integers(2, 70, 2), rng.choice([1, 3])))
    patch_sizes = rng.integers(4, 36, rng.integers(1, 4)).tolist()
    step = int(rng.integers(2, 14))
    root = bool(rng.integers(2))
    color = rng.choice([None, "opponent"])
    extractor = SIFTExtractor(patch_sizes=patch_sizes, step=step, root=root, color=color)
    sets = extractor.transform(oracles.randomize_memory_layout(images, rng))

    rgb = images[1].astype(float) * np.ones(3)
    red, green, blue = np.moveaxis((rgb - rgb.min()) / np.ptp(rgb), 2, 0)
    planes = [0.299 * red + 0.587 * green + 0.114 * blue]
    if color:
        planes += [(red - green) / 2**0.5, (red + green - 2 * blue) / 6**0.5]
    descriptors_per_plane = []
    for plane in planes:
        results = [oracles.compute_dense_sift(plane, size, step, root) for size in patch_sizes]
        descriptors_per_size, centers_per_size = zip(*results, strict=True)
        descriptors_per_plane.append(np.vstack(descriptors_per_size))
    patch_counts = [len(centers) for centers in centers_per_size]

    assert sets.dtype == np.uint8
    # Rounding contributes 0.5. The square root amplifies the angle error in a nearly empty bin.
    assert_allclose(sets[1], np.hstack(descriptors_per_plane), atol=0.9 if root else 0.51)
    keypoints = sets[1:].keypoints
    assert_allclose(keypoints[:, :2], np.vstack(centers_per_size))
    assert_array_equal(keypoints[:, 2], np.repeat(patch_sizes, patch_counts))


def test_dense_sift_descriptor_layout_matches_opencv():
    image = cv2.GaussianBlur(data.camera()[100:300, 150:350], (0, 0), 1.5)
    sets = extract_sift(image, patch_sizes=(32,))
    keypoints = [cv2.KeyPoint(x, y, size / 6, 0) for x, y, size, _ in sets.keypoints]
    expected = cv2.SIFT.create().compute(image, keypoints)[1]
    assert np.median((sets[0] * expected).sum(axis=1)) / 512**2 > 0.97


@pytest.mark.parametrize("max_size", [None, 60])
def test_dense_sift_is_invariant_to_dtype_and_intensity_range(photo, max_size):
    expected = extract_sift(photo, max_size=max_size)[0]
    for image in photo / 255, photo.astype("f4"), photo * np.uint16(257), photo * 1e-9 - 1e-3:
        actual = extract_sift(image, max_size=max_size)[0]
        assert_allclose(actual, expected, atol=1)
        assert (actual == expected).mean() > 0.999


@pytest.mark.parametrize("resize", [None, (47, 53), (131, 170)])
@pytest.mark.parametrize("value", [np.uint8(0), np.uint8(201), np.float32(0.37)])
def test_dense_sift_returns_zero_descriptor_for_constant_patch(resize, value):
    image = np.full((90, 90), value)
    constant_descriptors = extract_sift(image, resize=resize)[0]
    image[0, 0] = 1
    impulse_descriptors = extract_sift(image, resize=resize)[0]
    assert len(constant_descriptors) == len(impulse_descriptors) > 0
    assert not constant_descriptors.any()
    assert impulse_descriptors[0].any()
    assert not impulse_descriptors[-1].any()


@pytest.mark.parametrize("step", [5, 8])
@pytest.mark.parametrize("root", [False, True])
def test_dense_sift_is_zero_in_constant_region_adjacent_to_edges(step, root):
    image = np.random.default_rng(0).random((150, 170))
    image[30:120, 40:130] = 0.3
    sets = extract_sift(image, patch_sizes=(32, 12), step=step, root=root, min_contrast=0)
    x, y, size, _ = sets.keypoints.T
    is_constant = np.maximum(abs(x - 84.5), abs(y - 74.5)) + size * 5 / 8 <= 44.5
    assert is_constant.any()
    assert_array_equal(~sets[0].any(axis=1), is_constant)


def test_max_size_keeps_shorter_side_at_least_one_patch(photo):
    assert extract_sift(np.tile(photo[:32], (1, 30, 1)), max_size=256)[0].any()


def test_opponent_sift_has_zero_color_entries_for_grayscale(photo):
    gray = photo[..., 1]
    sets = SIFTExtractor(color="opponent").transform([gray, np.dstack([gray] * 3), photo])
    assert_array_equal(sets[0][:, :128], extract_sift(gray)[0])
    assert_array_equal(sets[0], sets[1])
    assert not sets[0][:, 128:].any()
    assert sets[2][:, 128:].any()


@pytest.mark.parametrize(
    ("parameters", "working_shape"),
    [
        ({"max_size": 50}, (25, 50)),
        ({"min_size": 300}, (150, 300)),
        ({"min_size": 50, "max_size": 200}, (50, 100)),
        ({"resize": (200, 100), "max_size": 10}, (200, 100)),
    ],
)
def test_dense_keypoints_use_original_image_coordinates(photo, parameters, working_shape):
    sets = extract_sift(photo[:50, :100], **parameters)
    working_keypoints = extract_sift(np.zeros(working_shape), max_size=None).keypoints
    scale = np.array([100 / working_shape[1], 50 / working_shape[0]])
    expected_xy = (working_keypoints[:, :2] + 0.5) * scale - 0.5
    assert_allclose(sets.keypoints[:, :2], expected_xy, rtol=1e-6)
    assert_allclose(sets.keypoints[:, 2], working_keypoints[:, 2] * scale.prod() ** 0.5, rtol=1e-6)
    assert_array_equal(sets.image_shapes, [(50, 100)])


@pytest.mark.parametrize("seed", range(10))
def test_chroma_appends_cell_means_of_opponent_channels(seed):
    rng = np.random.default_rng(seed)
    block_colors = oracles.make_random_pixels(rng, (2, *rng.integers(6, 14, 2), 3))
    images = block_colors.repeat(5, axis=1).repeat(5, axis=2)
    parameters = {"patch_sizes": rng.integers(4, 36, 2), "step": int(rng.integers(2, 14))}
    sets = SIFTExtractor(color="chroma", **parameters).transform(images)[1:]
    assert_array_equal(sets[0][:, :128], extract_sift(images[1], **parameters)[0])
    rgb = images[1].astype(float)
    chroma = rgb / np.ptp(rgb) @ np.transpose([[1, -1, 0], [1, 1, -2]]) / np.sqrt([2, 6])
    for (x, y, size, _), descriptor in zip(sets.keypoints[::7], sets[0][::7], strict=True):
        cell_means = oracles.compute_cell_means(chroma, x, y, size)
        assert_allclose(descriptor[128:], 127.5 + 156 * cell_means.ravel(), atol=0.501)


def test_chroma_is_neutral_for_grayscale(photo):
    assert_array_equal(extract_sift(photo[..., 0], color="chroma")[0][:, 128:], 128)


def test_chroma_rejects_keypoint_sampling(photo):
    with pytest.raises(ValueError, match="requires sampling='dense'"):
        extract_sift(photo, color="chroma", sampling="keypoints")
