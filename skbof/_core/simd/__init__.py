"""Portable SIMD intrinsics for Numba kernels.

A vector has a fixed number of lanes of one dtype. LLVM lowers it to the registers of the target
CPU, so one kernel supports AVX-512, AVX2 and Arm, with the same summation order on each.

Arithmetic, comparisons, ``&``, ``|``, ``^``, ``abs``, ``min`` and ``max`` are lane-wise. A scalar
operand is cast to the vector's dtype, so a literal never promotes float32. Integer comparisons are
signed.

Buffers are padded with `round_up`, because a load or a store always accesses a full vector. With
padding, one loop body processes an entire row. Without it, a scalar remainder loop would be needed,
which adds code and compile time, and is slower on short rows. Values in the padding are undefined.
A user's array has no padding, so read its end with `load_clipped`.

The intrinsics are available only in compiled code. Each follows Numba's ``intrinsic`` protocol: it
receives the typing context, which callers omit, and the *types* of its arguments, and returns a
signature and a ``codegen`` function. Memory access requires C-contiguous arrays and non-negative
indices, and is bounds-checked if ``NUMBA_BOUNDSCHECK=1``.
"""

import itertools
import operator
import platform
from collections.abc import Sequence

from numba import types

from skbof._core.simd.internals import (
    CPU_FEATURES,
    INT32,
    INT64,
    VOID,
    Builder,
    Context,
    Emitter,
    IntType,
    NumbaType,
    Overload,
    Signature,
    SimdType,
    Value,
    Values,
    emit_alloca,
    emit_bounds_check,
    emit_call,
    emit_cast,
    emit_element_pointer,
    emit_elementwise_call,
    emit_load,
    emit_memcpy,
    emit_operands,
    emit_shuffle,
    emit_store,
    get_common_simd_type,
    intrinsic,
    is_integer_vector,
    literal_intrinsic,
    register_binary_operator,
    register_unary_operator,
    unpack_tuple,
)

LANES = 16
HAS_AVX512 = "+avx512bw" in CPU_FEATURES
_EMULATE_FMA = platform.machine() in ("x86_64", "AMD64") and "+fma" not in CPU_FEATURES


