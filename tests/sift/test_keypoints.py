"""Keypoint SIFT: analytic cases, equivariance, and comparison with OpenCV."""

import tracemalloc
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from skimage import data

from skbof import SIFTExtractor
from skbof.sift import _keypoints, _workspace
from skbof.sift._keypoints import KeypointOptions, detect_and_describe

DEFAULT_OPTIONS = KeypointOptions(
    max_keypoints=None, contrast_threshold=0.04, edge_threshold=10.0, upright=False
)


class Features(NamedTuple):
    keypoints: np.ndarray
    descriptors: np.ndarray


@pytest.fixture(scope="module")
def photo():
    # With the full uint8 range, the contrast thresholds of skbof and OpenCV have the same scale.
    return cv2.normalize(data.camera()[60:317, 150:407], None, 0, 255, cv2.NORM_MINMAX)


def extract_features(image, **parameters):
    sets = SIFTExtractor(sampling="keypoints", **parameters).transform([image])
    return Features(sets.keypoints, sets.descriptors)


def convert_opencv_keypoints(keypoints):
    """Return rows (x, y, size, angle), without the offset that OpenCV's upsampling adds."""
    return np.array([(k.pt[0] - 0.25, k.pt[1] - 0.25, k.size, k.angle) for k in keypoints])


def extract_opencv_features(image, **parameters):
    keypoints, descriptors = cv2.SIFT.create(**parameters).detectAndCompute(image, None)
    return Features(convert_opencv_keypoints(keypoints), descriptors)


