"""The JIT decorators, and the array conventions of compiled code."""

import ctypes
import functools
import math
import re
import zlib
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from importlib.util import resolve_name
from typing import Any, NamedTuple, NoReturn, cast

import numba
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skbof._core.simd.internals import InlineCompiler, KernelCompiler, enable_cache

CACHE_LINE_BYTES = 64
type _BufferSpec = tuple[tuple[int, ...], Any]  # (shape, dtype)
_NUMBA_CONFIG: Any = numba.config
_njit: Any = functools.partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)
# Matches a statement that may import from skbof. Group 1 is the module of a `from` import.
_IMPORT_PATTERN = re.compile(
    r"^[ \t]*(?:from +(\.[\w.]*|skbof[\w.]*) +import|import .*\bskbof\b)", re.MULTILINE
)


def _read_sources(directory: Traversable, package: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the source code of each module under ``directory``."""
    for entry in directory.iterdir():
        name = entry.name.removesuffix(".py")
        if name != entry.name and name.isidentifier():
            yield f"{package}.{name}", entry.read_text("utf-8")
        elif name != "__pycache__" and entry.is_dir():
            yield from _read_sources(entry, f"{package}.{name}")


_SOURCES = dict(sorted(_read_sources(resources.files("skbof"), "skbof")))


@functools.cache
def _find_direct_dependencies(module: str) -> set[str]:
    """Return the skbof modules that ``module`` imports. A package includes all its submodules."""
    package = module.rpartition(".")[0]
    imported_names = _IMPORT_PATTERN.findall(_SOURCES[module])
    prefixes = tuple(f"{resolve_name(name or 'skbof', package)}." for name in imported_names)
    return {candidate for candidate in _SOURCES if f"{candidate}.".startswith(prefixes)}


@functools.cache
def _compute_fingerprint(module: str) -> int:
    """Return the checksum of the source of ``module`` and of its transitive skbof dependencies.

    A kernel may inline their functions and constants. Numba's cache key also omits the
    bounds-checking mode, so that mode is the initial value of the checksum.
    """
    dependencies = {module} if module in _SOURCES else set(_SOURCES)
    while unvisited := set().union(*map(_find_direct_dependencies, dependencies)) - dependencies:
        dependencies |= unvisited
    source = "".join(_SOURCES[name] for name in sorted(dependencies))
    return zlib.crc32(source.encode(), bool(_NUMBA_CONFIG.BOUNDSCHECK))


def _raise_jit_disabled(*args: object) -> NoReturn:
    raise RuntimeError(
        "skbof's kernels require JIT compilation, but it is disabled. "
        "Unset NUMBA_DISABLE_JIT, and restart Python."
    )


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls: lazily, with a disk cache, and releasing the GIL.

    ``fastmath`` is disabled, so floating-point operations are never reordered.
    """
    if _NUMBA_CONFIG.DISABLE_JIT:
        return cast(Function, _raise_jit_disabled)
    # Numba invalidates a cache only when the kernel's own file changes. The cache's file name
    # contains `__qualname__`, so a fingerprint there extends invalidation to the dependencies.
    function.__qualname__ += f"_{_compute_fingerprint(function.__module__):08x}"
    dispatcher = _njit(nogil=True, pipeline_class=KernelCompiler)(function)
    enable_cache(dispatcher)
    return dispatcher


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and inline it into them."""
    return _njit(forceinline=True, no_cpython_wrapper=True, pipeline_class=InlineCompiler)(function)


def select_kernel_dtype(dtype: np.dtype) -> type:
    """Return the narrowest of uint8, float32 and float64 that preserves values of ``dtype``."""
    if dtype.kind in "bu" and dtype.itemsize == 1:
        return np.uint8
    max_float32_itemsize = 4 if dtype.kind == "f" else 2
    return np.float32 if dtype.itemsize <= max_float32_itemsize else np.float64


def as_readonly_contiguous(array: ArrayLike, dtype: DTypeLike | None = None) -> np.ndarray:
    """Return a read-only, aligned, C-contiguous view or copy, to pass to a kernel as input.

    Numba compiles a specialization for each layout and each writable flag. This limits them to one.
    """
    view = np.asarray(array, dtype, order="C").view()
    if not view.flags.aligned:
        view = view.copy()
    view.setflags(write=False)
    return view


class _BufferLayout(NamedTuple):
    """The location of one buffer in a shared allocation. ``offset`` is in bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int


@functools.lru_cache(maxsize=1024)
def _compute_buffer_layouts(specs: tuple[_BufferSpec, ...]) -> tuple[list[_BufferLayout], int]:
    """Return the layout of each buffer, and the total size in bytes."""
    layouts = []
    total_bytes = 0
    for shape, dtype in specs:
        layouts.append(_BufferLayout(shape, np.dtype(dtype), total_bytes))
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        total_bytes += n_bytes + -n_bytes % CACHE_LINE_BYTES
    return layouts, total_bytes


def allocate_aligned_buffers(*specs: _BufferSpec) -> tuple[np.ndarray, ...]:
    """Return a zero-filled array for each (shape, dtype) in ``specs``.

    They share one allocation, because its overhead is significant for small images. Each is
    aligned to a cache line, so that no vector access is split across two lines.
    """
    layouts, total_bytes = _compute_buffer_layouts(specs)
    memory: Any = np.zeros(total_bytes + CACHE_LINE_BYTES, np.uint8)
    padding = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % CACHE_LINE_BYTES
    return tuple(
        [np.ndarray(shape, dtype, memory, padding + offset) for shape, dtype, offset in layouts]
    )


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return one zero-filled array, aligned to a cache line."""
    return allocate_aligned_buffers((shape, dtype))[0]
