"""The SIFT feature extractor."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from skbof._core.checks import MAX_INTEGER, check_bool, check_int, check_option, check_real
from skbof._core.estimators import get_pandas_index
from skbof._core.types import Float32Array, Float64Array, Images, IntArray, UInt8Array
from skbof._extractor import Extractor, ImageChunk, ImageFeatures
from skbof._images.batch import ImageBatch
from skbof._images.color import compute_normalized_planes
from skbof._images.dense_grid import N_CELLS, DenseGrid
from skbof._images.estimator import read_images
from skbof._images.sizing import rescale_keypoints
from skbof.descriptors import DescriptorSets
from skbof.sift._cells import CELL_WIDTH
from skbof.sift._dense import NormalizationOptions, describe_grid, describe_patches
from skbof.sift._descriptor import CONTRAST_EPSILON, DESCRIPTOR_LENGTHS, SIFT_LENGTH
from skbof.sift._invariance import INVARIANT_OPTIONS, canonicalize_descriptors
from skbof.sift._keypoints import KeypointOptions, describe_keypoints, detect_and_describe

_AUTO_MAX_SIZES = {"dense": 256, "keypoints": 1024}
# Upscaling spreads contrast over more pixels, so `min_contrast` is reduced to match. The gradient
# of noise falls only beyond this factor, where a gradient spans one original pixel instead of two.
_NOISE_UPSCALE_THRESHOLD = 1.4
# The approximate cost of the scale space per image pixel, relative to that of HOG.
_SCALE_SPACE_COST_PER_PIXEL = 30


class SIFTExtractor(Extractor):
    """Extract SIFT descriptors from each image, on a dense grid or at detected keypoints.

    The extractor is stateless, so `transform` needs no `fit`. Thresholds are relative to each
    image's intensity range, so its dtype and scale do not matter. Hot and dead pixels are excluded
    from that range. Channels other than RGB are each normalised by their own range. Their mean is
    the luminance, and their next two cosine coefficients are the opponent channels.

    Parameters
    ----------
    sampling : {"dense", "keypoints"}, default="dense"
        "dense" describes every patch of a grid, which suits classification. "keypoints" uses
        Lowe's difference-of-Gaussians detector, which suits matching.
    step : int, default=8
        Stride of the grid, in pixels after any resizing.
    patch_sizes : tuple of int, default=(16, 24, 32)
        Side of the patches, in pixels after any resizing. A patch is 4 cells wide. Each size has
        a separate grid, of the patches whose cell centres are all inside the image.
    min_contrast : float, default=0.005
        A patch of the grid with lower contrast gets a zero descriptor. Contrast is approximately
        the mean gradient magnitude, as a fraction of the intensity range: noise of one grey level
        in 255 has 0.003.
    root : bool, default=False
        Compute RootSIFT: the square root of the L1-normalised descriptor.
    color : {None, "chroma", "opponent"}, default=None
        None describes the luminance, in 128 values. "chroma" appends each cell's mean of the
        red-green and yellow-blue opponent channels: 160 values, for dense sampling only.
        "opponent" describes the gradients of all three channels: 384 values. Both accept greyscale
        images.
    invariant : {None, "mirror", "turns"}, default=None
        "mirror" makes descriptors invariant to a horizontal flip. "turns" also makes them
        invariant to rotations by multiples of 90°, which suits images without a canonical
        orientation, such as microscopy images or aerial tiles.
    max_keypoints : int, default=None
        Maximum number of keypoints per image. Those with the highest contrast are kept.
    contrast_threshold : float, default=0.04
        Reject keypoints of lower contrast. The scale is OpenCV's.
    edge_threshold : float, default=10
        Reject keypoints with a higher ratio of principal curvatures, which are edge responses.
    upright : bool, default=False
        Skip orientation assignment. The patches of a grid are always upright.
    min_size : int, default=None
        Upscale an image whose longer side is shorter than this, preserving its aspect ratio.
    max_size : "auto", int or None, default="auto"
        Downscale an image whose longer side is longer than this, preserving its aspect ratio. The
        shorter side is not reduced below the smallest patch size. "auto" is 256 for dense sampling
        and 1024 for keypoints, or ``min_size`` if that is larger.
    resize : (int, int), default=None
        Height and width to which every image is resized. Overrides ``min_size`` and ``max_size``.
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
    D. Lowe, "Distinctive image features from scale-invariant keypoints", IJCV 2004.

    Examples
    --------
    >>> from skimage import data
    >>> from skbof import SIFTExtractor
    >>> sets = SIFTExtractor(step=16, patch_sizes=(32,)).transform([data.camera(), data.coins()])
    >>> [descriptors.shape for descriptors in sets]
    [(225, 128), (180, 128)]
    """

    _feature_name = "SIFT"

    def __init__(
        self,
        *,
        sampling: str = "dense",
        step: int = 8,
        patch_sizes: tuple[int, ...] = (16, 24, 32),
        min_contrast: float = 0.005,
        root: bool = False,
        color: str | None = None,
        invariant: str | None = None,
        max_keypoints: int | None = None,
        contrast_threshold: float = 0.04,
        edge_threshold: float = 10,
        upright: bool = False,
        min_size: int | None = None,
        max_size: int | str | None = "auto",
        resize: tuple[int, int] | None = None,
        image_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.sampling = sampling
        self.step = step
        self.patch_sizes = patch_sizes
        self.min_contrast = min_contrast
        self.root = root
        self.color = color
        self.invariant = invariant
        self.max_keypoints = max_keypoints
        self.contrast_threshold = contrast_threshold
        self.edge_threshold = edge_threshold
        self.upright = upright
        self.min_size = min_size
        self.max_size = max_size
        self.resize = resize
        self.image_shape = image_shape
        self.n_jobs = n_jobs
        self.verbose = verbose

    def describe(self, images: Images, keypoints: Iterable[ArrayLike | None]) -> DescriptorSets:
        """Compute descriptors at the given keypoints.

        A size has the same meaning as in the output of `transform`: with ``sampling="dense"`` it
        is the side of the patch, and with ``"keypoints"`` twice its sigma, as in OpenCV.

        Parameters
        ----------
        images : list or array
            Arrays, PIL images or file paths.
        keypoints : list of array-like of shape (k, 4)
            For each image, the x, y, size and angle in degrees, in pixels of the original image.

        Returns
        -------
        sets : DescriptorSets
            One descriptor per keypoint, in the same order. Keypoints centred on a masked pixel
            are omitted.

        Examples
        --------
        >>> from skimage import data
        >>> from skbof import SIFTExtractor
        >>> SIFTExtractor().describe([data.camera()], [[[230, 140, 64, 0], [300, 150, 64, 90]]])
        DescriptorSets(1 images, 2 descriptors of 128 uint8)
        """
        batch = read_images(self, images, reset=False)
        working_shapes = self._compute_working_shapes(batch.shapes)
        keypoints_per_image = _check_keypoints(batch, keypoints)

        def describe_chunk(chunk: ImageChunk) -> list[ImageFeatures]:
            return self._describe_chunk(chunk, keypoints_per_image[chunk.indices])

        costs = estimate_scale_space_costs(working_shapes)
        sets = self._collect_features(describe_chunk, batch, working_shapes, costs)
        sets._pandas_index = get_pandas_index(images)
        return sets

    @property
    def _descriptor_length(self) -> int:  # type: ignore[override]
        return DESCRIPTOR_LENGTHS[check_option("color", self.color, tuple(DESCRIPTOR_LENGTHS))]

    @property
    def _auto_max_size(self) -> int:  # type: ignore[override]
        return _AUTO_MAX_SIZES[self.sampling]

    @property
    def _is_oriented(self) -> bool:
        return self.sampling == "keypoints" and not self.upright

    def _upgrade_state(self, version: int) -> None:
        super()._upgrade_state(version)
        if version == 1:
            self.min_contrast = CONTRAST_EPSILON
            self.invariant = None

    def _check_parameters(self) -> None:
        check_option("sampling", self.sampling, tuple(_AUTO_MAX_SIZES))
        super()._check_parameters()
        check_real("min_contrast", self.min_contrast)
        check_bool("root", self.root)
        check_option("color", self.color, tuple(DESCRIPTOR_LENGTHS))
        check_option("invariant", self.invariant, INVARIANT_OPTIONS)
        if self.max_keypoints is not None:
            check_int("max_keypoints", self.max_keypoints)
        check_real("contrast_threshold", self.contrast_threshold)
        check_real("edge_threshold", self.edge_threshold, 1, strict=True)
        check_bool("upright", self.upright)
        if self.color == "chroma" and self.sampling != "dense":
            raise ValueError(
                f"color='chroma' requires sampling='dense', got sampling={self.sampling!r}. "
                "Use color='opponent' with keypoints."
            )

    def _extract_features(self, images: ImageBatch, working_shapes: IntArray) -> DescriptorSets:
        if self.sampling == "keypoints":
            costs = estimate_scale_space_costs(working_shapes)
            return self._collect_features(self._detect_and_describe, images, working_shapes, costs)
        return super()._extract_features(images, working_shapes)

    def _get_patch_geometry(self, sets: DescriptorSets) -> Float64Array:
        # The size of a detected keypoint is 2 sigma.
        side_per_size = 1 if self.sampling == "dense" else N_CELLS * CELL_WIDTH / 2
        return super()._get_patch_geometry(sets) * [1, 1, side_per_size, 1]

    def _compute_planes(self, chunk: ImageChunk) -> Float32Array:
        """Return the luminance, and any opponent channels, as (n, 1 or 3, *working_shape)."""
        needs_color = self.color == "opponent" or (self.color and chunk.stack.shape[3] > 1)
        n_planes = 3 if needs_color else 1
        planes = compute_normalized_planes(chunk.stack, chunk.working_shape, n_planes)
        # The scale space cannot skip masked pixels, so keypoint sampling uses their inpainting.
        if self.sampling == "dense" and (mask := chunk.working_mask) is not None:
            n_gradient_planes = self._descriptor_length // SIFT_LENGTH
            np.copyto(planes[:, :n_gradient_planes], np.nan, where=mask[:, None])
        return planes

    def _make_normalization_options(self, chunk: ImageChunk) -> NormalizationOptions:
        height, width = chunk.working_shape
        original_height, original_width = chunk.original_shape
        scale = min(height / original_height, width / original_width)
        attenuation = max(scale / _NOISE_UPSCALE_THRESHOLD, 1)
        min_norm = max(float(self.min_contrast) / attenuation, CONTRAST_EPSILON)
        return NormalizationOptions(bool(self.root), min_norm)

    def _describe_grid(self, chunk: ImageChunk, grid: DenseGrid, out: UInt8Array) -> None:
        options = self._make_normalization_options(chunk)
        describe_grid(self._compute_planes(chunk), grid, options, out)
        canonicalize_descriptors(out, self.invariant, oriented=False)

    def _describe_chunk(
        self, chunk: ImageChunk, keypoints_per_image: list[Float32Array]
    ) -> list[ImageFeatures]:
        """Compute the descriptors of each image of ``chunk`` at its unmasked keypoints."""
        features = []
        for i, planes in enumerate(self._compute_planes(chunk)):
            keypoints = keypoints_per_image[i]
            keypoints = keypoints[chunk.is_unmasked(i, keypoints)]
            rescaled = rescale_keypoints(keypoints, chunk.original_shape, chunk.working_shape)
            descriptors = np.zeros((len(keypoints), self._descriptor_length), np.uint8)
            if self.sampling == "dense":
                options = self._make_normalization_options(chunk)
                describe_patches(planes, rescaled, options, descriptors)
            else:
                describe_keypoints(planes, rescaled, bool(self.root), descriptors)
            canonicalize_descriptors(descriptors, self.invariant, self._is_oriented)
            features.append(ImageFeatures(keypoints, descriptors))
        return features

    def _detect_and_describe(self, chunk: ImageChunk) -> list[ImageFeatures]:
        """Detect the keypoints of each image of ``chunk``, and compute their descriptors."""
        has_mask = chunk.original_mask is not None
        # With a mask, the detector only sorts by contrast. The limit is applied after masking.
        defer_limit = has_mask and self.max_keypoints is not None
        options = KeypointOptions(
            max_keypoints=MAX_INTEGER if defer_limit else self.max_keypoints,
            contrast_threshold=float(self.contrast_threshold),
            edge_threshold=float(self.edge_threshold),
            upright=bool(self.upright),
        )
        features = []
        for i, planes in enumerate(self._compute_planes(chunk)):
            keypoints, descriptors = detect_and_describe(planes, options, bool(self.root))
            keypoints = rescale_keypoints(keypoints, chunk.working_shape, chunk.original_shape)
            if has_mask:
                kept_indices = np.flatnonzero(chunk.is_unmasked(i, keypoints))[: self.max_keypoints]
                keypoints = keypoints[kept_indices]
                descriptors = descriptors[kept_indices]
            canonicalize_descriptors(descriptors, self.invariant, self._is_oriented)
            features.append(ImageFeatures(keypoints, descriptors))
        return features


def estimate_scale_space_costs(working_shapes: IntArray) -> IntArray:
    """Return the cost of keypoint SIFT for each image, in the units of `ImageBatch.map`."""
    return _SCALE_SPACE_COST_PER_PIXEL * working_shapes.prod(axis=1)


def _check_keypoints(
    images: ImageBatch, keypoints: Iterable[ArrayLike | None]
) -> list[Float32Array]:
    """Validate the keypoints of each image, and return them as float32 arrays (k, 4)."""
    items = list(keypoints) if np.iterable(keypoints) else []
    if len(items) != len(images):
        raise ValueError(
            f"keypoints must have one array of shape (k, 4) for each of the {len(images)} images, "
            f"got {len(items)}."
        )
    arrays = []
    for i, (height, width) in enumerate(images.shapes):
        array = np.asarray([] if items[i] is None else items[i])
        if not array.size:
            array = np.empty((0, 4))
        if array.dtype.kind not in "uif" or array.shape[1:] != (4,):
            raise images.make_error(
                i,
                "must have numeric keypoints with rows (x, y, size, angle), got "
                f"{array.dtype} of shape {array.shape}.",
            )
        x, y, size, angle = array.T
        max_size = 2 * max(height, width)
        is_valid = (
            (abs(x + 0.5 - width / 2) <= width / 2)
            & (abs(y + 0.5 - height / 2) <= height / 2)
            & (size > 0)
            & (size <= max_size)
            & np.isfinite(angle)
        )
        if not is_valid.all():
            raise images.make_error(
                i,
                f"has the invalid keypoint {array[is_valid.argmin()]}. Expected (x, y, size, "
                f"angle) with -0.5 <= x <= {width - 0.5}, -0.5 <= y <= {height - 0.5}, "
                f"0 < size <= {max_size} and a finite angle.",
            )
        arrays.append(array.astype(np.float32))
    return arrays