def assert_features_equal(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_array_equal(actual_array, expected_array)


def find_correspondences(expected, actual, tolerance):
    """Return the indices into ``expected`` and ``actual`` of keypoints within ``tolerance``.

    A distance of 1 is one pixel, a fifth of the size, or 20 degrees.
    """

    def embed_keypoints(keypoints):
        x, y, size, angle = np.float64(keypoints).T
        angle = np.radians(angle)
        return np.column_stack([x, y, 5 * np.log(size), 3 * np.cos(angle), 3 * np.sin(angle)])

    distances, nearest_indices = KDTree(embed_keypoints(actual)).query(embed_keypoints(expected))
    is_match = distances < tolerance
    return np.flatnonzero(is_match), nearest_indices[is_match]


def compute_cosine_similarities(first, second):
    return 1 - cdist(first, second, "cosine").diagonal()


def count_matches(source, target, affine):
    """Return the number of inliers among the matches that pass the ratio test, and their total."""
    distances = cdist(source.descriptors, target.descriptors)
    first_distances, second_distances = np.sort(distances)[:, :2].T
    expected_xy = source.keypoints[:, :2] @ affine[:, :2].T + affine[:, 2]
    matched_xy = target.keypoints[distances.argmin(axis=1), :2]
    is_inlier = np.linalg.norm(expected_xy - matched_xy, axis=1) < 3
    passes_ratio_test = first_distances < 0.8 * second_distances
    return np.count_nonzero(passes_ratio_test & is_inlier), np.count_nonzero(passes_ratio_test)


def compute_distances(keypoints, xy):
    return np.hypot(*(keypoints[:, :2] - xy).T)


def make_gaussian_blob(x, y, sigma, aspect_ratio=1):
    rows, columns = np.indices((161, 161))
    return np.exp(-0.5 * (((columns - x) / aspect_ratio) ** 2 + (rows - y) ** 2) / sigma**2)


def make_smoothed_noise(rng, shape):
    planes = gaussian_filter(rng.random(shape), (0, 1, 1))
    return np.float32((planes - planes.min()) / (np.ptp(planes) or 1))


def test_detector_recovers_blob_location_and_scale():
    rng = np.random.default_rng(0)
    options = DEFAULT_OPTIONS._replace(upright=True)
    errors = []
    for _ in range(200):
        # Multiples of a quarter pixel put many centres exactly half-way between two samples.
        center = rng.integers(300, 340, 2) / 4
        sigma = 1.6 * 2 ** rng.uniform(0, 3)
        planes = np.float32([rng.choice([1, -1]) * make_gaussian_blob(*center, sigma)])
        keypoints, _ = detect_and_describe(planes, options, root=False)
        blob_keypoints = keypoints[compute_distances(keypoints, center) < sigma]
        assert len(blob_keypoints) > 0
        # A DoG level has the sigma of its narrower Gaussian, which is a sixth of an octave lower.
        expected_size = 2 * sigma * 2 ** (-1 / 6)
        errors.extend(abs(blob_keypoints[:, :3] - (*center, expected_size)) / expected_size)
    assert len(errors) <= 210  # At an octave boundary, a blob can be an extremum in both octaves.
    assert np.median(errors, axis=0).max() < 0.01
    assert np.max(errors) < 2 ** (1 / 12) - 1  # A quarter of a level.


@pytest.mark.parametrize("angle", [0, 17, 90, 133, 180, 251, 358])
def test_keypoint_angle_is_clockwise_gradient_direction(angle):
    rows, columns = np.indices((161, 161))
    ramp = np.cos(np.radians(angle)) * columns + np.sin(np.radians(angle)) * rows
    image = make_gaussian_blob(80, 80, 3) + 0.2 * ramp
    keypoints, _ = extract_features(image, contrast_threshold=0.003)
    (actual_angle,) = keypoints[compute_distances(keypoints, (80, 80)) < 1, 3]
    assert abs((actual_angle - angle + 180) % 360 - 180) < 3


def test_keypoints_and_descriptors_match_opencv(photo):
    actual = extract_features(photo)
    expected = extract_opencv_features(photo)
    expected_indices, actual_indices = find_correspondences(expected.keypoints, actual.keypoints, 1)
    assert len(expected_indices) > 0.7 * len(expected.keypoints)
    assert len(actual.keypoints) == pytest.approx(len(expected.keypoints), rel=0.2)
    errors = actual.keypoints[actual_indices] - expected.keypoints[expected_indices]
    assert_allclose(np.median(errors, axis=0)[:3], 0, atol=0.02)
    similarities = compute_cosine_similarities(
        actual.descriptors[actual_indices], expected.descriptors[expected_indices]
    )
    assert np.median(similarities) > 0.99
    assert_allclose(np.linalg.norm(actual.descriptors, axis=1), 512, atol=3)


@pytest.mark.parametrize(("angle", "scale"), [(30, 1), (135, 1), (0, 0.6), (0, 1.5), (250, 0.75)])
def test_matching_under_rotation_and_scale_is_as_accurate_as_opencv(photo, angle, scale):
    affine = cv2.getRotationMatrix2D((128, 128), angle, scale)
    warped = cv2.warpAffine(photo, affine, photo.shape, flags=cv2.INTER_CUBIC)
    n_inliers, n_matches = count_matches(extract_features(photo), extract_features(warped), affine)
    n_opencv_inliers, n_opencv_matches = count_matches(
        extract_opencv_features(photo), extract_opencv_features(warped), affine
    )
    assert n_inliers >= 0.95 * n_opencv_inliers > 50
    # With a few hundred matches, the sampling error of the precision is a few percentage points.
    assert n_inliers / n_matches > n_opencv_inliers / n_opencv_matches - 0.03


@pytest.mark.parametrize("transformation", ["rotation_90", "horizontal_flip", "vertical_flip"])
def test_features_are_equivariant_to_rotation_and_flips(photo, transformation):
    # With a side of 2**n + 1 pixels, the sampling grid of every octave is symmetric.
    keypoints, descriptors = extract_features(photo)
    x, y, size, angle = keypoints.T
    max_index = len(photo) - 1
    flipped = descriptors.reshape(-1, 4, 4, 8)[:, ::-1, :, -np.arange(8)].reshape(-1, 128)
    image, expected_columns, expected_descriptors = {
        "rotation_90": (np.rot90(photo), (y, max_index - x, size, angle - 90), descriptors),
        "horizontal_flip": (np.fliplr(photo), (max_index - x, y, size, 180 - angle), flipped),
        "vertical_flip": (np.flipud(photo), (x, max_index - y, size, -angle), flipped),
    }[transformation]
    actual = extract_features(image)
    expected_indices, actual_indices = find_correspondences(
        np.column_stack(expected_columns), actual.keypoints, 0.02
    )
    assert len(expected_indices) >= 0.99 * max(len(actual.keypoints), len(keypoints))
    similarities = compute_cosine_similarities(
        actual.descriptors[actual_indices], expected_descriptors[expected_indices]
    )
    assert similarities.min() > 0.999


@pytest.mark.parametrize("dtype", [np.uint16, np.float32, np.float64])
def test_detector_preserves_precision_beyond_8_bits(photo, dtype):
    image = photo.astype(dtype)
    image[0, 0] = 255 * 257  # Quantised to 8 bits, the other pixels would be 0 or 1.
    expected = extract_features(photo)
    actual = extract_features(image, contrast_threshold=0.04 / 257)
    expected_indices, actual_indices = find_correspondences(
        expected.keypoints, actual.keypoints, 0.02
    )
    assert len(expected_indices) > 0.95 * len(expected.keypoints)
    similarities = compute_cosine_similarities(
        actual.descriptors[actual_indices], expected.descriptors[expected_indices]
    )
    assert np.median(similarities) > 0.9999


@pytest.mark.parametrize(
    ("name", "opencv_name", "value"),
    [
        ("contrast_threshold", "contrastThreshold", 0.01),
        ("contrast_threshold", "contrastThreshold", 0.12),
        ("edge_threshold", "edgeThreshold", 3),
        ("edge_threshold", "edgeThreshold", 40),
    ],
)
def test_threshold_scale_matches_opencv(photo, name, opencv_name, value):
    count = len(extract_features(photo, **{name: value}).keypoints)
    default_count = len(extract_features(photo).keypoints)
    opencv_count = len(extract_opencv_features(photo, **{opencv_name: value}).keypoints)
    opencv_default_count = len(extract_opencv_features(photo).keypoints)
    assert count / default_count == pytest.approx(opencv_count / opencv_default_count, rel=0.1)


def test_edge_threshold_rejects_elongated_blob():
    image = make_gaussian_blob(80, 80, 3, aspect_ratio=3) + 0.9 * make_gaussian_blob(30, 30, 3)
    for edge_threshold, is_detected in (2, False), (50, True):
        keypoints, _ = extract_features(image, edge_threshold=edge_threshold)
        assert (compute_distances(keypoints, (80, 80)) < 1).any() == is_detected


def test_max_keypoints_keeps_highest_contrasts():
    amplitudes = {(40, 40): 0.5, (120, 40): 1, (40, 120): -0.8, (120, 120): 0.3}
    image = sum(amplitude * make_gaussian_blob(*xy, 3) for xy, amplitude in amplitudes.items())
    keypoints, _ = extract_features(image, max_keypoints=3, upright=True)
    assert_allclose(keypoints[:, :2], [(120, 40), (40, 120), (40, 40)], atol=0.1)


@pytest.mark.parametrize("max_keypoints", [1, 2, 7, 100])
def test_max_keypoints_returns_prefix_of_sorted_features(photo, max_keypoints):
    keypoints, descriptors = extract_features(photo, max_keypoints=10**9)
    unsorted_keypoints = extract_features(photo).keypoints
    assert_array_equal(np.unique(keypoints, axis=0), np.unique(unsorted_keypoints, axis=0))
    expected = Features(keypoints[:max_keypoints], descriptors[:max_keypoints])
    assert_features_equal(extract_features(photo, max_keypoints=max_keypoints), expected)


@pytest.mark.parametrize("n_bytes", [0, 2**22])
def test_features_are_independent_of_ring_buffer_size(photo, n_bytes, monkeypatch):
    expected = extract_features(photo, max_keypoints=200)
    monkeypatch.setattr(_workspace, "MAX_EXTENDED_RING_BYTES", n_bytes)
    assert_features_equal(extract_features(photo, max_keypoints=200), expected)


def test_upright_returns_one_keypoint_per_location(photo):
    keypoints, descriptors = extract_features(photo, upright=True)
    locations = np.unique(extract_features(photo).keypoints[:, :3], axis=0)
    assert len(keypoints) == len(locations)
    assert_array_equal(np.unique(keypoints[:, :3], axis=0), locations)
    assert not keypoints[:, 3].any()

    opencv_keypoints = cv2.SIFT.create().detect(photo)
    for keypoint in opencv_keypoints:
        keypoint.angle = 0
    expected_indices, actual_indices = find_correspondences(
        convert_opencv_keypoints(opencv_keypoints), keypoints, 1
    )
    expected_descriptors = cv2.SIFT.create().compute(photo, opencv_keypoints)[1]
    similarities = compute_cosine_similarities(
        descriptors[actual_indices], expected_descriptors[expected_indices]
    )
    assert np.median(similarities) > 0.99


def test_root_sift_is_square_root_of_l1_normalized_descriptor(photo):
    sift = extract_features(photo)
    root_sift = extract_features(photo, root=True)
    assert_array_equal(root_sift.keypoints, sift.keypoints)
    l1_normalized = sift.descriptors / sift.descriptors.sum(axis=1, keepdims=True)
    assert_allclose((root_sift.descriptors / 512) ** 2, l1_normalized, atol=2e-3)


def test_detect_and_describe_detects_in_first_plane_and_describes_all(photo):
    gray = np.float32(photo / 255)
    planes = np.array([gray, -gray, 0 * gray])
    keypoints, descriptors = detect_and_describe(planes, DEFAULT_OPTIONS, root=False)
    original, negated, constant = np.moveaxis(descriptors.reshape(-1, 3, 16, 8), 1, 0)
    expected = detect_and_describe(gray[None], DEFAULT_OPTIONS, root=False)
    assert_features_equal((keypoints, original.reshape(-1, 128)), expected)
    assert_allclose(negated, np.roll(original, 4, axis=2), atol=1)
    assert not constant.any()


def test_ring_buffers_match_full_height_buffers(photo, monkeypatch):
    expected = extract_features(photo)
    monkeypatch.setattr(_workspace, "_round_up_to_power_of_two", lambda n_rows: 1024)
    assert_features_equal(extract_features(photo), expected)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (5, 5), (6, 6), (64, 48)])
