"""The scratch buffers that the stages of keypoint SIFT share."""

from typing import NamedTuple

from skbof._core.types import Float32Array, IntArray, UInt8Array


class Workspace(NamedTuple):
    """The scratch buffers for one image. Only `base_images` grows with the image height.

    An axis called "ring rows" is a ring buffer of the most recent rows.
    """

    # (planes, N_SCALES, ring rows, columns): the Gaussian levels on which keypoints are described.
    gaussians: Float32Array
    # (2, planes, rows, columns): a double buffer, for the current octave and the next.
    base_images: Float32Array
    # (N_LEVELS, columns): the current row of each level, after the vertical blur only.
    blurred_rows: Float32Array
    # (N_LEVELS - 1, ring rows, columns): the difference of Gaussians (DoG).
    dog: Float32Array
    # (capacity, 2): the level and x of the candidate extrema in the current row.
    candidates: IntArray
    # (ring rows, columns): a bit for each level, set where a subpixel refinement has ended.
    visited: UInt8Array
    # (N_PATCH_FIELDS, N_CORNERS): the values sampled around one keypoint.
    patch: Float32Array
    # (2, N_CORNERS): offsets of the patch's pixels in `gaussians`; then, histogram bin indices.
    indices: IntArray
    # (N_PARTIAL_HISTOGRAMS × N_BINS,): the orientation histograms of the patch.
    histograms: Float32Array
    # (CELL_ROW_LENGTH, GRID_SIZE): the patch, pooled along one axis.
    partial_sums: Float32Array
    # (GRID_SIZE, CELL_ROW_LENGTH): the transpose of `partial_sums`.
    transposed_sums: Float32Array
