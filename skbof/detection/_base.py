"""The estimator base class and the result type of both detectors."""

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils import Tags

from skbof._core.estimators import Estimator


class PerImageList[Item](list[Item]):
    """A list of each image's detections, which NumPy converts to one object for each image.

    ``cross_val_predict`` concatenates the folds' predictions. With a plain list, NumPy would keep
    only the coordinates, or fail where the images have different numbers of boxes.
    """

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if dtype is None or np.dtype(dtype) == object:
            return np.fromiter(self, object, len(self))
        return np.array([*self], dtype, copy=copy)


class BaseDetector(Estimator):
    """Base class of the estimators whose samples are images and whose targets are boxes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.target_tags.required = True
        return tags
