"""The base class of local feature extractors: input validation, resizing, masks and output."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from skbof._core.checks import check_output_size
from skbof._core.estimators import Estimator, check_input_features, get_pandas_index
from skbof._core.progress import Progress
from skbof._core.types import (
    BoolArray,
    Float32Array,
    Float64Array,
    Images,
    ImageStack,
    IntArray,
    Shape,
    UInt8Array,
)
from skbof._images.batch import ImageBatch
from skbof._images.channels import COLOR
from skbof._images.dense_grid import DenseGrid, check_grid, fill_keypoints
from skbof._images.errors import warn_empty_images
from skbof._images.estimator import read_images
from skbof._images.masks import is_keypoint_masked, resize_mask
from skbof._images.sizing import compute_working_shapes
from skbof.descriptors import DescriptorSets


class ImageChunk(NamedTuple):
    """Consecutive images of a batch that have the same shape, and are processed together."""

    indices: slice  # Into the batch.
    stack: ImageStack
    original_shape: Shape  # `stack` is smaller if a large JPEG was decoded at reduced resolution.
    working_shape: Shape  # The shape at which features are extracted.
    original_mask: BoolArray | None  # (n, *original_shape), true at masked pixels.

    @property
    def working_mask(self) -> BoolArray | None:
        """The mask, resized to `working_shape`."""
        if self.original_mask is None:
            return None
        return resize_mask(self.original_mask, self.working_shape)

    def is_unmasked(self, image_index: int, keypoints: Float32Array) -> BoolArray:
        """Return which ``keypoints``, in original coordinates, are centred on an unmasked pixel."""
        if self.original_mask is None:
            return np.ones(len(keypoints), bool)
        return ~is_keypoint_masked(self.original_mask[image_index], keypoints)


class ImageFeatures(NamedTuple):
    """The local features of one image."""

    keypoints: Float32Array  # (k, 4): x, y, size and angle, in pixels of the original image.
    descriptors: UInt8Array  # (k, descriptor length)


class Extractor(TransformerMixin, Estimator, auto_wrap_output_keys=None):
    """Base class of the transformers that extract a set of local descriptors from each image."""

    step: int
    patch_sizes: tuple[int, ...]
    min_size: int | None
    max_size: int | str | None
    resize: Shape | None
    image_shape: tuple[int, ...] | None
    n_jobs: int | None
    verbose: bool
    _feature_name: str  # The progress description and, in lower case, the output name prefix.
    _descriptor_length: int
    _auto_max_size: int  # The value of ``max_size="auto"``.

    def fit(self, X: Images, y: object = None) -> Self:
        """Validate the parameters and the images, and record their number of channels.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The extractor.
        """
        images = read_images(self, X, reset=True)
        self._compute_working_shapes(images.shapes)  # This validates every parameter.
        images.check_arrays()
        return self

    def transform(self, X: Images) -> DescriptorSets:
        """Extract the descriptors of each image.

        Parameters
        ----------
        X : list or array
            Images: arrays, PIL images or file paths. Sizes and modes may differ. The masked
            pixels of a ``numpy.ma`` array are missing data, and no descriptor is centred on one.

        Returns
        -------
        sets : DescriptorSets
            The uint8 descriptors of each image, and their keypoints in pixels of the original
            image. An image that is too small, or has no keypoints, gets an empty set.
        """
        return self._transform(X, reset=False)

    def fit_transform(self, X: Images, y: object = None) -> DescriptorSets:
        """Fit and transform the images, opening each file once. See `transform`."""
        return self._transform(X, reset=True)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the feature name of each descriptor entry.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only validated against the names seen in `fit`.

        Returns
        -------
        names : ndarray of str objects
            Such as ``sift0``, ``sift1`` and so on.
        """
        check_input_features(self, input_features)
        prefix = self._feature_name.lower()
        return np.array([f"{prefix}{i}" for i in range(self._descriptor_length)], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, as the output is not tabular. A pipeline still configures its later steps."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _upgrade_state(self, version: int) -> None:
        if version == 2:
            self.n_channels_ = COLOR

    def _check_parameters(self) -> None:
        check_grid(self.patch_sizes, self.step)

    def _describe_grid(self, chunk: ImageChunk, grid: DenseGrid, out: UInt8Array) -> None:
        """Write the descriptors of the patches of ``grid`` to ``out`` (n, patches, length)."""
        raise NotImplementedError

    def _get_patch_geometry(self, sets: DescriptorSets) -> Float64Array:
        """Return the x, y, side and angle in degrees of the square patch of each descriptor."""
        return np.array(sets.keypoints, np.float64)

    def _compute_working_shapes(self, shapes: IntArray) -> IntArray:
        """Validate the parameters, and return the shapes (n, 2) of the images after resizing."""
        self._check_parameters()
        min_side = min(self.patch_sizes)
        return compute_working_shapes(
            shapes, self.min_size, self.max_size, self.resize, self._auto_max_size, min_side
        )

    def _transform(self, X: Images, *, reset: bool) -> DescriptorSets:
        images = read_images(self, X, reset=reset)
        sets = self._extract_features(images, self._compute_working_shapes(images.shapes))
        sets._pandas_index = get_pandas_index(X)
        if not all(map(len, sets)):
            empty_image_indices = np.flatnonzero(np.diff(sets.offsets) == 0)
            warn_empty_images(empty_image_indices.tolist(), images.items)
        return sets

    def _map_chunks[Result](
        self,
        function: Callable[[ImageChunk], list[Result]],
        images: ImageBatch,
        working_shapes: IntArray,
        costs: IntArray,
    ) -> list[Result]:
        """Call ``function`` on each chunk of ``images``, in threads, and concatenate its results.

        ``costs`` is the cost of each image, in the units of `ImageBatch.map`.
        """

        def process_stack(indices: slice, stack: ImageStack) -> list[Result]:
            chunk = ImageChunk(
                indices,
                stack,
                original_shape=tuple(images.shapes[indices.start].tolist()),
                working_shape=tuple(working_shapes[indices.start].tolist()),
                original_mask=images.get_mask(indices),
            )
            return function(chunk)

        progress = Progress(self._feature_name, self.verbose)
        lists = images.map(
            process_stack, self.n_jobs, progress, cost_per_image=costs, target_shapes=working_shapes
        )
        return [result for chunk_results in lists for result in chunk_results]

    def _extract_features(self, images: ImageBatch, working_shapes: IntArray) -> DescriptorSets:
        """Extract descriptors on the dense grid, directly into the preallocated output."""
        grid = check_grid(self.patch_sizes, self.step)
        counts = grid.count_patches(working_shapes)
        offsets = np.concatenate([[0], counts.cumsum()])
        n_descriptors = int(offsets[-1])
        length = self._descriptor_length
        hint = "Use a larger step, a smaller max_size, or BatchTransformer."
        check_output_size((n_descriptors, length), 1, hint)
        descriptors = np.empty((n_descriptors, length), np.uint8)
        keypoints = np.empty((n_descriptors, 4), np.float32)

        def describe_chunk(chunk: ImageChunk) -> list[IntArray]:
            """Fill the output rows of ``chunk``, and return the indices of the masked rows."""
            n_images = len(chunk.stack)
            rows = slice(offsets[chunk.indices.start], offsets[chunk.indices.stop])
            self._describe_grid(chunk, grid, descriptors[rows].reshape(n_images, -1, length))
            chunk_keypoints = keypoints[rows].reshape(n_images, -1, 4)
            fill_keypoints(grid, chunk.working_shape, chunk.original_shape, chunk_keypoints)
            if chunk.original_mask is None:
                return []
            is_masked = [~chunk.is_unmasked(i, chunk_keypoints[i]) for i in range(n_images)]
            return [rows.start + np.flatnonzero(is_masked)]

        costs = working_shapes.prod(axis=1) + counts * length // 4
        masked_rows_per_chunk = self._map_chunks(describe_chunk, images, working_shapes, costs)
        if masked_rows_per_chunk:
            masked_rows = np.concatenate(masked_rows_per_chunk)
            descriptors = np.delete(descriptors, masked_rows, 0)
            keypoints = np.delete(keypoints, masked_rows, 0)
            counts = np.diff(offsets - masked_rows.searchsorted(offsets))
        return DescriptorSets._from_checked(descriptors, counts, keypoints, images.shapes)

    def _collect_features(
        self,
        extract_chunk: Callable[[ImageChunk], list[ImageFeatures]],
        images: ImageBatch,
        working_shapes: IntArray,
        costs: IntArray,
    ) -> DescriptorSets:
        """Concatenate the features that ``extract_chunk`` returns for each image."""
        features = self._map_chunks(extract_chunk, images, working_shapes, costs)
        counts = np.array([len(image.keypoints) for image in features])
        descriptors = np.concatenate([image.descriptors for image in features])
        keypoints = np.concatenate([image.keypoints for image in features])
        return DescriptorSets._from_checked(descriptors, counts, keypoints, images.shapes)
