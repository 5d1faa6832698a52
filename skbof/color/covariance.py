"""The region covariance transformer."""

from skbof._core.parallel import single_threaded_blas
from skbof._core.types import Float32Array, ImageStack
from skbof._images.batch import ImageBatch
from skbof._images.color import compute_normalized_planes
from skbof.color._global_descriptor import GlobalDescriptor
from skbof.color._region_covariance import (
    DESCRIPTOR_LENGTH,
    IMAGE_SIDE,
    N_PLANES,
    describe_region_covariance,
)


class CovarianceTransformer(GlobalDescriptor):
    """Region covariance descriptor: how colours, edges and lines co-occur across scales.

    The image is resized to 128×128. Each pixel has its colour, its position, and the rectified
    responses of 16 derivative filters at three octaves. The features are the matrix logarithm of
    the second moments of those values, for the finest and the coarsest three of four octaves. They
    need no codebook, and suit a linear model.

    They are invariant to a horizontal flip and to the scale of the pixel values. Channels other
    than RGB are reduced to three, as in :class:`ColorPatchExtractor`.

    Parameters
    ----------
    image_shape : tuple of int, default=None
        Shape of one image, when ``X`` is a table with a flattened image in each row. One entry
        may be -1.
    n_jobs : int, default=None
        Number of threads. None uses all cores available to the process.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    n_channels_ : int
        Number of channels of the images passed to `fit`, which later images must have too. It is
        3 for greyscale and RGB images, which are interchangeable.
    n_features_in_ : int
        Number of columns of ``X``. Defined only when `fit` was given a table.

    References
    ----------
    O. Tuzel, F. Porikli and P. Meer, "Region covariance: a fast descriptor for detection and
    classification", ECCV 2006.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import CovarianceTransformer
    >>> CovarianceTransformer().fit_transform([data.camera(), data.coffee()]).shape
    (2, 2970)
    """

    _feature_name = "Covariance"
    _working_shape = (IMAGE_SIDE, IMAGE_SIDE)

    def _count_features(self) -> int:
        return DESCRIPTOR_LENGTH

    def _compute_features(self, images: ImageBatch) -> Float32Array:
        def describe_stack(_: slice, stack: ImageStack) -> Float32Array:
            shape = self._working_shape
            planes = compute_normalized_planes(stack, shape, N_PLANES, include_zero=True)
            return describe_region_covariance(planes)

        with single_threaded_blas:
            return self._map_stacks(describe_stack, images)
