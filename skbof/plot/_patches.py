"""Extraction of the image patch that a descriptor was computed from."""

import numpy as np
from scipy.ndimage import map_coordinates

from skbof._images.resize import resize


def extract_patch(pixels: np.ndarray, geometry: np.ndarray, output_side: int) -> np.ndarray:
    """Resample a square patch of an RGB image to ``output_side`` pixels, rotated to angle zero.

    ``geometry`` is (x, y, side, angle in degrees).
    """
    x, y, side, angle = geometry
    # Sample at full resolution and downscale afterwards, to prevent aliasing in a large patch.
    n_samples = max(int(side), output_side)
    offsets = (np.arange(n_samples) - (n_samples - 1) / 2) * side / n_samples
    # Coordinates are complex numbers x + iy, so that rotation is a multiplication.
    grid = offsets + 1j * offsets[:, None]
    points = x + 1j * y + grid * np.exp(1j * np.radians(angle))
    channels = [
        map_coordinates(channel, [points.imag, points.real], order=1, mode="nearest")
        for channel in pixels.transpose(2, 0, 1)
    ]
    return resize(np.dstack(channels)[None], (output_side, output_side))[0]
