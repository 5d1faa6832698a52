"""Descriptor preprocessing for VLAD and Fisher vectors: PCA and spatial augmentation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skbof._core.checks import MAX_PEAK_MAGNITUDE, MIN_PEAK_MAGNITUDE
from skbof._core.jit import as_readonly_contiguous, inline, kernel
from skbof._core.parallel import single_threaded_blas
from skbof._core.simd import LANES, fma, load, store, store_clipped, transpose
from skbof._core.simd.products import HAS_VNNI
from skbof._core.tiles import (
    TILE_HEIGHT,
    TILE_WIDTH,
    allocate_panel,
    allocate_weights,
    compute_dot_tile,
    multiply_panel,
    pack_bytes,
    pack_floats,
    store_tile,
    view_as_lanes,
)
from skbof._core.types import (
    Buffers,
    Float32Array,
    Float64Array,
    IntArray,
    NumericArray,
    UInt8Array,
)

MAX_PCA_SAMPLES = 16_384  # Sufficient for a covariance matrix, which is computed serially.
MAX_VARIANCE_SAMPLES = 4096
VALUES_PER_LANE = 4 if HAS_VNNI else 2  # Only VNNI multiplies uint8 by int8.
MAX_INTEGER_PROJECTION_DIMS = 2**16  # With more dimensions, an int32 dot product could overflow.
INT8_MAX = 127
# Components count as quantized if every scaled entry is within this distance of an integer.
QUANTIZATION_TOLERANCE = 1e-3

# Writes the projection of descriptors (n, d) to the first columns of an output array.
type ProjectionWriter = Callable[[NumericArray, Float32Array], None]
# Maps descriptors (n, d), and their normalized coordinates (n, 2) if used, to (n, n_dims).
type Projector = Callable[[NumericArray, Float64Array | None], Float32Array]


@inline
def _store_transposed(
    products: Float32Array,
    transposed: Float32Array,
    n_components: int,
    start: int,
    out: Float32Array,
) -> None:
    """Copy ``products[:n_components].T`` to ``out[start:start + TILE_WIDTH]``."""
    for lane in range(0, TILE_WIDTH, LANES):
        for j in range(0, n_components, LANES):
            transpose(products, (j, lane), transposed, (lane, j))
    for i in range(min(TILE_WIDTH, len(out) - start)):
        for j in range(0, n_components, LANES):
            store_clipped(out, (start + i, j), load(transposed, (i, j)))


@kernel
def _project_float(
    X: NumericArray,
    components: Float32Array,
    mean: NumericArray,
    buffers: Buffers,
    out: Float32Array,
) -> None:
    """Write ``(X - mean) @ components.T``, (n, d) by (d, k), to the first k columns of ``out``."""
    panel, products, transposed = buffers
    for start in range(0, len(X), TILE_WIDTH):
        pack_floats(X, start, mean, panel)
        multiply_panel(panel, components, products)
        _store_transposed(products, transposed, len(components), start, out)


@kernel
def _project_uint8(
    X: UInt8Array,
    weights: IntArray,
    scales_and_offsets: Float32Array,
    buffers: Buffers,
    out: Float32Array,
) -> None:
    """Like `_project_float`, in integer arithmetic with the quantized components ``weights``.

    ``scales_and_offsets`` (2, k) dequantizes the products of each component.
    """
    panel, products, transposed = buffers
    for start in range(0, len(X), TILE_WIDTH):
        pack_bytes(X, start, VALUES_PER_LANE, panel)
        for component in range(0, len(weights), TILE_HEIGHT):
            store_tile(
                products, component, compute_dot_tile(panel, weights, component, np.int32(0))
            )
        for j in range(len(weights)):
            values = load(products, (j, 0), TILE_WIDTH)
            store(products, (j, 0), fma(values, scales_and_offsets[0, j], scales_and_offsets[1, j]))
        _store_transposed(products, transposed, len(weights), start, out)


def _allocate_buffers(weights: NumericArray) -> Buffers:
    """Allocate the ``buffers`` argument of the projection kernels."""
    panel = allocate_panel(weights.shape[1], weights.dtype)
    products = allocate_panel(len(weights))
    return panel, products, np.empty(products.shape[::-1], np.float32)


def _scale_to_int8_range(components: Float32Array) -> tuple[NumericArray, NumericArray]:
    """Return a scale (k, 1) per component, and ``components / scales``, whose peak is ±127."""
    scales = np.abs(components).max(axis=1, keepdims=True) / INT8_MAX
    return scales, components / scales


def _make_pca_writer(
    components: Float32Array, mean: Float64Array, dtype: np.dtype
) -> ProjectionWriter:
    """Return the PCA projection for descriptors of ``dtype``, in integers where that is exact."""
    n_components = len(components)
    n_dims = len(mean)
    components = as_readonly_contiguous(components, np.float32).reshape(n_components, n_dims)
    scales, scaled = _scale_to_int8_range(components)
    supports_integers = dtype == np.uint8 and n_dims <= MAX_INTEGER_PROJECTION_DIMS
    if supports_integers and abs(scaled - scaled.round()).max() < QUANTIZATION_TOLERANCE:
        scales_and_offsets = as_readonly_contiguous([scales[:, 0], -components @ mean], np.float32)
        quantized = allocate_weights(n_components, n_dims, VALUES_PER_LANE)
        quantized[:, :n_dims] = scaled.round()
        weights = view_as_lanes(quantized)
        return lambda X, out: _project_uint8(
            as_readonly_contiguous(X), weights, scales_and_offsets, _allocate_buffers(weights), out
        )
    center = as_readonly_contiguous(mean, np.promote_types(dtype, np.float32))
    return lambda X, out: _project_float(
        as_readonly_contiguous(X), components, center, _allocate_buffers(components), out
    )


class Projection(NamedTuple):
    """Centering, an optional PCA, and optional appended (x, y) coordinates."""

    mean: Float64Array
    components: Float32Array | None  # None disables PCA.
    position_scale: float  # 0 appends no coordinates.

    @property
    def n_dims(self) -> int:
        """The number of dimensions of a projected descriptor."""
        n_descriptor_dims = len(self.mean if self.components is None else self.components)
        return n_descriptor_dims + (2 if self.position_scale else 0)

    @property
    def codebook_offset(self) -> Float64Array:
        """The offset from projected descriptors to the coordinates of the fitted visual words.

        Without PCA, the words are stored in the original descriptor coordinates. Projected
        descriptors are centered nonetheless, because in float32 a large offset loses precision.
        """
        offset = np.zeros(self.n_dims)
        if self.components is None:
            offset[: len(self.mean)] = self.mean
        return offset

    def make_projector(self, dtype: np.dtype) -> Projector:
        """Return the function that applies this projection to descriptors of ``dtype``."""
        write_projection: ProjectionWriter = self._subtract_mean
        if self.components is not None:
            write_projection = _make_pca_writer(self.components, self.mean, dtype)

        def project_descriptors(descriptors: NumericArray, xy: Float64Array | None) -> Float32Array:
            projected = np.empty((len(descriptors), self.n_dims), np.float32)
            write_projection(descriptors, projected)
            if xy is not None:
                for axis in 0, 1:
                    projected[:, axis - 2] = (xy[:, axis] - 0.5) * self.position_scale
            return projected

        return project_descriptors

    def _subtract_mean(self, descriptors: NumericArray, out: Float32Array) -> None:
        mean = self.mean.astype(np.promote_types(descriptors.dtype, np.float32))
        with np.errstate(over="ignore"):
            np.subtract(descriptors, mean, out=out[:, : len(mean)], casting="same_kind")


def fit_pca(X: NumericArray, mean: Float64Array, n_components: int) -> Float32Array:
    """Return up to ``n_components`` principal components, quantized to int8 if ``X`` is uint8."""
    from sklearn.decomposition import PCA  # Slow to import, and needed only here.

    pca = PCA(min(n_components, *X.shape), svd_solver="covariance_eigh")
    centered = np.subtract(X, mean, out=np.empty(X.shape, np.float32))
    # The explained variance ratio of constant data is 0/0.
    with single_threaded_blas, np.errstate(all="ignore"):
        pca.fit(centered if len(X) > 1 else centered.repeat(2, axis=0))
    components = np.ascontiguousarray(pca.components_)
    if X.dtype == np.uint8:  # Quantized components are as accurate, and several times faster.
        scales, scaled = _scale_to_int8_range(components)
        components = scaled.round() * scales
    return components


def is_float32_safe(X: NumericArray) -> bool:
    """Return whether squared distances between rows of ``X`` are within the range of float32."""
    if X.dtype == np.uint8:
        return True
    max_magnitude = max(-float(X.min()), float(X.max()))
    return not max_magnitude or MIN_PEAK_MAGNITUDE <= max_magnitude <= MAX_PEAK_MAGNITUDE


def fit_projection(X: NumericArray, n_components: int | None, position_weight: float) -> Projection:
    """Fit a `Projection` to the shuffled descriptors ``X``."""
    if not is_float32_safe(X):
        raise ValueError(
            f"The maximum absolute value of the descriptors is {np.abs(X).max():g}, so their "
            "variances would overflow or underflow float32. Rescale them so that it is between "
            f"{MIN_PEAK_MAGNITUDE:g} and {MAX_PEAK_MAGNITUDE:g}."
        )
    X = X[:MAX_PCA_SAMPLES]
    mean = X.mean(axis=0, dtype=np.float64)
    components = None if n_components is None else fit_pca(X, mean, n_components)
    total_variance = X[:MAX_VARIANCE_SAMPLES].var(axis=0, dtype=np.float64).sum()
    rms_distance = float(np.sqrt(total_variance))
    return Projection(mean, components, position_weight * (rms_distance or 1))
