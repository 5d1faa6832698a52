import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skbof.search._verification.transforms import (
    assign_grid_cells,
    compute_consensus_mask,
    compute_inlier_mask,
    transform_keypoints,
)

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(("n_inliers", "n_outliers"), [(12, 300), (5, 0), (0, 0)])
def test_compute_consensus_mask_tolerates_low_inlier_ratio(
    make_random_features, n_inliers, n_outliers
):
    rng = np.random.default_rng(0)
    first = make_random_features(rng, n_inliers + n_outliers).keypoints
    second = make_random_features(rng, n_inliers + n_outliers).keypoints
    inliers = np.arange(n_inliers) * (1 + n_outliers // 12)
    xy = first[inliers, :2] @ [1, 1j] * 0.6 * np.exp(1j * np.radians(250)) + (200 + 90j)
    sizes = first[inliers, 2] * 0.6
    angles = (first[inliers, 3] + 250) % 360
    second[inliers] = np.column_stack([xy.real, xy.imag, sizes, angles])
    consensus_set = np.flatnonzero(compute_consensus_mask(first, second, 3))
    assert set(inliers) <= set(consensus_set)
    assert len(consensus_set) <= n_inliers + n_outliers // 100


def test_transform_keypoints_matches_finite_difference_jacobian(make_random_features):
    matrix = np.array([[0.9, -0.5, 30], [0.2, 1.3, -8], [6e-4, -3e-4, 1]])
    keypoints = make_random_features(np.random.default_rng(0), 9).keypoints.astype(float)

    def project_point(xy):
        x, y, w = matrix @ [*xy, 1]
        return np.array([x, y]) / w

    transformed = transform_keypoints(keypoints, matrix)
    for (*xy, size, angle), actual in zip(keypoints, transformed, strict=True):
        differences = [project_point(xy + step) - project_point(xy) for step in np.eye(2) * 1e-4]
        jacobian = np.transpose(differences) / 1e-4
        direction = [np.cos(np.radians(angle)), np.sin(np.radians(angle))]
        gradient = np.linalg.solve(jacobian.T, direction)
        expected_size = size * np.linalg.det(jacobian) ** 0.5
        expected_angle = np.angle(gradient @ [1, 1j], deg=True)
        assert_allclose(actual, [*project_point(xy), expected_size, expected_angle], 1e-4)


def test_compute_inlier_mask_checks_location_size_and_angle():
    first = np.tile([10.0, 20, 4, 350], (7, 1))
    similarity = np.array([[0.0, -2, 100], [2, 0, 0], [0, 0, 1]])  # 90 degrees, scale 2.
    inlier_errors = [[0, 0, 0, 0], [2, 2, 0, 0], [0, 0, 3, 0], [0, 0, 0, -25]]
    outlier_errors = [[2, 2.5, 0, 0], [0, 0, 4.5, 0], [0, 0, 0, 35]]
    second = np.add([60.0, 20, 8, 80], inlier_errors + outlier_errors)
    assert compute_inlier_mask(first, second, similarity, 3).tolist() == [1] * 4 + [0] * 3
    reflection = np.diag([1.0, -1, 1])
    assert not compute_inlier_mask(first, first, reflection, 100).any()
    assert not compute_inlier_mask(first, first, None, 100).any()


def test_assign_grid_cells_matches_histogram():
    keypoints = np.random.default_rng(0).uniform(-0.5, [499.5, 299.5, 9, 360], (60, 4))
    keypoints[:2, :2] = [-0.5, -0.5], [499.5, 299.5]
    counts, *_ = np.histogram2d(*keypoints.T[1::-1], 8, [(-0.5, 299.5), (-0.5, 499.5)])
    cells, n_occupied = assign_grid_cells(keypoints, (300, 500))
    assert_array_equal(np.bincount(cells, minlength=64), counts.ravel())
    assert n_occupied == np.count_nonzero(counts)
