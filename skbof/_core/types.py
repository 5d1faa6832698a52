"""Type aliases for internal arrays and for user input."""

import os
from collections.abc import Iterable
from typing import IO, Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy.sparse import sparray, spmatrix

type UInt8Array = NDArray[np.uint8]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
# An array with one of the dtypes that kernels are compiled for: uint8, float32 or float64.
type NumericArray = NDArray[Any]
# Validated images of equal size, with shape (n, height, width, channels) and such a dtype.
type ImageStack = NDArray[Any]
type Shape = tuple[int, int]  # (height, width)
# A kernel's scratch buffers. Numba dispatches faster on plain tuples than on named tuples.
type Buffers = tuple[NDArray[Any], ...]

type FilePath = str | os.PathLike[str]
type ImageLike = ArrayLike | Image.Image | FilePath | bytes | IO[bytes]
type Images = Iterable[ImageLike] | ArrayLike  # Any batch format in docs/input.md.
type SparseMatrix = sparray | spmatrix
type MatrixLike = ArrayLike | SparseMatrix
type RandomStateLike = int | np.random.RandomState | None


class SimdVector(Protocol):
    """The static type of a `skbof._core.simd` vector, which exists only in compiled code."""

    def __add__(self, other: Self | float) -> Self: ...
    def __sub__(self, other: Self | float) -> Self: ...
    def __mul__(self, other: Self | float) -> Self: ...
    def __truediv__(self, other: Self | float) -> Self: ...
    def __radd__(self, other: float) -> Self: ...
    def __rsub__(self, other: float) -> Self: ...
    def __rmul__(self, other: float) -> Self: ...
    def __rtruediv__(self, other: float) -> Self: ...
    def __neg__(self) -> Self: ...
    def __abs__(self) -> Self: ...
    # A comparison returns a mask vector. It is typed `Any` because the stubs of `min` and `max`
    # require a comparison to return `bool`.
    def __lt__(self, other: Self | float) -> Any: ...
    def __le__(self, other: Self | float) -> Any: ...
    def __gt__(self, other: Self | float) -> Any: ...
    def __ge__(self, other: Self | float) -> Any: ...
