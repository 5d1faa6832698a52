"""Rigid registration of each image to a template of the part.

A pose is (angle, x, y). It maps a template point ``p`` to ``rotate(p - center) + center + (x, y)``
in the image, in pixels of the working resolution. An exhaustive search by cross-correlation gives
the initial pose, and the inverse compositional Lucas-Kanade algorithm refines it.
"""

import math
from collections.abc import Sequence
from typing import TypedDict

import cv2
import numpy as np
from scipy import fft, ndimage

from skbof._core.types import Float32Array, Float64Array, Shape
from skbof._images.resize import resize
from skbof._images.warp import warp_affine
from skbof.anomaly._preprocessing import scale_shape

# Part of the saved format.
DIAGONALS = 64, 160  # Of the thumbnails for the search and for the refinement, in pixels.
BACKGROUND_SIGMA = 1 / 16  # Of the high-pass filter, as a fraction of the diagonal.
ITERATION_COUNT = 4
MAX_CANDIDATES = 4
CANDIDATE_MARGIN = 0.15  # Relative to the highest correlation.
PLANE_WEIGHTS = np.array([1, 4, 4], np.float32)  # Chroma has less contrast than luma.

# Tuned on the training images of five categories of MVTec AD.
ANGLE_COUNT = 60
MAX_TEMPLATE_IMAGES = 24
# A more general motion model must multiply the variance around the template by at most this.
MAX_VARIANCE_RATIO = 0.85
MAX_UNEXPLAINED_VARIANCE = 0.5  # Above this fraction, the images have no template in common.
MIN_RETAINED_ENERGY = 0.8  # A texture that fills the frame loses more than this when rotated.
POSE_MARGIN = 3  # The bound on a pose, as a multiple of the 90th percentile in training.

type Thumbnails = list[Float32Array]  # One (H, W, planes) for each of `DIAGONALS`.


def make_pose_matrix(pose: Float64Array, shape: Shape, scale: float = 1) -> Float64Array:
    """Return the affine matrix (2, 3) of ``pose``, for an image of ``shape`` at ``scale``."""
    cos = math.cos(pose[0])
    sin = math.sin(pose[0])
    rotation = np.array([[cos, -sin], [sin, cos]])
    center = (np.array(shape[::-1]) - 1) / 2
    return np.column_stack([rotation, center - rotation @ center + scale * pose[1:]])


def _warp(thumbnail: Float32Array, pose: Float64Array, scale: float) -> Float32Array:
    """Resample ``thumbnail`` in the template's frame, with zeros outside it."""
    matrix = make_pose_matrix(pose, thumbnail.shape[:2], scale)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return warp_affine(thumbnail, matrix, thumbnail.shape[1::-1], flags)


def _normalize(thumbnail: Float32Array) -> Float32Array:
    return thumbnail / (np.linalg.norm(thumbnail) + np.float32(1e-3))


