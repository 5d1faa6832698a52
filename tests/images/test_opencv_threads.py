"""With n_jobs=1, OpenCV's own thread pool never starts."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")

SCRIPT = """
import os, cv2, numpy as np, skbof
from PIL import Image
from skbof.datasets import read_image
cv2.setNumThreads(4)
pixels = np.random.default_rng(0).integers(0, 256, (700, 900, 4), np.uint8)
thread_count = len(os.listdir("/proc/self/task"))
{}
print(len(os.listdir("/proc/self/task")) - thread_count, cv2.getNumThreads())
"""


def test_decoding_starts_no_thread(run_python):
    statements = """
for name in "a.bmp", "a.ppm", "a.webp", "a.png", "a.jpg":
    Image.fromarray(pixels[..., :3]).save(name, lossless=True)
    skbof.HOGTransformer(n_jobs=1).fit_transform([name])
    assert name == "a.jpg" or np.array_equal(read_image(name), pixels[..., :3])
Image.fromarray(pixels).save("alpha.webp")
read_image("alpha.webp")
"""
    assert run_python("-c", SCRIPT.format(statements)).split() == ["0", "4"]


def test_warp_affine_equals_opencv_and_starts_no_thread(run_python):
    statements = """
from skbof._images.warp import warp_affine
matrix = cv2.getRotationMatrix2D((400, 300), 30, 1.1)
cases = [
    (np.float32(image), flags)
    for image in (pixels[..., 0], pixels[..., :3])
    for flags in (cv2.INTER_LINEAR, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
]
results = [warp_affine(image, matrix, (800, 601), flags, borderValue=9) for image, flags in cases]
"""
    comparison = """
for (image, flags), result in zip(cases, results):
    expected = cv2.warpAffine(image, matrix, (800, 601), flags=flags, borderValue=9)
    np.testing.assert_allclose(result, expected, atol=0.1)
"""
    assert run_python("-c", SCRIPT.format(statements) + comparison).split() == ["0", "4"]


def test_sift_describe_starts_no_thread_for_large_rotated_patch(run_python):
    statement = "skbof.SIFTExtractor(n_jobs=1).describe([pixels[..., 0]], [[[450, 350, 690, 30]]])"
    assert run_python("-c", SCRIPT.format(statement)).split() == ["0", "4"]
