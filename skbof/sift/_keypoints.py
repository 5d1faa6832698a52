"""Lowe's keypoint detector and descriptor.

Each octave is processed in one pass from top to bottom. Each iteration appends a row to the scale
space, and detects the extrema a few rows above it. The descriptor of an extremum is deferred until
its patch is about to be overwritten in the ring buffer, and is computed only if the extremum is
then still among the ``max_keypoints`` highest contrasts.
"""

import math
from typing import NamedTuple

import numpy as np

from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.simd import borrow, count_trailing_zeros, store
from skbof._core.types import Buffers, Float32Array, IntArray, Shape, UInt8Array
from skbof.sift._buffers import Workspace
from skbof.sift._cells import DESCRIPTOR_SPACING, compute_cell_histograms
from skbof.sift._descriptor import CONTRAST_EPSILON, SIFT_LENGTH, normalize_descriptor
from skbof.sift._extrema import (
    BORDER_WIDTH,
    CONTRAST,
    FIXED_ORIENTATION,
    FRACTIONAL_LEVEL,
    INITIAL_ROW,
    LEVEL,
    MAX_OFFSET,
    N_EXTREMUM_FIELDS,
    OCTAVE,
    REFINEMENT_RADIUS,
    Thresholds,
    X,
    Y,
    detect_row_extrema,
)
from skbof.sift._orientation import ORIENTATION_SPACING, find_orientation_peaks, interpolate_peak
from skbof.sift._patch import PatchTransform, sample_gradients
from skbof.sift._scale_space import (
    BASE_SIGMA,
    N_SCALES,
    Octave,
    append_scale_space_row,
    copy_base_image,
    reflect_padding,
)
from skbof.sift._workspace import MAX_PATCH_RADIUS, allocate_workspace

# The initial capacity of the output buffers, which is more than photographs need. An image that
# fills them is processed again with a larger capacity.
PIXELS_PER_KEYPOINT = 12
MIN_CAPACITY = 64
CAPACITY_GROWTH_FACTOR = 4


class KeypointOptions(NamedTuple):
    """The validated parameters of keypoint detection."""

    max_keypoints: int | None
    contrast_threshold: float
    edge_threshold: float
    upright: bool


class _OutputBuffers(NamedTuple):
    """The arrays that `_process_octaves` writes."""

    extrema: Float32Array  # (capacity, N_EXTREMUM_FIELDS)
    # A min-heap of the `max_keypoints` highest contrasts. Extrema below its root are not described.
    contrast_heap: Float32Array
    keypoints: Float32Array  # (capacity, 4): x, y, size and angle.
    contrasts: Float32Array  # (capacity,)
    descriptors: UInt8Array  # (capacity, planes × SIFT_LENGTH)


@inline
def _get_octave(octaves: IntArray, index: int) -> Octave:
    return Octave(octaves[index, 0], octaves[index, 1], octaves[index, 2])


@inline
def _make_patch_transform(
    extremum: Float32Array, spacing: float, orientation: float
) -> PatchTransform:
    """Return the grid's transform. ``spacing`` is in pixels, ``orientation`` in revolutions."""
    angle = 2 * np.pi * orientation
    step_x = np.float32(spacing * math.cos(angle))
    step_y = np.float32(spacing * math.sin(angle))
    return PatchTransform(extremum[X], extremum[Y], step_x, step_y)


@inline
def _push_pop_heap(heap: Float32Array, value: float) -> None:
    """Replace the minimum of the binary min-heap ``heap`` by ``value``, if that is higher."""
    if not len(heap) or value <= heap[0]:
        return
    parent, child = 0, 1
    while child < len(heap):
        child += heap[min(child + 1, len(heap) - 1)] < heap[child]
        if heap[child] >= value:
            break
        heap[parent] = heap[child]
        parent, child = child, 2 * child + 1
    heap[parent] = value


