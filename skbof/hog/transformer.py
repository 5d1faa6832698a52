"""The HOG transformer."""

import itertools
import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from skbof._core.checks import (
    check_bool,
    check_int,
    check_option,
    check_output_size,
    check_shape,
)
from skbof._core.estimators import (
    Estimator,
    RowTransformerMixin,
    check_fitted,
    check_input_features,
)
from skbof._core.progress import Progress
from skbof._core.types import Float32Array, Float64Array, Images, ImageStack, IntArray, Shape
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof._images.estimator import check_resize, read_images
from skbof._images.masks import resize_mask
from skbof._images.resize import resize
from skbof.hog._blocks import BLOCK_NORMS
from skbof.hog._features import HOG

MAX_ORIENTATIONS = 360


class HOGTransformer(RowTransformerMixin, Estimator):
    """Extract histogram of oriented gradients (HOG) features from each image.

    With the same parameters, the result equals :func:`skimage.feature.hog`. Pixel values are not
    rescaled. Images may have any number of channels, and each pixel uses the one with the largest
    gradient magnitude. The masked pixels of a ``numpy.ma`` array are missing data: a gradient that
    depends on one is excluded from the histograms.

    Parameters
    ----------
    orientations : int, default=9
        Number of bins in a cell's histogram.
    pixels_per_cell : (int, int), default=(8, 8)
        Height and width of a cell. Pixels beyond the last complete cell belong to no cell.
    cells_per_block : (int, int), default=(3, 3)
        Height and width of a block. The block stride is one cell.
    block_norm : {"L1", "L1-sqrt", "L2", "L2-Hys", None}, default="L2-Hys"
        Block normalisation method. "L2-Hys" applies L2 normalisation, clips at 0.2 and normalises
        again. None returns the cell histograms unnormalised.
    transform_sqrt : bool, default=False
        Apply square-root gamma compression first, which reduces the effect of illumination.
    signed : bool, default=False
        Use signed gradients: the bins span 360 degrees instead of 180.
    interpolate : bool, default=False
        Interpolate each vote trilinearly between adjacent bins and cells, as Dalal and Triggs do.
    gradient : {"central", "numpy"}, default="central"
        "central" is ``I[i+1] - I[i-1]``, and zero on the border. "numpy" is ``np.gradient``.
    resize : (int, int), default=None
        Height and width to which every image is resized, with antialiasing. If None, all images
        must have the same height and width.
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
        Number of columns of ``X``. Defined only when ``X`` was a table.

    References
    ----------
    N. Dalal and B. Triggs, "Histograms of oriented gradients for human detection", CVPR 2005.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import HOGTransformer
    >>> hog = HOGTransformer(resize=(64, 64))
    >>> hog.fit_transform([data.camera(), data.coffee()]).shape
    (2, 2916)
    >>> hog.feature_shape_
    (6, 6, 3, 3, 9)
    """

    def __init__(
        self,
        *,
        orientations: int = 9,
        pixels_per_cell: tuple[int, int] = (8, 8),
        cells_per_block: tuple[int, int] = (3, 3),
        block_norm: str | None = "L2-Hys",
        transform_sqrt: bool = False,
        signed: bool = False,
        interpolate: bool = False,
        gradient: str = "central",
        resize: tuple[int, int] | None = None,
        image_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.orientations = orientations
        self.pixels_per_cell = pixels_per_cell
        self.cells_per_block = cells_per_block
        self.block_norm = block_norm
        self.transform_sqrt = transform_sqrt
        self.signed = signed
        self.interpolate = interpolate
        self.gradient = gradient
        self.resize = resize
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Images, y: object = None) -> Self:
        """Validate the parameters and the images, and record the image shape.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.
        y : None
            Ignored.

        Returns
        -------
        self : HOGTransformer
            The fitted transformer.
        """
        images = read_images(self, X, reset=True)
        images.check_arrays()
        self._fit(images)
        return self

    def transform(self, X: Images) -> Float32Array:
        """Compute the HOG features of each image.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.

        Returns
        -------
        features : ndarray of shape (n_images, n_features), float32
            The normalised blocks of each image, flattened.
        """
        check_fitted(self, "_fitted_shape")
        return self._transform(read_images(self, X, reset=False))

    def fit_transform(self, X: Images, y: object = None) -> Float32Array:
        """Fit and transform the images, opening each file once. See `transform`."""
        images = read_images(self, X, reset=True)
        self._fit(images)
        return self._transform(images)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return feature names by block, cell and bin, such as ``hog_block0_2_cell1_0_bin8``.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only validated against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            One name for each column of the output.
        """
        check_fitted(self, "_fitted_shape")
        check_input_features(self, input_features)
        indices = itertools.product(*map(range, self.feature_shape_))
        return np.array(["hog_block{}_{}_cell{}_{}_bin{}".format(*i) for i in indices], object)

    # These are properties so that, like `transform`, they reflect parameters set after `fit`.

    @property
    def image_shape_(self) -> Shape:
        """Height and width of the images, after any resizing."""
        check_fitted(self, "_fitted_shape")
        return self._fitted_shape if self.resize is None else check_shape("resize", self.resize)

    @property
    def feature_shape_(self) -> tuple[int, int, int, int, int]:
        """Block rows, block columns, cell rows, cell columns and orientations of an output row."""
        return self._make_descriptor().compute_feature_shape(*self.image_shape_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_shape")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _upgrade_state(self, version: int) -> None:
        if version == 1 and self.__dict__.pop("feature_shape_", None):
            self._fitted_shape = tuple(self.__dict__.pop("image_shape_"))
        if version == 2 and hasattr(self, "_fitted_shape"):
            self.n_channels_ = COLOR

    def _make_descriptor(self) -> HOG:
        """Validate the descriptor parameters, and return them as a `HOG`."""
        return HOG(
            check_int("orientations", self.orientations, high=MAX_ORIENTATIONS),
            check_shape("pixels_per_cell", self.pixels_per_cell),
            check_shape("cells_per_block", self.cells_per_block),
            check_option("block_norm", self.block_norm, BLOCK_NORMS),
            check_bool("transform_sqrt", self.transform_sqrt),
            check_bool("signed", self.signed),
            check_bool("interpolate", self.interpolate),
            check_option("gradient", self.gradient, ("central", "numpy")) == "central",
        )

    def _compute_working_shapes(self, shapes: IntArray) -> IntArray:
        """Return the shapes (n, 2) of the images after any resizing."""
        if self.resize is None:
            return shapes
        return np.broadcast_to(check_resize("resize", self.resize), shapes.shape)

    def _get_patch_geometry(self, shape: IntArray) -> Float64Array:
        """Return (x, y, side, 0) of a square with each block's area, in an image of ``shape``."""
        cell_shape = np.multiply(self.pixels_per_cell, shape / self.image_shape_)
        block_indices = np.indices(self.feature_shape_[:2]).reshape(2, -1).T
        centers_in_cells = block_indices + np.divide(self.cells_per_block, 2)
        y, x = (centers_in_cells * cell_shape - 0.5).T
        side = np.sqrt(np.prod(cell_shape * self.cells_per_block))
        return np.column_stack([x, y, np.full(len(x), side), np.zeros(len(x))])

    def _check_working_shape(
        self, images: ImageBatch, hog: HOG, fitted_shape: Shape | None
    ) -> Shape:
        """Return the shape at which features are computed. Without `resize`, all images need it."""
        min_height, min_width = hog.min_shape
        if self.resize is not None:
            shape = check_resize("resize", self.resize)
            if not hog.supports_shape(*shape):
                raise ValueError(
                    f"resize must be at least one block, {min_height}×{min_width} pixels, got "
                    f"resize={shape}."
                )
            return shape
        shape = fitted_shape or tuple(images.shapes[0].tolist())
        height, width = shape
        if not hog.supports_shape(height, width):
            raise images.make_error(
                0,
                f"is {height}×{width} pixels, but one block needs at least "
                f"{min_height}×{min_width}. Set resize, or reduce pixels_per_cell or "
                "cells_per_block.",
            )
        is_mismatch = images.shapes != shape
        if np.count_nonzero(is_mismatch):
            index = is_mismatch.any(axis=1).argmax()
            actual_height, actual_width = images.shapes[index]
            raise images.make_error(
                index,
                f"is {actual_height}×{actual_width} pixels, but the first image passed to fit was "
                f"{height}×{width}. HOG requires images of equal size: set resize=(height, width).",
            )
        return shape

    def _fit(self, images: ImageBatch) -> None:
        self._fitted_shape = self._check_working_shape(images, self._make_descriptor(), None)

    def _transform(self, images: ImageBatch) -> Float32Array:
        hog = self._make_descriptor()
        shape = self._check_working_shape(images, hog, self._fitted_shape)
        n_features = math.prod(hog.compute_feature_shape(*shape))
        hint = "Use a smaller resize, a larger pixels_per_cell, or fewer images per call."
        check_output_size((len(images), n_features), 4, hint)
        features = np.empty((len(images), n_features), np.float32)

        def transform_stack(indices: slice, stack: ImageStack) -> None:
            hog.check_pixels(stack)
            stack = resize(stack, shape)
            if (mask := images.get_mask(indices)) is not None:
                stack = np.where(resize_mask(mask, shape)[..., None], np.float32(np.nan), stack)
            hog.compute_features(stack, features[indices])

        progress = Progress("HOG", self.verbose)
        target_shapes = None if self.resize is None else np.broadcast_to(shape, images.shapes.shape)
        cost = math.prod(shape)
        images.map(
            transform_stack, self.n_jobs, progress, cost_per_image=cost, target_shapes=target_shapes
        )
        return features
