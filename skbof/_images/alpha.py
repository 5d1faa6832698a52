"""Alpha compositing of images over a white or black background."""

import itertools

import numpy as np

from skbof._core.parallel import make_slices
from skbof._core.types import BoolArray, ImageStack

PIXELS_PER_BLOCK = 2**16  # Compositing needs several floats per pixel, so it runs in blocks.
# A channel is alpha if this fraction of its pixels is fully opaque. Saturated pixels are fewer.
MIN_OPAQUE_FRACTION = 0.1
# A sparse drawing has fewer. It needs both of these fractions: of all pixels, and of nonzero ones.
MIN_SPARSE_OPAQUE_FRACTION = 0.005
MIN_OPAQUE_FOREGROUND_FRACTION = 1 / 3
# A foreground within this fraction of white counts as white, because lossy compression alone
# changes it by a few gray levels.
WHITE_TOLERANCE = 1 / 64
_OPAQUE_BY_DTYPE = {"u1": 255, "u2": 65535, "f": 1}


def _make_blocks(stack: np.ndarray) -> list[tuple[slice, slice]]:
    """Return (images, rows) slices in memory order: several small images, or rows of one large."""
    n_images, height, width = stack.shape[:3]
    image_slices = make_slices(n_images, max(PIXELS_PER_BLOCK // (height * width), 1))
    row_slices = make_slices(height, max(PIXELS_PER_BLOCK // width, 1))
    return list(itertools.product(image_slices, row_slices))


def _get_opaque_value(dtype: np.dtype) -> float:
    return _OPAQUE_BY_DTYPE.get("f" if dtype.kind == "f" else dtype.str[1:], np.nan)


def detect_alpha(stack: np.ndarray, opaque: float | None = None) -> BoolArray:
    """Return, for each image of ``stack`` (n, H, W, 2 or 4), whether its last channel is alpha.

    It is if it is constant, or if it lies within [0, ``opaque``] and enough pixels are opaque.
    Otherwise it is a band of data, such as near-infrared or a fluorescent stain.
    """
    channel = np.asarray(stack)[..., -1]
    opaque = opaque or _get_opaque_value(stack.dtype)
    minima = channel.min(axis=(1, 2))
    maxima = channel.max(axis=(1, 2))
    is_constant = minima == maxima
    if is_constant.all():
        return is_constant
    opaque_counts = np.zeros(len(stack), np.int64)
    nonzero_counts = np.zeros(len(stack), np.int64)
    for images, rows in _make_blocks(channel):
        block = channel[images, rows]
        opaque_counts[images] += np.count_nonzero(block == opaque, axis=(1, 2))
        nonzero_counts[images] += np.count_nonzero(block, axis=(1, 2))
    opaque_fractions = opaque_counts / channel[0].size
    is_sparse_drawing = (opaque_fractions >= MIN_SPARSE_OPAQUE_FRACTION) & (
        opaque_counts >= MIN_OPAQUE_FOREGROUND_FRACTION * nonzero_counts
    )
    has_opaque_region = (opaque_fractions >= MIN_OPAQUE_FRACTION) | is_sparse_drawing
    return is_constant | (has_opaque_region & (minima >= 0) & (maxima <= opaque))


def is_tagged_alpha_plausible(pixels: np.ndarray, opaque: float | None) -> bool:
    """Return `detect_alpha` for a file's ``pixels`` (H, W, 2 or 4), which its tags call alpha.

    A drawing of one color is defined by its alpha alone, however translucent it is.
    """
    colors = pixels[..., :-1]
    return bool(detect_alpha(pixels[None], opaque)[0] or (colors == colors[0, 0]).all())


def _composite_block(
    block: np.ndarray, opaque: float, background: np.ndarray, premultiplied: bool
) -> np.ndarray:
    """Composite ``block`` over ``background`` (n,), into float planes (colors, n, rows, W)."""
    planes = np.moveaxis(block, 3, 0).astype(np.promote_types(block.dtype, np.float32), order="C")
    colors = planes[:-1]
    opacity = planes[-1] / opaque
    if not premultiplied:
        colors *= opacity
    colors += background[:, None, None].astype(planes.dtype) * (1 - opacity)
    return colors


def _is_visible_on_white(stack: np.ndarray, opaque: float, premultiplied: bool) -> BoolArray:
    """Return, for each image, whether its composite over white differs from white."""
    is_visible = np.zeros(len(stack), bool)
    white = np.full(len(stack), opaque)
    for images, rows in _make_blocks(stack):
        if not is_visible[images].all():
            composite = _composite_block(stack[images, rows], opaque, white[images], premultiplied)
            max_difference = np.abs(composite - opaque).max(axis=(0, 2, 3))
            is_visible[images] |= max_difference > WHITE_TOLERANCE * opaque
    return is_visible


def remove_alpha(
    stack: np.ndarray,
    *,
    premultiplied: bool = False,
    opaque: float | None = None,
    overwrite: bool = False,
) -> ImageStack:
    """Composite images (n, H, W, 2 or 4) over white, or over black if the result would be blank.

    A constant alpha channel is dropped, and a stack without alpha is returned unchanged. The caller
    handles the mask of a masked array.

    Parameters
    ----------
    premultiplied : bool
        The colors are already multiplied by alpha.
    opaque : float
        The value of full opacity and of white. The default depends on the dtype.
    overwrite : bool
        The result may reuse the memory of ``stack``.
    """
    stack = np.asarray(stack)
    n_colors = stack.shape[3] - 1
    if n_colors not in (1, 3):
        return stack
    alpha = stack[..., -1]
    is_float = stack.dtype.kind == "f"
    opaque = opaque or _get_opaque_value(stack.dtype)
    has_varying_alpha = alpha.min(axis=(1, 2)) != alpha.max(axis=(1, 2))
    if has_varying_alpha.any():
        background = _is_visible_on_white(stack, opaque, premultiplied) * float(opaque)

    shape = (*alpha.shape, n_colors)
    if overwrite and stack.flags.carray:  # Each output block ends before the unread input starts.
        out = np.ndarray(shape, stack.dtype, stack)
    else:
        out = np.empty(shape, stack.dtype)
    for images, rows in _make_blocks(stack):
        block = stack[images, rows]
        is_selected = has_varying_alpha[images]
        planes = np.moveaxis(block, 3, 0)[:-1].copy()  # NumPy is slow along an axis of length 3.
        if is_selected.any() and (block[..., -1] != opaque).any():
            composite = _composite_block(
                block[is_selected], opaque, background[images][is_selected], premultiplied
            )
            if not is_float:
                composite = np.rint(np.minimum(composite, opaque))
            planes[:, is_selected] = composite
        for channel, plane in enumerate(planes):
            out[images, rows, :, channel] = plane
    return out


def remove_decoded_alpha(pixels: np.ndarray) -> np.ndarray:
    """Apply `remove_alpha` in place to one decoded image, whose format defines its alpha."""
    return remove_alpha(np.atleast_3d(pixels)[None], overwrite=True)[0]