def test_detector_returns_empty_arrays_for_constant_image(shape):
    options = DEFAULT_OPTIONS._replace(contrast_threshold=0.0)
    for value in 0, 0.7:
        planes = np.full((3, *shape), value, np.float32)
        keypoints, descriptors = detect_and_describe(planes, options, root=False)
        assert (keypoints.shape, keypoints.dtype) == ((0, 4), np.float32)
        assert (descriptors.shape, descriptors.dtype) == ((0, 384), np.uint8)


@pytest.mark.parametrize("parameters", [{}, {"upright": True}, {"max_keypoints": 20}])
def test_features_are_independent_of_initial_capacity(photo, parameters, monkeypatch):
    expected = extract_features(photo, **parameters)
    monkeypatch.setattr(_keypoints, "PIXELS_PER_KEYPOINT", photo.size)
    monkeypatch.setattr(_keypoints, "MIN_CAPACITY", 1)
    assert_features_equal(extract_features(photo, **parameters), expected)


def test_features_are_independent_of_n_jobs_and_batch(photo):
    images = [photo, photo[:70, :131], data.coins(), photo.T, photo]
    sets = SIFTExtractor(sampling="keypoints", n_jobs=2).transform(images)
    expected = [extract_features(image, n_jobs=1) for image in images]
    assert_array_equal(sets.keypoints, np.vstack([image.keypoints for image in expected]))
    assert_array_equal(sets.descriptors, np.vstack([image.descriptors for image in expected]))