@inline
def _describe_extremum(
    extremum: Float32Array,
    octaves: IntArray,
    use_fixed_orientation: bool,
    root: bool,
    workspace: Workspace,
    outputs: _OutputBuffers,
    count: np.int64,
) -> np.int64:
    """Append a keypoint for each orientation of ``extremum``, and return the new ``count``.

    Keypoints beyond the capacity of ``outputs`` are dropped.
    """
    gaussians, patch, indices = workspace.gaussians, workspace.patch, workspace.indices
    level_index = int(extremum[LEVEL]) - 1
    sigma = BASE_SIGMA * np.exp2(extremum[FRACTIONAL_LEVEL] / N_SCALES)
    octave_index = int(extremum[OCTAVE])
    octave = _get_octave(octaves, octave_index)
    pixel_size = (1 << octave_index) / 2  # In pixels of the image.
    peak_mask = 1
    if not use_fixed_orientation:
        transform = _make_patch_transform(extremum, sigma * ORIENTATION_SPACING, 0.0)
        sample_gradients(gaussians[0, level_index], octave, transform, patch, indices)
        peak_mask = find_orientation_peaks(patch, indices, workspace.histograms)
    while peak_mask and count < len(outputs.keypoints):
        orientation = (
            extremum[FIXED_ORIENTATION]
            if use_fixed_orientation
            else interpolate_peak(workspace.histograms, count_trailing_zeros(peak_mask))
        )
        peak_mask &= peak_mask - 1
        transform = _make_patch_transform(extremum, sigma * DESCRIPTOR_SPACING, orientation)
        for plane in range(len(gaussians)):
            sample_gradients(gaussians[plane, level_index], octave, transform, patch, indices)
            histograms = compute_cell_histograms(
                patch, workspace.partial_sums, workspace.transposed_sums
            )
            descriptor = normalize_descriptor(histograms, root, CONTRAST_EPSILON)
            store(outputs.descriptors, (count, plane * SIFT_LENGTH), descriptor)
        keypoint = outputs.keypoints[count]
        keypoint[0], keypoint[1] = extremum[X] * pixel_size, extremum[Y] * pixel_size
        keypoint[2] = 2 * sigma * pixel_size
        # Rounding to float32 before the modulo keeps the angle below 360.
        keypoint[3] = np.float32(360 * (orientation + 1)) % np.float32(360)
        outputs.contrasts[count] = extremum[CONTRAST]
        count += 1
        if peak_mask:  # Each further orientation counts towards max_keypoints too.
            _push_pop_heap(outputs.contrast_heap, extremum[CONTRAST])
    return count


@kernel
def _process_octaves(
    planes: Float32Array,
    octaves: IntArray,
    min_contrast: float,
    min_isotropy: float,
    use_fixed_orientation: bool,
    root: bool,
    n_provided_extrema: int,
    workspace_buffers: Buffers,
    output_buffers: Buffers,
) -> np.int64:
    """Detect and describe the keypoints of ``planes`` (planes, H, W), and return their count.

    The capacity of ``output_buffers`` is returned if they are full. ``octaves`` is from
    `_compute_octave_layout`. If ``n_provided_extrema`` is positive, detection is skipped: the
    extrema are already in ``output_buffers``, sorted by octave and row.
    """
    workspace = Workspace(*borrow(workspace_buffers))
    outputs = _OutputBuffers(*borrow(output_buffers))
    extrema, contrast_heap = outputs.extrema, outputs.contrast_heap
    thresholds = Thresholds(min_contrast, min_isotropy)
    copy_base_image(planes, workspace.base_images[0])
    # Numba types a plain 0 as a literal, and would compile the helpers a second time for it.
    n_extrema, n_processed, n_keypoints = np.int64(n_provided_extrema), np.int64(0), np.int64(0)
    max_row_delay = workspace.gaussians.shape[2] - MAX_PATCH_RADIUS - 1
    for octave_index in range(len(octaves)):
        octave = _get_octave(octaves, octave_index)
        shape = octave.height, octave.width
        base_image = workspace.base_images[octave_index & 1]
        next_base_image = workspace.base_images[~octave_index & 1]
        reflect_padding(base_image, shape if octave_index else planes.shape[1:])
        for y in range(octave.height):
            append_scale_space_row(base_image, next_base_image, octave, y, workspace)
            if not n_provided_extrema:
                first_new_index = n_extrema
                n_extrema = detect_row_extrema(
                    y - REFINEMENT_RADIUS, shape, thresholds, workspace, extrema, n_extrema
                )
                for i in range(first_new_index, n_extrema):
                    extrema[i, OCTAVE] = octave_index
                    _push_pop_heap(contrast_heap, extrema[i, CONTRAST])
            is_last_row = (octave_index == len(octaves) - 1) & (y == octave.height - 1)
            while n_processed < n_extrema:
                extremum = extrema[n_processed]
                row_offset = _get_octave(octaves, int(extremum[OCTAVE])).row_offset
                row_delay = octave.row_offset + y - (row_offset + int(extremum[INITIAL_ROW]))
                if row_delay < max_row_delay and not is_last_row:
                    break
                if not len(contrast_heap) or extremum[CONTRAST] >= contrast_heap[0]:
                    n_keypoints = _describe_extremum(
                        extremum,
                        octaves,
                        use_fixed_orientation,
                        root,
                        workspace,
                        outputs,
                        n_keypoints,
                    )
                n_processed += 1
        if n_extrema == len(extrema):
            return n_extrema
    return n_keypoints


def _compute_octave_layout(image_shape: Shape, min_side: int) -> IntArray:
    """Return a row of `Octave` fields for each octave whose sides are at least ``min_side``."""
    octaves = []
    row_offset = 0
    height = 2 * image_shape[0] - 1
    width = 2 * image_shape[1] - 1
    while min(height, width) >= min_side:
        octaves.append((row_offset, height, width))
        row_offset += height
        height = (height + 1) // 2
        width = (width + 1) // 2
    return np.array(octaves, np.int64).reshape(-1, 3)


