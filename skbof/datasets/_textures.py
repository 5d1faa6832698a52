"""A small texture classification data set, built from scikit-image's sample images."""

import numpy as np
from PIL import Image
from sklearn.utils import Bunch

from skbof._core.types import IntArray, UInt8Array

# The function of `skimage.data` that loads the image of each class.
_LOADER_NAMES = {
    "brick": "brick",
    "galaxies": "hubble_deep_field",
    "grass": "grass",
    "gravel": "gravel",
    "moon": "moon",
    "tissue": "immunohistochemistry",
}
_PATCH_SIZE = 64
_PATCHES_PER_SIDE = 8


def load_textures(*, return_X_y: bool = False) -> Bunch | tuple[UInt8Array, IntArray]:
    """Load a texture data set: 384 non-overlapping grayscale patches of six scikit-image samples.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return ``(data, target)`` instead of a Bunch.

    Returns
    -------
    dataset : Bunch
        ``data`` is a uint8 array of shape (384, 64, 64). ``target`` contains indices into
        ``target_names``, with 64 patches in each class.

    Examples
    --------
    >>> from skbof.datasets import load_textures
    >>> load_textures().target_names.tolist()
    ['brick', 'galaxies', 'grass', 'gravel', 'moon', 'tissue']
    """
    import skimage.data  # Slow to import, and needed only here.

    crop_size = _PATCHES_PER_SIDE * _PATCH_SIZE
    patches = []
    for loader_name in _LOADER_NAMES.values():
        image = Image.fromarray(getattr(skimage.data, loader_name)()).convert("L")
        crop = np.asarray(image)[:crop_size, :crop_size]
        grid = crop.reshape(_PATCHES_PER_SIDE, _PATCH_SIZE, _PATCHES_PER_SIDE, _PATCH_SIZE)
        patches.append(grid.swapaxes(1, 2).reshape(-1, _PATCH_SIZE, _PATCH_SIZE))
    data = np.concatenate(patches)
    target = np.arange(len(_LOADER_NAMES)).repeat(_PATCHES_PER_SIDE**2)
    if return_X_y:
        return data, target
    return Bunch(data=data, target=target, target_names=np.array(list(_LOADER_NAMES)))