def test_peak_memory_is_below_8_times_image_size(photo):
    planes = np.float32(np.tile(photo, (1, 8, 2)) / 255)
    detect_and_describe(planes[:, :20], DEFAULT_OPTIONS, root=False)  # Compile before tracing.
    tracemalloc.start()
    try:
        detect_and_describe(planes, DEFAULT_OPTIONS, root=False)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * planes.nbytes  # A full scale space would take 59 times the image.


@pytest.mark.parametrize("seed", range(60))
def test_features_are_valid_for_random_shapes_and_parameters(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, rng.choice([12, 40, 150], 2))
    planes = make_smoothed_noise(rng, (rng.choice([1, 3]), height, width))
    if rng.random() < 0.3:
        planes = planes.round()  # Creates constant regions and ties.
    options = KeypointOptions(
        max_keypoints=[None, None, 1, 9][rng.integers(4)],
        contrast_threshold=float(rng.choice([0, 0.04, 0.2])),
        edge_threshold=float(rng.choice([1.5, 10, 1e300])),
        upright=bool(rng.integers(2)),
    )
    root = bool(rng.integers(2))
    keypoints, descriptors = detect_and_describe(planes, options, root)

    assert descriptors.shape == (len(keypoints), 128 * len(planes))
    assert len(np.unique(keypoints, axis=0)) == len(keypoints) <= (options.max_keypoints or np.inf)
    assert (keypoints >= (0, 0, 1.6, 0)).all()
    assert (keypoints < (width - 1, height - 1, max(height, width), 360)).all()
    assert descriptors[:, :128].any(axis=1).all()

    # Padding lanes and stale rows must not affect the result.
    def allocate_poisoned_workspace(shape, *, extend_ring):
        buffers = _workspace.allocate_workspace(shape, extend_ring=extend_ring)
        for buffer in buffers:
            buffer.view(np.uint8).fill(255)
        return buffers

    monkeypatch.setattr(_keypoints, "allocate_workspace", allocate_poisoned_workspace)
    assert_features_equal(detect_and_describe(planes, options, root), (keypoints, descriptors))
    assert len(_keypoints._process_octaves.signatures) == 1
