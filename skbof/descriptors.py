"""The container for local descriptors: the output of extractors and the input of encoders."""

import itertools
import zipfile
import zlib
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skbof._core.checks import check_output_size
from skbof._core.files import open_atomic
from skbof._core.hashing import enable_fast_hashing
from skbof._core.jit import as_readonly_contiguous
from skbof._core.types import FilePath, Float32Array, IntArray, NumericArray
from skbof._images.errors import ImageError, is_path

FORMAT_VERSION = 1
_ARRAY_NAMES = "descriptors", "offsets", "keypoints", "image_shapes"


class DescriptorSets(list[np.ndarray]):
    """A read-only list of descriptor arrays, one per image, stored as a ragged array.

    An integer index returns one image's (k, d) array. A slice, an index array or a boolean mask
    returns another `DescriptorSets`, so scikit-learn's splitters accept it. ``+`` concatenates two.

    Parameters
    ----------
    descriptors : array-like of shape (N, d)
        The descriptors of all images, concatenated.
    offsets : array-like of shape (n_images + 1,)
        The descriptors of image ``i`` are ``descriptors[offsets[i]:offsets[i + 1]]``.
    keypoints : array-like of shape (N, 4), default=None
        The x, y, size and angle in degrees of each descriptor.
    image_shapes : array-like of shape (n_images, 2), default=None
        The height and width of each image.

    Examples
    --------
    >>> import numpy as np
    >>> from skbof import DescriptorSets
    >>> sets = DescriptorSets.from_arrays([np.ones((3, 8)), None, np.ones((2, 8))])
    >>> sets
    DescriptorSets(3 images, 5 descriptors of 8 float64)
    >>> sets[[2, 0]].offsets.tolist()
    [0, 2, 5]
    """

    # The index of the input Series or DataFrame, on which pandas aligns tabular outputs.
    _pandas_index: Any = None

    def __init__(
        self,
        descriptors: ArrayLike,
        offsets: ArrayLike,
        keypoints: ArrayLike | None = None,
        image_shapes: ArrayLike | None = None,
    ) -> None:
        descriptors = _check_array("descriptors", descriptors, (None, None), "buif")
        if len(descriptors) and not descriptors.shape[1]:
            raise ValueError(
                f"descriptors must have at least one column, got shape {descriptors.shape}."
            )
        offsets = _check_array("offsets", offsets, (None,), "ui").astype(np.int64)
        counts = np.diff(offsets)
        if (
            not len(offsets)
            or offsets[0]
            or offsets[-1] != len(descriptors)
            or (offsets[1:] < offsets[:-1]).any()
        ):
            raise ValueError(
                "offsets must be non-decreasing, start at 0 and end at "
                f"len(descriptors)={len(descriptors)}."
            )
        if keypoints is not None:
            keypoints = _check_array("keypoints", keypoints, (len(descriptors), 4), "uif")
        if image_shapes is not None:
            image_shapes = _check_array("image_shapes", image_shapes, (len(counts), 2), "ui")
            if (image_shapes.astype(np.int64) < 1).any():
                raise ValueError("image_shapes must be positive.")
        self._set_arrays(descriptors, counts, keypoints, image_shapes)
        _check_finite("descriptors", self._descriptors, offsets)
        if self._keypoints is not None:
            _check_finite("keypoints", self._keypoints, offsets)

    def _set_arrays(
        self,
        descriptors: NumericArray,
        counts: IntArray,
        keypoints: ArrayLike | None,
        image_shapes: ArrayLike | None,
    ) -> None:
        self._descriptors = as_readonly_contiguous(descriptors, descriptors.dtype.newbyteorder("="))
        self._offsets = as_readonly_contiguous(np.concatenate([[0], np.cumsum(counts)]), np.int64)
        self._keypoints = (
            None if keypoints is None else as_readonly_contiguous(keypoints, np.float32)
        )
        self._image_shapes = (
            None if image_shapes is None else as_readonly_contiguous(image_shapes, np.int64)
        )
        bounds = itertools.pairwise(self._offsets.tolist())
        list.__init__(self, [self._descriptors[start:stop] for start, stop in bounds])

    @classmethod
    def _from_checked(
        cls,
        descriptors: NumericArray,
        counts: IntArray,
        keypoints: Float32Array | None,
        shapes: IntArray | None,
        index: object = None,
    ) -> Self:
        """Skip validation. ``counts`` and ``shapes`` are per image; ``index`` is pandas's."""
        sets = cls.__new__(cls)
        sets._pandas_index = index
        sets._set_arrays(descriptors, counts, keypoints, shapes)
        return sets

    @classmethod
    def from_arrays(
        cls,
        descriptors: Iterable[ArrayLike | None],
        keypoints: Iterable[ArrayLike | None] | None = None,
        image_shapes: ArrayLike | None = None,
    ) -> Self:
        """Create descriptor sets from one array per image.

        Parameters
        ----------
        descriptors : list of array-like of shape (k, d)
            An image without descriptors has None or an empty array.
        keypoints : list of array-like of shape (k, 4), default=None
            The x, y, size and angle of each descriptor. Required for spatial encodings.
        image_shapes : array-like of shape (n_images, 2), default=None
            The height and width of each image. Required for spatial encodings.

        Returns
        -------
        sets : DescriptorSets
            A copy of the arrays.
        """
        all_descriptors, counts = _concatenate_arrays("descriptors", descriptors, 0)
        all_keypoints = None
        if keypoints is not None:
            all_keypoints, keypoint_counts = _concatenate_arrays("keypoints", keypoints, 4)
            if keypoint_counts != counts:
                raise ValueError("keypoints must have one row for each descriptor of each image.")
        return cls(all_descriptors, np.cumsum([0, *counts]), all_keypoints, image_shapes)

    @property
    def descriptors(self) -> np.ndarray:
        """All descriptors, of shape (N, d)."""
        return self._descriptors

    @property
    def offsets(self) -> np.ndarray:
        """The first row index of each image, followed by the total row count: (n_images + 1,)."""
        return self._offsets

    @property
    def keypoints(self) -> np.ndarray | None:
        """The x, y, size and angle in degrees of each descriptor, (N, 4), if known."""
        return self._keypoints

    @property
    def image_shapes(self) -> np.ndarray | None:
        """The height and width of each image, (n_images, 2), if known."""
        return self._image_shapes

    @property
    def shape(self) -> tuple[int]:
        """The number of images, as a tuple."""
        return (len(self),)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the descriptors."""
        return self._descriptors.dtype

    def keypoints_of(self, index: int) -> Float32Array:
        """Return the keypoints of one image, in the order of its descriptors.

        Parameters
        ----------
        index : int
            The index of the image. A negative index counts from the end.

        Returns
        -------
        keypoints : ndarray of shape (k, 4)
            The x, y, size and angle in degrees of each descriptor.
        """
        if self._keypoints is None:
            raise ValueError("This DescriptorSets has no keypoints. Pass keypoints to from_arrays.")
        return self._keypoints[self._offsets[:-1][index] : self._offsets[1:][index]]

    def save(self, path: FilePath) -> None:
        """Write a NumPy ``.npz`` archive, without pickle, to ``path``. No suffix is appended.

        The write is atomic: if it fails, an existing file is unchanged.

        Parameters
        ----------
        path : str or path-like
            The output file.
        """
        arrays = {name: getattr(self, name) for name in _ARRAY_NAMES}
        arrays = {name: array for name, array in arrays.items() if array is not None}
        with open_atomic(path) as file:
            np.savez(file, format_version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Load a file written by `save`.

        Parameters
        ----------
        path : str or path-like
            The input file.

        Returns
        -------
        sets : DescriptorSets
            The loaded descriptor sets.
        """
        with open(path, "rb") as file:
            try:
                archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
                if (version := archive["format_version"].item()) != FORMAT_VERSION:
                    raise ValueError(f"format_version={version} requires a newer skbof")
                return cls(**{name: archive[name] for name in _ARRAY_NAMES if name in archive})
            except (ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
                raise ValueError(f"Cannot load {path} as DescriptorSets: {error}") from error

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
            key = key[0]
        if isinstance(key, Integral):
            return super().__getitem__(int(key))
        indices = np.arange(len(self))[key]
        if indices.ndim != 1:
            raise IndexError(
                "The index must be an integer, a slice, a 1-D index array or a boolean mask."
            )
        starts = self._offsets[indices]
        counts = np.diff(self._offsets)[indices]
        runs = _merge_ranges(starts, starts + counts)
        return self._from_checked(
            _take_runs(self._descriptors, runs),
            counts,
            None if self._keypoints is None else _take_runs(self._keypoints, runs),
            None if self._image_shapes is None else self._image_shapes[indices],
            None if self._pandas_index is None else self._pandas_index[indices],
        )

    def __add__(self, other: object) -> Any:
        if not isinstance(other, DescriptorSets):
            raise TypeError(
                "DescriptorSets can only be concatenated with DescriptorSets, got "
                f"{type(other).__name__}. Convert it with DescriptorSets.from_arrays."
            )
        descriptors, _ = _concatenate_arrays(
            "descriptors", [self._descriptors, other._descriptors], 0
        )
        keypoints = _concatenate_optional("keypoints", self.keypoints, other.keypoints)
        shapes = _concatenate_optional("image_shapes", self.image_shapes, other.image_shapes)
        counts = np.concatenate([np.diff(self._offsets), np.diff(other._offsets)])
        return self._from_checked(descriptors, counts, keypoints, shapes)

    __iadd__ = __add__

    def copy(self) -> Self:
        """Return a shallow copy, including the keypoints. The read-only arrays are shared."""
        return self[:]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """Return an array (n_images, maximum descriptor count, d), padded with NaN."""
        counts = np.diff(self._offsets)
        shape = len(self), counts.max(initial=0), self._descriptors.shape[1]
        check_output_size(shape, 4, "Use the descriptors attribute, which has no padding.")
        array = np.full(shape, np.nan, np.promote_types(self.dtype, np.float32))
        array[np.arange(shape[1]) < counts[:, None]] = self._descriptors
        return array if dtype is None else array.astype(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        descriptors = enable_fast_hashing(self._descriptors)
        keypoints = None if self._keypoints is None else enable_fast_hashing(self._keypoints)
        arguments = descriptors, self._offsets, keypoints, self._image_shapes
        return type(self), arguments, {"_pandas_index": self._pandas_index}

    def __setstate__(self, state: dict[str, object]) -> None:
        (self._pandas_index,) = state.values()  # The key differs between releases.

    def __repr__(self) -> str:
        count, length = self._descriptors.shape
        return f"DescriptorSets({len(self)} images, {count} descriptors of {length} {self.dtype})"

    def _raise_read_only(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "DescriptorSets is read-only. Select images by indexing, or concatenate with +."
        )

    append = clear = extend = insert = pop = remove = reverse = sort = _raise_read_only
    __setitem__ = __delitem__ = __imul__ = __mul__ = __rmul__ = _raise_read_only


def _merge_ranges(starts: IntArray, stops: IntArray) -> list[slice]:
    """Return the row ranges as slices, with consecutive ones merged. There is at least one."""
    if not len(starts):
        return [slice(0)]
    is_gap = starts[1:] != stops[:-1]
    run_starts = starts[np.r_[True, is_gap]].tolist()
    run_stops = stops[np.r_[is_gap, True]].tolist()
    return list(map(slice, run_starts, run_stops, strict=True))


def _take_runs(array: NumericArray, runs: list[slice]) -> NumericArray:
    """Return the rows of all runs. A single run gives a view instead of a copy."""
    return array[runs[0]] if len(runs) == 1 else np.concatenate([array[run] for run in runs])


def _check_array(
    name: str, values: ArrayLike, shape: tuple[int | None, ...], dtype_kinds: str
) -> np.ndarray:
    """Return ``values`` as an array of ``shape``, in which None matches any length."""
    array = np.asarray(values)
    is_valid_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not is_valid_shape or array.dtype.kind not in dtype_kinds:
        expected_type = "a numeric" if "f" in dtype_kinds else "an integer"
        expected_shape = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(
            f"{name} must be {expected_type} array of shape ({expected_shape}), "
            f"got {array.dtype} of shape {array.shape}."
        )
    return array


def _check_finite(name: str, values: NumericArray, offsets: IntArray) -> None:
    """Raise an error for the first image with NaN or infinity in its rows of ``values``."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        row = np.isfinite(values).all(axis=1).argmin()
        image_index = int(np.searchsorted(offsets, row, "right")) - 1
        raise ImageError(f"has NaN or infinity in its {name}. Remove those rows.", image_index)


def _concatenate_optional(
    name: str, left: np.ndarray | None, right: np.ndarray | None
) -> np.ndarray | None:
    """Concatenate the optional attribute ``name`` of the two operands of ``+``."""
    if left is None and right is None:
        return None
    if left is None or right is None:
        raise ValueError(f"Only one operand has {name}, so concatenation would lose them.")
    return np.vstack([left, right])


def _concatenate_arrays(
    name: str, items: Iterable[ArrayLike | None], default_width: int
) -> tuple[np.ndarray, list[int]]:
    """Return the concatenation of one (k, d) array per image, and the row count of each."""
    arrays = []
    counts = []
    empty_result = np.empty((0, default_width), np.uint8)
    for image_index, item in enumerate(items):
        array = np.asarray([] if item is None else item)
        if array.ndim and not len(array):
            if array.ndim == 2:
                empty_result = array
            counts.append(0)
            continue
        if array.ndim != 2 or array.dtype.kind not in "buif" or not array.shape[1]:
            actual = "a path" if is_path(item) else f"{array.dtype} of shape {array.shape}"
            raise ImageError(
                f"must have a (k, d) array of {name}, got {actual}. If the input is images, apply "
                "a SIFTExtractor first.",
                image_index,
            )
        arrays.append(array)
        expected_width = arrays[0].shape[1]
        if array.shape[1] != expected_width:
            raise ImageError(
                f"has {name} of width {array.shape[1]}, but earlier images have width "
                f"{expected_width}.",
                image_index,
            )
        counts.append(len(array))
    return np.concatenate(arrays or [empty_result]), counts
