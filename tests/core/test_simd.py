"""Tests of the SIMD intrinsics against NumPy. Each kernel tests several, to save compile time."""

import re

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_allclose, assert_array_equal

from skbof._core import jit, simd
from skbof._core.jit import kernel
from skbof._core.simd import LANES, internals, load, products, store, view
from skbof._core.tiles import INT8_QUAD, INT16_PAIR

pytestmark = pytest.mark.kernels


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@kernel
def _apply_operators(X, out):
    a, b, c = load(X, (0, 0)), load(X, (1, 0)), load(X, (2, 0))
    accumulator = a
    accumulator += b
    accumulator *= c
    accumulator -= 1
    results = (a + b, a - b, a * b, accumulator, 3 - a, a * 3, min(a, b), max(a, b), max(a, 2))
    for row, vector in enumerate(results):
        store(out, (row, 0), vector)
    store(out, (9, 0), simd.where(a < b, a, c))
    store(out, (10, 0), simd.where(a < b, 5, c))
    store(out, (11, 0), simd.full(X[0, 3]))
    masks = (a < b, a <= b, a == b, a >= b, a > 0, (a < b) & (b < c), (a < b) | (b < c))
    return [simd.pack_mask(mask) for mask in masks], simd.reduce_add(a), simd.reduce_max(a)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_operators_and_reductions_match_numpy(rng, dtype):
    X = rng.integers(-4, 5, (3, LANES)).astype(dtype)
    a, b, c = X
    out = np.empty((12, LANES), dtype)
    packed_masks, lane_sum, lane_max = _apply_operators(X, out)
    assert_array_equal(out[:6], [a + b, a - b, a * b, (a + b) * c - 1, 3 - a, a * 3])
    assert_array_equal(out[6:9], [np.minimum(a, b), np.maximum(a, b), np.maximum(a, 2)])
    assert_array_equal(out[9:], [np.where(a < b, a, c), np.where(a < b, 5, c), [a[3]] * LANES])
    expected_masks = a < b, a <= b, a == b, a >= b, a > 0, (a < b) & (b < c), (a < b) | (b < c)
    assert_array_equal(packed_masks, expected_masks @ 2 ** np.arange(LANES))
    assert lane_sum == a.sum()
    assert lane_max == a.max()


@kernel
def _apply_float_functions(X, out):
    a, b, c = load(X, (0, 0)), load(X, (1, 0)), load(X, (2, 0))
    results = (a / b, a * 0.1, -a, abs(a), simd.sqrt(abs(a)), simd.floor(a), simd.fma(a, b, c))
    for row, vector in enumerate(results):
        store(out, (row, 0), vector)


def test_float_functions_match_numpy(rng):
    a, b = rng.normal(0, 9, (2, LANES)).astype("f4")
    out = np.empty((7, LANES))
    _apply_float_functions(np.stack([a, b, -a * b]), out)
    assert_array_equal(
        out[:6], [a / b, a * np.float32(0.1), -a, abs(a), np.sqrt(abs(a)), np.floor(a)]
    )
    rounding_error = a.astype(float) * b - a * b  # An unfused multiply-add would return 0.
    assert_array_equal(out[6], rounding_error)


@kernel
def _apply_bit_functions(X, out):
    a, b = load(X, (0, 0)), load(X, (1, 0))
    for row, vector in enumerate((a & b, a | b, a ^ b, simd.popcount(a))):
        store(out, (row, 0), vector)
    for i in range(LANES):
        out[4, i], out[5, i] = simd.popcount(X[0, i]), simd.count_trailing_zeros(X[0, i])


@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
def test_bit_functions_match_numpy(rng, dtype):
    X = rng.integers(1, 256, (2, LANES * np.dtype(dtype).itemsize), "u1").view(dtype)
    a, b = X
    out = np.empty((6, LANES), dtype)
    _apply_bit_functions(X, out)
    unsigned = a.view(f"u{a.itemsize}")
    popcounts = np.bitwise_count(unsigned)
    trailing_zeros = np.bitwise_count(~unsigned & (unsigned - 1))
    assert_array_equal(out, [a & b, a | b, a ^ b, popcounts, popcounts, trailing_zeros])


@kernel
def _convert_vector(source, out):
    store(out, (0, 0), simd.convert(load(source, 0), out.dtype))
    store(out, (1, 0), load(source, 0))


@pytest.mark.parametrize(
    "dtypes", ["u1 f4", "i2 f8", "f4 f8", "f8 f4", "f4 u1", "f8 i4", "u1 i4", "i2 i4", "i4 u1"]
)
def test_convert_and_store_match_astype(rng, dtypes):
    source_dtype, target_dtype = dtypes.split()
    source = rng.uniform(0 if "u1" in dtypes else -255, 255, LANES).astype(source_dtype)
    out = np.empty((2, LANES), target_dtype)
    _convert_vector(source, out)
    assert_array_equal(out, [source.astype(target_dtype)] * 2)


@kernel
def _apply_shuffles(source, out, byte_view, transposed):
    source, out = simd.borrow((source, out))
    a, b, c = simd.deinterleave(load(source, (0, 0), 48), 3)
    store(out, (0, 0), simd.concatenate(a, b))
    store(out, (1, 0), simd.interleave(b, c))
    store(byte_view, 0, view(load(source, (1, 2), 4), np.uint8))
    simd.transpose(source, (1, 3), transposed, (2, 1))


