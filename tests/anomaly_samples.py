"""Synthetic parts and surfaces for the tests of anomaly detection."""

import cv2
import numpy as np

SIDE = 48


def quantize_pixels(pixels):
    return np.clip(np.rint(pixels), 0, 255).astype(np.uint8)


def make_surface(rng, shape=(SIDE, SIDE), n_channels=1):
    """Return smooth noise, of shape (height, width) or (height, width, n_channels)."""
    noise = rng.standard_normal((shape[0] + 8, shape[1] + 8, n_channels))
    return quantize_pixels(120 + 60 * cv2.GaussianBlur(noise, (0, 0), 1.2)[4:-4, 4:-4])


def make_part(rng, angle=0, shift=(0, 0), *, has_hole=True, has_tab=True):
    """Return a 64 × 64 bracket, rotated by ``angle`` degrees and shifted by (x, y)."""
    pixels = np.full((256, 256), 50, np.float32)
    pixels[100:156, 56:200] = 180
    if has_tab:
        pixels[64:100, 56:100] = 180
    if has_hole:
        cv2.circle(pixels, (164, 128), 14, 50, -1)
    matrix = cv2.getRotationMatrix2D((127.5, 127.5), float(angle), 1)
    matrix[:, 2] += 4 * np.asarray(shift)
    pixels = cv2.warpAffine(pixels, matrix, (256, 256), borderValue=50)
    pixels = cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_AREA)
    return quantize_pixels(pixels + rng.normal(0, 2, pixels.shape))


def add_spot(image, x=30, y=12, side=6, value=250):
    """Return a copy of ``image`` with a square whose top-left corner is (x, y)."""
    defective = image.copy()
    defective[y : y + side, x : x + side] = value
    return defective


def find_peak(anomaly_map):
    """Return the (x, y) of the maximum."""
    return np.array(np.unravel_index(anomaly_map.argmax(), anomaly_map.shape)[::-1])