def _crop_center(planes: Float32Array, shape: Shape) -> Float32Array:
    """Crop ``planes`` (n, H, W) to ``shape``, replicating their edges where they are smaller."""
    if planes.shape[1:] == shape:
        return planes
    rows, columns = (
        (np.arange(length) + (plane_length - length) // 2).clip(0, plane_length - 1)
        for length, plane_length in zip(shape, planes.shape[1:], strict=True)
    )
    return planes[:, rows[:, None], columns]


def make_thumbnails(planes: Float32Array, shape: Shape) -> Thumbnails:
    """Return band-pass filtered thumbnails of unit norm, of the central ``shape`` of ``planes``.

    The coarse one includes chroma, which may be all that orients a symmetric part.
    """
    coarse_shape, fine_shape = (
        scale_shape(shape, diagonal / math.hypot(*shape)) for diagonal in DIAGONALS
    )
    fine = resize(_crop_center(planes[: len(PLANE_WEIGHTS)], shape)[..., None], fine_shape)
    coarse = resize(fine, coarse_shape)
    background = ndimage.gaussian_filter(coarse, BACKGROUND_SIGMA * DIAGONALS[0], axes=(1, 2))
    return [
        _normalize(np.concatenate(coarse - background, axis=2) * PLANE_WEIGHTS[: len(coarse)]),
        _normalize(fine[0] - resize(background[:1], fine_shape)[0]),
    ]


def _compute_spectrum(thumbnail: Float32Array, angle: float = 0) -> np.ndarray:
    """Return each plane's Fourier transform, rotated and centered on a square canvas."""
    side = DIAGONALS[0]
    matrix = make_pose_matrix(np.array([angle, 0, 0]), thumbnail.shape[:2])
    matrix[:, 2] += (side - np.array(thumbnail.shape[1::-1])) // 2
    return fft.rfft2(warp_affine(thumbnail, matrix, (side, side)).transpose(2, 0, 1))


class Aligner(TypedDict):
    """A template, and the poses at which to search for it."""

    shape: Shape  # Of the template's frame.
    spectra: np.ndarray  # Conjugate spectra of the coarse template, at equally spaced angles.
    # For each thumbnail, (4, values): the Jacobian's pseudoinverse, and the template.
    solvers: list[Float32Array]
    max_pose: Float64Array  # A part beyond this is misplaced, and is not moved back.


def _make_aligner(templates: Thumbnails, shape: Shape, angle_count: int) -> Aligner:
    """Precompute the search at ``angle_count`` angles, and the refinement."""
    angles = np.arange(angle_count) * 2 * np.pi / angle_count
    spectra = np.conj([_compute_spectrum(templates[0], angle) for angle in angles])
    solvers = []
    for template, diagonal in zip(templates, DIAGONALS, strict=True):
        dy, dx = np.gradient(template, axis=(0, 1))
        y, x, _ = np.indices(template.shape) - (np.reshape(template.shape, (3, 1, 1, 1)) - 1) / 2
        jacobian = np.stack([(x * dy - y * dx) / diagonal, dx, dy, template]).reshape(4, -1).T
        units = np.array([1, math.hypot(*shape), math.hypot(*shape)])[:, None] / diagonal
        # The template's own column absorbs a difference in contrast.
        inverse = np.linalg.pinv(jacobian, rtol=1e-3)[:3] * units
        solvers.append(np.vstack([inverse, template.ravel()]).astype(np.float32))
    return Aligner(shape=shape, spectra=spectra, solvers=solvers, max_pose=np.full(3, np.inf))


def _refine_pose(
    pose: Float64Array, thumbnails: Thumbnails, level: int, aligner: Aligner
) -> tuple[Float64Array, float]:
    """Return the pose after Lucas-Kanade iterations, and its correlation with the template."""
    scale = DIAGONALS[level] / math.hypot(*aligner["shape"])
    for _ in range(ITERATION_COUNT):
        step = aligner["solvers"][level] @ _warp(thumbnails[level], pose, scale).ravel()
        angle = pose[0] - step[0]
        rotation = make_pose_matrix(np.array([angle, 0, 0]), aligner["shape"])[:, :2]
        pose = np.array([angle, *(pose[1:] - rotation @ step[1:3])])
    return pose, float(step[3])


def estimate_pose(thumbnails: Thumbnails, aligner: Aligner) -> Float64Array:
    """Return the pose of the template in the image of ``thumbnails``."""
    side = DIAGONALS[0]
    scale = side / math.hypot(*aligner["shape"])
    correlations = fft.irfft2((aligner["spectra"] * _compute_spectrum(thumbnails[0])).sum(axis=1))
    # A nearly symmetric part has several peaks, which the grid is too coarse to rank.
    peaks = correlations.max(axis=(1, 2))
    is_candidate = peaks >= ndimage.maximum_filter1d(peaks, 5, mode="wrap")
    is_candidate &= peaks >= peaks.max() - CANDIDATE_MARGIN * abs(peaks.max())
    angle_indices = np.flatnonzero(is_candidate)
    candidates = []
    for index in angle_indices[np.argsort(-peaks[angle_indices])[:MAX_CANDIDATES]]:
        y, x = divmod(correlations[index].argmax(), side)
        translation = ((np.array([x, y]) + side // 2) % side - side // 2) / scale
        pose = np.array([index * 2 * np.pi / len(peaks), *translation])
        candidates.append(_refine_pose(pose, thumbnails, 0, aligner))
    pose, _ = max(candidates, key=lambda candidate: candidate[1])
    pose, _ = _refine_pose(pose, thumbnails, 1, aligner)
    return pose.clip(-aligner["max_pose"], aligner["max_pose"])


def warp_thumbnails(thumbnails: Thumbnails, pose: Float64Array, shape: Shape) -> Thumbnails:
    """Resample the thumbnails of an image of ``shape`` in the template's frame."""
    return [
        _warp(thumbnail, pose, diagonal / math.hypot(*shape))
        for thumbnail, diagonal in zip(thumbnails, DIAGONALS, strict=True)
    ]


def _average_thumbnails(samples: Sequence[Thumbnails]) -> tuple[Thumbnails, Float64Array]:
    """Return the normalized mean, and each sample's variance that the others do not explain."""
    coarse, fine = (np.array(level) for level in zip(*samples, strict=True))
    total = fine.sum(axis=0)
    correlations = [np.vdot(_normalize(sample), _normalize(total - sample)) for sample in fine]
    templates = [_normalize(coarse.mean(axis=0)), _normalize(total)]
    return templates, 1 - np.square(np.clip(correlations, 0, 1))


def _fit_template(
    samples: Sequence[Thumbnails], templates: Thumbnails, shape: Shape, angle_count: int
) -> tuple[Aligner, float]:
    """Alternate registration and averaging. Also return the median unexplained variance."""
    for _ in range(2):
        aligner = _make_aligner(templates, shape, angle_count)
        poses = np.array([estimate_pose(sample, aligner) for sample in samples])
        if angle_count == 1:  # Move the template to the typical pose.
            poses -= np.median(poses, axis=0)
        aligned = [warp_thumbnails(*pair, shape) for pair in zip(samples, poses, strict=True)]
        templates, variances = _average_thumbnails(aligned)
    aligner = _make_aligner(templates, shape, angle_count)
    if angle_count == 1:
        aligner["max_pose"] = POSE_MARGIN * np.quantile(abs(poses), 0.9, axis=0)
    energy = np.median([np.square(coarse).sum() for coarse, _ in aligned])
    return aligner, float(np.median(variances)) if energy > MIN_RETAINED_ENERGY else 1.0


def fit_aligner(samples: Sequence[Thumbnails], shape: Shape) -> tuple[Aligner | None, float]:
    """Select the simplest motion model that fits the thumbnails of images of ``shape``.

    The models are no motion, translation with a small rotation, and any rigid motion. Returns the
    aligner or None, and the fraction of the images' variance that their template explains.
    """
    _, variances = _average_thumbnails(samples)
    reference = samples[int(variances.argmin())]
    best_aligner = None
    best_variance = float(np.median(variances))
    for angle_count in 1, ANGLE_COUNT:
        aligner, variance = _fit_template(samples, reference, shape, angle_count)
        if variance < min(MAX_VARIANCE_RATIO * best_variance, MAX_UNEXPLAINED_VARIANCE):
            best_aligner = aligner
            best_variance = variance
    return best_aligner, 1 - best_variance
