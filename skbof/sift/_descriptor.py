"""The layout and normalisation of a SIFT descriptor, for dense and keypoint sampling."""

import numpy as np

from skbof._core.jit import inline
from skbof._core.simd import convert, fma, full, reduce_add, sqrt
from skbof._core.types import IntArray, SimdVector
from skbof._images.dense_grid import N_CELLS

# A descriptor has the axes (cell row, cell column, orientation). As in OpenCV, the bins are ordered
# anticlockwise on the screen, starting from the keypoint's orientation.
N_ORIENTATIONS = 8
SIFT_LENGTH = N_CELLS * N_CELLS * N_ORIENTATIONS  # For one image plane.
# The total length for each value of ``color``. "chroma" appends two values per cell.
DESCRIPTOR_LENGTHS = {
    None: SIFT_LENGTH,
    "chroma": SIFT_LENGTH + 2 * N_CELLS**2,
    "opponent": 3 * SIFT_LENGTH,
}
CLIP_THRESHOLD = 0.2  # Relative to the L2 norm. Lowe (2004), section 6.1.
QUANTIZED_NORM = 512  # The L2 norm of a descriptor when it is rounded to uint8.
# Gradients below this fraction of the image's intensity range are rounding error.
CONTRAST_EPSILON = 1e-6

# ``descriptor[permutation]`` is the descriptor of the flipped patch, or of the patch rotated by 90°
# anticlockwise. A keypoint's orientation is reflected with the image, so it is VERTICAL_FLIP that
# gives the descriptor of an oriented keypoint in the horizontally flipped image.
_ENTRY_INDICES: IntArray = np.arange(SIFT_LENGTH).reshape(N_CELLS, N_CELLS, -1)
_BIN_INDICES = np.arange(N_ORIENTATIONS)
HORIZONTAL_FLIP = _ENTRY_INDICES[:, ::-1, N_ORIENTATIONS // 2 - _BIN_INDICES].ravel()
VERTICAL_FLIP = _ENTRY_INDICES[::-1, :, -_BIN_INDICES].ravel()
ROTATION_90 = np.rot90(_ENTRY_INDICES)[..., _BIN_INDICES - N_ORIENTATIONS // 4].ravel()


# Normalisation has three stages, separated by reductions. Dense SIFT runs each stage on a batch of
# patches, which hides the latency of those. For RootSIFT (Arandjelović and Zisserman, 2012),
# ``values`` are the square roots of the histograms: the square root of an L1-normalised descriptor
# equals the L2-normalised square roots.


@inline
def compute_clip_threshold(values: SimdVector, root: bool, min_norm: float) -> np.float32:
    """Return the threshold for ``values``, or 0 if the histograms' norm is below ``min_norm``."""
    histograms = values * values if root else values
    norm = np.sqrt(reduce_add(histograms * histograms))
    clip_threshold = np.float32(CLIP_THRESHOLD) * norm if norm >= min_norm else np.float32(0)
    return np.sqrt(clip_threshold) if root else clip_threshold


@inline
def compute_quantization_scale(values: SimdVector, clip_threshold: np.float32) -> np.float32:
    """Return the factor that scales the clipped ``values`` to an L2 norm of `QUANTIZED_NORM`."""
    clipped = min(values, full(clip_threshold, SIFT_LENGTH))
    if not clip_threshold:
        return np.float32(0)
    return np.float32(QUANTIZED_NORM) / np.sqrt(reduce_add(clipped * clipped))


@inline
def quantize_descriptor(
    values: SimdVector, clip_threshold: np.float32, scale: np.float32
) -> SimdVector:
    """Clip, scale and round ``values`` to integers in the range of uint8."""
    clipped = min(values, full(clip_threshold, SIFT_LENGTH))
    rounded = convert(fma(clipped, scale, 0.5), np.int32)
    non_negative = max(rounded, full(np.int32(0), SIFT_LENGTH))
    return min(non_negative, full(np.int32(255), SIFT_LENGTH))


@inline
def normalize_descriptor(histograms: SimdVector, root: bool, min_norm: float) -> SimdVector:
    """Return the quantised descriptor of `SIFT_LENGTH` histogram values.

    It is zero if the L2 norm of ``histograms`` is below ``min_norm``.
    """
    values = sqrt(histograms) if root else histograms
    clip_threshold = compute_clip_threshold(values, root, min_norm)
    scale = compute_quantization_scale(values, clip_threshold)
    return quantize_descriptor(values, clip_threshold, scale)
