"""Tests of the registration to a template."""

import numpy as np
import pytest
from anomaly_samples import make_part, make_surface
from numpy.testing import assert_allclose

from skbof.anomaly._alignment import (
    ANGLE_COUNT,
    estimate_pose,
    fit_aligner,
    make_pose_matrix,
    make_thumbnails,
)

SHAPE = 64, 64


def make_samples(images):
    return [make_thumbnails(image[None].astype(np.float32), SHAPE) for image in images]


@pytest.mark.parametrize(("max_angle", "angle_count"), [(2, 1), (180, ANGLE_COUNT)])
def test_poses_are_accurate_to_fraction_of_pixel(max_angle, angle_count):
    rng = np.random.default_rng(0)
    angles = rng.uniform(-max_angle, max_angle, 12)
    shifts = rng.uniform(-4, 4, (12, 2))
    samples = make_samples(make_part(rng, *pose) for pose in zip(angles, shifts, strict=True))
    aligner, explained_variance = fit_aligner(samples, SHAPE)
    assert len(aligner["spectra"]) == angle_count
    assert explained_variance > 0.9
    # One point of the part must have the same template coordinates in every image.
    template_points = []
    for sample, angle, shift in zip(samples, angles, shifts, strict=True):
        image_point = make_pose_matrix(np.array([-np.radians(angle), *shift]), SHAPE) @ [48, 30, 1]
        matrix = make_pose_matrix(estimate_pose(sample, aligner), SHAPE)
        template_points.append(np.linalg.solve(matrix[:, :2], image_point - matrix[:, 2]))
    assert_allclose(template_points - np.mean(template_points, axis=0), 0, atol=0.3)


def test_color_orients_part_with_symmetric_luma():
    rng = np.random.default_rng(0)
    samples = []
    for quarter_turns in range(8):
        planes = rng.normal(0, 2, (3, *SHAPE)).astype(np.float32)
        planes[0, 26:38, 14:50] += 100
        planes[1, 26:38, 14:24] += 20
        samples.append(make_thumbnails(np.rot90(planes, -quarter_turns, (1, 2)).copy(), SHAPE))
    aligner, _ = fit_aligner(samples, SHAPE)
    angles = [estimate_pose(sample, aligner)[0] for sample in samples]
    assert_allclose(np.sin(np.diff(angles)), 1, atol=0.01)


def test_surface_and_fixed_part_are_not_aligned():
    rng = np.random.default_rng(0)
    aligner, variance = fit_aligner(make_samples(make_surface(rng, SHAPE) for _ in range(8)), SHAPE)
    assert aligner is None
    assert variance < 0.05
    aligner, variance = fit_aligner(make_samples(make_part(rng) for _ in range(8)), SHAPE)
    assert aligner is None
    assert variance > 0.95