def round_up(length: int, multiple: int = LANES) -> int:
    """Round ``length`` up to a multiple of ``multiple``."""
    return -(-length // multiple) * multiple


# Operators.


def _make_binary_emitter(integer_opcode: str, float_opcode: str) -> Emitter:
    def emit_instruction(builder: Builder, a: Value, b: Value) -> Value:
        return getattr(builder, integer_opcode if is_integer_vector(a) else float_opcode)(a, b)

    return emit_instruction


def _make_comparison_emitter(predicate: str) -> Emitter:
    def emit_comparison(builder: Builder, a: Value, b: Value) -> Value:
        if is_integer_vector(a):
            return builder.icmp_signed(predicate, a, b)
        return builder.fcmp_ordered(predicate, a, b)

    return emit_comparison


def _make_min_max_emitter(predicate: str) -> Emitter:
    emit_comparison = _make_comparison_emitter(predicate)
    return lambda builder, a, b: builder.select(emit_comparison(builder, a, b), a, b)


register_binary_operator((operator.add, operator.iadd), _make_binary_emitter("add", "fadd"))
register_binary_operator((operator.sub, operator.isub), _make_binary_emitter("sub", "fsub"))
register_binary_operator((operator.mul, operator.imul), _make_binary_emitter("mul", "fmul"))
register_binary_operator((operator.truediv, operator.itruediv), _make_binary_emitter("", "fdiv"))
register_binary_operator((operator.and_, operator.iand), _make_binary_emitter("and_", ""))
register_binary_operator((operator.or_, operator.ior), _make_binary_emitter("or_", ""))
register_binary_operator((operator.xor, operator.ixor), _make_binary_emitter("xor", ""))
register_binary_operator((min,), _make_min_max_emitter("<"))
register_binary_operator((max,), _make_min_max_emitter(">"))
register_binary_operator((operator.lt,), _make_comparison_emitter("<"), returns_mask=True)
register_binary_operator((operator.le,), _make_comparison_emitter("<="), returns_mask=True)
register_binary_operator((operator.eq,), _make_comparison_emitter("=="), returns_mask=True)
register_binary_operator((operator.ge,), _make_comparison_emitter(">="), returns_mask=True)
register_binary_operator((operator.gt,), _make_comparison_emitter(">"), returns_mask=True)
register_unary_operator(abs, lambda builder, value: emit_elementwise_call(builder, "fabs", value))
register_unary_operator(operator.neg, lambda builder, value: builder.fneg(value))


def _make_elementwise_codegen(name: str) -> Emitter:
    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        operands = emit_operands(context, builder, signature.args, args)
        return emit_elementwise_call(builder, name, *operands)

    return codegen


@intrinsic
def sqrt(_: object, vector: NumbaType) -> Overload:
    """Return the square root of each lane."""
    return vector(vector), _make_elementwise_codegen("sqrt")


@intrinsic
def floor(_: object, vector: NumbaType) -> Overload:
    """Return the floor of each lane."""
    return vector(vector), _make_elementwise_codegen("floor")


@intrinsic
def fma(_: object, a: NumbaType, b: NumbaType, c: NumbaType) -> Overload:
    """Return ``a * b + c``. A float32 product is not rounded before the addition."""

    def emit_float64_emulation(
        context: Context, builder: Builder, signature: Signature, args: Values
    ) -> Value:
        return_type = signature.return_type
        float64_type = SimdType(types.float64, return_type.n_lanes)
        multiplicand, multiplier, addend = (
            emit_cast(context, builder, operand, return_type, float64_type)
            for operand in emit_operands(context, builder, signature.args, args)
        )
        result = builder.fadd(builder.fmul(multiplicand, multiplier), addend)
        return emit_cast(context, builder, result, float64_type, return_type)

    return_type = get_common_simd_type(a, b, c)
    codegen = emit_float64_emulation if _EMULATE_FMA else _make_elementwise_codegen("fmuladd")
    return (return_type(a, b, c), codegen) if return_type else None


@intrinsic
def where(_: object, mask: NumbaType, if_true: NumbaType, if_false: NumbaType) -> Overload:
    """Select lane-wise, like ``np.where``. Either ``if_true`` or ``if_false`` may be a scalar."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        operands = emit_operands(context, builder, signature.args[1:], args[1:])
        return builder.select(args[0], *operands)

    return_type = get_common_simd_type(if_true, if_false)
    return (return_type(mask, if_true, if_false), codegen) if return_type else None


# Construction, conversion and shuffles.


def _get_literal_count(count_type: NumbaType) -> int | None:
    """Return the value of a literal argument, `LANES` if it is omitted, or None if not literal."""
    return LANES if count_type is None else getattr(count_type, "literal_value", None)


@literal_intrinsic
def full(_: object, value: NumbaType, n_lanes: NumbaType = None) -> Overload:
    """Broadcast a scalar to a vector of the same dtype. A vector is returned unchanged."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return emit_cast(context, builder, args[0], value, signature.return_type)

    lane_count = _get_literal_count(n_lanes)
    if not lane_count:
        return None
    return_type = get_common_simd_type(value) or SimdType(types.unliteral(value), lane_count)
    return return_type(value, n_lanes or types.none), codegen


@intrinsic
def convert(_: object, vector: NumbaType, dtype: NumbaType) -> Overload:
    """Convert each lane to ``dtype``, like ``ndarray.astype``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return emit_cast(context, builder, args[0], vector, signature.return_type)

    return_type = SimdType(dtype.dtype, vector.n_lanes)
    return return_type(vector, dtype), codegen


@intrinsic
def view(_: object, vector: NumbaType, dtype: NumbaType) -> Overload:
    """Reinterpret the bits of ``vector`` as ``dtype``, like ``ndarray.view``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    n_lanes = vector.n_lanes * vector.dtype.bitwidth // dtype.dtype.bitwidth
    return_type = SimdType(dtype.dtype, n_lanes)
    return return_type(vector, dtype), codegen


@intrinsic
def concatenate(_: object, first: NumbaType, second: NumbaType) -> Overload:
    """Concatenate two vectors of the same type."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return emit_shuffle(builder, args[0], args[1], range(2 * first.n_lanes))

    return_type = SimdType(first.dtype, 2 * first.n_lanes)
    return return_type(first, first), codegen


@literal_intrinsic
def deinterleave(_: object, vector: NumbaType, stride: NumbaType) -> Overload:
    """Return ``tuple(vector[i::stride] for i in range(stride))``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        subvectors = [
            emit_shuffle(builder, args[0], args[0], range(start, vector.n_lanes, n_outputs))
            for start in range(n_outputs)
        ]
        return context.make_tuple(builder, signature.return_type, subvectors)

    n_outputs = _get_literal_count(stride) or 0
    if not n_outputs:
        return None
    return_type = types.UniTuple(SimdType(vector.dtype, vector.n_lanes // n_outputs), n_outputs)
    return return_type(vector, stride), codegen


@intrinsic
def interleave(_: object, even: NumbaType, odd: NumbaType) -> Overload:
    """Interleave two vectors of the same type. It is the inverse of ``deinterleave(vector, 2)``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        indices = [lane // 2 + lane % 2 * even.n_lanes for lane in range(2 * even.n_lanes)]
        return emit_shuffle(builder, args[0], args[1], indices)

    return_type = SimdType(even.dtype, 2 * even.n_lanes)
    return return_type(even, even), codegen


# Reductions and bit operations.


def _make_reduction_codegen(emit_operator: Emitter) -> Emitter:
    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        (vector,) = args
        while (half_length := vector.type.count // 2) > 0:
            low = emit_shuffle(builder, vector, vector, range(half_length))
            high = emit_shuffle(builder, vector, vector, range(half_length, 2 * half_length))
            vector = emit_operator(builder, low, high)
        return builder.extract_element(vector, INT32(0))

    return codegen


@intrinsic
def reduce_add(_: object, vector: NumbaType) -> Overload:
    """Return the sum of the lanes. The lane count must be a power of two."""
    return vector.dtype(vector), _make_reduction_codegen(_make_binary_emitter("add", "fadd"))


@intrinsic
def reduce_max(_: object, vector: NumbaType) -> Overload:
    """Return the maximum of the lanes. The lane count must be a power of two."""
    return vector.dtype(vector), _make_reduction_codegen(_make_min_max_emitter(">"))


@intrinsic
def pack_mask(_: object, mask: NumbaType) -> Overload:
    """Pack a mask of up to 64 lanes into an int64, with lane 0 in the least significant bit."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.zext(builder.bitcast(args[0], IntType(mask.n_lanes)), INT64)

    return types.int64(mask), codegen


@intrinsic
def count_trailing_zeros(_: object, value: NumbaType) -> Overload:
    """Return the index of the lowest set bit. For a `pack_mask` result, the first true lane."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        is_zero_poison = IntType(1)(0)
        return builder.cttz(args[0], is_zero_poison)

    return types.int64(types.int64), codegen


@intrinsic
def popcount(_: object, value: NumbaType) -> Overload:
    """Count the set bits of an integer, as an int64, or of each lane, in the vector's dtype."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if isinstance(value, SimdType):
            return emit_elementwise_call(builder, "ctpop", args[0])
        return builder.zext(builder.ctpop(args[0]), INT64)

    return_type = value if isinstance(value, SimdType) else types.int64
    return return_type(value), codegen


# Memory access.


def _make_load_overload(
    array: NumbaType, index: NumbaType, n_lanes: NumbaType, codegen: Emitter
) -> Overload:
    lane_count = _get_literal_count(n_lanes)
    if not lane_count:
        return None
    return_type = SimdType(array.dtype, lane_count)
    return return_type(array, index, n_lanes or types.none), codegen


@literal_intrinsic
def load(_: object, array: NumbaType, index: NumbaType, n_lanes: NumbaType = None) -> Overload:
    """Load ``n_lanes`` consecutive elements, starting at ``array[index]``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        llvm_type = context.get_value_type(signature.return_type)
        pointer, _ = emit_element_pointer(context, builder, signature.args, args, llvm_type.count)
        return emit_load(builder, pointer, llvm_type)

    return _make_load_overload(array, index, n_lanes, codegen)


@intrinsic
def store(_: object, array: NumbaType, index: NumbaType, vector: NumbaType) -> Overload:
    """Convert ``vector`` to the dtype of ``array``, and store it starting at ``array[index]``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        value = emit_cast(context, builder, args[2], vector, SimdType(array.dtype, vector.n_lanes))
        pointer, _ = emit_element_pointer(context, builder, signature.args, args, vector.n_lanes)
        emit_store(builder, pointer, value)

    return types.void(array, index, vector), codegen


@intrinsic
def prefetch(_: object, array: NumbaType, index: NumbaType) -> Overload:
    """Prefetch the cache line of ``array[index]``, without blocking."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        pointer, _ = emit_element_pointer(context, builder, signature.args, args, 1)
        byte_pointer = builder.bitcast(pointer, IntType(8).as_pointer())
        read_access = INT32(0)
        max_locality = INT32(3)
        data_cache = INT32(1)
        emit_call(
            builder, "llvm.prefetch.p0", VOID, byte_pointer, read_access, max_locality, data_cache
        )

    return types.void(array, index), codegen


@literal_intrinsic
def load_clipped(
    _: object, array: NumbaType, index: NumbaType, n_lanes: NumbaType = None
) -> Overload:
    """Load like `load`, but zero the lanes past the end of the flattened ``array``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        llvm_type = context.get_value_type(signature.return_type)
        pointer, n_remaining = emit_element_pointer(context, builder, signature.args, args, 1)
        stack_buffer = emit_alloca(builder, llvm_type, pointer.type)
        is_partial = builder.icmp_signed("<", n_remaining, INT64(llvm_type.count))
        with builder.if_then(is_partial, likely=False):
            emit_store(builder, stack_buffer, llvm_type(None))
            emit_memcpy(builder, stack_buffer, pointer, n_remaining, array.dtype)
        return emit_load(builder, builder.select(is_partial, stack_buffer, pointer), llvm_type)

    return _make_load_overload(array, index, n_lanes, codegen)


@intrinsic
def store_clipped(_: object, array: NumbaType, index: NumbaType, vector: NumbaType) -> Overload:
    """Store like `store`, but discard the lanes past the end of the flattened ``array``."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        value = emit_cast(context, builder, args[2], vector, SimdType(array.dtype, vector.n_lanes))
        pointer, n_remaining = emit_element_pointer(context, builder, signature.args, args, 1)
        stack_buffer = emit_alloca(builder, value.type, pointer.type)
        is_partial = builder.icmp_signed("<", n_remaining, INT64(vector.n_lanes))
        emit_store(builder, builder.select(is_partial, stack_buffer, pointer), value)
        with builder.if_then(is_partial, likely=False):
            emit_memcpy(builder, pointer, stack_buffer, n_remaining, array.dtype)

    return types.void(array, index, vector), codegen


def _emit_row_pointers(
    context: Context, builder: Builder, arg_types: Sequence[NumbaType], args: Values
) -> list[Value]:
    """Emit a pointer to each row of the `LANES` × `LANES` block at ``array[index]``."""
    array_type = arg_types[0]
    shape = context.make_array(array_type)(context, builder, args[0]).shape
    row_stride = builder.extract_value(shape, array_type.ndim - 1)
    base_pointer, n_remaining = emit_element_pointer(context, builder, arg_types, args, LANES)
    row_offsets = [builder.mul(row_stride, INT64(row)) for row in range(LANES)]
    last_offset = builder.add(row_offsets[-1], INT64(LANES - 1))
    emit_bounds_check(context, builder, last_offset, n_remaining)
    return [builder.gep(base_pointer, [offset]) for offset in row_offsets]


def _emit_register_transpose(
    builder: Builder, llvm_type: NumbaType, source_pointers: Values, target_pointers: Values
) -> None:
    """Emit a transpose that keeps all `LANES` rows in registers, which requires AVX-512."""
    rows = [emit_load(builder, pointer, llvm_type) for pointer in source_pointers]
    # Swap the off-diagonal blocks of size 8, then those of size 4, 2 and 1.
    for size in 8, 4, 2, 1:
        upper_indices = [lane + LANES - size if lane & size else lane for lane in range(LANES)]
        lower_indices = [index + size for index in upper_indices]
        for row in range(LANES):
            if not row & size:
                upper_row = rows[row]
                lower_row = rows[row + size]
                rows[row] = emit_shuffle(builder, upper_row, lower_row, upper_indices)
                rows[row + size] = emit_shuffle(builder, upper_row, lower_row, lower_indices)
    for pointer, vector in zip(target_pointers, rows, strict=True):
        emit_store(builder, pointer, vector)


def _emit_blocked_transpose(
    builder: Builder, llvm_type: NumbaType, source_pointers: Values, target_pointers: Values
) -> None:
    """Emit a transpose in blocks of 8 rows × 4 columns. ``llvm_type`` has 4 lanes."""
    even_indices, odd_indices = (0, 2, 8, 10, 4, 6, 12, 14), (1, 3, 9, 11, 5, 7, 13, 15)
    for left, top in itertools.product(range(0, LANES, 4), range(0, LANES, 8)):
        pointers = [builder.gep(row, [INT64(left)]) for row in source_pointers[top : top + 8]]
        rows = [emit_load(builder, pointer, llvm_type) for pointer in pointers]
        # Each half of the vectors is a 4×4 block, so no later shuffle crosses between halves.
        vectors = [emit_shuffle(builder, rows[i], rows[i + 4], range(8)) for i in range(4)]
        for _ in range(2):
            vectors = [
                emit_shuffle(builder, vectors[i], vectors[i + 1], indices)
                for indices in (even_indices, odd_indices)
                for i in (0, 2)
            ]
        for pointer, vector in zip(target_pointers[left : left + 4], vectors, strict=True):
            emit_store(builder, builder.gep(pointer, [INT64(top)]), vector)


@intrinsic
def transpose(
    _: object,
    source: NumbaType,
    source_index: NumbaType,
    target: NumbaType,
    target_index: NumbaType,
) -> Overload:
    """Transpose the `LANES` × `LANES` block at ``source[source_index]`` into ``target``.

    The two blocks must not overlap.
    """

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> None:
        llvm_type = context.get_value_type(SimdType(source.dtype, LANES if HAS_AVX512 else 4))
        source_pointers = _emit_row_pointers(context, builder, signature.args[:2], args[:2])
        target_pointers = _emit_row_pointers(context, builder, signature.args[2:], args[2:])
        emit_transpose = _emit_register_transpose if HAS_AVX512 else _emit_blocked_transpose
        emit_transpose(builder, llvm_type, source_pointers, target_pointers)

    if source.dtype.bitwidth != target.dtype.bitwidth:
        return None
    return types.void(source, source_index, target, target_index), codegen


@intrinsic
def borrow(_: object, arrays: NumbaType) -> Overload:
    """Return borrowed references, without reference counting, to a tuple of array arguments.

    Otherwise Numba updates a reference count atomically for each view and each function call.
    The kernel's caller owns the arrays, so the kernel must not return the borrowed references.
    """

    def codegen(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        borrowed_arrays = []
        for array_type, value in zip(arrays, unpack_tuple(builder, args[0]), strict=True):
            array = context.make_array(array_type)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            borrowed_arrays.append(array._getvalue())
        return context.make_tuple(builder, arrays, borrowed_arrays)

    return arrays(arrays), codegen
