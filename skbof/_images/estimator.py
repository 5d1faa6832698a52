"""Validation of ``X`` and of size parameters, shared by the estimators that take images."""

from sklearn.base import BaseEstimator

from skbof._core.checks import check_shape
from skbof._core.samples import validate_feature_matrix
from skbof._core.types import Images, Shape
from skbof._images.batch import ImageBatch, unflatten_images
from skbof._images.errors import ImageError
from skbof._images.validation import check_pixel_count


def read_images(estimator: BaseEstimator, X: Images, *, reset: bool) -> ImageBatch:
    """Return ``X`` as a batch, reshaping flattened images to ``estimator.image_shape``.

    ``reset`` sets ``estimator.n_channels_``. Otherwise the images must have that channel count, if
    the estimator is fitted.
    """
    rows = validate_feature_matrix(
        estimator, X, expected=estimator.image_shape is not None, reset=reset
    )
    if rows is not None:
        X = unflatten_images(rows, estimator.image_shape)
    if not reset:
        return ImageBatch(X, getattr(estimator, "n_channels_", None))
    images = ImageBatch(X, "auto")
    estimator.n_channels_ = images.n_channels
    return images


def check_resize(name: str, value: object) -> Shape:
    """Validate the parameter ``name`` as a (height, width) within the pixel limit."""
    shape = check_shape(name, value)
    try:
        check_pixel_count(*shape)
    except ImageError as error:
        raise ValueError(f"{name} is too large: an image of that size {error.message}") from None
    return shape