def test_shuffles_match_numpy(rng):
    source = rng.random((17, 48), "f4")
    out = np.empty((2, 32), "f4")
    byte_view = np.empty(16, "u1")
    transposed = np.zeros((18, 17), "f4")
    _apply_shuffles(source, out, byte_view, transposed)
    a, b, c = source[0].reshape(-1, 3).T
    assert_array_equal(out, [np.r_[a, b], np.c_[b, c].ravel()])
    assert_array_equal(byte_view, source[1, 2:6].view("u1"))
    assert_array_equal(transposed, np.pad(source[1:, 3:19].T, [(2, 0), (1, 0)]))


@kernel
def _load_and_store_clipped(array, start, out):
    store(out, 0, simd.load_clipped(array, start))
    simd.store_clipped(array, start, simd.full(-1.0))


@pytest.mark.parametrize("n_remaining", [1, 15, 16, 17])
def test_clipped_access_stays_in_bounds(n_remaining):
    memory = np.arange(50.0)
    out = np.empty(LANES)
    _load_and_store_clipped(memory[: 3 + n_remaining], 3, out)
    in_bounds = np.arange(LANES) < n_remaining
    assert_array_equal(out, np.where(in_bounds, np.arange(3, 3 + LANES), 0))
    assert_array_equal(np.flatnonzero(memory < 0), 3 + np.flatnonzero(in_bounds))


@pytest.mark.skipif(not jit._NUMBA_CONFIG.BOUNDSCHECK, reason="requires NUMBA_BOUNDSCHECK=1")
def test_store_checks_bounds_of_last_lane():
    with pytest.raises(IndexError):
        _load_and_store_clipped(np.zeros(LANES), 0, np.empty(LANES - 1))


def test_round_up_returns_next_multiple():
    assert [simd.round_up(length) for length in (0, 1, 16, 17)] == [0, 16, 16, 32]
    assert simd.round_up(5, 4) == 8


@kernel
def _multiply_add(samples, weights, sums):
    store(sums, 0, products.multiply_add(load(samples, 0), load(weights, 0), load(sums, 0)))


@kernel
def _multiply_add_halves(samples, weights, sums):
    int16_sums = products.multiply_add_int16(load(samples, 0), load(weights, 0), load(sums, 0))
    store(sums, 0, products.add_int16_pairs(int16_sums))


class TestProducts:
    def test_multiply_add_matches_numpy_for_float32(self, rng):
        samples, weights, sums = rng.random((3, LANES), "f4")
        expected = samples * weights + sums
        _multiply_add(samples, weights, sums)
        assert_allclose(sums, expected, rtol=1e-6)

    def test_multiply_add_matches_numpy_for_int16(self, rng):
        samples, weights = rng.integers(-9999, 9999, (2, LANES, 2), "i2")
        sums = np.full(LANES, 7, "i4")
        _multiply_add(samples.ravel().view(INT16_PAIR), weights.ravel().view(INT16_PAIR), sums)
        assert_array_equal(sums, 7 + (samples.astype(int) * weights).sum(axis=1))

    @pytest.mark.skipif(
        not (products.HAS_VNNI or products.HAS_UDOT), reason="requires VNNI or udot"
    )
    def test_multiply_add_matches_numpy_for_bytes(self, rng):
        samples, weights = rng.integers(0, 256, (2, LANES, 4), "u1")
        sums = np.full(LANES, 7, "i4")
        _multiply_add(samples.ravel().view(INT8_QUAD), weights.ravel().view(INT8_QUAD), sums)
        weights = weights.view("i1" if products.HAS_VNNI else "u1")
        assert_array_equal(sums, 7 + (samples.astype(int) * weights).sum(axis=1))

    @pytest.mark.skipif(not products.HAS_AVX2, reason="requires AVX2")
    def test_multiply_add_halves_wraps_on_overflow(self, rng):
        samples = rng.integers(0, 256, 4 * LANES, "u1")
        weights = rng.integers(-64, 65, 4 * LANES, "i1")
        sums = np.full(2 * LANES, 30000, "i2")
        exact_sums = sums + (samples.astype(int) * weights).reshape(-1, 2).sum(axis=1)
        _multiply_add_halves(samples.view(INT8_QUAD), weights.view(INT8_QUAD), sums.view("i4"))
        assert_array_equal(sums.view("i4"), exact_sums.astype("i2").reshape(-1, 2).sum(axis=1))


class TestArmCrossCompilation:
    TRIPLE = "aarch64-unknown-linux-gnu"

    @pytest.fixture(autouse=True)
    def _arm_target(self):
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        try:
            binding.Target.from_triple(self.TRIPLE)
        except RuntimeError:
            pytest.skip("requires an llvmlite build with the AArch64 target")

    @pytest.mark.parametrize(
        ("cpu", "features", "expected"),
        [
            ("neoverse-n1", [], True),
            ("apple-m1", [""], True),
            ("generic", ["+dotprod"], True),
            ("cortex-a72", ["+neon"], False),
            ("neoverse-n1", ["-dotprod"], False),
        ],
    )
    def test_detect_arm_udot_uses_cpu_and_features(self, cpu, features, expected):
        assert products.detect_arm_udot(self.TRIPLE, cpu, features) == expected

    def test_tile_row_compiles_to_four_udot_instructions(self):
        def emit_tile_row(builder, *vectors):
            return products.emit_per_register(builder, products.emit_udot, 4, *vectors)

        arg_types = [internals.make_int_vector_type(32, 16)] * 3
        assembly = internals.compile_to_assembly(
            emit_tile_row, arg_types, self.TRIPLE, "neoverse-n1"
        )
        instructions = re.findall(r"^\t([a-z]\w*)", assembly, re.MULTILINE)
        assert instructions.count("udot") == 4
        assert set(instructions) <= {"udot", "ldp", "ldr", "mov", "ret"}
