"""Models, images and figure accessors shared by the tests of skbof.plot."""

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skbof import BoFEncoder, SIFTExtractor
from skbof.plot._words import TILE_SIDE, TILE_SPACING

CLASS_NAMES = np.array(["brick", "galaxies", "grass", "gravel", "moon", "tissue"])


def make_extractor(**parameters):
    return SIFTExtractor(**{"step": 8, "patch_sizes": (16,), "color": None} | parameters)


def make_bof_pipeline(*final_steps, **encoder_parameters):
    encoder = BoFEncoder(12, random_state=0, **{"norm": None, "pyramid": None} | encoder_parameters)
    return make_pipeline(make_extractor(), encoder, *map(clone, final_steps))


def make_gradient_image(degrees, shape=(48, 48)):
    """Return a linear intensity ramp whose gradient is ``degrees`` clockwise from the x axis."""
    y, x = np.indices(shape)
    return x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))


def render_rgba(ax):
    ax.figure.canvas.draw()
    return np.array(ax.figure.canvas.buffer_rgba())


def get_montage_tiles(ax):
    """Return the tiles of plot_words, of shape (rows, columns, TILE_SIDE, TILE_SIDE, 3)."""
    montage = np.pad(ax.images[0].get_array(), [(0, TILE_SPACING), (0, TILE_SPACING), (0, 0)])
    stride = TILE_SIDE + TILE_SPACING
    padded_tiles = montage.reshape(len(montage) // stride, stride, -1, stride, 3)
    return padded_tiles[:, :TILE_SIDE, :, :TILE_SIDE].swapaxes(1, 2)