def _allocate_outputs(capacity: int, n_planes: int, max_keypoints: int | None) -> _OutputBuffers:
    return _OutputBuffers(
        extrema=np.zeros((capacity, N_EXTREMUM_FIELDS), np.float32),
        contrast_heap=np.zeros(min(max_keypoints or 0, capacity), np.float32),
        keypoints=np.empty((capacity, 4), np.float32),
        contrasts=np.empty(capacity, np.float32),
        descriptors=np.empty((capacity, n_planes * SIFT_LENGTH), np.uint8),
    )


def detect_and_describe(
    planes: Float32Array, options: KeypointOptions, root: bool
) -> tuple[Float32Array, UInt8Array]:
    """Detect keypoints in the first of ``planes`` (planes, H, W), and describe them in each plane.

    Returns float32 keypoints (k, 4) and uint8 descriptors (k, planes × 128). They are sorted by
    descending contrast if ``max_keypoints`` is set, and otherwise by octave and row.
    """
    # `contrast_threshold` has OpenCV's scale.
    min_contrast = max(options.contrast_threshold / N_SCALES, CONTRAST_EPSILON)
    # r / (r + 1)², for the ratio r of principal curvatures (section 4.1).
    min_isotropy = 1 / (options.edge_threshold + 2 + 1 / options.edge_threshold)
    octaves = _compute_octave_layout(planes.shape[1:], min_side=2 * BORDER_WIDTH + 1)
    workspace = allocate_workspace(planes.shape, extend_ring=options.max_keypoints is not None)
    capacity = MIN_CAPACITY + planes[0].size // PIXELS_PER_KEYPOINT
    while True:
        outputs = _allocate_outputs(capacity, len(planes), options.max_keypoints)
        count = _process_octaves(
            as_readonly_contiguous(planes),
            octaves,
            min_contrast,
            min_isotropy,
            use_fixed_orientation=options.upright,
            root=root,
            n_provided_extrema=0,
            workspace_buffers=workspace,
            output_buffers=(*outputs,),
        )
        if count < capacity:
            break
        capacity *= CAPACITY_GROWTH_FACTOR
    if options.max_keypoints is None:
        return outputs.keypoints[:count].copy(), outputs.descriptors[:count].copy()
    top_indices = np.argsort(-outputs.contrasts[:count], kind="stable")[: options.max_keypoints]
    return outputs.keypoints[top_indices], outputs.descriptors[top_indices]


def describe_keypoints(
    planes: Float32Array, keypoints: Float32Array, root: bool, out: UInt8Array
) -> None:
    """Fill ``out`` (k, planes × 128) for ``keypoints`` (k, 4), each at its nearest level."""
    # Bilinear interpolation needs two pixels along each axis.
    octaves = _compute_octave_layout(planes.shape[1:], min_side=2)
    if not len(octaves) or not len(keypoints):
        return
    # Levels counted from level 0 of the first octave.
    global_levels = N_SCALES * np.log2(keypoints[:, 2] / BASE_SIGMA)
    octave_indices = ((global_levels - 0.5) // N_SCALES).clip(0, len(octaves) - 1).astype(np.int64)
    order = np.lexsort([keypoints[:, 1], octave_indices])
    keypoints = keypoints[order]
    octave_indices = octave_indices[order]
    levels = global_levels[order] - N_SCALES * octave_indices
    octave_heights = octaves[octave_indices, 1]

    # One unused row keeps the kernel from reporting full buffers.
    outputs = _allocate_outputs(len(keypoints) + 1, len(planes), None)
    extrema = outputs.extrema[:-1]
    extrema[:, [X, Y]] = keypoints[:, :2].clip(0) * 2.0 ** (1 - octave_indices[:, None])
    extrema[:, FRACTIONAL_LEVEL] = np.minimum(levels, N_SCALES + MAX_OFFSET)
    extrema[:, LEVEL] = np.rint(extrema[:, FRACTIONAL_LEVEL]).clip(1, N_SCALES)
    extrema[:, INITIAL_ROW] = np.minimum(extrema[:, Y], octave_heights - 1)
    extrema[:, FIXED_ORIENTATION] = keypoints[:, 3] / 360
    extrema[:, OCTAVE] = octave_indices
    _process_octaves(
        as_readonly_contiguous(planes),
        octaves[: octave_indices[-1] + 1],
        min_contrast=0.0,
        min_isotropy=0.0,
        use_fixed_orientation=True,
        root=root,
        n_provided_extrema=len(keypoints),
        workspace_buffers=allocate_workspace(planes.shape, extend_ring=False),
        output_buffers=(*outputs,),
    )
    out[order] = outputs.descriptors[:-1]
