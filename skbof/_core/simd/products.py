"""Multiply-add intrinsics, lowered to the dot-product instructions of each CPU.

Narrow integers are packed into 32-bit lanes, and each lane accumulates the dot product of its
packed values.
"""

from numba import types

from skbof._core.simd import HAS_AVX512
from skbof._core.simd.internals import (
    CPU_FEATURES,
    CPU_NAME,
    INT32,
    TARGET_TRIPLE,
    Builder,
    Context,
    Emitter,
    NumbaType,
    Overload,
    Signature,
    Value,
    Values,
    compile_to_assembly,
    emit_call,
    emit_elementwise_call,
    emit_shuffle,
    intrinsic,
    make_int_vector_type,
)


def detect_arm_udot(triple: str, cpu: str, features: list[str]) -> bool:
    """Return whether LLVM selects ``udot`` for a dot product of bytes on an Arm target.

    This compiles a probe, because ``features`` omits the features that ``cpu`` implies.
    """

    def emit_dot_product(builder: Builder, _: Value, *vectors: Value) -> Value:
        operands = [builder.zext(vector, make_int_vector_type(32, 16)) for vector in vectors]
        return emit_call(builder, "llvm.vector.reduce.add.v16i32", INT32, builder.mul(*operands))

    arg_types = INT32, make_int_vector_type(8, 16), make_int_vector_type(8, 16)
    return "udot" in compile_to_assembly(emit_dot_product, arg_types, triple, cpu, features)


_IS_ARM = TARGET_TRIPLE.startswith(("aarch64", "arm64"))
HAS_AVX2 = "+avx2" in CPU_FEATURES
HAS_VNNI = ("+avx512vnni" if HAS_AVX512 else "+avxvnni") in CPU_FEATURES
HAS_UDOT = _IS_ARM and detect_arm_udot(TARGET_TRIPLE, CPU_NAME, CPU_FEATURES)
# The number of 32-bit lanes in one register.
_X86_REGISTER_LANES = 16 if HAS_AVX512 else 8
_NEON_REGISTER_LANES = 4


def emit_per_register(builder: Builder, emit: Emitter, n_lanes: int, *vectors: Value) -> Value:
    """Split ``vectors`` into registers of ``n_lanes``, apply ``emit`` to each, and concatenate."""
    results = []
    for start in range(0, vectors[0].type.count, n_lanes):
        indices = range(start, start + n_lanes)
        registers = [emit_shuffle(builder, vector, vector, indices) for vector in vectors]
        results.append(emit(builder, *registers))
    while len(results) > 1:
        results = [
            emit_shuffle(builder, low, high, range(2 * low.type.count))
            for low, high in zip(results[::2], results[1::2], strict=True)
        ]
    return results[0]


def _emit_bitcast(builder: Builder, vector: Value, bit_width: int) -> Value:
    """Emit the reinterpretation of 32-bit lanes as integers of ``bit_width`` bits."""
    n_lanes = vector.type.count * 32 // bit_width
    return builder.bitcast(vector, make_int_vector_type(bit_width, n_lanes))


def _emit_vpdpbusd(builder: Builder, samples: Value, weights: Value, sums: Value) -> Value:
    """Emit VNNI's dot product of unsigned and signed bytes, for one register."""
    name = f"llvm.x86.avx512.vpdpbusd.{32 * _X86_REGISTER_LANES}"
    return emit_call(builder, name, sums.type, sums, samples, weights)


def emit_udot(builder: Builder, samples: Value, weights: Value, sums: Value) -> Value:
    """Emit Arm's dot product of unsigned bytes, for one register."""
    operands = [_emit_bitcast(builder, vector, 8) for vector in (samples, weights)]
    return emit_call(builder, "llvm.aarch64.neon.udot.v4i32.v16i8", sums.type, sums, *operands)


def _emit_int16_dot_product(builder: Builder, samples: Value, weights: Value, sums: Value) -> Value:
    """Emit the portable IR pattern that LLVM lowers to one pairwise multiply-add instruction."""
    n_products = 2 * sums.type.count
    product_type = make_int_vector_type(32, n_products)
    wide_samples = builder.sext(_emit_bitcast(builder, samples, 16), product_type)
    wide_weights = builder.sext(_emit_bitcast(builder, weights, 16), product_type)
    products = builder.mul(wide_samples, wide_weights)
    even = emit_shuffle(builder, products, products, range(0, n_products, 2))
    odd = emit_shuffle(builder, products, products, range(1, n_products, 2))
    return builder.add(sums, builder.add(even, odd))


@intrinsic
def multiply_add(_: object, samples: NumbaType, weights: NumbaType, sums: NumbaType) -> Overload:
    """Return ``sums`` plus the dot product of ``samples`` and ``weights`` within each lane.

    A float32 lane is one value, an int32 lane packs two int16 values, and a uint32 lane packs four
    bytes. Bytes require `HAS_VNNI`, with unsigned samples and signed weights, or `HAS_UDOT`, with
    both unsigned.
    """

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if samples.dtype == types.float32:
            return emit_elementwise_call(builder, "fmuladd", *args)
        if samples.dtype == types.int32:
            return emit_per_register(builder, _emit_int16_dot_product, _X86_REGISTER_LANES, *args)
        if HAS_UDOT:
            return emit_per_register(builder, emit_udot, _NEON_REGISTER_LANES, *args)
        return emit_per_register(builder, _emit_vpdpbusd, _X86_REGISTER_LANES, *args)

    return sums(samples, weights, sums), codegen


@intrinsic
def multiply_add_int16(
    _: object, samples: NumbaType, weights: NumbaType, sums: NumbaType
) -> Overload:
    """Multiply unsigned by signed bytes, into two int16 accumulators per lane (``pmaddubsw``).

    It requires only `HAS_AVX2`. The low accumulator adds the first two products, and the high one
    the last two. ``weights`` must be in ``[-64, 64]``, or the sum of two products can saturate.
    The accumulators wrap on overflow.
    """

    def emit_pmaddubsw(builder: Builder, samples: Value, weights: Value, sums: Value) -> Value:
        name = "avx512.pmaddubs.w.512" if HAS_AVX512 else "avx2.pmadd.ub.sw"
        operands = [_emit_bitcast(builder, vector, 8) for vector in (samples, weights)]
        product_type = make_int_vector_type(16, 2 * _X86_REGISTER_LANES)
        products = emit_call(builder, f"llvm.x86.{name}", product_type, *operands)
        int16_sums = builder.add(_emit_bitcast(builder, sums, 16), products)
        return builder.bitcast(int16_sums, sums.type)

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return emit_per_register(builder, emit_pmaddubsw, _X86_REGISTER_LANES, *args)

    return sums(samples, weights, sums), codegen


@intrinsic
def add_int16_pairs(_: object, sums: NumbaType) -> Overload:
    """Return the int32 sum of the two int16 values in each lane. It requires `HAS_AVX2`."""

    def emit_pmaddwd(builder: Builder, sums: Value) -> Value:
        name = "avx512.pmaddw.d.512" if HAS_AVX512 else "avx2.pmadd.wd"
        int16_sums = _emit_bitcast(builder, sums, 16)
        ones = int16_sums.type([1] * int16_sums.type.count)
        return emit_call(builder, f"llvm.x86.{name}", sums.type, int16_sums, ones)

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return emit_per_register(builder, emit_pmaddwd, _X86_REGISTER_LANES, *args)

    return sums(sums), codegen
