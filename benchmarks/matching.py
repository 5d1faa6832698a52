"""Measure keypoint matching on the Oxford affine sequences, with skbof and with OpenCV.

The first table has the number of correct matches and the precision. The second has the error and
time of homography estimation from two image files, on one thread.

The directory holds one subdirectory per sequence, with images ``img1`` to ``img6`` and ground-truth
homographies ``H1to2p`` to ``H1to6p``. The data are by Mikolajczyk and colleagues.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from harness import get_cpu_description, measure_seconds, print_header, print_row

from skbof import SIFTExtractor, match_images

FLANN_PARAMETERS = {"algorithm": 1, "trees": 4}  # Randomized k-d trees, the default for floats.
MAX_DISTANCE_RATIO = 0.8  # Of the nearest descriptor to the second nearest, in Lowe's ratio test.
REPROJECTION_THRESHOLD = 3  # In pixels, for a correct match and for an inlier of MAGSAC.
OPENCV_KEYPOINT_OFFSET = 0.25  # OpenCV's keypoints have this bias in x and y, in pixels.
ERROR_GRID_STEP = 10  # In pixels, between the points at which a homography is evaluated.


class Features(NamedTuple):
    """The keypoint coordinates (k, 2) and descriptors (k, 128) of one image."""

    xy: np.ndarray
    descriptors: np.ndarray


def extract_skbof_features(image):
    descriptor_sets = SIFTExtractor(sampling="keypoints", max_size=None).transform([image])
    return Features(descriptor_sets.keypoints[:, :2], descriptor_sets.descriptors)


def extract_opencv_features(image):
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(image, None)
    return Features(cv2.KeyPoint.convert(keypoints) - OPENCV_KEYPOINT_OFFSET, descriptors)


def match_features(matcher, first, second):
    """Return the coordinates in each image of the matches that pass the ratio test."""
    neighbors = matcher.knnMatch(np.float32(first.descriptors), np.float32(second.descriptors), k=2)
    matches = [
        nearest
        for nearest, second_nearest in neighbors
        if nearest.distance < MAX_DISTANCE_RATIO * second_nearest.distance
    ]
    source_xy = first.xy[[match.queryIdx for match in matches]]
    target_xy = second.xy[[match.trainIdx for match in matches]]
    return source_xy, target_xy


def count_matches(first, second, gt_homography):
    """Return the number of correct matches, and of all matches."""
    source_xy, target_xy = match_features(cv2.BFMatcher(), first, second)
    if not len(source_xy):
        return 0, 0
    expected_xy = cv2.perspectiveTransform(np.float64([source_xy]), gt_homography)[0]
    errors = np.linalg.norm(expected_xy - target_xy, axis=1)
    return np.count_nonzero(errors <= REPROJECTION_THRESHOLD), len(errors)


def count_sequence_matches(directory):
    """Yield the name of each image pair, and the match counts of skbof and of OpenCV."""
    images = [cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in sorted(directory.glob("img?.*"))]
    feature_lists = [
        [extract_features(image) for image in images]
        for extract_features in (extract_skbof_features, extract_opencv_features)
    ]
    for i in range(1, len(images)):
        gt_homography = np.loadtxt(directory / f"H1to{i + 1}p")
        counts = [
            count_matches(features[0], features[i], gt_homography) for features in feature_lists
        ]
        yield f"{directory.name} 1 to {i + 1}", counts


def print_match_counts(name, counts):
    cells = []
    for correct_count, match_count in counts:
        cells += [correct_count, f"{correct_count / max(match_count, 1):.1%}"]
    print_row(name, *cells)


def estimate_skbof_homography(first_path, second_path):
    return match_images(first_path, second_path, random_state=0, n_jobs=1).matrix


def estimate_opencv_homography(first_path, second_path):
    """Estimate the homography with SIFT, FLANN, the ratio test and MAGSAC."""
    first = extract_opencv_features(cv2.imread(first_path, cv2.IMREAD_GRAYSCALE))
    second = extract_opencv_features(cv2.imread(second_path, cv2.IMREAD_GRAYSCALE))
    source_xy, target_xy = match_features(cv2.FlannBasedMatcher(FLANN_PARAMETERS), first, second)
    return cv2.findHomography(source_xy, target_xy, cv2.USAC_MAGSAC, REPROJECTION_THRESHOLD)[0]


def format_reprojection_error(homography, gt_homography, image_shape):
    """Format the mean reprojection error of ``homography`` over the overlap of the two images."""
    if homography is None:
        return "no matrix"
    height, width = image_shape
    grid = np.mgrid[:width:ERROR_GRID_STEP, :height:ERROR_GRID_STEP]
    grid_xy = grid.reshape(2, 1, -1).T.astype(float)
    actual_xy = cv2.perspectiveTransform(grid_xy, homography)[:, 0]
    expected_xy = cv2.perspectiveTransform(grid_xy, gt_homography)[:, 0]
    in_overlap = ((expected_xy >= 0) & (expected_xy < (width, height))).all(axis=1)
    errors = np.linalg.norm(actual_xy - expected_xy, axis=1)
    return f"{errors[in_overlap].mean():.2f}"


def benchmark_homographies(directory):
    first_path, *other_paths = sorted(directory.glob("img?.*"))
    image_shape = cv2.imread(first_path).shape[:2]
    implementations = estimate_skbof_homography, estimate_opencv_homography
    for image_number, second_path in enumerate(other_paths, 2):
        gt_homography = np.loadtxt(directory / f"H1to{image_number}p")
        errors = [
            format_reprojection_error(function(first_path, second_path), gt_homography, image_shape)
            for function in implementations
        ]
        seconds = [
            [measure_seconds(function, first_path, second_path) for function in implementations]
            for _ in range(2)
        ]
        skbof_time, opencv_time = 1000 * np.min(seconds, axis=0)
        time_cells = f"{skbof_time:.0f}", f"{opencv_time:.0f}", f"{opencv_time / skbof_time:.1f}×"
        print_row(f"{directory.name} 1 to {image_number}", *errors, *time_cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    sequences = sorted(path.parent for path in directory.glob("*/H1to2p"))
    if not sequences:
        parser.error(f"No subdirectory of {directory} contains a file named H1to2p.")
    cv2.setNumThreads(1)
    print(f"{get_cpu_description()}; OpenCV {cv2.__version__}")

    print_header("pair", "skbof: correct", "precision", "OpenCV: correct", "precision")
    pair_counts = dict(pair for sequence in sequences for pair in count_sequence_matches(sequence))
    for name, counts in pair_counts.items():
        print_match_counts(name, counts)
    print_match_counts("all", np.sum(list(pair_counts.values()), axis=0))

    print_header("pair", "skbof: error", "OpenCV: error", "skbof: ms", "OpenCV: ms", "speedup")
    for sequence in sequences:
        benchmark_homographies(sequence)


if __name__ == "__main__":
    main()
