"""Affine warps that never start OpenCV's own thread pool, so that ``n_jobs`` limits threads.

``cv2.setNumThreads`` is not an option: it crashes another thread that is using the pool.
"""

from typing import Any

import cv2
import numpy as np

from skbof._core.parallel import make_slices
from skbof._core.types import Float64Array, NumericArray

MAX_SERIAL_BYTES = 2**16  # OpenCV warps one row, or this many bytes, on the calling thread.


def warp_affine(
    image: NumericArray,
    matrix: Float64Array,
    size: tuple[int, int],
    flags: int = cv2.INTER_LINEAR,
    **options: Any,
) -> NumericArray:
    """Return ``cv2.warpAffine`` of the same arguments, computed in strips of rows.

    ``matrix`` is (2, 3), and ``size`` is the output's (width, height), as in OpenCV.
    """
    width, height = size
    out = np.empty((height, width, *image.shape[2:]), image.dtype)
    # Moving the output's origin down one row adds this to the translation.
    row_offset = matrix[:, 1] if flags & cv2.WARP_INVERSE_MAP else np.array([0, -1])
    for rows in make_slices(height, max(MAX_SERIAL_BYTES // out[0].nbytes, 1)):
        strip_matrix = np.column_stack([matrix[:, :2], matrix[:, 2] + rows.start * row_offset])
        cv2.warpAffine(
            image, strip_matrix, (width, rows.stop - rows.start), out[rows], flags, **options
        )
    return out
