"""Channel counts. Grayscale and RGB are interchangeable, and both have the count `COLOR`."""

import numpy as np

from skbof._core.types import ImageStack
from skbof._images.errors import ImageError

COLOR = 3
ALPHA_CHANNEL_COUNTS = (2, 4)  # Those of grayscale and RGB with an alpha channel.


def is_multichannel(n_channels: int) -> bool:
    """Return whether an image with ``n_channels`` is neither grayscale nor RGB."""
    return n_channels not in (1, COLOR)


def check_channel_count(n_channels: int, expected: int | None) -> None:
    """Raise `ImageError` unless ``n_channels`` matches ``expected``. None matches any count."""
    if expected in (None, n_channels) or (expected == COLOR and n_channels == 1):
        return
    if expected != COLOR:
        raise ImageError(
            f"has {n_channels} channel{'s' * (n_channels > 1)}, but the first image passed to fit "
            f"has {expected}. Pass images with the same channels, or fit another model."
        )
    hint = "Select one channel or three of its array, such as read_image(path)[..., 0]."
    if n_channels in ALPHA_CHANNEL_COUNTS:
        hint += " If the last channel is alpha although few pixels are opaque, pass a PIL image."
    raise ImageError(
        f"has {n_channels} channels, but 1 or 3 (grayscale or RGB) are expected: this function "
        f"supports no others, or the model is fitted on such images. {hint}"
    )


def split_channels(stack: ImageStack) -> ImageStack:
    """Return each channel of ``stack`` as a grayscale image: (n × channels, H, W, 1)."""
    return np.ascontiguousarray(np.moveaxis(stack, 3, 1)).reshape(-1, *stack.shape[1:3], 1)
