"""A batch of images, in any of the forms that estimators accept as ``X``."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, cast

import numpy as np

from skbof._core.checks import as_tuple, check_int
from skbof._core.parallel import make_slices, map_threads
from skbof._core.progress import NO_PROGRESS, Progress
from skbof._core.samples import as_samples
from skbof._core.types import BoolArray, ImageLike, Images, ImageStack, IntArray, Shape
from skbof._images.alpha import detect_alpha, remove_alpha
from skbof._images.channels import ALPHA_CHANNEL_COUNTS, COLOR, check_channel_count
from skbof._images.errors import ImageError, annotate_image_errors
from skbof._images.io.sources import LazyImage, is_image_source, open_image
from skbof._images.masks import fill_masked, get_pixel_mask
from skbof._images.validation import check_layout, check_pixel_values

# Consecutive images of one shape and dtype: a stack, a list of arrays, or one `LazyImage`.
type ArrayGroup = np.ndarray | list[np.ndarray]
type ImageGroup = ArrayGroup | list[LazyImage]

# Large enough to amortize Python's overhead, small enough to fit in cache and balance the load.
PIXELS_PER_TASK = 2**19
ALPHA_SAMPLE_SIZE = 64  # The images whose pixels decide whether a training set has alpha channels.


class DecodedImages(list[np.ndarray]):
    """Validated, perhaps resized arrays from a batch, with what the batch determined.

    ``n_channels`` is as in `ImageBatch`, and ``is_uint8`` (n,) refers to the original images.
    """

    def __init__(
        self, images: list[np.ndarray], n_channels: int | None, is_uint8: BoolArray
    ) -> None:
        super().__init__(images)
        self.n_channels = n_channels
        self.is_uint8 = is_uint8


class _Chunk(NamedTuple):
    """The images that form one stack, and their indices in the batch."""

    indices: slice
    images: ImageGroup


def make_single_image_batch(image: ImageLike) -> list[ImageLike]:
    """Return ``[image]``. Reject a batch or a flattened image, which estimators do accept."""
    if isinstance(image, list | tuple) or getattr(image, "ndim", 2) not in (2, 3):
        raise ValueError(
            "Expected one image: a path, a PIL image, or an array (height, width) or (height, "
            "width, channels). Index the batch to select one, or reshape a flattened image."
        )
    return [image]


def unflatten_images(rows: np.ndarray, image_shape: object) -> np.ndarray:
    """Reshape ``rows`` (n, n_features), one flattened image each, into a stack."""
    shape = [check_int("Each entry of image_shape", size, -1) for size in as_tuple(image_shape)]
    if len(shape) not in (2, 3) or 0 in shape or shape.count(-1) > 1:
        raise ValueError(
            "image_shape must be (height, width) or (height, width, channels), of positive "
            f"integers and at most one -1, but is {image_shape!r}."
        )
    known_size = abs(math.prod(shape))
    n_features = rows.shape[1]
    is_compatible = n_features % known_size == 0 if -1 in shape else n_features == known_size
    if not is_compatible:
        raise ValueError(
            f"Rows of {n_features} values cannot be reshaped to image_shape={image_shape!r}."
        )
    images = rows.reshape(len(rows), *shape)
    return images if images.ndim == 4 else images[..., None]


def _check_batch_shape(images: np.ndarray) -> None:
    if images.ndim == 2:
        raise ValueError(
            f"Expected a batch of images, but got a 2-D array of shape {images.shape}. For one "
            "image, pass [image]. For one flattened image per row, set image_shape."
        )
    if images.ndim == 3 and images.shape[2] in (1, 3, 4):
        raise ValueError(
            f"Expected a batch of images, but an array of shape {images.shape} is one image with "
            "channels. Pass [image] instead, or X[..., None] if these are narrow grayscale images."
        )
    if images.ndim not in (3, 4):
        raise ValueError(
            "Expected a batch of images: a list, or an array (n, height, width) or (n, height, "
            f"width, channels). Got shape {images.shape}. Reshape your data."
        )


class ImageBatch:
    """Images whose shapes are validated at construction, and whose pixels are loaded lazily.

    Parameters
    ----------
    n_channels : int, "auto" or None
        The channel count that every image must have. The default, `COLOR`, accepts grayscale and
        RGB, with or without alpha. With 2 or 4, the last channel is data, and never alpha. "auto",
        for a training set, takes the count of the first image. None accepts any counts.

    Attributes
    ----------
    n_channels : int or None
        The parameter, with "auto" resolved.
    items : list or ndarray
        The samples of ``X``, unconverted.
    shapes : ndarray of shape (n, 2)
        The height and width of each image, after its EXIF orientation is applied.
    """

    def __init__(self, X: Images, n_channels: int | Literal["auto"] | None = COLOR) -> None:
        self.items = as_samples(X)
        # Each group is keyed by its first index. Grouping amortizes the overhead of small images.
        self._groups: dict[int, ImageGroup] = {}
        if isinstance(self.items, np.ndarray):
            _check_batch_shape(self.items)
            self._add_group(0, self.items)
        else:
            start = 0
            for layout, group in itertools.groupby(self.items, _get_array_layout):
                images = list(group)
                if layout is not None:
                    self._add_group(start, images)
                else:
                    for index, image in enumerate(images, start):
                        self._add_group(index, [image])
                start += len(images)
        if not self._groups:
            raise ValueError("Expected at least one image, but the batch is empty.")
        groups = self._groups.values()
        group_shapes = np.array([images[0].shape[:2] for images in groups], np.int64)
        self.shapes = group_shapes.repeat([len(images) for images in groups], axis=0)
        self.n_channels = self._infer_channel_count() if n_channels == "auto" else n_channels
        self._check_channel_counts()

    def __len__(self) -> int:
        return len(self.items)

    def _add_group(self, start: int, images: ImageGroup) -> None:
        if not len(images):
            return
        first_image = images[0]
        with annotate_image_errors(start, first_image):
            if is_image_source(first_image):
                images = [open_image(first_image)]
                check_layout(images[0].shape, np.dtype(np.uint8))
            else:
                if type(first_image) is not np.ndarray and isinstance(images, list):
                    images = [_convert_to_array(first_image)]
                check_layout(images[0].shape, cast(ArrayGroup, images)[0].dtype)
        self._groups[start] = images

    def _infer_channel_count(self) -> int | None:
        """Return the first image's channel count, or `COLOR` if its last channel is alpha.

        A band of data resembles alpha in some images, as when it is empty, so a sample decides.
        """
        if isinstance(self.items, DecodedImages):
            return self.items.n_channels
        first_image = self._groups[0][0]
        n_channels = _count_channels(first_image)
        if not _may_have_alpha(first_image):
            return COLOR if n_channels == 1 else n_channels
        candidates = [
            (index, image)
            for start, images in self._groups.items()
            if _count_channels(images[0]) == n_channels
            for index, image in enumerate(images, start)
        ]
        for index, image in candidates[:: math.ceil(len(candidates) / ALPHA_SAMPLE_SIZE)]:
            with annotate_image_errors(index, self.items[index]):
                if not _has_alpha(image):
                    return n_channels
        return COLOR

    def _check_channel_counts(self) -> None:
        """Validate the channel counts that do not depend on pixel values."""
        for start, images in self._groups.items():
            n_channels = _count_channels(images[0])
            if n_channels == self.n_channels or (
                self.n_channels == COLOR and _may_have_alpha(images[0])
            ):
                continue
            try:
                check_channel_count(n_channels, self.n_channels)
            except ImageError as error:
                raise self.make_error(start, error.message) from None

    def make_error(self, index: int, message: str) -> ImageError:
        """Return an `ImageError` with the index and the path of one image."""
        return ImageError(message, int(index), self.items[index])

    def get_mask(self, indices: slice) -> BoolArray | None:
        """Return the mask (n, H, W) of a stack that `map` passed, or None if no pixel is masked."""
        images = self.items[indices]
        return get_pixel_mask(_stack_arrays(images)) if np.ma.isMaskedArray(images[0]) else None

    def was_uint8(self, indices: slice, stack: ImageStack) -> BoolArray:
        """Return whether each image of a stack that `map` passed was uint8 before any resizing."""
        if isinstance(self.items, DecodedImages):
            return self.items.is_uint8[indices]
        return np.full(len(stack), stack.dtype == np.uint8)

    def check_arrays(self) -> None:
        """Validate the pixels if the batch is one array. Other batches are validated on loading."""
        if isinstance(self.items, np.ndarray):
            self.map(lambda indices, stack: None, 1)

    def map[Result](
        self,
        function: Callable[[slice, ImageStack], Result],
        n_jobs: int | None,
        progress: Progress = NO_PROGRESS,
        *,
        cost_per_image: int | IntArray = 0,
        target_shapes: IntArray | None = None,
    ) -> list[Result]:
        """Return ``function(indices, stack)`` for consecutive validated stacks, using threads.

        Files are decoded in the worker threads. Masked pixels are inpainted; see `get_mask`.

        Parameters
        ----------
        cost_per_image : int or ndarray of shape (n,)
            The cost of ``function`` per image, as the number of pixels that HOG processes in the
            same time. It limits the size of a task where it exceeds the image's pixel count.
        target_shapes : ndarray of shape (n, 2)
            The shapes that ``function`` downscales the images to. If given, the stack of a large
            JPEG may be smaller than `shapes`.
        """
        chunks_by_start = self._partition_into_tasks(cost_per_image)
        is_decoded = isinstance(self.items, DecodedImages)

        def process_task(task: slice) -> list[Result]:
            results = []
            for indices, images in chunks_by_start[task.start]:
                target_shape = (
                    None if target_shapes is None else tuple(target_shapes[indices.start].tolist())
                )
                start = indices.start
                # A masked image is passed on as it was given.
                is_validated = is_decoded and not np.ma.isMaskedArray(images[0])
                try:
                    for stack in _load_stacks(images, target_shape, self.n_channels):
                        check_channel_count(stack.shape[3], self.n_channels)
                        stop = start + len(stack)
                        checked = stack if is_validated else check_pixel_values(stack)
                        results.append(function(slice(start, stop), checked))
                        start = stop
                except ImageError as error:
                    index = start + (error.index or 0)
                    raise self.make_error(index, error.message) from error.__cause__
            return results

        tasks = [slice(start, chunks[-1].indices.stop) for start, chunks in chunks_by_start.items()]
        return list(itertools.chain(*map_threads(process_task, tasks, n_jobs, progress)))

    def _partition_into_tasks(self, costs: int | IntArray) -> dict[int, list[_Chunk]]:
        """Return the chunks of each task, keyed by the index of the task's first image."""
        chunks_by_start: dict[int, list[_Chunk]] = {}
        task_cost = PIXELS_PER_TASK
        for start, images in self._groups.items():
            function_cost = costs if isinstance(costs, int) else int(costs[start])
            image_cost = max(math.prod(images[0].shape[:2]), function_cost)
            for offsets in make_slices(len(images), max(PIXELS_PER_TASK // image_cost, 1)):
                indices = slice(start + offsets.start, start + offsets.stop)
                if task_cost >= PIXELS_PER_TASK // 2:
                    chunks = chunks_by_start.setdefault(indices.start, [])
                    task_cost = 0
                chunks.append(_Chunk(indices, images[offsets]))
                task_cost += image_cost * (offsets.stop - offsets.start)
        return chunks_by_start


def _get_array_layout(item: object) -> tuple[tuple[int, ...], np.dtype] | None:
    return (item.shape, item.dtype) if type(item) is np.ndarray else None


def _convert_to_array(item: object) -> np.ndarray:
    if item is None or isinstance(item, float):
        raise ImageError(
            f"is {item}: a missing value, or the result of cv2.imread for an invalid path. "
            "Remove it from the batch."
        )
    try:
        return item if np.ma.isMaskedArray(item) else np.asarray(item)
    except ValueError as error:
        raise ImageError("is not an array, a PIL image or a path.") from error


def _count_channels(image: np.ndarray | LazyImage) -> int:
    """Return the channel count of ``image``, including a last channel that may be alpha."""
    if isinstance(image, LazyImage):
        return image.n_channels
    return image.shape[2] if image.ndim == 3 else 1


def _may_have_alpha(image: np.ndarray | LazyImage) -> bool:
    if isinstance(image, LazyImage):
        return image.may_have_alpha
    return _count_channels(image) in ALPHA_CHANNEL_COUNTS


def _has_alpha(image: np.ndarray | LazyImage) -> bool:
    """Return whether the last channel of an image of 2 or 4 channels is alpha, by its pixels."""
    if isinstance(image, LazyImage):
        return image.may_have_alpha and image.read_pixels().shape[2] < image.n_channels
    return bool(detect_alpha(fill_masked(image[None]))[0])


def _load_stacks(
    images: ImageGroup, target_shape: Shape | None, n_channels: int | None
) -> Iterator[np.ndarray]:
    """Decode or stack a group of images. Yield a stack for each run of equal channel counts."""
    keep_last_channel = n_channels in ALPHA_CHANNEL_COUNTS
    if isinstance(images[0], LazyImage):
        yield images[0].read_pixels(target_shape, keep_last_channel=keep_last_channel)[None]
        return
    stack = _stack_arrays(cast(ArrayGroup, images))
    if type(stack) is not np.ndarray:
        stack = fill_masked(stack)
    if keep_last_channel or stack.shape[3] not in ALPHA_CHANNEL_COUNTS:
        yield stack
        return
    has_alpha = detect_alpha(stack)
    run_starts = np.flatnonzero(np.diff(has_alpha, prepend=~has_alpha[:1]))
    for start, run in zip(run_starts, np.split(stack, run_starts[1:]), strict=True):
        yield remove_alpha(run) if has_alpha[start] else run


def _stack_arrays(images: ArrayGroup) -> ImageStack:
    """Return the arrays as one array (n, H, W, channels)."""
    stack = images[0][None] if len(images) == 1 else np.asanyarray(images)
    return stack if stack.ndim == 4 else stack[..., None]
